"""Which results are best. One beats another only where their 95% intervals separate."""

from collections.abc import Mapping
from typing import NamedTuple

from profiler_cli.core.record import Result


class Standing(NamedTuple):
    """A value and its interval, signed so that lower is better."""

    value: float
    low: float
    high: float

    def beats(self, other: "Standing") -> bool:
        """Tell whether it is clearly the better."""
        return self.value < other.value and self.high < other.low


def by_latency(result: Result) -> Standing:
    """Rank by the median, or by the mean where there is none."""
    assert result.latency
    typical_ms = result.latency.median_ms or result.latency.mean_ms
    return by_time(result, typical_ms)


def by_throughput(result: Result) -> Standing:
    """Rank by the time of one item."""
    assert result.latency
    rate = result.latency.throughput_per_s
    return by_time(result, 1000 / rate if rate else result.latency.mean_ms)


def by_value(value: float, is_maximised: bool, interval: tuple[float, float] | None) -> Standing:
    """Rank by any other metric."""
    low, high = interval or (value, value)
    return Standing(-value, -high, -low) if is_maximised else Standing(value, low, high)


def leaders(standings: Mapping[int, Standing]) -> list[int]:
    """Return the best, and after it those that it does not clearly beat."""
    order = sorted(standings, key=lambda key: standings[key].value)
    return [key for key in order if not standings[order[0]].beats(standings[key])]


def pareto_front(standings: Mapping[int, tuple[Standing, Standing]]) -> list[int]:
    """Return, in the order of the first metric, all that no other beats.

    To beat one takes being no worse on both metrics, and clearly better on one.
    """
    front: list[int] = []
    for key in sorted(standings, key=lambda key: [each.value for each in standings[key]]):
        first, second = standings[key]
        rivals = (standings[each] for each in front if standings[each][1].value <= second.value)
        if not any(a.beats(first) or b.beats(second) for a, b in rivals):
            front.append(key)
    return front


def by_time(result: Result, value: float) -> Standing:
    """Rank by one of a result's times. Its interval is the mean's, in proportion."""
    assert result.latency
    mean_ms, estimate = result.latency.mean_ms, result.estimate
    interval = (estimate.low_ms, estimate.high_ms) if estimate else result.latency.ci95_ms
    if not (interval and mean_ms):
        return Standing(value, value, value)
    return Standing(value, value * interval[0] / mean_ms, value * interval[1] / mean_ms)
