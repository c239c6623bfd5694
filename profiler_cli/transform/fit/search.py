"""Choose which nodes to tile, and lower the peak until a target is met or nothing helps."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT
from profiler_cli.core.progress import Notify
from profiler_cli.core.units import format_bytes
from profiler_cli.graph.ir.model import TFLITE
from profiler_cli.graph.rewrite.tiles import Stage, Tiling
from profiler_cli.transform.fit.candidates import Candidate, CandidateBuilder
from profiler_cli.transform.fit.targets import MemoryTarget
from profiler_cli.transform.fit.tiling_cost import (
    OPERATOR_BYTES,
    Split,
    SplitCost,
    TilingCostModel,
    size_of,
)

# Choose which runs of nodes to tile, and how, so that a peak is met at the least extra work.
#
# It is a shortest path over the places between nodes. A node that is within the limit is a step
# that costs nothing, and a stage is a leap that costs what its cheapest sufficient tiling adds.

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

    def __init__(self, course: TilingCostModel) -> None:
        self._course, self._widths = course, course.widths
        self._trials: dict[Split, SplitCost] = {}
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


#: The MACs that a byte of bookkeeping is worth. At the first price an operator is about 3,000
#: MACs. At the second, for a runtime that the first does not satisfy, RAM comes before time.
_BYTE_PRICES = (20, 20_000)
_MOST_ROUNDS = 12
_NEAR_ENOUGH = 1.03
_STEP, _MOST_MISSES = 0.94, 4


class PeakSearch:
    """Tries ever lower limits on the peak, and keeps the best attempt."""

    def __init__(
        self,
        course: TilingCostModel,
        workshop: CandidateBuilder,
        target: MemoryTarget,
        deadline: float,
        notify: Notify,
    ) -> None:
        self._course, self._workshop, self._target = course, workshop, target
        self._splitter, self._deadline, self._notify = Splitter(course), deadline, notify

    def run(self, unsplit: Candidate) -> Candidate:
        """Return the first attempt that fits, or else the one with the least RAM."""
        self._best, target = unsplit, self._target
        prices = _BYTE_PRICES if target.counts_runtime else _BYTE_PRICES[:1]
        for price in prices:
            attempt: Candidate | None = unsplit
            limit = unsplit.arena_bytes
            for _ in range(_MOST_ROUNDS):
                if attempt is None:
                    break
                if target.ram_excess(attempt) <= 0:
                    if not target.lacks_flash(attempt):
                        return attempt
                    break
                # What lies beyond the peak, such as gaps and bookkeeping, is taken to stay.
                peak = attempt.plan.layout.lower_bound_bytes
                limit = min(limit - ALIGNMENT, peak - target.ram_excess(attempt))
                attempt = self._attempt(limit, price)
        if target.needs_micro:
            self._step_down(unsplit, prices[-1])
        else:
            self._close_in(max(limit, 0), prices[-1])
        return self._best

    def _step_down(self, unsplit: Candidate, price: float) -> None:
        """Lower the peak a little at a time, until more tiles cost more RAM than they save.

        TFLite Micro's total falls and then rises again, so a bisection could miss its lowest point.
        """
        last, lowest, misses = unsplit, self._target.ram_excess(unsplit), 0
        while misses < _MOST_MISSES and self._target.ram_excess(self._best) > 0:
            limit = int(last.plan.layout.lower_bound_bytes * _STEP)
            if (attempt := self._attempt(limit, price)) is None:
                return
            last, excess = attempt, self._target.ram_excess(attempt)
            lowest, misses = min(lowest, excess), 0 if excess < lowest else misses + 1

    def _close_in(self, low: int, price: float) -> None:
        """Bisect between a limit that is too low, and the best attempt's peak."""
        high = self._best.plan.layout.lower_bound_bytes
        low = max(low, *(self._course.widths[place] for place in (0, -2)), ALIGNMENT)
        while high > low * _NEAR_ENOUGH and self._target.ram_excess(self._best) > 0:
            middle = round((low * high) ** 0.5)
            if (attempt := self._attempt(middle, price)) is self._best:
                high = min(middle, attempt.plan.layout.lower_bound_bytes)
            else:
                low = middle

    def _attempt(self, limit: int, price: float) -> Candidate | None:
        if limit <= 0 or time.monotonic() >= self._deadline:
            return None
        self._notify(f"Splitting for a peak of {format_bytes(limit)}", None)
        splits = self._splitter.choose(limit, price, self._deadline)
        if splits is None:
            return None
        attempt = self._workshop.make(self._course.apply(splits), splits, limit, self._deadline)
        self._best = min(self._best, attempt, key=self._target.ram_excess)
        return attempt
