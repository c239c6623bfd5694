"""The parts of a kernel's shape that several operators have: windows, limits and axes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from profiler_cli.devices.mcu.codegen.base import QuantParams, Value, require
from profiler_cli.devices.mcu.codegen.fixed_point import (
    QuantizedMultiplier,
    clamp,
    nearest,
    to_float32,
)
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
    form: str = "MPROF_ANY"

    def given(self, factors: Iterable[QuantizedMultiplier]) -> "OutputRange":
        """Return it with the shortest form of rounding that is exact for these factors."""
        if not all(each.shift < 0 and each.multiplier >= 2**30 for each in factors):
            return self
        if (self.low, self.high) == (-128, 127):
            return self._replace(form="MPROF_SATURATES" if self.zero == -128 else "MPROF_SHRINKS")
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

    @property
    def pixels(self) -> int:
        """The places that it slides to."""
        return self.batches * self.out_height * self.out_width

    @property
    def fields(self) -> dict[str, Value]:
        """It as a call's shape."""
        return self._asdict()


class StridedLoop(NamedTuple):
    """A loop, and how far it moves through each of two tensors."""

    size: int
    step: int
    other_step: int


def quantized_range(scale: QuantParams, low: float, high: float) -> OutputRange:
    """Quantize the limits of an activation."""

    def quantized(real: float) -> int:
        steps = nearest(min(max(to_float32(real / scale.step), -512), 512))
        return clamp(steps + scale.zero, -128, 127)

    return OutputRange(scale.zero, quantized(low), quantized(high))


def fused_range(node: Node, scale: QuantParams) -> OutputRange:
    """Return the limits that a layer's own activation sets."""
    code = node.integer("fused_activation_function")
    require(0 <= code < len(ACTIVATIONS), "with a fused activation that is not a ReLU")
    return quantized_range(scale, *list(ACTIVATIONS.values())[code])


def read_window(node: Node, rows: int, columns: int, limits: OutputRange) -> KernelWindow:
    """Return a convolution's or a pool's window, and check its output's shape."""
    before, after = node.input(0).dims, node.output().dims
    require(len(before) == len(after) == 4 and before[0] == after[0])
    strides = node.integer("stride_h"), node.integer("stride_w")
    dilations = node.integer("dilation_h_factor", 1), node.integer("dilation_w_factor", 1)
    require(min(*strides, *dilations, rows, columns) > 0, "with an empty window or no stride")
    down, across = sliding_windows(node)
    for each in (down, across):
        size = before[each.axis]
        starts = size if node.integer("padding") == _SAME else size - each.extent + 1
        require(after[each.axis] == -(-starts // each.stride))
    (n, height, width, depth), (_, out_height, out_width, out_depth) = before, after
    shape = n, height, width, depth, out_height, out_width, out_depth
    return KernelWindow(
        *shape, limits, rows, columns, *strides, *dilations, down.before, across.before
    )


def element_strides(dims: Sequence[int]) -> list[int]:
    """Return the elements between neighbours along each axis."""
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def merge_loops(axes: Iterable[StridedLoop]) -> list[StridedLoop]:
    """Drop the loops of one trip, and join those that follow on from each other."""
    found: list[StridedLoop] = []
    for axis in (each for each in axes if each.size != 1):
        if found and found[-1][1:] == (axis.size * axis.step, axis.size * axis.other_step):
            axis = axis._replace(size=axis.size * found.pop().size)
        found.append(axis)
    return found


def pad_loops(axes: Sequence[StridedLoop], depth: int) -> tuple[tuple[int, ...], ...]:
    """Return the sizes and both steps, for a kernel with a fixed number of loops."""
    require(len(axes) <= depth, "over too many separate axes")
    return tuple(zip(*[StridedLoop(1, 0, 0)] * (depth - len(axes)), *axes, strict=True))
