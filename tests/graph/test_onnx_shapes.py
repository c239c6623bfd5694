import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

from profiler_cli import InputError
from tests.support.onnx_models import inspected, one_node, save, static


def conformance_cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings(action="ignore"):
        return node.collect_testcases(None)


@pytest.mark.slow
def test_no_shape_contradicts_onnxs_own_conformance_cases():
    """With the declared outputs erased, a dimension is either right or said to be unknown."""
    wrong, exact, cases = [], 0, conformance_cases()
    for case in cases:
        model, (inputs, outputs) = case.model, case.data_sets[0]
        for declared, value in list(zip(model.graph.input, inputs, strict=False))[1:]:
            if isinstance(value, np.ndarray) and value.size <= 16 and value.dtype.kind in "ibf":
                model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
        for declared in model.graph.output:
            declared.ClearField("type")
        onnx.save(model, "case.onnx")
        result = inspected("case.onnx")
        exact += result.static.exact
        for found, expected in zip(result.model.outputs, outputs, strict=False):
            shape = getattr(expected, "shape", None)
            if None not in (shape, found.shape) and result.static.totals != "upper_bound":
                known = tuple(
                    b if a is None else a for a, b in zip(found.shape, shape, strict=True)
                )
                wrong += [case.name] * (known != shape)
    assert wrong == []
    assert exact > 0.85 * len(cases)


def test_a_shape_that_the_graph_computes_is_followed():
    text = """g (float[N,6] x) => (float[] y) <int64[1] one = {1}, int64[2] wanted = {-1, 6}> {
        shape = Shape(x)
        open = Less(wanted, one)
        target = Where(open, shape, wanted)
        y = Expand(w, target)
    }"""
    assert inspected(save(text, w=(1, 6)), batch=5).model.outputs[0].shape == (5, 6)


def test_integer_division_in_a_shape_rounds_toward_zero():
    text = """g (float[7] x) => (float[] y) <int64[1] two = {-2}> {
        shape = Shape(x)
        half = Div(shape, two)
        size = Neg(half)
        y = ConstantOfShape(size)
    }"""
    assert inspected(save(text)).model.outputs[0].shape == (3,)


def test_a_known_dimension_of_a_partly_unknown_shape_is_still_used():
    text = """g (float[4,3] x) => (float[] y) <int64[1] zero = {0}> {
        found = NonZero(x)
        shape = Shape(found)
        rank = Gather(shape, zero)
        y = ConstantOfShape(rank)
    }"""
    result = inspected(save(text))
    assert result.model.outputs[0].shape == (2,)
    assert [node.name for node in result.static.inexact_nodes] == ["found"]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_ceil_mode_in_an_old_opset_gives_the_shape_that_the_runtime_does(op):
    geometry = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    path = one_node(op, [(1, 1, 5, 5)], opset=12, **geometry)
    feeds = {"in0": np.ones((1, 1, 5, 5), np.float32)}
    (actual,) = onnxruntime.InferenceSession(str(path)).run(None, feeds)
    assert inspected(path).model.outputs[0].shape == actual.shape


def test_items_of_a_sequence_keep_their_own_shapes():
    text = """g (float[2,7] x) => (float[] y) <int64 size = {3}, int64 last = {-1}> {
        parts = SplitToSequence <axis = 1> (x, size)
        y = SequenceAt(parts, last)
    }"""
    result = inspected(save(text))
    assert (result.model.outputs[0].shape, result.static.exact) == ((2, 1), True)


def test_a_shape_that_depends_on_data_makes_later_layers_unknown_and_not_zero():
    text = """g (float[8,4] x, bool[8] keep) => (float[3,2] y) {
        before = MatMul(x, w)
        rows = Compress <axis = 0> (before, keep)
        y = MatMul(rows, v)
    }"""
    cost = static(text, w=(4, 4), v=(4, 2))
    assert [layer.macs for layer in cost.layers] == [128, 0, None]
    assert (cost.macs, cost.exact, cost.totals) == (128, False, "partial")
    assert [(node.name, node.op) for node in cost.inexact_nodes] == [("rows", "Compress")]


def test_suppression_is_counted_at_its_declared_maximum():
    text = """g (float[1,100,4] boxes, float[1,2,100] scores) => (float[] y) {
        most = Constant <value_ints = [10]> ()
        chosen = NonMaxSuppression(boxes, scores, most)
        real = Cast <to = 1> (chosen)
        y = MatMul(real, w)
    }"""
    cost = static(text, w=(3, 5))
    assert (cost.macs, cost.exact, cost.totals) == (2 * 10 * 3 * 5, False, "upper_bound")


def test_layers_after_an_unknown_operator_are_counted_from_its_declared_shape():
    text = """g (float[N,4] x) => (float[] y) <float[N,6] h> {
        h = custom.Conv(x)
        y = MatMul(h, w)
    }"""
    cost = inspected(save(text, w=(6, 2)), batch=3).static
    assert [layer.macs for layer in cost.layers] == [None, 36]
    assert [node.name for node in cost.inexact_nodes] == ["h"]


def test_sizes_that_clash_inside_the_graph_are_refused_with_the_node():
    path = save("g (float[1,N] x) => (float[] y) { y = MatMul(x, w) }", w=(4, 2))
    with pytest.raises(InputError, match=r'node "y" \(MatMul\) cannot take 1x5 and 4x2'):
        inspected(path, dims={"N": 5})


def test_a_default_of_1_that_is_too_small_gives_no_figure():
    result = inspected(
        save("g (float[1,1,H,W] x) => (float[] y) { y = Conv(x, w) }", w=(1, 1, 5, 5))
    )
    assert (result.static.macs, result.static.exact) == (None, False)
    assert "--dim H=N" in result.warnings[0]


def test_a_reshape_that_fixes_a_dynamic_size_refuses_another():
    path = save("g (float[1,L] x) => (float[] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }")
    with pytest.raises(InputError, match="reshapes 8 elements to 4"):
        inspected(path, dims={"L": 8})


@pytest.mark.parametrize(
    ("op", "operand"),
    [("Expand", "the shape 1x600"), ("Reshape", "the shape 1x600"), ("Squeeze", r"\[1, 600\]")],
)
def test_a_refusal_shows_what_a_shape_operand_holds_and_not_its_length(op, operand):
    text = f"g (float[1,N] x) => (float[] y) <int64[2] s = {{1, 600}}> {{ y = {op}(x, s) }}"
    with pytest.raises(InputError, match=f"cannot take 1x512 and {operand}: "):
        inspected(save(text), dims={"N": 512})
