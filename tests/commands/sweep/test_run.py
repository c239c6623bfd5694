import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

import profiler_cli
from tests.support.command import mprof, validated
from tests.support.onnx_models import save, tiny
from tests.support.page_text import Page
from tests.support.toy import set_toys, toy_processes

GRID = "models: model.onnx\ndevices: toy\nbatch: 1,2,4,8\nthreads: 1,2\nprocesses: 1\n"


def sweep(text, *flags, code=0):
    Path("sweep.yaml").write_text(text)
    finished = mprof("sweep", "sweep.yaml", "-o", "out", *flags, code=code)
    return validated(Path("out/results.json").read_text()), finished


def setting(record, position):
    target = record["results"][position]["target"]
    return target["batch"], target["threads"]


@pytest.mark.slow
def test_the_smallest_config_runs_a_fixed_model_on_this_machine():
    tiny()
    text = (
        "models: [model.onnx]\ndevices: [cpu]\nbatch: [1, 2]\nthreads: [1, 2]\nruns: 3\nwarmup: 0"
    )
    record, finished = sweep(text)
    assert [setting(record, n) for n in range(4)] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert [result["static"]["macs"] for result in record["results"]] == [32, 32, 64, 64]
    assert "3/4 done, " in finished.stderr
    assert " s left: Timing model.onnx on cpu" in finished.stderr
    assert mprof("report", "out").stdout == finished.stdout


def test_it_ends_with_the_grid_the_front_and_the_goal(toys):
    record, finished = sweep(GRID + "budgets: {latency: 20ms}\ngoal: throughput", code=1)
    summary = record["sweep"]
    assert [setting(record, n) for n in summary["pareto"]] == [(1, 2), (2, 2), (4, 2), (8, 2)]
    chosen = [
        setting(record, summary[key]) for key in ("best_latency", "best_throughput", "chosen")
    ]
    assert chosen == [(1, 2), (8, 2), (4, 2)]  # 7 ms; 8 in 28 ms; 4 in 16 ms
    assert "4 28.0 (143/s) 16.0 (250/s)" in " ".join(finished.stdout.split())


@pytest.mark.parametrize(("limit", "code"), [("20ms", 0), ("1ms", 1)])
def test_one_point_within_the_budgets_can_be_enough(toys, limit, code):
    text = f"{GRID}budgets: {{latency: {limit}}}\ngoal: throughput\nmust_pass: one"
    record, _ = sweep(text, code=code)
    assert (record["sweep"]["chosen"] is None) == bool(code)


def test_the_answer_under_a_budget_stands_apart_from_a_faster_point_that_fails_it(toys):
    _, finished = sweep(f"{GRID}budgets: {{latency: 20ms}}\ngoal: throughput\nmust_pass: one")
    shown = " ".join(finished.stdout.split())
    assert "met by 5 of 8 points" in shown  # 7, 10, 10, 16 and 16 ms
    assert "28.0 ms, 286 items/s (fails a budget)" in shown
    (tiles,) = Page(profiler_cli.load_record("out")).texts["tiles"]
    assert tiles.startswith("Best throughput within the budgets measured 250 items/s")
    assert tiles.endswith("286 items/s batch 8, 2 threads fails a budget")


def test_an_emulated_time_does_not_compete_with_a_measured_one(toys):
    record, finished = sweep(GRID.replace("toy", "toy-emulator, toy"))
    assert record["results"][record["sweep"]["best_latency"]]["target"]["device"] == "toy"
    assert "Only measured times are ranked" in finished.stdout


def test_devices_work_side_by_side_and_one_job_at_a_time(toys):
    set_toys(pause_s=0.2)
    sweep(GRID.replace("toy", "toy-a, toy-b"))
    runs = toy_processes()
    a, b = (sorted(run[3:] for run in runs if run[0] == name) for name in ("toy-a", "toy-b"))
    assert all(end <= start for spans in (a, b) for (_, end), (start, _) in pairwise(spans))
    assert any(one[0] < other[1] and other[0] < one[1] for one in a for other in b)
    order = [run[1:3] for run in runs if run[0] == "toy-a"]
    assert order != sorted(order)


@pytest.mark.slow
def test_what_fails_is_recorded_and_the_rest_go_on(toys):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:40])
    save("g (float[1,4] x) => (float[1,4] y) { y = Softmax <axis = 0> (x) }", path="mixes.onnx")
    text = "models: [model.onnx, cut.onnx, mixes.onnx]\ndevices: [toy, pixel6]\nbatch: 2"
    record, finished = sweep(text, "--save", "out/junit.xml", code=3)
    statuses = [result["status"] for result in record["results"]]
    assert statuses == ["ok", "failed", "failed", "failed", "unsupported", "failed"]
    errors = [result["error"] for result in record["results"]]
    assert ["pixel6" in errors[1], "truncated" in errors[2], "Softmax" in errors[4]] == [True] * 3
    assert "Some points will fail" in finished.stderr


