"""The elements of any constant: one that the file stores, or one that the graph computes.

A reader notes only where each constant's data lies. This module streams that data in pieces,
through the nodes that compute the weight. So a plain `inspect` pays nothing for `--weights`, and
memory use does not grow with the model.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.dtypes import BITS, numpy_type, packed_bytes
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import (
    TFLITE,
    Model,
    Node,
    Role,
    Tensor,
    operator_keys,
    tensor_writers,
)

Array = NDArray[Any]

_PIECE = 2**20  # elements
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


class UnreadableError(Exception):
    """A constant's elements cannot be read. The message says why, as a clause."""


@dataclass(frozen=True, slots=True)
class ArrayStream:
    """An array whose elements are made when they are asked for."""

    shape: tuple[int, ...]
    #: Returns the elements from one position to another, in row-major order.
    read: Callable[[int, int], Array]

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def pieces(self) -> Iterator[Array]:
        """Yield all elements, in order."""
        for start in range(0, self.size, _PIECE):
            yield self.read(start, min(start + _PIECE, self.size))

    def whole(self) -> Array:
        """Return the whole array."""
        return self.read(0, self.size).reshape(self.shape)

    def reshaped(self, *shape: int) -> "ArrayStream":
        """Return the same elements in another shape."""
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.shape} is not the size of {shape}")
        return replace(self, shape=shape)

    def cropped(self, width: int) -> "ArrayStream":
        """Return the array without the padding at the end of each row."""
        if width > self.shape[-1]:
            raise ValueError("its rows are too short")

        def rows(first: int, last: int) -> Array:
            full = self.shape[-1]
            return self.read(first * full, last * full).reshape(-1, full)[:, :width]

        return self if width == self.shape[-1] else _by_rows((*self.shape[:-1], width), rows)

    def spread(self, shape: tuple[int, ...], blocks: Sequence[int] = ()) -> "ArrayStream":
        """Broadcast the array. With `blocks`, each element fills a block of these sizes."""
        if self.shape == shape:
            return self
        if self.size == 1:
            only = self.read(0, 1)
            return ArrayStream(shape, lambda start, stop: np.broadcast_to(only, stop - start))
        padded = (1,) * (len(shape) - len(self.shape)) + self.shape
        steps = [
            size if n == 1 else block
            for n, size, block in zip(padded, shape, blocks or [1] * len(shape), strict=True)
        ]
        if padded != tuple(-(-size // step) for size, step in zip(shape, steps, strict=True)):
            raise ValueError(f"{self.shape} does not spread over {shape}")

        def rows(first: int, last: int) -> Array:
            places = np.unravel_index(np.arange(first, last), (1, *shape[:-1]))
            source_places = [place // n for place, n in zip(places, (1, *steps[:-1]), strict=True)]
            wanted = np.ravel_multi_index(source_places, (1, *padded[:-1]))
            low, high = int(wanted.min()), int(wanted.max()) + 1
            width = padded[-1]
            found = self.read(low * width, high * width).reshape(-1, width)[wanted - low]
            return np.repeat(found, steps[-1], axis=1)[:, : shape[-1]]

        return _by_rows(shape, rows)

    def along(self, axis: int, shape: tuple[int, ...], block: int = 0) -> "ArrayStream":
        """Spread scales or zero points: one in all, one a channel, or one a block of an axis."""
        if self.size == 1:
            return self.spread(shape)
        on_axis = [False] * len(shape)
        on_axis[axis] = True
        if block:
            return self.spread(shape, [block if is_on else 1 for is_on in on_axis])
        if len(self.shape) > 1:
            return self.spread(shape)
        return self.reshaped(*(self.size if is_on else 1 for is_on in on_axis)).spread(shape)


def in_memory(array: Array) -> ArrayStream:
    """Stream an array that is already in memory."""
    flat = array.reshape(-1)
    return ArrayStream(array.shape, lambda start, stop: flat[start:stop])


def on_disk(path: Path, offset: int, length: int) -> ArrayStream:
    """Stream some bytes of a file. A mapping would count towards the process's memory."""

    def read(start: int, stop: int) -> Array:
        with path.open("rb") as file:
            file.seek(offset + start)
            return np.frombuffer(file.read(stop - start), np.uint8, stop - start)

    return ArrayStream((length,), read)


def combined(function: Callable[..., Array], *operands: ArrayStream) -> ArrayStream:
    """Apply a function element by element, to streams of one shape."""
    return ArrayStream(
        operands[0].shape,
        lambda start, stop: function(*(operand.read(start, stop) for operand in operands)),
    )


def decoded(data: ArrayStream, dtype: str | None, shape: tuple[int, ...]) -> ArrayStream:
    """Decode bytes as elements. Those under 8 bits are unpacked, lowest bits first."""
    bits = BITS.get(dtype or "")
    if dtype is None or not bits or bits == 6:
        raise UnreadableError(f"its type is {dtype or 'not known'}")
    if data.size != packed_bytes(math.prod(shape), dtype):
        raise UnreadableError("its data is not of the size that its shape needs")
    kind, width, each = numpy_type(dtype), bits // 8, max(8 // bits, 1)

    def read(start: int, stop: int) -> Array:
        if width:
            return data.read(start * width, stop * width).view(kind)
        packed = data.read(start // each, -(-stop // each))
        # At the top of a byte, a field gets its sign from the shift back.
        tops = np.stack([packed << np.uint8(8 - bits * (n + 1)) for n in range(each)], axis=1)
        fields: Array = (tops.view(np.int8) if kind == np.int8 else tops) >> (8 - bits)
        return fields.reshape(-1).view(kind)[start % each :][: stop - start]

    return ArrayStream(shape, read)


def scattered(positions: Array, values: Array, shape: tuple[int, ...]) -> ArrayStream:
    """Stream a sparse tensor, with 0 wherever it lists no value."""
    if positions.shape != values.shape or ((positions < 0) | (positions >= math.prod(shape))).any():
        raise UnreadableError("its sparse indices do not suit its values and shape")
    order = np.argsort(positions, kind="stable")
    positions, values = positions[order], values[order]

    def read(start: int, stop: int) -> Array:
        first, last = np.searchsorted(positions, (start, stop))
        dense = np.zeros(stop - start, values.dtype)
        dense[positions[first:last] - start] = values[first:last]
        return dense

    return ArrayStream(shape, read)


def _by_rows(shape: tuple[int, ...], rows: Callable[[int, int], Array]) -> ArrayStream:
    width = shape[-1]

    def read(start: int, stop: int) -> Array:
        return rows(start // width, -(-stop // width)).reshape(-1)[start % width :][: stop - start]

    return ArrayStream(shape, read)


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
        self._producers = tensor_writers(node for node in model.graph.walk() if node.folded)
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
