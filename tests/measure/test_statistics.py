import numpy as np
import pytest
from scipy import stats

from profiler_cli.commands.pipeline.request import process_count
from profiler_cli.core.intervals import t_quantile
from profiler_cli.core.record import Method
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.run import latency_scenarios
from profiler_cli.measure.timing.statistics import summarise


def latency(*processes_ms, batch=1):
    reports = [RunReport(samples_ns=[round(ms * 1e6) for ms in each]) for each in processes_ms]
    return summarise(list(map(Process, reports)), "measured", batch)


@pytest.mark.slow
def test_the_interval_covers_the_true_mean_in_95_percent_of_trials():
    """Processes differ by 3%, and in each the noise is skewed, has spikes and drifts."""
    rng, trials, count = np.random.default_rng(0), 2000, 100
    true_mean = 10 + 0.5 + 0.01 * 5
    covered = covered_by_pooling = 0
    for _ in range(trials):
        offsets = rng.normal(0, 0.3, (5, 1))
        drift = rng.normal(0, 0.02, (5, count)).cumsum(axis=1)
        spikes = 5 * (rng.random((5, count)) < 0.01)
        found = latency(*(10 + offsets + drift + rng.exponential(0.5, (5, count)) + spikes))
        covered += found.ci95_ms[0] <= true_mean <= found.ci95_ms[1]
        covered_by_pooling += abs(found.mean_ms - true_mean) <= 1.96 * found.std_ms / 500**0.5
    print(f"coverage: {covered / trials:.1%}; by pooling: {covered_by_pooling / trials:.1%}")
    assert 0.93 <= covered / trials <= 0.97
    assert covered_by_pooling / trials < 0.5


@pytest.mark.parametrize("freedom", [1, 2, 4, 9, 29, 9999])
def test_t_quantiles_agree_with_scipy(freedom):
    assert t_quantile(0.975, freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-6)


def test_figures_are_over_all_samples_and_the_interval_over_process_means():
    found = latency([1, 2, 3], [4, 5, 6, 7], batch=2)
    assert (found.mean_ms, found.median_ms, found.throughput_per_s) == (4, 4, 500)
    assert found.std_ms == pytest.approx((28 / 6) ** 0.5)
    assert found.p90_ms == pytest.approx(6.4)
    assert found.ci95_ms == pytest.approx((3.75 - 12.7062 * 1.75, 3.75 + 12.7062 * 1.75), abs=1e-3)
    assert [(p.count, p.mean_ms) for p in found.processes] == [(3, 2), (4, 5.5)]


def test_what_too_few_samples_cannot_tell_is_null():
    assert (latency([1]).std_ms, latency([1, 2]).ci95_ms) == (None, None)
    assert (latency([1] * 999).p99_ms, latency([1] * 1000).p99_ms) == (None, 1)


def test_an_outlier_is_flagged_and_kept():
    found = latency([1] * 99 + [101])
    assert (found.outliers, found.noisy, found.mean_ms, found.max_ms) == (1, True, 2, 101)
    assert not latency([1, 1.01], [1.01, 1]).noisy


@pytest.mark.parametrize(
    ("runs", "wanted", "expected"),
    [
        (None, None, [None] * 5),
        (1, None, [1]),
        (9, None, [5, 4]),
        (102, None, [21, 21, 20, 20, 20]),
        (2, 5, [1, 1]),
    ],
)
def test_runs_are_shared_out_exactly(runs, wanted, expected):
    method = Method(process_count(runs, None, wanted), runs)
    assert [schedule.runs for schedule in latency_scenarios(method, threads=1)] == expected
