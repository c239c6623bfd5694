"""Read LiteRT's profile, and match a delegate's kernels to layers.

LiteRT reports its own nodes by index, but a delegate's kernels only by kind and in order.
Convolutions and matrix products must pair off one to one, or nothing is matched. The light kernels
between two of those can then only be the light layers between the same two.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from pathlib import Path

from profiler_cli.core.record import LayerTime
from profiler_cli.graph.ir.families import COPYING_OPERATOR
from profiler_cli.graph.ir.model import Graph, Node, Tensor
from profiler_cli.measure.per_op.matching import PAD, VIEW, family, is_epilogue, is_heavy
from profiler_cli.measure.per_op.profile import NoProfileError, Profile, TimedKernel, with_bodies

# XNNPACK says "Add (ND)", and the GPU "convolution3x3(conv_generic) -> add -> relu".
_KIND = re.compile(r"[A-Za-z][\w ]*?(?= *\(| \d|$)")
#: Kernels that prepare the input of the heavy one after them, and that finish the one before.
_PREPARES = re.compile(r"Static Reshape|Convert|Pack|winograd_\dx\d_to")
_FINISHES = re.compile(r"Clamp|relu|winograd_\d+_to")
#: Kinds of event (litert_profiler_event.h): a node, and a kernel inside a delegate's node.
_NODE, _DELEGATED = 2, 8
#: The sizes of the profiler's buffer at versions 2.1 and 2.4. It drops the events after those.
_BUFFER_SIZES = (2048, 512 * 1024)
_UNSPLIT = "A delegate's time is one row where its kernels cannot be matched to layers."
_REPEATED = (
    "The GPU's profiler runs each kernel many times over to time it, which is what slows the "
    "inference. Copies to and from the GPU are in no row."
)


@dataclass(frozen=True, slots=True)
class _Piece:
    """A kernel, or one of the operations that it says it has fused."""

    kernel: int
    kind: str


def align(tags: Sequence[str], layers: Sequence[Node]) -> list[list[Node]] | None:
    """Return each kernel's layers, or None if the two sequences do not agree."""
    pieces = [
        _Piece(kernel, found[0] if (found := _KIND.match(part)) else part)
        for kernel, tag in enumerate(tags)
        for part in tag.split(" -> ")
    ]
    heavy_pieces = [n for n, piece in enumerate(pieces) if is_heavy(piece.kind)]
    heavy_layers = [n for n, layer in enumerate(layers) if is_heavy(layer.op)]
    if len(heavy_pieces) != len(heavy_layers) or any(layer.bodies for layer in layers):
        return None
    anchors = list(zip(heavy_pieces, heavy_layers, strict=True))
    if any("Convolution" in pieces[p].kind and "CONV" not in layers[n].op for p, n in anchors):
        return None

    placed: dict[int, list[Node]] = {piece: [layers[layer]] for piece, layer in anchors}
    for (p0, n0), (p1, n1) in pairwise([(-1, -1), *anchors, (len(pieces), len(layers))]):
        placed |= _between(pieces, range(p0 + 1, p1), layers[n0 + 1 : n1])
    _attach_helpers(pieces, placed)
    members: list[list[Node]] = [[] for _ in tags]
    for position, group in placed.items():
        members[pieces[position].kernel] += group
    _attach_fused(layers, members)
    return members


def _between(
    pieces: Sequence[_Piece], span: range, layers: Sequence[Node]
) -> Iterator[tuple[int, list[Node]]]:
    """Pair light kernels with light layers of their kind. Those that disagree stay together."""
    kinds = [family(pieces[position].kind) for position in span]
    matcher = SequenceMatcher(None, kinds, [family(item.op) for item in layers], autojunk=False)
    for opcode, start, stop, first, last in matcher.get_opcodes():
        if opcode == "equal":
            yield from zip(span[start:stop], ([item] for item in layers[first:last]), strict=True)
        elif opcode == "replace":
            unknown = [layer for layer in layers[first:last] if family(layer.op) not in (PAD, VIEW)]
            for position in span[start:stop]:
                if unknown and not _FINISHES.match(pieces[position].kind):
                    yield position, unknown


def _attach_helpers(pieces: Sequence[_Piece], placed: dict[int, list[Node]]) -> None:
    """Give a layer the extra kernels that it was split into, such as its fused activation."""
    for position, piece in enumerate(pieces):
        if position not in placed and position - 1 in placed and _FINISHES.match(piece.kind):
            placed[position] = placed[position - 1]
    for position in reversed(range(len(pieces))):
        later = placed.get(position + 1, [])
        is_free = position not in placed and _PREPARES.match(pieces[position].kind)
        if is_free and any(is_heavy(layer.op) for layer in later):
            placed[position] = later


def _attach_fused(layers: Sequence[Node], members: list[list[Node]]) -> None:
    """Give a layer with no kernel to its neighbour: a pad to its reader, a ReLU to its writer."""
    groups = {layer: group for group in members for layer in group}
    writers = {tensor: layer for layer in layers for tensor in layer.outputs if tensor}
    for layer in layers:
        source = next((writers[t] for t in layer.inputs if t in writers), None)
        if source is None:
            continue
        if layer not in groups and source in groups and is_epilogue(layer):
            groups[layer] = groups[source]
            groups[layer].append(layer)
        elif layer in groups and source not in groups and family(source.op) == PAD:
            groups[source] = groups[layer]
            groups[source].append(source)


@dataclass(frozen=True, slots=True)
class _Event:
    """One event of an inference."""

    tag: str
    is_delegated: bool
    #: The node's number in its subgraph, or the kernel's in its delegate.
    number: int
    mean_us: float = 0.0


