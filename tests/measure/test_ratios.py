import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import DRIFTS, verdicts
from profiler_cli.measure.timing.statistics import compare_times, paired, plan_looks, welch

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


def sides(order, a_times, b_times):
    def side(name, times):
        return lambda: (order.append(name), times[order.count(name) % len(times)])[1]

    return side("A", a_times), side("B", b_times)


def test_processes_take_turns_and_stop_at_the_first_look_that_decides():
    order = []
    ratio = compare_times(*sides(order, [1], [2]), plan_looks(100, 0.05))
    assert ("".join(order), ratio.verdict(0.05)) == ("ABBA" * 3, "fail")


def test_noise_adds_pairs_until_time_is_up():
    order = []
    noisy = sides(order, [1], [0.5, 2])
    ratio = compare_times(*noisy, plan_looks(100, 0.05), lambda: len(order) >= 30)
    assert (len(order), ratio.verdict(0.05)) == (32, "inconclusive")


def test_one_process_decides_nothing():
    assert compare_times([1.0], [9.0], plan_looks(1, 0.05)).verdict(0.05) == "inconclusive"
