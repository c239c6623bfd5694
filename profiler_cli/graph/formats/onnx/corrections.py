"""Where shape inference falls short: sizes that depend on data, gaps in its rules, and shapes
other than those that onnxruntime computes."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.onnx.inference import Inferred
from profiler_cli.graph.formats.onnx.types import TensorType, integer
from profiler_cli.graph.formats.onnx.values import Elements, Value, content, scalar
from profiler_cli.graph.ir.model import Attribute, Gap, is_complete, operator_keys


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

    def refused(self, complaint: str) -> Inferred:
        """Leave every output without a shape, since the node cannot take its inputs."""
        return Inferred(tuple(TensorType(found.dtype) for found in self.inferred.types), complaint)

    def filled(self, *types: TensorType) -> Inferred:
        """Use these types for the outputs that inference left open."""
        merged = list(self.inferred.types)
        for position, (found, known) in enumerate(zip(merged, types, strict=False)):
            if not is_complete(found.shape):
                merged[position] = TensorType(found.dtype or known.dtype, known.shape)
        return replace(self.inferred, types=tuple(merged))


Correction = Callable[[InferredNode], tuple[Inferred, Gap | None]]
CORRECTIONS: dict[tuple[str, str], Correction] = {}


def _corrects(onnx: str = "", ort: str = "") -> Callable[[Correction], Correction]:
    def register(correction: Correction) -> Correction:
        CORRECTIONS.update(dict.fromkeys(operator_keys(onnx, ort), correction))
        return correction

    return register


@_corrects("NonMaxSuppression")
def _declared_most_boxes(case: InferredNode) -> tuple[Inferred, Gap | None]:
    batch, classes, boxes = case.dims(1)
    most = scalar(case.inputs[2]) if case.input(2).dtype else 0
    if most is None:
        return case.inferred, None
    rows = batch * classes * max(0, min(most, boxes))
    gap = Gap(
        f"the number of boxes that it selects depends on data, and is {rows:,} at most",
        bounded=True,
    )
    return case.filled(TensorType("int64", (rows, 3))), gap


@_corrects("Reshape")
def _keeps_its_size(case: InferredNode) -> tuple[Inferred, Gap | None]:
    shape, before = case.inferred.types[0].shape, math.prod(case.dims(0))
    after = math.prod(size or 0 for size in shape or ())
    if is_complete(shape) and after != before:
        return case.refused(f"it reshapes {before:,} elements to {after:,}"), None
    return case.inferred, None


@_corrects("Resize Upsample")
def _scales_in_float32(case: InferredNode) -> tuple[Inferred, Gap | None]:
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
        return case.inferred, None
    for axis, scale in zip(axes, scales, strict=True):
        if scale != 1:
            shape[axis] = int(_float32(shape[axis] * scale) + rounding)
    return case.reshaped(shape), None


def _float32(number: float) -> float:
    return array("f", [number])[0]


@_corrects("Slice")
def _backward_to_the_start(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """onnxruntime reads the largest integer as "no end" in both directions, and ONNX only ahead."""
    shape, steps = list(case.inferred.types[0].shape or ()), case.elements(4)
    if not shape or None in shape or min(steps, default=1) > 0:
        return case.inferred, None
    axes = case.elements(3) or range(len(steps))
    for start, end, axis, step in zip(case.elements(1), case.elements(2), axes, steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            size = case.dims(0)[axis]
            shape[axis] = len(range(size)[max(start, -size) :: step])
    return case.reshaped(shape), None


@_corrects("ConvTranspose")
def _transposed_size(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """SAME pads the output down to input x stride. Inference adds `output_padding` on top."""
    shape, sizes = case.inferred.types[0].shape or (), case.dims(0)[2:]
    if 0 in shape[2:]:
        return case.refused("its padding leaves no output"), None
    if not shape or not _pads_to_same(case) or case.listed("output_shape"):
        return case.inferred, None
    axes = zip(shape[2:], sizes, case.listed("strides") or (1,) * len(sizes), strict=True)
    spatial = (found and min(found, size * stride) for found, size, stride in axes)
    return case.reshaped((*shape[:2], *spatial)), None


@_corrects(
    "Conv ConvInteger DeformConv QLinearConv", ort="FusedConv NhwcConv NhwcFusedConv QLinearConv"
)
def _kernel_fits(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """Inference rounds a negative count of steps toward zero, and finds room where none is."""
    weight = case.dims(3 if case.op == "QLinearConv" else 1)
    kernel = weight[1:-1] if case.op == "NhwcConv" else weight[2:]
    if case.op == "Conv" and len(weight) > 1:
        channels = weight[1] * integer(case.attributes, "group", 1)
        if case.dims(0)[1:2] != (channels,):
            return case.refused(f"its weights are for {channels:,} channels"), None
    if any(room < 0 for room in _room(case, case.listed("kernel_shape") or kernel)):
        return case.refused("its kernel is larger than its padded input"), None
    return case.inferred, None


@_corrects("AveragePool LpPool MaxPool", ort="MaxpoolWithMask NhwcMaxPool QLinearAveragePool")
def _window_fits(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """onnxruntime cuts short a window that overhangs by less than a stride, and makes no other."""
    kernel = case.listed("kernel_shape")
    axes = zip(_room(case, kernel), case.listed("strides") or (1,) * len(kernel), strict=False)
    if any(room + stride <= 0 for room, stride in axes):
        return case.refused("its kernel is larger than its padded input"), None
    return case.inferred, None


@_corrects("Col2Im")
def _blocks_cover_the_image(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """Inference takes the image's shape on trust."""
    image, block = case.elements(1), case.elements(2)
    if not image or not block:
        return case.inferred, None
    strides = case.listed("strides") or (1,) * len(block)
    axes = zip(_room_in(case, image, block), strides, strict=True)
    blocks = math.prod(max(room // stride + 1, 0) for room, stride in axes)
    if case.dims(0)[1] % math.prod(block) or case.dims(0)[2] != blocks:
        return case.refused(f"its image has {blocks:,} blocks of {math.prod(block):,}"), None
    return case.inferred, None


@_corrects("Gemm")
def _depths_match(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """Inference for the older opsets looks only at the outer dimensions."""
    left, right = case.dims(0), case.dims(1)
    if len(left) == len(right) == 2:
        depth = right[bool(case.attributes.get("transB"))]
        if left[not case.attributes.get("transA")] != depth:
            return case.refused(f"its weights are for rows of {depth:,}"), None
    return case.inferred, None


@_corrects(ort="GroupQueryAttention")
def _cache_grows_or_is_shared(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """Inference checks nothing of the cache, which either grows or is a buffer of a fixed size."""
    total, past = integer(case.attributes, "total_length", 0), case.dims(3)
    if not total or len(past) != 4 or case.attributes.get("sliding_window_cache"):
        return case.inferred, None
    new = (case.dims(1) or case.dims(0))[1]
    if total < new or (total != past[2] + new and total > past[2]):
        lengths = f"{past[2]:,} past and {new:,} new tokens"
        return case.refused(f"a total length of {total:,} does not suit {lengths}"), None
    heads = integer(case.attributes, "num_heads", 1)
    cache_heads = integer(case.attributes, "kv_num_heads", 1)
    head_size = case.dims(0)[2] // (heads if case.dims(1) else heads + 2 * cache_heads)
    if past[1::2] != (cache_heads, head_size) and not case.attributes.get("kv_cache_bit_width"):
        return case.refused(f"its cache has {cache_heads:,} heads of {head_size:,}"), None
    types, present = list(case.inferred.types), (*past[:2], max(past[2], total), past[3])
    types[1:3] = (replace(found, shape=present) for found in types[1:3])
    return Inferred(tuple(types)), None


@_corrects("GRU LSTM RNN")
def _features_and_states_match(case: InferredNode) -> tuple[Inferred, Gap | None]:
    """Inference looks at neither the input's features nor the first states."""
    data, weight, recurrence = case.dims(0), case.dims(1), case.dims(2)
    if not len(data) == len(weight) == len(recurrence) == 3:
        return case.inferred, None
    if data[2] != weight[2]:
        return case.refused(f"its weights are for {weight[2]:,} features"), None
    directions, _, units = recurrence
    is_batch_first = case.attributes.get("layout")
    state = (data[0], directions, units) if is_batch_first else (directions, data[1], units)
    if any(case.dims(position) not in ((), state) for position in (5, 6)):
        return case.refused(f"its first state must be {format_shape(state)}"), None
    return case.inferred, None


@_corrects("STFT")
def _frame_fits(case: InferredNode) -> tuple[Inferred, Gap | None]:
    frame = case.elements(3) or case.dims(2)
    if frame and frame[0] > case.dims(0)[1]:
        return case.refused("its frame is longer than its signal"), None
    return case.inferred, None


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


@_corrects(
    "Dropout GroupNormalization MeanVarianceNormalization",
    ort="BiasDropout QLinearSoftmax Gelu QuickGelu",
)
def _same_as_input(case: InferredNode) -> tuple[Inferred, Gap | None]:
    return case.filled(case.input(0), case.input(0)), None


@_corrects("BatchNormalization")
def _statistics_by_channel(case: InferredNode) -> tuple[Inferred, Gap | None]:
    return case.filled(case.input(0), *[case.input(3)] * 4), None


@_corrects(ort="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _statistics_by_row(case: InferredNode) -> tuple[Inferred, Gap | None]:
    statistic = TensorType("float32", (*case.dims(0)[:-1], 1))
    return case.filled(case.input(0), statistic, statistic, case.input(0)), None
