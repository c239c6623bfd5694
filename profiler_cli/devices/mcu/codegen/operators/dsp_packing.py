"""Lay an int8 layer out for the DSP extension, as runners/kernels/mprof_dsp_products.h reads it."""

from typing import NamedTuple

import numpy as np

from profiler_cli.analysis.memory.lifetimes import aligned
from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.operators.geometry import KernelWindow
from profiler_cli.devices.mcu.codegen.operators.weight_packing import (
    POINTER_BYTES,
    Filters,
    PackedLayer,
    as_words,
    in_blocks,
    join_blocks,
    patch_bytes,
    tap_table_bytes,
)

# The bits of a control word.
_IS_PARTIAL, _IS_LAST, _SHIFTS_RIGHT = 1 << 13, 1 << 14, 1 << 15
_SUMS_FORM = 3
#: A store's offset has 12 bits, and must reach the third pixel.
_MAX_CHANNELS_BY_THREES = 2047
#: With so many quads of taps unrolled, a layer's loops fit in an instruction cache of 1 KiB.
_MAX_QUADS = 6
#: As in mprof_dsp_convolve.h.
_BLOCK_WORDS, BLOCK_MIN_PIXELS = 240, 3


class Unrolling(NamedTuple):
    """Quads of taps as `head` on their own, and then `trips` of a loop over `unrolled`."""

    head: int
    trips: int
    unrolled: int


def pack_for_dsp(filters: Filters) -> PackedLayer:
    """Return the kernel, the stream and the routine of a plain or a depthwise layer."""
    window = filters.window
    if window.is_depthwise:
        return _depthwise(filters)
    is_fused, quads = _can_fuse(filters), aligned(window.taps, 4) // 4
    if window.pixels >= 3 and window.out_depth <= _MAX_CHANNELS_BY_THREES:
        name, macro, pairs = "convolve", "MPROF_DSP_THREE_BY_TWO", 1
        unrolling, scratch_bytes = _unrolling(quads, min_head=1), _widening_bytes(window, quads)
    else:
        name, macro, pairs = "dense", "MPROF_DSP_ONE_BY_SIX", 3
        unrolling, scratch_bytes = _unrolling(quads, min_head=0), patch_bytes(window)
    arguments = window.out_depth, *unrolling, int(is_fused), _form(filters)
    routine = base.Routine(macro, arguments)
    return PackedLayer(name, _stream(filters, pairs, is_fused), scratch_bytes, routine)


