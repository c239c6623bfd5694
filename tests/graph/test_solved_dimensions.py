"""Dimensions that follow from a weight, from another input, or from past + new = total."""

import numpy as np
import onnxruntime
import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.decoders import concatenating_decoder, grouped_decoder, grouped_macs
from tests.support.onnx_models import inspected, save

OWN_NAMES = {"new": "S", "past": "P", "total": "T"}


def assert_runs(path, result):
    """onnxruntime takes the inputs that were counted, and returns the outputs that were."""
    feeds = {each.name: np.ones(each.shape, each.dtype) for each in result.model.inputs}
    outputs = onnxruntime.InferenceSession(path).run(None, feeds)
    assert [each.shape for each in result.model.outputs] == [each.shape for each in outputs]
    assert result.static.totals == "exact"


@pytest.mark.parametrize(
    ("text", "weights", "shapes"),
    [
        ("(float[1,C,8,8] x) => (y) { y = Conv(x, w) }", {"w": (4, 3, 3, 3)}, [(1, 3, 8, 8)]),
        ("(float[1,?,8,8] x) => (y) { y = Conv <group = 2> (x, w) }", {"w": (4, 3, 1, 1)},
         [(1, 6, 8, 8)]),
        ("(float[1,C,8,8] x) => (y) { y = ConvTranspose(x, w) }", {"w": (5, 2, 2, 2)},
         [(1, 5, 8, 8)]),
        # One channel would broadcast against the mean, and no node would object.
        ("(float[1,C,8,8] x) => (y) { a = Sub(x, m) y = Conv(a, w) }",
         {"m": (3, 1, 1), "w": (4, 3, 3, 3)}, [(1, 3, 8, 8)]),
        ("(float[1,F] x) => (y) { y = Gemm <transB = 1> (x, w) }", {"w": (4, 20)}, [(1, 20)]),
        ("(float[F] x) => (y) { y = MatMul(x, w) }", {"w": (20, 4)}, [(20,)]),
        ("(float[1,L,4] x) => (y) { a = Flatten(x) y = MatMul(a, w) }", {"w": (48, 2)},
         [(1, 12, 4)]),
        # At a length of 1 the kernel does not fit, so the dense layer is never reached.
        ("(float[1,2,L] x) => (y) { a = Conv(x, k) b = Flatten(a) y = MatMul(b, w) }",
         {"k": (4, 2, 5), "w": (400, 2)}, [(1, 2, 104)]),
        ("(float[1,F] x) => (y) { y = Reshape(x, s) }", {"s": np.array([0, 3, 8])}, [(1, 24)]),
        ("(float[1,9,4] x, float[1,L,1] m) => (y) { y = Mul(x, m) }", {}, [(1, 9, 4), (1, 9, 1)]),
        ("(float[1,5] a, float[1,F] b) => (y) { c = Concat <axis = 1> (a, b) y = MatMul(c, w) }",
         {"w": (12, 2)}, [(1, 5), (1, 7)]),
        ("(float[6,4,F] x, float[D,B,U] h) => (y) { y = GRU <hidden_size = 5> (x, w, r, , , h) }",
         {"w": (1, 15, 3), "r": (1, 15, 5)}, [(6, 4, 3), (1, 4, 5)]),
    ],
)  # fmt: skip
def test_a_dimension_with_one_possible_size_gets_it(text, weights, shapes):
    path = save("g " + text.replace("(y)", "(float[] y)"), **weights)
    result = inspected(path)
    assert [each.shape for each in result.model.inputs] == shapes
    assert set(result.model.defaulted_dims) <= {"D"}
    assert_runs(path, result)


def test_channels_are_solved_while_the_image_size_stays_a_default():
    text = "g (float[N,C,H,W] x) => (float[] y) { y = Conv <pads = [1,1,1,1]> (x, w) }"
    model = inspected(save(text, w=(4, 3, 3, 3))).model
    assert (model.dims["C"], model.defaulted_dims) == (3, ("N", "H", "W"))


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("a = Flatten(x) y = MatMul(a, w)", {"w": (320, 2)}),  # any height x width of 320
        ("a = Slice(p, z, s, ax) y = Add(x, a)", {"p": (1, 1, 20, 20)}),  # any size up to 20
    ],
)
def test_a_dimension_with_several_possible_sizes_is_not_solved(nodes, weights):
    text = f"""g (float[1,1,H,W] x) => (float[] y) <int64[2] z = {{0,0}}, int64[2] ax = {{2,3}}> {{
        s = Shape <start = 2> (x) {nodes}
    }}"""
    assert inspected(save(text, **weights)).model.defaulted_dims == ("H", "W")


def test_a_length_that_a_stride_leaves_open_is_not_solved():
    text = """g (float[1,1,L] x) => (float[] y) {
        a = Conv <strides = [2]> (x, k) b = Flatten(a) y = MatMul(b, w)
    }"""
    result = inspected(save(text, k=(1, 1, 1), w=(50, 2)))
    assert (result.model.defaulted_dims, result.static.totals) == (("L",), "partial")


