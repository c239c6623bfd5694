"""LiteRT's operators. Its own are told by number, and a delegate's only by kind and order."""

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
from profiler_cli.measure.per_op.families import PAD, VIEW, family, is_epilogue, is_heavy
from profiler_cli.measure.per_op.profile import NoProfileError, Profile, TimedKernel, with_bodies

# Line a delegate's kernels up with its layers. It tells each kernel's kind, and keeps the order.
#
# Convolutions and matrix products pair off one to one, or nothing is lined up. The light kernels
# between two of those can then only be the light layers between the same two.

# XNNPACK says "Add (ND)", and the GPU "convolution3x3(conv_generic) -> add -> relu".
_KIND = re.compile(r"[A-Za-z][\w ]*?(?= *\(| \d|$)")
#: Kernels that prepare the input of the heavy one after them, and that finish the one before.
_PREPARES = re.compile(r"Static Reshape|Convert|Pack|winograd_\dx\d_to")
_FINISHES = re.compile(r"Clamp|relu|winograd_\d+_to")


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
    for position, own in placed.items():
        members[pieces[position].kernel] += own
    _attach_fused(layers, members)
    return members


def _between(
    pieces: Sequence[_Piece], span: range, layers: Sequence[Node]
) -> Iterator[tuple[int, list[Node]]]:
    """Pair light kernels with light layers of their kind. Those that disagree stay together."""
    kinds = [family(pieces[position].kind) for position in span]
    matcher = SequenceMatcher(None, kinds, [family(each.op) for each in layers], autojunk=False)
    for verdict, start, stop, first, last in matcher.get_opcodes():
        if verdict == "equal":
            yield from zip(span[start:stop], ([each] for each in layers[first:last]), strict=True)
        elif verdict == "replace":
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
    homes = {layer: own for own in members for layer in own}
    writers = {tensor: layer for layer in layers for tensor in layer.outputs if tensor}
    for layer in layers:
        source = next((writers[t] for t in layer.inputs if t in writers), None)
        if source is None:
            continue
        if layer not in homes and source in homes and is_epilogue(layer):
            homes[layer] = homes[source]
            homes[layer].append(layer)
        elif layer in homes and source not in homes and family(source.op) == PAD:
            homes[source] = homes[layer]
            homes[source].append(source)


#: Kinds of event (litert_profiler_event.h): a node, and a kernel inside a delegate's node.
_NODE, _DELEGATED = 2, 8
#: The sizes of the profiler's buffer at versions 2.1 and 2.4. It drops the events after those.
_BUFFER_SIZES = (2048, 512 * 1024)
_UNSPLIT = "A delegate's time is one row where its kernels cannot be told apart by layer."
_REPEATED = (
    "The GPU's profiler runs each kernel many times over to time it, which is what slows the "
    "inference. Copies to and from the GPU are in no row."
)


@dataclass(frozen=True, slots=True)
class _Step:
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
    sequences = [list(_steps(events)) for events in runs.values()]
    if not sequences or len({tuple(step.tag for step in each) for each in sequences}) > 1:
        raise NoProfileError("LiteRT did not report the same operators for each inference.")
    means = [
        replace(same[0], mean_us=sum(step.mean_us for step in same) / len(same))
        for same in zip(*sequences, strict=True)
    ]
    return _join(means, graph)


def _steps(events: Sequence[Sequence[str]]) -> Iterator[_Step]:
    """Keep the outermost subgraph's events. That of a loop or a branch includes its body's."""
    operators = [event for event in events if int(event[0]) in (_NODE, _DELEGATED)]
    for kind, subgraph, number, elapsed_us, tag in operators:
        if subgraph == operators[0][1]:
            yield _Step(tag, int(kind) == _DELEGATED, int(number), float(elapsed_us))


