"""Read a model's weights, for the `weights` section of the record.

Zeros are counted as the operator that reads a weight understands them, after any zero point.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from profiler_cli.analysis.cost.classical import rows
from profiler_cli.analysis.cost.layers import CostCounter, LayerCost, branch_rank, total
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.analysis.cost.unknown_weights import (
    WeightOperands,
    unknown_weights,
    weight_operands,
)
from profiler_cli.analysis.cost.weights import WeightCount, Weights, value_count
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import LayerWeights, WeightFigures
from profiler_cli.graph.formats.constants import (
    Array,
    ArrayStream,
    ConstantReader,
    UnreadableError,
    combined,
    decoded,
    in_memory,
)
from profiler_cli.graph.ir import model as ir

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
#: The default of gzip and zip.
_LEVEL = 6
#: The exceptions that a damaged file's data can cause.
_DAMAGE = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError)


class _ZeroCounter:
    """Counts the zeros in the weights of one model."""

    def __init__(
        self, contents: ConstantReader, dequantizers: Mapping[ir.Tensor | None, ir.Node]
    ) -> None:
        """`dequantizers` has the DequantizeLinear that reads each tensor."""
        self._contents, self._dequantizers = contents, dequantizers

    def count(self, node: ir.Node, position: int) -> int:
        """Count the zeros in an input, or raise UnreadableError."""
        return sum(int(np.count_nonzero(piece)) for piece in self._flags(node, position).pieces())

    def zero_point(self, node: ir.Node, position: int) -> ir.Tensor | None:
        """Return the input that says which values of an operand are zero."""
        # A quantized table is dequantized after the lookup.
        if node.key == ("", "Gather") and (later := self._dequantizers.get(node.outputs[0])):
            return later.input(2) if later.has_input(2) else None
        place = _ZERO_POINTS.get(node.op, {}).get(position)
        return node.input(place) if place and node.has_input(place) else None

    def _flags(self, node: ir.Node, position: int) -> ArrayStream:
        if node.integer("weight_prepacked") or node.integer("weights_format"):
            raise UnreadableError("it is packed for one kind of processor")
        if node.key == (ir.ORT, "MatMulNBits") and position == 1:
            return self._blocked_matrix(node)
        if node.key == (ir.ORT, "MatMulBnb4") and position == 1:
            return self._coded_matrix(node)
        if node.key == (ir.ORT, "GatherBlockQuantized"):
            return self._blocked_table(node)
        tensor = node.input(position)
        point = None if node.domain == ir.TFLITE else self.zero_point(node, position)
        values = self._contents.values(tensor, any_order=point is None or point.size == 1)
        if point is None:
            return combined(lambda piece: piece == piece.dtype.type(0), values)
        points = self._contents.values(point)
        if node.op == "Gather" and points.size > 1:
            raise UnreadableError("its zero points apply only after the lookup")
        if node.op == "DynamicQuantizeLSTM":  # one for each direction, or for each of its columns
            points = points.reshaped(tensor.dims[0], 1, points.size // tensor.dims[0])
        return combined(np.equal, values, points.along(_channels(node, position), tensor.dims))

    def _blocked_matrix(self, node: ir.Node) -> ArrayStream:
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

    def _blocked_table(self, node: ir.Node) -> ArrayStream:
        table = node.input(0)
        bits = node.integer("bits", 4) if table.dtype == "uint8" else 8
        values = self._unpacked(table, bits, table.dims[:-1])
        points = in_memory(np.array([2 ** (bits - 1) if table.dtype == "uint8" else 0]))
        if node.has_input(3):
            *rows, blocks = node.input(2).dims
            points = self._unpacked(node.input(3), bits, tuple(rows)).cropped(blocks)
        axis, block = node.integer("quantize_axis", 1), node.integer("block_size", 128)
        return combined(np.equal, values, points.along(axis, values.shape, block))

    def _coded_matrix(self, node: ir.Node) -> ArrayStream:
        codes, count = self._unpacked(node.input(1), 4, ()), node.integer("N") * node.integer("K")
        zeros = _BNB_ZEROS[node.integer("quant_type")]

        def read(start: int, stop: int) -> Array:
            # The high half of a byte comes first.
            pairs = codes.read(start - start % 2, stop + stop % 2).reshape(-1, 2)[:, ::-1]
            return np.isin(pairs.reshape(-1)[start % 2 :][: stop - start], zeros)

        return ArrayStream((count,), read)

    def _unpacked(self, tensor: ir.Tensor, bits: int, rows: tuple[int, ...]) -> ArrayStream:
        """Return the values that are packed into some rows of bytes."""
        values = self._contents.values(tensor)
        shape = (*rows, values.size * 8 // bits // math.prod(rows))
        return values.reshaped(*shape) if bits == 8 else decoded(values, f"uint{bits}", shape)


def _channels(node: ir.Node, position: int) -> int:
    """Return the axis along which an operand may have a zero point for each channel."""
    if node.is_convolution:
        return 0
    is_transposed = bool(node.integer("transB" if position else "transA"))
    return -1 if bool(position) != is_transposed else -2


class _Count(NamedTuple):
    """The values and zeros of one weight, or why its zeros could not be counted."""

    values: int
    zeros: int | None
    reason: str | None = None


def read_weights(model: ir.Model, notify: Notify, label: str) -> WeightFigures:
    """Count the zeros of each layer, and compress its weights."""
    graph = model.graph
    weights = Weights(graph)
    costs = CostCounter(weights).count(graph)
    claims = [*(weights.claim(cost.node) for cost in costs), weights.claim_outputs(graph)]
    contents = ConstantReader(model)
    compressor = _Compressor(contents, sum(claim.nbytes for claim in claims), notify, label)
    counter, unknown = _SparsityCounter(graph, contents, weights), unknown_weights(model)

    # NaN and infinity are weights like any other here.
    with np.errstate(all="ignore"):
        layers = tuple(
            _unknown_layer(cost, unknown[cost.node])
            if cost.node in unknown
            else _layer(cost, claim, counter, compressor)
            for cost, claim in zip(costs, claims, strict=False)
        )
        returned, returned_reason = compressor.size(claims[-1])
        counts = counter.distinct()

    # As in `static`, a partial total leaves out the layers whose MACs are not known.
    counted = [layer for layer in layers if layer.macs is not None]
    has_macs = len(counted) == len(layers) or any(layer.macs for layer in counted)
    values = None if unknown else sum(count.values for count in counts)
    zeros = None if unknown else total(count.zeros for count in counts)
    reasons = [f'in "{layer.name}", {layer.reason}' for layer in layers if layer.reason]
    reasons += filter(None, (returned_reason, *(count.reason for count in counts)))
    compressed = total([returned, *(layer.compressed_bytes for layer in layers)])
    return WeightFigures(
        values=values,
        zeros=zeros,
        sparsity=_fraction(zeros, values),
        weight_bytes=None if unknown else sum(claim.nbytes for claim in claims),
        compressed_bytes=None if unknown else compressed,
        compressor=f"deflate, level {_LEVEL}",
        macs=total(layer.macs for layer in counted) if has_macs else None,
        macs_left=total(layer.macs_left for layer in counted) if has_macs else None,
        layers=layers,
        reason=next(iter(reasons), None),
    )


def _unknown_layer(cost: LayerCost, reason: str) -> LayerWeights:
    return LayerWeights(
        name=cost.name,
        op=cost.node.op,
        values=None,
        zeros=None,
        sparsity=None,
        weight_bytes=None,
        compressed_bytes=None,
        macs=cost.macs,
        macs_left=None if cost.macs != 0 else 0,
        reason=f"the layer {reason}",
    )


def _layer(
    cost: LayerCost, claim: WeightCount, counter: "_SparsityCounter", compressor: "_Compressor"
) -> LayerWeights:
    counts = counter.of(cost.node)
    values, zeros = sum(c.values for c in counts), total(c.zeros for c in counts)
    macs_left, macs_reason = counter.macs_left(cost)
    compressed, size_reason = compressor.size(claim)
    reasons = [*(count.reason for count in counts), size_reason, macs_reason]
    is_known = cost.node.key in RULES
    return LayerWeights(
        name=cost.name,
        op=cost.node.op,
        values=values if is_known else None,
        zeros=zeros if is_known else None,
        sparsity=_fraction(zeros, values),
        weight_bytes=claim.nbytes,
        compressed_bytes=compressed,
        macs=cost.macs,
        macs_left=macs_left,
        reason=next(filter(None, reasons), None) if is_known else "its operator is not known",
    )


def _operands(node: ir.Node) -> WeightOperands:
    if node.domain != ir.ML or not node.op.startswith("SVM"):
        return weight_operands(node)
    # A distance takes the same work whether or not a support vector has zeros.
    is_product = node.text("kernel_type") != "RBF" and ir.is_complete(node.input(0).shape)
    return WeightOperands(tuple(filter(node.has_input, (1, 2))), rows(node) if is_product else None)


class _SparsityCounter:
    """Counts the zeros of each kernel once, and the MACs that they leave."""

    def __init__(self, graph: ir.Graph, contents: ConstantReader, weights: Weights) -> None:
        self._nodes = [node for node in graph.walk() if not node.folded]
        dequantizers = {n.inputs[0]: n for n in self._nodes if n.op == "DequantizeLinear"}
        self._counter = _ZeroCounter(contents, dequantizers)
        self._contents, self._weights = contents, weights
        self._counts: dict[object, _Count] = {}
        self._graphs: dict[ir.Graph, tuple[tuple[int, int], int | None]] = {}

    def of(self, node: ir.Node) -> list[_Count]:
        """Count the zeros in each of a node's weights."""
        return [self._count(node, position) for position in _operands(node).positions]

    def distinct(self) -> list[_Count]:
        """Count the zeros in all weights, in every branch. A shared weight counts once."""
        first: dict[object, _Count] = {}
        for node in self._nodes:
            for position in _operands(node).positions:
                identity = self._contents.identity(node.input(position))
                first.setdefault(identity, self._count(node, position))
        return list(first.values())

    def macs_left(self, cost: LayerCost) -> tuple[int | None, str | None]:
        """Return a layer's MACs on weights that are not zero, or why they are not known."""
        node = cost.node
        if cost.macs is None:
            return None, "its MACs are not known"
        if node.branches and len(node.bodies) > 1:
            # The branch that is shown need not be the costliest once zeros are skipped.
            sums = [self._sums(body.graph) for body in node.bodies]
            lefts = [left for _, left in sums if left is not None]
            if len(lefts) < len(sums):
                return None, "the MACs left in one of its branches are not known"
            shown = max(sums, key=lambda each: each[0])[1] or 0
            return (max(lefts) - shown) * cost.passes, None
        uses, zeros = _operands(node).uses, total(count.zeros for count in self.of(node))
        if uses == 0 or zeros == 0:
            return cost.macs, None
        if uses is None or zeros is None:
            return None, "the MACs that its zeros save depend on where they lie"
        return cost.macs - zeros * uses * cost.passes, None

    def _sums(self, graph: ir.Graph) -> tuple[tuple[int, int], int | None]:
        """Return what a branch is ranked by, and its MACs left."""
        if graph not in self._graphs:
            costs = CostCounter(self._weights).count(graph)
            left = total(self.macs_left(cost)[0] for cost in costs if cost.macs is not None)
            self._graphs[graph] = branch_rank(costs), left
        return self._graphs[graph]

    def _count(self, node: ir.Node, position: int) -> _Count:
        tensor = node.input(position)
        key = tensor, self._counter.zero_point(node, position), node.integer("transB")
        if key not in self._counts:
            values = value_count(node, position)
            try:
                with _reading(tensor):
                    self._counts[key] = _Count(values, self._counter.count(node, position))
            except UnreadableError as error:
                self._counts[key] = _Count(values, None, str(error))
        return self._counts[key]