def test_a_batch_is_not_raised_to_make_up_for_a_wrong_size():
    text = "g (float[N,F] x) => (float[] y) { a = Reshape(x, s) y = MatMul(a, w) }"
    with pytest.raises(InputError, match="MatMul"):
        inspected(save(text, s=np.array([1, -1]), w=(32, 2)), dims={"F": 16})


@pytest.mark.parametrize("names", [{}, OWN_NAMES], ids=["usual names", "other names"])
@pytest.mark.parametrize(
    ("given", "new", "past", "total"),
    [
        ({"new": 64}, 64, 0, 64),
        ({"new": 1, "past": 127}, 1, 127, 128),
        ({"new": 4, "total": 20}, 4, 16, 20),
        ({"past": 10, "total": 16}, 6, 10, 16),
        ({"total": 50}, 1, 49, 50),
        ({"new": 1}, 1, 0, 1),
        ({"new": 1, "past": 2048, "total": 16}, 1, 2048, 16),  # a shared buffer, partly used
    ],
)
def test_grouped_attention_has_past_plus_new_tokens(names, given, new, past, total):
    path, dims = grouped_decoder(**names)
    result = inspected(path, dims={dims[key]: size for key, size in given.items()})
    assert [result.model.dims[dims[key]] for key in OWN_NAMES] == [new, past, total]
    assert (result.model.dims["head_size"], result.static.macs) == (8, grouped_macs(new, total))
    assert_runs(path, result)


def test_an_empty_cache_is_a_default_that_passes_no_budget():
    path, _ = grouped_decoder()
    (result,) = profiler_cli.inspect(
        path, batch=1, dims={"sequence_length": 4}, budgets="macs=1G"
    ).results
    assert result.model.defaulted_dims == ("past_sequence_length",)
    assert "0, an empty cache. Set it with --dim past_sequence_length=N" in result.warnings[0]
    assert not result.budgets[0].passed


@pytest.mark.parametrize(("new", "past", "total"), [(64, 1, 1), (1, 4, 16), (8, 4, 10)])
def test_lengths_that_onnxruntime_rejects_are_an_error(new, past, total):
    path, _ = grouped_decoder(**OWN_NAMES)
    with pytest.raises(InputError, match=f"a total length of {total} does not suit"):
        inspected(path, dims={"S": new, "P": past, "T": total})


@pytest.mark.parametrize(
    ("new", "past", "mask"),
    [
        ("sequence_length", "past_sequence_length", "past_sequence_length + 1"),
        ("S", "P", "P + 1"),
        ("S", "P", "anything"),
    ],
)
@pytest.mark.parametrize("cached", [15, None])
def test_a_mask_covers_past_and_new_tokens_whatever_its_name(new, past, mask, cached):
    path = concatenating_decoder(new, past, mask)
    result = inspected(path, dims={new: 8} | ({past: cached} if cached else {}))
    total = 8 + (cached or 0)
    assert result.model.inputs[2].shape == (1, total)
    assert result.static.macs == 8 * 16 * 16 + 2 * 8 * 16 * total
    assert_runs(path, result)


def test_a_time_series_past_is_no_cache():
    text = "g (float[1,past_length,4] past_values) => (float[] y) { y = Relu(past_values) }"
    assert inspected(save(text)).model.dims == {"past_length": 1}


@pytest.mark.parametrize("names", [{}, OWN_NAMES], ids=["usual names", "other names"])
@pytest.mark.parametrize("total", [20, 128, 512])
def test_a_total_alone_leaves_the_new_tokens_a_default(names, total):
    path, dims = grouped_decoder(**names)
    model = inspected(path, batch=1, dims={dims["total"]: total}).model
    assert (model.dims[dims["past"]], model.defaulted_dims) == (total - 1, (dims["new"],))


def test_a_mask_alone_gives_the_cache_of_a_hand_export():
    path = concatenating_decoder("S", "P", "T")
    result = inspected(path, dims={"T": 8})
    assert (result.model.dims["P"], result.model.defaulted_dims) == (7, ("S",))
    assert_runs(path, result)


def test_a_state_that_a_recurrent_layer_cannot_take_is_an_error():
    text = """g (float[6,1,3] x, float[layers,1,5] h) => (float[] y) {
        second = Slice(h, one, two)
        y = RNN <hidden_size = 5> (x, w, r, , , second)
    }"""
    path = save(text, w=(1, 5, 3), r=(1, 5, 5), one=np.array([1]), two=np.array([2]))
    with pytest.raises(InputError, match="first state must be 1x1x5"):
        inspected(path, dims={"layers": 1})
    assert_runs(path, inspected(path, dims={"layers": 2}))
