import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.onnx_models import inspected
from tests.support.public import public_model
from tests.support.tflite_models import Builder, two_signatures


def profiled(path, **options):
    (result,) = profiler_cli.profile(path, runs=1, warmup=0, **options).results
    assert result.error is None
    return result


def rows_of_eight(input_shape):
    b = Builder()
    rows = b.op("RESHAPE", [b.input(input_shape), b.constant(np.array([-1, 8], np.int32))], [-1, 8])
    return b.returns(b.dense(rows, 8, 2, rows=-1)).save()


def test_a_dynamic_dimension_that_the_file_stores_as_1_gets_its_true_size():
    assert profiled(rows_of_eight([-1, 5, 8])).static.macs == 5 * 8 * 2


def test_a_placeholder_for_a_computed_shape_is_not_counted_as_the_shape():
    b = Builder()
    x = b.input([5, 8])
    rows = b.op(
        "RESHAPE", [x, b.op("SHAPE", [x], [2], "int32", options="Shape", outType=2)], [1, 1]
    )
    assert inspected(b.returns(b.dense(rows, 8, 2)).save()).static.macs == 5 * 8 * 2


@pytest.mark.public_models
def test_a_batch_multiplies_a_real_models_work_and_memory():
    static = profiled(public_model("kws_int8.tflite"), batch=4).static
    assert (static.macs, static.peak_live_bytes) == (4 * 2_656_768, 4 * 16_000)


def test_a_shape_that_the_kernels_refuse_names_the_node():
    with pytest.raises(InputError, match=r"at these input shapes, its node .*RESHAPE"):
        inspected(rows_of_eight([1, -1]), shapes={"": (1, 9)})


@pytest.mark.slow
def test_a_kernel_larger_than_its_input_is_named_and_gives_no_figure():
    b = Builder()
    operands = [b.input([1, -1, -1, 1]), b.constant((2, 4, 4, 1)), b.constant((2,))]
    valid = {"options": "Conv2D", "padding": 1, "strideH": 4, "strideW": 4}
    path = b.returns(b.op("CONV_2D", operands, [1, -1, -1, 2], **valid)).save()
    assert inspected(path, shapes={"": (1, 4, 4, 1)}).static.macs == 2 * 4 * 4
    with pytest.raises(InputError, match=r"CONV_2D\) fails: its kernel is larger than its input"):
        inspected(path, shapes={"": (1, 3, 4, 1)})
    by_default = inspected(path).static
    assert (by_default.macs, by_default.totals) == (None, "partial")


def test_a_shape_that_depends_on_data_is_named():
    b = Builder()
    found = b.op("WHERE", [b.input([6], "bool")], [-1, 1], "int64")
    static = inspected(b.returns(b.dense(b.op("CAST", [found], [-1, 1]), 1, 3, -1)).save()).static
    assert [layer.macs for layer in static.layers] == [0, 0, None]
    assert [node.op for node in static.inexact_nodes] == ["WHERE"]


@pytest.mark.slow
def test_layers_before_a_custom_operator_are_counted_at_the_batch_asked_for():
    b = Builder()
    path = b.returns(b.op("Mine", [b.dense(b.input([-1, 4]), 4, 3, -1)], [-1, 3])).save()
    (result,) = profiler_cli.profile(path, batch=2).results
    assert [layer.macs for layer in result.static.layers] == [24, None]
    assert result.status == "unsupported"
    assert "Mine" in result.error


def test_the_first_signature_is_the_default_and_the_others_are_named():
    result = profiled(two_signatures())
    assert (result.model.signature, result.static.macs) == ("small", 12)
    assert "--signature takes large" in result.warnings[0]


@pytest.mark.slow
def test_another_signature_is_counted_and_run_and_its_input_has_two_names():
    for name in ("x", "arg0"):
        result = profiled(two_signatures(), signature="large", shapes={name: (3, 5)})
        assert result.static.macs == 3 * 30
    with pytest.raises(InputError, match="Its signatures: small, large"):
        inspected(two_signatures(), signature="medium")


def counted_while(rows, stops_on_data=False):
    b = Builder()
    x = b.input([rows, 4])
    outputs = [b.tensor([], "int32"), b.tensor([rows, 4]), b.tensor([4, 4])]
    inputs = [b.constant(np.int32(0)), x, b.constant((4, 4))]
    b.op(
        "WHILE", inputs, outputs=outputs, options="While", condSubgraphIndex=1, bodySubgraphIndex=2
    )
    b.returns(b.dense(outputs[1], 4, 1, rows))
    b.subgraph()
    i, h, w = b.input([], "int32"), b.input([rows, 4]), b.input([4, 4])
    go = b.op("LESS", [i, b.constant(np.int32(7))], [], "bool")
    if stops_on_data:
        total = b.op("SUM", [h, b.constant(np.array([0, 1], np.int32))], [], options="Reducer")
        go = b.op(
            "LOGICAL_AND",
            [go, b.op("LESS", [total, b.constant(np.float32(9))], [], "bool")],
            [],
            "bool",
        )
    b.returns(go)
    b.subgraph()
    i, h, w = b.input([], "int32"), b.input([rows, 4]), b.input([4, 4])
    product = b.op("FULLY_CONNECTED", [h, w, -1], [rows, 4], options="FullyConnected")
    return b.returns(b.op("ADD", [i, b.constant(np.int32(1))], [], "int32"), product, w).save()


