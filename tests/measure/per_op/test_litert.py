"""Joining LiteRT's events, of which a delegate's have only a kind and an order."""

import numpy as np
import pytest

from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.per_op.from_litert import align
from tests.support.operator_times import groups, per_op
from tests.support.public import public_model
from tests.support.tflite_models import Builder, two_signatures


@pytest.mark.public_models
@pytest.mark.parametrize(
    "name", ["resnet8_int8", "kws_hybrid", "keyword_svdf", "mnist_lstm_float", "vww_float"]
)
def test_each_layer_has_a_row_in_its_order(name):
    result = per_op(public_model(f"{name}.tflite"))
    count = len(result.static.layers)
    assert [row.members for row in result.latency.layers] == [(n,) for n in range(count)]


@pytest.mark.public_models
def test_a_pad_is_fused_into_the_convolution_after_it():
    result = per_op(public_model("mobilenet_v2_int8.tflite"))
    assert groups(result, "op").count(["PAD", "DEPTHWISE_CONV_2D"]) == 17
    for row in result.latency.layers:
        assert (row.op == "DEPTHWISE_CONV_2D") == any("DWConv" in each for each in row.kernels)


def test_a_delegate_runs_what_is_ready_before_a_node_that_it_declined():
    b = Builder()
    x = b.input([1, 8])
    first = b.dense(x, 8, 8)
    declined = b.op("CUMSUM", [first, b.constant(np.int32([1]))], [1, 8], options="Cumsum")
    b.returns(b.dense(declined, 8, 2), b.dense(x, 8, 4))
    assert groups(per_op(b.save()), "macs") == [[64], [32], [0], [16]]


def test_a_branch_is_one_row_with_the_work_of_the_side_that_ran():
    b = Builder()
    inputs = [b.input([1], "bool"), b.dense(b.input([1, 4]), 4, 4)]
    b.returns(b.op("IF", inputs, [1, 2], options="If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    for _ in range(2):
        b.subgraph()
        b.returns(b.dense(b.input([1, 4]), 4, 2))
    result = per_op(b.save())
    assert groups(result, "op") == [["FULLY_CONNECTED"], ["FULLY_CONNECTED", "IF"]]
    assert [row.flops for row in result.latency.layers] == [32, 16]


@pytest.mark.slow
def test_another_signature_at_another_batch():
    (row,) = per_op(two_signatures(), signature="large", batch=3).latency.layers
    assert row.flops == 2 * 3 * 30


def test_kernels_that_do_not_pair_off_with_the_layers_are_not_lined_up():
    b = Builder()
    b.returns(b.dense(b.dense(b.input([1, 8]), 8, 8), 8, 8))
    layers = read_model(b.save(), ShapeRequest()).graph.nodes
    dense = "Fully Connected (NC, F32) GEMM"
    assert align([dense, dense], layers) == [[layers[0]], [layers[1]]]
    assert align([dense], layers) is None
    assert align([dense, "Convolution (NHWC, F32) IGEMM"], layers) is None


@pytest.mark.public_models
def test_the_gpu_times_its_own_kernels(lavapipe):
    path = public_model("resnet8_float.tflite")
    result = per_op(path, device="gpu", allow_software_gpu=True, runs=1)
    assert result.latency.source == "emulated"
    assert groups(result, "op").count(["CONV_2D", "ADD"]) == 3
    assert groups(result, "op").count(["CONV_2D"]) == 6
