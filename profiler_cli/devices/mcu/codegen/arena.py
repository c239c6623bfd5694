"""Place the tensors of some calls in one arena. No search is timed, so plans are repeatable."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profiler_cli.analysis.memory import packing, planner
from profiler_cli.analysis.memory.lifetimes import Buffer
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.loop_slots import plan_for_loops
from profiler_cli.devices.mcu.codegen.lowering import LayerCall
from profiler_cli.devices.mcu.codegen.sharing import MemoryBlock, SharedBlocks
from profiler_cli.devices.mcu.codegen.streaming import streamed
from profiler_cli.graph.ir.model import Graph, Tensor

#: A plan that keeps repeated calls at the same addresses may be so much larger, for its loops.
_LOOP_ALLOWANCE = 1.03
_EXACT_ATTEMPTS = 9


class ArenaLayout(NamedTuple):
    """The calls that are left to make, the arena's size, and the offset of each tensor in it."""

    steps: Sequence[LayerCall]
    nbytes: int
    offsets: Mapping[Tensor, int]


def plan_arena(steps: Sequence[LayerCall], graph: Graph, kinds: CallKinds) -> ArenaLayout:
    """Return the smallest of a few plans, but one that allows loops if that is nearly as small."""
    orders = [list(steps)] if (moved := streamed(steps)) == list(steps) else [list(steps), moved]
    schedules = [(order, SharedBlocks([call for _, call in order], graph)) for order in orders]
    best = _looped_layout(*schedules[-1], kinds)
    to_beat = best.nbytes / _LOOP_ALLOWANCE if best else math.inf
    problems = [(_problem(shared), order, shared) for order, shared in schedules]
    for problem, order, shared in sorted(problems, key=lambda each: each[0].lower_bound):
        if problem.lower_bound < to_beat:
            plan = planner.search_briefly(problem, _EXACT_ATTEMPTS)
            if plan.arena_bytes < to_beat:
                best, to_beat = _layout(order, shared, plan), plan.arena_bytes
    assert best
    return best


def _looped_layout(
    steps: Sequence[LayerCall], shared: SharedBlocks, kinds: CallKinds
) -> ArenaLayout | None:
    calls = [call for _, call in steps if not shared.is_idle(call)]
    plan = plan_for_loops(calls, shared, kinds, _problem(shared).lower_bound)
    return _layout(steps, shared, plan) if plan else None


def _blocks(shared: SharedBlocks) -> list[MemoryBlock]:
    return list(dict.fromkeys(shared.blocks.values()))


def _problem(shared: SharedBlocks) -> packing.PackingProblem:
    return packing.PackingProblem.of(
        [Buffer("", b.nbytes, b.first, b.last) for b in _blocks(shared)]
    )


def _layout(
    steps: Sequence[LayerCall], shared: SharedBlocks, plan: packing.ArenaPlan
) -> ArenaLayout:
    _problem(shared).check(plan)
    starts = dict(zip(_blocks(shared), plan.offsets, strict=True))
    offsets = {t: starts[block] + block.offsets[t] for t, block in shared.blocks.items()}
    left = [step for step in steps if not shared.is_idle(step.call)]
    return ArenaLayout(left, plan.arena_bytes, offsets)
