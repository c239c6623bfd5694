"""Run a TFLite model once, and read it with the shapes, branches and trips that occurred.

The interpreter keeps every tensor for this, and each loop gets a counter.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.core.errors import InputError
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.tflite.control import called, is_loop
from profiler_cli.graph.formats.tflite.flatbuffer import (
    StoredGraph,
    mapped,
    packed,
    read_flatbuffer,
)
from profiler_cli.graph.formats.tflite.model import (
    given_inputs,
    numbers_of_unnamed,
    port_quantization,
    read_graph,
)
from profiler_cli.graph.formats.tflite.probe import Prober, ProbeRequest, TensorKey
from profiler_cli.graph.formats.tflite.reader import Observed
from profiler_cli.graph.formats.tflite.values import KernelProber
from profiler_cli.graph.ir.model import Model

#: An operator's subgraph, and its position there.
_OperatorIndex = tuple[int, int]


def _write_with_counters(
    source: Path, loops: Iterable[_OperatorIndex], path: Path
) -> dict[_OperatorIndex, TensorKey]:
    """Write a copy in which some WHILE operators carry a counter, and return those tensors.

    Every tensor and operator of the source keeps its index.
    """
    model = schema.ModelT.InitFromObj(schema.Model.GetRootAs(mapped(source), 0))
    add = schema.BuiltinOperator.ADD
    model.operatorCodes.append(schema.OperatorCodeT(add, None, 1, add))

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
    with Prober() as prober:
        graph, state = read_graph(model.path, stored, subgraph, given, KernelProber(prober), seen)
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
