"""Corrections where shape inference falls short.

They cover sizes that depend on data, checks that inference omits, and shapes that differ from
onnxruntime's. A correction returns better types, returns None to keep them, or raises OperandError.
"""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.onnx.inference import Inferred
from profiler_cli.graph.formats.onnx.protos import TensorType, integer
from profiler_cli.graph.formats.onnx.values import Elements, Value, content, scalar
from profiler_cli.graph.ir.families import weight_position
from profiler_cli.graph.ir.model import Attribute, Gap, OperandError, OperatorRules, is_complete


@dataclass(frozen=True, slots=True)
class InferredNode:
    """A node whose inputs all have their whole shape, with what inference made of it."""

    op: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Attribute]
    inferred: Inferred

    def input(self, position: int) -> TensorType:
        """Return an input's type, which is unknown for an absent one."""
        value = self.inputs[position] if position < len(self.inputs) else None
        return value.type if value else TensorType()

    def dims(self, position: int) -> tuple[int, ...]:
        """Return an input's shape, which is empty for an absent one."""
        return tuple(size or 0 for size in self.input(position).shape or ())

    def elements(self, position: int) -> Elements:
        """Return an input's content, which is empty for an absent or unknown one."""
        return (content(self.inputs[position]) if position < len(self.inputs) else None) or ()

    def listed(self, name: str) -> Elements:
        """Return an attribute that is a list, which is empty for an absent one."""
        value = self.attributes.get(name)
        return value if isinstance(value, tuple) else ()

    def reshaped(self, shape: Sequence[int | None]) -> Inferred:
        """Give the only output this shape, whatever inference found."""
        return Inferred((replace(self.inferred.types[0], shape=tuple(shape)),))

    def filled(self, *types: TensorType) -> Inferred:
        """Use these types for the outputs that inference left open."""
        merged = list(self.inferred.types)
        for position, (found, known) in enumerate(zip(merged, types, strict=False)):
            if not is_complete(found.shape):
                merged[position] = TensorType(found.dtype or known.dtype, known.shape)
        return replace(self.inferred, types=tuple(merged))


CORRECTIONS = OperatorRules[Callable[[InferredNode], Inferred | None]]()


@CORRECTIONS.add("NonMaxSuppression")
def _max_selected_boxes(case: InferredNode) -> Inferred | None:
    batch, classes, boxes = case.dims(1)
    limit = scalar(case.inputs[2]) if case.input(2).dtype else 0
    if limit is None:
        return None
    rows = batch * classes * max(0, min(limit, boxes))
    gap = Gap(
        f"the number of boxes that it selects depends on data, and is {rows:,} at most",
        bounded=True,
    )
    return replace(case.filled(TensorType("int64", (rows, 3))), gap=gap)


@CORRECTIONS.add("Reshape")
def _keeps_its_size(case: InferredNode) -> None:
    shape, before = case.inferred.types[0].shape, math.prod(case.dims(0))
    after = math.prod(size or 0 for size in shape or ())
    if is_complete(shape) and after != before:
        raise OperandError(f"it reshapes {before:,} elements to {after:,}")


@CORRECTIONS.add("Resize Upsample")
def _scales_in_float32(case: InferredNode) -> Inferred | None:
    """Inference multiplies in float64, where 100 x the float32 0.7 falls short of 70."""
    # The scales became an input in opset 9, and moved behind the region of interest in opset 11.
    scales = case.listed("scales") or case.elements(2 if len(case.inputs) > 2 else 1)
    shape = list(case.dims(0))
    axes, rounding = case.listed("axes") or range(len(shape)), 0.0
    policy = case.attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch" and case.elements(3) and 0 not in shape:
        ratios = (size / shape[axis] for axis, size in zip(axes, case.elements(3), strict=True))
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        scales, rounding = (_float32(ratio),) * len(axes), 0.5
    if not scales:
        return None
    for axis, scale in zip(axes, scales, strict=True):
        if scale != 1:
            shape[axis] = int(_float32(shape[axis] * scale) + rounding)
    return case.reshaped(shape)