class _Compressor:
    """Compresses weights. This takes nearly all the time, so it also reports the progress."""

    def __init__(
        self, contents: ConstantReader, all_bytes: int, notify: Notify, label: str
    ) -> None:
        self._contents, self._notify, self._label = contents, notify, label
        self._done_bytes, self._all_bytes = 0, max(all_bytes, 1)

    def size(self, claim: WeightCount) -> tuple[int | None, str | None]:
        """Return the compressed size of some weights, or why it is not known."""
        try:
            return sum(map(self._deflated_bytes, claim.tensors)), None
        except UnreadableError as error:
            return None, str(error)

    def _deflated_bytes(self, tensor: ir.Tensor) -> int:
        deflate, size = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS), 0
        with _reading(tensor):
            for part in self._contents.data(tensor):
                for piece in part.pieces():
                    size += len(deflate.compress(piece.data))
                    self._done_bytes += piece.size
                    self._notify(self._label, min(self._done_bytes / self._all_bytes, 1))
        # An archive stores what deflate would make larger.
        return min(size + len(deflate.flush()), tensor.nbytes or 0)


@contextlib.contextmanager
def _reading(tensor: ir.Tensor) -> Iterator[None]:
    prefix = f'the weight "{tensor.name}" cannot be read'
    try:
        yield
    except UnreadableError as error:
        raise UnreadableError(f"{prefix}: {error}") from error
    except (*_DAMAGE, DecodeError, ir.UnknownShapeError) as error:
        raise UnreadableError(f"{prefix}: its data is not of a form that mprof knows") from error


def _fraction(zeros: int | None, values: int | None) -> float | None:
    return zeros / values if zeros is not None and values else None
