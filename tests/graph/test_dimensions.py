import pytest

from profiler_cli import InputError
from profiler_cli.graph.ir.dimensions import DeclaredInput, ShapeRequest, resolve
from tests.support.onnx_models import inspected, save

TEXT = [DeclaredInput("ids", ("batch", "length")), DeclaredInput("mask", ("batch", "length"))]


def test_each_unset_dimension_is_1_and_all_but_the_batch_get_a_warning_with_the_flag():
    found = resolve([*TEXT, DeclaredInput("image", (1, 3, None, None))], ShapeRequest())
    assert found.shapes == ((1, 1), (1, 1), (1, 3, 1, 1))
    flags = [warning.partition("Set it with ")[2] for warning in found.warnings]
    assert flags == ["--dim length=N.", "--shape image=1x3xNxN."]


@pytest.mark.parametrize(
    ("dims", "guessed"),
    [
        (("batch_size", 8), {}),
        (("N", 8), {}),
        (("unk__612", 8), {}),
        ((None, 8), {}),
        (("batch",), {}),
        (("num_nodes", 8), {"num_nodes": "--dim num_nodes=N"}),
        (("seq", 1, 8), {"seq": "--dim seq=N"}),
        ((None,), {"x[0]": "--shape x=N"}),
        ((1, "N"), {"N": "--dim N=N"}),
    ],
)
def test_a_leading_dimension_is_a_guess_unless_it_is_plainly_a_batch(dims, guessed):
    assert resolve([DeclaredInput("x", dims)], ShapeRequest()).guessed == guessed


def test_one_inputs_shape_sets_the_dimensions_that_others_share():
    found = resolve(TEXT, ShapeRequest(shapes={"mask": (2, 9)}))
    assert (found.shapes, found.batch, found.warnings) == (((2, 9), (2, 9)), 2, ())


def test_batch_goes_to_the_dimension_named_for_it_wherever_it_is():
    inputs = [DeclaredInput("x", ("steps", "batch_size", 4))]
    assert resolve(inputs, ShapeRequest(batch=8)).shapes == ((1, 8, 4),)


def test_a_dimension_named_as_a_sum_is_that_sum():
    inputs = [DeclaredInput("x", (1, "new", "past")), DeclaredInput("mask", (1, "past + new + 1"))]
    assert resolve(inputs, ShapeRequest(dims={"past": 7, "new": 2})).shapes[1] == (1, 10)


@pytest.mark.parametrize(
    ("inputs", "request_", "message"),
    [
        (TEXT, ShapeRequest(shapes={"ids": (9,)}), "takes <batch>x<length>"),
        (TEXT, ShapeRequest(batch=2, shapes={"ids": (3, 9)}), "3x9, which contradicts --batch 2"),
        (TEXT, ShapeRequest(batch=2, dims={"batch": 3}), "^--batch 2 contradicts --dim batch=3"),
        (TEXT, ShapeRequest(shapes={"ids": (1, 9)}, data_shapes={"ids": (1, 8)}), "Drop one"),
        ([DeclaredInput("x", (4,))], ShapeRequest(batch=2), "needs a batch dimension"),
        (
            [DeclaredInput("x", (1, 4))],
            ShapeRequest(data_shapes={"": (2, 4)}),
            "the model takes 1x4",
        ),
    ],
)
def test_a_request_that_cannot_hold_is_refused(inputs, request_, message):
    with pytest.raises(InputError, match=message):
        resolve(inputs, request_)


@pytest.mark.parametrize(
    ("text", "weights", "guessed"),
    [
        ("(float[N,4] x) => (float[] y) { y = MatMul(x, w) }", {"w": (4, 4)}, []),
        ("(float[N,2,9] x) => (float[] y) { y = Conv(x, w) }", {"w": (4, 2, 3)}, []),
        ("(float[N,4] x) => (float[] y) <int64[2] s = {1,4}> { y = Reshape(x, s) }", {}, []),
        (
            "(float[N,5,4] x) => (float[] y) { t = Transpose <perm = [1,0,2]> (x)\n"
            "y = RNN <hidden_size = 3> (t, w, r) }",
            {"w": (1, 3, 4), "r": (1, 3, 3)},
            [],
        ),
        (
            "(float[N,4] x) => (float[] y) { t = Transpose(x)\n s = MatMul(x, t)\n"
            "y = MatMul(s, x) }",
            {},
            ["N"],
        ),
        ("(float[N,3] x) => (float[] y) <int64[1] a = {0}> { y = ReduceMax(x, a) }", {}, ["N"]),
        (
            "(float[?,1,4] x) => (float[] y) { y = RNN <hidden_size = 3> (x, w, r) }",
            {"w": (1, 3, 4), "r": (1, 3, 3)},
            ["x[0]"],
        ),
        (
            "(float[N,1,2] x) => (float[] y) { t = Transpose <perm = [1,2,0]> (x)\n"
            "y = Conv <pads = [1,1]> (t, w) }",
            {"w": (4, 2, 3)},
            ["N"],
        ),
    ],
    ids=["dense", "clips", "one baked", "sequences", "attention", "points", "steps", "frames"],
)
def test_a_leading_dimension_whose_items_the_graph_mixes_is_no_batch(text, weights, guessed):
    result = inspected(save(f"g {text}", **weights))
    assert (list(result.model.guessed_dims), len(result.warnings)) == (guessed, len(guessed))
