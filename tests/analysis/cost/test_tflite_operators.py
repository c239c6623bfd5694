"""Each expected figure is a hand calculation, on a model that LiteRT really runs."""

import numpy as np
import pytest

import profiler_cli
from tests.support.tflite_models import Builder

STRIDES = {"strideH": 1, "strideW": 1}
STRIDES_3D = {"strideD": 1, "dilationDFactor": 1, **STRIDES}


def sizes(*values):
    return np.array(values, np.int32)


def grouped_convolution(b):
    inputs = [b.input([1, 5, 5, 4]), b.constant((6, 3, 3, 2)), b.constant((6,))]
    return b.op("CONV_2D", inputs, [1, 5, 5, 6], options="Conv2D", **STRIDES), 150 * 9 * 2


def depthwise_with_a_multiplier(b):
    inputs = [b.input([1, 5, 5, 2]), b.constant((1, 3, 3, 6)), b.constant((6,))]
    options = {"options": "DepthwiseConv2D", "depthMultiplier": 3, **STRIDES}
    return b.op("DEPTHWISE_CONV_2D", inputs, [1, 5, 5, 6], **options), 150 * 9


def convolution_3d(b):
    inputs = [b.input([1, 4, 4, 4, 2]), b.constant((2, 2, 2, 2, 3))]
    return b.op("CONV_3D", inputs, [1, 4, 4, 4, 3], options="Conv3D", **STRIDES_3D), 192 * 8 * 2


def transposed_convolution(b):
    inputs = [b.constant(sizes(1, 4, 4, 1)), b.constant((1, 2, 2, 3)), b.input([1, 2, 2, 3])]
    options = {"options": "TransposeConv", "strideH": 2, "strideW": 2}
    return b.op("TRANSPOSE_CONV", inputs, [1, 4, 4, 1], **options), 48


def transposed_convolution_3d(b):
    shape = [1, 2, 2, 2, 5]
    inputs = [b.constant(sizes(*shape)), b.constant((2, 2, 2, 5, 3)), b.input([1, 2, 2, 2, 3])]
    return b.op("CONV_3D_TRANSPOSE", inputs, shape, options="Conv3D", **STRIDES_3D), 24 * 8 * 5


def batched_product_of_a_transpose(b):
    inputs = [b.input([2, 4, 3]), b.input([2, 4, 5])]
    return b.op("BATCH_MATMUL", inputs, [2, 3, 5], options="BatchMatMul", adjX=True), 120


def dense_over_a_sequence(b):
    return b.dense(b.input([1, 7, 4]), 4, 3, rows=7), 7 * 4 * 3


def svdf(b):
    weights = [b.constant((6, 4)), b.constant((6, 5)), b.constant((3,))]
    inputs = [b.input([2, 4]), *weights, b.tensor([2, 30], isVariable=True)]
    return b.op("SVDF", inputs, [2, 3], options="SVDF", rank=2), 2 * 6 * (4 + 5)


def sequence_rnn(b):
    weights = [b.constant((3, 4)), b.constant((3, 3)), b.constant((3,))]
    inputs = [b.input([1, 5, 4]), *weights, b.tensor([1, 3], isVariable=True)]
    return b.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [1, 5, 3], options="SequenceRNN"), 5 * 21


def lstm_weights(b):
    matrices = [b.constant(shape) for shape in [(3, 4)] * 4 + [(3, 3)] * 4]
    return [*matrices, -1, -1, -1, *(b.constant((3,)) for _ in range(4)), -1, -1]


def lstm(b):
    state = [b.tensor([1, 3], isVariable=True) for _ in range(2)]
    inputs = [b.input([1, 5, 4]), *lstm_weights(b), *state]
    options = "UnidirectionalSequenceLSTM"
    return b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [1, 5, 3], options=options), 420


def bidirectional_lstm(b):
    state = [b.tensor([1, 3], isVariable=True) for _ in range(4)]
    inputs = [b.input([5, 1, 4]), *lstm_weights(b), *lstm_weights(b), *state, *[-1] * 9]
    options = {"options": "BidirectionalSequenceLSTM", "mergeOutputs": True}
    return b.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [5, 1, 6], **options), 840


@pytest.mark.parametrize(
    "build",
    [
        grouped_convolution,
        depthwise_with_a_multiplier,
        convolution_3d,
        transposed_convolution,
        transposed_convolution_3d,
        batched_product_of_a_transpose,
        dense_over_a_sequence,
        svdf,
        sequence_rnn,
        lstm,
        bidirectional_lstm,
    ],
)
def test_macs(build):
    builder = Builder()
    output, expected = build(builder)
    (result,) = profiler_cli.profile(builder.returns(output).save(), runs=1, warmup=0).results
    assert (result.error, result.static.macs, result.static.exact) == (None, expected, True)
