import json
import random
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from tests.support.command import mprof, start_mprof
from tests.support.onnx_models import save
from tests.support.phones import starts_runner, wait_until
from tests.support.public import ROOT
from tests.support.toy import set_toys, toy_processes

GRID = "models: model.onnx\ndevices: toy\nbatch: 1,2,4\nthreads: 1,2\nprocesses: 1\n"
COMMAND = ("sweep", "sweep.yaml", "-o", "out")
JOURNAL = Path("out/points.jsonl")


def sweep(text=GRID, **options):
    Path("sweep.yaml").write_text(text)
    return profiler_cli.sweep("sweep.yaml", "out", **options).results


def reused(results):
    return sum(result.point.reused for result in results)


def saved_points():
    lines = JOURNAL.read_text().split("\n")[:-1] if JOURNAL.exists() else []
    return [
        json.loads(line)
        for line in lines
        if line.startswith('{"type":"point"') and line.endswith("]}")
    ]


def with_two_failures():
    set_toys(failing=[4])
    assert [result.status for result in sweep()] == ["ok"] * 4 + ["failed"] * 2
    set_toys()
    toy_processes()


@pytest.mark.slow
def test_sigkill_at_random_moments_loses_no_finished_point_and_repeats_none(toys):
    rng, sizes = random.Random(0), list(range(1, 31))
    Path("sweep.yaml").write_text(GRID.replace("1,2,4", str(sizes)).replace("toy", "toy-a, toy-b"))
    set_toys(pause_s=0.03)
    finished, kills = {}, 0
    while len(finished) < 80:
        with start_mprof(*COMMAND) as process:
            if kills % 4:  # and else while it starts
                wait_until(lambda: len(saved_points()) > len(finished))
            time.sleep(rng.uniform(0, 0.15 if kills % 4 else 0.8) * (len(finished) < 60))
            process.kill()
        assert not finished.keys() & {run[:3] for run in toy_processes()}
        for point in saved_points():
            (result,) = point["results"]
            finished[tuple(result["target"][key] for key in ("device", "batch", "threads"))] = (
                result
            )
        kills += 1
    assert kills >= 4

    mprof(*COMMAND)
    left = {run[:3] for run in toy_processes()[: 120 - len(finished)]}  # then the leaders run again
    assert len(left | finished.keys()) == 120
    results = profiler_cli.load_record("out").results
    settings = [(r.target.device, r.target.batch, r.target.threads) for r in results]
    assert settings == [(d, b, t) for d in ("toy-a", "toy-b") for b in sizes for t in (1, 2)]
    assert {s for s, r in zip(settings, results, strict=True) if r.point.reused} == set(finished)
    assert len(saved_points()) == 120


@pytest.mark.slow
def test_a_phone_that_drops_out_costs_only_its_unfinished_points(phone):
    save("g (float[N,8] x) => (float[N,4] y) { y = MatMul(x, w) }", w=(8, 4))
    text = (
        "models: model.onnx\ndevices: [pixel6, cpu]\nbatch: 1,2,3,4\nruns: 1\nwarmup: 0\nwait: 0.2"
    )
    started = []

    def unplug_at_the_third(request):
        started.extend([request] * starts_runner(request))
        if len(started) == 3 and starts_runner(request):
            phone.unplug()

    def times(results):
        return {n: r.latency.samples_ms for n, r in enumerate(results) if r.latency}

    phone.on_request = unplug_at_the_third
    first = sweep(text)
    assert sorted(result.status for result in first[:4]) == ["failed", "failed", "ok", "ok"]
    assert times(sweep(text)) == times(first)  # it is still away
    phone.plug()
    last = sweep(text)
    assert (len(times(last)), reused(last), len(started)) == (8, 6, 5)
    assert times(first).items() <= times(last).items()


@pytest.mark.slow
def test_ctrl_c_shows_and_keeps_what_is_done(toys):
    Path("sweep.yaml").write_text(GRID)
    set_toys(pause_s=0.5)
    with start_mprof(*COMMAND) as process:
        wait_until(saved_points)
        set_toys(pause_s=600)
        assert "Another command is writing" in mprof(*COMMAND, code=2).stderr
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "The same command resumes" in out
    done = len(saved_points())
    set_toys()
    assert reused(sweep()) == done


def test_failed_points_are_retried_and_the_rest_marked_as_reused(toys):
    with_two_failures()
    results = sweep(budgets="latency=9ms")
    assert [result.point.reused for result in results] == [True] * 4 + [False] * 2
    assert sorted(run[1:3] for run in toy_processes()[:2]) == [(4, 1), (4, 2)]  # then the leaders
    assert [result.budgets[0].passed for result in results[:2]] == [False, True]
    assert "Reused from an unfinished run" in mprof("report", "out").stdout


