"""Each expected figure is a hand calculation."""

import numpy as np
import pytest

from tests.support.onnx_models import inspected, one_node


def case(expected, op, *inputs, **attributes):
    return pytest.param(expected, op, inputs, attributes, id=f"{op}-{expected}")


def int8(*shape):
    return np.ones(shape, np.int8)


def floats(*values):
    return np.array(values, np.float32)


MS = "com.microsoft."
ONE = np.float32(1)

MACS = [
    case(420, "LSTM", (5, 1, 4), (1, 12, 4), (1, 12, 3), hidden_size=3),
    case(120, "MatMul", (2, 3, 4), (2, 4, 5)),
    case(12, "MatMul", (3, 4), (4,)),
    case(4_294_967_296, "MatMul", (65536, 256), (256, 256)),
    case(48, "ConvTranspose", (1, 3, 2, 2), (3, 1, 2, 2), strides=[2, 2]),
    case(4 * 5, "MatMul", (4,), (4, 5)),
    case(7 * 2 * 3 * 4 * 5, "MatMul", (7, 1, 3, 4), (2, 4, 5)),
    case(3 * 4 * 5, "Gemm", (4, 3), (5, 4), (5,), transA=1, transB=1),
    case(6 * 8 * 3 * 2, "Conv", (1, 2, 10), (6, 2, 3)),
    case(6 * 64 * 9 * 2, "Conv", (1, 4, 8, 8), (6, 2, 3, 3), group=2, pads=[1] * 4),
    case(16 * 9, "Conv", (1, 1, 8, 8), (1, 1, 3, 3), dilations=[2, 2]),
    case(4 * 27 * 8 * 2, "Conv", (1, 2, 4, 4, 4), (4, 2, 2, 2, 2)),
    case(36 * 4 * 3, "ConvTranspose", (1, 4, 3, 3), (4, 3, 2, 2), group=2),
    case(
        2 * 10 * 9 * 7,
        "GRU",
        (5, 2, 4),
        (2, 9, 4),
        (2, 9, 3),
        hidden_size=3,
        direction="bidirectional",
    ),
    case(10 * 3 * 7, "RNN", (2, 5, 4), (1, 3, 4), (1, 3, 3), hidden_size=3, layout=1),
    case(120, "Einsum", (2, 3, 4), (2, 4, 5), equation="bij,bjk->bik"),
    case(7 * 120, "Einsum", (7, 2, 3, 4), (1, 2, 4, 5), equation="...ij, ...jk -> ...ik"),
    case(2 * 3 * 4 + 2 * 4 * 5, "Einsum", (2, 3), (3, 4), (4, 5), equation="ij,jk,kl"),
    case(0, "Einsum", (2, 3), equation="ij->ji"),
    case(2 * 4 * 5 * 7 * (8 + 6), "Attention", (2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6), opset=23),
    case(
        4 * 5 * 7 * 16,
        "Attention",
        (1, 5, 32),
        (1, 7, 32),
        (1, 7, 32),
        opset=23,
        q_num_heads=4,
        kv_num_heads=4,
    ),
    case(
        2 * 1 * 10 * 16,
        "Attention",
        *[(1, 2, 1, 8)] * 3,
        None,
        *[(1, 2, 9, 8)] * 2,
        opset=23,
        outputs=3,
    ),
    case(5 * 8 * 24 + 2 * 5 * 5 * 8, MS + "Attention", (1, 5, 8), (8, 24), (24,), num_heads=2),
    case(2 * 5 * 7 * 8, MS + "MultiHeadAttention", (1, 5, 8), (1, 7, 8), (1, 7, 8), num_heads=2),
    case(
        4 * 3 * 10 * 16,
        MS + "GroupQueryAttention",
        *[(1, 3, 32), (1, 3, 16), (1, 3, 16), (1, 2, 7, 8), (1, 2, 7, 8)],
        *[np.array([9], np.int32), np.int32(10)],
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
    ),
    case(2 * 3 * 4 * 5, MS + "FusedMatMul", (2, 4, 3), (2, 4, 5), transA=1),
    case(3 * 4 * 5, MS + "DynamicQuantizeMatMul", (3, 4), int8(4, 5), ONE),
    case(
        420,
        MS + "DynamicQuantizeLSTM",
        (5, 1, 4),
        int8(1, 4, 12),
        int8(1, 3, 12),
        *[None] * 5,
        *[floats(1), int8(1)] * 2,
        hidden_size=3,
    ),
    case(0, "BatchNormalization", (1, 2, 3, 3), *[(2,)] * 4),
]

