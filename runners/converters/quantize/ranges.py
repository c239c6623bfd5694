"""Choose a tensor's range from the values that calibration sees, in a fixed amount of memory."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..job import Array, Job

#: A channel with a peak this many times the median channel's leaves that one 4 of its 8 bits.
OUTLIER_RATIO = 16
#: No trained activation comes near this. Masks use 1e9, the lowest float, or infinity.
MAX_MAGNITUDE = 1e9
_BINS, _LEVELS = 2048, 256
_PERCENTILE = 99.99


class Range(NamedTuple):
    """What calibration found of one tensor."""

    low: float
    high: float
    #: The highest peak of a channel, over the median channel's.
    outlier_ratio: float = 1.0
    #: Each channel's mean.
    means: Sequence[float] = ()


def write_ranges(folder: str, method: str, ranges: dict[str, Range]) -> None:
    """Save one method's ranges, by their tensors' names."""
    Path(folder, f"{method}.json").write_text(json.dumps(ranges))


def read_ranges(job: Job) -> dict[str, Range]:
    """Load the ranges of a job's method. A job with no calibration has none."""
    text = Path(job.ranges, f"{job.method}.json").read_text() if job.ranges else "{}"
    return {name: Range(*row) for name, row in json.loads(text).items()}


class Extremes:
    """The least and the greatest value of a tensor, and the peak and the mean of each channel."""

    def __init__(self) -> None:
        self.low, self.high = np.inf, -np.inf
        self._peaks, self._sums, self._count = np.zeros(1), np.zeros(1), 0

    def add(self, values: Array, channel_axis: int) -> None:
        """Take in the tensor of one inference."""
        others = tuple(axis for axis in range(values.ndim) if axis != channel_axis)
        lows, highs = np.atleast_1d(values.min(others), values.max(others))
        self.low = float(np.minimum(self.low, lows.min()))
        self.high = float(np.maximum(self.high, highs.max()))
        peaks = np.maximum(-lows, highs)
        is_alike = len(self._peaks) in (1, len(peaks))
        self._peaks = np.maximum(self._peaks, peaks) if is_alike else peaks
        self._sums = (self._sums if is_alike else 0) + np.atleast_1d(values.mean(others))
        self._count += 1

    def range(self) -> Range:
        """Return the range that clips nothing."""
        return Range(self.low, self.high, self.outlier()[1], (self._sums / self._count).tolist())

    def outlier(self) -> tuple[int, float]:
        """Return the channel with the highest peak, and that peak over the live ones' median."""
        live = self._peaks[self._peaks > 0]
        if not (live.size and np.isfinite(live).all()):
            return 0, 1.0
        return int(self._peaks.argmax()), float(live.max() / np.median(live))


class Histogram:
    """A tensor's values in equal bins. Exact zeros are left out, since every range holds them."""

    def __init__(self, low: float, high: float) -> None:
        self._edges = np.linspace(min(low, 0), max(high, 0), _BINS + 1)
        self._counts = np.zeros(_BINS)

    def add(self, values: Array) -> None:
        """Take in the tensor of one inference."""
        low, high = self._edges[[0, -1]].tolist()
        bins = ((values[values != 0] - low) * (_BINS / (high - low))).astype(np.intp)
        self._counts += np.bincount(bins.clip(0, _BINS - 1), minlength=_BINS)

    def by_percentile(self) -> tuple[float, float]:
        """Cut off the rarest values at each end."""
        below = np.cumsum(self._counts) / self._counts.sum()
        tail = 1 - _PERCENTILE / 100
        first, last = np.searchsorted(below, [tail, 1 - tail])
        return float(self._edges[first]), float(self._edges[min(last + 1, _BINS)])

    def by_entropy(self) -> tuple[float, float]:
        """Choose the limit on magnitude whose 256 levels lose least, by KL divergence."""
        limits = np.abs(self._edges).max() * np.linspace(1, 0.1, 46)
        spans = (np.searchsorted(self._edges, [-limit, limit]).clip(0, _BINS) for limit in limits)
        wide = [(max(first - 1, 0), last) for first, last in spans if last - first >= _LEVELS]
        first, last = min(wide, key=lambda span: self._divergence(*span))
        return float(self._edges[first]), float(self._edges[last])

    def _divergence(self, first: int, last: int) -> float:
        inside = self._counts[first:last]
        clipped = inside.copy()
        clipped[0] += self._counts[:first].sum()
        clipped[-1] += self._counts[last:].sum()
        levels, is_used = np.arange(len(inside)) * _LEVELS // len(inside), clipped > 0
        means = np.bincount(levels, inside) / np.bincount(levels, is_used).clip(1)
        actual, rounded = clipped[is_used], means[levels][is_used].clip(1e-4)
        actual, rounded = actual / actual.sum(), rounded / rounded.sum()
        return float((actual * np.log(actual / rounded)).sum())
