"""Choose which runs of nodes to tile, and how, so that a peak is met at the least extra work.

It is a shortest path over the places between nodes. A node that is within the limit is a step
that costs nothing, and a stage is a leap that costs what its cheapest sufficient tiling adds.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from profiler_cli.fitting.course import OPERATOR_BYTES, Course, Split, Trial, size_of
from profiler_cli.graph.model import TFLITE
from profiler_cli.rewrite.tiles import Stage, Tiling

_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96, 128)
_BANDS = (1, 2, 3, 4, 6, 8, 12, 16)
_MOST_TILES = 256
_MOST_NODES = 8_000
_LONGEST_STAGE = 96


class _Path(NamedTuple):
    cost: float
    splits: tuple[Split, ...]


class Splitter:
    """Searches one graph. What it has tried for one limit serves the next."""

    def __init__(self, course: Course) -> None:
        self._course, self._widths = course, course.widths
        self._trials: dict[Split, Trial] = {}
        self._exact: set[Split] = set()

    def choose(self, limit: int, byte_price: float, deadline: float) -> tuple[Split, ...] | None:
        """Return the cheapest splits that keep every step within a limit, if any are found.

        `byte_price` is the MACs that a byte of a runtime's bookkeeping is worth.
        """
        while True:
            splits = self._shortest_path(limit, byte_price, deadline)
            if splits is None or self._exact.issuperset(splits):
                return splits
            # The search goes by samples of each tiling. Only its choices are built in full.
            self._trials |= {s: self._course.trial(s) for s in splits if s not in self._exact}
            self._exact.update(splits)

    def _shortest_path(
        self, limit: int, byte_price: float, deadline: float
    ) -> tuple[Split, ...] | None:
        paths = {0: _Path(0, ())}
        for end in range(1, len(self._course.steps) + 1):
            if end - 1 in paths and self._course.live_bytes[end - 1] <= limit:
                paths[end] = paths[end - 1]
            for begin in self._begins(end, limit):
                if time.monotonic() > deadline:
                    return None
                if begin in paths:
                    cost, splits = paths[begin]
                    budget = paths[end].cost - cost if end in paths else math.inf
                    for price, split in self._cheaper(begin, end, limit, byte_price, budget):
                        paths[end] = _Path(cost + price, (*splits, split))
        return paths[len(self._course.steps)].splits if len(self._course.steps) in paths else None

    def _begins(self, end: int, limit: int) -> Iterator[int]:
        """Yield the starts to try. A stage outgrows its heavy steps only for a thinner cut."""
        thinnest, is_heavy = math.inf, False
        first = max(0, end - _LONGEST_STAGE) if self._course.can_cut(end) else end
        for begin in reversed(range(first, end)):
            is_place = self._course.can_cut(begin)
            if not self._course.can_split(self._course.steps[begin]):
                return
            if self._course.live_bytes[begin] > limit:
                thinnest, is_heavy = math.inf, True
            elif is_place and not is_heavy and self._widths[begin] <= self._widths[end]:
                return
            if is_place and is_heavy and self._widths[begin] < thinnest:
                thinnest = self._widths[begin]
                yield begin

    def _cheaper(
        self, begin: int, end: int, limit: int, byte_price: float, budget: float
    ) -> Iterator[tuple[float, Split]]:
        """Yield tilings that are within the limit, each cheaper than the last."""
        stage = self._course.stage(begin, end)
        made = sum(map(size_of, stage.outputs))
        room = limit - self._widths[begin] - made // 2
        if room <= 0 or self._widths[end] + made > limit or len(stage.nodes) < 2:
            return
        inner = {node.output() for node in stage.nodes} - set(stage.outputs)
        busiest = max(
            sum(size_of(t) for t in {*n.inputs, n.output()} & inner if t) for n in stage.nodes
        )
        for family in _families(stage):
            has_fitted = False
            for ladder in family:
                tilings = [t for t in ladder if t.strips * t.bands * room >= busiest]
                found = self._first_within(begin, end, tilings, limit, byte_price, budget)
                if found:
                    budget, has_fitted = found[0], True
                    yield found
                elif has_fitted:
                    break

    def _first_within(
        self,
        begin: int,
        end: int,
        tilings: Sequence[Tiling],
        limit: int,
        byte_price: float,
        budget: float,
    ) -> tuple[float, Split] | None:
        """Go through ever finer tilings, until one is enough or they cost too much."""
        position = 0
        while position < len(tilings):
            tiling = tilings[position]
            tiles = tiling.strips * tiling.bands
            nodes = tiles * (end - begin)
            if nodes > _MOST_NODES or (nodes - end + begin) * OPERATOR_BYTES * byte_price >= budget:
                return None
            split = Split(begin, end, tiling)
            trial = self._trials.get(split) or self._course.sample(split)
            self._trials[split] = trial
            price = trial.macs + byte_price * trial.bookkeeping_bytes
            if price >= budget:
                return None
            if trial.peak_bytes <= limit:
                return price, split
            # What a tile adds to the stage's inputs shrinks no faster than their number grows.
            base = max(self._widths[begin], self._widths[end])
            least = tiling.strips * (trial.peak_bytes - base) / max(limit - base, 1)
            later = range(position + 1, len(tilings))
            position = next((n for n in later if tilings[n].strips >= 0.9 * least), len(tilings))
        return None


def _families(stage: Stage) -> Iterator[list[list[Tiling]]]:
    """Yield each way to cut: for ever more bands, the tilings with ever more strips."""
    dims = max(stage.outputs, key=size_of).dims
    is_last = stage.nodes[0].domain == TFLITE
    spatial = list(range(1, len(dims) - 1) if is_last else range(2, len(dims)))
    spatial.sort(key=lambda axis: -dims[axis])

    def ladder(axis: int, keeps: bool, band_axis: int = 0, bands: int = 1) -> list[Tiling]:
        counts = sorted({min(n, dims[axis]) for n in _COUNTS if n * bands <= _MOST_TILES} - {1})
        return [Tiling(axis, n, keeps, band_axis, bands) for n in counts]

    for axis in range(len(dims)):
        if axis not in spatial[1:] or len(dims) < 4:
            across = spatial[1] if spatial[1:] and axis == spatial[0] else None
            for keeps in (True, False) if axis in spatial else (True,):
                yield [ladder(axis, keeps)] + [
                    ladder(axis, keeps, across, bands)
                    for bands in _BANDS[1:]
                    if across is not None and bands <= dims[across]
                ]
