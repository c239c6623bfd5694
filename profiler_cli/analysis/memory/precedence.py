"""Which steps must come before which, in any valid order."""

from collections.abc import Collection, Sequence

from profiler_cli.analysis.memory.lifetimes import Timeline
from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.families import is_repeatable
from profiler_cli.graph.ir.model import ORT, OWN, TFLITE, Graph, Node, Role, Tensor

#: A mask of steps for each step takes memory that grows with the square of their number.
_MOST_STEPS = 50_000


def needs_of(nodes: Sequence[Node]) -> list[set[int]]:
    """List for each node those whose outputs it reads."""
    writers = {tensor: n for n, node in enumerate(nodes) for tensor in node.outputs if tensor}
    return [{writers[t] for t in node.inputs + node.captures if t in writers} for node in nodes]


def has_effects(node: Node) -> bool:
    """Tell whether a node may do more than compute its outputs, so that its turn matters."""
    is_known = node.domain in ("", ORT, TFLITE, OWN) and is_repeatable(node.op)
    return not is_known or bool(node.bodies) or any(t and t.role is Role.STATE for t in node.inputs)


def readers_of(steps: Sequence[Node]) -> dict[Tensor, list[int]]:
    """List the steps that read each tensor."""
    readers: dict[Tensor, list[int]] = {}
    for step, node in enumerate(steps):
        for tensor in dict.fromkeys(node.inputs + node.captures):
            if tensor:
                readers.setdefault(tensor, []).append(step)
    return readers


def followers_of(graph: Graph, schedule: Timeline) -> list[int]:
    """Return for each step a mask of those that cannot begin until it has ended.

    The steps of a node's bodies keep their order.
    """
    if len(schedule.steps) > _MOST_STEPS:
        raise InputError(f"--parallel takes up to {_MOST_STEPS:,} operators. Leave it out.")
    outermost = set(graph.nodes)
    ends = [step for step, node in enumerate(schedule.steps) if node in outermost]
    needs = needs_of([schedule.steps[step] for step in ends])
    followers = [0] * len(schedule.steps)
    for number in reversed(range(len(ends))):
        begin = ends[number - 1] + 1 if number else 0
        for step in reversed(range(begin, ends[number])):
            followers[step] = followers[step + 1] | 1 << step + 1
        for needed in needs[number]:
            followers[ends[needed]] |= followers[begin] | 1 << begin
    return followers


def free_at(schedule: Timeline, followers: Sequence[int], pinned: Collection[Tensor]) -> list[int]:
    """Return for each buffer a mask of the steps that cannot begin until it is dead."""
    readers, masks = readers_of(schedule.steps), []
    for tensor, buffer in zip(schedule.tensors, schedule.buffers, strict=True):
        mask = 0 if tensor in pinned or not followers else followers[buffer.last]
        for step in readers.get(tensor, ()):
            if mask is not followers[step]:  # most buffers can share their last step's mask
                mask &= followers[step]
        masks.append(mask)
    return masks
