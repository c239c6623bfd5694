"""From a graph, or from bare buffers, to a plan that has been checked."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

from profiler_cli.analysis.memory import packing
from profiler_cli.analysis.memory.lifetimes import Buffer, Timeline, live_bytes, timeline
from profiler_cli.analysis.memory.order import Liveness, best_order
from profiler_cli.analysis.memory.precedence import find_reuses, follower_masks, free_at
from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.model import Graph, Role

# The exact search holds a state for each buffer that it has placed, which is quadratic.
_MAX_BUFFERS, _MAX_BUFFERS_BRIEFLY = 4_000, 600
# The exact search counts in 64 bits.
_MAX_BYTES = 2**58
_FRUITLESS_ROUNDS = 50
#: Each attempt aims so far from the lower bound toward the best plan. The bound itself is often
#: the easiest to reach, since a search with no slack sees its mistakes soonest.
_AIMS = (0, 0, 0.5, 0, 0.9, 0, 0.2, 0, 1)
TIME_LIMIT_S = 5.0


def search(
    problem: packing.PackingProblem, best: packing.ArenaPlan, deadline: float, enough_bytes: int = 0
) -> packing.ArenaPlan:
    """Return a plan that is no higher than `best`."""
    if best.is_optimal or best.arena_bytes <= enough_bytes or time.monotonic() >= deadline:
        return best
    is_small = len(problem.buffers) <= _MAX_BUFFERS and best.arena_bytes <= _MAX_BYTES
    is_exact = problem.free_at is None and is_small
    return (_exactly if is_exact else _by_shuffling)(problem, best, deadline, enough_bytes)


def search_briefly(problem: packing.PackingProblem, max_attempts: int) -> packing.ArenaPlan:
    """Return a low plan. No clock has a say, so one problem always gets the same."""
    best = packing.pack(problem)
    if best.is_optimal or len(problem.buffers) > _MAX_BUFFERS_BRIEFLY:
        return best
    return _exactly(problem, best, math.inf, 0, max_attempts)


def _exactly(
    problem: packing.PackingProblem,
    best: packing.ArenaPlan,
    deadline: float,
    enough_bytes: int,
    max_attempts: int | None = None,
) -> packing.ArenaPlan:
    from profiler_cli.analysis.memory.skyline import NoPlan, Skyline

    skyline, lower = Skyline(problem.buffers), problem.lower_bound
    unit = math.gcd(*(buffer.nbytes for buffer in problem.buffers))
    for attempt in islice(count(1), max_attempts):
        if best.arena_bytes <= max(lower, enough_bytes) or time.monotonic() >= deadline:
            break
        lowest = max(lower, enough_bytes // unit * unit)
        aim = _AIMS[attempt % len(_AIMS)] * (best.arena_bytes - unit - lowest)
        capacity = lowest + int(aim) // unit * unit
        # Most attempts are short. One in 2**n is longer, so that a proof is reached in the end.
        choices = (3 * len(problem.buffers) + 100) * max(1, (attempt & -attempt) // 8)
        found = skyline.attempt(capacity, choices, deadline)
        if found is NoPlan.IMPOSSIBLE:
            lower = capacity + unit
        elif isinstance(found, list):
            best = problem.plan(found)
    return best._replace(is_optimal=best.arena_bytes == lower)


def _by_shuffling(
    problem: packing.PackingProblem, best: packing.ArenaPlan, deadline: float, enough_bytes: int
) -> packing.ArenaPlan:
    rng, fruitless = random.Random(0), 0
    while fruitless < _FRUITLESS_ROUNDS and problem.neighbours is not None:
        ranks = [-buffer.nbytes * rng.lognormvariate(0, 0.5) for buffer in problem.buffers]
        fruitless += 1
        for plan in islice(packing.promotions(problem, ranks), 8):
            if plan.arena_bytes < best.arena_bytes:
                best, fruitless = plan, 0
            if best.is_optimal or best.arena_bytes <= enough_bytes or time.monotonic() >= deadline:
                return best
    return best


@dataclass(frozen=True, slots=True)
class PlanOptions(Liveness):
    """What kind of plan is wanted."""

    parallel: bool = False
    blobs: bool = False
    reorder: bool = False
    time_limit_s: float = TIME_LIMIT_S
    #: An arena this small ends the search.
    enough_bytes: int = 0


class Layout(NamedTuple):
    """Where some buffers go."""

    plan: packing.ArenaPlan
    lower_bound_bytes: int
    #: The aligned bytes in use at each step.
    live_bytes: Sequence[int]
    was_searched: bool
    blobs: packing.Blobs | None


class GraphPlan(NamedTuple):
    """A graph in the order in which it is to run, and its memory."""

    graph: Graph
    schedule: Timeline
    layout: Layout
    #: The buffer that each buffer is written over.
    reuses: Mapping[int, int]
    #: Whether no other order has a lower peak. None if none was tried.
    is_best_order: bool | None = None


def plan_graph(graph: Graph, options: PlanOptions) -> GraphPlan:
    """Plan a graph's activations, or raise InputError."""
    require_known_sizes(graph)
    started, is_best_order = time.monotonic(), None
    if options.reorder:
        graph, is_best_order = best_order(graph, options, started + options.time_limit_s / 2)
    schedule, pinned = timeline(graph, options.kept), {*graph.outputs, *options.kept}
    followers = follower_masks(graph, schedule) if options.parallel else None
    reuses = {}
    if options.in_place or options.demanded:
        reuses = find_reuses(schedule, options.in_place, options.demanded, pinned, followers)
    masks = None if followers is None else free_at(schedule, followers, pinned)
    layout = lay_out(schedule.buffers, options, started + options.time_limit_s, reuses, masks)
    return GraphPlan(graph, schedule, layout, reuses, is_best_order)


