"""Read onnxruntime's profile: times from its events, and layers from the graph that it saved."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from onnx.onnx_ml_pb2 import GraphProto, NodeProto

from profiler_cli.graph.formats.onnx.protos import ProtoNode, ordered_nodes, subgraphs
from profiler_cli.graph.formats.onnx.skeleton import read_skeleton
from profiler_cli.graph.ir.model import Graph, Node
from profiler_cli.measure.per_op.matching import LayerGraph, RuntimeKernel, family, is_mover, match
from profiler_cli.measure.per_op.onnxruntime_events import TraceEvent, read_inferences
from profiler_cli.measure.per_op.profile import Profile, TimedKernel, with_bodies

# The NCHWc layout renames every tensor, but names each node after the tensor that it computed. It
# also runs a lone BatchNormalization or Mul as a Conv (core/optimizer/nchwc_transformer.cc).
_BLOCKED = re.compile(r"(.*?)(_bn|_mul)?_nchwc(_token_\d+)?", re.S)
_RUN_AS_CONV = {"_bn": "BatchNormalization", "_mul": "Mul"}
_SUFFIX = "ExecutionProvider"
_COMPILING = ("Nnapi", "QNN", "CoreML")
#: The providers whose work is done when a node returns. Any other may only have queued it.
_SYNCHRONOUS = ("CPU", "Xnnpack", *_COMPILING)
_MAX_SLICES = 20_000


def _bodies(node: NodeProto) -> list[GraphProto]:
    """Return a node's subgraphs, with those of an If in the order of the graph's reader."""
    graphs = {item.name: item.g for item in node.attribute if item.HasField("g")}
    if node.op_type == "If":
        return [graphs["then_branch"], graphs["else_branch"]]
    return subgraphs(node)


def _nodes_called(
    graph: GraphProto, calls: Sequence[TraceEvent], is_body: bool
) -> list[ProtoNode] | None:
    """Return the node behind each call, or None unless the calls are clearly a run of this graph.

    Only their order identifies unnamed nodes. A graph is saved in the order in which it runs, but
    an unchanged body is saved in the order of its nodes' indices.
    """
    nodes = [node for node in ordered_nodes(graph) if node.proto.op_type != "Constant"]
    orders = [calls]
    if is_body and {call.index for call in calls} == set(map(str, range(len(nodes)))):
        orders.append(sorted(calls, key=lambda call: int(call.index)))
    pairings = [pairs for order in orders if (pairs := _paired(order, nodes))]
    if not pairings or pairings[0] != pairings[-1]:
        return None
    return [pairings[0][call] for call in calls]


def _paired(
    calls: Sequence[TraceEvent], nodes: Sequence[ProtoNode]
) -> dict[TraceEvent, ProtoNode] | None:
    named = {node.proto.name: node for node in nodes}
    unnamed = (node for node in nodes if not node.proto.name)
    pairs = {}
    for call in calls:
        node = named.get(call.name) or (next(unnamed, None) if call.is_unnamed else None)
        if node is None or node.proto.op_type != call.op:
            return None
        pairs[call] = node
    return pairs if len(pairs) == len(nodes) else None


def _constant_sizes(graph: GraphProto) -> dict[str, int]:
    """Return the number of elements of each constant, those of subgraphs too."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        for body in subgraphs(node):
            sizes |= _constant_sizes(body)
    return sizes


def _kernels(
    nodes: Sequence[ProtoNode], calls: Sequence[TraceEvent], constants: Mapping[str, int]
) -> Iterator[RuntimeKernel]:
    """Describe the nodes that some calls ran."""
    for node, call in zip(nodes, calls, strict=True):
        operands = list(filter(None, node.inputs + node.captures))
        blocked = _BLOCKED.fullmatch(node.proto.name)
        yield RuntimeKernel(
            name=node.proto.name,
            op=_RUN_AS_CONV.get(blocked[2], call.op) if blocked else call.op,
            inputs=tuple(name for name in operands if name not in constants),
            outputs=tuple(node.outputs),
            results=tuple(node.outputs),
            passes=(blocked[1],) if blocked else (),
            shape=call.shape,
            weights=max((constants[n] for n in operands if n in constants), default=None),
        )


@dataclass(slots=True, eq=False)
class _Entry:
    """A node of the optimised graph, with the totals of its calls so far."""

    call: TraceEvent
    layers: list[Node] = field(default_factory=list)
    #: The subgraphs that the node may run, as the runtime has them.
    bodies: Sequence[GraphProto] = ()
    #: The entries of each sequence of nodes that this node has run.
    runs: dict[tuple[object, ...], dict[object, "_Entry"]] = field(default_factory=dict)
    self_us: int = 0
    count: int = 0

    @property
    def provider(self) -> str:
        return self.call.provider.removesuffix(_SUFFIX)


