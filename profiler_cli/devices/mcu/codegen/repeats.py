"""Find the runs of calls that repeat, such as a split layer's tiles or a layer's time steps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen.base import Array

#: A period is looked for among so many later calls of the same kind.
_MAX_CANDIDATES = 300
#: A loop's own tables take as much flash as a few calls.
_MIN_CALLS_SAVED = 6


class RepeatedCalls(NamedTuple):
    """`trips` runs of `period` calls each, from the call `start` on."""

    start: int
    period: int
    trips: int


def numbered(keys: Iterable[Hashable]) -> list[int]:
    """Give each key a number, which is the same for equal keys."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def find_repeats(kinds: Sequence[int], addresses: Array | None = None) -> list[RepeatedCalls]:
    """Cover a list of calls with repeats. A stretch that does not repeat has one trip.

    `addresses` has a row for each call. Each of them must move by the same bytes on every trip.
    """
    kinds, table = list(kinds), np.array(kinds)
    places: dict[int, list[int]] = defaultdict(list)
    for position, kind in enumerate(kinds):
        places[kind].append(position)

    def repeat_of(start: int, period: int) -> RepeatedCalls:
        end = start + (len(kinds) - start) // period * period
        rows = table[start:end].reshape(-1, period)
        is_same = (rows == rows[0]).all(1)
        if addresses is not None:
            moves = np.diff(addresses[start:end].reshape(len(rows), -1), axis=0)
            is_same[1:] &= (moves == moves[0]).all(1)
        return RepeatedCalls(start, period, int(np.append(is_same, False).argmin()))

    found: list[RepeatedCalls] = []
    start = 0
    while start < len(kinds):
        later = places[kinds[start]]
        nexts = later[(at := bisect_right(later, start)) : at + _MAX_CANDIDATES]
        matches = (
            repeat_of(start, n - start)
            for n in nexts
            if 2 * n - start <= len(kinds) and kinds[n - 1] == kinds[2 * n - start - 1]
            if kinds[start:n] == kinds[n : 2 * n - start]
        )
        best = max(matches, key=_calls_saved, default=RepeatedCalls(start, 1, 1))
        if _calls_saved(best) < _MIN_CALLS_SAVED:
            before = found.pop() if found and found[-1].trips == 1 else RepeatedCalls(start, 0, 1)
            best = before._replace(period=before.period + 1)
        found.append(best)
        start = best.start + best.period * best.trips
    return found


def _calls_saved(repeat: RepeatedCalls) -> int:
    return repeat.period * (repeat.trips - 1)
