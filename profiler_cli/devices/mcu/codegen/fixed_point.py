"""TFLite's fixed-point arithmetic, for the values that are computed at build time.

Each function rounds where TFLite Micro does, so that the tables made with them are bit-exact.
"""

import math
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen.base import require

#: The largest value in Q0.31, which stands for 1.
ONE = 2**31 - 1


class QuantizedMultiplier(NamedTuple):
    """The number `multiplier * 2**(shift - 31)`."""

    multiplier: int
    shift: int

    def times(self, value: int) -> int:
        """Scale an integer."""
        scaled = fixed_multiply(value << max(self.shift, 0), self.multiplier)
        return shift_right(scaled, max(-self.shift, 0))


def quantize_multiplier(real: float) -> QuantizedMultiplier:
    """Return the nearest multiplier, which is 0 for a number too small to have any effect."""
    require(0 <= real < 2**30.5, "with scales that are too far apart")
    fraction, shift = math.frexp(real)
    multiplier = nearest(fraction * 2**31)
    if multiplier > ONE:
        multiplier, shift = multiplier // 2, shift + 1
    return QuantizedMultiplier(multiplier, shift) if shift >= -31 else QuantizedMultiplier(0, 0)


def to_float32(real: float) -> float:
    """Round to float32. After one product or quotient, that gives what float32 arithmetic does."""
    with np.errstate(over="ignore"):
        return float(np.float32(real))


def nearest(real: float) -> int:
    """Round, with halves away from zero."""
    return int(math.copysign(math.floor(abs(real) + 0.5), real))


def clamp(value: int, low: int, high: int) -> int:
    """Limit a value to a range."""
    return min(max(value, low), high)


def fixed_multiply(a: int, b: int, bits: int = 31) -> int:
    """Multiply two fixed-point numbers with `bits` fractional bits, rounding halves up."""
    return min((a * b + (1 << bits - 1)) >> bits, (1 << bits) - 1)


def shift_right(value: int, bits: int) -> int:
    """Divide by a power of two, with halves rounded away from zero."""
    return (value + (1 << bits - 1) - (value < 0)) >> bits if bits else value


def exp_negative(distance: int, integer_bits: int) -> int:
    """Return exp(-distance) in Q0.31, for a distance with `integer_bits` integer bits."""
    if distance == 0:
        return ONE
    # The part within a quarter comes from a Taylor series about -1/8, and each higher bit from
    # a constant.
    quarters, rest = divmod(distance - 1, 1 << 29 - integer_bits)
    x = (1 << 28) - (rest + 1 << integer_bits)
    square = fixed_multiply(x, x)
    higher = shift_right(fixed_multiply(square, square), 2) + fixed_multiply(square, x)
    series = x + shift_right(fixed_multiply(higher, _fraction(1 / 3)) + square, 1)
    centre = _fraction(math.exp(-1 / 8))
    result = centre + fixed_multiply(centre, series)
    for bit in range(quarters.bit_length()):
        if quarters >> bit & 1:
            result = fixed_multiply(result, _fraction(math.exp(-(2**bit) / 4)))
    return result


def two_over_one_plus(fraction: int) -> int:
    """Return 2 / (1 + x) in Q2.29, as `mprof_reciprocal` computes it."""
    half = (fraction + 2**31) // 2
    guess = _fraction(12 / 17) + fixed_multiply(half, _fraction(-8 / 17))
    for _ in range(3):
        guess += 4 * fixed_multiply(guess, (1 << 29) - fixed_multiply(half, guess))
    return guess


def inverse_root(value: int) -> QuantizedMultiplier:
    """Return 1 / sqrt(value) for a value under 2^29, as `mprof_inverse_root` computes it."""
    if value <= 1:
        return QuantizedMultiplier(ONE, 0)
    pairs = (29 - value.bit_length()) // 2
    half, x = shift_right(value << 2 * pairs >> 1, 1), 1 << 28
    for _ in range(5):
        cube = min(fixed_multiply(fixed_multiply(x, x), x) << 6, ONE)
        x = min(fixed_multiply(3 << 27, x) - fixed_multiply(half, cube) << 3, ONE)
    shift = pairs - 11
    return QuantizedMultiplier(
        fixed_multiply(x, _fraction(math.sqrt(0.5))) << max(shift, 0), min(shift, 0)
    )


def _fraction(real: float) -> int:
    return nearest(real * 2**31)
