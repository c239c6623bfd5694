"""Weights that a file does not store as tensors are unknown, and never 0."""

import numpy as np
import onnx
import pytest

from tests.support.command import mprof, results
from tests.support.onnx_models import inspected, parse, save, static
from tests.support.tflite_models import Builder

CONV = """g (float[1,3,8,8] x, float[4,3,3,3] k, float[4,1,1] b) => (float[] y) {
    c = Conv(x, k)
    d = Add(c, b)
    y = Relu(d)
}"""


def test_kernels_that_are_inputs_leave_the_parameters_unknown_and_the_macs_exact():
    result = inspected(save(CONV), read_weights=True)
    counts = result.static
    assert (counts.parameters, counts.trainable_parameters, counts.weight_bytes) == (None,) * 3
    assert [layer.parameters for layer in counts.layers] == [None, None, 0]
    assert (counts.macs, counts.totals) == (4 * 6 * 6 * 27, "exact")
    weights = result.weights
    assert (weights.values, weights.compressed_bytes, weights.macs_left) == (None,) * 3
    assert 'input "k"' in result.warnings[0]


def test_unknown_parameters_pass_no_budget():
    mprof("inspect", save(CONV), "--budget", "parameters=1G", "--accept", "partial", code=1)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[1,4] x, float[4,4] a, float[4,2] b", "h = MatMul(x, a)\n y = MatMul(h, b)"),
        ("float[N,4] x, float[2,4] a", "t = Transpose(a)\n h = MatMul(x, t)\n y = Softmax(h)"),
        ("float[1,4] x, float[4,2] a, float[2] b", "h = MatMul(x, w)\n y = Gemm(h, a, b)"),
        ("float[1,4] x, float[4,2] lora_A", "h = MatMul(x, w)\n y = MatMul(h, lora_A)"),
        ("float[5,1,4] x, float[1,6,4] a, float[1,6,2] r", "y = GRU <hidden_size = 2> (x, a, r)"),
        ("float[4,1] x, float[2,4] fc_weight", "y = MatMul(fc_weight, x)"),
        ("float[1,4] x, float[4] scale", "y = LayerNormalization(x, scale)"),
        ("int64[1,3] ids, float[9,4] embed_weight", "y = Gather(embed_weight, ids)"),
        ("int64[1,3] ids, float[9,4] E", "y = Gather(E, ids)"),
        ("float[2,1,4] x, float[2,4,3] a, float[2,3,1] b", "h = MatMul(x, a)\n y = MatMul(h, b)"),
        ("float[1,4] x, float[4] g, float[4] b", "h = Mul(x, g)\n y = Add(h, b)"),
        (
            "float[1,4] x, float[4,3] fc1_weight, float[3,2] fc2_weight",
            "h = MatMul(x, fc1_weight)\n p = Softmax(h)\n y = MatMul(p, fc2_weight)",
        ),
    ],
)
def test_other_layers_that_are_fed_their_weights(inputs, body):
    assert static(f"g ({inputs}) => (float[] y) {{ {body} }}", w=(4, 4)).parameters is None


ATTENTION = "t = Transpose(k)\n s = MatMul(q, t)\n r = Relu(s)\n p = Softmax(r)\n y = MatMul(p, v)"


@pytest.mark.parametrize(
    ("inputs", "body", "parameters"),
    [
        ("float[3,4] q, float[5,4] k, float[5,4] v", ATTENTION, 0),
        ("float[2,3,4] a, float[2,4,5] b", "y = MatMul(a, b)", 0),
        ("float[N,4] a, float[M,4] b", "t = Transpose(b)\n y = MatMul(a, t)", 0),
        ("float[1,4] x, float[3,4] z", "a = Add(x, z)\n y = MatMul(a, w)", 16),
        ("float[4,2] x", "y = MatMul(w, x)", 16),
        ("float[1,4] x, float[3,4] z", "a = MatMul(z, w)\n y = Add(a, x)", 16),
        ("float[1,4] x, float[4,9] texts", "h = MatMul(x, w)\n y = MatMul(h, texts)", 16),
        ("float[3,4] x", "t = Transpose(x)\n y = MatMul(x, t)", 0),
        ("float[9,4] x, int64[3] picked", "y = Gather(x, picked)", 0),
    ],
)
def test_an_activation_is_not_taken_for_a_weight(inputs, body, parameters):
    assert static(f"g ({inputs}) => (float[] y) {{ {body} }}", w=(4, 4)).parameters == parameters


def test_a_tflite_kernel_that_is_an_input():
    b = Builder()
    x, kernel = b.input([1, 4]), b.input([3, 4])
    b.returns(b.op("FULLY_CONNECTED", [x, kernel, -1], [1, 3], options="FullyConnected"))
    counts = inspected(b.save()).static
    assert (counts.parameters, counts.macs) == (None, 12)


def compiled(op, operand_bytes=0, option_bytes=0):
    """Save a dense layer of 12 weights that was left on the CPU, and then a custom operator."""
    b = Builder()
    operands = [b.dense(b.input([1, 4]), 4, 3)]
    if operand_bytes:
        operands.append(b.constant(np.ones(operand_bytes, np.uint8)))
    b.returns(b.op(op, operands, [1, 2]))
    b.graph.operators[-1].customOptions = np.ones(option_bytes, np.uint8)
    return b.save()


@pytest.mark.parametrize(
    ("op", "operand_bytes", "option_bytes"),
    [("edgetpu-custom-op", 0, 9), ("ethos-u", 9, 0), ("new-npu", 0, 50_000), ("new-npu", 9000, 0)],
)
def test_a_compiled_tflite_operator_hides_its_weights(op, operand_bytes, option_bytes):
    result = inspected(compiled(op, operand_bytes, option_bytes), read_weights=True)
    assert (result.static.parameters, result.static.weight_bytes) == (None, None)
    assert [layer.parameters for layer in result.static.layers] == [12, None]
    assert (result.weights.weight_bytes, result.weights.sparsity) == (None, None)


def test_a_small_custom_operator_leaves_the_known_weights_counted():
    assert inspected(compiled("MyActivation", option_bytes=20)).static.parameters == 12


@pytest.mark.parametrize(
    ("op", "attribute_bytes"), [("com.microsoft.EPContext", 9), ("custom.Engine", 50_000)]
)
def test_a_compiled_onnx_operator_hides_its_weights(op, attribute_bytes):
    text = f"g (float[1,4] x) => (float[1,2] y) {{ h = MatMul(x, w)\n y = {op}(h) }}"
    model = parse(text, w=(4, 4))
    blob = onnx.helper.make_attribute("ep_cache_context", b"x" * attribute_bytes)
    model.graph.node[1].attribute.append(blob)
    onnx.save(model, "model.onnx")
    assert inspected("model.onnx").static.parameters is None


def test_every_report_takes_unknown_weights():
    files = [word for kind in ("json", "md", "html", "csv", "xml") for word in ("-o", f"a.{kind}")]
    text = mprof(
        "inspect", save(CONV), compiled("ethos-u"), "--weights", "--by", "op", *files
    ).stdout
    assert text.count("Parameters   ?") == 2
    assert [r["static"]["parameters"] for r in results("compare", "a.json", "a.json")] == [None] * 4
