"""How much slower B is than A, and when enough processes have run to tell."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import NamedTuple

from profiler_cli.core.record import Verdict
from profiler_cli.measure.timing.statistics import t_quantile

FIRST_LOOK = 6
_LOOKS = (FIRST_LOOK, 12, 20, 30, 46, 68, 100, 150, 220, 330, 500, 1000)
_ERROR_RATE = 0.05

#: The times of a stored record's processes, or a way to run a fresh one and get its time.
Side = Sequence[float] | Callable[[], float]


class Ratio(NamedTuple):
    """B's time over A's."""

    #: The geometric means of the two sides' times.
    a: float
    b: float
    value: float
    interval: tuple[float, float] | None

    def verdict(self, max_slowdown: float) -> Verdict:
        """Decide only when the whole interval lies on one side of the limit."""
        low, high = self.interval or (0, math.inf)
        limit = 1 + max_slowdown
        return "pass" if high <= limit else "fail" if low > limit else "inconclusive"


@dataclass(frozen=True, slots=True)
class InterimAnalyses:
    """When to look at the times. Each look is a chance of a false alarm, so they are few."""

    #: The processes that each fresh side has run, at each look.
    counts: tuple[int, ...]
    confidence: float
    max_slowdown: float | None


def plan_looks(most: int, max_slowdown: float | None, comparisons: int = 1) -> InterimAnalyses:
    """Share a gate's 5% of error evenly among all looks of all comparisons (Bonferroni)."""
    if max_slowdown is None:
        return InterimAnalyses((most,), 1 - _ERROR_RATE, None)
    counts = (*(count for count in _LOOKS if count < most), most)
    return InterimAnalyses(counts, 1 - _ERROR_RATE / (len(counts) * comparisons), max_slowdown)


def compare_times(
    a: Side, b: Side, looks: InterimAnalyses, time_is_up: Callable[[], bool] = lambda: False
) -> Ratio:
    """Run fresh processes in the order ABBA, so that a steady drift falls on both sides alike."""
    sides = (a, b)
    logs = [[] if callable(side) else list(map(math.log, side)) for side in sides]
    estimate = paired if callable(a) and callable(b) else welch
    for count in range(1, looks.counts[-1] + 1):
        for index in (0, 1) if count % 2 else (1, 0):
            if callable(run := sides[index]):
                logs[index].append(math.log(run()))
        # When time runs out, this look takes the place of the next one.
        if count % 2 == 0 and time_is_up():
            break
        if count in looks.counts and looks.max_slowdown is not None:
            ratio = estimate(logs[0], logs[1], looks.confidence)
            if ratio.verdict(looks.max_slowdown) != "inconclusive":
                break
    return estimate(logs[0], logs[1], looks.confidence)


def paired(a: Sequence[float], b: Sequence[float], confidence: float) -> Ratio:
    """Apply Student's t to the differences between neighbours' logarithms."""
    differences = [second - first for first, second in zip(a, b, strict=True)]
    if len(a) < 2:
        return _ratio(a, b, None)
    return _ratio(a, b, _margin(variance(differences) / len(a), len(a) - 1, confidence))


def welch(a: Sequence[float], b: Sequence[float], confidence: float) -> Ratio:
    """Apply Welch's t to two sets of logarithms, which may differ in size and in spread."""
    if min(len(a), len(b)) < 2:
        return _ratio(a, b, None)
    return _ratio(a, b, welch_margin(a, b, confidence))


def welch_margin(a: Sequence[float], b: Sequence[float], confidence: float) -> float:
    """Return half the width of the interval of the difference between two means."""
    shares = [(variance(side) / len(side), len(side) - 1) for side in (a, b)]
    total = sum(share for share, _ in shares)
    freedom = total**2 / sum(share**2 / own for share, own in shares) if total**2 else 1
    return _margin(total, freedom, confidence)


def _margin(mean_variance: float, freedom: float, confidence: float) -> float:
    return t_quantile((1 + confidence) / 2, freedom) * math.sqrt(mean_variance)


def _ratio(a: Sequence[float], b: Sequence[float], margin: float | None) -> Ratio:
    mean = fmean(b) - fmean(a)
    margin = margin and min(margin, 100)  # two wild processes must not overflow
    interval = None if margin is None else (math.exp(mean - margin), math.exp(mean + margin))
    return Ratio(math.exp(fmean(a)), math.exp(fmean(b)), math.exp(mean), interval)
