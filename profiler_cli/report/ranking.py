"""Which results are best.

One beats another only where their 95% intervals separate, or, if they took turns, where the
interval of their ratio is clear of 1. Two emulated boards must also differ by more than the cycle
model's error.
"""

import math
from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

from profiler_cli.core import intervals
from profiler_cli.core.record import Paired, Result

#: A ranking makes many comparisons, so each is stricter than a single one would be.
PAIRED_CONFIDENCE = 0.99
#: A result that is this many times slower than another did not lose to the machine's drift.
MAX_DRIFT = 2.5
#: Two copies of one model can differ by this much in every process.
_MIN_DIFFERENCE = 0.01


class RankedValue(NamedTuple):
    """A value and its interval, signed so that lower is better."""

    value: float
    low: float
    high: float
    #: For a time that was taken in turns, its group, and its log in each set of processes.
    group: str | None = None
    logs: tuple[float, ...] = ()
    #: For an emulated time, the board, and the range of the real time over the emulated one.
    board: str | None = None
    model_error: tuple[float, float] = (1, 1)

    def ratio_of(self, other: "RankedValue") -> intervals.Ratio | None:
        """Return the other's time over this one's, if the two took turns."""
        if self.group is None or (self.group, len(self.logs)) != (other.group, len(other.logs)):
            return None
        return intervals.paired(self.logs, other.logs, PAIRED_CONFIDENCE)

    def beats(self, other: "RankedValue") -> bool:
        """Return whether this value is clearly better."""
        if self.board != other.board:
            return self.high * self.model_error[1] < other.low * other.model_error[0]
        if ratio := self.ratio_of(other):
            return ratio.verdict(_MIN_DIFFERENCE) == "fail"
        return self.value < other.value and self.high < other.low


def typical_ms(result: Result) -> float:
    """Return the median latency, or the mean where a result has no median."""
    assert result.latency
    return result.latency.median_ms or result.latency.mean_ms


def by_latency(result: Result) -> RankedValue:
    """Rank by the typical latency."""
    return _with_pairing(by_time(result, typical_ms(result)), result.paired, 1)


def by_throughput(result: Result) -> RankedValue:
    """Rank by the time of one item."""
    assert result.latency
    rate = result.latency.throughput_per_s
    alone = by_time(result, 1000 / rate if rate else result.latency.mean_ms)
    return _with_pairing(alone, result.paired, (result.target and result.target.batch) or 1)


def by_statistic(result: Result, value: float) -> RankedValue:
    """Rank by a mean or a percentile, moved by as much as the turns moved the median."""
    typical = typical_ms(result)
    return by_time(result, value * by_latency(result).value / typical if typical else value)


def _with_pairing(alone: RankedValue, paired: Paired | None, items: int) -> RankedValue:
    """Take the time from the turns. Against other results, the interval covers both times."""
    if paired is None:
        return alone
    times = [paired.group_ms * ratio / items for ratio in paired.ratios]
    value, logs = geometric_mean(times), tuple(map(math.log, times))
    low, high = min(alone.low, value), max(alone.high, value)
    return alone._replace(value=value, low=low, high=high, group=paired.group, logs=logs)


def by_value(value: float, is_maximised: bool, interval: tuple[float, float] | None) -> RankedValue:
    """Rank by any other metric."""
    low, high = interval or (value, value)
    return RankedValue(-value, -high, -low) if is_maximised else RankedValue(value, low, high)


def own_interval(result: Result, metric: str) -> tuple[float, float] | None:
    """Return the 95% interval of a generation's time or rate, or of a real-time factor."""
    generation, latency = result.generation, result.latency
    if metric == "rtf" and latency:
        return latency.real_time_factor_ci95
    if generation is None:
        return None
    return {
        "ttft": generation.ttft_ci95_ms,
        "prefill": generation.prefill_ci95_tokens_per_s,
        "decode": generation.decode_ci95_tokens_per_s,
    }.get(metric)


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
    ranked = RankedValue(value, value, value)
    if interval and mean_ms:
        ranked = RankedValue(value, value * interval[0] / mean_ms, value * interval[1] / mean_ms)
    if (real_ms := result.latency.range_ms) and result.target and mean_ms:
        model_error = real_ms[0] / mean_ms, real_ms[1] / mean_ms
        return ranked._replace(board=result.target.device, model_error=model_error)
    return ranked
