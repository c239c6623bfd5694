import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_models import inspected, one_node, static


def test_a_dense_layer_applied_twice_has_its_weights_once():
    cost = static(
        "g (float[1,10] x) => (float[1,10] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=(10, 10)
    )
    assert (cost.macs, cost.parameters, cost.weight_bytes) == (200, 100, 400)
    assert [layer.parameters for layer in cost.layers] == [100, 0]


def test_tied_embeddings_count_once_and_a_lookup_reads_only_its_rows():
    text = """g (int64[3] ids) => (float[3,50] y) {
        h = Gather(table, ids)
        t = Transpose(table)
        y = MatMul(h, t)
    }"""
    cost = static(text, table=(50, 4))
    assert cost.parameters == 200
    assert [layer.op for layer in cost.layers] == ["Gather", "MatMul"]
    assert cost.layers[0].bytes_read == 3 * 4 * 4 + 3 * 8
    assert cost.no_reuse_bytes == 24 + 48 + 600


def test_shapes_and_axes_are_not_parameters():
    text = """g (float[2,6] x) => (float[] y) <int64[1] zero = {0}, int64[2] rest = {2, 3}> {
        shape = Shape(x)
        rows = Gather(shape, zero)
        target = Concat <axis = 0> (rows, rest)
        cube = Reshape(x, target)
        y = ReduceSum(cube, zero)
    }"""
    assert static(text).parameters == 0


def test_weights_whose_result_only_selects_are_still_parameters():
    text = """g (float[1,4] x) => (float[] y) {
        scores = MatMul(x, w)
        best = ArgMax <axis = 1> (scores)
        y = Gather <axis = 1> (x, best)
    }"""
    assert static(text, w=(4, 4)).parameters == 16


def test_a_learned_token_expanded_to_the_batch_is_a_parameter_and_zeros_are_not():
    text = """g (float[2,4] x) => (float[2,4] y) {
        shape = Shape(x)
        tokens = Expand(token, shape)
        zeros = ConstantOfShape(shape)
        y = Sum(x, tokens, zeros)
    }"""
    assert static(text, token=(1, 4)).parameters == 4


def test_running_statistics_are_parameters_but_not_trainable():
    channels = np.ones(3, np.float32)
    cost = inspected(one_node("BatchNormalization", [(1, 3, 2, 2), *[channels] * 4])).static
    assert (cost.parameters, cost.trainable_parameters) == (12, 6)


def test_a_dequantized_int4_weight_is_counted_and_read_as_it_is_stored():
    text = "g (float[1,8] x) => (float[1,4] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
    cost = static(text, q=np.ones((8, 4), ml_dtypes.int4), s=np.float32(1))
    assert (cost.parameters, cost.trainable_parameters, cost.weight_bytes) == (33, 32, 16 + 4)
    assert cost.bytes_read == 32 + 20
    assert cost.no_reuse_bytes == 32 + 16


def test_matmul_nbits_has_two_values_a_byte():
    inputs = [(3, 32), np.ones((8, 2, 8), np.uint8), np.ones(16, np.float32)]
    model = one_node("com.microsoft.MatMulNBits", inputs, K=32, N=8, bits=4, block_size=16)
    cost = inspected(model).static
    assert (cost.macs, cost.trainable_parameters, cost.weight_bytes) == (3 * 32 * 8, 256, 128 + 64)


@pytest.mark.parametrize(
    ("layers", "trainable"),
    [
        ("h = MatMul(x, wide) y = Mul(h, one)", 16),
        ("h = MatMul(x, wide) y = Add(h, one)", 16),
        ("h = MatMul(x, narrow) y = Div(h, one)", 4),
        ("root = Sqrt(one) y = Mul(x, root)", 0),
        ("scaled = Mul(wide, one) y = MatMul(x, scaled)", 16),
        ("mean = ReduceMean(x) y = Add(mean, one)", 0),
        ("y = Gemm(x, narrow, one)", 5),
        ("h = MatMul(x, narrow) y = Add(one, h)", 5),
        ("h = MatMul(x, narrow) c = Cast <to = 1> (h) y = Add(c, one)", 5),
        ("slope = Identity(one) y = PRelu(x, slope)", 1),
    ],
)
def test_one_value_is_trainable_only_as_a_layers_weight_or_bias(layers, trainable):
    text = f"g (float[2,4] x) => (float[] y) {{ {layers} }}"
    cost = static(text, wide=(4, 4), narrow=(4, 1), one=(1,))
    assert cost.trainable_parameters == trainable


def test_a_convolution_and_a_normalisation_of_one_channel_keep_their_weights():
    text = """g (float[1,1,5] x) => (float[] y) {
        h = Conv(x, w)
        biased = Add(h, b)
        y = InstanceNormalization(biased, scale, shift)
    }"""
    assert static(text, w=(1, 1, 1), b=(1, 1), scale=(1,), shift=(1,)).trainable_parameters == 4


def test_packed_weights_keep_their_count_through_a_reshape():
    text = """g (int64[1,2] ids) => (float[] y) {
        table = Reshape(packed, shape)
        y = com.microsoft.GatherBlockQuantized <bits = 4, block_size = 32> (table, ids, scales)
    }"""
    weights = {"packed": np.zeros((10, 1, 16), np.uint8), "shape": np.array([10, 16])}
    assert static(text, scales=(10, 1), **weights).parameters == 10 * 32 + 10