def lay_out(
    buffers: Sequence[Buffer],
    options: PlanOptions,
    deadline: float,
    reuses: Mapping[int, int] | None = None,
    masks: Sequence[int] | None = None,
) -> Layout:
    """Place buffers. Those that are written over each other count as one block."""
    blocks, lasts, numbers = _blocks(buffers, reuses or {})
    problem = packing.PackingProblem.of(
        blocks, options.alignment, masks and [masks[last] for last in lasts]
    )
    blobs = None
    if options.blobs:
        quick, blobs = packing.share_blobs(problem).plan, packing.share_blobs(problem, deadline)
        best, blobs = blobs.plan, blobs._replace(numbers=[blobs.numbers[n] for n in numbers])
    else:
        quick = packing.pack(problem)
        best = search(problem, quick, deadline, options.enough_bytes)
    plan = best._replace(offsets=[best.offsets[number] for number in numbers])
    packing.PackingProblem(buffers, masks).check(plan, reuses)
    was_searched = not quick.is_optimal and options.time_limit_s > 0
    return Layout(plan, problem.lower_bound, live_bytes(problem.buffers), was_searched, blobs)


def require_known_sizes(graph: Graph) -> None:
    """Raise InputError for the first activation whose size is not known."""
    for tensor in graph.inputs:
        if tensor.nbytes is None:
            cause = "holds strings" if tensor.dtype == "string" else "has no known size"
            raise InputError(
                f'its input "{tensor.name}" {cause}, so its memory cannot be planned. '
                "The input must be numeric, with a shape from the file or from --shape."
            )
    for node in graph.walk():
        for tensor in filter(None, node.outputs):
            if tensor.role is Role.ACTIVATION and tensor.nbytes is None:
                cause = f": {node.gap.reason}" if node.gap else ""
                raise InputError(
                    f'the size of its tensor "{tensor.name}", from "{node.name}" ({node.op}), is '
                    f"not known before it runs{cause}. A plan needs every size, so export the "
                    "model with a fixed one, or cut it before that tensor."
                )


def _blocks(
    buffers: Sequence[Buffer], reuses: Mapping[int, int]
) -> tuple[list[Buffer], list[int], list[int]]:
    """Return the blocks, the last buffer in each, and the block of each buffer."""
    blocks: list[Buffer] = []
    lasts: dict[int, int] = {}
    numbers: list[int] = []
    for index, buffer in enumerate(buffers):
        number = numbers[reuses[index]] if index in reuses else len(blocks)
        if index in reuses:
            old = blocks[number]
            blocks[number] = old._replace(nbytes=max(old.nbytes, buffer.nbytes), last=buffer.last)
        else:
            blocks.append(buffer)
        numbers.append(number)
        lasts[number] = index
    return blocks, list(lasts.values()), numbers
