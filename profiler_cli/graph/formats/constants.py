"""The elements of any constant: one that the file stores, or one that the graph computes.

A reader notes only where each constant's data lies. This module streams that data in pieces,
through the nodes that compute the weight. So a plain `inspect` pays nothing for `--weights`, and
memory use does not grow with the model.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.dtypes import BITS, numpy_type
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import TFLITE, Model, Node, Role, Tensor, operator_keys
from profiler_cli.graph.ir.streams import Array, ArrayStream, UnreadableError, combined, in_memory

#: For a step that needs its operands whole.
_MAX_BYTES = 2**29
#: For a tensor that may be far larger than the file.
_MAX_ELEMENTS = 2**32
#: The steps behind one constant. Operands that are used twice can double them at each level.
_MAX_STEPS = 200

_SAME = (VIEWS - {(TFLITE, "BITCAST")}) | operator_keys(tflite="DENSIFY DEQUANTIZE")
_TRANSPOSES = operator_keys("Transpose", tflite="TRANSPOSE")
_CASTS = operator_keys("Cast CastLike", tflite="CAST")
_FILLS = operator_keys("ConstantOfShape", tflite="FILL ZEROS_LIKE")
_QUANTIZING = operator_keys(*["DequantizeLinear QuantizeLinear"] * 2)
_ARITHMETIC: dict[tuple[str, str], Callable[..., Array]] = {
    ("", "Add"): np.add,
    ("", "Sub"): np.subtract,
    ("", "Mul"): np.multiply,
    ("", "Neg"): np.negative,
}
_ONE_FOR_ONE = _SAME | _TRANSPOSES | _CASTS | _QUANTIZING


class Storage(Protocol):
    """Reads the stored constants of one format."""

    def identity(self, tensor: Tensor) -> object: ...
    def data(self, tensor: Tensor) -> list[ArrayStream]: ...
    def values(self, tensor: Tensor) -> ArrayStream: ...
    def filling(self, node: Node) -> Array: ...
    def run(self, node: Node, inputs: Sequence[Array | None], output: Tensor) -> Array: ...


class ConstantReader:
    """Reads the constants of one model. An unreadable constant raises UnreadableError."""

    def __init__(self, model: Model) -> None:
        self._storage = FORMATS[model.format].open_storage(model.path)
        folded = (node for node in model.graph.walk() if node.folded)
        self._producers = {tensor: node for node in folded for tensor in node.outputs if tensor}
        self._steps = 0

    def identity(self, tensor: Tensor) -> object:
        """Return a key that the variants of one weight share, such as its transpose."""
        while (node := self._producers.get(tensor)) and node.key in _ONE_FOR_ONE:
            tensor = node.input(0)
        if node:
            return self._storage.identity(tensor), tensor.name
        return self._storage.identity(tensor)

    def data(self, tensor: Tensor) -> list[ArrayStream]:
        """Return a constant's bytes. For a computed one, return the bytes of its elements."""
        if tensor not in self._producers:
            return self._storage.data(tensor)
        return [combined(lambda piece: piece.copy().view(np.uint8), self.values(tensor))]

    def values(self, tensor: Tensor, any_order: bool = False) -> ArrayStream:
        """Return a constant's elements. With `any_order`, transposing takes no work."""
        self._steps = 0
        return self._values(tensor, any_order)

    def _values(self, tensor: Tensor, any_order: bool = False) -> ArrayStream:
        self._steps += 1
        if tensor.role is not Role.CONSTANT:
            raise UnreadableError(f'"{tensor.name}" is not known before the model runs')
        if self._steps > _MAX_STEPS:
            raise UnreadableError(f"it is computed in more than {_MAX_STEPS} steps")
        node = self._producers.get(tensor)
        if tensor.size > max(_MAX_ELEMENTS, 0 if node else 4 * (tensor.nbytes or 0)):
            raise UnreadableError("it is too large to expand")
        if node is None:
            return self._storage.values(tensor)
        if node.key in _SAME or (node.key in _TRANSPOSES and any_order):
            return self._values(node.input(0), any_order).reshaped(*tensor.dims)
        if node.key in _FILLS:
            return in_memory(self._storage.filling(node)).spread(tensor.dims)
        return self._elementwise(node, tensor, any_order) or self._at_once(node, tensor)

    def _elementwise(self, node: Node, tensor: Tensor, any_order: bool) -> ArrayStream | None:
        dtype, shape = tensor.dtype or "", tensor.dims
        if node.key in _CASTS and BITS.get(dtype, 0) >= 8 and not dtype.startswith("float8"):
            source = self._values(node.input(0), any_order)
            return combined(lambda piece: piece.astype(numpy_type(dtype)), source)
        is_uniform = all(operand.size == 1 for operand in node.inputs[1:] if operand)
        if node.key in _ARITHMETIC:
            operands = [self._values(t, any_order and is_uniform) for t in node.inputs if t]
            return combined(_ARITHMETIC[node.key], *(each.spread(shape) for each in operands))
        if node.key in _QUANTIZING and (node.op == "DequantizeLinear" or "int" in dtype):
            source = self._values(node.input(0), any_order and is_uniform)
            scale = self._values(node.input(1))
            zero = self._values(node.input(2)) if node.has_input(2) else in_memory(np.zeros(1))
            axis, block = node.integer("axis", 1), node.integer("block_size")
            formula = _dequantize if node.op == "DequantizeLinear" else _quantize
            constants = (each.along(axis, shape, block) for each in (scale, zero))
            return combined(partial(formula, dtype), source, *constants)
        return None

    def _at_once(self, node: Node, tensor: Tensor) -> ArrayStream:
        if sum(t.nbytes or 0 for t in (*node.inputs, *node.outputs) if t) > _MAX_BYTES:
            raise UnreadableError(f"its {node.op} would take over {_MAX_BYTES >> 20} MiB")
        inputs = [self._values(each).whole() if each else None for each in node.inputs]
        return in_memory(self._storage.run(node, inputs, tensor)).reshaped(*tensor.dims)


def _dequantize(dtype: str, values: Array, scale: Array, zero: Array) -> Array:
    steps = values.astype(np.float32) - zero.astype(np.float32)
    return (steps * scale.astype(np.float32)).astype(numpy_type(dtype), copy=False)


def _quantize(dtype: str, values: Array, scale: Array, zero: Array) -> Array:
    count = 2 ** BITS[dtype]
    low = 0 if dtype.startswith("u") else -count // 2
    steps: Array = np.clip(np.rint(values / scale) + zero.astype(np.float32), low, low + count - 1)
    return steps.astype(numpy_type(dtype))
