"""The wiring of an ONNX graph: node order, subgraphs and local functions."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnx.onnx_cpp2py_export import inliner
from onnx.onnx_ml_pb2 import FunctionProto, GraphProto, ModelProto, NodeProto

from profiler_cli.errors import InputError, listing
from profiler_cli.graph.limits import check_depth, check_nodes
from profiler_cli.graph.onnx.skeleton import parse_model
from profiler_cli.graph.onnx.types import as_text


class WiredNode(NamedTuple):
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


def wire(graph: GraphProto) -> list[WiredNode]:
    """Return the nodes in the file's order, or the nearest one in which they can run."""
    nodes = [_wired(node) for node in graph.node]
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


def _wired(node: NodeProto) -> WiredNode:
    captures = [name for graph in subgraphs(node) for name in _free_names(graph)]
    return WiredNode(node, node.input[:], node.output[:], captures)


def _given_names(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {value.name for value in graph.initializer}
    return names | {sparse.values.name for sparse in graph.sparse_initializer}


def _free_names(graph: GraphProto) -> list[str]:
    nodes = [_wired(node) for node in graph.node]
    defined = _given_names(graph).union(*(node.outputs for node in nodes), [""])
    used = [name for node in nodes for name in node.inputs + node.captures]
    used += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(used) if name not in defined]


def _sorted(nodes: list[WiredNode], needs: list[set[int]]) -> list[WiredNode]:
    users: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(needs):
        for producer in needed:
            users[producer].append(index)
    ready = [index for index, needed in enumerate(needs) if not needed]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for user in users[index]:
            needs[user].discard(index)
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        names = listing(f'"{nodes[index].name}"' for index in _find_cycle(needs))
        raise InputError(f"its graph has a cycle through {names}. Export the model again.")
    return order


def _find_cycle(needs: list[set[int]]) -> list[int]:
    """Follow unmet needs, which never end, until a node comes up again."""
    index = next(index for index, needed in enumerate(needs) if needed)
    path: dict[int, int] = {}
    while index not in path:
        path[index] = len(path)
        index = min(needs[index])
    return list(path)[path[index] :]


def inline_functions(model: ModelProto) -> ModelProto:
    """Replace each call of a local function by its nodes."""
    if not model.functions:
        return model
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    check_nodes(_expanded_size(model.graph.node, functions, {}, depth=0))
    # The inliner drops an attribute that a call leaves to the function's default.
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in walk_nodes(nodes):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    try:
        return parse_model(inliner.inline_local_functions(model.SerializeToString(), False))
    except Exception as error:  # the C++ library raises several unrelated types
        if "Unable to parse" in str(error):  # its protobuf stops at 100 nested messages
            raise InputError(
                "it has local functions, which ONNX cannot expand where subgraphs nest more than "
                "30 deep. Flatten the control flow, or export it without functions."
            ) from error
        raise InputError(f"its local functions are not valid: {error}") from error


_FunctionKey = tuple[str, str, str]


def _expanded_size(
    nodes: Iterable[NodeProto],
    functions: dict[_FunctionKey, FunctionProto],
    sizes: dict[_FunctionKey, int],
    depth: int,
) -> int:
    calls = Counter((node.domain, node.op_type, node.overload) for node in walk_nodes(nodes, depth))
    for key in calls:
        if key in functions and key not in sizes:
            sizes[key] = _expanded_size(functions[key].node, functions, sizes, depth + 1)
    return sum(count * sizes.get(key, 1) for key, count in calls.items())
