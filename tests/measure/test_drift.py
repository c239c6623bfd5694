"""Timings on a machine whose speed changes from one process to the next."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import profiler_cli
from profiler_cli.measure.timing.statistics import processes_needed
from tests.support.command import mprof, refusal, results, validated
from tests.support.onnx_models import tiny
from tests.support.toy import set_toys, toy_processes

#: Of two models with five processes each, the second has the machine at twice the speed.
SPEEDS = [2] * 5 + [1] * 5


@pytest.fixture(autouse=True)
def _models(toys):
    for name in "abc":
        tiny(f"{name}.onnx")


def drifting(**state):
    set_toys(**{"ms": {"a": 10, "b": 11, "c": 10}, "speeds": SPEEDS} | state)


def gate(b, **options):
    return profiler_cli.compare("a.onnx", b, device="drifting", max_slowdown=0.05, **options)


def words(*arguments, code=0):
    return " ".join(mprof(*arguments, code=code).stdout.split())


@pytest.mark.parametrize(
    ("b", "ratio", "verdict"), [("b.onnx", 1.1, "fail"), ("c.onnx", 1, "pass")]
)
def test_turns_cancel_the_drift_and_a_stall(b, ratio, verdict):
    drifting()
    (comparison,) = gate(b).comparisons
    latency = comparison.latency
    assert (latency.in_turns, comparison.gate.verdict) == (True, verdict)
    assert (latency.ratio, latency.b_ms / latency.a_ms) == pytest.approx((ratio, ratio))


@pytest.mark.parametrize(
    ("state", "options", "reason"),
    [
        ({"takes_turns": False}, {}, "drifting cannot pause"),
        ({"free_bytes": 2000}, {}, "together they need 1.95 KiB"),
        ({"fails_in_turns": {"b": ["out_of_memory", 1]}}, {}, "It broke."),
        ({"fails_in_turns": {"b": ["failed", None]}}, {}, "It broke."),
        ({}, {"interleave": False}, "--no-interleave"),
        ({}, {"interval_ms": 33}, "--interval"),
    ],
)
def test_where_turns_are_impossible_whole_processes_alternate_and_a_warning_says_why(
    state, options, reason
):
    drifting(speeds=[1], **state)
    (comparison,) = gate("b.onnx", **options).comparisons
    assert (comparison.latency.in_turns, comparison.gate.verdict) == (False, "fail")
    assert reason in comparison.warnings[0]
    assert "abbaabba" in "".join(name for (name,) in toy_processes())


def test_a_crash_in_a_turn_is_that_models_failure_and_the_others_go_on():
    drifting(fails_in_turns={"b": ["failed", 1]})
    a, b, c = results("profile", "a.onnx", "b.onnx", "c.onnx", "--device", "drifting", code=3)
    assert (b["status"], b["error"]) == ("failed", "It broke.")
    assert [len(result["paired"]["ratios"]) for result in (a, c)] == [5, 5]
    assert gate("b.onnx").comparisons[0].gate is None


def test_profile_ranks_by_the_turns_where_whole_processes_mislead():
    drifting()
    command = "profile", "a.onnx", "b.onnx", "--device", "drifting"
    a, b = results(*command, "--no-interleave")
    assert (a["latency"]["median_ms"], b["latency"]["median_ms"]) == (20, 11)
    a, b = results(*command)
    assert a["latency"]["median_ms"] < b["latency"]["median_ms"]
    assert re.search(r"1.000 - fastest b.onnx .* 1.100 1.100 to 1.100 slower", words(*command))


def test_results_keep_their_order_when_devices_finish_in_another():
    drifting()
    found = results("profile", "a.onnx", "b.onnx", "--device", "drifting,toy", "--label", "=v1")
    assert [(r["model"]["path"][0], r["target"]["device"], r["label"]) for r in found] == [
        (model, device, "=v1") for model in "ab" for device in ("drifting", "toy")
    ]
    assert ["paired" in result for result in found] == [True, False, True, False]
    assert "took no turns" in found[1]["warnings"][0]


def test_an_interrupt_keeps_the_finished_processes_and_passes_no_budget():
    drifting()
    kept = []

    def interrupt(progress):
        if progress.fraction >= 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        profiler_cli.profile(
            ["a.onnx", "b.onnx"],
            device="drifting",
            budgets="latency=1s",
            on_progress=interrupt,
            on_result=kept.append,
        )
    assert [(r.method.processes, r.warnings[0], r.budgets[0].passed) for r in kept] == [
        (2, "Interrupted after 2 of 5 processes.", False)
    ] * 2


def swept(models, more="", goal="latency"):
    Path("sweep.yaml").write_text(f"models: [{models}]\ndevices: drifting\ngoal: {goal}\n{more}")
    text = words("sweep", "sweep.yaml", "-o", "out")
    return validated(Path("out/results.json").read_text()), text


@pytest.mark.parametrize("speeds", [SPEEDS, SPEEDS[::-1]])
def test_a_sweep_names_the_point_that_wins_in_turns(speeds):
    drifting(speeds=speeds)
    record, text = swept("a.onnx, b.onnx")
    (ranking,) = record["sweep"]["rankings"]
    assert ranking["lowest_latency"] == ranking["best_on_goal"] == ranking["pareto"] == [0]
    assert ranking["highest_throughput"] == [0]
    assert "took no turns" not in text


@pytest.mark.parametrize("goal", ["latency.mean", "latency.p90", "throughput"])
@pytest.mark.parametrize("speeds", [SPEEDS, SPEEDS[::-1]])
def test_every_goal_on_speed_follows_the_turns(speeds, goal):
    drifting(speeds=speeds)
    assert swept("a.onnx, b.onnx", goal=goal)[0]["sweep"]["chosen"] == 0


def test_a_point_that_was_not_timed_again_does_not_win_because_the_machine_slowed_down():
    drifting(
        ms=dict(zip("abcde", (10, 11, 12, 13, 15), strict=True)), speeds=[1] * 25, turn_speed=2
    )
    record, _ = swept(", ".join(str(tiny(f"{name}.onnx")) for name in "abcde"))
    assert ["paired" in result for result in record["results"]] == [True] * 4 + [False]
    assert record["sweep"]["rankings"][0]["lowest_latency"] == [0]


def test_a_model_that_the_device_rejects_fails_alone():
    drifting(rejects="b")
    found = results("profile", "a.onnx", "b.onnx", "c.onnx", "--device", "drifting", code=3)
    assert [result["status"] for result in found] == ["ok", "failed", "ok"]


def test_a_sweep_reports_equal_points_as_a_tie_whatever_their_own_times_say():
    drifting()
    record, text = swept("a.onnx, c.onnx")
    assert sorted(r["latency"]["median_ms"] for r in record["results"]) == [10, 20]
    assert sorted(record["sweep"]["rankings"][0]["lowest_latency"]) == [0, 1]
    assert "a tie of 2" in text


@pytest.mark.parametrize("speeds", [SPEEDS, SPEEDS[::-1]])
def test_leaders_that_cannot_be_paused_alternate_as_whole_processes(speeds):
    drifting(speeds=speeds + [1] * 10, takes_turns=False)
    (ranking,) = swept("a.onnx, b.onnx")[0]["sweep"]["rankings"]
    assert ranking["lowest_latency"] == ranking["best_on_goal"] == [0]


def test_leaders_whose_whole_processes_drift_are_a_tie():
    drifting(takes_turns=False)
    assert sorted(swept("a.onnx, c.onnx")[0]["sweep"]["rankings"][0]["best_on_goal"]) == [0, 1]


@pytest.mark.parametrize("speeds", [SPEEDS, SPEEDS[::-1]])
def test_a_goal_with_an_interval_of_its_own_follows_the_turns_too(speeds):
    drifting(speeds=speeds)
    assert swept("a.onnx, b.onnx", "audio: 32ms", goal="rtf")[0]["sweep"]["chosen"] == 0


def test_a_sweep_says_when_its_leaders_took_no_turns():
    drifting()
    assert "took no turns" in swept("a.onnx, b.onnx", "interleave: no")[1]


def margin(means, count):
    return stats.t.ppf(0.975, count - 1) * np.std(means, ddof=1) / count**0.5 / np.mean(means)


def test_a_noisy_result_says_how_many_processes_would_do():
    speeds = [1, 1.2, 0.9, 1.3, 1.1]
    drifting(speeds=speeds)
    (result,) = results("profile", "a.onnx", "--device", "drifting")
    count = next(n for n in range(2, 999) if margin(speeds, n) <= 0.05)
    assert processes_needed(speeds, 0.05) == count
    assert f"try --processes {count}." in result["warnings"][0]


def test_a_target_adds_processes_until_it_is_met():
    speeds = [1, 1.1] * 50
    drifting(speeds=speeds)
    (result,) = results(
        "profile", "a.onnx", "--device", "drifting", "--target-ci", "2%", "--runs", 100
    )
    count = next(n for n in range(5, 100) if margin(speeds[:n], n) <= 0.02)
    assert (result["method"]["processes"], result["method"]["runs"]) == (count, 20 * count)
    assert result["warnings"] == []


def test_a_target_gives_up_when_time_is_up():
    drifting(speeds=[1, 2])
    flags = "--target-ci", "0.01%", "--time-limit", "1ms", "-o", "out.json"
    command = "profile", "a.onnx", "--device", "drifting", *flags
    assert "misses --target-ci" in mprof(*command, code=4).stderr
    assert json.loads(Path("out.json").read_text())["results"][0]["method"]["processes"] == 5
    assert "misses --target-ci" in mprof(*command, "--processes", 1, code=4).stderr


@pytest.mark.parametrize(("speeds", "code"), [([1], 0), ([1, 2, 3], 4)])
def test_a_comparison_that_misses_its_target_is_inconclusive(speeds, code):
    drifting(speeds=speeds, takes_turns=False)
    flags = "--device", "drifting", "--target-ci", "1%", "--time-limit", "1ms"
    mprof("compare", "a.onnx", "b.onnx", *flags, code=code)


@pytest.mark.parametrize(
    "flags",
    ["--target-ci 2", "--target-ci 2% --duration 1m", "--time-limit 1m", "--target-ci 100%"],
)
def test_a_target_that_cannot_be_meant_is_rejected(flags):
    assert "--target-ci" in refusal("profile", "a.onnx", *flags.split())


def test_a_quick_look_takes_no_turns():
    drifting()
    results("profile", "a.onnx", "b.onnx", "--device", "drifting", "--runs", 7)
    assert toy_processes() == [("a",), ("b",)]
