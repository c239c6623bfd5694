"""Synthetic networks, the fit, and the file."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from scipy.optimize import nnls

import profiler_cli
from profiler_cli.analysis.estimate.kernels import list_kernels
from profiler_cli.analysis.estimate.terms import KINDS, count_terms
from profiler_cli.commands.calibrate import api, as_onnx, as_tflite, regression
from profiler_cli.commands.calibrate.generators import GENERATORS, SizeLimits, SizeSampler, draw
from profiler_cli.commands.calibrate.sampler import CalibrationRun, CalibrationTarget
from profiler_cli.devices.driver import ConnectionOptions, RequestedBackend
from profiler_cli.devices.registry import find_device
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.command import refusal, validated
from tests.support.phones import stored_on

SMALL = SizeLimits(macs=3_000_000, tensor_elements=50_000, weights=3_000_000)


def counts(data):
    Path("network").write_bytes(data)
    return count_terms(list_kernels(read_model(Path("network"), ShapeRequest())))


def onnx_output(data):
    session = onnxruntime.InferenceSession(data)
    return session.run(None, {"input": np.ones(session.get_inputs()[0].shape, np.float32)})[0]


def tflite_output(data):
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    (port,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor(result["index"])


@pytest.mark.parametrize("name", GENERATORS)
def test_each_theme_runs_in_each_format_and_has_its_own_kind(name):
    network = draw(GENERATORS[name][0], SizeSampler(1), SizeLimits(20_000_000, 50_000, 20_000_000))
    files = [(as_onnx.write(network), onnx_output)]
    for dtype, lacks in as_tflite.LACKS.items():
        if not any(step.op in lacks for step in network.steps):
            files.append((as_tflite.write(network, dtype), tflite_output))
    for data, output_of in files:
        found, output = counts(data), output_of(data)
        assert name.removeprefix("wide_") in {each.kind for each in found}
        assert sum(each.amounts["mac"] for each in found) == network.macs
        assert output.size == network.sizes[-1]
        assert np.isfinite(output).all()


def test_every_kind_has_a_theme():
    assert set(KINDS) <= set(GENERATORS)


def test_the_least_squares_agree_with_scipys(monkeypatch):
    monkeypatch.setattr(regression, "_SHARED_RIDGE", 0)
    monkeypatch.setattr(regression, "_PER_KIND_RIDGE", 0)
    rng = np.random.default_rng(0)
    design, wanted = rng.random((40, 15)), rng.random(40)
    expected = nnls(design, wanted)[0]
    assert (expected == 0).any()
    np.testing.assert_allclose(regression._least_squares(design, wanted), expected, atol=1e-9)


def test_the_fit_finds_a_devices_rates_through_noise_and_a_stall():
    def true_ms(found):
        rates = {"pointwise": 2, "depthwise": 9, "vector": 5, "stem": 3}
        return sum(4000 + rates[each.kind] * each.amounts["mac"] for each in found) / 1e6

    dice, themes = SizeSampler(0), ("pointwise", "depthwise", "vector") * 25
    networks = [counts(as_onnx.write(draw(GENERATORS[name][0], dice, SMALL))) for name in themes]
    times = [true_ms(each) * dice.gauss(1, 0.03) for each in networks]
    times[7] *= 10
    found = regression.fit(list(map(regression.NetworkTiming, networks, times)))
    assert found.kinds["depthwise"].ns["mac"] == pytest.approx(9, rel=0.15)
    # The median of a normal deviation's size is 0.67 of it.
    assert 0.01 < found.error.median < 0.04


@pytest.fixture
def a_second_a_network(monkeypatch):
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=itertools.count().__next__))


@pytest.mark.slow
def test_a_calibration_is_written_and_used(a_second_a_network):
    record = profiler_cli.calibrate("a b.yaml", runtime="onnxruntime", threads=1, time_limit_s=16)
    (done,) = validated(render(record, "json", View()))["calibrations"]
    assert (done["networks"], done["source"], done["format"]) == (16, "measured", "onnx")
    assert done["warnings"] == [
        "Only 16 networks ran for float32 onnx on onnxruntime. Raise --time-limit."
    ]
    assert "Written to a b.yaml" in render(record, "table", View())
    assert render(record, "csv", View()).count("\n") == 2

    (result,) = profiler_cli.estimate("example:mobilenet", device="a b.yaml").results
    estimate = result.estimate
    assert (estimate.basis, result.target.device, result.target.threads) == (
        "calibration",
        "cpu",
        1,
    )
    assert estimate.held_out_error == pytest.approx(done["median_error"], abs=0.001)
    assert 0 < estimate.ideal_ms <= estimate.expected_ms < estimate.high_ms


@pytest.mark.slow
def test_an_interrupt_keeps_the_timings_and_the_earlier_file(a_second_a_network):
    def interrupt(progress):
        if progress.fraction >= 0.15:
            raise KeyboardInterrupt

    Path("cpu.yaml").write_text("# Made by mprof earlier")
    options = {"runtime": "onnxruntime", "threads": 1, "time_limit_s": 100}
    with pytest.raises(KeyboardInterrupt, match=r"is fitted in cpu\.partial\.yaml"):
        profiler_cli.calibrate("cpu.yaml", on_progress=interrupt, **options)
    assert Path("cpu.yaml").read_text() == "# Made by mprof earlier"
    (result,) = profiler_cli.estimate("example:mobilenet", device="cpu.partial.yaml").results
    assert result.estimate.basis == "calibration"


def test_a_device_that_is_lost_is_a_failure_and_leaves_the_earlier_file(monkeypatch):
    def step(run):
        raise profiler_cli.DeviceError("It is gone.")

    monkeypatch.setattr(CalibrationRun, "step", step)
    monkeypatch.setattr(api, "_write", lambda *given: given[-1].touch() or ["fitted"])
    with pytest.raises(profiler_cli.DeviceError, match=r"It is gone.* in cpu\.partial\.yaml"):
        profiler_cli.calibrate("cpu.yaml", runtime="onnxruntime", threads=1)
    assert not Path("cpu.yaml").exists()


def test_too_short_a_time_writes_nothing(a_second_a_network):
    with pytest.raises(profiler_cli.DeviceError, match=r"1 networks ran.*Raise --time-limit"):
        profiler_cli.calibrate("cpu.yaml", runtime="onnxruntime", time_limit_s=1)
    assert not Path("cpu.yaml").exists()


@pytest.mark.slow
def test_a_phone_keeps_no_network_and_its_file_names_the_cores(phone, a_second_a_network):
    options = {"runtime": "litert", "precision": "int8", "cores": "big", "time_limit_s": 16}
    profiler_cli.calibrate("phone.yaml", device="pixel6", **options)
    assert not [path for path in stored_on(phone) if path.suffix in (".tflite", ".bin")]
    assert phone.address not in Path("phone.yaml").read_text()
    options = {"measure": True, "runs": 1, "warmup": 0}
    ours, real = profiler_cli.estimate("example:kws", device="phone.yaml", **options).results
    assert (ours.estimate.calibrated_on, ours.estimate.measured_source) == ("emulated", "emulated")
    assert ours.target.cores == real.target.cores == (6, 7)


@pytest.mark.qemu
def test_a_board_tells_each_kernels_own_time():
    board = find_device("qemu-m4", ConnectionOptions())
    setting = CalibrationTarget(
        "litert", "tflite", "int8", board.place("litert", RequestedBackend()), 1
    )
    bench = CalibrationRun(
        DeviceExecutor(board, ConnectionOptions()),
        setting,
        SizeLimits(1_000_000, 10_000, 10_000),
        seed=0,
    )
    bench.step()
    (timing,) = bench.timings
    assert len(timing.equations()) == len(timing.counts) > 1
    assert sum(timing.kernels_ms) == pytest.approx(timing.ms, rel=0.02)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "cpu.json"], "End it with .yaml"),
        (["-o", "absent/cpu.yaml"], "there is no folder"),
        (["-o", "x.yaml", "--runtime", "onnxruntime", "--precision", "int8"], "only for TFLite"),
        (["-o", "x.yaml", "--device", "cpu", "--device", "qemu-m4"], "takes one device"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(flags, words):
    assert words in refusal("calibrate", *flags)
