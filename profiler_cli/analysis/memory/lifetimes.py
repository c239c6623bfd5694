"""When each activation is alive, in the file's operator order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import Graph, Node, Role, Tensor

ALIGNMENT = 16


class Buffer(NamedTuple):
    """Memory that is needed from step `first` to step `last`, both included."""

    name: str
    nbytes: int
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Timeline:
    """The nodes in the order in which they run, and the activations whose size is known."""

    steps: Sequence[Node]
    buffers: Sequence[Buffer]
    #: The tensor in each buffer.
    tensors: Sequence[Tensor]


def timeline(graph: Graph, kept: Iterable[Tensor] = ()) -> Timeline:
    """Lay out one inference. The steps of a body come once, just before their node's own.

    Tensors that are `kept` live to the end, as the outputs do.
    """
    steps: list[Node] = []
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}

    def lay_out(graph: Graph) -> None:
        start = len(steps)
        for tensor in graph.inputs:
            first[tensor] = last[tensor] = start
        for node in graph.nodes:
            if node.folded:
                continue
            begins = len(steps)
            for body in node.bodies:
                lay_out(body.graph)
            for operand in node.inputs + node.captures:
                if operand and operand not in first and node.domain == CUSTOM:
                    first[operand] = last[operand] = begins  # scratch, which no node writes
                if operand in last:
                    last[operand] = len(steps)
            for output in node.outputs:
                if output:
                    first[output], last[output] = begins, len(steps)
            steps.append(node)
        for tensor in graph.outputs:
            if tensor in last:
                last[tensor] = max(last[tensor], start, len(steps) - 1)

    lay_out(graph)
    last |= dict.fromkeys(kept, max(len(steps) - 1, 0))
    sizes = {t: size for t in first if t.role is Role.ACTIVATION and (size := t.nbytes)}
    buffers = [Buffer(t.name, size, first[t], last[t]) for t, size in sizes.items()]
    return Timeline(steps, buffers, list(sizes))


def aligned(nbytes: int, alignment: int = ALIGNMENT) -> int:
    """Round a size up."""
    return -(-nbytes // alignment) * alignment


def live_bytes(buffers: Sequence[Buffer], steps: int = 0) -> list[int]:
    """Return the bytes alive at each step, for at least so many steps."""
    changes = [0] * (max(steps, max((buffer.last for buffer in buffers), default=0) + 1) + 1)
    for buffer in buffers:
        changes[buffer.first] += buffer.nbytes
        changes[buffer.last + 1] -= buffer.nbytes
    return list(accumulate(changes[:-1]))
