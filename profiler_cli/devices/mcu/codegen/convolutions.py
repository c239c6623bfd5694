"""Lower convolutions and dense layers: choose the kernel, and pack the weights for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from profiler_cli.analysis.memory.lifetimes import aligned
from profiler_cli.devices.mcu.codegen import base, fixed_point
from profiler_cli.devices.mcu.codegen.fixed_point import QuantizedMultiplier, quantize_multiplier
from profiler_cli.devices.mcu.codegen.geometry import KernelWindow, fused_range, read_window
from profiler_cli.graph.ir.model import Node

#: A multiplier that suits every rounding mode, for a channel whose sum is always 0.
IDLE = QuantizedMultiplier(2**30, -1)
_PORTABLE = base.CFunction("mprof_convolve", "mprof_convolve.h", "mprof_window")
_HEADERS = {"dsp": "mprof_dsp_convolve.h", "helium": "mprof_helium.h"}
_POINTER_BYTES = 4
#: Roughly the instructions for each output, beside its products.
_FINISH_WORK = 10
#: Fusing saves one instruction per 12 products, and costs one per output.
_MIN_FUSED_TAPS = 13


@dataclass(frozen=True, slots=True)
class Filters:
    """The geometry and constants of a layer, seen as a grouped convolution."""

    window: KernelWindow
    #: A row for each output channel, of its taps by row, column and input channel.
    weights: base.Array
    biases: base.Array
    factors: Sequence[QuantizedMultiplier]


def read_filters(node: Node, stored: base.StoredTensors) -> Filters:
    """Gather a layer's geometry and constants."""
    source, kernel, result = node.input(0), node.input(1), node.output()
    base.require(kernel.dtype == "int8", f"with {kernel.dtype} weights", kernel)
    before, after = stored.quant_params(source), stored.quant_params(result)
    weights, limits = stored.values(kernel), fused_range(node, after)
    is_depthwise = node.op == "DEPTHWISE_CONV_2D"
    scales = [before.scale * s for s in stored.channel_scales(kernel, 3 if is_depthwise else 0)]
    if node.op == "FULLY_CONNECTED":
        base.require(not node.integer("weights_format"), "with shuffled weights")
        units, depth = weights.shape
        rows = source.size // depth
        base.require(rows * depth == source.size and rows * units == result.size)
        window = KernelWindow(1, 1, rows, depth, 1, rows, units, limits)
        # Only here does TFLite multiply the scales in single precision.
        scales = [fixed_point.to_float32(scales[0])] if len(scales) == 1 else scales
    else:
        weights = weights.transpose(3, 1, 2, 0) if is_depthwise else weights
        units, rows, columns, depth = weights.shape
        window = read_window(node, rows, columns, limits)
        groups = window.depth // depth
        base.require(units == window.out_depth and groups * depth == window.depth)
        base.require(units % groups == 0 and (depth == 1 or not is_depthwise))
        window = window._replace(groups=groups)

    biases = np.zeros(units, np.int64)
    if node.has_input(2) and (bias := node.input(2)).size:
        base.require(bias.dtype == "int32", f"with a bias of {bias.dtype}", bias)
        biases += stored.values(bias).reshape(units)
    factors = [quantize_multiplier(s / after.scale) for s in scales] * (units // len(scales))
    # A pruned channel can have a scale so small that its factor is 0.
    is_live = np.array([factor.multiplier > 0 for factor in factors])
    factors = [factor if factor.multiplier else IDLE for factor in factors]
    window = window._replace(input_zero=before.zero_point, range=limits.with_rounding(factors))
    return Filters(window, weights.reshape(units, -1) * is_live[:, None], biases * is_live, factors)


class _Blocks(NamedTuple):
    """Constants by block and then by channel. Idle channels and taps pad the last block."""

    weights: base.Array
    biases: base.Array
    factors: base.Array


def can_fuse(filters: Filters) -> bool:
    """Tell whether each pair of channels fits 16-bit numbers, and the second's sum 24 bits."""
    weights = _blocks(filters, 2, 1).weights
    largest_sum = 128 * np.abs(weights[:, 1]).sum(-1).max()
    return bool(largest_sum < 2**23 and (256 * weights[:, 1] + weights[:, 0]).min() >= -(2**15))


def dsp_stream(filters: Filters, channels: int, is_fused: bool) -> base.Array:
    """Pack for `mprof_dsp_convolve`, with two channels a block, or `mprof_dsp_dense`, with four."""
    weights, biases, factors = _blocks(filters, channels, 4)
    first, second = weights[:, 0::2], weights[:, 1::2]
    halves = 256 * second + (first if is_fused else first & 255)
    # SXTB16 takes the taps 0 and 2 out of a word of four, and then 1 and 3.
    by_quad = halves.reshape(len(weights), channels // 2, -1, 2, 2).transpose(0, 2, 4, 1, 3)
    before, after = (biases[:, 0::2], biases[:, 1::2]) if is_fused else (biases, biases[:, :0])
    return _join(before, _words(by_quad, "<i2"), after, _dsp_factors(filters, factors))


def dsp_depthwise_stream(filters: Filters) -> base.Array:
    """Pack for `mprof_dsp_depthwise`."""
    weights, biases, factors = _blocks(filters, 4, 1)
    paired = weights.shape[2] // 2 * 2
    pairs = weights[:, :, :paired].reshape(len(weights), 4, paired // 2, 2).transpose(0, 2, 1, 3)
    last = weights[:, [0, 2, 1, 3], paired:]
    return _join(biases, _words(pairs, "<i2"), _words(last, "<i2"), _dsp_factors(filters, factors))


def helium_stream(filters: Filters) -> base.Array:
    """Pack for `mprof_helium_convolve`."""
    weights, biases, factors = _blocks(filters, 4, 16)
    vectors = weights.reshape(len(weights), 4, -1, 16).transpose(0, 2, 1, 3)
    return _join(_words(vectors, "i1"), biases, factors.transpose(0, 2, 1))


def helium_depthwise_stream(filters: Filters) -> base.Array:
    """Pack for `mprof_helium_depthwise`."""
    weights, biases, factors = _blocks(filters, 8, 1)
    table = np.dstack([biases, factors]).transpose(0, 2, 1)
    return _join(_words(weights.transpose(0, 2, 1), "i1"), table[..., 0::2], table[..., 1::2])


def _blocks(filters: Filters, channels: int, taps: int) -> _Blocks:
    """Split the constants into blocks. The input's zero point is folded into the biases."""
    units, length = filters.weights.shape
    padding = (0, -units % channels), (0, -length % taps)
    weights = np.pad(filters.weights.astype(np.int32), padding)
    biases = np.pad(filters.biases, (0, len(weights) - units))
    biases -= filters.window.input_zero * weights.sum(1, np.int64)
    factors = np.array([*filters.factors, *[IDLE] * (len(weights) - units)], np.int64)
    return _Blocks(
        weights.reshape(-1, channels, weights.shape[1]),
        biases.reshape(-1, channels),
        factors.reshape(-1, channels, 2),
    )


def _dsp_factors(filters: Filters, factors: base.Array) -> base.Array:
    """Encode the multipliers as `mprof_dsp_finish` takes them."""
    if filters.window.range.rounding == "MPROF_ANY":
        return factors
    return np.dstack([2 * factors[..., 0] - 2**32, -factors[..., 1] - 1])


def _words(blocks: base.Array, dtype: str) -> base.Array:
    return np.frombuffer(blocks.astype(dtype).tobytes(), "<i4").reshape(len(blocks), -1)


def _join(*parts: base.Array) -> base.Array:
    return np.hstack([part.reshape(len(part), -1).astype(np.int32) for part in parts])


class _TunedKernel(NamedTuple):
    name: str
    stream: base.Array
    scratch_bytes: int


def convolve(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower a layer. One that is neither ungrouped nor depthwise gets the portable kernel."""
    filters = read_filters(node, stored)
    window, weights = filters.window, filters.weights
    work = node.output().size * (weights.shape[1] + _FINISH_WORK)
    is_depthwise = window.groups == window.depth == window.out_depth > 1
    if kernels == "portable" or not (is_depthwise or window.groups == 1):
        table = np.column_stack([filters.biases, filters.factors]).astype(np.int32)
        constants = {"weights": weights, "table": table}
        return [base.unary_call(node, _PORTABLE, window.fields, work=work, **constants)]
    tuned = _depthwise(filters, kernels) if is_depthwise else _full(filters, kernels)
    kernel = base.CFunction(f"mprof_{kernels}_{tuned.name}", _HEADERS[kernels], "mprof_window")
    buffers = {"weights": tuned.stream, "scratch_bytes": tuned.scratch_bytes}
    return [base.unary_call(node, kernel, window.fields, work=work, overreads=True, **buffers)]


def _depthwise(filters: Filters, kernels: str) -> _TunedKernel:
    pack = dsp_depthwise_stream if kernels == "dsp" else helium_depthwise_stream
    channels, taps = filters.weights.shape
    scratch_bytes = _POINTER_BYTES * taps + channels + base.OVERREAD_BYTES
    return _TunedKernel("depthwise", pack(filters), scratch_bytes)


def _full(filters: Filters, kernels: str) -> _TunedKernel:
    window, taps = filters.window, filters.weights.shape[1]
    patch_bytes = taps + base.OVERREAD_BYTES if window.rows * window.columns > 1 else 0
    if kernels == "helium":
        return _TunedKernel("convolve", helium_stream(filters), patch_bytes)
    is_fused = taps >= _MIN_FUSED_TAPS and can_fuse(filters)
    suffix = "_fused" if is_fused else ""
    if window.pixels < 3:
        return _TunedKernel(f"dense{suffix}", dsp_stream(filters, 4, is_fused), patch_bytes)
    scratch_bytes = 3 * 2 * aligned(taps, 4) + patch_bytes
    return _TunedKernel(f"convolve{suffix}", dsp_stream(filters, 2, is_fused), scratch_bytes)
