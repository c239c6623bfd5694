"""The timer, on a clock that only the inferences and sleeps move."""

import itertools
from pathlib import Path

from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.scenarios import LatencyScenario, TurnScenario
from runners.host.job import parse_job
from runners.host.timing import Timer


def timer_for(times_ms, scenario):
    now, starts, report, times = 0, [], RunReport(), iter(times_ms)

    def infer():
        nonlocal now
        starts.append(now / 1e6)
        now += round(next(times) * 1e6)

    def sleep(seconds):
        nonlocal now
        now += round(seconds * 1e9)

    def send(*words):
        report.read("@mprof " + " ".join(map(str, words)))

    flags = runner_flags(ModelWithInputs("litert", Path("m"), ()), scenario, str)
    timer = Timer(infer, parse_job(flags), send, lambda: now, sleep)
    timer.first()
    return timer, report, starts


def replay(times_ms, **settings):
    timer, report, starts = timer_for(times_ms, LatencyScenario(**settings))
    timer.measure()
    return report, starts


def replay_turns(times_ms, turns, **settings):
    """Return the report, and whether the runner had enough samples each time that it waited."""
    (timer, report, _), said = timer_for(times_ms, TurnScenario(**settings)), []
    timer.take_turns(lambda has_enough: said.append(has_enough) or len(said) <= turns)
    return report, said


def steady(ms, after=()):
    return itertools.chain(after, itertools.repeat(ms))


def test_a_fast_model_warms_up_for_half_a_second_and_is_timed_for_one():
    report, _ = replay(steady(1, after=[50]))
    assert (report.first_ns, report.warmup_runs, report.warmup_state) == (50e6, 505, "settled")
    assert report.samples_ns == [1e6] * 1000


def test_warm_up_outlasts_a_slow_start():
    report, _ = replay(steady(10, after=[100 * 0.95**i for i in range(45)]))
    assert set(report.samples_ns) == {10e6}


def test_warm_up_gives_up_after_8_seconds():
    report, starts = replay(itertools.cycle([50] * 3 + [100] * 3))
    assert report.warmup_state == "unsettled"
    assert 8000 <= starts[1 + report.warmup_runs] <= 8300


def test_a_slow_model_gets_20_runs_and_a_very_slow_one_is_capped():
    counts = [len(replay(steady(ms))[0].samples_ns) for ms in (200, 2000, 60_000)]
    assert counts == [20, 5, 3]


def test_given_counts_are_exact():
    report, starts = replay(steady(300), runs=7, warmup_runs=4)
    assert (report.warmup_runs, len(report.samples_ns), len(starts)) == (4, 7, 12)


def test_paced_inferences_start_on_the_beat_and_the_wait_is_not_timed():
    report, starts = replay([5, 5, 80, 5, 5], runs=4, warmup_runs=0, interval_s=0.033)
    assert starts == [0, 33, 66, 146, 179]
    assert report.samples_ns == [5e6, 80e6, 5e6, 5e6]


def test_each_turn_drops_its_first_inferences_and_times_20_ms():
    cold_then_warm = itertools.cycle([9, 4, 4, 4, 4, 4])
    report, said = replay_turns(
        itertools.chain([50], cold_then_warm), 3, warmup_runs=0, min_s=0.05, min_runs=1
    )
    assert (report.turn_sizes, set(report.samples_ns)) == ([5, 5, 5], {4e6})
    assert said == [False, False, True, True]


def test_a_slow_model_drops_one_inference_and_times_one():
    report, _ = replay_turns(itertools.cycle([300, 400]), 2, warmup_runs=0)
    assert report.samples_ns == [300e6] * 2


def test_an_exact_count_of_runs_is_spread_over_the_turns():
    report, said = replay_turns(steady(1), 3, runs=7, turn_runs=3)
    assert (report.turn_sizes, said) == ([3, 3, 1], [False, False, False, True])
