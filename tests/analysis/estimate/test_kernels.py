"""Fusion, and what is counted of each kernel."""

import numpy as np
import pytest

from profiler_cli.analysis.estimate.kernels import Product, list_kernels
from profiler_cli.analysis.estimate.terms import Caches, count_terms
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from tests.support.onnx_models import save
from tests.support.public import MINILM, public_model


def kernels(text, **weights):
    return list_kernels(read_model(save(text, **weights), ShapeRequest()))


def groups(found):
    return [[layer.node.op for layer in kernel.layers] for kernel in found]


def test_a_convolution_takes_its_normalisation_residual_and_activation():
    text = """g (float[1,8,4,4] x) => (float[1,8,4,4] y) {
        c = Conv <pads = [1,1,1,1]> (x, w)
        n = BatchNormalization(c, k, k, k, k)
        s = Add(n, x)
        y = Relu(s)
    }"""
    (kernel,) = found = kernels(text, w=(8, 8, 3, 3), k=(8,))
    assert groups(found) == [["Conv", "BatchNormalization", "Add", "Relu"]]
    assert kernel.product == Product(1, 16, 72, 8, (3, 3), (1, 1))
    # 128 outputs of 72 MACs, then a sum and a maximum. The normalisation is in the weights.
    assert (kernel.macs, kernel.flops) == (9216, 2 * 9216 + 2 * 128)
    # The input twice and 576 weights are read, and one output is written.
    assert (kernel.bytes_read, kernel.bytes_written) == (4 * (2 * 128 + 576), 4 * 128)


def test_a_tensor_that_two_layers_read_is_not_fused_away():
    text = """g (float[1,8,4,4] x) => (float[1,8,4,4] y, float[1,8,4,4] z) {
        c = Conv(x, w)
        y = Relu(c)
        z = Sigmoid(c)
    }"""
    assert groups(kernels(text, w=(8, 8, 1, 1))) == [["Conv"], ["Relu"], ["Sigmoid"]]


def test_a_product_between_dequantize_and_quantize_runs_on_integers():
    text = """g (int8[2,8] x) => (int8[2,4] y) <float s = {0.1}, int8 z = {0}> {
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear(w, s, z)
        p = MatMul(a, b)
        y = QuantizeLinear(p, s, z)
    }"""
    before, product = kernels(text, w=np.ones((8, 4), np.int8))
    assert (before.family, product.dtype, product.bytes_written) == ("view", "int8", 8)
    assert product.bytes_read - product.weight_bytes == 16


@pytest.mark.public_models
def test_minilm_has_its_norms_and_gelus_as_single_kernels_and_every_layer_once():
    model = read_model(public_model(MINILM), ShapeRequest(dims={"sequence_length": 16}))
    found = list_kernels(model)
    ops = [kernel.op for kernel in found]
    assert (ops.count("LayerNormalization"), ops.count("Gelu")) == (13, 6)
    places = sorted(place for kernel in found for place in kernel.places)
    assert places == list(range(len(list_kernels(model, fuse=False))))


def test_the_terms_of_a_grouped_convolution_between_two_layouts():
    text = """g (float[1,16,4,4] x) => (float[1,20,2,2] y) {
        a = Conv(x, p)
        y = Conv <group = 2, strides = [2,2], pads = [1,1,1,1]> (a, w)
    }"""
    first, second = count_terms(kernels(text, p=(16, 16, 1, 1), w=(20, 8, 3, 3)))
    assert (first.kind, second.kind) == ("pointwise", "irregular")
    # Two groups, each of 4 pixels by 72 taps by 10 channels, which round up to 16.
    amounts = second.with_caches(Caches(weights_bytes=4416, activations_bytes=1 << 20))
    assert [amounts[term] for term in ("mac", "wide_mac", "tap")] == [5760, 9216, 576]
    assert (first.amounts["repacked"], amounts["repacked"]) == (256, 256)
    # 6,784 bytes of weights and twice the largest tensor are in use, so the cache holds half.
    assert amounts["cold_weight"] == 4 * 1440 / 2


def test_a_convolution_whose_weights_have_their_channels_last():
    text = """g (float[1,6,6,16] x) => (float[1,4,4,8] y) {
        y = com.microsoft.NhwcConv <kernel_shape = [3,3]> (x, w)
    }"""
    (kernel,) = kernels(text, w=(8, 3, 3, 16))
    assert kernel.product == Product(1, 16, 144, 8, (3, 3), (1, 1))


def test_a_counted_loop_repeats_its_kernels_inside_a_loop_of_unknown_length():
    text = """g (float[1,8] x, int64 n) => (float[1,8] y) <int64 five = {5}> {
        y = Loop(n, , x) <body = outer (int64 i, bool c, float[1,8] a) => (bool c, float[1,8] b) {
            b = Loop(five, , a) <body = inner (int64 j, bool d, float[1,8] p) => (bool d, q) {
                q = MatMul(p, w)
            }>
        }>
    }"""
    kernel = kernels(text, w=(8, 8))[0]
    assert (kernel.repeats, kernel.macs, kernel.weight_bytes) == (5, 5 * 64, 5 * 4 * 64)
    assert kernel.product == Product(1, 1, 8, 8)
