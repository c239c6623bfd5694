"""Write a synthetic network as TFLite, in float32 or int8."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from profiler_cli.commands.calibrate.generators import Network, NetworkOp
from profiler_cli.graph.examples.tflite_network import TfliteNetwork
from profiler_cli.graph.formats.tflite import schema

#: The operators that TFLite lacks, by type.
LACKS = {"float32": ("layer_norm",), "int8": ("layer_norm", "local_response", "multiply")}


def write(network: Network, dtype: str) -> bytes:
    """Return the bytes of the TFLite file."""
    writer = _Writer(dtype)
    numbers = {-1: writer.net.tensor("input", network.input_shape)}
    for number, step in enumerate(network.steps):
        writer.name = f"t{number}"
        inputs = [numbers[value.step] for value in step.inputs]
        numbers[number] = getattr(writer, step.op)(step, *inputs, **step.settings)
    return writer.net.pack(numbers[-1], numbers[network.last.step])


class _Writer:
    """Each public method is a `NetworkOp.op`, and returns the number of its result."""

    def __init__(self, dtype: str) -> None:
        self.net, self.name, self._dtype = TfliteNetwork(0, dtype, any_batch=False), "", dtype

    def convolve(
        self, step: NetworkOp, x: int, window: int, stride: int, groups: int, pads: bool
    ) -> int:
        channels, depth = step.shape[-1], step.inputs[0].shape[-1] // groups
        options = {"strideH": stride, "strideW": stride, "padding": _padding(pads)}
        options["fusedActivationFunction"] = schema.ActivationFunctionType.RELU
        if groups > 1 and depth == 1:
            weights = self.net.weights(self.name, (1, window, window, channels), axis=3)
            op, kind = "DEPTHWISE_CONV_2D", "DepthwiseConv2D"
            return self._add(op, step, [x, *weights], kind, depthMultiplier=1, **options)
        weights = self.net.weights(self.name, (channels, window, window, depth), axis=0)
        return self._add("CONV_2D", step, [x, *weights], "Conv2D", **options)

    def dense(self, step: NetworkOp, x: int) -> int:
        weights = self.net.weights(self.name, (step.shape[-1], step.inputs[0].shape[-1]), axis=0)
        return self._add("FULLY_CONNECTED", step, [x, *weights], "FullyConnected", keepNumDims=True)

    def multiply(self, step: NetworkOp, x: int, y: int) -> int:
        return self._add("BATCH_MATMUL", step, [x, y], "BatchMatMul")

    def pool(self, step: NetworkOp, x: int, kind: str, window: int, stride: int, pads: bool) -> int:
        padding = _padding(pads)
        options = {"filterHeight": window, "filterWidth": window, "padding": padding}
        op = f"{kind.upper()}_POOL_2D"
        return self._add(op, step, [x], "Pool2D", strideH=stride, strideW=stride, **options)

    def mean(self, step: NetworkOp, x: int) -> int:
        return self._add("MEAN", step, [x, self._integers([1, 2])], "Reducer", keepDims=True)

    def add(self, step: NetworkOp, x: int, y: int) -> int:
        return self._add("ADD", step, [x, y], "Add")

    def relu(self, step: NetworkOp, x: int) -> int:
        return self._add("RELU", step, [x])

    def scale(self, step: NetworkOp, x: int) -> int:
        return self._add("MUL", step, [x, self._ones(step)], "Mul")

    normalise = scale

    def shift(self, step: NetworkOp, x: int) -> int:
        return self.add(step, x, self._ones(step))

    def local_response(self, step: NetworkOp, x: int) -> int:
        op, options = "LOCAL_RESPONSE_NORMALIZATION", {"bias": 1.0, "alpha": 1e-4, "beta": 0.75}
        return self._add(op, step, [x], "LocalResponseNormalization", radius=2, **options)

    def softmax(self, step: NetworkOp, x: int) -> int:
        return self._add("SOFTMAX", step, [x], "Softmax", beta=1.0)

    def curve(self, step: NetworkOp, x: int) -> int:
        return self._add("LOGISTIC", step, [x])

    def transpose(self, step: NetworkOp, x: int, axes: Sequence[int]) -> int:
        return self._add("TRANSPOSE", step, [x, self._integers(axes)], "Transpose")

    def reshape(self, step: NetworkOp, x: int) -> int:
        return self._add("RESHAPE", step, [x, self._integers(step.shape)])

    def join(self, step: NetworkOp, x: int, y: int) -> int:
        return self._add("CONCATENATION", step, [x, y], "Concatenation", axis=3)

    def pad(self, step: NetworkOp, x: int) -> int:
        return self._add("PAD", step, [x, self._integers([[0, 0], [1, 1], [1, 1], [0, 0]])], "Pad")

    def resize(self, step: NetworkOp, x: int) -> int:
        inputs = [x, self._integers(step.shape[1:3])]
        return self._add("RESIZE_BILINEAR", step, inputs, "ResizeBilinear")

    def _add(
        self, op: str, step: NetworkOp, inputs: list[int], kind: str | None = None, **options: Any
    ) -> int:
        return self.net.add(op, self.name, inputs, step.shape, kind, **options)

    def _integers(self, values: Sequence[Any]) -> int:
        array = np.array(values, "<i4")
        return self.net.tensor(f"{self.name}/argument", array.shape, array, scales=())

    def _ones(self, step: NetworkOp) -> int:
        """Add a constant close to 1. A runtime would remove a multiplication by exactly 1."""
        value = 33 if self._dtype == "int8" else 1.01
        array = np.full(step.shape[-1], value, self._dtype)
        return self.net.tensor(f"{self.name}/constant", array.shape, array)


def _padding(pads: object) -> int:
    return int(schema.Padding.SAME if pads else schema.Padding.VALID)
