"""`convert --sensitivity` finds a fault that was planted, and its advice repairs it."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import profiler_cli
from profiler_cli import InputError
from tests.support.command import mprof, results
from tests.support.copies import run
from tests.support.onnx_models import save
from tests.support.public import public_model
from tests.support.quantizing import dense_chain, vectors

pytestmark = pytest.mark.usefixtures("own_cache")
FORMATS = ["onnx", pytest.param("tflite", marks=pytest.mark.converters)]


def ranked(source, **options):
    record = profiler_cli.convert(source, sensitivity=True, calibration="data.npz", **options)
    return record.results[0]


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("planted", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_a_planted_outlier_ranks_first_and_the_advice_repairs_the_model(to, planted):
    flags = dense_chain(planted=planted), "--to", to, "--calibration", vectors(), "--min-r2", "0"
    (before,) = results("convert", *flags, "--sensitivity")
    first, second, *_ = before["sensitivity"]
    assert (first["name"], first["cause"]) == (f"fc{planted}", "outlier")
    assert (first["outlier"]["tensor"], first["outlier"]["channel"]) == ("output", 7)
    assert first["harm"] > 20 * second["harm"]
    errors = [
        row["error"] for row in sorted(before["sensitivity"], key=lambda row: row["position"])
    ]
    assert max(errors[:planted], default=0) < 0.1 < errors[planted]

    lines = mprof("convert", *flags, "--sensitivity").stdout.splitlines()
    (advice,) = (shlex.split(line) for line in lines if line.startswith("  --keep-float"))
    (after,) = results("convert", *flags, "--quantize", "int8", *advice, "-o", f"out.{to}")
    assert before["conversion"]["proof"]["r2"] < 0.9
    assert after["conversion"]["proof"]["r2"] > 0.99


@pytest.mark.slow
def test_the_harms_add_up_to_the_whole_error():
    vectors()
    result = ranked(dense_chain())
    assert sum(layer.harm for layer in result.sensitivity) == pytest.approx(
        1 - result.conversion.proof.r2, rel=0.3
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_file_from_another_tool_is_explained(form):
    class Reader:
        samples = iter([{"x": np.load(vectors())["x"]}])

        def get_next(self):
            return next(self.samples, None)

    source = dense_chain(planted=0)
    options = {"per_channel": True, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, "theirs.onnx", **options)
    else:
        options["quant_format"] = quantization.QuantFormat[form]
        quantization.quantize_static(source, "theirs.onnx", Reader(), **options)
    (result,) = results("convert", source, "theirs.onnx", "--sensitivity", "--calibration=data.npz")
    first = result["sensitivity"][0]
    # Dynamic quantization rounds a tensor where it is read.
    expected = ("fc1", "input") if form == "dynamic" else ("fc0", "output")
    assert (first["name"], first["outlier"]["tensor"]) == expected


@pytest.mark.slow
def test_a_range_from_too_tame_data_is_called_clipping():
    np.savez("tame.npz", x=np.load(vectors())["x"] / 4)
    source = dense_chain()
    profiler_cli.convert(source, "out.onnx", quantize="int8", calibration="tame.npz")
    assert ranked(source, quantized="out.onnx").sensitivity[0].cause == "clipping"


@pytest.mark.slow
def test_weights_that_are_too_coarse_are_the_cause():
    vectors()
    source = dense_chain()
    profiler_cli.convert(source, "out.onnx", quantize="int8", calibration="data.npz")
    model = onnx.load("out.onnx")
    (weights,) = (tensor for tensor in model.graph.initializer if tensor.name == "w3_quantized")
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) & ~15, weights.name))
    onnx.save(model, "out.onnx")
    first = ranked(source, quantized="out.onnx").sensitivity[0]
    assert (first.name, first.cause) == ("fc3", "weights")


@pytest.mark.slow
def test_the_error_after_a_single_value_is_its_rms_error_over_all_samples():
    x = np.load(vectors(count=16))["x"]
    source = save("g (float[1,32] x) => (float[1,1] y) { y = MatMul(x, w) }", w=(32, 1))
    (layer,) = ranked(source, output="out.onnx").sensitivity
    exact, found = (
        np.array([run(path, row[None])[0] for row in x]) for path in (source, "out.onnx")
    )
    assert layer.error == pytest.approx(
        np.linalg.norm(found - exact) / np.linalg.norm(exact), rel=0.01
    )


@pytest.mark.public_models
def test_a_published_pair_of_tflite_files_is_explained():
    np.savez("data.npz", x=np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3)))
    pair = map(public_model, ("resnet8_float.tflite", "resnet8_int8.tflite"))
    layers = ranked(next(pair), quantized=next(pair)).sensitivity
    assert sum(layer.op == "CONV_2D" for layer in layers) == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"quantized": "chain.onnx", "sensitivity": True}, "has no quantized layer"),
        ({"quantized": "chain.onnx"}, "A second model is for --sensitivity"),
        ({}, "Name the file to write"),
    ],
)
def test_a_request_that_explains_nothing_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        profiler_cli.convert(dense_chain(), **arguments)
    assert sorted(path.name for path in Path().glob("*.onnx")) == ["chain.onnx"]
