from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import profiler_cli
from profiler_cli import InputError
from tests.support.command import QUICK, results
from tests.support.copies import assert_batch_of_four_is_four_singles, copy_of, noise, run
from tests.support.onnx_models import inspected
from tests.support.public import public_model
from tests.support.tflite_models import Builder


def ints(b, *values):
    return b.constant(np.array(values, np.int32))


def network(height=8, width=8):
    """Each way to upsample, a crop, a class token and a global pool, with sizes in constants."""
    b, (h, w), steps = Builder(), (height // 2, width // 2), {"strideH": 2, "strideW": 2}
    x = b.input([1, height, width, 3])
    weights = [b.constant((4, 3, 3, 3)), b.constant((4,))]
    small = b.op("CONV_2D", [x, *weights], [1, h, w, 4], options="Conv2D", **steps)
    whole = [1, height, width, 4]
    operands = [ints(b, *whole), b.constant((4, 2, 2, 4)), small]
    up = b.op("TRANSPOSE_CONV", operands, whole, options="TransposeConv", **steps)
    size = ints(b, height, width)
    wide = b.op("RESIZE_BILINEAR", [small, size], whole, options="ResizeBilinear")
    both = b.op("ADD", [up, wide], whole, options="Add")
    bounds = [ints(b, 0, 1, 1, 0), ints(b, 1, height, width, 4), ints(b, 1, 1, 1, 1)]
    crop = b.op(
        "STRIDED_SLICE", [both, *bounds], [1, height - 1, width - 1, 4], options="StridedSlice"
    )
    window = {"filterHeight": height - 1, "filterWidth": width - 1, "padding": 1, **steps}
    pool = b.op("AVERAGE_POOL_2D", [crop], [1, 1, 1, 4], options="Pool2D", **window)
    row = b.op("RESHAPE", [pool], [1, 1, 4], options="Reshape", newShape=[1, 1, 4])
    token = b.constant((1, 1, 4))
    rows = b.op("CONCATENATION", [token, row], [1, 2, 4], options="Concatenation", axis=1)
    flat = b.op("RESHAPE", [rows, ints(b, 1, -1)], [1, 8])
    return b.returns(b.dense(flat, 8, 3), signature="serving_default")


def test_a_batch_gives_the_outputs_of_four_single_runs():
    assert_batch_of_four_is_four_singles(network().save(), 8, 8, 3)


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("name", "item", "dtype"),
    [("mobilenet_v2_int8", (3, 224, 224), "int8"), ("mnist_lstm_float", (28, 28), "float32")],
)
def test_so_does_a_trained_models(name, item, dtype):
    assert_batch_of_four_is_four_singles(public_model(f"{name}.tflite"), *item, dtype=dtype)


@pytest.mark.slow
def test_weights_after_the_flatbuffer_are_still_found():
    b = Builder()
    b.returns(b.dense(b.op("RESHAPE", [b.input([1, 2, 4]), ints(b, 1, 8)], [1, 8]), 8, 3))
    weight = b.model.buffers[-1]
    data, weight.data, weight.offset, weight.size = bytes(weight.data), None, 4096, 96
    builder = flatbuffers.Builder()
    builder.Finish(b.model.Pack(builder), b"TFL3")
    Path("model.tflite").write_bytes(bytes(builder.Output()).ljust(4096, b"\0") + data)
    assert_batch_of_four_is_four_singles("model.tflite", 2, 4)


def test_another_resolution_is_the_model_as_it_would_be_exported_there():
    native, x = network(12, 20).save("native.tflite"), noise(1, 12, 20, 3)
    copy = copy_of(network().save(), shapes={"": (1, 12, 20, 3)})
    np.testing.assert_array_equal(run(copy, x)[0], run(native, x)[0])
    assert inspected(copy).static.macs == inspected(native).static.macs


@pytest.mark.slow
def test_a_model_that_mixes_its_items_is_refused_with_the_node():
    b = Builder()
    x, zero = b.input([1, 4]), b.constant(np.int32(0))
    mixed = b.op("CUMSUM", [x, zero], options="Cumsum", outputs=[b.tensor([1, 4], name="sums")])
    with pytest.raises(InputError, match=r'"sums" \(CUMSUM\) mixes the items of a batch'):
        inspected(b.returns(b.dense(mixed, 4, 3)).save(), batch=4)


def test_a_dense_layer_does_not_turn_a_larger_picture_into_a_batch():
    b = Builder()
    path = b.returns(b.dense(b.input([1, 2, 2, 3]), 12, 5)).save()
    with pytest.raises(InputError, match=r"\(FULLY_CONNECTED\) has weights for rows of 12"):
        inspected(path, shapes={"": (1, 4, 4, 3)})


@pytest.mark.slow
def test_a_later_signature_is_rewritten_and_runs():
    b = Builder()
    b.returns(b.dense(b.input([1, 4]), 4, 3), signature="first")
    b.subgraph()
    scores = b.dense(b.op("RESHAPE", [b.input([1, 2, 3]), ints(b, 1, 6)], [1, 6]), 6, 5)
    shares = b.op("SOFTMAX", [scores], [1, 5], options="Softmax", beta=1.0)
    path = b.returns(shares, signature="second").save()
    (result,) = profiler_cli.profile(path, signature="second", batch=3, runs=1, warmup=0).results
    assert (result.status, result.static.macs, result.model.rewrite.checked_batch) == ("ok", 90, 4)


@pytest.mark.public_models
def test_a_copy_is_whole_to_the_schema_and_keeps_its_weights_aligned():
    original = public_model("mobilenet_v2_int8.tflite")
    copy = copy_of(original, shapes={"": (1, 3, 96, 96)}).read_bytes()
    assert copy.index(original.read_bytes()) % 16 == 0
    graph = schema.ModelT.InitFromPackedBuf(copy).subgraphs[0]
    assert list(graph.tensors[graph.inputs[0]].shape) == [1, 3, 96, 96]


@pytest.mark.slow
def test_the_agent_runs_a_rewritten_batch_on_a_phone(phone):
    (result,) = results("profile", network().save(), "--device", "pixel6", "--batch", 2, *QUICK)
    assert (result["status"], result["target"]["batch"]) == ("ok", 2)