def read_profile(folder: Path, graph: Graph, inferences: int) -> Profile:
    """Read the events that a runner wrote."""
    runs: dict[str, list[list[str]]] = defaultdict(list)
    for line in (folder / "events.tsv").read_bytes().splitlines():
        inference, *fields = line.decode(errors="replace").split("\t", 5)
        runs[inference].append(fields)
    if any(len(events) in _BUFFER_SIZES for events in runs.values()):
        raise NoProfileError("one inference has more events than LiteRT's profiler can hold.")
    sequences = [list(_top_level_events(events)) for events in runs.values()]
    if not sequences or len({tuple(event.tag for event in item) for item in sequences}) > 1:
        raise NoProfileError("LiteRT did not report the same operators for each inference.")
    means = [
        replace(same[0], mean_us=sum(event.mean_us for event in same) / len(same))
        for same in zip(*sequences, strict=True)
    ]
    return _join(means, graph)


def _top_level_events(events: Sequence[Sequence[str]]) -> Iterator[_Event]:
    """Keep the outermost subgraph's events. That of a loop or a branch includes its body's."""
    operators = [event for event in events if int(event[0]) in (_NODE, _DELEGATED)]
    for kind, subgraph, number, elapsed_us, tag in operators:
        if subgraph == operators[0][1]:
            yield _Event(tag, int(kind) == _DELEGATED, int(number), float(elapsed_us))


def profile_from_rows(rows: Sequence[LayerTime], graph: Graph) -> Profile:
    """Join the rows of benchmark_model's table, each of whose names ends in its number."""
    timings, is_scrambled = [], False
    for row in rows:
        name, _, number = row.name.rpartition(":")
        if number.isdecimal():
            is_delegated = name.startswith("Delegate/")
            timings.append(_Event(row.op, is_delegated, int(number), row.mean_ms * 1000))
            # The tool adds up kernels that have the same name and number in different partitions.
            is_scrambled |= is_delegated and (row.calls or 1) > 1
    if is_scrambled:
        return _with_delegate_total(timings, graph)
    return _join(timings, graph)


def _join(timings: Sequence[_Event], graph: Graph) -> Profile:
    # A phone's copy of the model ends by copying each output whose shape the graph computes.
    timings = [s for s in timings if s.tag != COPYING_OPERATOR or s.number < len(graph.nodes)]
    parts = _partitions(graph, _run_by_litert(timings, graph))
    spans = [list(group) for _, group in groupby(timings, lambda event: _is_builtin(event, graph))]
    if sum(not _is_builtin(span[0], graph) for span in spans) != len(parts):
        return _with_delegate_total(timings, graph)
    kernels: list[TimedKernel] = []
    notes = []
    for span in spans:
        if _is_builtin(span[0], graph):
            kernels += (_builtin_kernel(event, graph) for event in span)
            continue
        layers, inner = parts.pop(0), _innermost(span)
        aligned = align([event.tag for event in inner], layers) if inner[0].is_delegated else None
        if aligned is None:
            kernels.append(_delegate_total(inner, layers))
            notes.append(_UNSPLIT)
        else:
            if len(inner) < len(span):
                notes.append(_REPEATED)
            pairs = zip(inner, aligned, strict=True)
            kernels += (TimedKernel(s.tag, s.tag, s.mean_us, tuple(group)) for s, group in pairs)
    return Profile(tuple(kernels), tuple(dict.fromkeys(notes)))


def _with_delegate_total(timings: Sequence[_Event], graph: Graph) -> Profile:
    kernels = [_builtin_kernel(event, graph) for event in timings if _is_builtin(event, graph)]
    delegated = _innermost([event for event in timings if not _is_builtin(event, graph)])
    if not delegated:
        return Profile(tuple(kernels))
    group = _run_by_litert(timings, graph)
    lump = _delegate_total(delegated, [node for node in graph.nodes if node not in group])
    return Profile((lump, *kernels), (_UNSPLIT,))


def _is_builtin(event: _Event, graph: Graph) -> bool:
    """Tell whether an event is of a node of the file. Delegate nodes are numbered after those."""
    return not event.is_delegated and event.number < len(graph.nodes)


def _run_by_litert(timings: Sequence[_Event], graph: Graph) -> set[Node]:
    return {graph.nodes[event.number] for event in timings if _is_builtin(event, graph)}


def _builtin_kernel(event: _Event, graph: Graph) -> TimedKernel:
    node = graph.nodes[event.number]
    return TimedKernel(node.name, event.tag, event.mean_us, with_bodies([node]))


def _innermost(timings: Sequence[_Event]) -> list[_Event]:
    """Prefer a delegate's kernels to its node, whose time includes the GPU profiler's repeats."""
    return [event for event in timings if event.is_delegated] or list(timings)


def _delegate_total(timings: Sequence[_Event], layers: list[Node]) -> TimedKernel:
    name = "Delegate" if timings[0].is_delegated else timings[0].tag
    mean_us = sum(event.mean_us for event in timings)
    return TimedKernel(name, name, mean_us, with_bodies(layers), is_lump=True)


def _partitions(graph: Graph, group: set[Node]) -> list[list[Node]]:
    """Return the layers of each delegate node, in the order in which those run.

    LiteRT takes turns between its own nodes and the delegate's, starting with the first node's
    side, and each turn takes every node whose inputs are ready (tflite/graph_info.cc).
    """
    ready: dict[Tensor | None, int] = {}
    parts: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        turn = max((ready.get(tensor, 0) for tensor in node.inputs if tensor), default=0)
        is_first_side = (node in group) == (graph.nodes[0] in group)
        if (turn % 2 == 0) != is_first_side:
            turn += 1
        ready.update(dict.fromkeys(node.outputs, turn))
        if node not in group and not node.folded:
            parts[turn].append(node)
    return [parts[turn] for turn in sorted(parts)]
