"""Shapes that a TFLite graph computes, and the values and runs that decide its work."""

from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.analysis.static import analyse
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.formats.tflite.model import observe_tflite
from tests.support.copies import copy_of, noise, run
from tests.support.onnx_models import inspected
from tests.support.tflite_models import Builder, flattening_network


@pytest.mark.slow
def test_a_flatten_is_counted_and_its_shape_arithmetic_is_no_layer():
    path = flattening_network().save()
    for batch in (1, 3):
        static = inspected(path, batch=batch).static
        assert (static.macs, static.totals) == (batch * (8 * 8 * 4 * 27 + 256 * 5), "exact")
        assert [layer.op for layer in static.layers] == ["CONV_2D", "RESHAPE", "FULLY_CONNECTED"]
        assert static.parameters == 4 * 27 + 4 + 256 * 5


def test_a_last_reshape_has_its_real_shape_and_memory():
    b = Builder()
    x = b.input([-1, 8, 8, 4])
    target = b.pack(b.size_of(x, 0), b.integers(-1), b.integers(4))
    result = inspected(b.returns(b.op("RESHAPE", [x, target], [-1, -1, 4])).save())
    assert result.model.outputs[0].shape == (1, 64, 4)
    assert result.static.peak_live_bytes == 2 * 4 * 256


def upsampling(input_shape):
    """A transposed convolution, and a resize by a factor that goes through real numbers."""
    b = Builder()
    x = b.input(input_shape)
    sides = [b.op("MUL", [b.size_of(x, i), b.integers(2)], [], "int32") for i in (1, 2)]
    operands = [b.pack(b.size_of(x, 0), *sides, b.integers(4)), b.constant((4, 2, 2, 3)), x]
    steps = {"options": "TransposeConv", "strideH": 2, "strideW": 2}
    up = b.op("TRANSPOSE_CONV", operands, [-1, -1, -1, 4], **steps)
    real = b.op("MUL", [b.op("CAST", [b.pack(*sides)], [2]), b.constant(np.float32(1.5))], [2])
    size = b.op("CAST", [real], [2], "int32")
    wide = b.op("RESIZE_BILINEAR", [up, size], [-1, -1, -1, 4], options="ResizeBilinear")
    return b.returns(wide).save()


@pytest.mark.slow
@pytest.mark.parametrize("declared", [[-1, -1, -1, 3], [1, 4, 4, 3]])
def test_sizes_follow_the_input_whether_that_is_dynamic_or_rewritten(declared):
    result = inspected(upsampling(declared), shapes={"": (1, 6, 10, 3)})
    assert (result.static.macs, result.static.totals) == (6 * 10 * 3 * 16, "exact")
    assert (result.model.outputs[0].shape, result.static.parameters) == ((1, 18, 30, 4), 48)
    copy = copy_of(upsampling([1, 4, 4, 3]), shapes={"": (1, 6, 10, 3)})
    assert run(copy, noise(1, 6, 10, 3))[0].shape == (1, 18, 30, 4)


def first_state():
    b = Builder()
    x = b.input([-1, 4])
    size = b.pack(b.size_of(x, 0), b.integers(8))
    zeros = b.op("FILL", [size, b.constant(np.float32(0))], [-1, 8])
    return b.returns(b.op("ADD", [b.dense(x, 4, 2, -1), b.dense(zeros, 8, 2, -1)], [-1, 2])).save()


def test_what_is_filled_to_a_computed_size_is_an_activation_and_no_weight():
    static = inspected(first_state(), batch=5).static
    assert (static.macs, static.parameters, static.totals) == (5 * (8 + 16), 8 + 16, "exact")
    assert static.layers[0].outputs[0].shape == (5, 8)


@pytest.mark.slow
def test_fit_stores_the_sizes_so_that_tflite_micro_runs_the_same_work():
    pytest.importorskip("tflite_micro")
    (result,) = profiler_cli.fit(first_state(), output="fitted.tflite").results
    assert [check.engine for check in result.fit.checks] == ["tflite-micro", "litert"]
    assert result.fit.before.macs == result.fit.after.macs == 8 + 16
    (planned,) = profiler_cli.plan_memory("model.tflite", runtime="tflm").results
    assert (planned.status, "cannot run this file" in planned.error) == ("unsupported", True)
    assert planned.memory.tflm.arena_bytes == result.fit.before.tflm.arena_bytes
    (planned,) = profiler_cli.plan_memory("fitted.tflite", runtime="tflm").results
    assert (planned.status, planned.warnings) == ("ok", ())


