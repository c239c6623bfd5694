"""The timer, on a clock that only the inferences and sleeps move."""

import itertools
from pathlib import Path

from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.scenarios import LatencyScenario
from runners.host.job import parse_job
from runners.host.timing import Timer


def replay(times_ms, **settings):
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

    flags = runner_flags(ModelWithInputs("litert", Path("m"), ()), LatencyScenario(**settings), str)
    timer = Timer(infer, parse_job(flags), send, lambda: now, sleep)
    timer.first()
    timer.measure()
    return report, starts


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
