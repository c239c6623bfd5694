"""Place the tensors of some calls in one arena. No search is timed, so plans are repeatable."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from profiler_cli.analysis.memory import packing, planner
from profiler_cli.analysis.memory.lifetimes import Buffer, aligned
from profiler_cli.devices.mcu.codegen.base import KernelCall
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.lowering import LayerCall
from profiler_cli.devices.mcu.codegen.repeats import RepeatedCalls, find_repeats
from profiler_cli.devices.mcu.codegen.sharing import MemoryBlock, SharedBlocks
from profiler_cli.devices.mcu.codegen.streaming import streamed
from profiler_cli.graph.ir.model import Graph, Tensor

#: A plan that keeps repeated calls at the same addresses may be so much larger, for its loops.
_LOOP_ALLOWANCE = 1.03
#: A tensor that outlives its trip takes turns at a few addresses.
_LAGS = (1, 2, 4)
_EXACT_ATTEMPTS = 9
#: The pairs of blocks that all tries of one plan with loops may look at.
_LOOP_PLAN_WORK, _MAX_SHUFFLES, _PROMOTIONS = 2_000_000, 60, 6


class ArenaLayout(NamedTuple):
    """The calls that are left to make, the arena's size, and the offset of each tensor in it."""

    steps: Sequence[LayerCall]
    nbytes: int
    offsets: Mapping[Tensor, int]


def plan_arena(steps: Sequence[LayerCall], graph: Graph, kinds: CallKinds) -> ArenaLayout:
    """Return the smallest of a few plans, but one that allows loops if that is nearly as small."""
    orders = [list(steps)] if (moved := streamed(steps)) == list(steps) else [list(steps), moved]
    schedules = [(order, SharedBlocks([call for _, call in order], graph)) for order in orders]
    looped = _looped_layout(*schedules[-1], kinds)
    problems = [(_problem(shared), order, shared) for order, shared in schedules]
    best: ArenaLayout | None = None
    for problem, order, shared in sorted(problems, key=lambda each: each[0].lower_bound):
        sizes = (
            *([best.nbytes] if best else []),
            *([looped.nbytes / _LOOP_ALLOWANCE] if looped else []),
        )
        if not sizes or problem.lower_bound < min(sizes):
            plan = planner.search_briefly(problem, _EXACT_ATTEMPTS)
            if not sizes or plan.arena_bytes < min(sizes):
                best = _layout(
                    order,
                    shared,
                    dict(zip(_blocks(shared), plan.offsets, strict=True)),
                    plan.arena_bytes,
                )
    chosen = best or looped
    assert chosen
    return chosen


def _blocks(shared: SharedBlocks) -> list[MemoryBlock]:
    return list(dict.fromkeys(shared.blocks.values()))


def _problem(shared: SharedBlocks) -> packing.PackingProblem:
    return packing.PackingProblem.of(
        [Buffer("", b.nbytes, b.first, b.last) for b in _blocks(shared)]
    )


def _layout(
    steps: Sequence[LayerCall], shared: SharedBlocks, starts: Mapping[MemoryBlock, int], nbytes: int
) -> ArenaLayout:
    _problem(shared).check(packing.ArenaPlan([starts[block] for block in _blocks(shared)], nbytes))
    offsets = {t: starts[block] + block.offsets[t] for t, block in shared.blocks.items()}
    return ArenaLayout([step for step in steps if not shared.is_idle(step.call)], nbytes, offsets)


class _Slot:
    """Blocks that get one address, since they play one part on several trips of a loop."""

    def __init__(self, block: MemoryBlock) -> None:
        self.blocks = [block]
        #: A bit for each call during which it is in use.
        self.busy = (2 << block.last) - (1 << block.first)


class _SlotProblem(packing.PackingProblem):
    """Buffers that are in use during several stretches of time."""

    def __init__(self, slots: Sequence[_Slot], lower_bound: int) -> None:
        super().__init__(
            [
                Buffer(
                    "",
                    max(aligned(b.nbytes) for b in s.blocks),
                    min(b.first for b in s.blocks),
                    max(b.last for b in s.blocks),
                )
                for s in slots
            ]
        )
        self._slots, self.lower_bound = slots, lower_bound

    def _clashes(self) -> Iterator[list[int]]:
        for index, later in zip(self.by_birth, super()._clashes(), strict=True):
            yield [other for other in later if self._slots[index].busy & self._slots[other].busy]


def _looped_layout(
    steps: Sequence[LayerCall], shared: SharedBlocks, kinds: CallKinds
) -> ArenaLayout | None:
    calls = [call for _, call in steps if not shared.is_idle(call)]
    numbers = kinds.of(calls, shared.blocks)
    if not (outer := [repeat for repeat in find_repeats(numbers) if repeat.trips > 1]):
        return None
    slots = {block: _Slot(block) for block in _blocks(shared)}
    for repeat in outer:
        for inner in find_repeats(numbers[repeat.start : repeat.start + repeat.period]):
            _merge_trips(inner._replace(start=repeat.start + inner.start), calls, shared, slots)
        _merge_trips(repeat, calls, shared, slots)
    distinct = list(dict.fromkeys(slots.values()))
    if (plan := _pack(_SlotProblem(distinct, _problem(shared).lower_bound))) is None:
        return None
    starts = {
        block: at for slot, at in zip(distinct, plan.offsets, strict=True) for block in slot.blocks
    }
    return _layout(steps, shared, starts, plan.arena_bytes)


def _merge_trips(
    repeat: RepeatedCalls,
    calls: Sequence[KernelCall],
    shared: SharedBlocks,
    slots: dict[MemoryBlock, _Slot],
) -> None:
    start, period, trips = repeat
    for position in range(start + period, start + period * trips):
        for role, address in enumerate(calls[position].addresses):
            if not (address and (block := shared.blocks.get(address.tensor))):
                continue
            for before in (position - lag * period for lag in _LAGS):
                earlier = calls[before].addresses[role] if before >= start else None
                slot, other = slots[block], earlier and slots[shared.blocks[earlier.tensor]]
                if other and not slot.busy & other.busy:
                    small, large = sorted((slot, other), key=lambda each: len(each.blocks))
                    large.blocks += small.blocks
                    large.busy |= small.busy
                    slots |= dict.fromkeys(small.blocks, large)
                if slots[block] is (earlier and slots[shared.blocks[earlier.tensor]]):
                    break


def _pack(problem: _SlotProblem) -> packing.ArenaPlan | None:
    """Place the largest first, in an order that is shuffled ever more."""
    if problem.neighbours is None:
        return None
    work, rng, plans = sum(len(each) + 1 for each in problem.neighbours), random.Random(0), []
    for number in range(max(1, min(_MAX_SHUFFLES, _LOOP_PLAN_WORK // (work * _PROMOTIONS)))):
        ranks = [-b.nbytes * rng.lognormvariate(0, min(number / 10, 1)) for b in problem.buffers]
        for plan in islice(packing.promotions(problem, ranks), _PROMOTIONS):
            plans.append(plan)
            if plan.is_optimal:
                return plan
    return min(plans, key=lambda plan: plan.arena_bytes)
