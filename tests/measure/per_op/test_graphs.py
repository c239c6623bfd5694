"""Joining the graphs that onnxruntime and OpenVINO make of a model."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest

from profiler_cli.commands.pipeline import observed_shapes
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.scenarios import ProfileScenario
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.per_op.from_onnxruntime import read_profile
from profiler_cli.measure.per_op.onnxruntime_events import read_inferences
from tests.support.devices import run_on, workload_of
from tests.support.onnx_models import parse, save
from tests.support.operator_times import groups, per_op, row_named
from tests.support.public import MINILM, public_model

BOTH = pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
RESIDUAL = """g (float[1,16,32,32] x) => (float[1,16,32,32] y) {
    a = Conv <pads = [1,1,1,1]> (x, w)
    b = Relu(a)
    c = Conv(b, v)
    y = Softmax(c)
}"""
WEIGHTS = {"w": (16, 16, 3, 3), "v": (16, 16, 1, 1)}


@pytest.mark.openvino
@pytest.mark.public_models
@BOTH
def test_resnet50_has_each_convolution_with_the_layers_that_follow_it(runtime):
    path = public_model("onnx:light_resnet50.onnx")
    result = per_op(path, runtime=runtime, runs=1)
    nodes = {node.name: node for node in onnx.load(path).graph.node}
    fused = [names for names in groups(result) if nodes[names[0]].op_type == "Conv"]
    # The stem and two in each of 16 blocks, each block's last, and 4 shortcuts.
    assert Counter(" ".join(nodes[name].op_type for name in names) for names in fused) == {
        "Conv BatchNormalization Relu": 33,
        "Conv BatchNormalization Sum Relu": 16,
        "Conv BatchNormalization": 4,
    }
    for names in fused:
        for earlier, later in pairwise(names):
            assert nodes[earlier].output[0] in nodes[later].input
    strays = {row.op for row in result.latency.layers if not row.members}
    assert strays <= {"Reorder", "ReorderInput", "ReorderOutput"}


@pytest.mark.public_models
@BOTH
def test_every_product_of_a_transformer_is_in_a_row_of_its_own_block(runtime):
    result = per_op(public_model(MINILM), runtime=runtime, dims={"sequence_length": 32})
    products = [[name for name in names if "MatMul" in name] for names in groups(result)]
    assert sum(map(len, products)) == 6 * 8
    for names in products:  # only attention's two may be fused
        assert len(names) < 2 or names == [names[0], f"{names[0]}_1"]


@pytest.mark.slow
def test_a_group_counts_its_arithmetic_but_not_the_tensor_inside_it():
    result = per_op(save(RESIDUAL, **WEIGHTS), batch=2)
    assert groups(result) == [["a", "b"], ["c"], ["y"]]
    row, elements = row_named(result, "a"), 2 * 16 * 32 * 32
    assert row.flops == 2 * elements * 16 * 9 + elements
    assert row.traffic_bytes == 4 * (elements + 16 * 16 * 9 + elements)
    assert row.gflops_per_s == pytest.approx(row.flops / (row.mean_ms / 1e3) / 1e9)
    assert sum(row.share for row in result.latency.layers) == pytest.approx(1)


def test_unnamed_twins_are_told_apart():
    text = """g (float[8,8] x) => (float[8,2] p, float[8,512] q, float[8,32] r) {
        q = MatMul(x, u)
        p = MatMul(x, v)
        r = MatMul(x, w)
    }"""
    path = save(text, u=(8, 512), v=(8, 2), w=(8, 32))
    run_on("cpu", workload_of(path), ProfileScenario(runs=1, warmup_runs=0, folder=Path.cwd()))
    (inference,) = read_inferences(Path("events.json"), 1)
    kernels = read_profile(Path.cwd(), read_model(path, ShapeRequest()).graph, 1).kernels
    # The profiler tells the shape of what each call wrote.
    assert [k.layers[0].output().shape for k in kernels] == [c.shape for c in inference.inner]


@pytest.mark.openvino
def test_names_that_repeat_and_hold_commas():
    model = parse(RESIDUAL, **WEIGHTS)
    for node in model.graph.node:
        node.name = 'a,"b'
    onnx.save(model, "model.onnx")
    result = per_op("model.onnx", runtime="openvino")
    assert groups(result, "op") == [["Conv", "Relu"], ["Conv"], ["Softmax"]]


def test_a_quantized_product_has_its_quantize_and_dequantize():
    text = """g (uint8[4,64] x) => (uint8[4,8] y) <float s = {0.1}, uint8 z = {128}> {
        real = DequantizeLinear(x, s, z)
        stored = QuantizeLinear(w, s, z)
        weight = DequantizeLinear(stored, s, z)
        product = MatMul(real, weight)
        y = QuantizeLinear(product, s, z)
    }"""
    assert groups(per_op(save(text, w=(64, 8)))) == [["real", "product", "y"]]


def test_a_convolution_that_the_runtime_shares_is_counted_once():
    text = """g (float[1,16,8,8] x) => (float[1,16,8,8] p, float[1,16,8,8] q) {
        a = Conv(x, w)
        b = Conv(x, w)
        p = Softmax(a)
        q = Conv(b, v)
    }"""
    found = groups(per_op(save(text, w=(16, 16, 1, 1), v=(16, 16, 1, 1))))
    assert sorted(found) in ([["a"], ["p"], ["q"]], [["b"], ["p"], ["q"]])


LOOP = """g (float[64,64] x) => (float[64,64] y) <int64 n = {5}, bool go = {1}> {
    y = Loop <body = b (int64 i, bool c, float[64,64] s) => (bool d, float[64,64] e) {
        d = Identity(c)
        m = MatMul(s, w)
        e = Tanh(m)
    }> (n, go, x)
}"""


def test_a_loops_body_is_timed_over_all_its_trips():
    result = per_op(save(LOOP, w=(64, 64)))
    row = row_named(result, "y/m")
    assert (row.calls, row.flops) == (5, 5 * 2 * 64**3)
    timeline = result.latency.operator_pass.timeline
    (_, start_us, duration_us), *inner = timeline
    assert len(inner) == 5 * 3
    assert all(start_us <= start < start_us + duration_us for _, start, _ in inner)


@pytest.mark.openvino
def test_a_loop_that_the_runtime_does_not_open_is_one_row():
    assert groups(per_op(save(LOOP, w=(64, 64)), runtime="openvino")) == [
        ["y/d", "y/m", "y/e", "y"]
    ]


@pytest.mark.slow
def test_a_loop_too_long_for_the_profiler_keeps_its_latency():
    text = LOOP.replace("{5}", "{170000}").replace("64,64", "1,1")
    result = per_op(save(text, w=(1, 1)), runs=1)
    assert (result.latency.mean_ms > 0, result.latency.layers) == (True, None)
    assert any("stops at 1,000,000 events" in warning for warning in result.warnings)


def test_without_its_graph_only_names_count_and_old_versions_do_not_escape_those():
    model = parse("g (float[8] x) => (float[8] y) { a = Sin(x) y = Cos(a) }")
    model.graph.node[0].name = 'say "a"'
    onnx.save(model, "model.onnx")
    run_on(
        "cpu", workload_of("model.onnx"), ProfileScenario(runs=1, warmup_runs=0, folder=Path.cwd())
    )
    Path("graph.onnx").unlink()
    Path("events.json").write_text(Path("events.json").read_text().replace('\\"', '"'))
    profile = read_profile(Path.cwd(), read_model(Path("model.onnx"), ShapeRequest()).graph, 1)
    assert [[layer.op for layer in kernel.layers] for kernel in profile.kernels] == [["Sin"], []]
    assert "saves no graph" in profile.notes[0]


def branching(condition):
    text = f"""g (float[8,8] x) => (float[8,8] y) <float low = {{-1000}}, bool yes = {{1}}> {{
        total = ReduceSum <keepdims = 0> (x)
        never = Less(total, low)
        y = If <then_branch = t () => (float[8,8] o) {{ m = MatMul(x, w) o = Softmax(m) }},
                else_branch = e () => (float[8,8] p) {{ p = Exp(x) }}> ({condition})
    }}"""
    return save(text, w=(8, 8))


@pytest.mark.slow
def test_the_branch_that_data_chose_is_the_one_in_the_table():
    result = per_op(branching("never"))
    assert groups(result) == [["total"], ["never"], ["y"], ["y/p"]]
    assert all(row.members for row in result.latency.layers)
    assert (result.static.totals, result.static.macs) == ("observed", 0)


def test_a_branch_that_the_table_lacks_lends_its_time_to_no_layer(monkeypatch):
    monkeypatch.setattr(
        observed_shapes, "_observe", Mock(side_effect=DeviceError("Out of memory."))
    )
    result = per_op(branching("never"))
    assert "The shapes could not be observed. Out of memory." in result.warnings
    assert groups(result) == [["total"], ["never"], ["y"]]
    assert [row.op for row in result.latency.layers if not row.members] == ["Exp"]
    assert row_named(result, "y").flops is None


@pytest.mark.openvino
@BOTH
def test_a_branch_that_the_runtime_inlines(runtime):
    found = groups(per_op(branching("yes"), runtime=runtime))
    assert [names for names in found if "/" in names[0]] == [["y/m"], ["y/o"]]


def test_local_functions_are_joined_though_each_inliner_has_its_own_names():
    text = """g (float[8,8] x) => (float[8,4] y) { a = local.f(x, w) y = local.f(a, v) }
    <domain: "local", opset_import: ["": 21]> f (p, q) => (r) { m = MatMul(p, q) r = Softmax(m) }"""
    result = per_op(save(text, w=(8, 16), v=(16, 4)))
    assert groups(result, "macs") == [[8 * 8 * 16], [0], [8 * 16 * 4], [0]]


@pytest.mark.public_models
def test_openvino_keeps_no_names_of_a_tflite_model_and_needs_none():
    # OpenVINO reports a node under 1 us as not run. For one item, the last two layers can be.
    result = per_op(public_model("resnet8_float.tflite"), runtime="openvino", batch=256)
    members = [row.members for row in result.latency.layers if row.members]
    # A stride-2 block has convolutions at 4 and 5, a shortcut at 6 and its sum at 7.
    assert {each[0] for each in members} >= {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 14, 15}
    assert (2, 3) in members
    assert (5, 7) in members or (6, 7) in members


def test_time_spent_queueing_is_never_a_layers(lavapipe):
    result = per_op(save(RESIDUAL, **WEIGHTS), device="gpu", allow_software_gpu=True)
    (row,), taken = result.latency.layers, result.latency.operator_pass
    assert (row.name, row.lump, row.members) == ("WebGpu", True, (0, 1, 2, 3))
    assert (taken.joined_share, taken.timeline) == (0, None)
    assert "gives no time by operator" in taken.notes[0]
