"""The elements of a TFLite model's constants, which the reader left in the file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from profiler_cli.graph.formats.constants import (
    Array,
    ArrayStream,
    UnreadableError,
    combined,
    decoded,
    in_memory,
    on_disk,
    scattered,
)
from profiler_cli.graph.formats.tflite import schema
from profiler_cli.graph.formats.tflite.flatbuffer import dtype_name, mapped, sparse_index
from profiler_cli.graph.ir.model import Node, Tensor


class TfliteStorage:
    """Reads the constants of one model."""

    def __init__(self, path: Path) -> None:
        self._path = path
        mapping = mapped(path)
        self._model = schema.ModelT.InitFromPackedBuf(mapping)
        self._address = np.frombuffer(mapping, np.uint8).ctypes.data

    def identity(self, tensor: Tensor) -> object:
        """Return a key that constants with the same data share."""
        return tensor.buffer

    def data(self, tensor: Tensor) -> list[ArrayStream]:
        """Return the bytes of a stored constant, and those of its index if it is sparse."""
        index = []
        if isinstance(tensor.origin, tuple):
            index = sparse_index(self._model.subgraphs[tensor.origin[0]].tensors[tensor.origin[1]])
        return [self._bytes(tensor.buffer or 0), *(in_memory(a.view(np.uint8)) for a in index)]

    def values(self, tensor: Tensor) -> ArrayStream:
        """Return the elements of a stored constant, less their zero points and not scaled."""
        if not isinstance(tensor.origin, tuple):
            return in_memory(np.zeros(0))
        entries = self._model.subgraphs[tensor.origin[0]].tensors
        entry = entries[tensor.origin[1]]
        values = self._raw(entry)
        is_integer = "int" in (tensor.dtype or "")
        points = self._zero_points(entry, entries) if is_integer and entry.quantization else None
        return combined(lambda q, zero: q - zero.astype(int), values, points) if points else values

    def filling(self, node: Node) -> Array:
        """Return the value that a FILL or a ZEROS_LIKE repeats."""
        return self.values(node.input(1)).whole() if node.op == "FILL" else np.zeros(1, np.float32)

    def run(self, node: Node, inputs: Sequence[Array | None], output: Tensor) -> Array:
        """Compute a constant that only rearranges the elements of other constants."""
        given = [array for array in inputs if array is not None]
        match node.op:
            case "TRANSPOSE":
                return given[0].transpose(given[1])
            case "CONCATENATION":
                return np.concatenate(given, node.integer("axis"))
            case "PACK":
                return np.stack(given, node.integer("axis"))
            case "SPLIT":
                parts = np.split(given[1], len(node.outputs), given[0].item())
                return parts[node.outputs.index(output)]
            case "SLICE":
                ranges = zip(given[1], output.dims, strict=True)
                return given[0][tuple(slice(start, start + size) for start, size in ranges)]
        raise UnreadableError(f"it comes from a {node.op}, which mprof does not work out")

    def _bytes(self, number: int) -> ArrayStream:
        buffer = self._model.buffers[number]
        if buffer.offset > 1:
            return on_disk(self._path, buffer.offset, buffer.size)
        if buffer.data is None:
            return in_memory(np.zeros(0, np.uint8))
        # The schema gives a view of the mapping, and no offset.
        return on_disk(self._path, buffer.data.ctypes.data - self._address, len(buffer.data))

    def _raw(self, entry: Any) -> ArrayStream:
        data, dtype, shape = self._bytes(entry.buffer), dtype_name(entry.type), _shape(entry)
        if not entry.sparsity or not entry.sparsity.dimMetadata:
            return decoded(data, dtype, shape)
        positions = _sparse_positions(entry.sparsity, shape)
        return scattered(positions, decoded(data, dtype, positions.shape).whole(), shape)

    def _zero_points(self, entry: Any, entries: Sequence[Any]) -> ArrayStream | None:
        stored, shape = entry.quantization, _shape(entry)
        details = stored.details
        if details is None:
            if stored.zeroPoint is None or not stored.zeroPoint.any():
                return None
            return in_memory(stored.zeroPoint).along(stored.quantizedDimension, shape)
        is_blocked = stored.detailsType == schema.QuantizationDetails.BlockwiseQuantization
        if getattr(details, "zeroPoints", 0) < 0:
            return None
        if not is_blocked:
            raise UnreadableError("it is quantized in a way that mprof does not know")
        blocks = getattr(details, "blockShape", None)
        if blocks is None or not len(blocks):
            blocks = [*(1 for _ in shape[1:]), details.blockSize]
        steps = [int(block) for block in blocks]
        counts = (-(-size // step) for size, step in zip(shape, steps, strict=True))
        return self._raw(entries[details.zeroPoints]).reshaped(*counts).spread(shape, steps)


def _shape(entry: Any) -> tuple[int, ...]:
    return () if entry.shape is None else tuple(entry.shape.tolist())


def _sparse_positions(sparsity: Any, shape: tuple[int, ...]) -> Array:
    """Return where each stored value lies. The schema's SparsityParameters has the format."""
    order, levels = sparsity.traversalOrder.tolist(), sparsity.dimMetadata
    blocked = [] if sparsity.blockMap is None else sparsity.blockMap.tolist()
    # A blocked axis is two: the block, and after all other axes the place within it.
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for number, axis in enumerate(blocked):
        strides.append(strides[axis])
        strides[axis] *= levels[order.index(len(shape) + number)].denseSize
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == schema.DimensionType.DENSE:
            if len(positions) * level.denseSize > math.prod(shape):
                raise ValueError("more values than elements")
            steps = np.arange(level.denseSize) * strides[axis]
            positions = (positions[:, None] + steps).reshape(-1)
        else:
            counts = np.diff(level.arraySegments.values.astype(np.int64))
            indices = level.arrayIndices.values
            steps = np.zeros(0, np.int64) if indices is None else indices.astype(np.int64)
            if counts.sum() != len(steps):
                raise ValueError("segments that do not cover the indices")
            positions = np.repeat(positions, counts) + steps * strides[axis]
    return positions
