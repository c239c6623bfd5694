"""Which steps must come before which in any valid order, and which can run in place.

An operator runs in place by writing its output over an input that no later step needs.
"""

from collections.abc import Collection, Sequence

from profiler_cli.analysis.memory.lifetimes import Timeline
from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.families import BROADCASTING, BY_CHANNEL, VIEWS, is_repeatable
from profiler_cli.graph.ir.model import MPROF, ORT, TFLITE, Graph, Node, Role, Tensor

#: A mask of steps for each step takes memory that grows with the square of their number.
_MAX_STEPS = 50_000


def dependencies(nodes: Sequence[Node]) -> list[set[int]]:
    """List for each node those whose outputs it reads."""
    writers = {tensor: n for n, node in enumerate(nodes) for tensor in node.outputs if tensor}
    return [{writers[t] for t in node.inputs + node.captures if t in writers} for node in nodes]


def has_effects(node: Node) -> bool:
    """Return whether a node may do more than compute its outputs, so that its order matters."""
    is_known = node.domain in ("", ORT, TFLITE, MPROF) and is_repeatable(node.op)
    return not is_known or bool(node.bodies) or any(t and t.role is Role.STATE for t in node.inputs)


def tensor_readers(steps: Sequence[Node]) -> dict[Tensor, list[int]]:
    """List the steps that read each tensor."""
    readers: dict[Tensor, list[int]] = {}
    for step, node in enumerate(steps):
        for tensor in dict.fromkeys(node.inputs + node.captures):
            if tensor:
                readers.setdefault(tensor, []).append(step)
    return readers


def follower_masks(graph: Graph, schedule: Timeline) -> list[int]:
    """Return for each step a mask of those that cannot begin until it has ended.

    The steps of a node's bodies keep their order.
    """
    if len(schedule.steps) > _MAX_STEPS:
        raise InputError(f"--parallel takes up to {_MAX_STEPS:,} operators. Leave it out.")
    outermost = set(graph.nodes)
    ends = [step for step, node in enumerate(schedule.steps) if node in outermost]
    needs = dependencies([schedule.steps[step] for step in ends])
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
    readers, masks = tensor_readers(schedule.steps), []
    for tensor, buffer in zip(schedule.tensors, schedule.buffers, strict=True):
        mask = 0 if tensor in pinned or not followers else followers[buffer.last]
        for step in readers.get(tensor, ()):
            if mask is not followers[step]:  # most buffers can share their last step's mask
                mask &= followers[step]
        masks.append(mask)
    return masks


def safe_inputs(node: Node) -> list[Tensor]:
    """List the inputs that any kernel of a node could overwrite, element by element."""
    if node.key in BROADCASTING:
        inputs = node.inputs
    elif node.key in VIEWS or node.key in BY_CHANNEL:
        inputs = node.inputs[:1]
    else:
        return []
    output = next(iter(node.outputs), None)
    return [
        tensor
        for tensor in inputs
        if output and tensor and tensor.role is Role.ACTIVATION and tensor.nbytes == output.nbytes
        if node.key in VIEWS or tensor.size == output.size
    ]


def demanded_inputs(node: Node) -> list[Tensor]:
    """List the inputs that `--in-place-op` may overwrite. The user vouches for the kernel."""
    activations = [t for t in node.inputs if t and t.role is Role.ACTIVATION and t.nbytes]
    return safe_inputs(node) or activations[:1]


def find_reuses(
    schedule: Timeline,
    wherever_safe: bool,
    demanded: Collection[Node],
    pinned: Collection[Tensor],
    followers: Sequence[int] | None,
) -> dict[int, int]:
    """Return the buffer that each buffer is written over, or reject a `demanded` node.

    With `followers`, the steps may run in any valid order.
    """
    numbers = {tensor: number for number, tensor in enumerate(schedule.tensors)}
    readers, reuses = tensor_readers(schedule.steps), {}
    returned = {t for node in schedule.steps for body in node.bodies for t in body.graph.outputs}

    def obstacle(tensor: Tensor, step: int) -> str | None:
        if tensor in pinned or tensor in returned:
            return "as an output, or because it is kept"
        # From the last, so that a tensor with many readers is gone through only once.
        for other in reversed(readers[tensor]):
            if other > step or (followers and other < step and not followers[other] >> step & 1):
                return f'by "{schedule.steps[other].name}" ({schedule.steps[other].op})'
        return None

    for step, node in enumerate(schedule.steps):
        is_demanded = node in demanded
        if not (is_demanded or wherever_safe):
            continue
        inputs = demanded_inputs(node) if is_demanded else safe_inputs(node)
        output = numbers.get(node.outputs[0]) if node.outputs and node.outputs[0] else None
        dying = [numbers[t] for t in inputs if t in numbers and not obstacle(t, step)]
        if dying and output is not None and not node.bodies:
            reuses[output] = dying[0]
        elif is_demanded:
            cause = "it has no input and output that could share memory"
            if inputs and (why := obstacle(inputs[0], step)):
                cause = f'its input "{inputs[0].name}" is still needed {why}'
            raise InputError(
                f'"{node.name}" ({node.op}) cannot run in place: {cause}. '
                "Leave it out of --in-place-op."
            )
    return reuses
