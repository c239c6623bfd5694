"""Write a synthetic network as float32 ONNX."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from profiler_cli.commands.calibrate.generators import Network, NetworkOp, Shape

_OPSET = 20


def write(network: Network) -> bytes:
    """Return the bytes of the ONNX file."""
    is_image = any(step.op in ("convolve", "pool", "mean", "resize") for step in network.steps)
    writer, names = _Writer(is_image), {-1: "input"}
    for number, step in enumerate(network.steps):
        inputs = [names[value.step] for value in step.inputs]
        names[number] = getattr(writer, step.op)(step, *inputs, **step.settings)
    first, last = (
        helper.make_tensor_value_info(names[step], TensorProto.FLOAT, writer.stored(shape))
        for step, shape in ((-1, network.input_shape), network.last)
    )
    graph = helper.make_graph(writer.nodes, "synthetic", [first], [last], writer.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=9)
    return bytes(model.SerializeToString())


class _Writer:
    """Each public method is a `NetworkOp.op`, and returns the name of its result."""

    def __init__(self, is_image: bool) -> None:
        self._is_image = is_image
        self._pattern = np.random.default_rng(0).uniform(-1, 1, 4099).astype(np.float32)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def stored(self, shape: Shape) -> Shape:
        return (shape[0], shape[3], shape[1], shape[2]) if self._is_image else shape

    def convolve(
        self, step: NetworkOp, x: str, window: int, stride: int, groups: int, pads: bool
    ) -> str:
        channels, depth = step.shape[-1], step.inputs[0].shape[-1] // groups
        weight = self._weight((channels, depth, window, window), depth * window * window)
        edges = [window // 2 if pads else 0] * 4
        settings = {"strides": [stride] * 2, "group": groups, "pads": edges}
        y = self._node("Conv", x, weight, self._weight((channels,), 100), **settings)
        return self._node("Relu", y)

    def dense(self, step: NetworkOp, x: str) -> str:
        depth, units = step.inputs[0].shape[-1], step.shape[-1]
        bias = self._weight((units,), 100)
        if len(step.shape) == 2:  # the two forms that exporters write
            return self._node("Gemm", x, self._weight((units, depth), 2 * depth), bias, transB=1)
        y = self._node("MatMul", x, self._weight((depth, units), 2 * depth))
        return self._node("Add", y, bias)

    def multiply(self, step: NetworkOp, x: str, y: str) -> str:
        return self._node("MatMul", x, y)

    def pool(self, step: NetworkOp, x: str, kind: str, window: int, stride: int, pads: bool) -> str:
        edges = [(window - 1) // 2] * 2 + [window // 2] * 2 if pads else [0] * 4
        op = f"{kind.title()}Pool"
        return self._node(op, x, kernel_shape=[window] * 2, strides=[stride] * 2, pads=edges)

    def mean(self, step: NetworkOp, x: str) -> str:
        return self._node("GlobalAveragePool", x)

    def add(self, step: NetworkOp, x: str, y: str) -> str:
        return self._node("Add", x, y)

    def relu(self, step: NetworkOp, x: str) -> str:
        return self._node("Relu", x)

    def normalise(self, step: NetworkOp, x: str) -> str:
        return self._node("BatchNormalization", x, *(self._ones(step.shape[-1]) for _ in range(4)))

    def scale(self, step: NetworkOp, x: str) -> str:
        return self._node("Mul", x, self._ones(step.shape[-1], 1, 1))

    def shift(self, step: NetworkOp, x: str) -> str:
        return self._node("Add", x, self._ones(step.shape[-1], 1, 1))

    def local_response(self, step: NetworkOp, x: str) -> str:
        return self._node("LRN", x, size=5)

    def softmax(self, step: NetworkOp, x: str) -> str:
        return self._node("Softmax", x)

    def curve(self, step: NetworkOp, x: str) -> str:
        return self._node("Gelu", x)

    def layer_norm(self, step: NetworkOp, x: str) -> str:
        width = step.shape[-1]
        return self._node("LayerNormalization", x, self._ones(width), self._ones(width))

    def transpose(self, step: NetworkOp, x: str, axes: Sequence[int]) -> str:
        return self._node("Transpose", x, perm=axes)

    def reshape(self, step: NetworkOp, x: str) -> str:
        return self._node("Reshape", x, self._constant(np.array(step.shape, np.int64)))

    def join(self, step: NetworkOp, x: str, y: str) -> str:
        return self._node("Concat", x, y, axis=1)

    def pad(self, step: NetworkOp, x: str) -> str:
        return self._node("Pad", x, self._constant(np.array([0, 0, 1, 1] * 2, np.int64)))

    def resize(self, step: NetworkOp, x: str) -> str:
        scales = self._constant(np.array([1, 1, 2, 2], np.float32))
        return self._node("Resize", x, "", scales, mode="linear")

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def _constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _weight(self, shape: Shape, fan_in: int) -> str:
        """Add a weight that is unique, so no runtime merges it, and scaled to avoid denormals."""
        pattern = np.roll(self._pattern, len(self.constants)) * np.float32(math.sqrt(6 / fan_in))
        return self._constant(np.resize(pattern, shape))

    def _ones(self, *shape: int) -> str:
        """Add a constant close to 1. A runtime would remove a multiplication by exactly 1."""
        return self._constant(1 + np.resize(self._pattern, shape) / 100)
