"""The parts of a kernel's shape that several operators share: windows, ranges and loops."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen import fixed_point
from profiler_cli.devices.mcu.codegen.base import QUANTIZED, Value, require
from profiler_cli.devices.mcu.codegen.fixed_point import QuantizedMultiplier
from profiler_cli.devices.mcu.codegen.stored import QuantParams
from profiler_cli.graph.ir.model import Node, Tensor

NO_LIMITS = -math.inf, math.inf
#: The real limits of each ReLU.
RELUS = {
    "RELU": (0.0, math.inf),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
}
#: Those of each fused activation, in the order of the schema's numbers.
_FUSED = NO_LIMITS, RELUS["RELU"], RELUS["RELU_N1_TO_1"], RELUS["RELU6"]
#: The schema's number for this kind of padding.
_SAME = 0


class OutputRange(NamedTuple):
    """An output's zero point and limits, as `mprof_range` has them."""

    zero: int
    low: int
    high: int
    form: str = "MPROF_ANY"

    def with_rounding(self, factors: Iterable[QuantizedMultiplier]) -> "OutputRange":
        """Return this range with the cheapest rounding mode that is exact for these multipliers."""
        if not all(f.shift < 0 and f.multiplier >= 2**30 for f in factors):
            return self
        if (self.low, self.high) == (-128, 127):
            rounding = "MPROF_SATURATES" if self.zero == -128 else "MPROF_SHRINKS"
            return self._replace(form=rounding)
        return self._replace(form="MPROF_RECTIFIES") if self.low == self.zero else self


class KernelWindow(NamedTuple):
    """The fields of `mprof_window`."""

    batches: int
    height: int
    width: int
    depth: int
    out_height: int
    out_width: int
    out_depth: int
    range: OutputRange
    rows: int = 1
    columns: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    top: int = 0
    left: int = 0
    groups: int = 1
    input_zero: int = 0
    weight_zero: int = 0

    @property
    def taps(self) -> int:
        """The number of weights of one output channel."""
        return self.rows * self.columns * self.depth // self.groups

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several channels is filtered alone."""
        return self.groups == self.depth == self.out_depth > 1

    @property
    def has_padding(self) -> bool:
        """Whether any tap lies outside the image."""
        bottom = (self.out_height - 1) * self.stride_y + (self.rows - 1) * self.dilation_y
        right = (self.out_width - 1) * self.stride_x + (self.columns - 1) * self.dilation_x
        return bool(self.top or self.left) or bottom >= self.height or right >= self.width

    @property
    def touches_image(self) -> bool:
        """Whether no window lies wholly on the padding, as the packed kernels need.

        With one tap and no stride, they also take the output to have the input's size.
        """
        if self.rows * self.columns == 1:
            return (self.top, self.left, self.out_height, self.out_width) == (
                0,
                0,
                self.height,
                self.width,
            )
        axes = (
            (self.top, self.rows, self.dilation_y, self.stride_y, self.height, self.out_height),
            (self.left, self.columns, self.dilation_x, self.stride_x, self.width, self.out_width),
        )
        return all(
            before <= (taps - 1) * dilation and (count - 1) * stride - before < size
            for before, taps, dilation, stride, size, count in axes
        )

    @property
    def pixels(self) -> int:
        """The number of positions that the window slides to."""
        return self.batches * self.out_height * self.out_width

    @property
    def fields(self) -> dict[str, Value]:
        """The window as the shape of a KernelCall."""
        return self._asdict()


class StridedLoop(NamedTuple):
    """A loop's trip count, and its stride through each of two tensors."""

    size: int
    step: int
    other_step: int


def full_range(dtype: str | None, zero_point: int = 0) -> OutputRange:
    """Return a type's limits. For a type that is not quantized, those of int16 stand for none."""
    limits = np.iinfo(dtype if dtype in QUANTIZED else "int16")
    require(limits.min <= zero_point <= limits.max, "with a zero point beyond 16 bits")
    return OutputRange(zero_point, limits.min, limits.max)


def quantized_range(
    dtype: str | None, params: QuantParams | None, low: float, high: float
) -> OutputRange:
    """Quantize the real limits of an activation. They are whole, so a float's stay as they are."""
    scale, zero_point = params or (1, 0)
    whole = full_range(dtype, zero_point)

    def quantized(real: float) -> int:
        steps = fixed_point.to_float32(real / scale)
        rounded = fixed_point.nearest(min(max(steps, -(2**17)), 2**17))
        return fixed_point.clamp(rounded + zero_point, whole.low, whole.high)

    return OutputRange(zero_point, quantized(low), quantized(high))


def fused_range(node: Node, params: QuantParams | None) -> OutputRange:
    """Return the output range that a layer's fused activation sets."""
    code = node.integer("fused_activation_function")
    require(0 <= code < len(_FUSED), "with a fused activation that is not a ReLU")
    return quantized_range(node.output().dtype, params, *_FUSED[code])


def dense_window(
    source: Tensor, result: Tensor, weights: Tensor, limits: OutputRange
) -> KernelWindow:
    """Return the window of one tap that a dense layer is, and check its output's size."""
    units, depth = weights.dims
    rows = source.size // depth
    require(rows * depth == source.size and rows * units == result.size)
    return KernelWindow(1, 1, rows, depth, 1, rows, units, limits)


def slide(node: Node, size: int, extent: int, stride: int) -> tuple[int, int]:
    """Return the number of a window's positions along one axis, and the padding before them."""
    count = -(-(size if node.integer("padding") == _SAME else size - extent + 1) // stride)
    return count, max((count - 1) * stride + extent - size, 0) // 2


def read_window(node: Node, rows: int, columns: int, limits: OutputRange) -> KernelWindow:
    """Return a convolution's or a pool's window, and check its output's shape."""
    before, after = node.input(0).dims, node.output().dims
    require(len(before) == len(after) == 4 and before[0] == after[0])
    strides = node.integer("stride_h"), node.integer("stride_w")
    dilations = node.integer("dilation_h_factor", 1), node.integer("dilation_w_factor", 1)
    require(min(*strides, *dilations, rows, columns) > 0, "with an empty window or no stride")
    padding = []
    for axis, taps, stride, dilation in zip(
        (1, 2), (rows, columns), strides, dilations, strict=True
    ):
        count, margin = slide(node, before[axis], (taps - 1) * dilation + 1, stride)
        require(after[axis] == count)
        padding.append(margin)
    (n, height, width, depth), (_, out_height, out_width, out_depth) = before, after
    shape = n, height, width, depth, out_height, out_width, out_depth
    return KernelWindow(*shape, limits, rows, columns, *strides, *dilations, padding[0], padding[1])


def element_strides(dims: Sequence[int]) -> list[int]:
    """Return the stride of each axis, in elements."""
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def merge_loops(axes: Iterable[StridedLoop]) -> list[StridedLoop]:
    """Drop the loops of one trip, and join neighbours that walk contiguous memory."""
    found: list[StridedLoop] = []
    for axis in (loop for loop in axes if loop.size != 1):
        if found and found[-1][1:] == (axis.size * axis.step, axis.size * axis.other_step):
            axis = axis._replace(size=axis.size * found.pop().size)
        found.append(axis)
    return found


def pad_loops(axes: Sequence[StridedLoop], depth: int) -> tuple[tuple[int, ...], ...]:
    """Return the sizes and both strides, padded for a kernel with `depth` nested loops."""
    require(len(axes) <= depth, "over too many separate axes")
    return tuple(zip(*[StridedLoop(1, 0, 0)] * (depth - len(axes)), *axes, strict=True))
