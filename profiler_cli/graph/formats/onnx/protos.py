"""What ONNX's protobuf messages say: types, attributes, subgraphs, node order, and what ran."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from onnx.onnx_ml_pb2 import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto

from profiler_cli.core.errors import InputError, listing
from profiler_cli.graph.ir.dimensions import Dim, Values
from profiler_cli.graph.ir.model import Attribute, Shape, check_depth

#: The dtype of a sequence, a map or another value that is not a plain tensor.
CONTAINER = "container"

_RENAMED = {"float": "float32", "double": "float64"}
DTYPES: dict[int, str] = {
    number: _RENAMED.get(name.lower(), name.lower())
    for name, number in TensorProto.DataType.items()
    if number
}
ELEMENT_TYPES = {name: number for number, name in DTYPES.items()}

# What exporters write for a dynamic dimension when they have no name for it.
_NO_NAME = ("", "?", "None", "-1")
#: One run of a graph: each node's call, by the name of the node's first output.
Trace = Mapping[str, "NodeRun"]


@dataclass(frozen=True, slots=True)
class TensorType:
    """A type and a shape, each as far as it is known."""

    dtype: str | None = None
    shape: Shape = None
    #: For a sequence, the shapes of its items. `shape` then holds their total size.
    items: tuple[tuple[int, ...], ...] | None = None
    #: The tensor's content, for an input that the user gave or a counter on one trip of a loop.
    elements: Values | None = None


def declared_type(proto: TypeProto) -> tuple[str | None, tuple[Dim, ...] | None]:
    """Return the element type and the dimensions, with the names of the dynamic ones."""
    kind = proto.WhichOneof("value")
    if kind == "optional_type":
        return declared_type(proto.optional_type.elem_type)
    if kind != "tensor_type":
        return kind and CONTAINER, None
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return DTYPES.get(tensor.elem_type), None
    dims: list[Dim] = []
    for dim in tensor.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            dims.append(None if dim.dim_param in _NO_NAME else as_text(dim.dim_param))
    return DTYPES.get(tensor.elem_type), tuple(dims)


def dtype_named(name: str) -> str | None:
    """Translate a type as onnxruntime writes it, such as `tensor(float)`."""
    element = name.removeprefix("tensor(").removesuffix(")")
    element = _RENAMED.get(element, element)
    return element if element in ELEMENT_TYPES else None


def read_attributes(node: NodeProto) -> dict[str, Attribute]:
    """Return the attributes that are numbers or text."""
    attributes: dict[str, Attribute] = {}
    for attribute in node.attribute:
        match attribute.type:
            case AttributeProto.INT:
                attributes[attribute.name] = attribute.i
            case AttributeProto.FLOAT:
                attributes[attribute.name] = attribute.f
            case AttributeProto.INTS:
                attributes[attribute.name] = tuple(attribute.ints)
            case AttributeProto.FLOATS:
                attributes[attribute.name] = tuple(attribute.floats)
            case AttributeProto.STRING:
                attributes[attribute.name] = attribute.s.decode(errors="replace")
    return attributes


def integer(attributes: Mapping[str, Attribute], name: str, default: int) -> int:
    """Return an integer attribute."""
    value = attributes.get(name)
    return value if isinstance(value, int) else default


def canonical_domain(name: str) -> str:
    """Return a domain's name, which is empty for the standard domain under either spelling."""
    return "" if name == "ai.onnx" else as_text(name)


def as_text(name: str | bytes) -> str:
    """Return a name, or reject it if it is not UTF-8. protobuf returns such a name as bytes."""
    if isinstance(name, bytes):
        raise InputError(f"it is a damaged ONNX file: the name {name[:40]!r} is not UTF-8.")
    return name


@dataclass(frozen=True, slots=True)
class NodeRun:
    """One run of a node."""

    #: The node's outputs, without those that are absent or are not tensors.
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
class _BodyRuns:
    """The runs of a body, until the node that ran it ends."""

    body: str | None = None
    runs: list[dict[str, NodeRun]] = field(default_factory=list)


def first_output(node: NodeProto) -> str:
    """Return the name under which a trace has a node."""
    return next(filter(None, node.output), "")


