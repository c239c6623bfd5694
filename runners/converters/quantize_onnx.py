"""Quantize an ONNX model with onnxruntime's tools."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import version_converter
from onnxruntime import quantization

from .job import Job, Reply

# The first opset with per-channel scales.
_MIN_OPSET = 13


class _Samples:
    def __init__(self, job: Job) -> None:
        self._samples = job.read_samples()

    def get_next(self) -> Any:
        return next(self._samples, None)


def convert(job: Job) -> Reply:
    """Write a quantized copy of the job's source."""
    path = _prepared(job.source)
    if job.quantize == "fp16":
        from onnxruntime.transformers import float16, onnx_model

        model = float16.convert_float_to_float16(onnx.load(path), keep_io_types=True)
        onnx_model.OnnxModel(model).topological_sort()
        onnx.save(model, job.output)
    elif job.quantize == "dynamic":
        # With signed weights, the kernels for x86 without VNNI saturate.
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_dynamic(path, job.output, per_channel=True, weight_type=unsigned)
    else:
        quantization.quantize_static(path, job.output, _Samples(job), per_channel=True)
    return Reply({"onnxruntime": onnxruntime.__version__})


def _prepared(source: str) -> Path:
    """Return a copy with its constants and batch norms folded. The tools write beside a file."""
    folder, model = Path(tempfile.mkdtemp()), onnx.load(source, format="protobuf")
    if any(not opset.domain and opset.version < _MIN_OPSET for opset in model.opset_import):
        model = version_converter.convert_version(model, _MIN_OPSET)
    # Old files list their weights as inputs too, and a runtime must then expect them to change.
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    onnx.save(model, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    folded = onnx.load(folder / "folded.onnx")
    # onnxruntime lists every domain that it knows, and other tools then reject the file.
    domains = {"", *(opset.domain for opset in model.opset_import)}
    kept = [opset for opset in folded.opset_import if opset.domain in domains]
    del folded.opset_import[:]
    folded.opset_import.extend(kept)
    onnx.save(folded, folder / "folded.onnx")
    return folder / "folded.onnx"
