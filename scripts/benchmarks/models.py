"""The models that the benchmarks use."""

from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

from bootstrap import ROOT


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
    first, last = (helper.make_tensor_value_info(f"x{i}", 1, [rows, width]) for i in (0, layers))
    weights = [numpy_helper.from_array(weight, f"w{i}") for i in range(layers)]
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
