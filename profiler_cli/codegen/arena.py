"""Place the activations and the kernels' scratch. No clock has a say, so plans repeat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from profiler_cli.codegen.contents import Contents
from profiler_cli.graph.model import Graph, Tensor
from profiler_cli.memory.in_place import find_reuses
from profiler_cli.memory.lifetimes import ALIGNMENT, Buffer, Timeline, aligned, timeline
from profiler_cli.memory.planner import Rules, lay_out, plan_graph
from profiler_cli.memory.problem import OverlapError, Plan, Problem

_QUICK = Rules(time_limit_s=0)


@dataclass(frozen=True, slots=True)
class Arena:
    """Where everything lies."""

    nbytes: int
    offsets: Mapping[Tensor, int]
    #: The offset of the scratch of each layer that has any, by the layer's number.
    scratch: Mapping[int, int]


def plan_arena(graph: Graph, contents: Contents, scratch_bytes: Sequence[int]) -> Arena:
    """Return the lowest of a few plans, given the scratch that each layer needs."""
    schedule = timeline(graph)
    scratch = [Buffer("scratch", size, at, at) for at, size in enumerate(scratch_bytes) if size]
    best = min(_plans(graph, schedule, contents, scratch), key=lambda plan: plan.arena_bytes)
    count = len(schedule.tensors)
    return Arena(
        best.arena_bytes,
        dict(zip(schedule.tensors, best.offsets[:count], strict=True)),
        {b.first: offset for b, offset in zip(scratch, best.offsets[count:], strict=True)},
    )


def _plans(
    graph: Graph, schedule: Timeline, contents: Contents, scratch: Sequence[Buffer]
) -> Iterator[Plan]:
    reuses = find_reuses(schedule, True, (), set(graph.outputs), None)
    together = lay_out([*schedule.buffers, *scratch], _QUICK, 0, reuses).plan
    yield together
    if together.is_optimal:
        return
    apart = plan_graph(graph, Rules(in_place=True, time_limit_s=0)).layout.plan
    yield _with_scratch(schedule.buffers, apart.offsets, scratch)
    # `mprof fit` searched for the plan that it stored, which a quick one may not match.
    stored = contents.planned_offsets(list(schedule.tensors))
    if stored and not any(offset % ALIGNMENT for offset in stored):
        problem = Problem.of(schedule.buffers)
        try:
            problem.check(problem.plan(stored))
        except OverlapError:
            return
        yield _with_scratch(schedule.buffers, stored, scratch)


def _with_scratch(
    buffers: Sequence[Buffer], offsets: Sequence[int], scratch: Sequence[Buffer]
) -> Plan:
    """Put each layer's scratch in the lowest gap that the activations leave at its step."""
    spans = sorted(
        (offset, offset + aligned(buffer.nbytes), buffer.first, buffer.last)
        for buffer, offset in zip(buffers, offsets, strict=True)
    )
    places, height = [], max((span[1] for span in spans), default=0)
    for each in scratch:
        place = 0
        for start, end, first, last in spans:
            if first <= each.first <= last and start < place + each.nbytes:
                place = max(place, end)
        places.append(place)
        height = max(height, place + aligned(each.nbytes))
    return Plan([*offsets, *places], height)