@pytest.mark.slow
def test_fit_splits_the_layer_whose_shape_a_flatten_reads():
    path, x = flattening_network(pooled=True).save(), noise(1, 8, 8, 3)
    (result,) = profiler_cli.fit(path, output="fitted.tflite", activation_bytes=1_700).results
    assert result.fit.written
    np.testing.assert_allclose(run("fitted.tflite", x)[0], run(path, x)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_each_operator_is_timed_where_the_output_has_a_computed_shape():
    options = {"batch": 2, "per_op": True, "runs": 2, "warmup": 1}
    (result,) = profiler_cli.profile(flattening_network().save(), **options).results
    assert [row.members for row in result.latency.layers if row.members] == [(0,), (1,), (2,)]
    others = [row.op for row in result.latency.layers if not row.members]
    assert others == ["SHAPE", "STRIDED_SLICE", "PACK"]


def sized_by_input(stored):
    b = Builder()
    x, size = b.input([6, 4], name="x"), b.input([2], "int32", name="size")
    rows = b.op("SLICE", [x, b.integers([0, 0]), size], stored)
    return b.returns(b.dense(rows, 4, 2, stored[0])).save()


@pytest.mark.parametrize("stored", [[1, 1], [-1, 4]])
def test_a_size_from_an_input_is_unknown_until_its_value_is_given(stored):
    static = inspected(sized_by_input(stored)).static
    assert (static.macs, static.totals) == (None, "partial")
    static = inspected("model.tflite", inputs={"size": np.int32([5, 4])}).static
    assert (static.macs, static.totals) == (5 * 8, "exact")


def test_fit_does_not_plan_for_the_values_of_its_check_alone():
    with pytest.raises(InputError, match="not known before it runs"):
        profiler_cli.fit(
            sized_by_input([-1, 4]), output="a.tflite", inputs={"size": np.int32([5, 4])}
        )


def test_a_slice_whose_place_alone_depends_on_data_is_exact():
    b = Builder()
    x, corner = b.input([-1, 6, 4]), b.input([3], "int32")
    rows = b.op("SLICE", [x, corner, b.integers([1, 2, 4])], [1, 2, 4])
    static = inspected(b.returns(b.dense(rows, 4, 3, 2)).save()).static
    assert (static.macs, static.totals) == (2 * 12, "exact")


def branching():
    """Its first branch has 8 MACs an item, and its second 48."""
    b = Builder()
    flag = b.op("LESS", [b.input([1], "int32", name="rate"), b.integers([100])], [1], "bool")
    inputs = [flag, b.input([1, 4], name="x")]
    b.returns(b.op("IF", inputs, [1, 2], options="If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    b.subgraph()
    b.returns(b.dense(b.input([1, 4]), 4, 2))
    b.subgraph()
    return b.returns(b.dense(b.dense(b.input([1, 4]), 4, 8), 8, 2)).save()


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "macs"), [(8, 8), (800, 48)])
def test_a_given_value_chooses_the_branch_in_a_rewritten_copy_too(rate, macs):
    inputs = {"rate": np.int32([rate])}
    static = inspected(branching(), inputs=inputs).static
    assert (static.macs, static.totals) == (macs, "exact")
    static = inspected("model.tflite", inputs=inputs, shapes={"x": (3, 4)}).static
    assert (static.macs, static.totals) == (3 * macs, "exact")


def looping(grows=False, stops_on_data=False):
    """Each trip takes 16 MACs a row. It makes `trips` trips, or goes on while a sum is below 9."""
    b = Builder()
    rows = -1 if grows else 1
    inputs = [b.integers(0), b.input([1, 4], name="x"), b.input([], "int32", name="trips")]
    outputs = [b.tensor([], "int32"), b.tensor([rows, 4]), b.tensor([], "int32")]
    b.op("WHILE", inputs, None, "", "While", outputs, condSubgraphIndex=1, bodySubgraphIndex=2)
    b.returns(outputs[1])
    b.subgraph()
    i, h, trips = b.input([], "int32"), b.input([rows, 4]), b.input([], "int32")
    if stops_on_data:
        total = b.op("SUM", [h, b.integers([0, 1])], [], options="Reducer")
        i, trips = total, b.constant(np.float32(9))
    b.returns(b.op("LESS", [i, trips], [], "bool"))
    b.subgraph()
    i, h, trips = b.input([], "int32"), b.input([rows, 4]), b.input([], "int32")
    doubling = b.constant(2 * np.eye(4, dtype=np.float32))
    h = b.op("FULLY_CONNECTED", [h, doubling, -1], [rows, 4], options="FullyConnected")
    if grows:
        h = b.op("CONCATENATION", [h, h], [-1, 4], options="Concatenation")
    return b.returns(b.op("ADD", [i, b.integers(1)], [], "int32"), h, trips).save()


@pytest.mark.slow
def test_a_given_value_sets_the_trips():
    assert inspected(looping()).static.totals == "partial"
    static = inspected("model.tflite", inputs={"trips": np.int32(6)}).static
    assert (static.macs, static.totals) == (6 * 16, "exact")


@pytest.mark.slow
def test_a_loop_whose_shapes_change_is_counted_trip_by_trip():
    result = inspected(looping(grows=True), inputs={"trips": np.int32(4)})
    assert (result.static.macs, result.static.totals) == ((1 + 2 + 4 + 8) * 16, "exact")
    assert (result.model.outputs[0].shape, result.static.trainable_parameters) == ((16, 4), 16)
    assert inspected("model.tflite").model.outputs[0].shape == (None, None)


def test_tflite_micro_is_not_given_such_a_loop():
    options = {"inputs": {"trips": np.int32(4)}, "runtime": "tflm"}
    (result,) = profiler_cli.plan_memory(looping(grows=True), **options).results
    assert (result.status, "change between iterations" in result.error) == ("unsupported", True)


def test_a_dynamic_channel_count_follows_from_the_weights():
    b = Builder()
    operands = [b.input([-1, 8, 8, -1]), b.constant((4, 3, 3, 5)), b.constant((4,))]
    y = b.op("CONV_2D", operands, [-1, 8, 8, 4], options="Conv2D", strideH=1, strideW=1)
    (result,) = profiler_cli.profile(b.returns(y).save(), runs=1, warmup=0).results
    assert (result.status, result.model.inputs[0].shape) == ("ok", (1, 8, 8, 5))
    assert (result.static.macs, result.static.totals) == (8 * 8 * 4 * 45, "exact")


def test_a_dynamic_length_follows_from_a_reshape():
    b = Builder()
    image = b.op("RESHAPE", [b.input([1, -1]), b.integers([1, 7, 7, 2])], [1, 7, 7, 2])
    assert inspected(b.returns(image).save()).model.inputs[0].shape == (1, 98)


def test_a_dynamic_length_follows_from_another_input():
    b = Builder()
    inputs = [b.input([1, -1, 4], name="a"), b.input([1, -1, 2], name="b")]
    both = b.op("CONCATENATION", inputs, [1, -1, 6], options="Concatenation", axis=2)
    result = inspected(b.returns(both).save(), shapes={"a": (1, 9, 4)})
    assert result.model.inputs[1].shape == (1, 9, 2)


def observed(path, *arrays):
    files = [Path(f"input_{number}.bin") for number in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        file.write_bytes(array.tobytes())
    return observe_tflite(read_model(path), files, 60)


def test_a_run_tells_the_shapes_that_depend_on_data():
    b = Builder()
    above = b.op("GREATER", [b.input([6]), b.constant(np.float32(0))], [6], "bool")
    found = b.op("CAST", [b.op("WHERE", [above], [-1, 1], "int64")], [-1, 1])
    model = observed(b.returns(b.dense(found, 1, 3, -1)).save(), np.float32([1, 0, 1, 1, 0, 1]))
    static = analyse(model)
    assert (model.graph.outputs[0].shape, static.macs, static.inexact_nodes) == ((4, 3), 12, ())


def test_a_run_tells_the_branch():
    static = analyse(observed(branching(), np.int32([8]), noise(1, 4)))
    assert (static.macs, static.inexact_nodes) == (8, ())


@pytest.mark.slow
def test_a_run_tells_the_trips_of_a_loop_that_data_stops():
    # The sum goes 1, 2, 4, 8, 16.
    arrays = np.float32([[1, 0, 0, 0]]), np.int32(0)
    static = analyse(observed(looping(stops_on_data=True), *arrays))
    assert (static.macs, static.inexact_nodes) == (4 * 16, ())


def test_a_run_tells_the_trips_of_a_loop_that_has_no_counter():
    b = Builder()
    b.returns(
        b.op(
            "WHILE",
            [b.input([1, 4])],
            [1, 4],
            options="While",
            condSubgraphIndex=1,
            bodySubgraphIndex=2,
        )
    )
    b.subgraph()
    total = b.op("SUM", [b.input([1, 4]), b.integers([0, 1])], [], options="Reducer")
    b.returns(b.op("LESS", [total, b.constant(np.float32(20))], [], "bool"))
    b.subgraph()
    operands = [b.input([1, 4]), b.constant(2 * np.eye(4, dtype=np.float32)), -1]
    b.returns(b.op("FULLY_CONNECTED", operands, [1, 4], options="FullyConnected"))
    static = analyse(observed(b.save(), np.float32([[1, 0, 0, 0]])))
    assert (static.macs, static.inexact_nodes) == (5 * 16, ())


def test_a_branch_that_cannot_take_the_shapes_is_ruled_out():
    b = Builder()
    inputs = [b.input([1], "bool"), b.input([1, -1], name="x")]
    b.returns(b.op("IF", inputs, [1, 2], options="If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    for width in (8, 5):
        b.subgraph()
        b.returns(b.dense(b.input([1, -1]), width, 2))
    static = inspected(b.save(), shapes={"x": (1, 5)}).static
    assert (static.macs, static.totals) == (10, "upper_bound")


def test_a_run_that_fails_is_one_message():
    b = Builder()
    path = b.returns(b.op("Mine", [b.input([4])], [-1])).save()
    with pytest.raises(InputError, match=r"The run failed: .*Mine"):
        observed(path, noise(4))
