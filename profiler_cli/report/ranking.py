"""Which results are best. One beats another only where their 95% intervals separate."""

from collections.abc import Mapping
from typing import NamedTuple

from profiler_cli.core.record import Result


class RankedValue(NamedTuple):
    """A value and its interval, signed so that lower is better."""

    value: float
    low: float
    high: float

    def beats(self, other: "RankedValue") -> bool:
        """Return whether this value is better, and its interval is clear of the other's."""
        return self.value < other.value and self.high < other.low


def typical_ms(result: Result) -> float:
    """Return the median latency, or the mean where a result has no median."""
    assert result.latency
    return result.latency.median_ms or result.latency.mean_ms


def by_latency(result: Result) -> RankedValue:
    """Rank by the typical latency."""
    return by_time(result, typical_ms(result))


def by_throughput(result: Result) -> RankedValue:
    """Rank by the time of one item."""
    assert result.latency
    rate = result.latency.throughput_per_s
    return by_time(result, 1000 / rate if rate else result.latency.mean_ms)


def by_value(value: float, is_maximised: bool, interval: tuple[float, float] | None) -> RankedValue:
    """Rank by any other metric."""
    low, high = interval or (value, value)
    return RankedValue(-value, -high, -low) if is_maximised else RankedValue(value, low, high)


def leaders(standings: Mapping[int, RankedValue]) -> list[int]:
    """Return the key of the best value, and then the keys of those that tie with it."""
    order = sorted(standings, key=lambda key: standings[key].value)
    return [key for key in order if not standings[order[0]].beats(standings[key])]


def pareto_front(standings: Mapping[int, tuple[RankedValue, RankedValue]]) -> list[int]:
    """Return the keys that no other beats, in the order of the first metric.

    To beat another, a result must be no worse on both metrics, and clearly better on one.
    """
    front: list[int] = []
    for key in sorted(standings, key=lambda key: [side.value for side in standings[key]]):
        first, second = standings[key]
        rivals = (standings[rival] for rival in front if standings[rival][1].value <= second.value)
        if not any(a.beats(first) or b.beats(second) for a, b in rivals):
            front.append(key)
    return front


def by_time(result: Result, value: float) -> RankedValue:
    """Rank by one of a result's times, with the mean's interval scaled to that time."""
    assert result.latency
    mean_ms, estimate = result.latency.mean_ms, result.estimate
    interval = (estimate.low_ms, estimate.high_ms) if estimate else result.latency.ci95_ms
    if not (interval and mean_ms):
        return RankedValue(value, value, value)
    return RankedValue(value, value * interval[0] / mean_ms, value * interval[1] / mean_ms)
