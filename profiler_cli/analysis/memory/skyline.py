"""An exact search for a placement within a capacity.

Any plan can be let down until each buffer rests on another or on the ground, so only such plans
are tried, from the bottom up. The search picks a section of time, and tries each buffer that could
lie on its floor, or none. It gives up where what is left of a section no longer fits above its
floor. A failure names the sections that caused it, so that choices elsewhere are not tried again.

A general solver would be a large dependency, and a plain CP-SAT model packs fewer of the hard
problems in the same time (docs/reference/performance.md).
"""

import time
from collections.abc import Generator, Sequence
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from profiler_cli.analysis.memory.lifetimes import Buffer

_Numbers = NDArray[np.int64]
#: Each buffer's least possible offset, and each section's bytes that are yet to be placed.
_State = tuple[_Numbers, _Numbers]
_PLACED = 1 << 61
_FORGETTING = 0.8


class NoPlan(Enum):
    """Why an attempt gave no plan."""

    IMPOSSIBLE = auto()
    GAVE_UP = auto()


class Skyline:
    """Makes attempts at one problem, each in another style, and learns where it is hard."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        firsts, lasts = np.array([(b.first, b.last) for b in buffers], np.int64).T
        # A step matters only if something dies before the next birth.
        births = np.unique(firsts)
        deaths = np.searchsorted(np.sort(lasts), np.append(births, _PLACED))
        steps = births[np.diff(deaths) > 0]
        self._begins = np.searchsorted(steps, firsts)
        self._ends = np.searchsorted(steps, lasts, side="right")
        self._spans = np.column_stack([self._begins, self._ends]).ravel()
        self._sizes = np.array([buffer.nbytes for buffer in buffers], np.int64)
        self._crossing = [np.flatnonzero((firsts <= step) & (step <= lasts)) for step in steps]
        counts = list(map(len, self._crossing))
        self._entries, self._rows = np.concatenate(self._crossing), np.cumsum([0, *counts[:-1]])
        self._entry_sections = np.repeat(np.arange(len(steps)), counts)
        self._loads = np.add.reduceat(self._sizes[self._entries], self._rows)
        self._failures = np.ones(len(steps))
        self._offsets = np.zeros(len(buffers), np.int64)
        self._rng, self._attempts = np.random.default_rng(0), 0

    def attempt(self, capacity: int, max_choices: int, deadline: float) -> list[int] | NoPlan:
        """Return the offsets of a plan within the capacity."""
        self._restyle(capacity)
        stack = [self._choices(np.zeros_like(self._sizes), self._loads)]
        blame: int | None = None
        while stack:
            try:
                low, left = next(stack[-1]) if blame is None else stack[-1].send(blame)
            except StopIteration as failure:
                stack.pop()
                blame = failure.value
                continue
            if not left.any():
                return list(map(int, self._offsets))
            max_choices -= 1
            if max_choices < 0 or time.monotonic() > deadline:
                return NoPlan.GAVE_UP
            stack.append(self._choices(low, left))
            blame = None
        return NoPlan.IMPOSSIBLE

    def _restyle(self, capacity: int) -> None:
        lengths, sizes = self._ends - self._begins, self._sizes.astype(float)
        fullness = self._over_spans(np.maximum, self._loads) / self._loads.max()
        merits = (
            lengths * sizes,
            lengths + sizes / sizes.max(),
            sizes,
            lengths * sizes * fullness**8,
        )
        noise = self._rng.normal(0, self._rng.choice((0.1, 0.5)), len(sizes))
        self._merits = merits[self._attempts % len(merits)] * np.exp(noise)
        self._style = self._rng.choice(("fewest", "fewest", "tightest", "lowest"))
        self._failures = 1 + (self._failures - 1) * _FORGETTING
        self._capacity = capacity
        self._attempts += 1

    def _choices(self, low: _Numbers, left: _Numbers) -> Generator[_State, int, int]:
        """Yield a state's successors, receive why each fails, and return the sections to blame."""
        floors = np.minimum.reduceat(low[self._entries], self._rows)
        slack = np.where(left > 0, self._capacity - floors - left, _PLACED)
        section = int(slack.argmin()) if slack.min() < 0 else self._pick(low, floors, slack)
        crossing = self._crossing[section]
        crossing = crossing[low[crossing] < _PLACED]
        blame = self._sections_of(crossing)
        if slack[section] < 0:
            self._failures[section] += 1
            return blame

        floor = int(floors[section])
        lowest = crossing[low[crossing] == floor]
        for index, (begin, end, size) in self._ranked(lowest, floors, floor):
            raised = np.where(self._meet(begin, end), np.maximum(low, floor + size), low)
            raised[index], self._offsets[index] = _PLACED, floor
            rest = left.copy()
            rest[begin:end] -= size
            cause = yield raised, rest
            if not cause & _mask(begin, end):
                return cause
            blame |= cause

        # With none of them on the floor, they must rest on a buffer that is yet to be placed.
        supports = self._meet(self._begins[lowest].min(), self._ends[lowest].max())
        supports &= low < _PLACED
        supports[lowest] = False
        if not supports.any():
            return blame
        raised = low.copy()
        raised[lowest] = (low + self._sizes)[supports].min()
        cause = yield raised, left
        return cause | blame | self._sections_of(supports) if cause >> section & 1 else cause

    def _pick(self, low: _Numbers, floors: _Numbers, slack: _Numbers) -> int:
        """Choose a section whose lowest buffers have nothing left to go under them."""
        lies_flat = (self._over_spans(np.minimum, floors) == low)[self._entries]
        is_lowest = low[self._entries] == floors[self._entry_sections]
        is_ready = ~np.logical_or.reduceat(is_lowest & ~lies_flat, self._rows) & (floors < _PLACED)
        options = np.add.reduceat(is_lowest, self._rows, dtype=np.int64) + (slack > 0)
        if self._style == "lowest":
            scores = floors + slack / self._capacity
        elif self._style == "tightest":
            scores = options * (1 + 50.0 * slack / self._capacity) / self._failures
        else:
            scores = options / self._failures
        return int(np.where(is_ready, scores, np.inf).argmin())

    def _ranked(
        self, indices: NDArray[np.intp], floors: _Numbers, floor: int
    ) -> list[tuple[int, tuple[int, int, int]]]:
        """Order buffers by merit and by the walls that they touch, with one of each shape."""
        is_wall = np.concatenate([[True], floors != floor, [True]])
        walls = 1.0 + is_wall[self._begins[indices]] + is_wall[self._ends[indices] + 1]
        distinct: dict[tuple[int, int, int], int] = {}
        for index in indices[np.argsort(-self._merits[indices] * walls)]:
            shape = int(self._begins[index]), int(self._ends[index]), int(self._sizes[index])
            distinct.setdefault(shape, int(index))
        return [(index, shape) for shape, index in distinct.items()]

    def _over_spans(self, reduce: np.ufunc, by_section: _Numbers) -> _Numbers:
        by_buffer: _Numbers = reduce.reduceat(np.append(by_section, 0), self._spans)[::2]
        return by_buffer

    def _meet(self, begin: int, end: int) -> NDArray[np.bool_]:
        meets: NDArray[np.bool_] = (self._begins < end) & (self._ends > begin)
        return meets

    def _sections_of(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> int:
        return _mask(int(self._begins[chosen].min()), int(self._ends[chosen].max()))


def _mask(begin: int, end: int) -> int:
    return (1 << end) - (1 << begin)
