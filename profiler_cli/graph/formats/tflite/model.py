"""Read a TFLite file: choose its signature, and settle its shapes.

Shapes that depend on data come from one run, in which the interpreter keeps every tensor and each
loop gets a counter.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.tflite import schema
from profiler_cli.graph.formats.tflite.control import SubgraphTensor, called, check_calls, is_loop
from profiler_cli.graph.formats.tflite.flatbuffer import (
    Signature,
    StoredGraph,
    StoredModel,
    mapped,
    operator_code,
    packed,
    read_flatbuffer,
)
from profiler_cli.graph.formats.tflite.probe import Prober, ProbeRequest, TensorKey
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

#: An operator's subgraph, and its position there.
_OperatorIndex = tuple[int, int]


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
        graph, state = _read_graph(path, stored, signature.subgraph, inputs, kernels)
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
            quantization=_port_quantization(graph, main),
            node_aliases=_node_aliases(graph, main),
            has_random_ranges=RANDOM_RANGES_KEY in stored.metadata_names,
        )

    with KernelProber() as kernels:
        return read_solved(declared, request, read)


def read_initializer(path: Path, subgraph: int) -> Graph:
    """Read the subgraph that a CALL_ONCE runs to give the variables their first values."""
    with KernelProber() as kernels:
        return _read_graph(path, read_flatbuffer(path), subgraph, [], kernels)[0]


def given_inputs(
    graph: StoredGraph, shapes: Sequence[tuple[int, ...]], resolution: Resolution
) -> list[SubgraphTensor]:
    """Return a subgraph's inputs at some shapes, with the values that the user gave."""
    entries = [graph.tensors[index] for index in dict.fromkeys(graph.inputs)]
    return [
        SubgraphTensor(shape, elements=resolution.steering(position, entry.dtype))
        for position, (entry, shape) in enumerate(zip(entries, shapes, strict=True))
    ]


def _read_graph(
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
        scope.prepared = _prepare(kernels, path, stored.graphs[subgraph], subgraph, scope.inputs)
        return reader.read_rest(scope), reader.state
    except (LookupError, ValueError) as error:
        raise InputError("it is a damaged TFLite file. Download or export it again.") from error


def _port_quantization(graph: Graph, stored: StoredGraph) -> dict[Tensor, tuple[float, int]]:
    """Return the scale and zero point of each input and output that has them."""
    ports = zip((*graph.inputs, *graph.outputs), (*stored.inputs, *stored.outputs), strict=True)
    return {t: pair for t, index in ports if (pair := stored.tensors[index].quantization)}


def _node_aliases(graph: Graph, stored: StoredGraph) -> dict[Node, str]:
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


def _write_with_counters(
    source: Path, loops: Iterable[_OperatorIndex], path: Path
) -> dict[_OperatorIndex, TensorKey]:
    """Write a copy in which some WHILE operators carry a counter, and return those tensors.

    Every tensor and operator of the source keeps its index.
    """
    model = schema.ModelT.InitFromPackedBuf(mapped(source))
    model.operatorCodes.append(operator_code(schema.BuiltinOperator.ADD))

    def scalar(graph: Any, value: int | None = None) -> int:
        data = None if value is None else np.frombuffer(np.int32(value).tobytes(), np.uint8)
        model.buffers.append(schema.BufferT(data))
        graph.tensors.append(schema.TensorT([], schema.TensorType.INT32, len(model.buffers) - 1))
        return len(graph.tensors) - 1

    counters = {}
    for number, position in loops:
        graph = model.subgraphs[number]
        loop = graph.operators[position]
        test = model.subgraphs[loop.builtinOptions.condSubgraphIndex]
        body = model.subgraphs[loop.builtinOptions.bodySubgraphIndex]
        loop.inputs, loop.outputs = [*loop.inputs, scalar(graph, 0)], [*loop.outputs, scalar(graph)]
        test.inputs = [*test.inputs, scalar(test)]
        body.inputs, body.outputs = [*body.inputs, scalar(body)], [*body.outputs, scalar(body)]
        step = schema.OperatorT(
            len(model.operatorCodes) - 1, [body.inputs[-1], scalar(body, 1)], body.outputs[-1:]
        )
        step.builtinOptionsType = schema.BuiltinOptions.AddOptions
        step.builtinOptions = schema.AddOptionsT()
        body.operators = [*(body.operators or ()), step]
        counters[number, position] = number, loop.outputs[-1]
    path.write_bytes(packed(model, alignment=16))
    return counters


def observe_tflite(model: Model, inputs: Sequence[Path], timeout_s: float | None) -> Model:
    """Return the model as it ran on a raw file for each input, or raise InputError."""
    stored = read_flatbuffer(model.path)
    subgraph = stored.subgraph_of(model.signature)
    main, shapes = stored.graphs[subgraph], [tensor.dims for tensor in model.graph.inputs]
    tensors, loops = [(subgraph, index) for index in main.inputs], []
    callers = Counter(i for each in stored.graphs for op in each.operators for i in called(op))
    for number in _run_at_most_once(stored.graphs, subgraph, callers):
        for position, operator in enumerate(stored.graphs[number].operators):
            tensors += ((number, index) for index in operator.outputs if index >= 0)
            if operator.op == "WHILE" and all(callers[index] == 1 for index in called(operator)):
                loops.append((number, position))
    with scratch_folder() as scratch, Prober(timeout_s) as prober:
        path, counters = model.path, {}
        if loops and not stored.has_appended_data:
            path = scratch / "model.tflite"
            counters = _write_with_counters(model.path, loops, path)
        sizes = dict(zip(main.inputs, shapes, strict=True))
        files = dict(zip(main.inputs, inputs, strict=True))
        asked = [*tensors, *counters.values()]
        found = prober.ask(ProbeRequest(path, asked, subgraph, sizes, files=files))
    if found.error is not None:
        raise InputError(f"The run failed: {found.complaint}.")
    trips = {
        stored.graphs[number].operators[position]: int.from_bytes(found.values[counter], "little")
        for (number, position), counter in counters.items()
        if counter in found.values
    }
    seen = Observed(found.shapes, found.values, trips)
    given = given_inputs(main, shapes, model.resolution)
    with KernelProber() as kernels:
        graph, state = _read_graph(model.path, stored, subgraph, given, kernels, seen)
    return replace(
        model,
        graph=graph,
        state=state,
        quantization=_port_quantization(graph, main),
        node_aliases=_node_aliases(graph, main),
    )


def _run_at_most_once(
    graphs: Sequence[StoredGraph], first: int, callers: Counter[int]
) -> list[int]:
    """A run leaves only the last shapes of a loop's body, or of a subgraph with several callers."""
    found = [first]
    for number in found:
        operators = (each for each in graphs[number].operators if not is_loop(each))
        found += [index for each in operators for index in called(each) if callers[index] == 1]
    return found
