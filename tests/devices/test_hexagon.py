"""The devices `hexagon-v*`, on Qualcomm's real emulator."""

import csv
import platform
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli.commands.doctor.networks import as_tflite
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.devices.hexagon import driver
from tests.support.command import mprof, refusal, results, validated
from tests.support.onnx_models import parse, save, tiny

V75 = ("--device", "hexagon-v75")
CONVOLUTION = "g (float[{},3,8,8] x) => (float[{},4,6,6] y) {{ [conv] y = Conv(x, w) }}"


def convolution(batch=1, path="model.onnx"):
    return save(CONVOLUTION.format(batch, batch), path=path, w=(4, 3, 3, 3))


def planted():
    """The NPU has no determinant and no product. The second of those nodes has no name."""
    text = """g (float[1,3,8,8] x) => (float[1,4] y) <int64[2] axes = {2, 3}> {
        c = Conv(x, w)
        s = Sigmoid(c)
        [planted] d = Det(s)
        product = ReduceProd<keepdims = 0>(s, axes)
        y = Add(d, product)
    }"""
    return save(text, path="planted.onnx", w=(4, 3, 3, 3))


@pytest.fixture
def hexagon():
    if not driver.HexagonDriver().discover():
        pytest.skip("Qualcomm's emulator is not installed: scripts/test --all does that on x86-64")


def test_a_planted_node_is_named_with_its_reason_and_nothing_is_timed(hexagon):
    budgets = "--budget", "latency=1000s", "--budget", "rss=1000GB", "--budget", "size=1MB"
    shown = mprof("profile", planted(), *V75, *budgets, "-o", "run.json", code=1).stdout
    (result,) = validated(Path("run.json").read_text())["results"]
    target = result["target"]
    assert sorted(target["cpu_nodes"]) == ["planted (Det)", "product (ReduceProd)"]
    assert "`Det` are not supported" in target["cpu_reasons"]["planted (Det)"]
    assert (result["status"], target["partitions"], target["timed"]) == ("ok", 2, False)
    assert not {"latency", "footprint", "energy"} & result.keys()
    verdicts = [(each["value"] is None, each["passed"]) for each in result["budgets"]]
    assert verdicts == [(True, False), (True, False), (False, True)]
    assert "`latency` not checked" in shown

    mprof("report", "run.json", "-o", "run.html", "-o", "run.md", "-o", "run.csv")
    for text in (shown, Path("run.html").read_text(), Path("run.md").read_text()):
        assert "ReduceProd operator not supported" in text
        assert not any(words in text for words in ("Latency in ms", "until steady"))
    (row,) = csv.DictReader(Path("run.csv").read_text().splitlines())
    assert (row["median_ms"], row["nodes_on_cpu"], row["partitions"]) == ("", "2", "2")


def test_the_gate_passes_a_quantized_model_and_fails_a_fallback_against_its_record(hexagon):
    model = parse(
        """g (float[1,3,8,8] x) => (float[1,4,6,6] y) <float s = {0.1}, uint8 z = {128}> {
            q = QuantizeLinear(x, s, z)
            a = DequantizeLinear(q, s, z)
            b = DequantizeLinear(w, s, z)
            c = Conv(a, b)
            r = QuantizeLinear(c, s, z)
            y = DequantizeLinear(r, s, z)
        }""",
        w=np.arange(108, dtype=np.uint8).reshape(4, 3, 3, 3),
    )
    onnx.save(model, "int8.onnx")
    (result,) = results("profile", "int8.onnx", *V75, "--require-accelerator", "-o", "good.json")
    assert (result["target"]["accelerated"], result["target"]["partitions"]) == ("all", 1)
    assert "planted (Det)" in mprof("compare", "good.json", planted(), code=3).stdout
    assert "has no timings" in refusal("compare", "good.json", "int8.onnx", "--max-slowdown", "5%")


def test_open_shapes_are_fixed_and_pass_the_gate_only_when_the_user_gives_them(hexagon):
    path = convolution("n")
    (unsized,) = results("profile", path, *V75, "--require-accelerator", code=3)
    assert "the file leaves n open" in unsized["error"]
    (sized,) = results("profile", path, *V75, "--require-accelerator", "--dim", "n=2")
    assert sized["target"]["nodes_on_cpu"] == 0
    assert any("mprof set n=2" in warning for warning in sized["warnings"])


def test_evaluate_gives_the_error_of_float16_with_weights_in_another_file(hexagon):
    Path("folder").mkdir()
    path = "folder/model.onnx"
    onnx.save(onnx.load(convolution()), path, save_as_external_data=True, size_threshold=0)
    (result,) = results("evaluate", path, *V75, "--reference", path, "--limit", "2")
    # float16 has 11 bits, which is about 66 dB. float32 would give over 120.
    assert 50 < result["quality"]["snr_db"] < 80
    assert result["target"]["precision"] == "float16"


def test_the_versions_differ_as_their_chips_do(hexagon):
    old, new = results("profile", convolution(), "--device", "hexagon-v68,hexagon-v81", code=3)
    assert (old["status"], new["target"]["accelerated"]) == ("unsupported", "all")
    assert "conv (Conv)" in old["error"]
    assert "--quantize int8" in old["error"]


def test_a_sweep_meets_no_goal_without_times(hexagon):
    Path("sweep.yaml").write_text(f"models: [{tiny()}]\ndevices: [hexagon-v75]\ngoal: latency\n")
    shown = mprof("sweep", "sweep.yaml", "-o", "results", code=1).stdout
    assert "Only timed points are ranked" in shown


def test_beside_the_cpu_only_the_cpu_is_timed(hexagon):
    flags = "--device", "cpu,hexagon-v75", "--runs", "1", "--processes", "1", "--per-op"
    cpu, npu = results("profile", tiny(), *flags)
    assert (bool(cpu["latency"]["layers"]), "latency" in npu) == (True, False)
    assert any("--per-op needs them" in warning for warning in npu["warnings"])


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("profile model.onnx --per-op", "--per-op needs them"),
        ("profile model.onnx --duration 5s", "--duration needs them"),
        ("profile model.onnx --accelerator cuda", "does not apply to hexagon-v75"),
        ("profile model.onnx --provider-option backend_type=cpu", "sets backend_type itself"),
        ("profile model.tflite", "Add --runtime onnxruntime"),
        ("compare model.onnx model.onnx", "compare needs them"),
        ("calibrate -o device.yaml", "calibrate needs them"),
        ("optimize model.onnx --data data.npz -o best.onnx", "optimize needs them"),
    ],
)
def test_what_the_emulator_cannot_do_is_refused(hexagon, words, reason):
    tiny()
    Path("model.tflite").write_bytes(as_tflite("float32"))
    np.savez("data.npz", x=np.ones((4, 8), np.float32))
    assert reason in refusal(*words.split(), *V75)


@pytest.mark.parametrize(
    ("machine", "advice"), [("x86_64", r'pip install ".\[qnn\]"'), ("aarch64", "Linux on x86-64")]
)
def test_a_machine_without_the_emulator_is_told_what_it_lacks(monkeypatch, machine, advice):
    monkeypatch.setattr(driver, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert not driver.HexagonDriver().discover()
    with pytest.raises(DeviceError, match=advice):
        profiler_cli.profile(tiny(), device="hexagon-v75")


def test_an_unknown_version_gets_the_list():
    with pytest.raises(InputError, match=r"hexagon-v68, .*hexagon-v81"):
        profiler_cli.profile(tiny(), device="hexagon-v66")
