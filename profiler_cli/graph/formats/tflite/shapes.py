"""The output shapes of one operator: from the file where that holds, and else from its kernel.

The custom operators of LiteRT and MediaPipe have rules here, since converters often store no shapes
for them and the plain interpreter lacks most of their kernels. Each rule follows the kernel's
`Prepare`, in LiteRT's kernels or MediaPipe's util/tflite/operations.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from profiler_cli.core.runtimes import require_runtime
from profiler_cli.graph.formats.tflite.flatbuffer import StoredGraph, StoredOperator, StoredTensor
from profiler_cli.graph.formats.tflite.values import (
    BoundOperator,
    KernelOperand,
    KernelProber,
    KnownValues,
    is_small,
)
from profiler_cli.graph.ir.dtypes import BITS, INDEX_TYPES
from profiler_cli.graph.ir.families import CUSTOM, READS_ONLY_SHAPE, is_repeatable, keeps_state
from profiler_cli.graph.ir.model import TFLITE, Gap, OperandError, Shape, Tensor, is_complete

_Dims = tuple[int, ...]
_Options = Mapping[str, Any]
#: In builtin_op_data.h, which numbers the paddings otherwise than the schema does.
_SAME = 1
#: The inputs that hold sizes, bounds or axes.
_SIZE_OPERANDS = {
    op: positions
    for positions, names in (
        ((0,), "CONV_3D_TRANSPOSE FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM SPLIT TRANSPOSE_CONV"),
        (
            (1,),
            "ARG_MAX ARG_MIN BROADCAST_TO DILATE EXPAND_DIMS MEAN MIRROR_PAD MULTINOMIAL ONE_HOT "
            "PAD PADV2 REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE "
            "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RFFT2D SPARSE_TO_DENSE SUM TILE TOPK_V2 "
            "TRANSPOSE",
        ),
        (
            (2,),
            "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND UNSORTED_SEGMENT_MAX "
            "UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
        ),
        ((1, 2), "BATCH_TO_SPACE_ND SLICE SPACE_TO_BATCH_ND SPLIT_V"),
        ((0, 1, 2), "RANGE"),
        ((1, 2, 3), "STRIDED_SLICE"),
        ((2, 3, 4), "REDUCE_WINDOW"),
    )
    for op in names.split()
}
#: The inputs whose data sets the length of the first output.
_COUNTED_OPERANDS = {"SEGMENT_SUM": (1,), "UNIQUE": (0,), "WHERE": (0,)}
_CONVOLUTIONS = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D", "MaxPoolingWithArgmax2D")
#: Each stands for a network that was compiled for an NPU, at the shapes that the file stores.
_COMPILED = ("edgetpu-custom-op", "ethos-u")


def _custom_shapes(operator: StoredOperator, inputs: Sequence[Tensor | None]) -> list[_Dims] | None:
    """Return a known custom operator's output shapes, or None if no rule fits the operator."""
    if operator.domain != CUSTOM or operator.op not in _RULES:
        return None
    try:
        shapes = _RULES[operator.op](operator.options, *(t.dims for t in inputs if t))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None
    return shapes if len(shapes) == len(operator.outputs) else None


def _detections(options: _Options, boxes: _Dims, scores: _Dims, anchors: _Dims) -> list[_Dims]:
    if boxes[0] != 1:
        raise OperandError("it takes a batch of 1 only")
    if not boxes[1] == scores[1] <= anchors[0]:
        raise OperandError(f"it has {anchors[0]:,} anchors for {boxes[1]:,} boxes")
    count = options["max_detections"] * options["max_classes_per_detection"]
    return [(1, count, 4), (1, count), (1, count), (1,)]


def _transposed_convolution(options: _Options, x: _Dims, weight: _Dims, _: _Dims) -> list[_Dims]:
    batch, height, width, channels = x
    if channels != weight[3]:
        raise OperandError(f"it has weights for {weight[3]:,} channels, and gets {channels:,}")

    def size(old: int, kernel: int, stride: int) -> int:
        cropped = max(0, kernel - 1 - (old - 1) % stride) if options["padding"] == _SAME else 0
        return (old - 1) * stride + kernel - cropped

    rows = size(height, weight[1], options["stride_h"])
    return [(batch, rows, size(width, weight[2], options["stride_w"]), weight[0])]


