"""`estimate` on an Ethos-U, against what Vela's own command line writes."""

import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import profiler_cli
from profiler_cli.analysis.hardware.device_files import device_files
from profiler_cli.core.progress import ignore
from profiler_cli.transform.convert.environments import VELA
from profiler_cli.transform.convert.tools import isolated_python
from tests.support.command import mprof, refusal, results
from tests.support.onnx_models import tiny
from tests.support.tflite_models import Builder

U55 = ("--device", "ethos-u55-128")
with_vela = pytest.mark.downloads


def scaled(b, index, scale=0.05):
    b.graph.tensors[index].quantization = schema.QuantizationParametersT(
        scale=[scale], zeroPoint=[0]
    )
    return index


def dense(b, x, rows=1, width=64):
    values = np.random.default_rng(len(b.graph.tensors)).integers(-99, 99, (width, width), np.int8)
    operands = [x, scaled(b, b.constant(values), 0.01), -1]
    return scaled(b, b.op("FULLY_CONNECTED", operands, [rows, width], "int8", "FullyConnected"))


def two_layers(rows=1, between=lambda b, x: x, path="model.tflite"):
    b = Builder()
    x = dense(b, scaled(b, b.input([rows, 64], "int8")), rows)
    return b.returns(dense(b, between(b, x), rows)).save(path)


def float_sine(b, x):
    y = b.op("SIN", [b.op("DEQUANTIZE", [x], [1, 64])], [1, 64])
    return scaled(b, b.op("QUANTIZE", [y], [1, 64], "int8"))


def chip(text, like="ethos-u55-128"):
    Path("chip.yaml").write_text(f"like: {like}\n{text}\n")
    return "--device", "chip.yaml"


def vela(*arguments):
    command, folders = isolated_python(VELA).prepare(ignore)
    code = "import sys; from ethosu.vela.vela import main; sys.exit(main())"
    variables = os.environ | {"PYTHONPATH": folders[0]}
    words = [*command, "-c", code, *map(str, arguments)]
    return subprocess.check_output(words, env=variables, text=True)


def summary(path, accelerator, *flags):
    """Return Vela's own summary. With no flags, it is for Vela's default system."""
    folder = Path(f"{Path(path).stem}-{accelerator}")
    vela(path, f"--accelerator-config={accelerator}", f"--output-dir={folder}", *flags)
    (file,) = folder.glob("*_summary_*.csv")
    return next(csv.DictReader(io.StringIO(file.read_text())))


def cycles(path, accelerator="ethos-u55-128"):
    return int(summary(path, accelerator)["cycles_total"])


@with_vela
def test_every_accelerator_of_vela_is_a_device_and_gives_velas_own_figures():
    names = re.search(r"--accelerator-config \{(.*?)\}", vela("--help"))[1].split(",")
    assert {entry.name for entry in device_files() if entry.ethos_u} == set(names)
    path = two_layers()
    for name, result in zip(
        names, results("estimate", path, "--device", ",".join(names)), strict=True
    ):
        own, found = summary(path, name), result["ethos_u"]
        assert result["latency"]["source"] == "estimated"
        assert result["latency"]["cycles"] == int(own["cycles_total"])
        assert result["latency"]["mean_ms"] == pytest.approx(1000 * float(own["inference_time"]))
        assert sum(row["cycles"] for row in result["estimate"]["layers"]) == found["npu_cycles"]
        assert found["clock_hz"] == float(own["core_clock"])
        for key in ("system_config", "memory_mode"):
            assert found[key] == own[key]
        for ours, velas in (("sram", "sram"), ("dram", "dram"), ("flash", "off_chip_flash")):
            assert found[f"{ours}_bytes"] == 1024 * float(own[f"{velas}_memory_used"])


