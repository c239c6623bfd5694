from pathlib import Path

import pytest
import yaml

from profiler_cli import InputError
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.analysis.hardware import datasheet
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.analysis.hardware.device_files import (
    device_files,
    find_board_file,
    find_device_file,
)
from profiler_cli.core.paths import CONFIGS
from tests.support.command import mprof

CLEAN = """\
performance:
  gpu:
    peak:
      float16: {products: 125 TFLOP/s, other: 15 TFLOP/s}
    bandwidth: 900 GB/s
    launch: 6 us
    compute_share: 60%
    memory_share: {low: 50%, expected: 75%, high: 90%}
"""


def read(text, name="mine"):
    Path(f"{name}.yaml").write_text(text)
    return find_device_file(f"{name}.yaml")


def test_a_file_with_only_figures_describes_a_device():
    device = read(CLEAN.replace("float16", "FP16"))
    (sheet,) = device.sheets
    assert (device.kind, sheet.processor, sheet.default_threads) == ("described", "gpu", None)
    assert [sheet.peak("float16", family) for family in ("matrix", "depthwise")] == [125e12, 15e12]
    assert sheet.memory_share == UncertainValue(0.5, 0.75, 0.9)
    assert (sheet.compute_share.low, sheet.compute_share.high) == pytest.approx((0.4, 0.9))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("900 GB/s", "", "line 3: gpu lacks bandwidth."),
        ("900 GB/s", "0 GB/s", "line 5: bandwidth: 0 GB/s cannot be right"),
        ("900 GB/s", "-900 GB/s", "line 5: bandwidth: -900 GB/s cannot be right"),
        ("900 GB/s", "900 TB/s", "line 5: bandwidth: 900 TB/s cannot be right"),
        ("900 GB/s", "900", 'line 5: bandwidth: "900" is not a bandwidth'),
        ("900 GB/s", "[1 GB/s]", "line 5: bandwidth: a single value"),
        ("125 TFLOP/s", "125 FLOP/s", "line 4: peak.float16.products: 125 FLOP/s cannot be right"),
        ("125 TFLOP/s", ".nan", 'line 4: peak.float16.products: ".nan" is not a rate'),
        (", other: 15 TFLOP/s", "", 'line 4: peak.float16 lacks "other"'),
        ("6 us", "6 s", "line 6: launch: 6 s cannot be right"),
        ("60%", "160%", "line 7: compute_share: 160% cannot be right"),
        ("60%", "0.6", 'line 7: compute_share: "0.6" is not a percentage'),
        ("75%", "95%", "line 8: memory_share: expected must lie between"),
        ("gpu", "cpu", "line 3: cpu lacks cores."),
        ("  gpu:\n", "", 'line 2: "peak" belongs to a processor'),
        ("6 us", "6 us\n    convolutions: winograd", "line 7: convolutions: add direct or gemm"),
    ],
)
def test_a_missing_or_absurd_figure_is_refused_with_its_key_and_line(old, new, cause):
    with pytest.raises(InputError) as caught:
        read(CLEAN.replace(old, new))
    assert f"mine.yaml, {cause}" in str(caught.value)


def test_an_entry_changes_single_figures_of_the_one_that_it_is_like():
    text = "like: v100\nperformance: {gpu: {memory: 32 GiB, peak: {float32: 14 TFLOPS}}}"
    device = read(text)
    (sheet,) = device.sheets
    assert (device.kind, sheet.memory_bytes) == ("described", 32 << 30)
    assert (sheet.peak("float32", "matrix"), sheet.peak("float16", "matrix")) == (14e12, 125e12)
    assert ("bandwidth" in sheet.sources, "memory" in sheet.sources) == (True, False)


def test_a_phone_keeps_its_kind_and_its_first_processor_and_lends_no_calibration():
    device = read(CLEAN + "calibration: {any: thing}\n", "pixel6")
    assert (device.kind, [sheet.processor for sheet in device.sheets]) == (
        "android",
        ["cpu", "gpu"],
    )
    assert list(device.sheets[1].peaks) == ["float16"]
    assert device.calibration.named()["any"].text() == "thing"
    Path("pixel6.yaml").rename("mprof.yaml")
    assert '"calibration": null' in mprof("devices", "--known", "--format", "json").stdout


@pytest.mark.parametrize(
    ("text", "name", "kind"),
    [
        ("serial: A1", "t4", "android"),
        ("hardware: {ram: 1 MiB, flash: 2 MiB}", "t4", "mcu"),
        ("hardware: {ram: 8 GiB}", "Pixel 5", "android"),
    ],
)
def test_a_phone_or_a_board_is_not_taken_for_a_data_sheet(text, name, kind):
    device = read(text, name)
    assert (device.kind, device.sheets) == (kind, ())


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_measured_figures_are_read_back(scale):
    written = datasheet.sheet_yaml("cpu", {"int8": 2e10 * scale}, 5e9, 0, 2)
    (sheet,) = read(yaml.safe_dump({"performance": written})).sheets
    assert sheet.peak("int8", "matrix", 2) == pytest.approx(max(2e10 * scale, 1e4))
    assert (sheet.bandwidth_bytes_per_s, sheet.cores) == (5e9, 2)


def test_each_built_in_device_bears_its_files_name_and_has_a_source_for_each_figure():
    for path in CONFIGS.glob("devices/*.yaml"):
        written = yaml.safe_load(path.read_text())
        assert written["name"] == path.stem
        if "ethos_u" in written:  # it only names Vela's own settings
            assert written.keys() == {"name", "kind", "ethos_u"}
            continue
        for figures in written["performance"].values():
            assert set(figures.pop("sources")) == set(figures)
    threads = {e.name: e.sheets[0].default_threads for e in device_files() if not e.ethos_u}
    names = ("pixel6", "pixel8", "galaxy-s23", "raspberry-pi-5", "qemu-m4", "v100")
    assert [threads[name] for name in names] == [4, 5, 5, 4, 1, None]


def test_a_sheet_can_name_each_family_that_takes_time():
    modules = {rule.formula.__module__.rpartition(".")[2] for rule in RULES.values()}
    # Classical models run at the rate `other`.
    assert {*datasheet.FAMILIES, "classical"} == {*modules, "depthwise", "pooling"}


@pytest.mark.parametrize("name", ["v100", "pixel6"])
def test_profiling_what_is_not_there_points_to_estimate(name):
    message = mprof("profile", "example:kws", "--device", name, code=3).stderr
    assert message.strip().endswith(f"try: mprof estimate model.onnx --device {name}")


def test_a_data_sheet_is_no_board():
    with pytest.raises(InputError, match="only a data sheet, and not a board"):
        find_board_file("v100")
