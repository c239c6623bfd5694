"""What `--quantize` makes of models that a plain quantizer ruins."""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import profiler_cli
from profiler_cli import InputError
from tests.support.command import results
from tests.support.conversions import convnet
from tests.support.copies import noise
from tests.support.onnx_models import save
from tests.support.quantizing import dense_chain, encoder, sentences, stored_types, vectors
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.usefixtures("own_cache")
FORMATS = ["onnx", pytest.param("tflite", marks=pytest.mark.converters)]


def cosine(path, reference, data):
    (result,) = profiler_cli.evaluate(path, data, reference=reference).results
    return result.quality["cosine"]


def int8(source, output="out.onnx", data="data.npz", **options):
    record = profiler_cli.convert(source, output, quantize="int8", calibration=data, **options)
    return record.results[0]


@pytest.mark.parametrize("to", FORMATS)
def test_a_transformer_in_an_old_opset_stays_usable_on_other_sentences(to):
    result = int8(encoder(), f"out.{to}", sentences())
    assert cosine(f"out.{to}", "encoder.onnx", sentences("other.npz", seed=1)) > 0.999
    assert result.conversion.only_weighted
    assert result.model.file_bytes < 0.4 * Path("encoder.onnx").stat().st_size
    if to == "onnx":
        layers = dict.fromkeys(("words", "query", "key", "value", "dense"), "int8")
        assert stored_types("out.onnx") == layers | {"positions": "float32"}


@pytest.mark.slow
@pytest.mark.parametrize("to", FORMATS)
def test_a_mask_stays_in_float_even_when_every_operator_is_to_be_quantized(to):
    result = int8(encoder(), f"out.{to}", sentences(), quantize_ops="all")
    assert not result.conversion.only_weighted
    assert cosine(f"out.{to}", "encoder.onnx", sentences("other.npz", seed=1)) > 0.998


@pytest.mark.slow
def test_an_input_that_is_zero_in_all_of_the_calibration_is_not_quantized():
    text = """g (float[1,32] x, float[1,32] offset) => (float[1,32] y) {
        a = MatMul(x, w)
        y = Add(a, offset)
    }"""
    x = np.load(vectors())["x"]
    np.savez("data.npz", x=x, offset=0 * x)
    int8(save(text, w=(32, 32)))
    assert cosine("out.onnx", "model.onnx", {"x": x, "offset": 9 * x}) > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("to", FORMATS)
def test_percentile_and_entropy_ignore_a_rare_spike_that_ruins_minmax(to):
    x = np.random.default_rng(0).standard_normal((512, 32), np.float32)
    x[5, 5] = 120
    np.savez("data.npz", x=x)
    found = {}
    for method in ("minmax", "percentile", "entropy"):
        int8(dense_chain(layers=1), f"out.{to}", calibration_method=method, min_r2=0)
        found[method] = 1 - cosine(f"out.{to}", "chain.onnx", vectors("other.npz"))
    assert max(found["percentile"], found["entropy"]) < found["minmax"] / 2


@pytest.mark.converters
@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_int16x8_survives_an_outlier_and_int4_halves_the_weights(to):
    data, source = vectors(), dense_chain(planted=2)
    int8(source, f"8.{to}", min_r2=0)
    profiler_cli.convert(source, f"16.{to}", quantize="int16x8", calibration=data, min_r2=0)
    assert 1 - cosine(f"16.{to}", source, data) < (1 - cosine(f"8.{to}", source, data)) / 2
    (result,) = profiler_cli.convert(dense_chain(), f"4.{to}", quantize="int4").results
    assert result.model.file_bytes < 0.25 * source.stat().st_size
    assert cosine(f"4.{to}", source, data) > 0.97


@pytest.mark.slow
def test_a_kept_layer_stays_in_float_when_onnxruntime_has_loaded_it():
    text = """g (float[1,4,8,8] x) => (float[1,4,2,2] y) {
        ["/a/a.0/Conv"] a = Conv(x, w0)
        ["/a/a.1/Conv"] b = Conv(a, w1)
        ["/c/Conv"] y = Conv(b, w2)
    }"""
    save(text, **dict.fromkeys(("w0", "w1", "w2"), (4, 4, 3, 3)))
    np.savez("data.npz", x=noise(8, 4, 8, 8))
    assert int8("model.onnx", keep_float="a.1").conversion.float_layers == ("/a/a.1/Conv",)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "loaded.onnx"
    onnxruntime.InferenceSession("out.onnx", options)
    ops = [node.op_type for node in onnx.load("loaded.onnx").graph.node if "Conv" in node.op_type]
    assert ops == ["QLinearConv", "Conv", "QLinearConv"]


