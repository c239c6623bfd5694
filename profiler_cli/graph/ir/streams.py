"""Arrays that are read a piece at a time, so that memory does not depend on their size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiler_cli.graph.ir.dtypes import BITS, numpy_type, packed_bytes

Array = NDArray[Any]

_PIECE = 2**20  # elements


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
            found = self.read(low * padded[-1], high * padded[-1]).reshape(-1, padded[-1])[
                wanted - low
            ]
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
