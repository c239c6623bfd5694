"""LiteRT's operators. Its own are told by number, and a delegate's only by kind and order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from profiler_cli.attribution.alignment import align
from profiler_cli.attribution.profile import NoProfileError, Profile, Timed, with_bodies
from profiler_cli.graph.families import COPYING_OPERATOR
from profiler_cli.graph.model import Graph, Node, Tensor
from profiler_cli.record import LayerTime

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
    kernels: list[Timed] = []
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
            kernels += (Timed(s.tag, s.tag, s.mean_us, tuple(own)) for s, own in pairs)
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


def _own(step: _Step, graph: Graph) -> Timed:
    node = graph.nodes[step.number]
    return Timed(node.name, step.tag, step.mean_us, with_bodies([node]))


def _innermost(steps: Sequence[_Step]) -> list[_Step]:
    """The GPU's node has an event too, which includes running each kernel many times to time it."""
    return [step for step in steps if step.is_delegated] or list(steps)


def _lump(steps: Sequence[_Step], layers: list[Node]) -> Timed:
    name = "Delegate" if steps[0].is_delegated else steps[0].tag
    mean_us = sum(step.mean_us for step in steps)
    return Timed(name, name, mean_us, with_bodies(layers), is_lump=True)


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
