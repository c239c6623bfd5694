import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiler_cli.analysis.memory.lifetimes import Buffer
from profiler_cli.analysis.memory.packing import (
    ArenaPlan,
    OverlapError,
    PackingProblem,
    pack,
    share_blobs,
)
from profiler_cli.analysis.memory.planner import search
from profiler_cli.analysis.memory.skyline import NoPlan, Skyline

ITEMS = st.lists(st.tuples(st.integers(1, 300), st.integers(0, 20), st.integers(0, 8)), max_size=40)
ALWAYS = settings(derandomize=True, database=None, max_examples=200, deadline=None)


def overlaps(buffers, offsets):
    pairs = itertools.combinations(zip(buffers, offsets, strict=True), 2)
    return any(
        a.first <= b.last
        and b.first <= a.last
        and a_at < b_at + b.nbytes
        and b_at < a_at + a.nbytes
        for (a, a_at), (b, b_at) in pairs
    )


def lowest_by_brute_force(buffers):
    """Stack the buffers in every order. Some order gives any plan, or a lower one."""
    heights = []
    for order in itertools.permutations(buffers):
        tops = [0] * 12
        for b in order:
            span = slice(b.first, b.last + 1)
            tops[span] = [max(tops[span]) + b.nbytes] * len(tops[span])
        heights.append(max(tops))
    return min(heights)


@pytest.mark.slow
@ALWAYS
@given(ITEMS)
def test_a_plan_is_aligned_and_buffers_alive_together_never_overlap(items):
    buffers = [Buffer("b", size, first, first + length) for size, first, length in items]
    problem = PackingProblem.of(buffers)
    for plan in (pack(problem), share_blobs(problem).plan):
        placed = zip(buffers, plan.offsets, strict=True)
        assert all(at % 16 == 0 and 0 <= at <= plan.arena_bytes - b.nbytes for b, at in placed)
        assert not overlaps(buffers, plan.offsets)


@ALWAYS
@given(ITEMS, st.randoms(use_true_random=False))
def test_the_check_finds_every_overlap_and_nothing_else(items, rng):
    buffers = [Buffer("b", size, first, first + length) for size, first, length in items]
    problem = PackingProblem(buffers)
    offsets = list(pack(problem).offsets)
    if offsets:
        offsets[rng.randrange(len(offsets))] = rng.randrange(1500)
    if overlaps(buffers, offsets):
        with pytest.raises(OverlapError, match="overlaps"):
            problem.check(ArenaPlan(offsets, 10**6))
    else:
        problem.check(ArenaPlan(offsets, 10**6))


@pytest.mark.slow
def test_the_exact_search_agrees_with_brute_force_on_both_sides_of_the_optimum():
    rng = random.Random(0)
    for _ in range(150):
        firsts = [rng.randrange(6) for _ in range(6)]
        buffers = [Buffer("b", rng.randint(1, 6), f, f + rng.randrange(4)) for f in firsts]
        skyline, lowest = Skyline(buffers), lowest_by_brute_force(buffers)
        assert skyline.attempt(lowest - 1, 10**6, math.inf) is NoPlan.IMPOSSIBLE
        offsets = skyline.attempt(lowest, 10**6, math.inf)
        assert not overlaps(buffers, offsets)
        assert PackingProblem(buffers).plan(offsets).arena_bytes == lowest


def test_a_plan_above_the_lower_bound_is_proven_optimal():
    spans = [(2, 0, 2), (2, 0, 3), (1, 3, 4), (1, 3, 5), (1, 4, 5), (1, 4, 4), (2, 5, 6), (2, 6, 6)]
    problem = PackingProblem([Buffer("b", *span) for span in spans])
    best = search(problem, pack(problem), math.inf)
    assert (problem.lower_bound, best.is_optimal) == (4, True)
    assert best.arena_bytes == lowest_by_brute_force(problem.buffers) == 5


def test_the_search_finds_the_perfect_packing_that_a_problem_was_cut_from():
    rng, missed = random.Random(1), 0
    for _ in range(20):
        pieces = [(1000, 0, 99)]
        while len(pieces) < 40:
            size, first, last = pieces.pop(rng.randrange(len(pieces)))
            if rng.random() < 0.5 and first < last:
                cut = rng.randrange(first, last)
                pieces += [(size, first, cut), (size, cut + 1, last)]
            else:
                cut = rng.randrange(size)
                pieces += [(n, first, last) for n in (cut, size - cut) if n]
        problem = PackingProblem([Buffer("b", *piece) for piece in pieces])
        missed += pack(problem).arena_bytes > 1000
        best = search(problem, pack(problem), math.inf)
        assert (best.arena_bytes, best.is_optimal) == (1000, True)
        assert not overlaps(problem.buffers, best.offsets)
    assert missed


def test_many_buffers_that_are_all_alive_together_are_still_placed():
    sizes = [Buffer("a", 16, 0, 0), Buffer("b", 32, 1, 50_000)]
    sizes += [Buffer("b", 32, step, 50_000) for step in range(50_000)]
    assert pack(PackingProblem.of(sizes)).arena_bytes <= 16 + 32 * 50_001


@ALWAYS
@given(ITEMS, st.booleans(), st.randoms(use_true_random=False))
def test_neighbours_are_the_buffers_that_may_be_alive_together(items, in_any_order, rng):
    buffers = [Buffer("b", size, first, first + length) for size, first, length in items]
    free = [(rng.getrandbits(30) if in_any_order else 2**30 - 1) << b.last + 1 for b in buffers]
    neighbours = PackingProblem(buffers, free if in_any_order else None).neighbours
    for one, found in enumerate(neighbours):
        apart = {n for n, b in enumerate(buffers) if free[one] >> b.first & 1}
        apart |= {n for n, mask in enumerate(free) if mask >> buffers[one].first & 1}
        assert sorted(found) == sorted(set(range(len(buffers))) - apart - {one})


def test_sizes_beyond_64_bits_are_still_searched():
    buffers = [Buffer(str(n), 2**70 + n, n, n + 1) for n in range(3)]
    stacked = ArenaPlan([0, 2**71, 2**72], 2**73)
    assert search(PackingProblem(buffers), stacked, math.inf).arena_bytes == 2 * 2**70 + 3
