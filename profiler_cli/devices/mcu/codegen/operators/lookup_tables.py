"""The tables that stand for functions of one quantized value, computed as TFLite computes them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    QuantizedMultiplier,
    clamp,
    exp_negative,
    fixed_multiply,
    inverse_root,
    nearest,
    quantize_multiplier,
    shift_right,
    to_float32,
    two_over_one_plus,
)
from profiler_cli.devices.mcu.codegen.operators import geometry
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

#: Maps an input minus its zero point to an output, which may still lie outside int8.
_Function = Callable[[int], int]
_RealFunction = Callable[[float], float]
#: TFLite holds the input of a logistic or a tanh with 4 integer bits.
_INTEGER_BITS = 4
#: Beyond this, exp is out of any quantized range.
_MAX_EXPONENT = 80


def _sigmoid_points() -> base.Array:
    """Each is moved by half the error that a straight line to the next makes in the middle."""
    here, middle, after = (65536 / (1 + np.exp(-(np.arange(255) + at) / 24)) for at in (0, 0.5, 1))
    points = np.round(here + (middle - (here + after) / 2) / 2)
    return np.append(points, 65535).astype(np.uint16)


#: The table of `mprof_sigmoid_int16`.
SIGMOID = _sigmoid_points()


def element_call(
    name: str,
    source: Tensor,
    result: Tensor,
    *arguments: base.Value,
    shape: Mapping[str, base.Value] | None = None,
    table: base.Array | None = None,
) -> base.KernelCall:
    """Return a call of one of the kernels in mprof_unary.h."""
    kernel = base.CFunction(f"mprof_{name}", "mprof_unary.h", "mprof_elements", arguments)
    work = source.size * {"look_up": 4, "map": 50}.get(name, 20)
    fields: dict[str, Any] = {"table": table, "work": work, "is_elementwise": True}
    return base.call_of(kernel, {"count": source.size, **(shape or {})}, result, source, **fields)


def look_up(node: Node, before: QuantParams, after: QuantParams) -> base.KernelCall:
    """Lower a function from a byte to a byte, as a table of its 256 results."""
    source, result = node.input(0), node.output()
    before, after = _signed(source, before), _signed(result, after)
    is_real = source.dtype == "uint8" and node.op in ("LOGISTIC", "TANH")
    function = (_sampled if is_real else _FUNCTIONS[node.op])(node, before, after)
    return _byte_table(function, before, source, result)


def rescale_to_join(
    part: Tensor, result: Tensor, whole: Tensor, stored: StoredTensors
) -> base.KernelCall:
    """Bring a uint8 part of a concatenation to the scale of the whole."""
    before, after = (_signed(t, stored.quant_params(t)) for t in (part, whole))
    zero, ratio = before.zero_point + 128, to_float32(before.scale * to_float32(1 / after.scale))

    def rescaled(x: int) -> int:
        return after.zero_point + nearest(
            to_float32(to_float32((x + zero) * ratio) - to_float32(zero * ratio))
        )

    return _byte_table(rescaled, before, part, result)


def _byte_table(
    function: _Function, before: QuantParams, source: Tensor, result: Tensor
) -> base.KernelCall:
    results = [clamp(function(q - before.zero_point), -128, 127) for q in range(-128, 128)]
    table = np.array(results, np.int8)
    if source.dtype == "int8":
        table = np.roll(table, 128)
    if result.dtype == "uint8":
        table ^= -128
    return element_call("look_up", source, result, table=table)


def _signed(tensor: Tensor, params: QuantParams) -> QuantParams:
    """Return a tensor's quantization, for uint8 as if the top bit were flipped to make int8."""
    return params._replace(zero_point=params.zero_point - 128 * (tensor.dtype == "uint8"))


def int16_table(function: _RealFunction, before: QuantParams, after: QuantParams) -> base.Array:
    """Sample a function at 513 points, each moved to halve the error midway to the next."""

    def ends(params: QuantParams) -> base.Array:
        return np.float32(params.scale) * np.array(
            [-32768 - params.zero_point, 32767 - params.zero_point], np.float32
        )

    (low, high), scale = ends(before), np.float32(65536) / np.diff(ends(after))[0]
    step = (high - low) / np.float32(512)
    places = low + np.arange(513, dtype=np.float32) * step

    def sampled(inputs: base.Array) -> base.Array:
        values = np.array([function(x) for x in inputs.tolist()], np.float32)
        return np.asarray(np.clip(values.astype(np.float64) * scale, -(2**30), 2**30), np.float32)

    def rounded(values: base.Array) -> base.Array:
        return np.array([nearest(value) for value in values.tolist()], np.float32)

    here, middles = rounded(sampled(places[:-1])), rounded(sampled(places[:-1] + step / 2))
    errors = rounded((sampled(places[1:]) + here) / 2) - middles
    points = np.append(here - rounded(errors / 2), rounded(sampled(np.array([high]))))
    return np.asarray(np.clip(points, -32768, 32767), np.int16)


def real_attribute(node: Node, name: str) -> float:
    """Return an option that is a float."""
    value = node.attributes.get(name, 0.0)
    base.require(isinstance(value, float) and math.isfinite(value), f"whose {name} is no number")
    assert isinstance(value, float)
    return value


