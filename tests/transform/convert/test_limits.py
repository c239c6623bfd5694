"""The floor for a quantized result, and the tolerance for a float one."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import r2_score

import profiler_cli
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.transform.convert import pipeline
from profiler_cli.transform.convert.outputs import (
    OutputSamples,
    distance,
    r_squared,
    r_squared_in_any_order,
)
from tests.support.command import QUICK, mprof
from tests.support.conversions import converted
from tests.support.copies import noise
from tests.support.onnx_models import save

pytestmark = pytest.mark.usefixtures("own_cache")
RNG = np.random.default_rng(0)


def underflowing():
    """float16 cannot hold the first weights."""
    text = "g (float[1,8] x) => (float[1,4] y) { h = MatMul(x, a)\n y = MatMul(h, b) }"
    return save(text, a=1e-9 * noise(8, 8), b=1e4 * noise(8, 4))


@pytest.mark.slow
def test_a_ruined_quantization_is_not_written_unless_the_floor_is_lowered():
    words = "convert", underflowing(), "--quantize", "fp16", "-o", "out.onnx"
    finished = mprof(*words, code=1)
    assert 'FAILED: on 4 random inputs, R² is 0.000 in "y"' in finished.stdout
    assert "--min-r2 0" in finished.stderr
    assert not Path("out.onnx").exists()
    mprof("profile", "model.onnx", "--quantize", "fp16", *QUICK, code=1)
    mprof(*words, "--min-r2", "0")
    assert Path("out.onnx").exists()


@pytest.mark.slow
def test_a_ruined_form_is_only_scored_where_there_is_data():
    np.savez("data.npz", x=noise(2, 8), y=[0, 1])
    mprof("evaluate", underflowing(), "--quantize", "fp16", "--data", "data.npz")


@pytest.mark.slow
def test_an_offset_does_not_hide_that_the_differences_are_lost():
    """The outlier makes a step of int8 about 4, and the logits lie within a few of -80."""
    text = """g (float[1,8] x) => (float[1,8] y) {
        a = Mul(x, gain)
        b = MatMul(a, first)
        y = Add(b, offset)
    }"""
    gain, first = np.float32([1] * 7 + [1000]), np.diag(np.float32([5] * 7 + [0]))
    save(text, gain=gain, first=first, offset=np.full(8, -80, np.float32))
    np.save("data.npy", np.float32(RNG.uniform(0, 2, (16, 8))))
    flags = "--quantize", "int8", "--calibration", "data.npy", "-o", "out.onnx"
    proof = converted("model.onnx", *flags, code=1)["conversion"]["proof"]
    assert proof["outputs"][0]["snr_db"] > 15


def test_r_squared_is_scikit_learns():
    source = RNG.normal(3, 1, 100)
    result = source + RNG.normal(0, 0.5, 100)
    assert r_squared(source, result) == pytest.approx(r2_score(source, result))


def test_probabilities_that_int8_rounds_to_nothing_are_judged_by_their_logits():
    logits, port = RNG.normal(0, 0.1, (1, 1000)), Port(("y",), (1, 1000), "float32")
    source = OutputSamples(port, [softmax(logits, 1)], [logits])
    for given, r2 in ((logits, 1), (-logits, 0)):
        assert distance(source, OutputSamples(port, [0 * logits], [given]), False, -1).r2 == r2


def test_a_detectors_rows_may_be_reordered_but_not_lost():
    rows = RNG.uniform(0, 100, (50, 4))
    assert r_squared_in_any_order([rows], [rows[:0:-1]]) > 0.99
    assert r_squared_in_any_order([rows], [rows[:0]]) == 0
    assert r_squared_in_any_order([rows], [rows * np.nan]) == 0


@pytest.mark.converters
@pytest.mark.parametrize(
    ("wrong", "by", "tolerance", "passes"),
    [
        (1, 3e-4, None, True),  # as in Whisper's encoder: one element is off, at about 110 dB
        (1, 3e-4, 1e-4, False),
        (1, 2e-2, None, False),
        (10_000, 3e-4, None, False),  # as when weights are rounded to float16: about 70 dB
    ],
)
def test_rounding_may_show_in_a_few_elements_of_a_float_result_and_not_in_all(
    monkeypatch, wrong, by, tolerance, passes
):
    """The real converter is given a model whose weights have been spoilt."""
    text = "g (float[1,1] x) => (float[1,10000] y) { y = MatMul(x, w) }"
    weights = np.ones((1, 10_000), np.float32)
    source = save(text, w=weights)
    weights[0, :wrong] += by
    spoilt, run_task = save(text, path="spoilt.onnx", w=weights), pipeline.run_task
    monkeypatch.setattr(
        pipeline,
        "run_task",
        lambda t, job, *rest: run_task(t, job | {"source": str(spoilt)}, *rest),
    )
    (result,) = profiler_cli.convert(source, "out.tflite", tolerance=tolerance).results
    assert result.conversion.proof.passed is Path("out.tflite").exists() is passes


@pytest.mark.slow
@pytest.mark.parametrize("node", ["Sqrt", "Relu"])
def test_a_proof_that_a_wrong_result_would_pass_is_no_proof(node):
    """On generated inputs, the source gives only NaN, or only zeros."""
    text = f"g (float[1,4] x) => (float[1,4] y) {{ a = Sub(x, far)\n y = {node}(a) }}"
    words = "convert", save(text, far=np.float32(100)), "--quantize", "fp16", "-o", "out.onnx"
    assert "Give real data with --input" in mprof(*words, code=2).stderr
    assert not Path("out.onnx").exists()
    mprof(*words, "--min-r2", "0.5")
    np.save("x.npy", np.float32([[110, 120, 130, 140]]))
    mprof(*words, "--input", "x.npy")