def read_profile(folder: Path, graph: Graph, inferences: int) -> Profile:
    """Read the last inferences of a profiled process."""
    runs = read_inferences(folder / "events.json", inferences)
    saved = folder / "graph.onnx"
    tree = _CallTree(graph, read_skeleton(saved).graph if saved.exists() else None)
    slices = [list(tree.enter(tree.model, run)) for run in runs]
    entries = list(dict.fromkeys(entry for item in slices for entry, _ in item))
    if any(entry.provider not in _SYNCHRONOUS for entry in entries):
        return _with_lump(entries, runs, graph)

    notes = []
    if not saved.exists():
        notes.append(
            "onnxruntime saves no graph with this provider, so only nodes that kept their names "
            "are matched to layers, and each partition that the provider compiled is one row."
        )
        working = [entry for entry in entries if not is_mover(entry.call.op)]
        if len(working) == 1 and working[0].provider in _COMPILING:
            taken = {layer for entry in entries for layer in entry.layers}
            working[0].layers += (node for node in graph.nodes if node not in taken)
    middle = sorted(range(inferences), key=lambda run: runs[run].duration_us)[inferences // 2]
    positions, start_us = {e: n for n, e in enumerate(entries)}, runs[middle].start_us
    timeline = tuple(
        (positions[entry], float(call.start_us - start_us), float(call.duration_us))
        for entry, call in slices[middle]
    )
    kernels = tuple(_timed(entry, inferences) for entry in entries)
    return Profile(kernels, tuple(notes), timeline if len(timeline) <= _MAX_SLICES else None)


def _timed(entry: _Entry, inferences: int) -> TimedKernel:
    is_itemised = any(entry.runs.values())
    layers = tuple(entry.layers) if is_itemised else with_bodies(entry.layers)
    mean_us, calls = max(0, entry.self_us) / inferences, entry.count / inferences
    is_lump = entry.provider in _COMPILING
    return TimedKernel(entry.call.name, entry.call.op, mean_us, layers, calls, is_lump)


def _with_lump(entries: Sequence[_Entry], runs: Sequence[TraceEvent], graph: Graph) -> Profile:
    """Give a GPU provider one row, with all the time that the CPU's nodes did not take."""
    provider = next(entry.provider for entry in entries if entry.provider not in _SYNCHRONOUS)
    # A loop or a branch runs on the CPU, but spends its time waiting for its body.
    queued = [item for item in entries if item.provider not in _SYNCHRONOUS or item.runs]
    on_cpu = [_timed(entry, len(runs)) for entry in entries if entry not in queued]
    layers = [layer for entry in queued for layer in _timed(entry, len(runs)).layers]
    if not on_cpu:  # the provider ran every layer
        layers = list(with_bodies(list(graph.nodes)))
    elif any(not entry.layers and not is_mover(entry.call.op) for entry in queued):
        layers = []  # with only some of the layers, the row's rates would be wrong
    rest_us = fmean(run.duration_us for run in runs) - sum(item.mean_us for item in on_cpu)
    note = (
        f"The {provider} provider gives no time by operator, only that of queueing each. Its row "
        "is the whole inference, copies included, less the nodes that ran on the CPU."
    )
    lump = TimedKernel(provider, provider, max(0, rest_us), tuple(layers), is_lump=True)
    return Profile((lump, *on_cpu), (note,))


class _CallTree:
    """Adds up the calls of each node, and finds its layers when it is first seen."""

    def __init__(self, graph: Graph, saved: GraphProto | None) -> None:
        self._graph, self._constants = graph, _constant_sizes(saved) if saved else {}
        self.model = _Entry(TraceEvent("", "", "", 0, 0), bodies=[saved] if saved else [])

    def enter(self, outer: _Entry, call: TraceEvent) -> Iterator[tuple[_Entry, TraceEvent]]:
        """Add up the calls inside a call, and yield each with its node's entry."""
        distinct = {inner.key: inner for inner in call.inner}
        key = tuple(distinct)
        if key not in outer.runs:
            outer.runs[key] = self._entries(outer, list(distinct.values()))
        entries = outer.runs[key]
        for inner in call.inner:
            if entry := entries.get(inner.key):
                entry.count += 1
                entry.self_us += inner.duration_us
                outer.self_us -= inner.duration_us
                yield entry, inner
                if inner.inner:
                    yield from self.enter(entry, inner)

    def _entries(self, outer: _Entry, calls: Sequence[TraceEvent]) -> dict[object, _Entry]:
        entries = [_Entry(call) for call in calls]
        fitting = [
            (position, nodes)
            for position, body in enumerate(outer.bodies)
            if (nodes := _nodes_called(body, calls, outer is not self.model)) is not None
        ]
        if len(fitting) == 1:
            ((position, nodes),) = fitting
            kernels = list(_kernels(nodes, calls, self._constants))
            for graph in self._graphs(outer, position):
                for entry, layers in zip(entries, match(graph, kernels).values(), strict=True):
                    entry.layers += layers
            for entry, node in zip(entries, nodes, strict=True):
                entry.bodies = _bodies(node.proto)
        elif outer is self.model:
            _match_by_name(entries, self._graph)
        else:
            return {}  # the time stays with the loop or the branch
        return {entry.call.key: entry for entry in entries}

    def _graphs(self, outer: _Entry, position: int) -> list[Graph]:
        """Return the model's graphs for one of a node's bodies. A loop may have one per trip."""
        if outer is self.model:
            return [self._graph]
        node = next((layer for layer in outer.layers if layer.bodies), None)
        graphs = [body.graph for body in node.bodies] if node else []
        return [graphs[position]] if node and node.branches and len(graphs) > 1 else graphs


def _match_by_name(entries: Sequence[_Entry], graph: Graph) -> None:
    named = LayerGraph(graph).named
    for entry in entries:
        layer = named.get(entry.call.name)
        if layer and family(layer.op) == family(entry.call.op):
            entry.layers.append(layer)
