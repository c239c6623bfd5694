import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.cli.output import Exports
from profiler_cli.core.record import Latency, LayerTime, Record, Target
from tests.support.command import mprof, refusal
from tests.support.onnx_models import inspected, parse, save, tiny
from tests.support.tflite_models import Builder

TWO_LAYERS = "g (float[1,8] x) => (float[1,4] y) { [fc] h = MatMul(x, w) [act] y = Relu(h) }"


def timed(result, source="measured", threads=1, layers=None):
    latency = Latency(source, 2.5, None, 2.25, None, None, None, None, None, layers=layers)
    return replace(result, target=Target("cpu", "onnxruntime", "cpu", threads, 1), latency=latency)


def scalars(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reader = EventAccumulator(str(run)).Reload()
    return {tag: reader.Scalars(tag)[0].value for tag in reader.Tags()["scalars"]}


def to_tensorboard(*results):
    Exports(tensorboard=Path("logs")).save(Record(results=results))
    return sorted(Path("logs").iterdir())


def hparams_table(folder):
    """Return the rows that the HParams page is sent."""
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(folder).Reload()
    provider = data_provider.MultiplexerDataProvider(runs, folder)
    backend = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=99, allowed_statuses=[api_pb2.STATUS_SUCCESS, api_pb2.STATUS_FAILURE]
    )
    return list_session_groups.Handler(RequestContext(), backend, "", request).run().session_groups


def overlays(*results):
    Exports(model_explorer=Path("nodes")).save(Record(results=results))
    return {
        path.stem: {
            key: node["value"] for key, node in json.loads(path.read_text())["results"].items()
        }
        for path in Path("nodes").glob("*/*.json")
    }


@pytest.mark.tensorboard
def test_a_command_writes_both_exports_and_says_how_to_open_the_overlays():
    flags = "--tensorboard", "a/logs", "--model-explorer", "nodes"
    said = mprof("inspect", tiny(), *flags).stderr
    (run,) = Path("a/logs").iterdir()
    assert scalars(run)["static/macs"] == 32
    command, _, paths = said.strip().partition(" --node_data_paths=")
    assert command.endswith("model-explorer model.onnx --extensions=model_explorer_onnx")
    assert sorted(map(Path, paths.split(","))) == sorted(Path("nodes").glob("*/*"))


@pytest.mark.tensorboard
def test_scalars_keep_their_labels_and_an_unknown_one_is_absent():
    result = timed(inspected(tiny()), "emulated")
    result = replace(result, quality={"top1": 0.75, "top5": None})
    (run,) = to_tensorboard(replace(result, static=replace(result.static, totals="partial")))
    found = scalars(run)
    assert {tag: value for tag, value in found.items() if tag.startswith(("lat", "qual"))} == {
        "latency/emulated/mean_ms": 2.5,
        "latency/emulated/median_ms": 2.25,
        "quality/top1": 0.75,
    }
    assert found["static/partial/macs"] == 32
    assert "static/macs" not in found


@pytest.mark.tensorboard
def test_the_hparams_table_has_a_row_for_each_result_of_every_export():
    from tensorboard.plugins.hparams import api_pb2

    result = inspected(tiny())
    to_tensorboard(timed(result), replace(timed(result, threads=2), status="failed", latency=None))
    to_tensorboard(timed(result, "estimated", threads=4))
    rows = {row.hparams["threads"].number_value: row for row in hparams_table("logs")}
    assert {row.hparams["model"].string_value for row in rows.values()} == {"model.onnx"}
    medians = {
        threads: {m.name.tag: m.value for m in row.metric_values if "median" in m.name.tag}
        for threads, row in rows.items()
    }
    assert medians == {
        1: {"latency/measured/median_ms": 2.25},
        2: {},
        4: {"latency/estimated/median_ms": 2.25},
    }
    assert rows[2].sessions[0].status == api_pb2.STATUS_FAILURE


