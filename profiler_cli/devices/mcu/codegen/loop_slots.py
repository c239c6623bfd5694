"""Plan memory so that each trip of a loop finds its tensors at the same addresses."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

from profiler_cli.analysis.memory import packing
from profiler_cli.analysis.memory.lifetimes import Buffer, aligned
from profiler_cli.devices.mcu.codegen.base import KernelCall
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.repeats import RepeatedCalls, find_repeats
from profiler_cli.devices.mcu.codegen.sharing import MemoryBlock, SharedBlocks

#: A tensor that outlives its trip takes turns at a few addresses.
_LAGS = (1, 2, 4)
#: The pairs of blocks that all tries of one plan may look at.
_LOOP_PLAN_WORK, _MAX_SHUFFLES, _PROMOTIONS = 2_000_000, 60, 6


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


def plan_for_loops(
    calls: Sequence[KernelCall], shared: SharedBlocks, kinds: CallKinds, lower_bound: int
) -> packing.ArenaPlan | None:
    """Return a plan for the distinct blocks, in their order, or None if no calls repeat."""
    numbers = kinds.of(calls, shared.blocks)
    if not (outer := [repeat for repeat in find_repeats(numbers) if repeat.trips > 1]):
        return None
    slots = {block: _Slot(block) for block in shared.blocks.values()}
    for repeat in outer:
        for inner in find_repeats(numbers[repeat.start : repeat.start + repeat.period]):
            _merge_trips(inner._replace(start=repeat.start + inner.start), calls, shared, slots)
        _merge_trips(repeat, calls, shared, slots)
    distinct = list(dict.fromkeys(slots.values()))
    if (plan := _pack(_SlotProblem(distinct, lower_bound))) is None:
        return None
    starts = dict(zip(distinct, plan.offsets, strict=True))
    return packing.ArenaPlan([starts[slot] for slot in slots.values()], plan.arena_bytes)


def _merge_trips(
    repeat: RepeatedCalls,
    calls: Sequence[KernelCall],
    shared: SharedBlocks,
    slots: dict[MemoryBlock, _Slot],
) -> None:
    """Give each operand the slot that it had on the latest trip whose slot is free again."""
    start, period, trips = repeat
    for position in range(start + period, start + period * trips):
        earlier = [calls[at] for lag in _LAGS if (at := position - lag * period) >= start]
        for operands in zip(*(call.addresses for call in (calls[position], *earlier)), strict=True):
            if not (operands[0] and operands[0].tensor in shared.blocks):
                continue
            slot, *others = (slots[shared.blocks[each.tensor]] for each in filter(None, operands))
            match = next(
                (each for each in others if each is slot or not each.busy & slot.busy), slot
            )
            if match is not slot:
                small, large = sorted((slot, match), key=lambda each: len(each.blocks))
                large.blocks += small.blocks
                large.busy |= small.busy
                slots |= dict.fromkeys(small.blocks, large)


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
