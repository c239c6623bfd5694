"""Which part of each operand a part of a node's output is computed from."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from profiler_cli.graph.ir.dtypes import BITS, packed_bytes
from profiler_cli.graph.ir.families import BROADCASTING, BY_CHANNEL, weight_position
from profiler_cli.graph.ir.model import TFLITE, Node, Role, Tensor, is_complete, operator_keys
from profiler_cli.graph.rewrite.drafts import FileContents
from profiler_cli.graph.rewrite.windows import (
    AVERAGE_POOLS,
    CONVOLUTIONS,
    Window,
    is_hybrid,
    pad_amounts,
    sliding_windows,
)

# TFLite Micro cuts, pads and joins these types, in up to four dimensions.
_TFLITE_TYPES = ("float32", "int8", "int16", "int32", "uint8")
_TFLITE_RANK = 4
_REDUCTIONS = operator_keys(
    "GlobalAveragePool GlobalMaxPool ReduceMax ReduceMean ReduceMin ReduceSum",
    tflite="MEAN REDUCE_MAX REDUCE_MIN SUM",
)
_ALONG_AN_AXIS = operator_keys(
    "Concat LayerNormalization LogSoftmax LRN Softmax",
    tflite="CONCATENATION L2_NORMALIZATION LOG_SOFTMAX SOFTMAX",
)


class Tap(NamedTuple):
    """An operand's axis follows one of the output's: place n reads from n x stride - before."""

    axis: int
    stride: int = 1
    before: int = 0
    extent: int = 1


#: A tap for each axis of an operand, or None where all of the axis is read.
Taps = tuple[Tap | None, ...]


class ReceptiveField(NamedTuple):
    """How one node can be computed in parts."""

    #: By position. An operand with no taps is passed whole.
    operands: Sequence[Taps]
    #: The output's axes that may be cut.
    axes: Collection[int]
    windows: Sequence[Window] = ()


def find_receptive_field(node: Node, contents: FileContents) -> ReceptiveField | None:
    """Return None for a node that can only be computed whole."""
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if len(node.outputs) != 1 or node.outputs[0] is None or not node.has_input(0) or node.bodies:
        return None
    if not all(is_complete(t.shape) and _can_be_moved(t, node) for t in tensors):
        return None
    field = _by_operator(node, contents)
    if field is None:
        return None
    operands = [*field.operands, *[()] * len(node.inputs)][: len(node.inputs)]
    uncut = {
        tap.axis
        for tensor, taps in zip(node.inputs, operands, strict=True)
        for tap in taps
        if tap and tensor and not _is_plain(tensor)
    }
    return ReceptiveField(operands, set(field.axes) - uncut, field.windows)


def _by_operator(node: Node, contents: FileContents) -> ReceptiveField | None:
    output = node.output().dims
    every = range(len(output))
    if node.key in BROADCASTING and not node.integer("broadcast"):
        return ReceptiveField([_broadcast(tensor, output) for tensor in node.inputs], every)
    if node.key in BY_CHANNEL and not node.integer("block_size"):
        channel = (Tap(node.integer("axis", 1) % max(len(output), 1)),)
        others = [channel if t and t.size > 1 else () for t in node.inputs[1:]]
        is_plain = all(len(t.dims) <= 1 for t in node.inputs[1:] if t) and node.op != "Dropout"
        return ReceptiveField([tuple(map(Tap, every)), *others], every) if is_plain else None
    if windows := sliding_windows(node):
        return None if is_hybrid(node) else _windowed(node, windows)
    if pads := pad_amounts(node, contents):
        return ReceptiveField([tuple(Tap(axis, before=pads[axis][0]) for axis in every)], every)
    if node.key in (("", "Transpose"), (TFLITE, "TRANSPOSE")):
        order = _axes(node, "perm", contents) or every[::-1]
        if node.has_input(1) and contents.values(node.input(1)) is None:
            return None
        return ReceptiveField([tuple(Tap(list(order).index(a)) for a in every)], every)
    if node.key in _REDUCTIONS:
        return _reduction(node, contents)
    if node.key in _ALONG_AN_AXIS:
        return _along_an_axis(node)
    if node.key in operator_keys("Gemm MatMul", tflite="BATCH_MATMUL FULLY_CONNECTED"):
        return None if is_hybrid(node) else _product(node)
    return None


def _windowed(node: Node, windows: Sequence[Window]) -> ReceptiveField | None:
    data, output = node.input(0).dims, node.output().dims
    channel = len(data) - 1 if node.domain == TFLITE else 1
    taps: list[Tap | None] = list(map(Tap, range(len(data))))
    for window in windows:
        taps[window.axis] = Tap(window.axis, window.stride, window.before, window.extent)
    axes = set(range(len(data)))
    if node.key not in CONVOLUTIONS:
        is_padded = any(window.before or window.after for window in windows)
        if node.key in AVERAGE_POOLS and node.domain == TFLITE and is_padded:
            axes = {0, channel}  # its mean leaves out the padding, but would count a PAD's
        is_odd = node.integer("ceil_mode") and node.integer("count_include_pad")
        is_dilated = not set(node.integers("dilations")) <= {1}
        return None if is_odd or is_dilated else ReceptiveField([tuple(taps)], axes, windows)

    position = weight_position(node.op)
    weight = node.input(position).dims
    filters = 3 if node.op == "DEPTHWISE_CONV_2D" else 0
    depth = 1 if filters else weight[channel]
    if not (depth == 1 and data[channel] == output[channel]):
        taps[channel] = None
        if depth != data[channel] or filters:  # in groups
            axes.remove(channel)
    operands: list[Taps] = [(Tap(channel),) if t and t.size > 1 else () for t in node.inputs]
    operands[0] = tuple(taps)
    operands[position] = tuple(Tap(channel) if a == filters else None for a in range(len(weight)))
    return ReceptiveField(operands, axes, windows)


def _reduction(node: Node, contents: FileContents) -> ReceptiveField | None:
    rank = len(node.input(0).dims)
    reduced = range(2, rank) if node.op.startswith("Global") else _axes(node, "axes", contents)
    left = [axis for axis in range(rank) if axis not in reduced]
    places = left if len(node.output().dims) == rank else list(range(len(left)))
    taps = tuple(Tap(places[left.index(axis)]) if axis in left else None for axis in range(rank))
    return ReceptiveField([taps], places) if reduced else None


def _along_an_axis(node: Node) -> ReceptiveField:
    rank = len(node.output().dims)
    # Before opset 13 a softmax takes all axes from its own on, and its default is 1.
    axis = node.integer("axis", 1 if node.op in ("LogSoftmax", "LRN", "Softmax") else -1)
    axis %= max(rank, 1)
    is_one_axis = node.op in ("Concat", "CONCATENATION", "LRN")
    axes = [a for a in range(rank) if a < axis or (is_one_axis and a != axis)]
    taps = tuple(Tap(a) if a in axes else None for a in range(rank))
    is_data = [node.op != "LayerNormalization" or n == 0 for n in range(len(node.inputs))]
    return ReceptiveField([taps if each else () for each in is_data], axes)


def _product(node: Node) -> ReceptiveField | None:
    left, right, output = node.input(0), node.input(1), node.output().dims
    if len(left.dims) < 2 or len(right.dims) < 2:
        return None
    rows, columns = Tap(len(output) - 2), Tap(len(output) - 1)
    if node.op == "FULLY_CONNECTED":
        if left.dims[:-1] != output[:-1] or node.integer("weights_format"):
            return None
        data = (*map(Tap, range(len(output) - 1)), None)
        return ReceptiveField([data, (columns, None), (columns,)], range(len(output)))
    first = (None, rows) if node.integer("adj_x") or node.integer("transA") else (rows, None)
    second = (columns, None) if node.integer("adj_y") or node.integer("transB") else (None, columns)
    operands = [
        (*_broadcast(left, output)[:-2], *first),
        (*_broadcast(right, output)[:-2], *second),
    ]
    addends = [_broadcast(tensor, output) for tensor in node.inputs[2:]]
    return ReceptiveField([*operands, *addends], range(len(output)))


def _broadcast(tensor: Tensor | None, output: Sequence[int]) -> Taps:
    dims = tensor.dims if tensor else ()
    sizes = enumerate(dims, len(output) - len(dims))
    return tuple(Tap(axis) if axis >= 0 and size == output[axis] else None for axis, size in sizes)


def _axes(node: Node, attribute: str, contents: FileContents) -> list[int]:
    values = contents.values(node.input(1)) if node.has_input(1) else None
    axes = node.integers(attribute) if values is None else values.flat
    return [int(axis) % len(node.input(0).dims) for axis in axes]


def _can_be_moved(tensor: Tensor, node: Node) -> bool:
    if tensor.role is not Role.ACTIVATION:
        return tensor.role is Role.CONSTANT
    if node.domain == TFLITE:
        return tensor.dtype in _TFLITE_TYPES and len(tensor.dims) <= _TFLITE_RANK
    return _is_plain(tensor) and tensor.size > 0


def _is_plain(tensor: Tensor) -> bool:
    """Return whether each element has whole bytes of its own, as sparse and 4-bit ones have not."""
    dtype = tensor.dtype or ""
    is_whole = BITS.get(dtype, 0) >= 8 and not dtype.startswith("float8")
    return is_whole and tensor.nbytes == packed_bytes(tensor.size, dtype)