@with_vela
def test_the_cpus_layers_have_a_reason_and_a_cortex_m55s_time_within_the_total():
    path = two_layers(between=float_sine)
    device = chip("ethos_u: {clock: 320 MHz, cpu_clock: 64 MHz}")
    npu, m55 = profiler_cli.estimate(path, device=[device[1], "qemu-m55"]).results
    on_cpu = [row for row in npu.estimate.layers if row.processor == "cpu"]
    assert [(row.op, row.cpu_reason) for row in on_cpu] == [
        ("DEQUANTIZE", "The NPU does not have this operator."),
        ("SIN", "The NPU does not have this operator."),
        ("QUANTIZE", "The NPU does not take float32 tensors."),
    ]
    at_32_mhz = sum(row.expected_ms for row in m55.estimate.layers if row.op != "FULLY_CONNECTED")
    assert npu.ethos_u.npu_cycles == cycles(path)
    assert npu.latency.mean_ms == pytest.approx(cycles(path) / 320e3 + at_32_mhz / 2, rel=1e-3)
    assert npu.latency.cycles == round(320e3 * npu.latency.mean_ms)


@with_vela
def test_every_format_shows_the_cpus_layers_and_the_assumptions():
    files = "-o", "out.json", "-o", "out.html", "-o", "out.csv"
    text = mprof("estimate", two_layers(between=float_sine), *U55, *files).stdout
    for shown in (" ".join(text.split()), Path("out.html").read_text()):
        for words in ("500 MHz", "Shared_Sram", "3 of 5", "does not take float32 tensors"):
            assert words in shown
    (row,) = csv.DictReader(io.StringIO(Path("out.csv").read_text()))
    assert int(row["cycles"]) == int(row["ethos_u.npu_cycles"]) + int(row["ethos_u.cpu_cycles"])
    layers = mprof("report", "out.json", "--layers", "--format", "csv").stdout
    processors = [row["processor"] for row in csv.DictReader(io.StringIO(layers))]
    assert processors == ["npu", "cpu", "cpu", "cpu", "npu"]


@with_vela
def test_operators_with_no_name_keep_their_own_reasons():
    b = Builder()
    b.returns(float_sine(b, dense(b, scaled(b, b.input([1, 64], "int8")))))
    for tensor in b.graph.tensors:
        tensor.name = None
    (result,) = results("estimate", b.save(), *U55)
    reasons = [row["cpu_reason"] for row in result["estimate"]["layers"]]
    assert ["float32" in reason for reason in reasons[1:]] == [False, False, True]


@with_vela
def test_a_custom_operator_makes_the_time_partial():
    path = two_layers(between=lambda b, x: scaled(b, b.op("Mine", [x], [1, 64], "int8")))
    (result,) = results("estimate", path, *U55, "--budget=latency=1s", "--accept=estimated", code=1)
    assert result["estimate"]["partial"]
    assert result["estimate"]["layers"][1]["cycles"] is None
    assert result["ethos_u"]["required_ram_bytes"] is None


@with_vela
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_a_loops_body_counts_once_for_each_trip(accelerator):
    b, shapes, types = Builder(), ([], [1, 64]), ("int32", "int8")

    def ports(make):
        i, x = map(make, shapes, types)
        return i, scaled(b, x)

    firsts, lasts = [b.integers(0), scaled(b, b.input([1, 64], "int8"))], ports(b.tensor)
    bodies = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    b.op("WHILE", firsts, options="While", outputs=list(lasts), **bodies)
    b.returns(lasts[1]).subgraph()
    b.returns(b.op("LESS", [ports(b.input)[0], b.integers(7)], [], "bool")).subgraph()
    i, x = ports(b.input)
    path = b.returns(b.op("ADD", [i, b.integers(1)], [], "int32", "Add"), dense(b, x)).save()
    (result,) = results("estimate", path, "--device", accelerator)
    (row,) = (row for row in result["estimate"]["layers"] if row["op"] == "FULLY_CONNECTED")
    assert row["processor"] == "npu"
    assert (
        6 * cycles(path, accelerator)
        < result["ethos_u"]["npu_cycles"]
        <= 8 * cycles(path, accelerator)
    )


@with_vela
def test_a_dynamic_batch_is_compiled_at_the_size_that_was_asked_for():
    one, many = results("estimate", two_layers(-1), *U55, "--batch", "1,32")
    assert one["latency"]["cycles"] == cycles(two_layers(1, path="one.tflite"))
    assert many["latency"]["cycles"] == cycles(two_layers(32, path="many.tflite"))