def real_function(node: Node) -> _RealFunction:
    """Return the function of an operator that TFLite samples."""
    if node.op == "GELU" and node.integer("approximate"):
        return _approximate_gelu
    functions: dict[str, _RealFunction] = {
        "GELU": lambda x: (
            x / 2 * to_float32(math.erfc(to_float32(-x * to_float32(math.sqrt(0.5)))))
        ),
        "ELU": lambda x: to_float32(math.exp(x)) - 1 if x < 0 else x,
        "EXP": lambda x: math.exp(min(x, _MAX_EXPONENT)),
        "LOGISTIC": lambda x: 1 / (1 + math.exp(min(-x, _MAX_EXPONENT))),
        "TANH": math.tanh,
    }
    return functions[node.op]


def _approximate_gelu(real: float) -> float:
    """Each step is in single precision, on which a table of int16 depends."""
    x = np.float32(real)
    inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
    return float(x / 2 * (1 + np.float32(math.tanh(inner))))


def leaky_slope(node: Node, before: QuantParams, after: QuantParams) -> float:
    """Return the steps of a LEAKY_RELU's output for each step of a negative input."""
    return before.scale * real_attribute(node, "alpha") / after.scale


def _sampled(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    function, steps = real_function(node), to_float32(1 / after.scale)

    def sample(x: int) -> int:
        result = to_float32(to_float32(function(to_float32(before.scale * x))) * steps)
        return after.zero_point + nearest(min(max(result, -512), 512))

    return sample


def _absolute(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    factor = quantize_multiplier(before.scale / after.scale)
    return lambda x: after.zero_point + factor.times(abs(x))


def _inverse_root(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    """The root has 20 bits of fraction. A value that is not positive gives the largest result."""
    factor = quantize_multiplier(1 / (to_float32(math.sqrt(before.scale)) * after.scale))

    def root(x: int) -> int:
        multiplier, shift = inverse_root(x)
        return factor._replace(shift=factor.shift - 20).times(
            QuantizedMultiplier(multiplier, shift + 20).times(1)
        )

    return lambda x: after.zero_point + root(x) if x > 0 else 127


def _requantize(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    factor = quantize_multiplier(before.scale / after.scale)
    return lambda x: after.zero_point + factor.times(x)


def _relu(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    """Follow LiteRT where TFLite Micro has no kernel, and for RELU6, which it never rescales."""
    ratio, limits = (
        before.scale / after.scale,
        geometry.quantized_range("int8", after, *geometry.RELUS[node.op]),
    )
    factor = quantize_multiplier(ratio)
    return lambda x: clamp(after.zero_point + factor.times(x), limits.low, limits.high)


def _leaky_relu(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    slope = leaky_slope(node, before, after)
    above = quantize_multiplier(before.scale / after.scale)
    below, sign = quantize_multiplier(abs(slope)), -1 if slope < 0 else 1
    return lambda x: after.zero_point + (above.times(x) if x >= 0 else sign * below.times(x))


def _logistic(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    require_scale(after, 256, -128)

    def sigmoid(x: int) -> int:
        upper = min(2 * two_over_one_plus(exp_negative(abs(x), _INTEGER_BITS)), ONE) if x else 2**30
        return shift_right(upper if x >= 0 else ONE - upper, 23) - 128

    return _saturating(sigmoid, before)


def _tanh(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    require_scale(after, 128, 0)

    def tanh(x: int) -> int:
        # One more integer bit doubles x.
        size = min(4 * (two_over_one_plus(exp_negative(abs(x), _INTEGER_BITS + 1)) - 2**29), ONE)
        return shift_right(size if x > 0 else -size if x else 0, 24)

    return _saturating(tanh, before)


def _saturating(function: _Function, before: QuantParams) -> _Function:
    factor = quantize_multiplier(before.scale * 2 ** (31 - _INTEGER_BITS))
    radius = math.floor((2**_INTEGER_BITS - 1) * 2.0 ** (31 - _INTEGER_BITS - factor.shift))
    return lambda x: -128 if x <= -radius else 127 if x >= radius else function(factor.times(x))


def require_scale(params: QuantParams, steps: int, zero_point: int) -> None:
    """Reject an output that lacks the scale which TFLite fixes for its operator."""
    is_standard = params.zero_point == zero_point and abs(params.scale * steps - 1) < 1e-3
    base.require(is_standard, f"with an output whose scale is not 1/{steps}")


def _hard_swish(node: Node, before: QuantParams, after: QuantParams) -> _Function:
    """Follow TFLite, which works in 16 bits on the input shifted up by 7."""
    fine = before.scale / 128
    out = quantize_multiplier(to_float32(fine / after.scale))
    gate = quantize_multiplier(to_float32(fine / (3 / 32768)))
    base.require(out.shift <= 0, "with scales that are too far apart")
    out_16, gate_16 = (min(factor.multiplier + 2**15 >> 16, 32767) for factor in (out, gate))

    def doubled(value: int, times: int) -> int:
        return clamp(value << times, -32768, 32767)

    def swish(x: int) -> int:
        third = fixed_multiply(doubled(x << 7, max(gate.shift - 1, 0)), gate_16, 15)
        third = doubled(third, 1) if gate.shift > 0 else shift_right(third, -gate.shift)
        gated = math.trunc((third + 2**15 >> 1) * fixed_multiply(x << 7, out_16, 15) / 2**15)
        return after.zero_point + shift_right(gated, -out.shift)

    return swish


_FUNCTIONS: dict[str, Callable[[Node, QuantParams, QuantParams], _Function]] = {
    **dict.fromkeys(geometry.RELUS, _relu),
    **dict.fromkeys(("ELU", "EXP", "GELU"), _sampled),
    "ABS": _absolute,
    "RSQRT": _inverse_root,
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _logistic,
    "QUANTIZE": _requantize,
    "TANH": _tanh,
}
