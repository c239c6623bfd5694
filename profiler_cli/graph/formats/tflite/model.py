"""Read a TFLite file: choose its signature, and settle its shapes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from profiler_cli.core.errors import InputError, listing
from profiler_cli.graph.formats.tflite.control import SubgraphTensor, called, check_calls
from profiler_cli.graph.formats.tflite.flatbuffer import (
    Signature,
    StoredGraph,
    StoredModel,
    read_flatbuffer,
)
from profiler_cli.graph.formats.tflite.probe import Prober, ProbeRequest
from profiler_cli.graph.formats.tflite.reader import Observed, TfliteGraphReader
from profiler_cli.graph.formats.tflite.shapes import has_computed_size
from profiler_cli.graph.formats.tflite.values import KernelProber
from profiler_cli.graph.ir.dimensions import (
    DeclaredInput,
    Resolution,
    ShapeClashError,
    ShapeRequest,
)
from profiler_cli.graph.ir.model import RANDOM_RANGES_KEY, Graph, Model, Node, Tensor
from profiler_cli.graph.ir.solving import read_solved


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
    others = [other for other in stored.signatures if other != name]
    warnings = []
    if others and request.signature is None:
        warnings.append(
            f'Only the signature "{name}" is counted. --signature takes {listing(others)}.'
        )

    def read(resolution: Resolution) -> Model:
        shapes = [shape or () for shape in resolution.shapes]
        inputs = given_inputs(main, shapes, resolution)
        graph, state = read_graph(path, stored, signature.subgraph, inputs, kernels)
        _check_sizes(graph, resolution)
        outputs = (signature.aliases.get(i, main.tensors[i].name) for i in main.outputs)
        return Model(
            path,
            "tflite",
            graph,
            resolution,
            state,
            signature=name,
            aliases=tuple(item.alias or item.name for item in declared),
            output_aliases=tuple(outputs),
            warnings=tuple(warnings),
            guesses=() if name == "serving_default" else tuple(warnings),
            resized=shapes != [entry.shape for entry in entries.values()],
            quantization=port_quantization(graph, main),
            node_aliases=numbers_of_unnamed(graph, main),
            has_random_ranges=RANDOM_RANGES_KEY in stored.metadata_names,
        )

    with Prober() as prober:
        kernels = KernelProber(prober)
        return read_solved(declared, request, read)


def given_inputs(
    graph: StoredGraph, shapes: Sequence[tuple[int, ...]], resolution: Resolution
) -> list[SubgraphTensor]:
    """Return a subgraph's inputs at some shapes, with the values that the user gave."""
    entries = [graph.tensors[index] for index in dict.fromkeys(graph.inputs)]
    return [
        SubgraphTensor(shape, elements=resolution.steering(position, entry.dtype))
        for position, (entry, shape) in enumerate(zip(entries, shapes, strict=True))
    ]


def read_graph(
    path: Path,
    stored: StoredModel,
    subgraph: int,
    inputs: Sequence[SubgraphTensor],
    kernels: KernelProber,
    observed: Observed | None = None,
) -> tuple[Graph, tuple[Tensor, ...]]:
    """Read a subgraph, and the state that it keeps."""
    try:
        check_calls(stored.graphs, subgraph)
        reader = TfliteGraphReader(stored, kernels, observed)
        scope = reader.open(subgraph, inputs)
        scope.prepared = _prepare(
            kernels.prober, path, stored.graphs[subgraph], subgraph, scope.inputs
        )
        return reader.read_rest(scope), reader.state
    except (LookupError, ValueError) as error:
        raise InputError("it is a damaged TFLite file. Download or export it again.") from error


def port_quantization(graph: Graph, stored: StoredGraph) -> dict[Tensor, tuple[float, int]]:
    """Return the scale and zero point of each input and output that has them."""
    ports = zip((*graph.inputs, *graph.outputs), (*stored.inputs, *stored.outputs), strict=True)
    return {t: pair for t, index in ports if (pair := stored.tensors[index].quantization)}


def numbers_of_unnamed(graph: Graph, stored: StoredGraph) -> dict[Node, str]:
    """Return the index of each operator whose first output has no unique name."""
    counts = Counter(t.name for i, t in enumerate(stored.tensors) if t.name != f"tensor_{i}")
    return {
        node: str(number)
        for number, node in enumerate(graph.nodes)
        if counts[node.name] != 1 or not any(node.outputs)
    }


def _choose_signature(stored: StoredModel, wanted: str | None) -> str | None:
    if wanted is None:
        first = (name for name, signature in stored.signatures.items() if signature.subgraph == 0)
        return "serving_default" if "serving_default" in stored.signatures else next(first, None)
    if wanted not in stored.signatures:
        known = listing(stored.signatures)
        raise InputError(f'it has no signature "{wanted}". Its signatures: {known}.')
    return wanted


def _prepare(
    prober: Prober, path: Path, graph: StoredGraph, subgraph: int, inputs: Sequence[Tensor]
) -> Mapping[int, tuple[int, ...]]:
    """Ask for all the shapes at once, which is quicker, if the interpreter can find them all."""
    if not any(entry.is_dynamic for entry in graph.tensors) or any(
        called(operator) or has_computed_size(operator, graph.tensors)
        for operator in graph.operators
    ):
        return {}
    written = [(subgraph, i) for operator in graph.operators for i in operator.outputs if i >= 0]
    shapes = {index: tensor.dims for index, tensor in zip(graph.inputs, inputs, strict=True)}
    found = prober.ask(ProbeRequest(path, written, subgraph, shapes)).shapes
    # The interpreter prepares no operator after one whose output shape it cannot find.
    return {key[1]: found[key] for key in takewhile(found.__contains__, written)}


def _check_sizes(graph: Graph, resolution: Resolution) -> None:
    """Raise ShapeClashError if a node rejects the sizes that the user chose."""
    for node in graph.walk() if resolution.chosen else ():
        if node.gap and node.gap.rejection:
            complaint = node.gap.rejection
            raise ShapeClashError(f'its node "{node.name}" ({node.op}) {complaint}', resolution)
