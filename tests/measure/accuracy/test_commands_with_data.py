import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli.analysis.budgets import Budget, parse_budget
from profiler_cli.commands.pipeline import accuracy_pass
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from profiler_cli.report.verdicts import exit_code
from profiler_cli.transform.convert.representative_data import read_calibration
from tests.support.command import QUICK, mprof, refusal, results, validated
from tests.support.onnx_models import parse, save, tiny
from tests.support.scores import echo, refused

EYE = np.eye(2, dtype=np.float32)


@pytest.fixture
def models():
    """One is right about three items in four, and the other about one."""
    np.savez("data.npz", x=np.float32([[1, 0], [1, 0], [1, 0], [0, 1]]), y=[0, 0, 0, 0])
    wrong = save("g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }", path="wrong.onnx")
    return echo("N,2", path="right.onnx"), wrong


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("top1>=0.9", Budget("top1", 0.9)),
        ("Top-1 >= 90%", Budget("top1", 0.9)),
        ("ap_small=0.2", Budget("ap_small", 0.2)),
        ("snr>=-3 dB", Budget("snr_db", -3)),
        ("mse<=1e-3", Budget("mse", 0.001)),
    ],
)
def test_budgets_name_scores(text, budget):
    assert parse_budget(text) == budget


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budgets": "top1>=90"}, "0.9 or 90%"),
        ({"budgets": "top1"}, "quote"),
        ({"budgets": "top1<=0.9"}, "is a minimum"),
        ({"budgets": "top5>=0.9"}, "Add --metric top5"),
        ({"budgets": "latency=5ms"}, "mprof profile"),
        ({"metric": "top_one"}, "is unknown"),
        ({"metric": "ap"}, "needs COCO annotations"),
        ({"metric": "snr"}, "Add --reference"),
        ({"limit": 0}, "--limit must be"),
    ],
)
def test_what_cannot_be_found_is_refused_before_anything_runs(models, options, words):
    assert words in refused(models[0], "data.npz", **options)


def test_the_data_is_never_overwritten_and_a_score_needs_data(models):
    assert "Add --data" in refusal("profile", models[0], "--budget", "top1>=0.5")
    before = Path("data.npz").read_bytes()
    refusal("evaluate", models[0], "--data", "data.npz", "-o", "json=data.npz")
    assert Path("data.npz").read_bytes() == before


@pytest.mark.slow
def test_compare_scores_both_and_holds_b_to_the_budgets(models):
    flags = [*QUICK, "--data", "data.npz", "--budget", "top1>=0.5", "-o", "both.json"]
    text = mprof("compare", *models, *flags, code=1).stdout
    assert ["top1", "0.7500", "0.2500", "0.333"] in [line.split() for line in text.splitlines()]
    assert "top1 is 0.25, 0.25 under the minimum of 0.5." in " ".join(text.split())
    a, b = validated(Path("both.json").read_text())["results"]
    assert ("budgets" in a, b["budgets"][0]["passed"]) == (False, False)


@pytest.mark.slow
def test_a_model_is_scored_against_a_record_of_scores(models):
    stored = profiler_cli.evaluate(models[0], "data.npz")
    (alike,) = profiler_cli.compare(stored, models[1], data="data.npz").comparisons
    assert (alike.ratios["quality.top1"], alike.warnings) == (1 / 3, ())
    (unlike,) = profiler_cli.compare(stored, models[1], data="data.npz", limit=2).comparisons
    assert unlike.ratios["quality.top1"] is None
    assert "different items" in unlike.warnings[0]
    with pytest.raises(profiler_cli.InputError, match="no timings"):
        profiler_cli.compare(stored, stored, max_slowdown=0.05)


@pytest.mark.slow
def test_a_sweep_scores_each_variant_once_and_picks_by_quality(models, monkeypatch):
    calls, score = [], accuracy_pass.score
    monkeypatch.setattr(accuracy_pass, "score", lambda *given: calls.append(1) or score(*given))
    Path("sweep.yaml").write_text(
        "models: [wrong.onnx, right.onnx]\nthreads: [1, 2]\nruns: 1\nwarmup: 0\ndata: data.npz\n"
        "metrics: [top1, top5]\nbudgets: {top1: '>= 50%'}\ngoal: top1\nmust_pass: one\n"
    )
    record = profiler_cli.sweep("sweep.yaml", "out")
    assert [r.quality["top1"] for r in record.results] == [0.25, 0.25, 0.75, 0.75]
    assert [r.budgets[0].passed for r in record.results] == [False, False, True, True]
    assert (len(calls), record.results[record.sweep.chosen].model.path) == (2, "right.onnx")
    bencher = json.loads(render(record, "bencher", View()))
    assert [each["quality-top1"]["value"] for each in bencher.values()] == [0.25, 0.25, 0.75, 0.75]
    assert "quality" not in render(record, "github-benchmark", View())


