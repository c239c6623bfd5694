"""What the integers at an ONNX model's edge stand for. Only the nodes beside them tell."""

import math
from pathlib import Path

from onnx import numpy_helper
from onnx.onnx_ml_pb2 import NodeProto, TensorProto

from profiler_cli.graph.formats.onnx.skeleton import read_skeleton

_MOVING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
#: Where an operator has the scale of its first input, or of its output. The zero point follows.
_READERS = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1, "QGemm": 1}
_WRITERS = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7}
_WRITERS |= {"QLinearAdd": 6, "QLinearMul": 6, "QLinearSigmoid": 3, "QLinearSoftmax": 3}


def port_scales(path: Path) -> dict[str, tuple[float, int]]:
    """Return the scale and the zero point of each input and output that has one of each."""
    graph = read_skeleton(path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    readers = {node.input[0]: node for node in reversed(graph.node) if node.input}
    writers = {node.output[0]: node for node in graph.node if node.output}
    found = {}
    for port in graph.input:
        node = readers.get(port.name)
        while node and node.op_type in _MOVING:
            node = readers.get(node.output[0])
        found[port.name] = node and _pair(node, _READERS.get(node.op_type), constants)
    for port in graph.output:
        node = writers.get(port.name)
        while node and node.op_type in _MOVING:
            node = writers.get(node.input[0])
        found[port.name] = node and _pair(node, _WRITERS.get(node.op_type), constants)
    return {name: pair for name, pair in found.items() if pair}


def _pair(
    node: NodeProto, place: int | None, constants: dict[str, TensorProto]
) -> tuple[float, int] | None:
    values = []
    for name in filter(None, node.input[place : place + 2] if place else ()):
        tensor = constants.get(name)
        if not (tensor and tensor.data_type) or tensor.external_data or math.prod(tensor.dims) != 1:
            return None
        values.append(numpy_helper.to_array(tensor).item())
    scale, zero, *_ = (*values, 0, 0)
    return (float(scale), int(zero)) if scale else None
