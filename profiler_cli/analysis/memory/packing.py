"""Quick placements of buffers in one arena. The same problem always gets the same plan."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle, islice

from profiler_cli.analysis.memory.blobs import share_blobs
from profiler_cli.analysis.memory.lifetimes import Buffer
from profiler_cli.analysis.memory.problem import ArenaPlan, PackingProblem

# A sweep looks at this many holes for each buffer, which keeps it linear.
_MOST_HOLES = 64
_MOST_PLACEMENTS = 48
#: What is placed first: the large, the large and long-lived, the last to die, the first born.
_RANKS: tuple[Callable[[Buffer], float], ...] = (
    lambda b: -b.nbytes,
    lambda b: -b.nbytes * (b.last - b.first + 1) ** 0.5,
    lambda b: -b.last,
    lambda b: b.first,
)
# The buffers and pairs that all placements together may look at: about a tenth of a second.
_QUICK_WORK = 200_000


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
    for stream in islice(cycle(streams), max(1, min(_MOST_PLACEMENTS, _QUICK_WORK // work))):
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
        for position, (start, end) in enumerate(holes[:_MOST_HOLES]):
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
        offset, size = 0, buffers[index].nbytes
        for start, end in sorted(spans[other] for other in neighbours[index] if other in spans):
            if start - offset >= size:
                break
            offset = max(offset, end)
        spans[index] = offset, offset + size
    return [spans[index][0] for index in range(len(buffers))]