FLOPS = [
    case(2 * 60 + 15, "Gemm", (3, 4), (4, 5), (5,)),
    case(24, "Add", (2, 3, 4), (4,)),
    case(2 * 6, "Sum", (6,), (6,), (6,)),
    case(5 * 12, "Softmax", (3, 4)),
    case(2 * 18, "BatchNormalization", (1, 2, 3, 3), *[(2,)] * 4),
    case(7 * 12, "LayerNormalization", (3, 4), (4,), (4,)),
    case(7 * 36, "GroupNormalization", (1, 4, 3, 3), (4,), (4,), num_groups=2),
    case(7 * 18, "InstanceNormalization", (1, 2, 3, 3), (2,), (2,)),
    case(4 * 12, "RMSNormalization", (3, 4), (4,), opset=23),
    case(4 * 12, "SimplifiedLayerNormalization", (1, 3, 4), (4,)),
    case(8 * 12, MS + "SkipLayerNormalization", (1, 3, 4), (1, 3, 4), (4,), (4,), outputs=4),
    case(9 * 4, "MaxPool", (1, 1, 4, 4), kernel_shape=[3, 3]),
    case(32, "GlobalAveragePool", (1, 2, 4, 4)),
    case(24, "ReduceSum", (2, 3, 4), np.array([1])),
    case(0, "Resize", (1, 1, 2, 2), None, floats(1, 1, 2, 2), mode="nearest"),
    case(7 * 16, "Resize", (1, 1, 2, 2), None, floats(1, 1, 2, 2), mode="linear"),
    case(3 * 8, "Resize", (1, 1, 2, 2), None, floats(1, 1, 1, 2), mode="linear"),
    case(31 * 16, "Resize", (1, 1, 2, 2), None, floats(1, 1, 2, 2), mode="cubic"),
    case(0, "Transpose", (3, 4)),
]


@pytest.mark.parametrize(("expected", "op", "inputs", "attributes"), MACS)
def test_macs(expected, op, inputs, attributes):
    static = inspected(one_node(op, inputs, **attributes)).static
    assert (static.macs, static.inexact_nodes) == (expected, ())
    assert static.flops >= 2 * expected


@pytest.mark.parametrize(("expected", "op", "inputs", "attributes"), FLOPS)
def test_flops(expected, op, inputs, attributes):
    static = inspected(one_node(op, inputs, **attributes)).static
    assert (static.flops, static.inexact_nodes) == (expected, ())


def test_a_layer_reads_its_inputs_and_weights_and_writes_its_outputs():
    static = inspected(one_node("MatMul", [(3, 4), np.ones((4, 5), np.float32)])).static
    assert (static.bytes_read, static.bytes_written) == ((12 + 20) * 4, 15 * 4)
    assert static.working_set_bytes == 188
    assert static.flops_per_byte == 120 / 188


def test_a_rotary_embedding_reads_one_row_of_each_table_for_each_token():
    table = np.ones((1000, 4), np.float32)
    inputs = [(1, 3, 16), np.arange(3)[None], table, table]
    static = inspected(one_node("com.microsoft.RotaryEmbedding", inputs)).static
    assert static.bytes_read == 3 * 16 * 4 + 2 * 3 * 4 * 4
