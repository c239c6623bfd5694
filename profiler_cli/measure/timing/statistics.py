"""The statistics of timings, which are the `latency` section. No sample is ever dropped."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median, stdev

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.intervals import t_quantile
from profiler_cli.core.record import Latency, ProcessSummary, Source
from profiler_cli.core.units import MAX_PROCESSES
from profiler_cli.devices.protocol import Summary
from profiler_cli.measure.timing.executor import Process

_MIN_SAMPLES_FOR_P99 = 1000
NOISY_INTERVAL = 0.05
_NOISY_DEVIATION = 0.20
_Samples = NDArray[np.float64]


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
    wide = interval is not None and (interval[1] - interval[0]) / 2 > NOISY_INTERVAL * mean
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


def relative_margin(means: Sequence[float], count: int | None = None) -> float:
    """Return half the 95% interval over the mean, or what `count` such processes would give."""
    if len(means) < 2:
        return math.inf
    count = count or len(means)
    return t_quantile(0.975, count - 1) * stdev(means) / math.sqrt(count) / (fmean(means) or 1)


def processes_needed(means: Sequence[float], margin: float) -> int:
    """Return the fewest processes, scattered like these, whose interval is within a margin."""
    counts = range(2, MAX_PROCESSES)
    return 2 + bisect_left(counts, True, key=lambda n: relative_margin(means, n) <= margin)


def _milliseconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / 1e6


def _over_all(
    combine: Callable[[list[float]], float], values: Sequence[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if len(known) == len(values) else None
