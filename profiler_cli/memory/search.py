"""Improve on a quick plan until it is proven optimal, is low enough, or time is up."""

import math
import random
import time
from itertools import count, islice

from profiler_cli.memory.packing import promotions
from profiler_cli.memory.problem import Plan, Problem

# The exact search holds a state for each buffer that it has placed, which is quadratic.
_MOST_BUFFERS = 4_000
# It counts in 64 bits.
_MOST_BYTES = 2**58
_FRUITLESS_ROUNDS = 50
#: Each attempt aims so far from the lower bound toward the best plan. The bound itself is often
#: the easiest to reach, since a search with no slack sees its mistakes soonest.
_AIMS = (0, 0, 0.5, 0, 0.9, 0, 0.2, 0, 1)


def search(problem: Problem, best: Plan, deadline: float, enough_bytes: int = 0) -> Plan:
    """Return a plan that is no higher than `best`."""
    if best.is_optimal or best.arena_bytes <= enough_bytes or time.monotonic() >= deadline:
        return best
    is_small = len(problem.buffers) <= _MOST_BUFFERS and best.arena_bytes <= _MOST_BYTES
    is_exact = problem.free_at is None and is_small
    return (_exactly if is_exact else _by_shuffling)(problem, best, deadline, enough_bytes)


def _exactly(problem: Problem, best: Plan, deadline: float, enough_bytes: int) -> Plan:
    from profiler_cli.memory.skyline import NoPlan, Skyline

    skyline, least = Skyline(problem.buffers), problem.lower_bound
    unit = math.gcd(*(buffer.nbytes for buffer in problem.buffers))
    for attempt in count(1):
        if best.arena_bytes <= max(least, enough_bytes) or time.monotonic() >= deadline:
            break
        lowest = max(least, enough_bytes // unit * unit)
        aim = _AIMS[attempt % len(_AIMS)] * (best.arena_bytes - unit - lowest)
        capacity = lowest + int(aim) // unit * unit
        # Most attempts are short. One in 2**n is longer, so that a proof is reached in the end.
        choices = (3 * len(problem.buffers) + 100) * max(1, (attempt & -attempt) // 8)
        found = skyline.attempt(capacity, choices, deadline)
        if found is NoPlan.IMPOSSIBLE:
            least = capacity + unit
        elif isinstance(found, list):
            best = problem.plan(found)
    return best._replace(is_optimal=best.arena_bytes == least)


def _by_shuffling(problem: Problem, best: Plan, deadline: float, enough_bytes: int) -> Plan:
    rng, fruitless = random.Random(0), 0
    while fruitless < _FRUITLESS_ROUNDS and problem.neighbours is not None:
        ranks = [-buffer.nbytes * rng.lognormvariate(0, 0.5) for buffer in problem.buffers]
        fruitless += 1
        for plan in islice(promotions(problem, ranks), 8):
            if plan.arena_bytes < best.arena_bytes:
                best, fruitless = plan, 0
            if best.is_optimal or best.arena_bytes <= enough_bytes or time.monotonic() >= deadline:
                return best
    return best
