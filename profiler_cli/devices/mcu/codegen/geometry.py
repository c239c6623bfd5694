"""The parts of a kernel's shape that several operators share: windows, ranges and loops."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from profiler_cli.devices.mcu.codegen import fixed_point
from profiler_cli.devices.mcu.codegen.base import QuantParams, Value, require
from profiler_cli.devices.mcu.codegen.fixed_point import QuantizedMultiplier
from profiler_cli.graph.ir.model import Node
from profiler_cli.graph.rewrite.windows import sliding_windows

#: The real limits of each fused activation, in the order of the schema's numbers.
ACTIVATIONS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
}
_SAME = 0


class OutputRange(NamedTuple):
    """An output's zero point and limits, as `mprof_range` has them."""

    zero: int
    low: int
    high: int
    rounding: str = "MPROF_ANY"

    def with_rounding(self, factors: Iterable[QuantizedMultiplier]) -> "OutputRange":
        """Return this range with the cheapest rounding mode that is exact for these multipliers."""
        if not all(f.shift < 0 and f.multiplier >= 2**30 for f in factors):
            return self
        if (self.low, self.high) == (-128, 127):
            rounding = "MPROF_SATURATES" if self.zero == -128 else "MPROF_SHRINKS"
            return self._replace(rounding=rounding)
        return self._replace(rounding="MPROF_RECTIFIES") if self.low == self.zero else self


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


def quantized_range(params: QuantParams, low: float, high: float) -> OutputRange:
    """Quantize the real limits of an activation."""

    def quantized(real: float) -> int:
        steps = fixed_point.to_float32(real / params.scale)
        rounded = fixed_point.nearest(min(max(steps, -512), 512))
        return fixed_point.clamp(rounded + params.zero_point, -128, 127)

    return OutputRange(params.zero_point, quantized(low), quantized(high))


def fused_range(node: Node, params: QuantParams) -> OutputRange:
    """Return the output range that a layer's fused activation sets."""
    code = node.integer("fused_activation_function")
    require(0 <= code < len(ACTIVATIONS), "with a fused activation that is not a ReLU")
    return quantized_range(params, *list(ACTIVATIONS.values())[code])


def read_window(node: Node, rows: int, columns: int, limits: OutputRange) -> KernelWindow:
    """Return a convolution's or a pool's window, and check its output's shape."""
    before, after = node.input(0).dims, node.output().dims
    require(len(before) == len(after) == 4 and before[0] == after[0])
    strides = node.integer("stride_h"), node.integer("stride_w")
    dilations = node.integer("dilation_h_factor", 1), node.integer("dilation_w_factor", 1)
    require(min(*strides, *dilations, rows, columns) > 0, "with an empty window or no stride")
    down, across = sliding_windows(node)
    for window in (down, across):
        size = before[window.axis]
        starts = size if node.integer("padding") == _SAME else size - window.extent + 1
        require(after[window.axis] == -(-starts // window.stride))
    (n, height, width, depth), (_, out_height, out_width, out_depth) = before, after
    shape = n, height, width, depth, out_height, out_width, out_depth
    padding = down.before, across.before
    return KernelWindow(*shape, limits, rows, columns, *strides, *dilations, *padding)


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