def profile_from_rows(rows: Sequence[LayerTime], graph: Graph) -> Profile:
    """Join the rows of benchmark_model's table, each of whose names ends in its number."""
    steps, is_scrambled = [], False
    for row in rows:
        name, _, number = row.name.rpartition(":")
        if number.isdecimal():
            is_delegated = name.startswith("Delegate/")
            steps.append(_Step(row.op, is_delegated, int(number), row.mean_ms * 1000))
            # It adds up the kernels that have the same name and number in different partitions.
            is_scrambled |= is_delegated and (row.calls or 1) > 1
    if is_scrambled:
        return _with_one_lump(steps, graph)
    return _join(steps, graph)


def _join(steps: Sequence[_Step], graph: Graph) -> Profile:
    # A phone's copy of the model ends by copying each output whose shape the graph computes.
    steps = [s for s in steps if s.tag != COPYING_OPERATOR or s.number < len(graph.nodes)]
    parts = _partitions(graph, _run_by_litert(steps, graph))
    stretches = [list(group) for _, group in groupby(steps, lambda step: _is_own(step, graph))]
    if sum(not _is_own(stretch[0], graph) for stretch in stretches) != len(parts):
        return _with_one_lump(steps, graph)
    kernels: list[TimedKernel] = []
    notes = []
    for stretch in stretches:
        if _is_own(stretch[0], graph):
            kernels += (_own(step, graph) for step in stretch)
            continue
        layers, inner = parts.pop(0), _innermost(stretch)
        aligned = align([step.tag for step in inner], layers) if inner[0].is_delegated else None
        if aligned is None:
            kernels.append(_lump(inner, layers))
            notes.append(_UNSPLIT)
        else:
            notes += [_REPEATED] * (len(inner) < len(stretch))
            pairs = zip(inner, aligned, strict=True)
            kernels += (TimedKernel(s.tag, s.tag, s.mean_us, tuple(own)) for s, own in pairs)
    return Profile(tuple(kernels), tuple(dict.fromkeys(notes)))


def _with_one_lump(steps: Sequence[_Step], graph: Graph) -> Profile:
    kernels = [_own(step, graph) for step in steps if _is_own(step, graph)]
    delegated = _innermost([step for step in steps if not _is_own(step, graph)])
    if not delegated:
        return Profile(tuple(kernels))
    own = _run_by_litert(steps, graph)
    lump = _lump(delegated, [node for node in graph.nodes if node not in own])
    return Profile((lump, *kernels), (_UNSPLIT,))


def _is_own(step: _Step, graph: Graph) -> bool:
    """Tell a node of the file from a delegate's, which are numbered after those."""
    return not step.is_delegated and step.number < len(graph.nodes)


def _run_by_litert(steps: Sequence[_Step], graph: Graph) -> set[Node]:
    return {graph.nodes[step.number] for step in steps if _is_own(step, graph)}


def _own(step: _Step, graph: Graph) -> TimedKernel:
    node = graph.nodes[step.number]
    return TimedKernel(node.name, step.tag, step.mean_us, with_bodies([node]))


def _innermost(steps: Sequence[_Step]) -> list[_Step]:
    """The GPU's node has an event too, which includes running each kernel many times to time it."""
    return [step for step in steps if step.is_delegated] or list(steps)


def _lump(steps: Sequence[_Step], layers: list[Node]) -> TimedKernel:
    name = "Delegate" if steps[0].is_delegated else steps[0].tag
    mean_us = sum(step.mean_us for step in steps)
    return TimedKernel(name, name, mean_us, with_bodies(layers), is_lump=True)


def _partitions(graph: Graph, own: set[Node]) -> list[list[Node]]:
    """Return the layers of each delegate node, in the order in which those run.

    LiteRT takes turns between its own nodes and the delegate's, starting with the first node's
    side, and each turn takes every node whose inputs are ready (tflite/graph_info.cc).
    """
    ready: dict[Tensor | None, int] = {}
    parts: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        turn = max((ready.get(tensor, 0) for tensor in node.inputs if tensor), default=0)
        is_first_side = (node in own) == (graph.nodes[0] in own)
        turn += (turn % 2 == 0) != is_first_side
        ready.update(dict.fromkeys(node.outputs, turn))
        if node not in own and not node.folded:
            parts[turn].append(node)
    return [parts[turn] for turn in sorted(parts)]
