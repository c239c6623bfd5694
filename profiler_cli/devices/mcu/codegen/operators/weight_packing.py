"""A layer's constants, and the streams in which the packed int8 kernels read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.fixed_point import QuantizedMultiplier
from profiler_cli.devices.mcu.codegen.operators.geometry import KernelWindow
from profiler_cli.graph.ir.model import Tensor

#: A multiplier that suits every rounding mode, for a channel whose sum is always 0.
IDLE = QuantizedMultiplier(2**30, -1)


@dataclass(frozen=True, slots=True)
class Filters:
    """The geometry and constants of a layer, seen as a grouped convolution."""

    window: KernelWindow
    #: A row for each output channel, of its taps by row, column and input channel. Or else the
    #: tensor that has them when the model runs.
    weights: base.Array | Tensor
    biases: base.Array
    #: What scales each channel's integer sum.
    factors: Sequence[QuantizedMultiplier] = ()
    #: The scale of each channel's weights, if only they are quantized.
    scales: base.Array | None = None
    #: How a sum is scaled, as mprof_convolve.h has it.
    rounding: Literal["twice", "once", "wide"] = "twice"
    #: Whether many layers use the weights with other factors, so that packing would copy them.
    is_shared: bool = False

    @property
    def stored_weights(self) -> base.Array:
        """The weights of a layer that does not compute them."""
        assert isinstance(self.weights, np.ndarray)
        return self.weights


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
    units, length = filters.stored_weights.shape
    padding = (0, -units % channels), (0, -length % taps)
    weights = np.pad(filters.stored_weights.astype(np.int32), padding)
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
    if filters.window.range.form == "MPROF_ANY":
        return factors
    return np.dstack([2 * factors[..., 0] - 2**32, -factors[..., 1] - 1])


def _words(blocks: base.Array, dtype: str) -> base.Array:
    return np.frombuffer(blocks.astype(dtype).tobytes(), "<i4").reshape(len(blocks), -1)


def _join(*parts: base.Array) -> base.Array:
    return np.hstack([part.reshape(len(part), -1).astype(np.int32) for part in parts])
