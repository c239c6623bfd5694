"""Packing buffers into one arena: the problem, the check of a plan, and quick placements.

Blob sharing is for a runtime that can share only whole buffers. The quick placements always give
the same plan for the same problem.
"""

import heapq
import random
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, cycle, islice, zip_longest
from typing import NamedTuple, Self

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT, Buffer, aligned, live_bytes

# Listing every pair of buffers that clash can be quadratic.
_MAX_PAIRS = 4_000_000
_HEAVIEST_STEPS = 16
# Looking at so many blobs for each buffer keeps a graph with thousands of outputs linear.
_MAX_TRIED = 64
_NEWEST = 8
#: A large problem that outgrows those looks at fewer, so that a round makes about so many looks.
_MAX_LOOKS = 200_000
_FRUITLESS_ROUNDS = 200
# A sweep looks at this many holes for each buffer, which keeps it linear.
_MAX_HOLES = 64
_MAX_PLACEMENTS = 48
#: What is placed first: the large, the large and long-lived, the last to die, the first born.
_RANKS: tuple[Callable[[Buffer], float], ...] = (
    lambda b: -b.nbytes,
    lambda b: -b.nbytes * (b.last - b.first + 1) ** 0.5,
    lambda b: -b.last,
    lambda b: b.first,
)
# The buffers and pairs that all placements together may look at: about a tenth of a second.
_QUICK_WORK = 200_000


class ArenaPlan(NamedTuple):
    """An offset for each buffer, and the height of the arena."""

    offsets: Sequence[int]
    arena_bytes: int
    #: Whether no lower plan exists.
    is_optimal: bool = False


class OverlapError(Exception):
    """A plan lets two live buffers overlap, which is a bug in a planner."""


