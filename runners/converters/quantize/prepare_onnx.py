"""Bring a float ONNX model into the form that onnxruntime's quantizers expect."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnx import version_converter

from ..job import Job

#: The first opsets with a scale for each channel, and with 16-bit integers.
_MIN_OPSET, _MIN_OPSET_FOR_16_BITS = 13, 21
_MAX_SMALL = 4096


def write_prepared(job: Job) -> None:
    """Write the prepared model for a calibration."""
    onnx.save(_without_weights(onnx.shape_inference.infer_shapes, prepared(job)), job.output)


def prepared(job: Job) -> onnx.ModelProto:
    """Return the source with its constants and batch norms folded, and its layers' names kept."""
    folder, model = Path(tempfile.mkdtemp()), onnx.load(job.source, format="protobuf")
    for node in model.graph.node:
        node.name = node.name or next(filter(None, node.output), "")
    wanted = _MIN_OPSET_FOR_16_BITS if job.quantize == "int16x8" else _MIN_OPSET
    if any(not opset.domain and opset.version < wanted for opset in model.opset_import):
        model = _without_weights(
            partial(version_converter.convert_version, target_version=wanted), model
        )
    # Old files list their weights as inputs too, and a runtime must then expect them to change.
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 10 if wanted > _MIN_OPSET else 7)
    onnx.save(model, folder / "model.onnx")
    domains = {"", *(opset.domain for opset in model.opset_import)}
    del model
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    folded = onnx.load(folder / "folded.onnx")
    # onnxruntime lists every domain that it knows, and other tools then reject the file.
    kept = [opset for opset in folded.opset_import if opset.domain in domains]
    del folded.opset_import[:]
    folded.opset_import.extend(kept)
    for node in folded.graph.node:
        node.name = (
            node.name.partition("/MatMulAddFusion")[0] if node.op_type == "Gemm" else node.name
        )
    return folded


def _without_weights(
    change: Callable[[onnx.ModelProto], onnx.ModelProto], model: onnx.ModelProto
) -> onnx.ModelProto:
    """Apply a function that copies the model several times, and reads no large tensor."""
    large = [
        t
        for t in model.graph.initializer
        if math.prod(t.dims) > _MAX_SMALL and t.HasField("raw_data")
    ]
    data = {tensor.name: tensor.raw_data for tensor in large}
    for tensor in large:
        tensor.raw_data = b""
    changed = change(model)
    for tensor in (tensor for tensor in changed.graph.initializer if tensor.name in data):
        tensor.raw_data = data.pop(tensor.name)
    return changed
