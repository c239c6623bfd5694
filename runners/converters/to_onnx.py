"""Convert TensorFlow functions and TFLite files to ONNX, with tf2onnx."""

from collections.abc import Sequence
from typing import Any

import onnx
import tf2onnx

from .job import Job, Reply, UnsupportedError

_OPSET = 18


def convert(job: Job) -> Reply:
    """Convert a TFLite file."""
    model, _ = tf2onnx.convert.from_tflite(job.source, opset=_OPSET)
    return Reply(_save(model, job.output))


def write_function(
    function: Any, specs: Sequence[Any], outputs: Sequence[str], path: str
) -> dict[str, str]:
    """Convert a function that returns a dictionary, and return the tools' versions."""
    model, _ = tf2onnx.convert.from_function(function, specs, opset=_OPSET)
    if {port.name for port in model.graph.output} == set(outputs):
        model.graph.output.sort(key=lambda port: outputs.index(port.name))
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim[:1]:
            if dim.dim_param:
                dim.dim_param = "batch"
    return _save(model, path)


def _save(model: Any, path: str) -> dict[str, str]:
    # tf2onnx logs an operator that it has no rule for, and leaves it in the graph.
    if unknown := list(_unknown_operators(model.graph)):
        raise UnsupportedError(*(name.removeprefix("TFL_") for name in unknown))
    onnx.save(model, path)
    return {"tf2onnx": tf2onnx.__version__}


def _unknown_operators(graph: Any) -> list[str]:
    found = [n.op_type for n in graph.node if not n.domain and not onnx.defs.has(n.op_type)]
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return found + [name for body in bodies for name in _unknown_operators(body)]
