"""A layer's constants, and the streams in which Helium's int8 kernels read them."""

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
POINTER_BYTES = 4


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


class FilterBlocks(NamedTuple):
    """Constants by block and then by channel. Idle channels and taps pad the last block."""

    weights: base.Array
    biases: base.Array
    factors: base.Array


class PackedLayer(NamedTuple):
    """What a packed kernel needs to run a layer."""

    #: The end of the kernel's name.
    kernel: str
    stream: base.Array
    scratch_bytes: int
    routine: base.Routine | None = None


def patch_bytes(window: KernelWindow) -> int:
    """Return the scratch in which a window's taps are gathered."""
    return window.taps + base.OVERREAD_BYTES if window.rows * window.columns > 1 else 0


def tap_table_bytes(window: KernelWindow, channels: int) -> int:
    """Return the scratch of a depthwise layer's pointers, and of the padding of some channels."""
    return POINTER_BYTES * window.taps + channels + base.OVERREAD_BYTES


def pack_for_helium(filters: Filters) -> PackedLayer:
    """Return the kernel and the stream of a plain or a depthwise layer."""
    window = filters.window
    if window.is_depthwise:
        stream = _helium_depthwise_stream(filters)
        return PackedLayer("depthwise", stream, tap_table_bytes(window, window.depth))
    return PackedLayer("convolve", _helium_stream(filters), patch_bytes(window))


def _helium_stream(filters: Filters) -> base.Array:
    """Pack for `mprof_helium_convolve`."""
    weights, biases, factors = in_blocks(filters, 4, 16)
    vectors = weights.reshape(len(weights), 4, -1, 16).transpose(0, 2, 1, 3)
    return join_blocks(as_words(vectors, "i1"), biases, factors.transpose(0, 2, 1))


def _helium_depthwise_stream(filters: Filters) -> base.Array:
    """Pack for `mprof_helium_depthwise`."""
    weights, biases, factors = in_blocks(filters, 8, 1)
    table = np.dstack([biases, factors]).transpose(0, 2, 1)
    return join_blocks(
        as_words(weights.transpose(0, 2, 1), "i1"), table[..., 0::2], table[..., 1::2]
    )


def in_blocks(filters: Filters, channels: int, taps: int) -> FilterBlocks:
    """Split the constants into blocks. The input's zero point is folded into the biases."""
    units, length = filters.stored_weights.shape
    padding = (0, -units % channels), (0, -length % taps)
    weights = np.pad(filters.stored_weights.astype(np.int32), padding)
    biases = np.pad(filters.biases, (0, len(weights) - units))
    biases -= filters.window.input_zero * weights.sum(1, np.int64)
    factors = np.array([*filters.factors, *[IDLE] * (len(weights) - units)], np.int64)
    return FilterBlocks(
        weights.reshape(-1, channels, weights.shape[1]),
        biases.reshape(-1, channels),
        factors.reshape(-1, channels, 2),
    )


def as_words(blocks: base.Array, dtype: str) -> base.Array:
    """Return the 32-bit words of each block, whose numbers are stored as `dtype`."""
    return np.frombuffer(blocks.astype(dtype).tobytes(), "<i4").reshape(len(blocks), -1)


def join_blocks(*parts: base.Array) -> base.Array:
    """Put each block's parts end to end."""
    return np.hstack([part.reshape(len(part), -1).astype(np.int32) for part in parts])