def locate_nodes(graph: GraphProto, depth: int = 0, body: str = "") -> Iterator[NodeLocation]:
    """Yield every node that runs, in a graph and in its subgraphs."""
    for node in graph.node:
        if not is_constant(node):
            yield NodeLocation(node, depth, body)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from locate_nodes(attribute.g, depth + 1, attribute.name)


def build_trace(graph: GraphProto, calls: Iterable[tuple[str, tuple[TensorType, ...]]]) -> Trace:
    """Nest the calls of one run, each a node's unique name and its outputs, in order of ending.

    The calls come from onnxruntime's profiler, with its optimisations off. Exposing tensors as
    outputs would not reach inside a loop or a branch.
    """
    by_name = {place.node.name: place for place in locate_nodes(graph)}
    levels: dict[int, _BodyRuns] = {}
    for name, outputs in calls:
        if name not in by_name:  # the runtime adds nodes of its own
            continue
        node, depth, body = by_name[name]
        inner, current = (
            levels.pop(depth + 1, _BodyRuns()),
            levels.setdefault(depth, _BodyRuns(body)),
        )
        key = first_output(node)
        if (
            not current.runs or key in current.runs[-1]
        ):  # a node that runs again starts a loop's next trip
            current.runs.append({})
        current.runs[-1][key] = NodeRun(outputs, inner.body, inner.runs)
    return levels[0].runs[-1] if 0 in levels else {}


class ProtoNode(NamedTuple):
    """A node with the names that it reads and writes. The empty name is an absent operand."""

    proto: NodeProto
    inputs: list[str]
    outputs: list[str]
    #: The names that its subgraphs take from outside.
    captures: list[str]

    @property
    def name(self) -> str:
        """The node's name, or else that of its first output."""
        return as_text(self.proto.name or next(filter(None, self.outputs), self.proto.op_type))


def walk_nodes(nodes: Iterable[NodeProto], depth: int = 0) -> Iterator[NodeProto]:
    """Yield the nodes and all those of their subgraphs."""
    check_depth(depth)
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk_nodes(graph.node, depth + 1)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """Return the graphs in a node's attributes."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(main: GraphProto) -> list[GraphProto]:
    """Return a graph, and then its subgraphs at any depth."""
    return [main, *(graph for node in walk_nodes(main.node) for graph in subgraphs(node))]


def ordered_nodes(graph: GraphProto) -> list[ProtoNode]:
    """Return the nodes in the file's order, or the nearest one in which they can run."""
    nodes = [_proto_node(node) for node in graph.node]
    given = _given_names(graph)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if producers.setdefault(name, index) != index or name in given:
                raise InputError(f'its graph defines "{name}" twice. Export the model again.')
    needs = [
        {producers[name] for name in node.inputs + node.captures if name in producers}
        for node in nodes
    ]
    if all(max(needed, default=-1) < index for index, needed in enumerate(needs)):
        return nodes
    return _sorted(nodes, needs)


def _proto_node(node: NodeProto) -> ProtoNode:
    captures = [name for graph in subgraphs(node) for name in _free_names(graph)]
    return ProtoNode(node, node.input[:], node.output[:], captures)


def _given_names(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {value.name for value in graph.initializer}
    return names | {sparse.values.name for sparse in graph.sparse_initializer}


def _free_names(graph: GraphProto) -> list[str]:
    nodes = [_proto_node(node) for node in graph.node]
    defined = _given_names(graph).union(*(node.outputs for node in nodes), [""])
    used = [name for node in nodes for name in node.inputs + node.captures]
    used += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(used) if name not in defined]


def _sorted(nodes: list[ProtoNode], needs: list[set[int]]) -> list[ProtoNode]:
    sorter = TopologicalSorter(dict(enumerate(needs)))
    try:
        sorter.prepare()
    except CycleError as error:
        names = listing(f'"{nodes[index].name}"' for index in sorted(set(error.args[1])))
        raise InputError(
            f"its graph has a cycle through {names}. Export the model again."
        ) from error
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return [nodes[index] for index in order]


def is_constant(node: NodeProto) -> bool:
    """Return whether a node is a Constant, which counts as a stored tensor and not as a step."""
    return node.op_type == "Constant" and not canonical_domain(node.domain)
