import pytest

from profiler_cli import InputError
from tests.support.onnx_models import inspected, save, static

BRANCHES = """<
    then_branch = t () => (float[] a) { a = MatMul(x, small) },
    else_branch = e () => (float[] c) { b = MatMul(x, wide) c = MatMul(b, narrow) }
>"""
BRANCH_WEIGHTS = {"small": (4, 4), "wide": (4, 8), "narrow": (8, 4)}


def loop(limit, condition):
    """Count a loop with a layer of 16 MACs."""
    text = f"""g (float[1,4] x, bool flag, int64 count) => (float[] y, float[] all)
        <bool go = {{1}}, int64 forever = {{9223372036854775807}}, int64 five = {{5}}> {{
        y, all = Loop <body = b (int64 i, bool c, float[1,4] h) => (bool d, float[] k, float[] s) {{
            k = MatMul(h, w)
            s = Identity(k)
            {condition}
        }}> ({limit}, go, x)
    }}"""
    return inspected(save(text, w=(4, 4)))


def test_a_branch_that_data_chooses_is_an_upper_bound():
    cost = static(
        f"g (float[1,4] x, bool flag) => (float[] y) {{ y = If {BRANCHES} (flag) }}",
        **BRANCH_WEIGHTS,
    )
    assert (cost.macs, cost.parameters, cost.totals) == (64, 80, "upper_bound")
    assert [layer.name for layer in cost.layers] == ["y/b", "y/c", "y"]


def test_a_branch_that_a_shape_chooses_is_exact():
    text = f"""g (float[1,4] x) => (float[] y) <int64 four = {{4}}> {{
        size = Size(x)
        flag = Equal(size, four)
        y = If {BRANCHES} (flag)
    }}"""
    cost = static(text, **BRANCH_WEIGHTS)
    assert (cost.macs, cost.exact) == (16, True)


def test_a_counted_loop_multiplies_its_work_but_not_its_weights():
    result = loop("five", "d = Identity(c)")
    assert (result.static.macs, result.static.parameters, result.static.exact) == (80, 16, True)
    assert result.model.outputs[1].shape == (5, 1, 4)
    assert result.static.layers[0].repeats == 5


def test_a_loop_that_may_stop_early_is_an_upper_bound():
    cost = loop("five", "d = Identity(flag)").static
    assert (cost.macs, cost.totals) == (80, "upper_bound")


def test_a_while_loop_over_a_counter_is_exact():
    cost = loop("forever", "d = Less(i, five)").static
    assert (cost.macs, cost.exact) == (6 * 16, True)


@pytest.mark.parametrize(("limit", "condition"), [("forever", "flag"), ("count", "c")])
def test_a_loop_with_no_known_limit_is_partial(limit, condition):
    cost = loop(limit, f"d = Identity({condition})").static
    assert (cost.macs, cost.totals, cost.layers[0].repeats) == (16, "partial", None)
    assert [node.op for node in cost.inexact_nodes] == ["Loop"]


def test_a_loop_whose_tensor_grows_is_counted_trip_by_trip():
    text = """g (float[1,2] x) => (float[] y) <int64 three = {3}, bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, float[] h) => (bool d, float[] k) {
            w = Constant <value = float[2,2] {1, 2, 3, 4}> ()
            m = MatMul(h, w)
            k = Concat <axis = 0> (m, x)
            d = Identity(c)
        }> (three, go, x)
    }"""
    result = inspected(save(text))
    cost = result.static
    assert (cost.macs, cost.parameters, cost.exact) == ((1 + 2 + 3) * 4, 4, True)
    assert result.model.outputs[0].shape == (4, 2)


def test_a_scan_runs_once_a_slice():
    text = """g (float[1,4] h, float[1,7,4] xs) => (float[] last, float[] all) {
        last, all = Scan <num_scan_inputs = 1, scan_input_axes = [1], body =
            b (float[] s, float[] x) => (float[] n, float[] o) {
                m = MatMul(x, w)
                n = Add(m, s)
                o = Identity(n)
            }> (h, xs)
    }"""
    result = inspected(save(text, w=(4, 4)))
    assert (result.static.macs, result.static.exact) == (7 * 16, True)
    assert result.model.outputs[1].shape == (7, 1, 4)


def test_a_tensor_that_a_body_reads_stays_alive_for_it():
    text = """g (float[100] x, bool flag) => (float[] y) {
        other = Not(flag)
        y = If <
            then_branch = t () => (float[] a) { a = ReduceSum(x) },
            else_branch = e () => (float[] b) { b = ReduceMax(x) }
        > (other)
    }"""
    assert static(text).peak_live_bytes == 400 + 1 + 4 + 4


def test_local_functions_are_counted_at_each_call():
    text = """g (float[1,4] x) => (float[] y) { h = local.Twice(x, w) y = local.Twice(h, w) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice (a, w) => (c) { b = local.Once(a, w) c = local.Once(b, w) }
        <domain: "local", opset_import: ["": 21]>
        Once <flip: int = 1> (a, w) => (b) { b = Gemm <transB: int = @flip> (a, w) }"""
    cost = static(text, w=(4, 4))
    assert (cost.macs, cost.parameters, cost.exact) == (64, 16, True)


def test_a_default_attribute_of_a_function_applies():
    text = """g (float[1,4] x) => (float[] y) { y = local.Dense(x, w) }
        <domain: "local", opset_import: ["": 21]>
        Dense <flip: int = 1> (a, w) => (b) { b = Gemm <transB: int = @flip> (a, w) }"""
    assert static(text, w=(3, 4)).macs == 12


def functions(bodies):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = "".join(f"{header} F{i} (a) => (c) {{ {body} }}" for i, body in enumerate(bodies))
    return save("g (float[1] x) => (float[1] y) { y = local.F0(x) }" + text)


def test_functions_may_call_each_other_64_deep_and_no_more():
    calls = [f"c = local.F{i + 1}(a)" for i in range(64)]
    assert inspected(functions([*calls[:63], "c = Relu(a)"])).static.flops == 1
    with pytest.raises(InputError, match="64 deep"):
        inspected(functions([*calls, "c = Relu(a)"]))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(InputError, match="64 deep"):
        inspected(functions(["c = local.F0(a)"]))


@pytest.mark.parametrize("last", ["c = Relu(a)", ""])
def test_functions_that_expand_past_the_limit_are_refused_before_they_are_expanded(last):
    doubling = [f"b = local.F{i + 1}(a) c = local.F{i + 1}(b)" for i in range(40)]
    with pytest.raises(InputError, match="1,000,000 nodes"):
        inspected(functions([*doubling, last]))


def test_a_sequence_is_followed_through_insertions_and_erasures_at_either_end():
    text = """g (float[1] a, float[2] b, float[4] c) => (float[] y, float[] last)
        <int64 back = {-1}, int64 front = {0}> {
        ab = SequenceConstruct(a, b)
        acb = SequenceInsert(ab, c, back)
        ac = SequenceErase(acb, back)
        bac = SequenceInsert(ac, b, front)
        y = ConcatFromSequence <axis = 0> (bac)
        last = SequenceAt(bac, back)
    }"""
    result = inspected(save(text))
    assert [output.shape for output in result.model.outputs] == [(7,), (4,)]
    sizes = [layer.bytes_written for layer in result.static.layers[:4]]
    assert sizes == [4 * 3, 4 * 7, 4 * 5, 4 * 7]
