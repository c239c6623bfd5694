"""The wiring of an ONNX graph: node order and subgraphs."""

import heapq
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from onnx.onnx_ml_pb2 import GraphProto, NodeProto

from profiler_cli.core.errors import InputError, listing
from profiler_cli.graph.formats.onnx.types import as_text
from profiler_cli.graph.ir.limits import check_depth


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