def _pool_with_indices(options: _Options, x: _Dims) -> list[_Dims]:
    batch, height, width, channels = x

    def size(old: int, kernel: int, stride: int) -> int:
        return (old - (1 if options["padding"] == _SAME else kernel)) // stride + 1

    rows = size(height, options["filter_height"], options["stride_h"])
    columns = size(width, options["filter_width"], options["stride_w"])
    return [(batch, rows, columns, channels)] * 2


def _unpool(options: _Options, x: _Dims, _: _Dims) -> list[_Dims]:
    batch, height, width, channels = x
    return [(batch, height * options["filter_height"], width * options["filter_width"], channels)]


def _spectrogram(options: _Options, x: _Dims) -> list[_Dims]:
    (samples, channels), window = x, options["window_size"]
    frames = max(0, (samples - window) // options["stride"] + 1)
    points = 1 << (window - 1).bit_length()
    return [(channels, frames, points // 2 + 1)]


def _cepstrum(options: _Options, spectrogram: _Dims, _: _Dims) -> list[_Dims]:
    channels, frames, _bins = spectrogram
    return [(channels, frames, options["dct_coefficient_count"])]


_RULES: dict[str, Callable[..., list[_Dims]]] = {
    "AudioSpectrogram": _spectrogram,
    "Convolution2DTransposeBias": _transposed_convolution,
    "Landmarks2TransformMatrix": lambda options, landmarks: [(1, 4, 4)],
    "MaxPoolingWithArgmax2D": _pool_with_indices,
    "MaxUnpooling2D": _unpool,
    "Mfcc": _cepstrum,
    "Resampler": lambda options, source, warp: [source],
    "TFLite_Detection_PostProcess": _detections,
    "TransformLandmarks": lambda options, landmarks, matrix: [landmarks],
}


def size_operands(operator: StoredOperator) -> list[int]:
    """Return the positions of the inputs whose values an operator's output shapes depend on."""
    table = _COUNTED_OPERANDS if counts_data(operator) else _SIZE_OPERANDS
    positions = table.get(operator.op, ()) if operator.domain == TFLITE else ()
    return [p for p in positions if p < len(operator.inputs) and operator.inputs[p] >= 0]


def counts_data(operator: StoredOperator) -> bool:
    """Return whether an operator's first output has a row for each thing found in its data."""
    return operator.domain == TFLITE and operator.op in _COUNTED_OPERANDS


def has_computed_size(operator: StoredOperator, entries: Sequence[StoredTensor]) -> bool:
    """Return whether an output shape depends on a value that the file does not store."""
    operands = (entries[operator.inputs[position]] for position in size_operands(operator))
    return any(not entry.data and 0 not in entry.shape for entry in operands)


def shape_arithmetic(graph: StoredGraph) -> set[StoredOperator]:
    """Find the operators that turn shapes and constants into size operands, and nothing else."""
    measured: set[int] = set()
    constant = {index for index, entry in enumerate(graph.tensors) if entry.data} | {-1}
    found = set()
    for operator in graph.operators:
        if operator.domain != TFLITE or not is_repeatable(operator.op):
            continue
        if (TFLITE, operator.op) in READS_ONLY_SHAPE or (
            not measured.isdisjoint(operator.inputs)
            and all(index in measured or index in constant for index in operator.inputs)
        ):
            measured.update(operator.outputs)
            found.add(operator)
        elif constant.issuperset(operator.inputs):
            constant.update(operator.outputs)
    data = set(graph.outputs)
    for operator in reversed(graph.operators if found else ()):
        if operator not in found or not data.isdisjoint(operator.outputs):
            found.discard(operator)
            sizes = () if counts_data(operator) else size_operands(operator)
            data.update(i for position, i in enumerate(operator.inputs) if position not in sizes)
    return found


class OutputShapes(NamedTuple):
    """What is known of an operator's outputs."""

    shapes: Sequence[Shape]
    gap: Gap | None = None
    #: Whether the shapes were worked out, so that those which the file stores next may be wrong.
    is_computed: bool = False


class ShapeFinder:
    """Finds the shapes in one model."""

    def __init__(self, kernels: KernelProber, values: KnownValues) -> None:
        self._kernels, self._values = kernels, values

    def outcome(
        self, call: BoundOperator, may_be_stale: bool, prepared: Mapping[int, tuple[int, ...]]
    ) -> OutputShapes:
        """Return the output shapes. `prepared` has any that were found for the whole subgraph."""
        operator = call.operator
        if not all(is_complete(tensor.shape) for tensor in call.inputs if tensor):
            return OutputShapes(_declared_shapes(call))
        if operator.op in _COMPILED:
            return _as_compiled(call)
        try:
            if shapes := _custom_shapes(operator, call.inputs):
                return _checked(call, shapes)
        except OperandError as error:
            return _rejected(call, str(error))
        can_probe = operator.outputs and -1 not in operator.outputs and not keeps_state(operator.op)
        if not can_probe or not (may_be_stale or _is_dynamic(call)):
            return OutputShapes(_declared_shapes(call))
        pairs = zip(operator.inputs, call.inputs, strict=True)
        if all(index in prepared for index in operator.outputs) and all(
            prepared.get(index, tensor.shape) == tensor.shape for index, tensor in pairs if tensor
        ):
            return _checked(call, [prepared[index] for index in operator.outputs])
        return self._from_kernel(call)

    def _from_kernel(self, call: BoundOperator) -> OutputShapes:
        operator, values = call.operator, self._values
        known = {p: self._size_operand(call, p) for p in size_operands(operator)}
        if None in known.values():
            return OutputShapes(_declared_shapes(call))
        for position, tensor in enumerate(call.inputs):
            if tensor and position not in known and is_small(tensor):
                known[position] = values.peek(tensor)
        operands = [
            KernelOperand(t.dims, known.get(p)) if t else None for p, t in enumerate(call.inputs)
        ]
        # Indices are likely to be needed later, and one request then serves for both.
        is_index = all(call.entries[index].dtype in INDEX_TYPES for index in operator.outputs)
        evaluates = (
            (is_index or counts_data(operator))
            and is_repeatable(operator.op)
            and all(values.peek(t) is not None for t in call.inputs if t and is_small(t))
            and values.may_compute(call)
        )
        found = self._kernels.ask_kernel(operator, call.entries, operands, evaluates)
        if found.is_rejection:
            return _rejected(call, found.complaint)
        declared = _declared_shapes(call)
        if found.error is not None:
            if all(map(is_complete, declared)):
                return OutputShapes(declared)
            require_runtime("litert", "Working out a TFLite model's dynamic shapes")
            gap = Gap(f"the interpreter could not work out its shape: {found.complaint}")
            return OutputShapes(declared, gap)
        return _checked(call, [found.shapes.get((0, p), old) for p, old in enumerate(declared)])

    def _size_operand(self, call: BoundOperator, position: int) -> bytes | None:
        """Return a size operand's value, or zeros if the output's shape does not depend on it."""
        tensor = call.inputs[position]
        if tensor is None or not is_small(tensor):
            return None
        value = self._values.get(tensor)
        if value is None and self._only_moves_slice(call, position):
            return bytes(tensor.nbytes or 0)
        return value

    def _only_moves_slice(self, call: BoundOperator, position: int) -> bool:
        """Return whether a bound only moves a slice of fixed size, such as one time step."""
        operator, operands = call.operator, call.inputs[1:3]
        if operator.op == "SLICE" and position == 1 and operands[-1]:
            return min(self._values.integers(operands[-1]) or [-1]) >= 0
        if operator.op != "STRIDED_SLICE" or position == 3 or not operands[0]:
            return False
        begin, end, *others = (
            mask if isinstance(mask := operator.options.get(f"{name}_mask"), int) else 0
            for name in ("begin", "end", "shrink_axis", "new_axis", "ellipsis")
        )
        ignored = begin if position == 1 else end
        return all(any(m >> i & 1 for m in (ignored, *others)) for i in range(operands[0].size))


def _declared_shapes(call: BoundOperator) -> list[Shape]:
    """Return as much of the file's output shapes as holds for these inputs."""
    operator, entries = call.operator, call.entries
    given = [(t, entries[i]) for i, t in zip(operator.inputs, call.inputs, strict=True) if t]
    changed = [(t, entry) for t, entry in given if differs(t, entry)]
    is_contradicted = any(_contradicts(tensor.shape, entry) for tensor, entry in changed)
    is_resized = any(is_complete(tensor.shape) for tensor, _ in changed)

    def shape(index: int) -> Shape:
        entry = entries[index]
        if is_handle(entry):
            return ()
        if not entry.has_rank and (
            operator.domain != TFLITE or has_computed_size(operator, entries)
        ):
            return None
        if is_contradicted or (is_resized and not entry.is_dynamic):
            return (None,) * len(entry.shape)
        if entry.is_dynamic:
            return entry.signature
        if counts_data(operator):
            return (None, *entry.shape[1:]) if index == operator.outputs[0] else entry.shape
        if has_computed_size(operator, entries):
            # onnx2tf stores 1s for a shape that the graph computes, and does not mark them.
            return tuple(None if size == 1 else size for size in entry.shape)
        return entry.shape

    return [shape(index) if index >= 0 else () for index in operator.outputs]


def differs(tensor: Tensor, entry: StoredTensor) -> bool:
    """Return whether a tensor's shape differs from the stored one. Unused operands never do."""
    return tensor.shape != entry.shape and not is_handle(entry) and tensor.stored_bytes != 0


def is_handle(entry: StoredTensor) -> bool:
    """Return whether a tensor is the handle of a variable or a table, which has no elements."""
    return BITS.get(entry.dtype or "") == 0


def _contradicts(shape: Shape, entry: StoredTensor) -> bool:
    declared = entry.signature or entry.shape
    if not entry.has_rank:
        return False
    if shape is None or len(shape) != len(declared):
        return True
    return any(fixed not in (None, size) for fixed, size in zip(declared, shape, strict=True))


def _is_dynamic(call: BoundOperator) -> bool:
    """Return whether the shapes that the file stores for the outputs may be placeholders."""
    operator, entries = call.operator, call.entries
    pairs = zip(operator.inputs, call.inputs, strict=True)
    return (
        any(entries[i].is_dynamic for i in (*operator.inputs, *operator.outputs) if i >= 0)
        or any(differs(tensor, entries[index]) for index, tensor in pairs if tensor)
        or has_computed_size(operator, entries)
    )


def _as_compiled(call: BoundOperator) -> OutputShapes:
    operator, entries = call.operator, call.entries
    if any(t and differs(t, entries[i]) for i, t in zip(operator.inputs, call.inputs, strict=True)):
        return _rejected(call, "it was compiled for other shapes")
    return OutputShapes([entries[index].shape for index in operator.outputs])


def _checked(call: BoundOperator, shapes: Sequence[Shape]) -> OutputShapes:
    """Reject shapes that the interpreter lets pass, such as 0 rows after too large a kernel."""
    sizes = [size for shape in shapes for size in shape or () if size is not None]
    inner = [size for shape in shapes for size in (shape or ())[1:-1] if size is not None]
    if call.operator.op in _CONVOLUTIONS + _POOLS and min(inner, default=1) < 1:
        return _rejected(call, "its kernel is larger than its input")
    data, weights, *_ = (*call.inputs, None, None)
    if call.operator.op == "FULLY_CONNECTED" and data and weights and weights.dims[1:]:
        features = weights.dims[-1]
        if features and data.size % features:  # the interpreter drops the rest
            return _rejected(call, f"its weights are for rows of {features:,}")
    if min(sizes, default=0) < 0:
        return _rejected(call, "its output would have a negative size")
    return OutputShapes(shapes, is_computed=True)


def _rejected(call: BoundOperator, complaint: str) -> OutputShapes:
    shapes = [shape and (None,) * len(shape) for shape in _declared_shapes(call)]
    rejection = f"fails: {complaint}"
    return OutputShapes(shapes, Gap(f"it {rejection}", rejection=rejection))