@pytest.mark.slow
@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("mode", ["int8", "dynamic", "fp16"])
def test_keep_float_takes_globs_in_each_mode(to, mode):
    options = {"quantize": mode, "calibration": vectors() if mode == "int8" else None}
    whole, kept = (
        profiler_cli.convert(dense_chain(), f"out.{to}", keep_float=names, **options).results[0]
        for names in (None, "fc[12]")
    )
    assert kept.conversion.float_layers == ("fc1", "fc2")
    added = (kept.static.weight_bytes - whole.static.weight_bytes) / (2 * 64 * 64)
    assert added == pytest.approx(2 if mode == "fp16" else 3, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"quantize": "dynamic", "keep_float": "fc22"},
            'matches none of its layers. Did you mean "fc2"',
        ),
        (
            {"quantize": "dynamic", "calibration_method": "entropy"},
            "is for --quantize int8 or int16x8",
        ),
        ({"quantize": "fp16", "scheme": "u8u8"}, "--scheme is for --quantize int8 or dynamic"),
        ({"quantize": "dynamic", "keep_float": "*"}, "leaves none of its weights to quantize"),
        ({"quantize": "int16x8"}, "int16x8 needs real data"),
    ],
)
def test_a_setting_that_would_do_nothing_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        profiler_cli.convert(dense_chain(), "out.onnx", **options)


def by_onnxruntime(source, output):
    class Reader:
        samples = iter([{"x": 50 * noise(1, 3, 8, 8)}])

        def get_next(self):
            return next(self.samples, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, output, Reader(), per_channel=True, activation_type=unsigned
    )


@pytest.mark.slow
def test_inspect_finds_weights_that_can_saturate_in_another_tools_file_and_none_in_ours():
    np.savez("data.npz", x=50 * noise(4, 3, 8, 8))
    int8(convnet())
    by_onnxruntime("model.onnx", "theirs.onnx")
    ours, theirs = results("inspect", "out.onnx", "theirs.onnx", "--weights")
    assert not ours["warnings"]
    assert "overflow 16 bits on x86 without VNNI" in theirs["warnings"][0]


@pytest.mark.qemu
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs this Python on an older x86")
def test_without_vnni_our_int8_computes_the_same_and_saturation_is_reported(monkeypatch):
    np.savez("data.npz", x=np.abs(50 * noise(4, 3, 8, 8)))
    int8(convnet())
    by_onnxruntime("model.onnx", "theirs.onnx")
    code = """if True:
        import sys, numpy, onnxruntime
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", sys.argv[1])
        for name in ("out.onnx", "theirs.onnx"):
            session = onnxruntime.InferenceSession(name, options)
            print(session.run(None, dict(numpy.load("data.npz")))[0].sum())
    """
    haswell = ["qemu-x86_64", "-cpu", "Haswell", sys.executable]
    fast, exact = (
        subprocess.run([*haswell, "-c", code, flag], capture_output=True, check=True).stdout.split()
        for flag in "01"
    )
    assert fast[0] == exact[0]
    assert fast[1] != exact[1]

    Path("python").write_text(f'#!/bin/sh\nexec {" ".join(haswell)} "$@"\n')
    Path("python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(Path("python").absolute()))
    (result,) = profiler_cli.evaluate("theirs.onnx", "data.npz", reference="theirs.onnx").results
    assert any("overflow 16 bits on cpu, which has no VNNI" in text for text in result.warnings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "data", "weights"),
    [
        ("a = MatMul(x, w)  y = Add(a, b)", (1, 2, 3, 8), (2, 8, 16)),
        ("y = Gemm <transA = 1> (x, w, b)", (8, 8), (8, 16)),
    ],
)
def test_a_bias_is_not_corrected_by_the_means_of_other_values(layer, data, weights):
    np.savez("data.npz", x=np.random.default_rng(0).random((32, *data[1:]), np.float32) + 50)
    text = f"g (float{list(data)} x) => (y) {{ {layer} }}"
    int8(save(text, w=weights, b=np.zeros(16, np.float32)), quantize_ops="weighted", min_r2=0)
    stored = {
        t.name: onnx.numpy_helper.to_array(t) for t in onnx.load("out.onnx").graph.initializer
    }
    assert not stored.get("b", stored.get("b_quantized")).any()


@pytest.mark.converters
def test_a_pad_whose_filler_is_computed_keeps_its_amounts():
    b = Builder()
    x = b.dense(b.input([1, 32], name="x"), 32, 8)
    least = b.op("REDUCE_MIN", [x, b.integers([0, 1])], [], options="Reducer")
    b.returns(b.op("PADV2", [x, b.integers([[0, 0], [1, 2]]), least], [1, 11])).save()
    result = int8("model.tflite", "out.tflite", vectors())
    assert result.model.outputs[0].shape == (1, 11)
    assert result.conversion.proof.passed
