"""The file that TFLite Micro is given for a model: its own, or a copy that stores its shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from profiler_cli.analysis.tflm.operands import MicroGraph, micro_graphs
from profiler_cli.analysis.tflm.support import rejection
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.tflite.flatbuffer import StoredModel, read_flatbuffer
from profiler_cli.graph.formats.tflite.reader import computes_size
from profiler_cli.graph.formats.tflite.shapes import differs
from profiler_cli.graph.ir.model import Model, Node, is_complete
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents

_APPENDED = (
    "Its weights follow the flatbuffer, where TFLite Micro does not look for them. These sizes "
    'are for the file that "mprof fit" writes.'
)
_COMPUTED_SHAPES = (
    "TFLite Micro cannot run this file as it is, because it does not store all its shapes. These "
    'sizes are for the file that "mprof fit" writes, which does.'
)


class MicroFile(NamedTuple):
    """A file for TFLite Micro."""

    path: Path
    stored: StoredModel
    graphs: list[MicroGraph]
    #: Why TFLite Micro cannot run it, with any kernels.
    error: str | None
    #: Why this is a copy, if TFLite Micro cannot run the model's own file.
    rewritten_because: str | None = None


@contextmanager
def micro_file(model: Model) -> Iterator[MicroFile]:
    """Choose the file. A copy is deleted afterwards."""
    own = _read(model, model.path)
    stored = own.stored
    # TFLite Micro runs only the shapes that are stored in the file.
    needs_copy = not stored.subgraph_of(model.signature) and (
        model.resized
        or stored.has_appended_data
        or _has_placeholders(model, stored)
        or (own.error and any(map(computes_size, model.graph.nodes)))
    )
    if not needs_copy:
        yield own
        return
    with scratch_folder() as scratch:
        TfliteContents(model).write(model.graph, path := scratch / "model.tflite")
        copy = _read(model, path)
        if copy.error or (model.resized and not stored.has_appended_data):
            yield copy
        else:
            reason = _APPENDED if stored.has_appended_data else _COMPUTED_SHAPES
            yield copy._replace(rewritten_because=reason)


def _read(model: Model, path: Path) -> MicroFile:
    stored = read_flatbuffer(path)
    graphs = micro_graphs(stored)
    return MicroFile(path, stored, graphs, rejection(stored, graphs) or _entry_error(model, stored))


def _entry_error(model: Model, stored: StoredModel) -> str | None:
    if stored.subgraph_of(model.signature):
        return "TFLite Micro runs only a file's first signature."
    if loop := next(filter(_changes_shapes, model.graph.walk()), None):  # it may never return
        return (
            f'TFLite Micro cannot run the model: the shapes in its loop "{loop.name}" change '
            "between iterations. Export the model with that loop unrolled, as Keras does for a "
            "layer with unroll=True."
        )
    return None


def _changes_shapes(node: Node) -> bool:
    trips = (body.graph for body in node.bodies if body.trip is not None)
    found = {(t.name, t.shape) for graph in trips for n in graph.walk() for t in n.outputs if t}
    return len(found) > len({name for name, _ in found})


def _has_placeholders(model: Model, stored: StoredModel) -> bool:
    main = stored.graphs[0]
    return any(
        tensor and is_complete(tensor.shape) and differs(tensor, main.tensors[index])
        for node, operator in zip(model.graph.nodes, main.operators, strict=True)
        for tensor, index in zip(node.outputs, operator.outputs, strict=True)
        if not node.folded
    )
