"""Quantize an ONNX model with onnxruntime's tools."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import numpy_helper, version_converter
from onnxruntime import quantization

from .job import Job, RejectedError, Reply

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

        try:
            model = float16.convert_float_to_float16(onnx.load(path), keep_io_types=True)
        except AssertionError as error:
            raise RejectedError(
                "onnxruntime's fp16 converter rejects a weight's name that two branches share, as "
                "in a merged decoder. Try --quantize dynamic or int4."
            ) from error
        onnx_model.OnnxModel(model).topological_sort()
        onnx.save(model, job.output)
    elif job.quantize == "int4":
        _to_int4(path, job.output)
    elif job.quantize == "dynamic":
        # With signed weights, the kernels for x86 without VNNI saturate.
        unsigned = quantization.QuantType.QUInt8
        options = {"per_channel": True, "extra_options": {"EnableSubgraph": True}}
        quantization.quantize_dynamic(path, job.output, weight_type=unsigned, **options)
    else:
        quantization.quantize_static(path, job.output, _Samples(job), per_channel=True)
    return Reply({"onnxruntime": onnxruntime.__version__})


def _to_int4(path: Path, output: str) -> None:
    """Quantize the weights of matrix products as onnxruntime-genai's model builder does."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(path)
    _split_gemms(model.graph)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    if b"MatMulNBits" not in (data := quantizer.model.model.SerializeToString()):
        raise RejectedError(
            "it has no matrix product with stored weights, which is all that int4 is for. Try "
            "--quantize int8."
        )
    Path(output).write_bytes(data)


def _split_gemms(graph: onnx.GraphProto) -> None:
    """Write each plain Gemm on a weight as MatMul and Add, since the quantizer knows only those."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    readers = Counter(name for node in graph.node for name in node.input)
    nodes = []
    for node in graph.node:
        settings = {
            a.name: onnx.helper.get_attribute_value(a)
            for a in node.attribute
            if node.op_type == "Gemm"
        }
        is_transposed = settings.pop("transB", 0)
        is_plain = node.op_type == "Gemm" and all(v == (k != "transA") for k, v in settings.items())
        if not (is_plain and node.input[1] in weights and readers[node.input[1]] == 1):
            nodes.append(node)
            continue
        weight, bias = weights[node.input[1]], [name for name in node.input[2:] if name]
        if is_transposed:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).T, weight.name))
        product = f"{node.output[0]}/product" if bias else node.output[0]
        nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
        if bias:
            nodes.append(
                onnx.helper.make_node("Add", [product, *bias], node.output, f"{product}/bias")
            )
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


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
