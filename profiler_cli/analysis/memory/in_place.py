"""Let an operator write its output over an input that dies with it."""

from collections.abc import Collection, Sequence

from profiler_cli.analysis.memory.lifetimes import Timeline
from profiler_cli.analysis.memory.precedence import readers_of
from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.families import BROADCASTING, BY_CHANNEL, VIEWS
from profiler_cli.graph.ir.model import Node, Role, Tensor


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
    """List the inputs that the user may mean, who vouches for the kernel."""
    activations = [t for t in node.inputs if t and t.role is Role.ACTIVATION and t.nbytes]
    return safe_inputs(node) or activations[:1]


def find_reuses(
    schedule: Timeline,
    wherever_safe: bool,
    demanded: Collection[Node],
    pinned: Collection[Tensor],
    followers: Sequence[int] | None,
) -> dict[int, int]:
    """Return the buffer that each buffer is written over, or refuse a demand.

    With `followers`, the steps may run in any valid order.
    """
    numbers = {tensor: number for number, tensor in enumerate(schedule.tensors)}
    readers, reuses = readers_of(schedule.steps), {}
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
        inputs = demanded_inputs(node) if is_demanded else safe_inputs(node) * wherever_safe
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
