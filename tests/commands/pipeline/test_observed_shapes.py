"""Where data decides the work, `profile` counts what occurred in a run."""

import numpy as np
import onnx
import pytest

import profiler_cli
from tests.support.command import QUICK, results
from tests.support.onnx_models import inspected, parse, save
from tests.support.tflite_models import Builder

SELECTING = """g (float[40,8] x) => (float[] y) <float half = {0.5}, int64 first = {0}> {
    score = Gather <axis = 1> (x, first)
    is_kept = Greater(score, half)
    rows = Compress <axis = 0> (x, is_kept)
    y = MatMul(rows, w)
}"""


def rows(kept):
    x = np.zeros((40, 8), np.float32)
    x[:kept, 0] = 1
    return x


def profiled(path, x=None, **options):
    inputs = None if x is None else {"x": x}
    (result,) = profiler_cli.profile(path, inputs=inputs, runs=1, warmup=0, **options).results
    assert result.status == "ok"
    return result


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 13])
def test_shapes_that_depend_on_data_are_counted_as_they_occurred(kept):
    path = save(SELECTING, w=(8, 4))
    np.save("x.npy", rows(kept))
    assert inspected(path, inputs={"x": "x.npy"}).static.totals == "partial"
    (result,) = results("profile", path, "--input", "x=x.npy", *QUICK)
    static = result["static"]
    assert (static["macs"], static["totals"], static["exact"]) == (kept * 32, "observed", False)
    assert result["model"]["outputs"][0]["shape"] == [kept, 4]
    assert not any("partial" in warning for warning in result["warnings"])


@pytest.mark.parametrize("names", ["abcd", "aaaa", ['"', "\\", "\n", "é"]])
def test_any_node_names_will_do_and_weights_may_lie_apart(names):
    model = parse(SELECTING, w=(8, 400))
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = "" if name == "a" and names == "aaaa" else name
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    assert profiled("model.onnx", rows(5)).static.macs == 5 * 8 * 400


@pytest.mark.slow
def test_a_rewritten_copy_is_observed_at_its_own_shape():
    text = "g (float[1,1,4,4] x) => (int64[] y) { a = Conv(x, w) y = NonZero(a) }"
    result = profiled(save(text, w=(1, 1, 1, 1)), np.ones((1, 1, 6, 6)), shapes={"x": (1, 1, 6, 6)})
    assert (result.static.macs, result.model.outputs[0].shape) == (36, (4, 36))


@pytest.mark.slow
def test_operators_get_their_rates_from_the_observed_counts():
    result = profiled(save(SELECTING, w=(8, 4)), rows(13), per_op=True)
    (product,) = (row for row in result.latency.layers if row.name == "y")
    assert product.flops == 2 * 13 * 32


@pytest.mark.parametrize(("sign", "macs"), [(1, 16 * 2), (-1, 16 * 30)])
def test_the_branch_that_ran_is_counted_and_both_keep_their_weights(sign, macs):
    text = """g (float[1,16] x) => (float[] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        is_easy = Greater(total, zero)
        y = If(is_easy) <
            then_branch = a () => (float[] p) { p = MatMul(x, small) },
            else_branch = b () => (float[] p) { p = MatMul(x, large) }
        >
    }"""
    path = save(text, small=(16, 2), large=(16, 30))
    result = profiled(path, np.full((1, 16), sign, np.float32))
    assert (result.static.macs, result.static.totals) == (macs, "observed")
    assert result.static.parameters == inspected(path).static.parameters > 16 * 32


@pytest.mark.parametrize(
    ("step", "macs"), [("Identity(h)", 5 * 16), ("Concat <axis = 0> (h, h)", 31 * 16)]
)
def test_a_loop_has_the_trips_and_the_shapes_that_it_had(step, macs):
    text = f"""g (float[4,4] x) => (float[] y) <bool go = {{1}}, float two = {{2}},
        float most = {{32}}, int64[1] start = {{0}}, int64[1] end = {{1}}> {{
        row = Slice(x, start, end)
        top = ReduceMax <keepdims = 0> (x)
        y, last = Loop <body = b (int64 i, bool c, float[] a, float v)
            => (bool d, float[] e, float u) {{
            h = MatMul(a, w)
            e = {step}
            u = Mul(v, two)
            d = Less(u, most)
        }}> ("", go, row, top)
    }}"""
    result = profiled(save(text, w=(4, 4)), np.ones((4, 4), np.float32))
    assert (result.static.macs, result.static.totals) == (macs, "observed")


def test_a_bound_on_boxes_becomes_their_number():
    text = """g (float[1,6,4] x) => (int64[] y) <int64[1] most = {6}, float[1] overlap = {0.5}> {
        y = NonMaxSuppression(x, scores, most, overlap)
    }"""
    boxes = np.array([[[0, 0, 1, 1]] * 4 + [[5, 5, 6, 6]] * 2], np.float32)
    result = profiled(save(text, scores=np.ones((1, 1, 6), np.float32)), boxes)
    assert (result.model.outputs[0].shape, result.static.totals) == ((2, 3), "observed")


@pytest.mark.slow
def test_one_run_serves_every_result_of_a_model_that_draws_random_numbers():
    text = """g (float[5000] x) => (int64[] y) {
        noise = RandomUniformLike(x) is_more = Greater(noise, x) y = NonZero(is_more)
    }"""
    record = profiler_cli.profile(save(text), threads=[1, 2, 3], runs=1, warmup=0)
    assert len({result.model.outputs[0].shape for result in record.results}) == 1


@pytest.mark.slow
def test_compare_counts_both_sides_as_they_ran():
    a, b = (save(SELECTING, path=f"{width}.onnx", w=(8, width)) for width in (4, 12))
    record = profiler_cli.compare(a, b, inputs={"x": rows(13)}, processes=2, runs=2, warmup=0)
    assert record.comparisons[0].ratios["macs"] == 3


def test_an_exact_model_is_not_run_again():
    steps = []
    path = save("g (float[1,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    assert profiled(path, on_progress=steps.append).static.totals == "exact"
    assert steps
    assert "Observing" not in str(steps)


@pytest.mark.parametrize("kept", [1, 13])
def test_a_tflite_model_is_counted_as_it_ran(kept):
    b = Builder()
    x = b.input([40], name="x")
    is_kept = b.op("GREATER", [x, b.constant(np.array(0.5, np.float32))], [40], "bool")
    places = b.op("WHERE", [is_kept], [-1, 1], "int64")
    path = b.returns(b.dense(b.op("CAST", [places], [-1, 1]), 1, 6, rows=-1)).save()
    assert inspected(path).static.totals == "partial"
    result = profiled(path, rows(kept)[:, 0])
    assert (result.static.macs, result.static.totals) == (kept * 6, "observed")
    assert result.model.outputs[0].shape == (kept, 6)


def test_the_number_of_things_found_is_no_batch():
    text = "g (int64[6] x) => (float[] y) { ids = Unique(x) y = Gather(table, ids) }"
    result = profiled(save(text, table=(9, 2)), np.array([1, 1, 2, 3, 3, 3]))
    assert (result.model.outputs[0].shape, result.target.batch) == ((3, 2), 1)
