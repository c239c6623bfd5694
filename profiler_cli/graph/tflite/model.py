"""Read a TFLite file: choose its signature, and settle its shapes."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from profiler_cli.errors import InputError, listing
from profiler_cli.graph.dimensions import (
    DeclaredInput,
    Resolution,
    ShapeClashError,
    ShapeRequest,
    resolve,
)
from profiler_cli.graph.model import SHAPE_BY_DATA, TFLITE, Gap, Graph, Model, Node
from profiler_cli.graph.tflite.control import check_calls
from profiler_cli.graph.tflite.flatbuffer import (
    Signature,
    StoredGraph,
    StoredModel,
    read_flatbuffer,
)
from profiler_cli.graph.tflite.probe import Probe, Prober
from profiler_cli.graph.tflite.reader import GraphReader

_WINDOWED = (
    "AVERAGE_POOL_2D",
    "CONV_2D",
    "CONV_3D",
    "DEPTHWISE_CONV_2D",
    "L2_POOL_2D",
    "MAX_POOL_2D",
)
#: The inputs whose values set the size of an operator's output.
_SIZE_OPERANDS = {
    **dict.fromkeys(("BROADCAST_TO", "PAD", "RESHAPE", "TILE"), slice(1, 2)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), slice(1, 2)),
    "FILL": slice(1),
    "RANGE": slice(3),
    "SLICE": slice(2, 3),
}


def read_tflite(path: Path, request: ShapeRequest) -> Model:
    """Read one signature's graph at the requested shapes."""
    stored = read_flatbuffer(path)
    name = _choose_signature(stored, request.signature)
    signature = stored.signatures[name] if name is not None else Signature(0, {})
    main = stored.graphs[signature.subgraph]
    entries = {index: main.tensors[index] for index in main.inputs}
    declared = [
        DeclaredInput(entry.name, entry.signature or entry.shape, signature.aliases.get(index))
        for index, entry in entries.items()
    ]
    resolution = resolve(declared, request)
    shapes = {index: shape or () for index, shape in zip(entries, resolution.shapes, strict=True)}
    resized = any(shapes[index] != entry.shape for index, entry in entries.items())

    found, is_doubtful = Probe({}), _has_placeholder_shapes(main)
    if is_doubtful or any(
        None in (t.signature or ()) for graph in stored.graphs for t in graph.tensors
    ):
        with Prober() as prober:
            found = find_shapes(prober, path, stored, signature.subgraph, shapes)
    is_stale = resized or is_doubtful
    reader = GraphReader(stored, found.shapes, is_stale, _why_unknown(found, main, resolution))
    try:
        check_calls(stored.graphs, signature.subgraph)
        graph = reader.read(signature.subgraph, resolution.shapes)
    except (LookupError, ValueError) as error:
        raise InputError("it is a damaged TFLite file. Download or export it again.") from error

    others = [other for other in stored.signatures if other != name]
    warnings = []
    if others and request.signature is None:
        warnings.append(
            f'Only the signature "{name}" is counted. --signature takes {listing(others)}.'
        )
    ports = zip((*graph.inputs, *graph.outputs), (*main.inputs, *main.outputs), strict=True)
    return Model(
        path,
        "tflite",
        graph,
        resolution,
        reader.state,
        signature=name,
        aliases=tuple(item.alias or item.name for item in declared),
        output_aliases=tuple(signature.aliases.get(i, main.tensors[i].name) for i in main.outputs),
        warnings=tuple(warnings),
        resized=resized,
        quantization={t: pair for t, i in ports if (pair := main.tensors[i].quantization)},
        node_aliases=_numbers_of_unnamed(graph, main),
    )


def _numbers_of_unnamed(graph: Graph, stored: StoredGraph) -> dict[Node, str]:
    """Return the place of each operator that its first output's name does not single out."""
    counts = Counter(t.name for i, t in enumerate(stored.tensors) if t.name != f"tensor_{i}")
    return {
        node: str(number)
        for number, node in enumerate(graph.nodes)
        if counts[node.name] != 1 or not any(node.outputs)
    }


def find_shapes(
    prober: Prober,
    path: Path,
    stored: StoredModel,
    subgraph: int,
    inputs: Mapping[int, tuple[int, ...]],
) -> Probe:
    """Ask the interpreter for the shapes that follow from those of a subgraph's inputs."""
    found = prober.ask(path, subgraph, inputs, [_producers(graph) for graph in stored.graphs])
    return _stop_at_empty_window(found, subgraph, stored.graphs[subgraph])


def _has_placeholder_shapes(graph: StoredGraph) -> bool:
    """onnx2tf stores 1s for a shape that the graph computes, and does not mark them as dynamic."""
    written = {index for operator in graph.operators for index in operator.outputs}
    return any(
        not written.isdisjoint(operator.inputs[_SIZE_OPERANDS[operator.op]])
        and not any(None in (graph.tensors[i].signature or ()) for i in operator.outputs)
        for operator in graph.operators
        if operator.op in _SIZE_OPERANDS
    )


def _choose_signature(stored: StoredModel, wanted: str | None) -> str | None:
    if wanted is None:
        first = (name for name, signature in stored.signatures.items() if signature.subgraph == 0)
        return "serving_default" if "serving_default" in stored.signatures else next(first, None)
    if wanted not in stored.signatures:
        known = listing(stored.signatures)
        raise InputError(f'it has no signature "{wanted}". Its signatures: {known}.')
    return wanted


def _producers(graph: StoredGraph) -> list[int | None]:
    writers = {index: i for i, operator in enumerate(graph.operators) for index in operator.outputs}
    return [writers.get(index) for index in range(len(graph.tensors))]


def _stop_at_empty_window(found: Probe, subgraph: int, main: StoredGraph) -> Probe:
    """Fail at a kernel that is larger than its input, where the interpreter goes on with 0 rows."""
    for position, operator in enumerate(main.operators):
        shapes = (found.shapes.get((subgraph, index), ()) for index in operator.outputs)
        if operator.op in _WINDOWED and any(size < 1 for shape in shapes for size in shape[1:-1]):
            later = {(subgraph, i) for each in main.operators[position:] for i in each.outputs}
            before = {key: shape for key, shape in found.shapes.items() if key not in later}
            error = "its kernel is larger than its input"
            return Probe(before, error=error, failed_operator=position)
    return found


def _why_unknown(found: Probe, main: StoredGraph, resolution: Resolution) -> Gap:
    """Say why shapes are missing, or refuse them if it is the user's sizes that do not work."""
    if found.error is None:
        return SHAPE_BY_DATA
    complaint = found.complaint
    if found.failed_operator is not None and found.failed_operator < len(main.operators):
        operator = main.operators[found.failed_operator]
        lacks_kernel = operator.domain != TFLITE or "custom op" in complaint
        if resolution.chosen and not lacks_kernel and operator.outputs:
            name = main.tensors[operator.outputs[0]].name
            culprit = f'its node "{name}" ({operator.op})'
            raise ShapeClashError(f"{culprit} fails: {complaint}", resolution)
    return Gap(f"the interpreter could not work out its shape: {complaint}")
