"""Store a TFLite model's weights in float16, as TensorFlow's converter does for its own sources.

AI Edge Quantizer can too, but it skips BATCH_MATMUL, which holds a transformer's weights.
"""

from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..job import Job, Reply
from .tflite_network import model_bytes, operator_type, read_model

_WEIGHTED = (
    *("BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP"),
    *("FULLY_CONNECTED", "GATHER", "TRANSPOSE_CONV"),
)
# The version of DEQUANTIZE that takes float16.
_VERSION = 3


def convert(job: Job) -> Reply:
    """Write a copy of the job's source with float16 weights."""
    model = read_model(Path(job.source).read_bytes())
    code = schema.BuiltinOperator.DEQUANTIZE
    model.operatorCodes.append(schema.OperatorCodeT(code, None, _VERSION, code))
    halves, kept = dict[int, int](), list[str]()
    for graph in model.subgraphs:
        weighted = [op for op in graph.operators if operator_type(model, op) in _WEIGHTED]
        names = [graph.tensors[op.outputs[0]].name.decode(errors="replace") for op in weighted]
        kept += (name for name in names if name in job.keep_float)
        users = (op for op, name in zip(weighted, names, strict=True) if name not in job.keep_float)
        for index in sorted({int(index) for op in users for index in op.inputs if index >= 0}):
            _halve(model, graph, index, halves)
    used = {0, *(tensor.buffer for graph in model.subgraphs for tensor in graph.tensors)}
    for buffer in halves.keys() - used:
        model.buffers[buffer] = schema.BufferT()
    Path(job.output).write_bytes(model_bytes(model))
    return Reply({"ai-edge-litert": ai_edge_litert.__version__}, kept_float=kept)


def _halve(model: Any, graph: Any, index: int, halves: dict[int, int]) -> None:
    """Make a weight the output of a DEQUANTIZE. `halves` maps the buffers converted so far."""
    tensor = graph.tensors[index]
    data = model.buffers[tensor.buffer].data
    if tensor.type != schema.TensorType.FLOAT32 or data is None or not len(data) or tensor.sparsity:
        return
    if tensor.buffer not in halves:
        values = np.frombuffer(data, np.float32)
        if np.abs(values).max() > np.finfo(np.float16).max:
            return
        halves[tensor.buffer] = len(model.buffers)
        model.buffers.append(schema.BufferT(values.astype(np.float16).view(np.uint8)))
    name = (tensor.name or b"") + b"_fp16"
    graph.tensors.append(
        schema.TensorT(tensor.shape, schema.TensorType.FLOAT16, halves[tensor.buffer], name)
    )
    tensor.buffer = 0
    dequantize = schema.OperatorT(len(model.operatorCodes) - 1, [len(graph.tensors) - 1], [index])
    graph.operators.insert(0, dequantize)