class PackingProblem:
    """Buffers, and which of them may not share memory."""

    def __init__(self, buffers: Sequence[Buffer], free_at: Sequence[int] | None = None) -> None:
        """If steps may run in any order, `free_at` has a mask of steps for each buffer.

        Those are the steps that cannot begin until the buffer is dead.
        """
        self.buffers, self.free_at = buffers, free_at

    @classmethod
    def of(
        cls,
        buffers: Sequence[Buffer],
        alignment: int = ALIGNMENT,
        free_at: Sequence[int] | None = None,
    ) -> Self:
        """Round the sizes up, so that every offset is aligned."""
        rounded = [Buffer(b.name, aligned(b.nbytes, alignment), b.first, b.last) for b in buffers]
        return cls(rounded, free_at)

    def precedes(self, earlier: int, later: int) -> bool:
        """Return whether one buffer is sure to be dead before another is born."""
        birth = self.buffers[later].first
        if self.buffers[earlier].last >= birth:
            return False
        return self.free_at is None or bool(self.free_at[earlier] >> birth & 1)

    def plan(self, offsets: Sequence[int]) -> ArenaPlan:
        """Return the plan that has these offsets."""
        ends = (offset + b.nbytes for offset, b in zip(offsets, self.buffers, strict=True))
        height = max(ends, default=0)
        return ArenaPlan(offsets, height, height == self.lower_bound)

    @cached_property
    def by_birth(self) -> list[int]:
        """The buffers' numbers, with the larger first where two are born together."""
        buffers = self.buffers
        return sorted(range(len(buffers)), key=lambda i: (buffers[i].first, -buffers[i].nbytes))

    @cached_property
    def lower_bound(self) -> int:
        """The bytes of the heaviest known set of buffers that all clash with each other."""
        live = live_bytes(self.buffers)
        if self.free_at is None or (neighbours := self.neighbours) is None:
            return max(live)
        count = min(_HEAVIEST_STEPS, _MAX_PAIRS // (sum(map(len, neighbours)) + 1) + 1)
        steps = sorted(range(len(live)), key=lambda step: -live[step])[:count]
        seeds = [[i for i, b in enumerate(self.buffers) if b.first <= s <= b.last] for s in steps]
        return max(self._grown(seed, neighbours) for seed in (*seeds, []))

    @cached_property
    def neighbours(self) -> list[list[int]] | None:
        """For each buffer those that clash with it, unless there are too many."""
        found, pairs = [], 0
        for later in self._clashes() if self.free_at is None else self._risks(self.free_at):
            found.append(later)
            pairs += len(later)
            if pairs > _MAX_PAIRS:
                return None
        neighbours: list[list[int]] = [[] for _ in self.buffers]
        for index, later in zip(self.by_birth, found, strict=True):
            neighbours[index] += later
            for other in later:
                neighbours[other].append(index)
        return neighbours

    def check(self, plan: ArenaPlan, reuses: Mapping[int, int] | None = None) -> None:
        """Raise OverlapError unless every byte passes from a dead buffer to the next one.

        A buffer that `reuses` another may take its bytes at the step at which that one dies.
        """
        # Who held each stretch of the arena last. Earlier holders preceded that one in turn.
        edges: list[int] = [0]
        holders: list[int | None] = [None]
        for index in sorted(self.by_birth, key=lambda i: (self.buffers[i].first, i)):
            buffer, start = self.buffers[index], plan.offsets[index]
            end = start + buffer.nbytes
            if not 0 <= start <= end <= plan.arena_bytes:
                raise OverlapError(f'"{buffer.name}" lies outside the arena')
            low, high = bisect_right(edges, start) - 1, bisect_left(edges, end)
            for holder in holders[low:high] if buffer.nbytes else ():
                if holder is None or self.precedes(holder, index):
                    continue
                if (reuses or {}).get(index) != holder or self.buffers[holder].last > buffer.first:
                    raise OverlapError(f'"{buffer.name}" overlaps "{self.buffers[holder].name}"')
            if buffer.nbytes:
                low, high = bisect_left(edges, start), bisect_right(edges, end)
                edges[low:high], holders[low:high] = [start, end], [index, holders[high - 1]]

    def _clashes(self) -> Iterator[list[int]]:
        """Yield for each buffer in `by_birth` the later ones that are born before it dies."""
        births = [self.buffers[index].first for index in self.by_birth]
        for place, index in enumerate(self.by_birth):
            yield self.by_birth[place + 1 : bisect_right(births, self.buffers[index].last)]

    def _risks(self, free_at: Sequence[int]) -> Iterator[list[int]]:
        """Yield what `_clashes` does, for steps that may run in any order."""
        import numpy as np  # a plain `inspect` does without it

        births = np.array([self.buffers[index].first for index in self.by_birth], int)
        numbers = np.array(self.by_birth, object)  # the lists then share their integers
        for place, index in enumerate(self.by_birth):
            first = self.buffers[index].first
            mask = (~free_at[index] & (2 << int(births[-1])) - 1) >> first
            packed = np.frombuffer(mask.to_bytes(mask.bit_length() // 8 + 1, "little"), np.uint8)
            at_risk = np.unpackbits(packed, bitorder="little").view(bool)
            later = slice(place + 1, births.searchsorted(first + len(at_risk)))
            yield numbers[later][at_risk[births[later] - first]].tolist()

    def _grown(self, seed: list[int], neighbours: list[list[int]]) -> int:
        """Add to some buffers that all clash, the largest first, and return their bytes."""
        total, others = 0, set(range(len(self.buffers)))
        for index in (*seed, *sorted(others, key=lambda i: -self.buffers[i].nbytes)):
            if index in others:
                total += self.buffers[index].nbytes
                others.intersection_update(neighbours[index])
        return total


class Blobs(NamedTuple):
    """The blob of each buffer, the blobs' sizes, and the plan that lays them end to end."""

    numbers: Sequence[int]
    sizes: Sequence[int]
    plan: ArenaPlan


def share_blobs(problem: PackingProblem, deadline: float = 0) -> Blobs:
    """Look for the fewest bytes, and then the fewest blobs. Shuffle the order until a deadline."""
    sizes, lower_bound = [buffer.nbytes for buffer in problem.buffers], _blob_lower_bound(problem)
    by_size = sorted(problem.by_birth, key=lambda i: -sizes[i])
    best = min(_assign(problem, by_size), _assign(problem, problem.by_birth), key=_cost)
    rng, fruitless = random.Random(0), 0
    while (
        _cost(best)[0] > lower_bound
        and fruitless < _FRUITLESS_ROUNDS
        and time.monotonic() < deadline
    ):
        spread = rng.choice((0.01, 0.3, 1.0))
        order = sorted(by_size, key=lambda i: -sizes[i] * rng.lognormvariate(0, spread))
        found = _assign(problem, order)
        best, fruitless = (found, 0) if _cost(found) < _cost(best) else (best, fruitless + 1)
    return best._replace(plan=best.plan._replace(is_optimal=best.plan.arena_bytes == lower_bound))


def _cost(blobs: Blobs) -> tuple[int, int]:
    return blobs.plan.arena_bytes, len(blobs.sizes)


def _assign(problem: PackingProblem, order: Sequence[int]) -> Blobs:
    """Give each buffer in turn the free blob that grows least, and then wastes least."""
    buffers = problem.buffers
    occupants: list[list[tuple[int, int]]] = []
    sizes: list[int] = []
    numbers = [0] * len(buffers)
    fewer = max(_NEWEST, min(_MAX_TRIED, _MAX_LOOKS // (len(buffers) + 1)))

    def is_free(blob: int, index: int) -> bool:
        held = occupants[blob]
        place = bisect_left(held, (buffers[index].first, index))
        follows = place == 0 or problem.precedes(held[place - 1][1], index)
        return follows and (place == len(held) or problem.precedes(index, held[place][1]))

    for index in order:
        size, count = buffers[index].nbytes, len(sizes)
        oldest = _MAX_TRIED if count <= _MAX_TRIED + _NEWEST else fewer
        tried = (*range(min(count, oldest)), *range(max(oldest, count - _NEWEST), count))
        free = (blob for blob in tried if is_free(blob, index))
        blob = min(free, key=lambda b: (max(0, size - sizes[b]), sizes[b]), default=count)
        if blob == count:
            occupants.append([])
            sizes.append(0)
        insort(occupants[blob], (buffers[index].first, index))
        numbers[index], sizes[blob] = blob, max(sizes[blob], size)
    starts = list(accumulate(sizes, initial=0))
    return Blobs(numbers, sizes, ArenaPlan([starts[blob] for blob in numbers], starts[-1]))


def _blob_lower_bound(problem: PackingProblem) -> int:
    """Return a lower bound. The nth largest blob holds the nth largest buffer of every step."""
    buffers = problem.buffers
    largest: list[int] = []
    alive: list[tuple[int, int]] = []
    for index in problem.by_birth:
        while alive and alive[0][0] < buffers[index].first:
            heapq.heappop(alive)
        heapq.heappush(alive, (buffers[index].last, buffers[index].nbytes))
        if len(alive) <= _MAX_TRIED:
            ranked = sorted((size for _, size in alive), reverse=True)
            largest = list(map(max, zip_longest(largest, ranked, fillvalue=0)))
    return max(sum(largest), problem.lower_bound)


def pack(problem: PackingProblem) -> ArenaPlan:
    """Return the lowest of the quick placements, stopping at one that cannot be beaten."""
    plans = []
    for plan in _placements(problem):
        plans.append(plan)
        if plan.is_optimal:
            break
    best = min(plans, key=lambda plan: plan.arena_bytes)
    problem.check(best)
    return best


def promotions(problem: PackingProblem, ranks: Iterable[float]) -> Iterator[ArenaPlan]:
    """Place by rank, and then again and again, starting with what stuck out the time before."""
    buffers, order = problem.buffers, sorted(problem.by_birth, key=list(ranks).__getitem__)
    while problem.neighbours is not None:
        plan = problem.plan(_lowest_fit(buffers, problem.neighbours, order))
        yield plan
        is_within = [
            at + b.nbytes <= problem.lower_bound
            for at, b in zip(plan.offsets, buffers, strict=True)
        ]
        order = sorted(order, key=is_within.__getitem__)


def _placements(problem: PackingProblem) -> Iterator[ArenaPlan]:
    if problem.free_at is None:
        yield problem.plan(_sweep(problem.buffers, problem.by_birth))
    else:
        yield problem.plan(share_blobs(problem).plan.offsets)
    work = sum(len(each) + 1 for each in problem.neighbours or ()) + 1
    streams = [promotions(problem, map(rank, problem.buffers)) for rank in _RANKS]
    for stream in islice(cycle(streams), max(1, min(_MAX_PLACEMENTS, _QUICK_WORK // work))):
        yield from islice(stream, 1)


def _sweep(buffers: Sequence[Buffer], by_time: list[int]) -> list[int]:
    """Allocate as a heap would: each buffer, as it is born, into the lowest hole that fits."""
    offsets = [0] * len(buffers)
    holes: list[tuple[int, int]] = []
    top = 0
    alive: list[tuple[int, int]] = []
    for index in by_time:
        buffer = buffers[index]
        while alive and alive[0][0] < buffer.first:
            dead = heapq.heappop(alive)[1]
            _free(holes, offsets[dead], offsets[dead] + buffers[dead].nbytes)
        if holes and holes[-1][1] == top:
            top = holes.pop()[0]
        for position, (start, end) in enumerate(holes[:_MAX_HOLES]):
            if end - start >= buffer.nbytes:
                offsets[index] = start
                rest = start + buffer.nbytes, end
                holes[position : position + 1] = [rest] if rest[0] < end else []
                break
        else:
            offsets[index], top = top, top + buffer.nbytes
        heapq.heappush(alive, (buffer.last, index))
    return offsets


def _free(holes: list[tuple[int, int]], start: int, end: int) -> None:
    position = bisect_left(holes, (start, end))
    if position < len(holes) and holes[position][0] == end:
        end = holes.pop(position)[1]
    if position and holes[position - 1][1] == start:
        start = holes.pop(position - 1)[0]
    insort(holes, (start, end))


def _lowest_fit(
    buffers: Sequence[Buffer], neighbours: list[list[int]], order: list[int]
) -> list[int]:
    """Put each buffer in turn at the lowest offset that its placed neighbours leave free."""
    spans: dict[int, tuple[int, int]] = {}
    for index in order:
        size = buffers[index].nbytes
        offset = lowest_gap((spans[other] for other in neighbours[index] if other in spans), size)
        spans[index] = offset, offset + size
    return [spans[index][0] for index in range(len(buffers))]


def lowest_gap(taken: Iterable[tuple[int, int]], nbytes: int) -> int:
    """Return the lowest offset with room for a buffer, given the starts and ends of others."""
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= nbytes:
            break
        offset = max(offset, end)
    return offset
