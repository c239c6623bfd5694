"""What a planner is given, what it returns, and the check between the two."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT, Buffer, aligned, live_bytes

# Listing every pair of buffers that clash can be quadratic.
_MOST_PAIRS = 4_000_000
_HEAVIEST_STEPS = 16


class ArenaPlan(NamedTuple):
    """An offset for each buffer, and the height of the arena."""

    offsets: Sequence[int]
    arena_bytes: int
    #: Whether no lower plan exists.
    is_optimal: bool = False


class OverlapError(Exception):
    """A plan is wrong, which is a fault in a planner."""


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
        """Tell whether one buffer is sure to be dead before another is born."""
        birth = self.buffers[later].first
        if self.buffers[earlier].last >= birth:
            return False
        return self.free_at is None or bool(self.free_at[earlier] >> birth & 1)

    def plan(self, offsets: Sequence[int]) -> ArenaPlan:
        """Measure a placement."""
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
        count = min(_HEAVIEST_STEPS, _MOST_PAIRS // (sum(map(len, neighbours)) + 1) + 1)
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
            if pairs > _MOST_PAIRS:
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
        """Yield the same for steps that may run in any order."""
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
