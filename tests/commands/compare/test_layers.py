"""Which layers account for a difference. Times are made up: a layer takes 1 ms for each MAC."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import profiler_cli
from benchmarks.models import conv_stack
from profiler_cli import InputError
from profiler_cli.commands.compare.layer_matching import match_layers
from profiler_cli.core.record import Layer, LayerTime, ProcessSummary, Record, TensorInfo
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.page_records import inspected, timed


def layer(name, op="Conv", macs=1):
    return Layer(name, op, macs, 2 * macs, (TensorInfo("y", (1, 8), "float32"),))


def numbered(prefix, macs, op="Conv"):
    return [layer(f"{prefix}{n}", op, count) for n, count in enumerate(macs)]


def test_a_layer_that_grew_keeps_its_place_when_no_name_matches():
    a, b = numbered("a", [9] * 20), numbered("b", [9] * 7 + [25] + [9] * 12, "CONV_2D")
    assert match_layers(a, b) == {n: n for n in range(20)}


def test_a_new_layer_that_renumbers_the_rest_shifts_no_match():
    a, b = numbered("Conv_", [1, 2, 3, 4]), numbered("Conv_", [1, 7, 2, 3, 4])
    assert match_layers(a, b) == {0: 0, 1: 2, 2: 3, 3: 4}


def test_names_match_when_every_size_and_the_order_change():
    a = [layer("left", macs=1), layer("right", macs=2), layer("head", "MatMul", 3)]
    b = [layer("right", macs=20), layer("left", macs=10), layer("head_quant", "MatMulInteger", 30)]
    assert match_layers(a, b) == {0: 1, 1: 0, 2: 2}


def test_a_removed_layer_is_not_taken_for_one_added_elsewhere():
    a = [layer("gone", macs=5), layer("kept")]
    assert match_layers(a, [layer("kept"), layer("new", macs=6)]) == {1: 0}


def recorded(layers, groups, own_ms=0, profiler_speed=1):
    """Return a record in which the runtime fused `groups`, and spent `own_ms` besides."""
    rows = [
        LayerTime(layers[g[0]].name, layers[g[0]].op, sum(layers[n].macs for n in g), members=g)
        for g in groups
    ] + [LayerTime("reorder", "Reorder", own_ms, members=())]
    ms = sum(row.mean_ms for row in rows)
    rows = tuple(replace(row, mean_ms=row.mean_ms * profiler_speed) for row in rows)
    result = inspected("model.onnx")
    result = replace(result, static=replace(result.static, layers=tuple(layers)))
    processes = (ProcessSummary(3, ms, 0, median_ms=ms),) * 2
    return Record(results=(timed(result, ms, layers=rows, processes=processes),))


def test_rows_follow_fusion_and_add_up_to_the_latency():
    a = [layer("stem", macs=4), layer("relu", "Relu", 1), layer("old", "Softmax", 2)]
    b = [layer("new", "QuantizeLinear", 3), layer("stem", macs=9), layer("relu", "Relu", 1)]
    sides = recorded(a, [(0, 1), (2,)], 1, profiler_speed=1.7), recorded(b, [(0,), (1,), (2,)], 2)
    (comparison,) = profiler_cli.compare(*sides, per_op=True).comparisons
    found = [(x.name, x.match, x.a_macs, x.b_macs) for x in comparison.layers]
    assert found == [
        ("stem", "name", 5, 10), ("new", "added", 0, 3), ("old", "removed", 2, 0),
        ("(remainder)", "remainder", None, None),
    ]  # fmt: skip
    times = np.array([(x.a_ms, x.b_ms) for x in comparison.layers])
    assert times == pytest.approx(np.array([(5, 10), (0, 3), (2, 0), (1, 2)]))


def two_stacks():
    names = [f"/{part}/block{n}/Conv" for part in ("encoder", "decoder") for n in range(10)]
    a = [layer(name, macs=9) for name in names]
    b = [replace(each, macs=25) if n == 13 else each for n, each in enumerate(a)]
    return [recorded(side, [(n,) for n in range(20)]) for side in (a, b)]


def test_a_failed_gate_shows_the_top_rows():
    record = profiler_cli.compare(*two_stacks(), max_slowdown=0.05)
    text = " ".join(render(record, "table", View(width=120)).split())
    assert "Output /decoder/block3/Conv Conv 9.000 25.000 +16.000 +16 1x8 " in text
    assert "(10 more) 90.000 90.000 +0.000 (remainder)" in text
    assert "Total 180.000 196.000 +16.000" in text
    assert "more)" not in render(record, "table", View(layers=True))
    by_module = " ".join(render(record, "table", View(by="module")).split())
    assert "decoder 90.000 106.000 +16.000 +16 encoder 90.000 90.000 +0.000 same" in by_module


def test_without_times_by_operator_a_failed_gate_gives_the_command_that_gets_them():
    a, b = two_stacks()
    (result,) = a.results
    bare = Record(results=(replace(result, latency=replace(result.latency, layers=None)),))
    text = render(profiler_cli.compare(bare, b, max_slowdown=0.05), "table", View(width=200))
    assert "mprof profile model.onnx --threads 1 --dim N=1 --per-op -o" in text
    with pytest.raises(InputError, match="no times by operator"):
        profiler_cli.compare(bare, b, per_op=True)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_real_profiles_are_matched_across_formats(suffix, tmp_path):
    a = conv_stack(tmp_path / "a.onnx", [1] * 20, 16, 32)
    b = conv_stack(tmp_path / f"b{suffix}", [1] * 7 + [15] + [1] * 12, 16, 32)
    model = onnx.load(a)
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}"
    onnx.save(model, a)
    record = profiler_cli.compare(a, b, per_op=True, runs=20, processes=1, warmup=1, threads=1)
    *changes, _ = record.comparisons[0].layers
    assert {(x.a_name, x.name) for x in changes} == {(f"n{2 * n}", f"conv{n}") for n in range(20)}
    (grown,) = [x for x in changes if x.a_macs != x.b_macs]
    assert (grown.name, grown.match, grown.b_macs / grown.a_macs) == ("conv7", "structure", 225)
    assert re.search(r"Change by layer", render(record, "html", View()))


def test_long_names_lose_only_what_all_of_them_share():
    layers = [layer(f"/encoder/layer.{n}/output/dense/MatMul", macs=n + 1) for n in range(2)]
    side = recorded(layers, [(0,), (1,)])
    record = profiler_cli.compare(side, side, per_op=True)
    assert "…layer.1/output/dense/MatMul" in render(record, "table", View(width=72))
    assert layers[1].name in render(record, "md", View(layers=True))
