"""Count the zeros of a kernel, as the operator that reads it understands them."""

import math
from collections.abc import Mapping

import numpy as np

from profiler_cli.graph.formats.constants import ConstantReader
from profiler_cli.graph.ir.model import ORT, TFLITE, Node, Tensor
from profiler_cli.graph.ir.streams import (
    Array,
    ArrayStream,
    UnreadableError,
    combined,
    decoded,
    in_memory,
)

#: For each quantized operand, the input that has its zero points.
_ZERO_POINTS = {
    "ConvInteger": {1: 3},
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
    "DynamicQuantizeMatMul": {1: 3},
    "MatMulInteger": {0: 2, 1: 3},
    "MatMulIntegerToFloat": {0: 4, 1: 5},
    "QAttention": {1: 7},
    "QEmbedLayerNormalization": {2: 13, 3: 14, 4: 15},
    "QGemm": {0: 2, 3: 5},
    "QLinearConv": {3: 5},
    "QLinearMatMul": {0: 2, 3: 5},
}
#: The codes for zero in bitsandbytes' FP4, which has a negative one too, and in its NF4.
_BNB_ZEROS = {0: (0, 8), 1: (7,)}


class ZeroCounter:
    """Counts in the kernels of one model."""

    def __init__(
        self, contents: ConstantReader, dequantizers: Mapping[Tensor | None, Node]
    ) -> None:
        """`dequantizers` has the DequantizeLinear that reads each tensor."""
        self._contents, self._dequantizers = contents, dequantizers

    def count(self, node: Node, position: int) -> int:
        """Count the zeros in an input, or raise UnreadableError."""
        return sum(int(np.count_nonzero(piece)) for piece in self._flags(node, position).pieces())

    def zero_point(self, node: Node, position: int) -> Tensor | None:
        """Return the input that says which values of an operand are zero."""
        # A quantized table is dequantized after the lookup.
        if node.key == ("", "Gather") and (later := self._dequantizers.get(node.outputs[0])):
            return later.input(2) if later.has_input(2) else None
        place = _ZERO_POINTS.get(node.op, {}).get(position)
        return node.input(place) if place and node.has_input(place) else None

    def _flags(self, node: Node, position: int) -> ArrayStream:
        if node.integer("weight_prepacked") or node.integer("weights_format"):
            raise UnreadableError("it is packed for one kind of processor")
        if node.key == (ORT, "MatMulNBits") and position == 1:
            return self._blocked_matrix(node)
        if node.key == (ORT, "MatMulBnb4") and position == 1:
            return self._coded_matrix(node)
        if node.key == (ORT, "GatherBlockQuantized"):
            return self._blocked_table(node)
        tensor = node.input(position)
        point = None if node.domain == TFLITE else self.zero_point(node, position)
        values = self._contents.values(tensor, any_order=point is None or point.size == 1)
        if point is None:
            return combined(lambda piece: piece == piece.dtype.type(0), values)
        points = self._contents.values(point)
        if node.op == "Gather" and points.size > 1:
            raise UnreadableError("its zero points apply only after the lookup")
        if node.op == "DynamicQuantizeLSTM":  # one for each direction, or for each of its columns
            points = points.reshaped(tensor.dims[0], 1, points.size // tensor.dims[0])
        return combined(np.equal, values, points.along(_channels(node, position), tensor.dims))

    def _blocked_matrix(self, node: Node) -> ArrayStream:
        rows, width, block = (node.integer(name) for name in ("N", "K", "block_size"))
        bits, blocks = node.integer("bits", 4), -(-width // block)
        values = self._unpacked(node.input(1), bits, (rows,)).cropped(width)
        points = in_memory(np.array([2 ** (bits - 1)]))
        if node.has_input(3):
            if node.has_input(4):
                raise UnreadableError("its zero points are chosen by g_idx")
            packing = bits if node.input(3).dtype == "uint8" else 8
            points = self._unpacked(node.input(3), packing, (rows,)).cropped(blocks)
        return combined(np.equal, values, points.along(1, values.shape, block))

    def _blocked_table(self, node: Node) -> ArrayStream:
        table = node.input(0)
        bits = node.integer("bits", 4) if table.dtype == "uint8" else 8
        values = self._unpacked(table, bits, table.dims[:-1])
        points = in_memory(np.array([2 ** (bits - 1) if table.dtype == "uint8" else 0]))
        if node.has_input(3):
            *rows, blocks = node.input(2).dims
            points = self._unpacked(node.input(3), bits, tuple(rows)).cropped(blocks)
        axis, block = node.integer("quantize_axis", 1), node.integer("block_size", 128)
        return combined(np.equal, values, points.along(axis, values.shape, block))

    def _coded_matrix(self, node: Node) -> ArrayStream:
        codes, count = self._unpacked(node.input(1), 4, ()), node.integer("N") * node.integer("K")
        zeros = _BNB_ZEROS[node.integer("quant_type")]

        def read(start: int, stop: int) -> Array:
            # The high half of a byte comes first.
            pairs = codes.read(start - start % 2, stop + stop % 2).reshape(-1, 2)[:, ::-1]
            return np.isin(pairs.reshape(-1)[start % 2 :][: stop - start], zeros)

        return ArrayStream((count,), read)

    def _unpacked(self, tensor: Tensor, bits: int, rows: tuple[int, ...]) -> ArrayStream:
        """Return the values that are packed into some rows of bytes."""
        values = self._contents.values(tensor)
        shape = (*rows, values.size * 8 // bits // math.prod(rows))
        return values.reshaped(*shape) if bits == 8 else decoded(values, f"uint{bits}", shape)


def _channels(node: Node, position: int) -> int:
    """Return the axis along which an operand may have a zero point for each channel."""
    if "Conv" in node.op:
        return 0
    is_transposed = bool(node.integer("transB" if position else "transA"))
    return -1 if bool(position) != is_transposed else -2
