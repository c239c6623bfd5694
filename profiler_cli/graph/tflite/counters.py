"""Add a counter to TFLite's loops, so that a run leaves each one's trip count in a tensor."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.tflite.flatbuffer import mapped, packed
from profiler_cli.graph.tflite.probe import TensorKey

#: An operator's subgraph, and its position there.
OperatorKey = tuple[int, int]


def write_with_counters(
    source: Path, loops: Iterable[OperatorKey], path: Path
) -> dict[OperatorKey, TensorKey]:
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
