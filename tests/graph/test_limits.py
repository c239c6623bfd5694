"""Each limit on a model, from both sides and in both formats."""

from pathlib import Path

import onnx
import pytest

from benchmarks.large_models import chain, write
from profiler_cli import InputError
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir import model as limits
from profiler_cli.measure.inputs import workload
from tests.support.onnx_models import inspected, parse, save
from tests.support.tflite_models import Builder

RELU = '<domain: "local", opset_import: ["": 21]> Rectify (a) => (b) { b = Relu(a) }'


def loops(depth, trips=2, innermost="y = Relu(x)", functions=""):
    """Save loops within loops, each of which carries one value."""
    model = parse(f"g (float[2] x0) => (float[] y0) <int64 n = {{{trips}}}> {{}} {functions}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="Loop", input=["n", "", f"x{level}"], output=[f"y{level}"])
        graph = node.attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
        own = "" if level == depth - 1 else level + 1
        graph.input.extend(
            onnx.ValueInfoProto(name=n) for n in (f"i{level}", f"c{level}", f"x{own}")
        )
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in (f"c{level}", f"y{own}"))
    graph.node.extend(parse(f"g () => () {{ {innermost} }}").graph.node)
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def calls(depth, each=1):
    """Save TFLite subgraphs of which each calls the next so many times."""
    b = Builder()
    for level in range(depth):
        x, called = b.input([2]), {"decompositionSubgraphIndex": level + 1}
        for _ in range(each):
            x = b.op("STABLEHLO_COMPOSITE", [x], [2], options="StableHLOComposite", **called)
        b.returns(x).subgraph()
    return b.returns(b.op("RELU", [b.input([2])], [2])).save()


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_a_model_may_have_as_many_nodes_as_the_limit_and_no_more(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 300)  # scripts/bench tries the true one
    assert len(inspected(write(Path(name), chain(300))).static.layers) == 300
    with pytest.raises(InputError, match="more than 300 nodes"):
        inspected(write(Path(name), chain(301)))


@pytest.mark.parametrize(("nest", "flops"), [(loops, 2 * 2**64), (calls, 2)])
def test_loops_and_calls_may_nest_64_deep_and_no_more(nest, flops):
    assert inspected(nest(64)).static.flops == flops
    with pytest.raises(InputError, match="more than 64 deep"):
        inspected(nest(65))


def test_a_subgraph_that_calls_itself_is_refused():
    b = Builder()
    flag = b.input([1], "bool")
    with pytest.raises(InputError, match="64 deep"):
        inspected(b.returns(b.op("IF", [flag, flag], [1], "bool", options="If")).save())


def test_calls_that_multiply_past_the_limit_are_refused_before_they_are_read():
    with pytest.raises(InputError, match="more than 1,000,000 nodes"):
        inspected(calls(40, each=2))


def test_nested_loops_that_unrolling_cannot_settle_are_not_read_again_at_every_level():
    cost = inspected(loops(40, 1, "y = Relu(x) z = NonZero(x)")).static
    assert [node.op for node in cost.inexact_nodes] == ["NonZero"]


def test_nested_loops_whose_tensor_grows_are_counted_trip_by_trip():
    result = inspected(loops(4, 1, "y = Concat <axis = 0> (x, x)"))
    assert (result.model.outputs[0].shape, result.static.exact) == ((4,), True)


def test_local_functions_in_very_deep_subgraphs_are_refused_by_name():
    assert inspected(loops(30, 1, "y = local.Rectify(x)", RELU)).static.flops == 2
    with pytest.raises(InputError, match=r"local functions.* 30 deep"):
        inspected(loops(40, 1, "y = local.Rectify(x)", RELU))


def test_a_size_or_a_trip_count_beyond_any_float_is_refused_by_name():
    shape = ",".join([str(2**62)] * 20)
    with pytest.raises(InputError, match='tensor "x" is too large to count'):
        inspected(save(f"g (float[{shape}] x) => (float[] y) {{ y = Relu(x) }}"))
    with pytest.raises(InputError, match=r'layer "y0/y1/.* is too large to count'):
        inspected(loops(40, 2**30))


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_inputs_may_take_all_of_the_machines_memory_and_no_more(name, monkeypatch, tmp_path):
    model = read_model(write(Path(name), chain(1)))  # its input is 8 floats
    monkeypatch.setattr(workload, "memory_bytes", lambda: 32)
    assert workload.make_workload(model, {}, 0, tmp_path).input_files
    monkeypatch.setattr(workload, "memory_bytes", lambda: 31)
    with pytest.raises(InputError, match="more than this machine's memory"):
        workload.make_workload(model, {}, 0, tmp_path)


def test_tflite_shapes_for_which_the_interpreter_gets_no_memory_name_that_cause():
    b, shape = Builder(), [1, 2**14, 2**14]
    path = b.returns(b.op("RELU", [b.input(shape)], shape)).save()
    with pytest.raises(InputError, match="more memory than this machine has"):
        inspected(path, batch=2**30)  # 2^60 bytes, which no system can promise
