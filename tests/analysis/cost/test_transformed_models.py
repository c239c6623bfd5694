"""Fusing or quantizing a model with onnxruntime's own tools leaves its MACs as they were."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from tests.support.onnx_models import inspected, save
from tests.support.public import MINILM, public_model

MACS = 4 * 64 * 27 + 4 * 64 * 36 + 4 * 10 + 10 * 6
WEIGHTS = 108 + 4 + 144 + 40 + 10 + 60


@pytest.fixture
def network():
    text = """g (float[1,3,8,8] x) => (float[1,6] y) {
        a = Conv <pads = [1,1,1,1]> (x, w1, b1)
        b = Relu(a)
        c = Conv <pads = [1,1,1,1]> (b, w2)
        d = Add(b, c)
        e = AveragePool <kernel_shape = [2,2], strides = [2,2]> (d)
        f = GlobalAveragePool(e)
        h = Flatten(f)
        i = Gemm(h, w3, b3)
        j = Sigmoid(i)
        k = MatMul(j, w4)
        y = Softmax(k)
    }"""
    shapes = {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 4, 3, 3), "w3": (4, 10), "b3": (10,)}
    return save(text, w4=(10, 6), **shapes)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.items = iter([{"x": np.random.default_rng(0).random((1, 3, 8, 8), np.float32)}])

    def get_next(self):
        return next(self.items, None)


def optimise(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(str(path), options)
    return "optimised.onnx"


def operators(static):
    return {total.op for total in static.operators}


@pytest.mark.parametrize(
    ("form", "expected"),
    [("QDQ", {"QuantizeLinear", "Conv"}), ("QOperator", {"QLinearConv", "QLinearAdd", "QGemm"})],
)
def test_static_quantization(network, form, expected):
    quantization.quantize_static(
        network, "q.onnx", Calibration(), quantization.QuantFormat[form], per_channel=True
    )
    static = inspected("q.onnx").static
    assert operators(static) >= expected
    assert (static.macs, static.trainable_parameters, static.exact) == (MACS, WEIGHTS, True)
    assert static.parameters > WEIGHTS
    assert static.weight_bytes < 2 * WEIGHTS


def test_dynamic_quantization_and_its_fusion(network):
    quantization.quantize_dynamic(network, "q.onnx", weight_type=quantization.QuantType.QUInt8)
    plain, fused = inspected("q.onnx").static, inspected(optimise("q.onnx")).static
    assert operators(plain) >= {"ConvInteger", "MatMulInteger"}
    assert "DynamicQuantizeMatMul" in operators(fused)
    for static in (plain, fused):
        assert (static.macs, static.trainable_parameters, static.exact) == (MACS, WEIGHTS, True)


def test_fused_convolution_and_gemm(network):
    plain, fused = inspected(network).static, inspected(optimise(network)).static
    assert operators(fused) >= {"FusedConv", "FusedGemm"}
    assert (fused.macs, fused.parameters, fused.exact) == (plain.macs, WEIGHTS, True)


@pytest.mark.public_models
def test_fused_transformer():
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(public_model(MINILM)), "bert", 12, 384, opt_level=0)
    onnx.save(fused.model, "fused.onnx")
    static = inspected("fused.onnx", dims={"sequence_length": 128}).static
    assert operators(static) >= {"Attention", "SkipLayerNormalization", "BiasGelu"}
    assert (static.macs, static.exact) == (1_434_451_968, True)
    assert static.trainable_parameters == 22_565_376