@pytest.mark.parametrize("finished", [True, False])
def test_a_finished_sweep_or_fresh_is_measured_anew_and_the_old_record_kept(toys, finished):
    sweep() if finished else with_two_failures()
    old = Path("out/results.json").read_bytes()
    set_toys(scale=2)
    results = sweep(fresh=not finished)
    assert (reused(results), results[0].latency.mean_ms) == (0, 20)
    assert [path.read_bytes() for path in Path("out").glob("results-*.json")] == [old]


@pytest.mark.parametrize(
    "change",
    [
        lambda: save("g (float[N,8] x) => (float[N,5] y) { y = MatMul(x, w) }", w=(8, 5)) and GRID,
        lambda: set_toys(version="2") or GRID,
        lambda: set_toys(cpu="Z80") or GRID,
        lambda: GRID + "seed: 1",
        lambda: GRID.replace("1,2,4", "1,2"),
    ],
    ids=["model", "runtime", "device", "setting", "nothing left to retry"],
)
def test_nothing_is_reused_after_a_change_of(toys, change):
    with_two_failures()
    assert reused(sweep(change())) == 0


def test_a_moved_model_and_a_reordered_config_are_still_reused(toys):
    with_two_failures()
    Path("model.onnx").rename("moved.onnx")
    results = sweep(GRID.replace("model.", "moved.").replace("1,2,4", "4,2,1"))
    assert (reused(results), {result.model.path for result in results}) == (4, {"moved.onnx"})


@pytest.mark.parametrize(("resume", "expected"), [(False, 0), (True, 4)])
def test_a_point_that_always_fails_does_not_keep_a_nightly_job_on_old_figures(
    toys, resume, expected
):
    with_two_failures()
    JOURNAL.write_text(re.sub(r'("started",.*"time":")\d{4}', r"\g<1>2020", JOURNAL.read_text()))
    assert reused(sweep(resume=resume)) == expected


def test_a_line_cut_short_costs_one_point(toys):
    sweep()
    JOURNAL.write_text(JOURNAL.read_text().rpartition('{"type":"ended"')[0][:-50])
    assert reused(sweep()) == 5
    assert len(saved_points()) == 6


def test_a_model_that_changes_in_mid_sweep_is_not_recorded_under_its_old_hash(toys):
    def replace_model(result):
        save("g (float[N,8] x) => (float[N,5] y) { y = MatMul(x, w) }", w=(8, 5))

    assert sorted(r.status for r in sweep(on_result=replace_model)) == ["failed"] * 5 + ["ok"]


def test_nor_is_an_input_that_changes(toys):
    def replace_input(result=None):
        np.save("x.npy", np.full((1, 8), bool(result), np.float32))

    replace_input()
    results = sweep(GRID + "inputs: x.npy", on_result=replace_input)
    assert sorted(result.status for result in results) == ["failed"] * 5 + ["ok"]


def test_points_that_an_edit_drops_are_kept_in_the_old_record(toys):
    with_two_failures()
    assert reused(sweep(GRID.replace("1,2,4", "2,4"))) == 2
    (old,) = Path("out").glob("results-*.json")
    assert len(profiler_cli.load_record(old).results) == 6


def test_the_last_record_does_not_stand_when_the_only_device_is_away(toys):
    sweep()
    assert {result.status for result in sweep(GRID.replace("toy", "pixel6"))} == {"failed"}
    assert profiler_cli.load_record("out").results[0].status == "failed"


def test_another_programs_journal_is_left_alone(toys):
    Path("out").mkdir()
    JOURNAL.write_text('{"x": 1}\n')
    with pytest.raises(profiler_cli.InputError, match="is not mprof's"):
        sweep()
    assert JOURNAL.read_text() == '{"x": 1}\n'


def test_a_journal_of_format_version_1_opens_whole(toys):
    Path("out").mkdir()
    shutil.copy(ROOT / "tests/commands/sweep/points_v1.jsonl", JOURNAL)
    sweep(fresh=True)
    (old,) = Path("out").glob("results-*.json")
    assert [r.latency.mean_ms for r in profiler_cli.load_record(old).results] == [10, 16]


@pytest.mark.slow
def test_the_work_of_saving_and_resuming_grows_linearly(toys, monkeypatch):
    from profiler_cli.commands.sweep import journal

    # On a clock that only saving and measuring move, the count of results written is exact.
    clock, written = [0.0], []

    def render(record):
        written.append(len(record.results))
        clock[0] += 1e-4 * len(record.results)
        return "{}"

    def measure(result):
        clock[0] += 1e-3

    monkeypatch.setattr(journal, "render_json", render)
    monkeypatch.setattr(journal, "monotonic", lambda: clock[0])
    text = f"models: model.onnx\ndevices: toy\nprocesses: 1\nseed: {list(range(500))}\nbatch: 1,4"
    set_toys(failing=[4])
    sweep(text, on_result=measure)
    set_toys()
    assert reused(sweep(text, on_result=measure)) == 500
    assert len(written) > 4
    assert sum(written) < 4 * 1000
    assert len(saved_points()) == 1500
