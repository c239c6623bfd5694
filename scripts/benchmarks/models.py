"""The models that the benchmarks use."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.schema_py_generated import ActivationFunctionType
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

from bootstrap import ROOT
from profiler_cli.graph.examples.tflite_network import TfliteNetwork


def light(name: str) -> Path:
    """Return one of the networks that the onnx package carries."""
    return Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"


def minilm() -> Path:
    """Return all-MiniLM-L6-v2, from Hugging Face."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def public_tflite(name: str) -> Path | None:
    """Return a model from the folder of public ones, where that is beside the checkout."""
    path = ROOT.parent / "shared/models" / f"{name}.tflite"
    return path if path.exists() else None


def dense_stack(path: Path, layers: int, width: int, rows: int = 1) -> Path:
    """Write dense layers with a ReLU each, and their weights inside the file."""
    weight = np.random.default_rng(0).random((width, width), np.float32) * (2 / width)
    nodes = []
    for i in range(layers):
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"y{i}"], f"dense{i}"))
        nodes.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"], f"relu{i}"))
    weights = [numpy_helper.from_array(weight, f"w{i}") for i in range(layers)]
    onnx.save(_onnx_model(nodes, weights, [rows, width]), path)
    return path


def conv_stack(path: Path, windows: Sequence[int], size: int, channels: int) -> Path:
    """Write a convolution with a ReLU for each window size, in the format of the path's suffix."""
    write = _onnx_convolutions if path.suffix == ".onnx" else _tflite_convolutions
    path.write_bytes(write(windows, size, channels))
    return path


def _onnx_convolutions(windows: Sequence[int], size: int, channels: int) -> bytes:
    rng, nodes, weights = np.random.default_rng(0), [], []
    for i, k in enumerate(windows):
        weight = rng.normal(0, (2 / (channels * k * k)) ** 0.5, (channels, channels, k, k))
        weights.append(numpy_helper.from_array(weight.astype(np.float32), f"w{i}"))
        ends = [f"x{i}", f"w{i}"], [f"y{i}"]
        nodes.append(helper.make_node("Conv", *ends, f"conv{i}", pads=[k // 2] * 4))
        nodes.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"], f"relu{i}"))
    return _onnx_model(nodes, weights, [1, channels, size, size]).SerializeToString()


def _tflite_convolutions(windows: Sequence[int], size: int, channels: int) -> bytes:
    net, shape = TfliteNetwork(0, "float32", any_batch=False), (1, size, size, channels)
    options = {"strideH": 1, "strideW": 1, "fusedActivationFunction": ActivationFunctionType.RELU}
    x = first = net.tensor("x0", shape)
    for i, k in enumerate(windows):
        weights = net.weights(f"conv{i}", (channels, k, k, channels), axis=0)
        x = net.add("CONV_2D", f"conv{i}", [x, *weights], shape, "Conv2D", **options)
    return net.pack(first, x)


def _onnx_model(
    nodes: Sequence[onnx.NodeProto], weights: Sequence[onnx.TensorProto], shape: Sequence[int]
) -> onnx.ModelProto:
    first, last = (helper.make_tensor_value_info(f"x{i}", 1, shape) for i in (0, len(weights)))
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
