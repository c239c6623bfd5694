"""What ONNX's viewers call the nodes of a main graph, where a node's own name does not tell."""

from collections import Counter

from onnx.onnx_ml_pb2 import GraphProto, ModelProto

from profiler_cli.graph.onnx.functions import inlined_sizes
from profiler_cli.graph.onnx.structure import subgraphs
from profiler_cli.graph.onnx.types import as_text

_WITH_BODIES = ("If", "Loop", "Scan")


def node_aliases(model: ModelProto, inlined: GraphProto) -> dict[str, str]:
    """Return them by each node's first output. The nodes of a function go by its call's name."""
    nodes = model.graph.node
    if not model.functions and len({node.name for node in nodes} - {""}) == len(nodes):
        return {}
    names = zip(_distinct_names(model.graph, Counter()), inlined_sizes(model), strict=True)
    shown = [name for name, size in names for _ in range(size)]
    if len(shown) != len(inlined.node):
        return {}
    return {
        as_text(next(filter(None, node.output), "")): name
        for name, node in zip(shown, inlined.node, strict=True)
        if name != node.name
    }


def _distinct_names(graph: GraphProto, suffixes: Counter[str]) -> list[str]:
    """onnx-ir numbers the repeats of a name, and takes `node` for a missing one."""
    names: dict[str, None] = {}
    for node in graph.node:
        name = stem = as_text(node.name) or "node"
        while name in names:
            suffixes[stem] += 1
            name = f"{stem}_{suffixes[stem]}"
        names[name] = None
        if node.op_type in _WITH_BODIES:
            for body in subgraphs(node):  # its names are its own, but it uses suffixes up
                _distinct_names(body, suffixes)
    return list(names)
