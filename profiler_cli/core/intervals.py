"""Confidence intervals by Student's t: of a mean, and of the ratio of two times."""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

from profiler_cli.core.record import Verdict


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

    @property
    def margin(self) -> float:
        """Half the width of the interval, as a fraction of the ratio."""
        low, high = self.interval or (0, math.inf)
        return (high - low) / 2 / self.value


@functools.lru_cache(maxsize=256)
def t_quantile(probability: float, dof: float) -> float:
    """Return an upper quantile of Student's t, which is not worth a dependency on SciPy.

    With t = sqrt(freedom) * tan(a), the density of a is proportional to cos(a) ** (freedom - 1).
    """
    import numpy as np  # reports use this module, and most need no NumPy

    angles = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(dof)), 20_001)
    density = np.cos(angles) ** (dof - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    angle = np.interp(2 * probability - 1, mass / mass[-1], angles)
    return math.sqrt(dof) * math.tan(angle)


def paired(a: Sequence[float], b: Sequence[float], confidence: float) -> Ratio:
    """Apply Student's paired t to the log times of processes that ran next to each other."""
    differences = [second - first for first, second in zip(a, b, strict=True)]
    if len(a) < 2:
        return _ratio(a, b, None)
    return _ratio(a, b, _margin(variance(differences) / len(a), len(a) - 1, confidence))


def welch(a: Sequence[float], b: Sequence[float], confidence: float) -> Ratio:
    """Apply Welch's t to two sets of log times, which may differ in size and in variance."""
    if min(len(a), len(b)) < 2:
        return _ratio(a, b, None)
    return _ratio(a, b, welch_margin(a, b, confidence))


def welch_margin(a: Sequence[float], b: Sequence[float], confidence: float) -> float:
    """Return half the width of the interval of the difference between two means."""
    terms = [(variance(side) / len(side), len(side) - 1) for side in (a, b)]
    total = sum(term for term, _ in terms)
    dof = total**2 / sum(term**2 / side_dof for term, side_dof in terms) if total**2 else 1
    return _margin(total, dof, confidence)


def _margin(mean_variance: float, dof: float, confidence: float) -> float:
    return t_quantile((1 + confidence) / 2, dof) * math.sqrt(mean_variance)


def _ratio(a: Sequence[float], b: Sequence[float], margin: float | None) -> Ratio:
    mean = fmean(b) - fmean(a)
    margin = margin and min(margin, 100)  # two wild processes must not overflow
    interval = None if margin is None else (math.exp(mean - margin), math.exp(mean + margin))
    return Ratio(math.exp(fmean(a)), math.exp(fmean(b)), math.exp(mean), interval)