def _float32(number: float) -> float:
    return array("f", [number])[0]


@CORRECTIONS.add("Slice")
def _backward_to_the_start(case: InferredNode) -> Inferred | None:
    """onnxruntime reads the largest integer as "no end" in both directions, and ONNX only ahead."""
    shape, steps = list(case.inferred.types[0].shape or ()), case.elements(4)
    if not shape or None in shape or min(steps, default=1) > 0:
        return None
    axes = case.elements(3) or range(len(steps))
    for start, end, axis, step in zip(case.elements(1), case.elements(2), axes, steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            size = case.dims(0)[axis]
            shape[axis] = len(range(size)[max(start, -size) :: step])
    return case.reshaped(shape)


@CORRECTIONS.add("ConvTranspose")
def _transposed_size(case: InferredNode) -> Inferred | None:
    """SAME pads the output down to input x stride. Inference adds `output_padding` on top."""
    shape, sizes = case.inferred.types[0].shape or (), case.dims(0)[2:]
    if 0 in shape[2:]:
        raise OperandError("its padding leaves no output")
    if not shape or not _pads_to_same(case) or case.listed("output_shape"):
        return None
    axes = zip(shape[2:], sizes, case.listed("strides") or (1,) * len(sizes), strict=True)
    spatial = (found and min(found, size * stride) for found, size, stride in axes)
    return case.reshaped((*shape[:2], *spatial))


@CORRECTIONS.add(
    "Conv ConvInteger DeformConv QLinearConv", ort="FusedConv NhwcConv NhwcFusedConv QLinearConv"
)
def _kernel_fits(case: InferredNode) -> None:
    """Inference rounds a negative count of steps toward zero, and finds room where none is."""
    weight = case.dims(weight_position(case.op))
    kernel = weight[1:-1] if case.op == "NhwcConv" else weight[2:]
    if case.op == "Conv" and len(weight) > 1:
        channels = weight[1] * integer(case.attributes, "group", 1)
        if case.dims(0)[1:2] != (channels,):
            raise OperandError(f"its weights are for {channels:,} channels")
    if any(room < 0 for room in _room(case, case.listed("kernel_shape") or kernel)):
        raise OperandError("its kernel is larger than its padded input")


@CORRECTIONS.add("AveragePool LpPool MaxPool", ort="MaxpoolWithMask NhwcMaxPool QLinearAveragePool")
def _window_fits(case: InferredNode) -> None:
    """onnxruntime cuts short a window that overhangs by less than a stride, and makes no other."""
    kernel = case.listed("kernel_shape")
    axes = zip(_room(case, kernel), case.listed("strides") or (1,) * len(kernel), strict=False)
    if any(room + stride <= 0 for room, stride in axes):
        raise OperandError("its kernel is larger than its padded input")


@CORRECTIONS.add("Col2Im")
def _blocks_cover_the_image(case: InferredNode) -> None:
    """Inference takes the image's shape on trust."""
    image, block = case.elements(1), case.elements(2)
    if not image or not block:
        return
    strides = case.listed("strides") or (1,) * len(block)
    axes = zip(_room_in(case, image, block), strides, strict=True)
    blocks = math.prod(max(room // stride + 1, 0) for room, stride in axes)
    if case.dims(0)[1] % math.prod(block) or case.dims(0)[2] != blocks:
        raise OperandError(f"its image has {blocks:,} blocks of {math.prod(block):,}")


@CORRECTIONS.add("Gemm")
def _depths_match(case: InferredNode) -> None:
    """Inference for the older opsets looks only at the outer dimensions."""
    left, right = case.dims(0), case.dims(1)
    if len(left) == len(right) == 2:
        depth = right[bool(case.attributes.get("transB"))]
        if left[not case.attributes.get("transA")] != depth:
            raise OperandError(f"its weights are for rows of {depth:,}")


@CORRECTIONS.add(ort="GroupQueryAttention")
def _cache_grows_or_is_shared(case: InferredNode) -> Inferred | None:
    """Inference checks nothing of the cache, which either grows or is a buffer of a fixed size."""
    total, past = integer(case.attributes, "total_length", 0), case.dims(3)
    if not total or len(past) != 4 or case.attributes.get("sliding_window_cache"):
        return None
    new = (case.dims(1) or case.dims(0))[1]
    if total < new or (total != past[2] + new and total > past[2]):
        lengths = f"{past[2]:,} past and {new:,} new tokens"
        raise OperandError(f"a total length of {total:,} does not suit {lengths}")
    heads = integer(case.attributes, "num_heads", 1)
    cache_heads = integer(case.attributes, "kv_num_heads", 1)
    head_size = case.dims(0)[2] // (heads if case.dims(1) else heads + 2 * cache_heads)
    if past[1::2] != (cache_heads, head_size) and not case.attributes.get("kv_cache_bit_width"):
        raise OperandError(f"its cache has {cache_heads:,} heads of {head_size:,}")
    types, present = list(case.inferred.types), (*past[:2], max(past[2], total), past[3])
    types[1:3] = (replace(found, shape=present) for found in types[1:3])
    return Inferred(tuple(types))


@CORRECTIONS.add("GRU LSTM RNN")
def _features_and_states_match(case: InferredNode) -> None:
    """Inference looks at neither the input's features nor the first states."""
    data, weight, recurrence = case.dims(0), case.dims(1), case.dims(2)
    if not len(data) == len(weight) == len(recurrence) == 3:
        return
    if data[2] != weight[2]:
        raise OperandError(f"its weights are for {weight[2]:,} features")
    directions, _, units = recurrence
    is_batch_first = case.attributes.get("layout")
    state = (data[0], directions, units) if is_batch_first else (directions, data[1], units)
    if any(case.dims(position) not in ((), state) for position in (5, 6)):
        raise OperandError(f"its first state must be {format_shape(state)}")


@CORRECTIONS.add("STFT")
def _frame_fits(case: InferredNode) -> None:
    frame = case.elements(3) or case.dims(2)
    if frame and frame[0] > case.dims(0)[1]:
        raise OperandError("its frame is longer than its signal")


def _room(case: InferredNode, kernel: Sequence[int]) -> list[int]:
    """Return by how much the padded input exceeds the dilated kernel, on each spatial axis."""
    if _pads_to_same(case):
        return [0] * len(kernel)
    channels_last = case.op.startswith("Nhwc") or case.attributes.get("channels_last")
    return _room_in(case, case.dims(0)[1:-1] if channels_last else case.dims(0)[2:], kernel)


def _room_in(case: InferredNode, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
    rank = len(kernel)
    pads = case.listed("pads") or (0,) * 2 * rank
    dilations = case.listed("dilations") or (1,) * rank
    return [
        size + pads[axis] + pads[rank + axis] - (dilations[axis] * (kernel[axis] - 1) + 1)
        for axis, size in enumerate(sizes)
    ]


def _pads_to_same(case: InferredNode) -> bool:
    return case.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


@CORRECTIONS.add(
    "Dropout GroupNormalization MeanVarianceNormalization",
    ort="BiasDropout QLinearSoftmax Gelu QuickGelu",
)
def _same_as_input(case: InferredNode) -> Inferred:
    return case.filled(case.input(0), case.input(0))


@CORRECTIONS.add("BatchNormalization")
def _statistics_by_channel(case: InferredNode) -> Inferred:
    return case.filled(case.input(0), *[case.input(3)] * 4)


@CORRECTIONS.add(ort="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _statistics_by_row(case: InferredNode) -> Inferred:
    statistic = TensorType("float32", (*case.dims(0)[:-1], 1))
    return case.filled(case.input(0), statistic, statistic, case.input(0))
