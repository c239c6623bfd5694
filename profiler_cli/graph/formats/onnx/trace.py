"""What each node of an ONNX model did in one run: its output shapes, and the bodies that it ran."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx.onnx_ml_pb2 import GraphProto, NodeProto

from profiler_cli.graph.formats.onnx.constants import is_constant
from profiler_cli.graph.formats.onnx.types import TensorType

#: One run of a graph: each node's call, by the name of the node's first output.
Trace = Mapping[str, "NodeRun"]


@dataclass(frozen=True, slots=True)
class NodeRun:
    """One run of a node."""

    #: Its outputs, without those that are absent or are no tensors.
    outputs: tuple[TensorType, ...]
    #: The attribute that holds the body which it ran, such as `then_branch`.
    body: str | None = None
    runs: Sequence[Trace] = ()


class NodeLocation(NamedTuple):
    """Where a node is in its model."""

    node: NodeProto
    depth: int
    #: The attribute that holds its graph.
    body: str


@dataclass(slots=True)
class _Open:
    """The runs of a body, until the node that ran it ends."""

    body: str | None = None
    runs: list[dict[str, NodeRun]] = field(default_factory=list)


def first_output(node: NodeProto) -> str:
    """Return the name under which a trace has a node."""
    return next(filter(None, node.output), "")


def places(graph: GraphProto, depth: int = 0, body: str = "") -> Iterator[NodeLocation]:
    """Yield every node that runs, in a graph and in its subgraphs."""
    for node in graph.node:
        if not is_constant(node):
            yield NodeLocation(node, depth, body)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from places(attribute.g, depth + 1, attribute.name)


def trace_of(graph: GraphProto, calls: Iterable[tuple[str, tuple[TensorType, ...]]]) -> Trace:
    """Nest the calls of one run, each a node's unique name and its outputs, in order of ending."""
    by_name = {place.node.name: place for place in places(graph)}
    levels: dict[int, _Open] = {}
    for name, outputs in calls:
        if name not in by_name:  # the runtime adds nodes of its own
            continue
        node, depth, body = by_name[name]
        inner, own = levels.pop(depth + 1, _Open()), levels.setdefault(depth, _Open(body))
        key = first_output(node)
        if not own.runs or key in own.runs[-1]:  # a node that runs again starts a loop's next trip
            own.runs.append({})
        own.runs[-1][key] = NodeRun(outputs, inner.body, inner.runs)
    return levels[0].runs[-1] if 0 in levels else {}
