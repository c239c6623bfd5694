"""Which layers of a graph feed which, and how to find one by a name that a runtime has kept."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import TypeVar

from profiler_cli.graph.families import READS_ONLY_SHAPE
from profiler_cli.graph.model import Graph, Node, Role, Tensor

_Item = TypeVar("_Item")


class Wiring:
    """The flow of data through one graph. Shape arithmetic, which runtimes fold, has no part."""

    def __init__(self, graph: Graph) -> None:
        self.layers = [node for node in graph.nodes if not node.folded]
        self.order = {node: position for position, node in enumerate(self.layers)}
        self.named = unambiguous((node.name, node) for node in self.layers)
        writers = {tensor: node for node in self.layers for tensor in node.outputs if tensor}
        self.writer_of = unambiguous((tensor.name, node) for tensor, node in writers.items())
        #: The layers that each one reads, with None for the outside of the graph.
        self.before: dict[Node, list[Node | None]] = {}
        #: The layers that read each one, or the outside, with None where the outside does.
        self.after: dict[Node | None, list[Node | None]] = defaultdict(list)

        sizes: set[Tensor | None] = set()
        for node in self.layers:
            given = [t for t in (*node.inputs, *node.captures) if t and t.role is Role.ACTIVATION]
            data = [tensor for tensor in given if tensor not in sizes]
            if node.key in READS_ONLY_SHAPE or (given and not data):
                sizes.update(node.outputs)
                data = []
            self.before[node] = list(dict.fromkeys(map(writers.get, data)))
            for source in self.before[node]:
                self.after[source].append(node)
        self._last = list(dict.fromkeys(map(writers.get, graph.outputs)))
        for node in filter(None, self._last):
            self.after[node].append(None)

    def read_by(self, reader: Node | None) -> list[Node | None]:
        """Return the layers that a layer reads, or that the outside does."""
        return self.before[reader] if reader else self._last


def with_branches_taken(graph: Graph, kept: Container[str]) -> Graph:
    """Put its branch in the place of each If that is decided, unless an output's name is kept.

    A runtime does the same where it knows the condition. The If stays, as a copy of the results.
    """
    nodes: list[Node] = []
    for node in graph.nodes:
        is_kept = any(tensor and tensor.name in kept for tensor in node.outputs)
        if node.branches and len(node.bodies) == 1 and not is_kept:
            body = node.bodies[0].graph
            nodes += with_branches_taken(body, kept).nodes
            for source, result in zip(body.outputs, node.outputs, strict=False):
                nodes.append(Node("", "Identity", "", (source,), (result,)))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def unambiguous(pairs: Iterable[tuple[str, _Item]]) -> dict[str, _Item]:
    """Index items by name, and leave out a name that several have."""
    listed = list(pairs)
    counts = Counter(name for name, _ in listed)
    return {name: item for name, item in listed if name and counts[name] == 1}
