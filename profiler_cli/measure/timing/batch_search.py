"""Choose the next batch size to try, in the search for the largest that fits in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.core.record import BatchTrial, Method
from profiler_cli.devices.driver import Device

MAX_BATCH = 65_536
_DEFAULT_FRACTION = 0.5
_MAX_FRACTION = 0.9
_PRECISION = 0.02
_TRIAL_S = 0.3


def memory_limit(device: Device, wanted_bytes: int | None) -> int | None:
    """Allow a runner half of the free memory, or the user's limit up to 90% of it."""
    free = device.free_memory_bytes()
    if free is None:
        return wanted_bytes
    return int(min(wanted_bytes or _DEFAULT_FRACTION * free, _MAX_FRACTION * free))


def batches_that_fit(trials: Sequence[BatchTrial]) -> list[BatchTrial]:
    """Return the trials below the smallest batch that has ever failed, smallest first."""
    high = min((trial.batch for trial in trials if trial.status != "ok"), default=math.inf)
    return sorted((trial for trial in trials if trial.batch < high), key=lambda trial: trial.batch)


def next_batch(trials: Sequence[BatchTrial], limit_bytes: int) -> int | None:
    """Return the next batch: at most double, and within the projected memory. None means stop."""
    good = batches_that_fit(trials)
    if not good:
        return None if trials else 1
    low = good[-1].batch
    high = min((trial.batch for trial in trials if trial.status != "ok"), default=None)
    step = max(1, int(low * _PRECISION))
    if low >= MAX_BATCH or (high and high - low <= step):
        return None
    expected = _batch_at_limit(good, limit_bytes)
    if high is None:
        return min(max(expected or 2 * low, low + step), 2 * low, MAX_BATCH)
    return expected if expected and low + step <= expected <= high - step else (low + high) // 2


def trial_method(method: Method, trials: Sequence[BatchTrial], batch: int) -> Method:
    """Plan one short process. It runs at least two inferences, since the second may use more."""
    rates = [trial.throughput_per_s for trial in trials if trial.throughput_per_s]
    runs = min(int(_TRIAL_S * rates[-1] / batch), 1000) if rates else 1
    short = replace(
        method,
        processes=1,
        target_ci=None,
        interval_ms=None,
        duration_s=None,
        per_op=False,
        energy=False,
    )
    return replace(short, runs=max(runs, 1), warmup=runs // 3)


def _batch_at_limit(good: Sequence[BatchTrial], limit_bytes: int) -> int | None:
    if len(good) < 2 or not (good[-2].peak_rss_bytes and good[-1].peak_rss_bytes):
        return None
    growth_bytes = good[-1].peak_rss_bytes - good[-2].peak_rss_bytes
    item_bytes = growth_bytes / (good[-1].batch - good[-2].batch)
    spare_bytes = limit_bytes - good[-1].peak_rss_bytes
    return good[-1].batch + int(spare_bytes / item_bytes) if item_bytes > 0 else None
