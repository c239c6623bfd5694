"""Convolutions, depthwise convolutions and dense layers, all read as one kind of layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from profiler_cli.codegen.calls import Array, require
from profiler_cli.codegen.contents import Contents
from profiler_cli.codegen.fixed_point import Factor, factor_of, single
from profiler_cli.codegen.geometry import Window, fused_range, window_of
from profiler_cli.graph.model import Node

#: A factor that suits every form of rounding, for a channel whose sum is always 0.
IDLE = Factor(2**30, -1)


@dataclass(frozen=True, slots=True)
class Filters:
    """A grouped convolution."""

    window: Window
    #: A row for each output channel, of its taps by row, column and input channel.
    weights: Array
    biases: Array
    factors: Sequence[Factor]


def read_filters(node: Node, contents: Contents) -> Filters:
    """Gather a layer's geometry and constants."""
    source, kernel, result = node.input(0), node.input(1), node.output()
    require(kernel.dtype == "int8", f"with {kernel.dtype} weights")
    before, after = contents.scale(source), contents.scale(result)
    weights, limits = contents.values(kernel), fused_range(node, after)
    is_depthwise = node.op == "DEPTHWISE_CONV_2D"
    steps = [before.step * step for step in contents.channel_steps(kernel, 3 * is_depthwise)]
    if node.op == "FULLY_CONNECTED":
        require(not node.integer("weights_format"), "with shuffled weights")
        units, depth = weights.shape
        rows = source.size // depth
        require(rows * depth == source.size and rows * units == result.size)
        window = Window(1, 1, rows, depth, 1, rows, units, limits)
        # Here alone TFLite takes the product of the scales in single precision.
        steps = [single(steps[0])] if len(steps) == 1 else steps
    else:
        weights = weights.transpose(3, 1, 2, 0) if is_depthwise else weights
        units, rows, columns, depth = weights.shape
        window = window_of(node, rows, columns, limits)
        groups = window.depth // depth
        require(units == window.out_depth and groups * depth == window.depth)
        require(units % groups == 0 and (depth == 1 or not is_depthwise))
        window = window._replace(groups=groups)

    biases = np.zeros(units, np.int64)
    if node.has_input(2) and node.input(2).size:
        require(node.input(2).dtype == "int32", f"with a bias of {node.input(2).dtype}")
        biases += contents.values(node.input(2)).reshape(units)
    factors = [factor_of(step / after.step) for step in steps] * (units // len(steps))
    # A pruned channel can have a scale so small that its factor is 0.
    is_live = np.array([factor.multiplier > 0 for factor in factors])
    factors = [factor if factor.multiplier else IDLE for factor in factors]
    window = window._replace(input_zero=before.zero, range=limits.given(factors))
    return Filters(window, weights.reshape(units, -1) * is_live[:, None], biases * is_live, factors)