@pytest.mark.parametrize(("rows", "batch"), [(1, 1), (-1, 3)])
def test_a_while_loop_over_a_counter_is_exact(rows, batch):
    static = profiled(counted_while(rows), batch=batch).static
    assert (static.macs, static.inexact_nodes) == (batch * (7 * 16 + 4), ())
    assert static.trainable_parameters == 16 + 4


def test_a_while_loop_that_data_can_stop_is_an_upper_bound():
    static = inspected(counted_while(1, stops_on_data=True)).static
    assert (static.macs, static.totals) == (7 * 16 + 4, "upper_bound")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, -1])
def test_the_costlier_branch_is_counted(rows):
    b = Builder()
    inputs = [b.input([1], "bool"), b.input([rows, 4])]
    b.returns(b.op("IF", inputs, [rows, 2], options="If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    b.subgraph()
    b.returns(b.dense(b.input([rows, 4]), 4, 2, rows))
    b.subgraph()
    b.returns(b.dense(b.dense(b.input([rows, 4]), 4, 8, rows), 8, 2, rows))
    static = inspected(b.save()).static
    assert (static.macs, static.parameters, static.totals) == (48, 56, "upper_bound")
    timed = profiled("model.tflite").static
    assert (timed.macs, timed.totals) in [(8, "observed"), (48, "observed")]


def test_a_resource_variable_is_state():
    b = Builder()
    b.op("CALL_ONCE", [], outputs=[], options="CallOnce", initSubgraphIndex=1)
    handle = b.op("VAR_HANDLE", [], [], "resource", options="VarHandle", sharedName="total")
    total = b.op("ADD", [b.op("READ_VARIABLE", [handle], [10]), b.input([10])], [10])
    b.op("ASSIGN_VARIABLE", [handle, total], outputs=[])
    b.returns(total).subgraph()
    handle = b.op("VAR_HANDLE", [], [], "resource", options="VarHandle", sharedName="total")
    b.op("ASSIGN_VARIABLE", [handle, b.constant((10,))], outputs=[])
    static = profiled(b.save()).static
    assert (static.state_bytes, static.no_reuse_bytes, static.exact) == (40, 120, True)


def test_half_precision_weights_are_counted_as_stored_and_a_shared_buffer_once():
    b = Builder()
    first = b.constant(np.ones((4, 4), np.float16))
    second = b.tensor([4, 4], "float16", buffer=b.graph.tensors[first].buffer)
    x = b.input([1, 4])
    for stored in (first, second):
        weight = b.op("DEQUANTIZE", [stored], [4, 4])
        x = b.op("FULLY_CONNECTED", [x, weight, -1], [1, 4], options="FullyConnected")
    static = profiled(b.returns(x).save()).static
    assert (static.macs, static.parameters, static.weight_bytes) == (32, 16, 32)
    assert static.no_reuse_bytes == 3 * 16


def test_weights_after_the_flatbuffer_in_a_file_over_2_gb_are_counted():
    b = Builder()
    b.returns(b.dense(b.input([1, 32768]), 1, 1))
    b.graph.tensors[1].shape, b.graph.tensors[2].shape = [24576, 32768], [1, 24576]
    b.model.buffers[1].data, b.model.buffers[1].offset, b.model.buffers[1].size = (
        None,
        4096,
        3 << 30,
    )
    with b.save().open("ab") as file:
        file.truncate(4096 + (3 << 30))
    assert inspected("model.tflite").static.weight_bytes == 3 << 30


def test_a_cycle_is_refused():
    b = Builder()
    x, y = b.input([2]), b.tensor([2])
    b.op("ADD", [x, y], outputs=[y])
    with pytest.raises(InputError, match="cycle"):
        inspected(b.returns(y).save())


def test_a_failure_for_which_the_interpreter_gives_no_reason_still_has_one():
    b = Builder()
    operands = [b.input([1, -1, -1, 1]), b.constant((2, 4, 4, 1)), b.constant((2,))]
    valid = {"options": "Conv2D", "padding": 1, "strideH": 1, "strideW": 1}
    path = b.returns(b.op("CONV_2D", operands, [1, -1, -1, 2], **valid)).save()
    with pytest.raises(InputError, match=r"\(CONV_2D\) fails: \w"):
        inspected(path, shapes={"": (1, 1, 1, 1)})
