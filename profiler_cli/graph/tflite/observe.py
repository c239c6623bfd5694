"""Run a TFLite model once, and read it with the shapes, branches and trips that occurred."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.errors import InputError
from profiler_cli.graph.dimensions import ShapeRequest
from profiler_cli.graph.model import Model
from profiler_cli.graph.tflite.control import called, is_loop
from profiler_cli.graph.tflite.flatbuffer import StoredGraph, read_flatbuffer
from profiler_cli.graph.tflite.kernels import Kernels
from profiler_cli.graph.tflite.model import (
    given_inputs,
    numbers_of_unnamed,
    port_quantization,
    read_graph,
)
from profiler_cli.graph.tflite.probe import Prober, Question


def observe_tflite(
    model: Model, request: ShapeRequest, inputs: Sequence[Path], timeout_s: float | None
) -> Model:
    """Return the model as it ran on a raw file for each input, or raise InputError."""
    stored = read_flatbuffer(model.path)
    subgraph = stored.subgraph_of(model.signature or request.signature)
    main, shapes = stored.graphs[subgraph], [tensor.dims for tensor in model.graph.inputs]
    tensors = [(subgraph, index) for index in main.inputs]
    for number in _run_at_most_once(stored.graphs, subgraph):
        operators = stored.graphs[number].operators
        tensors += ((number, i) for operator in operators for i in operator.outputs if i >= 0)
    question = Question(
        model.path,
        tensors,
        subgraph,
        shapes=dict(zip(main.inputs, shapes, strict=True)),
        files=dict(zip(main.inputs, inputs, strict=True)),
    )
    with Prober(timeout_s) as prober:
        found = prober.ask(question)
    if found.error is not None:
        raise InputError(f"its shapes could not be observed in a run: {found.complaint}.")
    given = given_inputs(main, shapes, model.resolution)
    with Prober() as prober:
        graph, state = read_graph(model.path, stored, subgraph, given, Kernels(prober), found)
    return replace(
        model,
        graph=graph,
        state=state,
        quantization=port_quantization(graph, main),
        node_aliases=numbers_of_unnamed(graph, main),
    )


def _run_at_most_once(graphs: Sequence[StoredGraph], first: int) -> list[int]:
    """A run leaves only the last shapes of a loop's body, or of a subgraph with several callers."""
    callers = Counter(i for graph in graphs for each in graph.operators for i in called(each))
    found = [first]
    for number in found:
        operators = (each for each in graphs[number].operators if not is_loop(each))
        found += [index for each in operators for index in called(each) if callers[index] == 1]
    return found
