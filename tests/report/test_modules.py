"""Totals by the modules that layer names begin with."""

import csv
import io
from dataclasses import replace

import onnx
import pytest

from profiler_cli.core.record import Layer, LayerTime, Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from profiler_cli.report.grouping import by_module, grouping_for
from tests.support.command import mprof, refusal
from tests.support.page_records import inspected, network, timed


def modules(names, depth=None):
    grouping = by_module([(name, 1) for name in names], depth)
    return [grouping.group_of(Layer(name, "Conv", 1, 1)) for name in names]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("/encoder/l.0/MatMul /decoder/l.0/Add Cast_3", ["encoder", "decoder", "(top level)"]),
        ("net/stem/Relu;net/head/Conv2D net/head/MatMul", ["net/stem", "net/head"]),
        ("features.0.conv features.1.conv classifier.0", ["features", "features", "classifier"]),
        ("resnet_stage1_conv0_fwd resnet_stage2_conv0_fwd", ["resnet_stage1", "resnet_stage2"]),
        ("conv1 conv2", ["conv1", "conv2"]),
        ("/a/b/Conv", ["a/b"]),
    ],
)
def test_names_are_cut_at_the_first_part_that_sets_them_apart(names, expected):
    assert modules(names.split()) == expected


def test_a_depth_sets_the_number_of_parts():
    assert modules(["/a/b/c/Conv", "/a/Relu", "/d/e/Conv"], depth=2) == ["a/b", "a", "d/e"]


@pytest.fixture
def model():
    """The encoder has 2,400 MACs, and the decoder 12,080."""
    proto = onnx.load(network())
    for node, name in zip(proto.graph.node, ("enc/0", "dec/0", "dec/1", "dec/2"), strict=True):
        node.name = f"/{name}/{node.op_type}"
    onnx.save(proto, "model.onnx")
    return "model.onnx"


def rows(*arguments):
    text = mprof(*arguments, "--by", "Module", "--format", "csv").stdout
    return {row["module"]: row for row in csv.DictReader(io.StringIO(text))}


def test_costs_add_up_by_module(model):
    found = rows("inspect", model, "--weights")
    counts = {name: [row["layers"], row["macs"], row["macs_left"]] for name, row in found.items()}
    assert counts == {"dec": ["3", "12080", "12080"], "enc": ["1", "2400", "2400"]}
    assert "83.4%" in mprof("inspect", model, "--by", "module").stdout


@pytest.mark.parametrize("flags", [(), ("--training",)])
def test_estimates_add_up_by_module(model, flags):
    assert list(rows("estimate", model, "--device", "t4", *flags)) == ["dec", "enc"]
    assert (
        "by module" in mprof("estimate", model, "--device", "t4", "--by", "module", *flags).stdout
    )


@pytest.mark.parametrize("word", ["layer", "module:0", "op:2"])
def test_another_grouping_is_rejected(word):
    assert "--by" in refusal("inspect", "example:kws", "--by", word)


def timed_layers(count):
    """Layer n takes n + 1 ms, and the first four are the encoder."""
    layers = [Layer(f"/{'enc' if n < 4 else 'dec'}/l{n}/Conv", "Conv", 1, 2) for n in range(count)]
    times = tuple(LayerTime(x.name, x.op, n + 1, members=(n,)) for n, x in enumerate(layers))
    result = inspected("model.onnx")
    result = replace(result, static=replace(result.static, layers=tuple(layers)))
    return Record(results=(timed(result, 1, layers=times),))


def test_times_add_up_by_module():
    text = " ".join(render(timed_layers(8), "table", View(by="module")).split())
    assert "dec 26.000 72.2% - - enc 10.000 27.8%" in text


def test_the_ten_costliest_layers_come_first_and_all_under_layers():
    def listed(view):
        text = render(timed_layers(15), "table", view).partition("Time by layer")[2]
        return [int(word.split("/")[2][1:]) for word in text.split() if word.endswith("/Conv")]

    assert listed(View()) == list(range(14, 4, -1))
    assert listed(View(layers=True)) == list(range(15))


def test_a_module_whose_work_is_unknown_does_not_make_another_look_dominant():
    names = {"/enc/a/Conv": 5, "/enc/b/Conv": 5, "/dec/a/Conv": None}
    result = inspected("model.onnx")
    layers = tuple(Layer(name, "Conv", flops, flops) for name, flops in names.items())
    result = replace(result, static=replace(result.static, layers=layers, totals="partial"))
    grouping = grouping_for(result, View(by="module"))
    assert list(map(grouping.group_of, layers)) == ["enc", "enc", "dec"]
