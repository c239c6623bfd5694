"""Lay a layer's constants out as the tuned kernels read them. Their headers give each order."""

from typing import NamedTuple

import numpy as np

from profiler_cli.codegen.calls import Array
from profiler_cli.codegen.filters import IDLE, Filters


class _Blocks(NamedTuple):
    """Constants by block and then by channel, with idle channels and taps to fill the last."""

    weights: Array
    biases: Array
    factors: Array


def can_fuse(filters: Filters) -> bool:
    """Tell whether each pair of channels fits 16-bit numbers, and the second's sum 24 bits."""
    weights = _blocks(filters, 2, 1).weights
    largest_sum = 128 * np.abs(weights[:, 1]).sum(-1).max()
    return bool(largest_sum < 2**23 and (256 * weights[:, 1] + weights[:, 0]).min() >= -(2**15))


def dsp_stream(filters: Filters, channels: int, is_fused: bool) -> Array:
    """Pack for `mprof_dsp_convolve`, with two channels a block, or `mprof_dsp_dense`, with four."""
    weights, biases, factors = _blocks(filters, channels, 4)
    first, second = weights[:, 0::2], weights[:, 1::2]
    halves = 256 * second + (first if is_fused else first & 255)
    # SXTB16 takes the taps 0 and 2 out of a word of four, and then 1 and 3.
    by_quad = halves.reshape(len(weights), channels // 2, -1, 2, 2).transpose(0, 2, 4, 1, 3)
    before, after = (biases[:, 0::2], biases[:, 1::2]) if is_fused else (biases, biases[:, :0])
    return _joined(before, _words(by_quad, "<i2"), after, _prepared(filters, factors))


def dsp_depthwise_stream(filters: Filters) -> Array:
    """Pack for `mprof_dsp_depthwise`."""
    weights, biases, factors = _blocks(filters, 4, 1)
    paired = weights.shape[2] // 2 * 2
    pairs = weights[:, :, :paired].reshape(len(weights), 4, paired // 2, 2).transpose(0, 2, 1, 3)
    last = weights[:, [0, 2, 1, 3], paired:]
    return _joined(biases, _words(pairs, "<i2"), _words(last, "<i2"), _prepared(filters, factors))


def helium_stream(filters: Filters) -> Array:
    """Pack for `mprof_helium_convolve`."""
    weights, biases, factors = _blocks(filters, 4, 16)
    vectors = weights.reshape(len(weights), 4, -1, 16).transpose(0, 2, 1, 3)
    return _joined(_words(vectors, "i1"), biases, factors.transpose(0, 2, 1))


def helium_depthwise_stream(filters: Filters) -> Array:
    """Pack for `mprof_helium_depthwise`."""
    weights, biases, factors = _blocks(filters, 8, 1)
    table = np.dstack([biases, factors]).transpose(0, 2, 1)
    return _joined(_words(weights.transpose(0, 2, 1), "i1"), table[..., 0::2], table[..., 1::2])


def _blocks(filters: Filters, channels: int, taps: int) -> _Blocks:
    """The biases take in the input's zero point, so that the kernels multiply plain bytes."""
    units, length = filters.weights.shape
    weights = np.pad(
        filters.weights.astype(np.int32), ((0, -units % channels), (0, -length % taps))
    )
    biases = np.pad(filters.biases, (0, len(weights) - units))
    biases -= filters.window.input_zero * weights.sum(1, np.int64)
    factors = np.array([*filters.factors, *[IDLE] * (len(weights) - units)], np.int64)
    return _Blocks(
        weights.reshape(-1, channels, weights.shape[1]),
        biases.reshape(-1, channels),
        factors.reshape(-1, channels, 2),
    )


def _prepared(filters: Filters, factors: Array) -> Array:
    """Put factors as `mprof_dsp_finish` takes them."""
    if filters.window.range.form == "MPROF_ANY":
        return factors
    return np.dstack([2 * factors[..., 0] - 2**32, -factors[..., 1] - 1])


def _words(blocks: Array, dtype: str) -> Array:
    return np.frombuffer(blocks.astype(dtype).tobytes(), "<i4").reshape(len(blocks), -1)


def _joined(*parts: Array) -> Array:
    return np.hstack([part.reshape(len(part), -1).astype(np.int32) for part in parts])
