"""Build a TFLite model, in int8 or float32, with seeded weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from profiler_cli.graph.formats.tflite import schema
from profiler_cli.graph.formats.tflite.flatbuffer import operator_code, packed

SCALE = 1 / 32  # for every activation whose scale TFLite does not fix


class TfliteNetwork:
    """A graph that grows by one operator at a time. Tensors are identified by index."""

    def __init__(self, seed: int, dtype: str = "int8", any_batch: bool = True) -> None:
        self._rng, self._dtype, self._any_batch = np.random.default_rng(seed), dtype, any_batch
        self._buffers = [schema.BufferT()]
        self._codes: list[int] = []
        self._operators: list[Any] = []
        self._tensors: list[Any] = []

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        data: Any = None,
        scales: Sequence[float] = (SCALE,),
        axis: int = 0,
    ) -> int:
        """Add an activation, or with `data` a constant."""
        dtype = self._dtype if data is None else data.dtype.name
        tensor = schema.TensorT(name=name, shape=list(shape))
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if self._dtype == "int8" and scales:
            tensor.quantization = schema.QuantizationParametersT(
                scale=list(scales), zeroPoint=[0] * len(scales), quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        elif self._any_batch:
            tensor.shapeSignature = [-1, *shape[1:]]
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def weights(self, name: str, shape: tuple[int, ...], axis: int) -> tuple[int, int]:
        """Add a weight and a bias, scaled by the fan-in so that outputs depend on the input."""
        channels = shape[axis]
        scale = math.sqrt(6 * channels / math.prod(shape)) / 127
        count = channels if len(shape) > 2 else 1
        weight: Any = self._rng.integers(-127, 128, shape, np.int8)
        bias: Any = self._rng.integers(-127, 128, channels).astype("<i4")
        if self._dtype != "int8":
            weight, bias = weight * np.float32(scale), (bias * scale * SCALE).astype("<f4")
        return (
            self.tensor(f"{name}/weight", shape, weight, [scale] * count, axis),
            self.tensor(f"{name}/bias", [channels], bias, [scale * SCALE] * count),
        )

    def add(
        self,
        op: str,
        name: str,
        inputs: Sequence[int],
        shape: Sequence[int],
        kind: str | None = None,
        **options: Any,
    ) -> int:
        """Add an operator, with options of some `kind`, and return its output."""
        code = getattr(schema.BuiltinOperator, op)
        if code not in self._codes:
            self._codes.append(code)
        output = self.tensor(name, shape)
        if self._dtype == "int8" and op in ("SOFTMAX", "LOGISTIC"):
            # TFLite's quantization specification fixes these.
            fixed = schema.QuantizationParametersT(scale=[1 / 256], zeroPoint=[-128])
            self._tensors[output].quantization = fixed
        operator = schema.OperatorT(self._codes.index(code), list(inputs), [output])
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        self._operators.append(operator)
        return output

    def pack(self, first: int, last: int) -> bytes:
        """Return the file, given its input and its output."""
        codes = list(map(operator_code, self._codes))
        graph = schema.SubGraphT(self._tensors, [first], [last], self._operators, "main")
        return packed(schema.ModelT(3, codes, [graph], "mprof", self._buffers))
