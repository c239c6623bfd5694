"""Place the activations and the kernels' scratch. No search is timed, so plans are repeatable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT, Buffer, Timeline, aligned, timeline
from profiler_cli.analysis.memory.packing import ArenaPlan, OverlapError, PackingProblem
from profiler_cli.analysis.memory.planner import PlanOptions, lay_out, plan_graph
from profiler_cli.analysis.memory.precedence import find_reuses
from profiler_cli.devices.mcu.codegen.base import StoredTensors
from profiler_cli.graph.ir.model import Graph, Tensor

_QUICK = PlanOptions(time_limit_s=0)


@dataclass(frozen=True, slots=True)
class ArenaLayout:
    """The size of the arena, and the offset of each tensor and scratch buffer in it."""

    nbytes: int
    offsets: Mapping[Tensor, int]
    #: The offset of the scratch of each layer that has any, by the layer's number.
    scratch: Mapping[int, int]


def plan_arena(graph: Graph, stored: StoredTensors, scratch_bytes: Sequence[int]) -> ArenaLayout:
    """Return the smallest of a few plans, given the scratch that each layer needs."""
    schedule = timeline(graph)
    scratch = [Buffer("scratch", size, at, at) for at, size in enumerate(scratch_bytes) if size]
    best = min(_plans(graph, schedule, stored, scratch), key=lambda plan: plan.arena_bytes)
    count = len(schedule.tensors)
    return ArenaLayout(
        best.arena_bytes,
        dict(zip(schedule.tensors, best.offsets[:count], strict=True)),
        {b.first: offset for b, offset in zip(scratch, best.offsets[count:], strict=True)},
    )


def _plans(
    graph: Graph, schedule: Timeline, stored: StoredTensors, scratch: Sequence[Buffer]
) -> Iterator[ArenaPlan]:
    reuses = find_reuses(schedule, True, (), set(graph.outputs), None)
    together = lay_out([*schedule.buffers, *scratch], _QUICK, 0, reuses).plan
    yield together
    if together.is_optimal:
        return
    apart = plan_graph(graph, PlanOptions(in_place=True, time_limit_s=0)).layout.plan
    yield _with_scratch(schedule.buffers, apart.offsets, scratch)
    # `mprof fit` searched for the plan that it stored, which a quick one may not match.
    offsets = stored.planned_offsets(list(schedule.tensors))
    if offsets and not any(offset % ALIGNMENT for offset in offsets):
        problem = PackingProblem.of(schedule.buffers)
        try:
            problem.check(problem.plan(offsets))
        except OverlapError:
            return
        yield _with_scratch(schedule.buffers, offsets, scratch)


def _with_scratch(
    buffers: Sequence[Buffer], offsets: Sequence[int], scratch: Sequence[Buffer]
) -> ArenaPlan:
    """Put each layer's scratch in the lowest gap that the activations leave at its step."""
    spans = sorted(
        (offset, offset + aligned(buffer.nbytes), buffer.first, buffer.last)
        for buffer, offset in zip(buffers, offsets, strict=True)
    )
    scratch_offsets, height = [], max((span[1] for span in spans), default=0)
    for block in scratch:
        position = 0
        for start, end, first, last in spans:
            if first <= block.first <= last and start < position + block.nbytes:
                position = max(position, end)
        scratch_offsets.append(position)
        height = max(height, position + aligned(block.nbytes))
    return ArenaPlan([*offsets, *scratch_offsets], height)