def test_a_dimension_is_an_axis_with_a_column_of_its_own(toys):
    save("g (float[1,length,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    record, _ = sweep("models: model.onnx\ndevices: toy\ndims: {length: [3, 5]}")
    assert [result["static"]["macs"] for result in record["results"]] == [96, 160]
    header, *rows = mprof("report", "out", "--format", "csv").stdout.splitlines()
    assert [line.rpartition(",")[2] for line in (header, *rows)] == ["axis.length", "3", "5"]


def test_the_api_runs_a_sweep_and_reports_as_it_goes(toys):
    Path("sweep.yaml").write_text(GRID)
    steps, finished = [], []
    record = profiler_cli.sweep(
        "sweep.yaml", "out", on_progress=steps.append, on_result=finished.append
    )
    results = [replace(result, paired=None) for result in record.results]  # the turns come last
    assert sorted(finished, key=results.index) == results
    assert [step.fraction for step in steps] == sorted(step.fraction for step in steps)
    assert record.to_dict() == json.loads(Path("out/results.json").read_text())


def test_a_folder_that_cannot_be_used_is_refused_before_anything_runs(toys):
    Path("sweep.yaml").write_text(GRID)
    assert "it is a file" in mprof("sweep", "sweep.yaml", "-o", "model.onnx", code=2).stderr
    flags = ("-o", "out", "--save", "csv=out/results.json")
    assert "under another name" in mprof("sweep", "sweep.yaml", *flags, code=2).stderr
    assert toy_processes() == []


def test_a_goal_that_no_point_has_a_figure_for_does_not_pass(toys):
    _, finished = sweep(GRID + "goal: latency.p99", code=1)
    assert "No point that passes has a value for latency.p99" in finished.stdout


def test_series_keep_their_names_whatever_the_order_of_the_axes(toys):
    for folder in "ab":
        Path(folder).mkdir()
        shutil.copy("model.onnx", folder)
    sweep("models: [b/model.onnx, a/model.onnx]\ndevices: toy\nseed: [7, 3]\nprocesses: 1")
    assert list(json.loads(mprof("report", "out", "--format", "bencher").stdout)) == [
        f"{folder}/model.onnx on toy, 1 thread [1x8], seed {seed}"
        for folder in "ba"
        for seed in (7, 3)
    ]


def sequences(path="model.onnx", name="seq"):
    text = f"g (float[N,{name},8] x) => (float[] y) {{ y = MatMul(x, w) }}"
    return save(text, path=path, w=(8, 4))


def test_each_sequence_length_has_its_own_best(toys):
    sequences()
    record, finished = sweep(f"{GRID}dims: {{seq: [16, 512]}}\ngoal: throughput")
    summary = record["sweep"]
    assert (summary["chosen"], summary["best_throughput"], summary["pareto"]) == (None, None, [])
    for ranking, length in zip(summary["rankings"], (16, 512), strict=True):
        (chosen,) = ranking["best_on_goal"]
        assert ranking["work"] == {"dims.seq": str(length)}
        assert record["results"][chosen]["model"]["dims"]["seq"] == length
        assert setting(record, chosen) == (8, 2)
    assert "Best, dims.seq 512" in finished.stdout
    assert "Highest" not in Page(profiler_cli.load_record("out")).texts["tiles"][0]


def test_a_batch_that_is_set_as_a_dimension_is_still_ranked(toys):
    record, _ = sweep("models: model.onnx\ndevices: toy\ndims: {N: [1, 8]}\ngoal: throughput")
    assert setting(record, record["sweep"]["chosen"]) == (8, 1)


def test_a_model_whose_length_is_left_at_1_cannot_win(toys):
    sequences(), sequences("other.onnx", "tokens")
    text = "models: [other.onnx, model.onnx]\ndevices: toy\ngoal: flops\n"
    record, _ = sweep(text + "dims: {seq: 512}")
    assert record["results"][record["sweep"]["chosen"]]["model"]["path"] == "model.onnx"
    assert "--dim seq=N" in " ".join(sweep(text, code=1)[1].stdout.split())


@pytest.mark.slow
def test_a_model_that_computes_nan_is_not_the_best():
    text = "g (float[1,8] x) => (float[1,8] y) {{ a = Abs(x)\n b = {}(a)\n y = Sqrt(b) }}"
    for op in ("Relu", "Neg"):
        save(text.format(op), path=f"{op}.onnx")
    record, _ = sweep("models: [Neg.onnx, Relu.onnx]\nruns: 1\nwarmup: 0\ngoal: size")
    assert record["sweep"]["chosen"] == 1
    assert record["sweep"]["unranked"] == ["An output of Neg.onnx is mostly NaN or infinite."]
