"""Share whole buffers, for a runtime that cannot give out parts of one."""

import heapq
import random
import time
from bisect import bisect_left, insort
from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

from profiler_cli.analysis.memory.problem import ArenaPlan, PackingProblem

# Looking at so many blobs for each buffer keeps a graph with thousands of outputs linear.
_MOST_TRIED = 64
_NEWEST = 8
#: A large problem that outgrows those looks at fewer, so that a round makes about so many looks.
_MOST_LOOKS = 200_000
_FRUITLESS_ROUNDS = 200


class Blobs(NamedTuple):
    """The blob of each buffer, the blobs' sizes, and the plan that lays them end to end."""

    numbers: Sequence[int]
    sizes: Sequence[int]
    plan: ArenaPlan


def share_blobs(problem: PackingProblem, deadline: float = 0) -> Blobs:
    """Look for the fewest bytes, and then the fewest blobs. Shuffle the order until a deadline."""
    sizes, least = [buffer.nbytes for buffer in problem.buffers], _least_bytes(problem)
    by_size = sorted(problem.by_birth, key=lambda i: -sizes[i])
    best = min(_assign(problem, by_size), _assign(problem, problem.by_birth), key=_cost)
    rng, fruitless = random.Random(0), 0
    while _cost(best)[0] > least and fruitless < _FRUITLESS_ROUNDS and time.monotonic() < deadline:
        spread = rng.choice((0.01, 0.3, 1.0))
        order = sorted(by_size, key=lambda i: -sizes[i] * rng.lognormvariate(0, spread))
        found = _assign(problem, order)
        best, fruitless = (found, 0) if _cost(found) < _cost(best) else (best, fruitless + 1)
    return best._replace(plan=best.plan._replace(is_optimal=best.plan.arena_bytes == least))


def _cost(blobs: Blobs) -> tuple[int, int]:
    return blobs.plan.arena_bytes, len(blobs.sizes)


def _assign(problem: PackingProblem, order: Sequence[int]) -> Blobs:
    """Give each buffer in turn the free blob that grows least, and then wastes least."""
    buffers = problem.buffers
    tenants: list[list[tuple[int, int]]] = []
    sizes: list[int] = []
    numbers = [0] * len(buffers)
    fewer = max(_NEWEST, min(_MOST_TRIED, _MOST_LOOKS // (len(buffers) + 1)))

    def is_free(blob: int, index: int) -> bool:
        own = tenants[blob]
        place = bisect_left(own, (buffers[index].first, index))
        follows = place == 0 or problem.precedes(own[place - 1][1], index)
        return follows and (place == len(own) or problem.precedes(index, own[place][1]))

    for index in order:
        size, count = buffers[index].nbytes, len(sizes)
        oldest = _MOST_TRIED if count <= _MOST_TRIED + _NEWEST else fewer
        tried = (*range(min(count, oldest)), *range(max(oldest, count - _NEWEST), count))
        free = (blob for blob in tried if is_free(blob, index))
        blob = min(free, key=lambda b: (max(0, size - sizes[b]), sizes[b]), default=count)
        if blob == count:
            tenants.append([])
            sizes.append(0)
        insort(tenants[blob], (buffers[index].first, index))
        numbers[index], sizes[blob] = blob, max(sizes[blob], size)
    starts = list(accumulate(sizes, initial=0))
    return Blobs(numbers, sizes, ArenaPlan([starts[blob] for blob in numbers], starts[-1]))


def _least_bytes(problem: PackingProblem) -> int:
    """The nth largest blob must hold the nth largest buffer of every step."""
    buffers = problem.buffers
    largest: list[int] = []
    alive: list[tuple[int, int]] = []
    for index in problem.by_birth:
        while alive and alive[0][0] < buffers[index].first:
            heapq.heappop(alive)
        heapq.heappush(alive, (buffers[index].last, buffers[index].nbytes))
        if len(alive) <= _MOST_TRIED:
            ranked = sorted((size for _, size in alive), reverse=True)
            largest = list(map(max, zip_longest(largest, ranked, fillvalue=0)))
    return max(sum(largest), problem.lower_bound)
