"""Run a TFLite model once, and read it with the shapes, branches and trips that occurred."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.errors import InputError
from profiler_cli.graph.model import Model
from profiler_cli.graph.tflite.control import called, is_loop
from profiler_cli.graph.tflite.counters import write_with_counters
from profiler_cli.graph.tflite.flatbuffer import StoredGraph, read_flatbuffer
from profiler_cli.graph.tflite.kernels import Kernels
from profiler_cli.graph.tflite.model import (
    given_inputs,
    numbers_of_unnamed,
    port_quantization,
    read_graph,
)
from profiler_cli.graph.tflite.probe import Prober, Question
from profiler_cli.graph.tflite.reader import Observed
from profiler_cli.scratch import scratch_folder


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
            counters = write_with_counters(model.path, loops, path)
        sizes = dict(zip(main.inputs, shapes, strict=True))
        files = dict(zip(main.inputs, inputs, strict=True))
        asked = [*tensors, *counters.values()]
        found = prober.ask(Question(path, asked, subgraph, sizes, files=files))
    if found.error is not None:
        raise InputError(f"The run failed: {found.complaint}.")
    trips = {
        stored.graphs[number].operators[position]: int.from_bytes(found.values[counter], "little")
        for (number, position), counter in counters.items()
        if counter in found.values
    }
    seen = Observed(found.shapes, found.values, trips)
    given = given_inputs(main, shapes, model.resolution)
    with Prober() as prober:
        graph, state = read_graph(model.path, stored, subgraph, given, Kernels(prober), seen)
    return replace(
        model,
        graph=graph,
        state=state,
        quantization=port_quantization(graph, main),
        node_aliases=numbers_of_unnamed(graph, main),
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
