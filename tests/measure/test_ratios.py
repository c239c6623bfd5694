import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import DRIFTS, verdicts
from profiler_cli.core.intervals import paired, welch
from profiler_cli.measure.timing.sequential import InterimAnalyses, plan_gate, sample_until_settled

A, B = np.log([10.1, 10.4, 9.8, 10.9, 10.2]), np.log([11.0, 11.9, 10.7, 11.6, 11.5])


def test_the_intervals_are_scipys():
    expected = stats.ttest_rel(B, A).confidence_interval(0.99)
    assert paired(list(A), list(B), 0.99).interval == pytest.approx(np.exp(expected), 1e-5)
    expected = stats.ttest_ind(B[:3], A, equal_var=False).confidence_interval(0.95)
    assert welch(list(A), list(B[:3]), 0.95).interval == pytest.approx(np.exp(expected), 1e-5)
    assert paired(list(A), list(B), 0.95).value == pytest.approx(math.exp((B - A).mean()))


@pytest.mark.slow
@pytest.mark.parametrize("drift", DRIFTS)
def test_the_gate_under_drift_and_noise_in_30_pairs(drift):
    same, slower = (Counter(verdicts(ratio, drift, trials=1000)) for ratio in (1, 1.1))
    assert same["pass"] >= 950
    assert same["fail"] <= 10
    assert slower["fail"] >= 950


@pytest.mark.slow
def test_a_model_just_at_the_limit_is_seldom_failed():
    assert Counter(verdicts(1.05, "steady", trials=1000))["fail"] <= 25


def sampled(b_times, looks, time_is_up=lambda count: False):
    """Return the number of pairs that ran, and the ratio. A always takes 1."""
    logs = []

    def add_pair():
        logs.append(math.log(b_times[len(logs) % len(b_times)]))
        return paired([0] * len(logs), logs, looks.confidence)

    ratio = sample_until_settled(add_pair, looks, lambda: time_is_up(len(logs)))
    return len(logs), ratio


def test_a_gate_stops_at_the_first_look_that_decides():
    count, ratio = sampled([2], plan_gate(100, 0.05))
    assert (count, ratio.verdict(0.05)) == (4, "fail")


def test_noise_adds_pairs_until_time_is_up():
    count, ratio = sampled([0.5, 2], plan_gate(100, 0.05), lambda count: count >= 16)
    assert (count, ratio.verdict(0.05)) == (16, "inconclusive")


def test_a_target_adds_pairs_until_the_interval_is_that_narrow():
    count, _ = sampled([0.95, 1.05], InterimAnalyses(tuple(range(6, 999)), target_ci=0.02))
    logs = np.log([0.95, 1.05] * 50)
    margins = {n: stats.t.ppf(0.975, n - 1) * stats.sem(logs[:n]) for n in range(6, 100)}
    assert count == min(n for n, margin in margins.items() if margin <= 0.02)


def test_one_process_decides_nothing():
    assert sampled([9], plan_gate(1, 0.05))[1].verdict(0.05) == "inconclusive"