def pack_sums_for_dsp(filters: Filters) -> PackedLayer:
    """Pack a dense layer's weights alone, for a routine that gives its sums."""
    units, quads = filters.window.out_depth, aligned(filters.window.taps, 4) // 4
    is_fused, zeros = _can_fuse(filters), np.zeros(aligned(units, 2) // 2, np.int32)
    controls = zeros.copy()
    controls[units // 6 * 3 - 1] = _IS_LAST
    stream = _interleaved(
        3, zeros, _weight_words(in_blocks(filters, 2, 4).weights, is_fused), controls
    )
    arguments = units, *_unrolling(quads, min_head=0), int(is_fused), _SUMS_FORM
    routine = base.Routine("MPROF_DSP_ONE_BY_SIX", arguments)
    return PackedLayer("summed", stream, 4 * aligned(units, 2), routine)


def _widening_bytes(window: KernelWindow, quads: int) -> int:
    """Return the scratch of `mprof_dsp_convolve`."""
    positions = window.rows * window.columns
    if positions == 1:
        return 24 * quads + 3 * POINTER_BYTES
    if window.depth % 4:
        return (24 + 3 * 4) * quads + 3 * POINTER_BYTES + base.OVERREAD_BYTES
    return 24 * quads + 3 * POINTER_BYTES * positions + window.depth


def _can_fuse(filters: Filters) -> bool:
    """Tell whether each pair of channels fits 16-bit numbers, and the second's sum 24 bits."""
    weights = in_blocks(filters, 2, 1).weights
    largest_sum = 128 * np.abs(weights[:, 1]).sum(-1).max()
    return bool(largest_sum < 2**23 and (256 * weights[:, 1] + weights[:, 0]).min() >= -(2**15))


def _unrolling(quads: int, min_head: int) -> Unrolling:
    """Choose the fewest trips of a loop, and then the least code."""
    if quads <= _MAX_QUADS:
        return Unrolling(quads, 0, 0)
    splits = ((divmod(quads - min_head, size), size) for size in range(1, _MAX_QUADS + 1))
    choices = (Unrolling(min_head + rest, trips, size) for (trips, rest), size in splits)
    small = (each for each in choices if each.head + each.unrolled <= _MAX_QUADS)
    return min(small, key=lambda each: (each.trips, each.head + each.unrolled))


def _form(filters: Filters) -> int:
    if any(factor.shift >= 0 for factor in filters.factors):
        return 0
    return 2 if filters.window.range.low >= filters.window.range.zero else 1


def _factor_words(filters: Filters, factors: base.Array) -> base.Array:
    """Return a multiplier and a control word for each channel of each block."""
    shifts, zero = factors[..., 1], filters.window.range.zero
    to_right = (-shifts - 1) | _SHIFTS_RIGHT | (2 * zero + 1) << 16
    controls = np.where(shifts < 0, to_right, shifts << 8 | zero << 16)
    return np.dstack([2 * factors[..., 0] - 2**32, controls])


def _stream(filters: Filters, pairs: int, is_fused: bool) -> base.Array:
    """Pack blocks of so many pairs of channels. The last block may have fewer."""
    weights, biases, factors = in_blocks(filters, 2, 4)
    words = _weight_words(weights, is_fused)
    factor_words = _factor_words(filters, factors)
    whole_blocks = len(words) if pairs == 1 else filters.window.out_depth // (2 * pairs)
    factor_words[whole_blocks * pairs - 1, 1, 1] |= _IS_LAST
    after = join_blocks(biases[:, 1] - (0 if is_fused else biases[:, 0]), factor_words)
    return _interleaved(pairs, biases[:, 0], words, after)


def _weight_words(weights: base.Array, is_fused: bool) -> base.Array:
    """Return the words of each pair of channels."""
    first, second = weights[:, 0], weights[:, 1]
    halves = 256 * second + (first if is_fused else first & 255)
    # SXTB16 takes the taps 0 and 2 out of a word of four, and then 1 and 3.
    return as_words(halves.reshape(len(halves), -1, 2, 2).transpose(0, 1, 3, 2), "<i2")


def _interleaved(
    pairs: int, before: base.Array, words: base.Array, after: base.Array
) -> base.Array:
    """Join blocks of so many pairs of channels, whose words of weights alternate."""
    blocks = (slice(start, start + pairs) for start in range(0, len(words), pairs))
    parts = (part.ravel() for n in blocks for part in (before[n], words[n].T, after[n]))
    return np.concatenate(list(parts)).astype(np.int32)


def depthwise_block_channels(taps: int) -> int:
    """Return how many channels of a depthwise layer have their constants in RAM at once."""
    return 4 * max(_BLOCK_WORDS // (12 + 2 * taps), 1)


def _depthwise(filters: Filters) -> PackedLayer:
    window, taps = filters.window, filters.window.taps
    base.require(taps < 2**16, "with a window of over 65,535 taps")
    weights, biases, factors = in_blocks(filters, 4, 1)
    odd = weights[:, [0, 2, 1, 3], : taps % 2]
    pairs = weights[:, :, taps % 2 :].reshape(len(weights), 4, taps // 2, 2).transpose(0, 2, 1, 3)
    fours = min(depthwise_block_channels(taps) // 4, len(weights))
    factor_words = _factor_words(filters, factors)
    factor_words[fours - 1 :: fours, 3, 1] |= _IS_LAST
    factor_words[-1, 3, 1] |= _IS_LAST | (_IS_PARTIAL if window.depth % 4 else 0)
    stream = join_blocks(biases, as_words(odd, "<i2"), as_words(pairs, "<i2"), factor_words)
    copy_bytes = stream[:fours].nbytes if window.pixels >= BLOCK_MIN_PIXELS else 0
    routine = base.Routine("MPROF_DSP_DEPTHWISE", (taps, window.depth % 4, _form(filters)))
    return PackedLayer(
        "depthwise", stream, copy_bytes + tap_table_bytes(window, 4 * fours), routine
    )
