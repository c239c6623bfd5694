"""Choose which nodes to tile, and lower the peak until a target is met or nothing helps.

For one limit on the peak, the choice is a shortest path over the cuts between nodes. A node that is
within the limit is an edge that costs nothing. A tiled stage is an edge over several nodes, which
costs the work that its cheapest sufficient tiling adds.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT
from profiler_cli.core.progress import Notify
from profiler_cli.core.units import format_bytes
from profiler_cli.graph.ir.model import TFLITE
from profiler_cli.graph.rewrite.tiles import Stage, Tiling
from profiler_cli.transform.fit import tiling_cost
from profiler_cli.transform.fit.candidates import Candidate, CandidateBuilder, MemoryTarget
from profiler_cli.transform.fit.tiling_cost import Split, SplitCost, TilingCostModel, size_of

_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96, 128)
_BANDS = (1, 2, 3, 4, 6, 8, 12, 16)
_MAX_TILES = 256
_MAX_NODES = 8_000
_MAX_STAGE_NODES = 96
#: The MACs that a byte of bookkeeping is worth. At the first price an operator is about 3,000
#: MACs. At the second, for a runtime that the first does not satisfy, RAM comes before time.
_BYTE_PRICES = (20, 20_000)
_MAX_ROUNDS, _MAX_RELAXATIONS = 12, 3
_NEAR_ENOUGH = 1.03
_STEP, _MAX_MISSES = 0.94, 4


class _Path(NamedTuple):
    cost: float
    splits: tuple[Split, ...]


class Splitter:
    """Chooses the splits of one graph. Costs found for one limit are reused for the next."""

    def __init__(self, costs: TilingCostModel) -> None:
        self._costs, self._widths = costs, costs.widths
        self._known_costs: dict[Split, SplitCost] = {}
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
            self._known_costs |= {
                s: self._costs.exact_cost(s) for s in splits if s not in self._exact
            }
            self._exact.update(splits)

    def peak_of(self, splits: Sequence[Split]) -> int:
        """Return the peak of the graph with some splits that `choose` gave."""
        inside = {step for split in splits for step in range(split.begin, split.end)}
        whole = (n for step, n in enumerate(self._costs.live_bytes) if step not in inside)
        return int(
            max([*whole, *(self._known_costs[split].peak_bytes for split in splits)], default=0)
        )

    def _shortest_path(
        self, limit: int, byte_price: float, deadline: float
    ) -> tuple[Split, ...] | None:
        paths = {0: _Path(0, ())}
        for end in range(1, len(self._costs.steps) + 1):
            if end - 1 in paths and self._costs.live_bytes[end - 1] <= limit:
                paths[end] = paths[end - 1]
            for begin in self._begins(end, limit):
                if time.monotonic() > deadline:
                    return None
                if begin in paths:
                    cost, splits = paths[begin]
                    budget = paths[end].cost - cost if end in paths else math.inf
                    for price, split in self._cheaper(begin, end, limit, byte_price, budget):
                        paths[end] = _Path(cost + price, (*splits, split))
        return paths[len(self._costs.steps)].splits if len(self._costs.steps) in paths else None

    def _begins(self, end: int, limit: int) -> Iterator[int]:
        """Yield the starts to try. A stage outgrows its heavy steps only for a thinner cut."""
        thinnest, is_heavy = math.inf, False
        first = max(0, end - _MAX_STAGE_NODES) if self._costs.can_cut(end) else end
        for begin in reversed(range(first, end)):
            is_place = self._costs.can_cut(begin)
            if not self._costs.can_split(self._costs.steps[begin]):
                return
            if self._costs.live_bytes[begin] > limit:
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
        stage = self._costs.stage(begin, end)
        made = sum(map(size_of, stage.outputs))
        room = limit - self._widths[begin] - made // 2
        joining_bytes = self._widths[end] + (0 if self._costs.is_for_c else made)
        if room <= 0 or joining_bytes > limit or len(stage.nodes) < 2:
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
            added_bytes = (nodes - end + begin) * tiling_cost.OPERATOR_BYTES
            if nodes > _MAX_NODES or added_bytes * byte_price >= budget:
                return None
            split = Split(begin, end, tiling)
            cost = self._known_costs.get(split) or self._costs.sampled_cost(split)
            self._known_costs[split] = cost
            price = cost.macs + byte_price * cost.bookkeeping_bytes
            if price >= budget:
                return None
            if cost.peak_bytes <= limit:
                return price, split
            # What a tile adds to the stage's inputs shrinks no faster than their number grows.
            base = max(self._widths[begin], self._widths[end])
            min_strips = tiling.strips * (cost.peak_bytes - base) / max(limit - base, 1)
            later = range(position + 1, len(tilings))
            position = next(
                (n for n in later if tilings[n].strips >= 0.9 * min_strips), len(tilings)
            )
        return None


def _families(stage: Stage) -> Iterator[list[list[Tiling]]]:
    """Yield each way to cut: for ever more bands, the tilings with ever more strips."""
    dims = max(stage.outputs, key=size_of).dims
    channels_last = stage.nodes[0].domain == TFLITE
    spatial = list(range(1, len(dims) - 1) if channels_last else range(2, len(dims)))
    spatial.sort(key=lambda axis: -dims[axis])

    def ladder(axis: int, keeps: bool, band_axis: int = 0, bands: int = 1) -> list[Tiling]:
        counts = sorted({min(n, dims[axis]) for n in _COUNTS if n * bands <= _MAX_TILES} - {1})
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


class PeakSearch:
    """Tries ever lower limits on the peak, and keeps the best candidate."""

    def __init__(
        self,
        costs: TilingCostModel,
        builder: CandidateBuilder,
        target: MemoryTarget,
        deadline: float,
        notify: Notify,
    ) -> None:
        self._costs, self._builder, self._target = costs, builder, target
        self._splitter, self._deadline, self._notify = Splitter(costs), deadline, notify

    def run(self, unsplit: Candidate) -> Candidate:
        """Return the first candidate that fits, or else the one with the least RAM."""
        self._best, target = unsplit, self._target
        prices = _BYTE_PRICES if target.needs_micro else _BYTE_PRICES[:1]
        for price in prices:
            candidate: Candidate | None = unsplit
            limit = unsplit.arena_bytes
            for _ in range(_MAX_ROUNDS):
                if candidate is None:
                    break
                if target.ram_excess(candidate) <= 0:
                    if not target.lacks_flash(candidate):
                        return (
                            self._relaxed(candidate, price) if self._costs.is_for_c else candidate
                        )
                    break
                limit = min(limit - ALIGNMENT, self._fitting_peak(candidate))
                candidate = self._try_limit(limit, price)
        if target.needs_micro:
            self._step_down(unsplit, prices[-1])
        else:
            self._bisect(max(limit, 0), prices[-1])
        return self._best

    def _peak(self, candidate: Candidate) -> int:
        """Return the peak that the search counts a candidate to have."""
        if self._costs.is_for_c:
            return self._splitter.peak_of(candidate.splits)
        return candidate.plan.layout.lower_bound_bytes

    def _fitting_peak(self, candidate: Candidate) -> int:
        """What lies beyond the peak, such as gaps, scratch and bookkeeping, is taken to stay."""
        if self._costs.is_for_c and not candidate.splits:  # that peak has no layer run in place
            return candidate.runtime_bytes - self._target.ram_excess(candidate)
        return self._peak(candidate) - self._target.ram_excess(candidate)

    def _relaxed(self, best: Candidate, price: float) -> Candidate:
        """Spend the RAM that is left over on coarser tiles, as long as those are faster."""
        low, high = self._peak(best), self._fitting_peak(best)
        for _ in range(_MAX_RELAXATIONS):
            if high < low * _NEAR_ENOUGH or not (candidate := self._try_limit(high, price)):
                break
            if not self._target.is_met(candidate):
                high = (low + high) // 2
                continue
            best = min(best, candidate, key=lambda c: sum(p.instructions for p in c.programs))
            low, high = high, self._fitting_peak(candidate)
        return best

    def _step_down(self, unsplit: Candidate, price: float) -> None:
        """Lower the peak a little at a time, until more tiles cost more RAM than they save.

        TFLite Micro's total falls and then rises again, so a bisection could miss its lowest point.
        """
        last, lowest, misses = unsplit, self._target.ram_excess(unsplit), 0
        while misses < _MAX_MISSES and self._target.ram_excess(self._best) > 0:
            limit = int(last.plan.layout.lower_bound_bytes * _STEP)
            if (candidate := self._try_limit(limit, price)) is None:
                return
            last, excess = candidate, self._target.ram_excess(candidate)
            lowest, misses = min(lowest, excess), 0 if excess < lowest else misses + 1

    def _bisect(self, low: int, price: float) -> None:
        """Bisect between a limit that is too low, and the best candidate's peak."""
        high = self._peak(self._best)
        low = max(low, *(self._costs.widths[place] for place in (0, -2)), ALIGNMENT)
        while high > low * _NEAR_ENOUGH and self._target.ram_excess(self._best) > 0:
            middle = round((low * high) ** 0.5)
            if (candidate := self._try_limit(middle, price)) is self._best:
                high = min(middle, self._peak(candidate))
            else:
                low = middle

    def _try_limit(self, limit: int, price: float) -> Candidate | None:
        if limit <= 0 or time.monotonic() >= self._deadline:
            return None
        self._notify(f"Splitting for a peak of {format_bytes(limit)}", None)
        splits = self._splitter.choose(limit, price, self._deadline)
        if splits is None:
            return None
        candidate = self._builder.make(self._costs.apply(splits), splits, limit, self._deadline)
        self._best = min(self._best, candidate, key=self._target.ram_excess)
        return candidate