@pytest.mark.tensorboard
def test_exporting_again_adds_a_run_only_for_a_new_measurement():
    result = timed(inspected(tiny()))
    assert to_tensorboard(result) == to_tensorboard(result)
    later = replace(result.environment, time="2040-01-01T00:00:00+00:00")
    assert len(to_tensorboard(replace(result, environment=later))) == 2


@pytest.mark.tensorboard
def test_a_models_name_cannot_lead_out_of_the_folder():
    result = inspected(tiny())
    named = [
        replace(result, model=replace(result.model, path=p)) for p in ("..", "../" + "é" * 300)
    ]
    overlays(*named)
    assert len(to_tensorboard(*named)) == len(list(Path("nodes").iterdir())) == 2
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "logs", "nodes"}


def test_a_missing_extra_and_a_file_for_a_folder_are_refused(monkeypatch):
    with pytest.raises(InputError, match=r"model\.onnx is a file"):
        Exports(model_explorer=tiny() / "nodes").check()
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match=r'pip install "\.\[tensorboard\]"'):
        Exports(tensorboard=Path("logs")).check()


def test_overlays_go_by_the_names_of_onnx_nodes():
    found = overlays(inspected(save(TWO_LAYERS, w=np.eye(8, 4, dtype="f")), read_weights=True))
    assert found["macs"] == {"fc": 32, "act": 0}
    assert found["sparsity"] == {"fc": 0.875}


def test_unnamed_nodes_functions_and_loops_go_by_the_ids_of_the_onnx_adapter():
    """The ids are those that model-explorer-onnx 0.4.2 gives this model."""
    text = """g (float[1,4] x) => (float[1,4] y) <int64 n = {3}, bool go = {1}> {
        a = MatMul(x, w)
        b = Loop <body = b (int64 i, bool c, float[1,4] p) => (bool d, float[1,4] q) {
            d = Identity(c)
            q = MatMul(p, w)
        }> (n, go, a)
        c = local.Twice(b, w)
        [same] e = Relu(c)
        [same] y = Relu(e)
    }
    <domain: "local", opset_import: ["": 21]>
    Twice (i, m) => (o) { h = MatMul(i, m) o = MatMul(h, m) }"""
    onnx.save(parse(text, w=(4, 4)), "model.onnx")
    expected = {"node": 16, "node_1": 48, "node_3": 32, "same": 0, "same_1": 0}
    assert overlays(inspected("model.onnx"))["macs"] == expected


def test_a_tflite_node_goes_by_its_output_or_else_by_its_number():
    b = Builder()
    first = b.dense(b.input([1, 4]), 4, 3)
    second = b.dense(first, 3, 2)
    b.graph.tensors[first].name, b.graph.tensors[second].name = "hidden", ""
    assert overlays(inspected(b.returns(second).save()))["macs"] == {"hidden": 12, "1": 6}


def test_a_node_with_an_unknown_figure_gets_none():
    text = TWO_LAYERS.replace("Relu", "custom.Mystery")
    assert overlays(inspected(save(text, w=(8, 4))))["macs_partial"] == {"fc": 32}


def test_times_keep_their_label_and_a_fused_groups_stands_once():
    path = save(TWO_LAYERS, w=(8, 4))
    rows = LayerTime("fc", "MatMul", 0.5, members=(0, 1)), LayerTime("copy", "Copy", 1, members=())
    (estimated,) = profiler_cli.estimate(path, device="pixel6").results
    found = overlays(timed(inspected(path), "emulated", layers=rows), estimated)
    assert found["time_emulated_ms"] == {"fc": 0.5}
    assert found["time_estimated_ms"]["fc"] > 0


def test_an_export_with_no_layers_to_write_does_not_exit_with_0():
    Path("problem.csv").write_text("id,lower,upper,size\na,0,2,16\n")
    failed = mprof("memory", "problem.csv", "--model-explorer", "nodes", "-o", "a.json", code=2)
    assert "nodes was not written" in failed.stderr
    assert "no result has layers" in refusal("report", "a.json", "--model-explorer", "nodes")
