"""The statistics of timings: the `latency` section, and the sequential A/B test of `compare`.

No sample is ever dropped.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, stdev, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.record import Latency, ProcessSummary, Source, Verdict
from profiler_cli.devices.protocol import Summary
from profiler_cli.measure.timing.executor import Process

_MIN_SAMPLES_FOR_P99 = 1000
_NOISY_INTERVAL = 0.05
_NOISY_DEVIATION = 0.20
_Samples = NDArray[np.float64]
FIRST_LOOK = 6
_LOOKS = (FIRST_LOOK, 12, 20, 30, 46, 68, 100, 150, 220, 330, 500, 1000)
_ERROR_RATE = 0.05
#: The times of a stored record's processes, or a way to run a fresh one and get its time.
Side = Sequence[float] | Callable[[], float]


def summarise(processes: Sequence[Process], source: Source, batch: int | None) -> Latency:
    """Pool several processes. Percentiles are unknown if a process sent no samples."""
    by_process = [np.array(process.report.samples_ns) / 1e6 for process in processes]
    timings = [
        process.report.summary or _summarise_samples(samples)
        for process, samples in zip(processes, by_process, strict=True)
    ]
    summaries = tuple(map(_describe, processes, timings))
    mean, deviation = pool(summaries)
    interval = interval_95([item.mean_ms for item in summaries])
    wide = interval is not None and (interval[1] - interval[0]) / 2 > _NOISY_INTERVAL * mean
    throttled = [item.throttled for item in summaries if item.throttled is not None]
    latency = Latency(
        source=source,
        mean_ms=mean,
        std_ms=deviation,
        median_ms=None,
        p90_ms=None,
        min_ms=_over_all(min, [item.min_ms for item in timings]),
        max_ms=_over_all(max, [item.max_ms for item in timings]),
        ci95_ms=interval,
        load_ms=_over_all(median, [item.load_ms for item in summaries]),
        first_ms=_over_all(median, [item.first_ms for item in summaries]),
        throughput_per_s=batch * 1000 / mean if mean and batch else None,
        noisy=wide or (deviation or 0) > _NOISY_DEVIATION * mean,
        samples_ms=None,
        processes=summaries,
        throttled=any(throttled) if throttled else None,
        flaws=tuple(dict.fromkeys(flaw for item in processes for flaw in item.report.flaws)),
    )
    return _with_samples(latency, by_process) if all(map(len, by_process)) else latency


def _summarise_samples(samples: _Samples) -> Summary:
    deviation = float(samples.std(ddof=1)) if len(samples) > 1 else None
    spread = map(float, (np.median(samples), samples.min(), samples.max()))
    return Summary(len(samples), float(samples.mean()), deviation, *spread)


def _describe(process: Process, timings: Summary) -> ProcessSummary:
    return ProcessSummary(
        count=timings.count,
        mean_ms=timings.mean_ms,
        std_ms=timings.std_ms,
        median_ms=timings.median_ms,
        load_ms=_milliseconds(process.report.load_ns),
        first_ms=_milliseconds(process.report.first_ns),
        warmup_runs=process.report.warmup_runs,
        started_s=process.started_s,
        before=process.before,
        after=process.after,
        throttled=process.throttled,
        retries=process.retries,
    )


def _with_samples(latency: Latency, by_process: Sequence[_Samples]) -> Latency:
    pooled = np.concatenate(by_process)
    low, middle, high, p90, p99 = np.percentile(pooled, [25, 50, 75, 90, 99]).tolist()
    return replace(
        latency,
        median_ms=middle,
        p90_ms=p90,
        p99_ms=p99 if len(pooled) >= _MIN_SAMPLES_FOR_P99 else None,
        # Tukey's far fence, and a tenth over the median so that a very steady run has none.
        outliers=int((pooled > max(high + 3 * (high - low), 1.1 * middle)).sum()),
        samples_ms=tuple(tuple(samples.tolist()) for samples in by_process),
    )


def pool(processes: Sequence[ProcessSummary]) -> tuple[float, float | None]:
    """Return the mean and standard deviation of all samples, from the processes' summaries."""
    weighted = [(process.count or 1, process) for process in processes]
    count = sum(n for n, _ in weighted)
    mean = math.fsum(n * process.mean_ms for n, process in weighted) / count
    if count == 1 or any(p.std_ms is None and p.count != 1 for p in processes):
        return mean, None
    squares = ((n - 1) * (p.std_ms or 0) ** 2 + n * (p.mean_ms - mean) ** 2 for n, p in weighted)
    return mean, math.sqrt(math.fsum(squares) / (count - 1))


def interval_95(means: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's interval over process means: samples in one process are not independent."""
    if len(means) < 2:
        return None
    margin = t_quantile(0.975, len(means) - 1) * stdev(means) / math.sqrt(len(means))
    return fmean(means) - margin, fmean(means) + margin


def t_quantile(probability: float, dof: float) -> float:
    """Return an upper quantile of Student's t, which is not worth a dependency on SciPy.

    With t = sqrt(freedom) * tan(a), the density of a is proportional to cos(a) ** (freedom - 1).
    """
    angles = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(dof)), 20_001)
    density = np.cos(angles) ** (dof - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    angle = np.interp(2 * probability - 1, mass / mass[-1], angles)
    return math.sqrt(dof) * math.tan(angle)


def _milliseconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / 1e6


def _over_all(
    combine: Callable[[list[float]], float], values: Sequence[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if len(known) == len(values) else None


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
    """When to test the times. Each look is a chance of a false alarm, so there are few."""

    #: The processes that each fresh side has run, at each look.
    counts: tuple[int, ...]
    confidence: float
    max_slowdown: float | None


def plan_looks(max_count: int, max_slowdown: float | None, comparisons: int = 1) -> InterimAnalyses:
    """Divide a gate's 5% error rate evenly among all looks of all comparisons (Bonferroni)."""
    if max_slowdown is None:
        return InterimAnalyses((max_count,), 1 - _ERROR_RATE, None)
    counts = (*(count for count in _LOOKS if count < max_count), max_count)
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