@with_vela
def test_budgets_go_by_all_that_tflite_micro_needs():
    path = two_layers()
    found = results("estimate", path, *U55)[0]["ethos_u"]
    ram, flash = found["required_ram_bytes"], found["required_flash_bytes"]
    assert ram > found["sram_bytes"]
    assert flash > found["compiled_bytes"] > found["flash_bytes"]
    budgets = f"--budget=ram={ram}", f"--budget=flash={flash - 1}", "--budget=latency=1ms"
    (result,) = results("estimate", path, *U55, *budgets, "--accept=estimated", code=1)
    assert [verdict["passed"] for verdict in result["budgets"]] == [True, False, True]


@with_vela
def test_weights_in_sram_count_against_the_chips_ram():
    device = chip("hardware: {ram: 4 KiB, flash: 1 MiB}\nethos_u: {memory_mode: Sram_Only}")
    budget = "--budget=latency=1s", "--accept=estimated"
    (result,) = results("estimate", two_layers(), *device, *budget, code=1)
    assert "of SRAM, and has 4.00 KiB" in result["estimate"]["lack_of_room"]
    assert result["ethos_u"]["flash_bytes"] == 0


@with_vela
def test_a_users_configuration_can_inherit_from_arms():
    Path("own.ini").write_text(
        "[System_Config.Own]\ninherit=System_Config.Ethos_U55_Deep_Embedded\ncore_clock=80e6\n",
        encoding="utf-16",  # as PowerShell writes it
    )
    path, device = two_layers(), chip("ethos_u: {config: own.ini, system_config: Own}")
    flags = "--system-config=Ethos_U55_Deep_Embedded", "--memory-mode=Shared_Sram"
    own = summary(path, "ethos-u55-128", "--config=Arm/vela.ini", *flags)
    (result,) = results("estimate", path, *device)
    assert result["latency"]["mean_ms"] == pytest.approx(int(own["cycles_total"]) / 80e3)


@with_vela
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("shared", "one of these: Sram_Only, Shared_Sram"),
        ("Dedicated_Sram", "must be Sram or Dram"),
    ],
)
def test_a_memory_mode_that_vela_rejects_is_explained(setting, words):
    device = chip(f"ethos_u: {{memory_mode: {setting}}}")
    assert words in mprof("estimate", two_layers(), *device, code=2).stderr


@with_vela
def test_a_model_that_gives_the_npu_no_work_gets_no_time():
    b = Builder()
    path = b.returns(float_sine(b, scaled(b, b.input([1, 64], "int8")))).save()
    assert "no work" in mprof("estimate", path, *U55, code=2).stderr


def test_models_that_vela_cannot_take_are_rejected_before_it_is_fetched():
    assert "--runtime litert --quantize int8" in refusal("estimate", tiny(), *U55)
    b = Builder()
    floats = b.returns(b.dense(b.input([1, 4]), 4, 3)).save()
    assert "its activations are floats" in refusal("estimate", floats, *U55)
    compiled = two_layers(between=lambda b, x: b.op("ethos-u", [x], [1, 64], "int8"))
    assert "already compiled" in refusal("estimate", compiled, *U55)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Vela has no wheel for this Python")
def test_vela_is_not_fetched_offline(tmp_path):
    code = f"import profiler_cli; profiler_cli.estimate('{two_layers()}', device='ethos-u55-128')"
    variables = os.environ | {"MPROF_OFFLINE": "1", "MPROF_CACHE": str(tmp_path / "empty")}
    finished = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
    assert b"MPROF_OFFLINE" in finished.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "ethos_u: {accelerator: ethos-u55-512}",
            'line 2: accelerator: Vela has no "ethos-u55-512"',
        ),
        ("ethos_u: {clock: 500}", "line 2: clock"),
        ("ethos_u: {config: absent.ini}", "there is no file"),
        ("qemu: mps3-an547", 'it takes no "qemu"'),
        ("hardware: {clusters: [{core: Cortex-M85, count: 1, clock: 1 GHz}]}", '"cpu_clock"'),
    ],
)
def test_a_mistake_in_a_device_file_is_named(text, words):
    assert words in refusal("estimate", two_layers(), *chip(text))


def test_what_an_ethos_u_cannot_do_is_named():
    path = two_layers()
    assert "Drop --training" in refusal("estimate", path, *U55, "--training")
    assert "mprof estimate model.tflite" in refusal("profile", path, *U55, code=3)
    assert "ethos-u55-128, ethos-u55-256" in refusal("estimate", path, "--device", "ethos-u55")