@pytest.mark.slow
def test_a_goal_does_not_rank_scores_of_different_items(models):
    config = "models: right.onnx\nruns: 1\nwarmup: 0\ndata: data.npz\nlimit: [2, 4]\ngoal: top1\n"
    Path("sweep.yaml").write_text(config)
    record = profiler_cli.sweep("sweep.yaml", "out")
    assert (record.sweep.chosen, exit_code(record)) == (None, 1)
    assert "top1 are from different items" in render(record, "md", View())


def test_a_sweeps_metric_is_not_imported_without_trust(models):
    Path("own.py").write_text("open('ran', 'w')\ndef f(labels, outputs): return 1")
    Path("sweep.yaml").write_text("models: right.onnx\ndata: data.npz\nmetric: own:f\n")
    assert "add --trust" in refusal("sweep", "sweep.yaml", "--dry-run")
    assert not Path("ran").exists()


def test_calibration_data_is_scaled_as_the_scored_data_is():
    np.savez("raw.npz", x=np.full((2, 3, 2, 2), 255, np.uint8), y=[0, 1])
    port, rules = Port(("image",), (1, 3, 2, 2), "float32"), Preprocessing(mean=(0, 0.5, 1))
    samples, _ = read_calibration(Path("raw.npz"), [port], 1, None, rules)
    assert samples[0][0][0, :, 0, 0].tolist() == [1, 0.5, 0]


def cut_off_sweep(config):
    """Run a sweep of two points, and leave its folder as if it had been killed after one."""
    timing = "runs: 1\nprocesses: 1\ninterleave: false"
    Path("sweep.yaml").write_text(f"models: right.onnx\nthreads: [1, 2]\n{timing}\n{config}")
    mprof("sweep", "sweep.yaml", "-o", "out", "--trust", "--fresh")
    journal = Path("out/points.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:2]))


def resumed_sweep(metric):
    found = results("sweep", "sweep.yaml", "-o", "out", "--trust")
    return sum(r["point"]["reused"] for r in found), {r["quality"][metric] for r in found}


@pytest.mark.slow
def test_a_resumed_sweep_scores_again_after_the_references_external_weights_change(models):
    reference = parse("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }", w=EYE)
    onnx.save(reference, "ref.onnx", save_as_external_data=True, location="w", size_threshold=0)
    config = "data: data.npz\nreference: ref.onnx\nmetric: agreement\n"
    cut_off_sweep(config)
    assert resumed_sweep("agreement") == (1, {1})
    cut_off_sweep(config)
    Path("w").write_bytes(EYE[::-1].tobytes())
    assert resumed_sweep("agreement") == (0, {0})


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["own:f", "own.py:f"])
def test_a_resumed_sweep_scores_again_after_a_module_behind_its_metric_changes(models, metric):
    Path("lib").mkdir()
    Path("own.py").write_text("from lib import scores\ndef f(labels, outputs): return scores.X")
    Path("lib/scores.py").write_text("from .deep import X")
    Path("lib/deep.py").write_text("X = 1")
    cut_off_sweep(f"data: data.npz\nmetric: {metric}\n")
    assert resumed_sweep("f") == (1, {1})
    cut_off_sweep(f"data: data.npz\nmetric: {metric}\n")
    Path("lib/deep.py").write_text("X = 0.25")
    assert resumed_sweep("f") == (0, {0.25})


@pytest.mark.slow
def test_an_interrupt_keeps_the_scores_of_models_that_were_not_timed_yet():
    def interrupt(progress):
        if progress.label.startswith("Scoring b.onnx"):
            raise KeyboardInterrupt

    kept, models = [], [tiny("a.onnx"), tiny("b.onnx")]
    with pytest.raises(KeyboardInterrupt):
        profiler_cli.profile(
            models, reference=models[0], on_progress=interrupt, on_result=kept.append
        )
    assert [(r.model.path, r.latency, r.quality["agreement"]) for r in kept] == [
        ("a.onnx", None, 1)
    ]
