"""Lower elementwise operators: sums, products, quantization, and functions of one byte.

A function of one byte, such as an activation, becomes a lookup table of its 256 results.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from profiler_cli.devices.mcu.codegen import base, geometry
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    clamp,
    exp_negative,
    fixed_multiply,
    quantize_multiplier,
    shift_right,
    to_float32,
    two_over_one_plus,
)
from profiler_cli.graph.ir.model import Node, Tensor

_HEADER = "mprof_elementwise.h"
#: The bits of fraction that TFLite gives both sides of a sum.
_SUM_BITS = 20
#: Maps an input minus its zero point to an output, which may still lie outside int8.
_Function = Callable[[int], int]
_LOOK_UP = base.CFunction("mprof_look_up", _HEADER, "mprof_count")
_RELUS = {**geometry.ACTIVATIONS, "RELU_0_TO_1": (0.0, 1.0)}
#: TFLite holds the input of a logistic or a tanh with 4 integer bits.
_INTEGER_BITS = 4


def combine(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower an addition, a subtraction or a multiplication."""
    first, second, result = node.input(0), node.input(1), node.output()
    base.require(second.dtype == "int8", f"on {second.dtype}", second)
    base.require(np.broadcast_shapes(first.dims, second.dims) == result.dims)
    a, b, after = map(stored.quant_params, (first, second, result))
    if node.op == "MUL":
        name, table, ratio = "mprof_multiply", None, a.scale * b.scale / after.scale
    else:
        common, is_difference = 2 * max(a.scale, b.scale), node.op == "SUB"
        ratios = a.scale / common, b.scale / common, common / (2**_SUM_BITS * after.scale)
        # TFLite Micro divides in single precision for SUB, and in double for ADD.
        a_ratio, b_ratio, ratio = map(to_float32 if is_difference else float, ratios)
        sign = -1 if is_difference else 1
        terms = _terms(a.zero_point, a_ratio), sign * _terms(b.zero_point, b_ratio)
        name, table = "mprof_add", np.concatenate(terms)
    factor = quantize_multiplier(ratio)
    strides = _broadcast_strides(first, result), _broadcast_strides(second, result)
    axes = map(geometry.StridedLoop, result.dims, *strides)
    sizes, steps, other_steps = geometry.pad_loops(geometry.merge_loops(axes), 4)
    shape: dict[str, base.Value] = {
        "sizes": sizes,
        "steps": steps,
        "other_steps": other_steps,
        "input_zero": a.zero_point,
        "other_zero": b.zero_point,
        "factor": factor,
        "range": geometry.fused_range(node, after).with_rounding([factor]),
    }
    kernel = base.CFunction(name, _HEADER, "mprof_pairs")
    is_contiguous = steps[-1] == other_steps[-1] == 1
    if table is not None and (kernels == "dsp" or (kernels == "helium" and is_contiguous)):
        kernel = kernel._replace(name=f"mprof_{kernels}_add", header=f"mprof_{kernels}.h")
    addresses = base.TensorAddress(result), base.TensorAddress(first), base.TensorAddress(second)
    return [base.KernelCall(kernel, shape, *addresses, table=table, work=16 * result.size)]


def convert(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower a QUANTIZE from float32, or a DEQUANTIZE."""
    source, result = node.input(0), node.output()
    base.require(source.size == result.size)
    quantized = result if node.op == "QUANTIZE" else source
    scale, zero_point = _signed_params(quantized, stored)
    flip = -128 if quantized.dtype == "uint8" else 0
    kernel = base.CFunction(f"mprof_{node.op.lower()}", _HEADER, "mprof_floats")
    shape = {"count": source.size, "zero": zero_point, "flip": flip, "scale": scale}
    return [base.unary_call(node, kernel, shape, work=20 * source.size)]


def _signed_params(tensor: Tensor, stored: base.StoredTensors) -> base.QuantParams:
    """Return a tensor's quantization, for uint8 as if the top bit were flipped to make int8."""
    scale, zero_point = stored.quant_params(tensor)
    return base.QuantParams(scale, zero_point - 128 if tensor.dtype == "uint8" else zero_point)


# Cached, since the tiles of a split layer all need the same table.
@functools.lru_cache(maxsize=64)
def _terms(zero_point: int, ratio: float) -> base.Array:
    """Return the rescaled value of each int8 input of a sum, in the order of its unsigned byte."""
    factor, values = quantize_multiplier(ratio), (*range(128), *range(-128, 0))
    return np.array([factor.times(value - zero_point << _SUM_BITS) for value in values], np.int32)


def _broadcast_strides(tensor: Tensor, result: Tensor) -> list[int]:
    dims = (1,) * (len(result.dims) - len(tensor.dims)) + tensor.dims
    pairs = zip(dims, geometry.element_strides(dims), strict=True)
    return [stride if size > 1 else 0 for size, stride in pairs]


def look_up(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower any of the operators in FUNCTIONS to a lookup table."""
    source, result = node.input(0), node.output()
    base.require(source.size == result.size)
    before, after = _signed_params(source, stored), _signed_params(result, stored)
    function = FUNCTIONS[node.op](node, before, after)
    results = [clamp(function(q - before.zero_point), -128, 127) for q in range(-128, 128)]
    table = np.array(results, np.int8)
    if source.dtype == "int8":
        table = np.roll(table, 128)
    if result.dtype == "uint8":
        table ^= -128
    count = source.size
    return [base.unary_call(node, _LOOK_UP, {"count": count}, table=table, work=4 * count)]


def _requantize(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
    factor = quantize_multiplier(before.scale / after.scale)
    return lambda x: after.zero_point + factor.times(x)


def _relu(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
    """Follow LiteRT where TFLite Micro has no kernel, and for RELU6, which it never rescales."""
    ratio, limits = before.scale / after.scale, geometry.quantized_range(after, *_RELUS[node.op])
    factor = quantize_multiplier(to_float32(ratio) if node.op == "RELU" else ratio)
    return lambda x: clamp(after.zero_point + factor.times(x), limits.low, limits.high)


def _leaky_relu(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
    alpha = node.attributes.get("alpha", 0.0)
    assert isinstance(alpha, float)
    above = quantize_multiplier(to_float32(before.scale / after.scale))
    below = quantize_multiplier(to_float32(to_float32(before.scale * abs(alpha)) / after.scale))
    sign = -1 if alpha < 0 else 1
    return lambda x: after.zero_point + (above.times(x) if x >= 0 else sign * below.times(x))


def _logistic(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
    _require_scale(after, 256, -128)

    def sigmoid(x: int) -> int:
        upper = min(2 * two_over_one_plus(exp_negative(abs(x), _INTEGER_BITS)), ONE) if x else 2**30
        return shift_right(upper if x >= 0 else ONE - upper, 23) - 128

    return _saturating(sigmoid, before)


def _tanh(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
    _require_scale(after, 128, 0)

    def tanh(x: int) -> int:
        # One more integer bit doubles x.
        size = min(4 * (two_over_one_plus(exp_negative(abs(x), _INTEGER_BITS + 1)) - 2**29), ONE)
        return shift_right(size if x > 0 else -size if x else 0, 24)

    return _saturating(tanh, before)


def _saturating(function: _Function, before: base.QuantParams) -> _Function:
    factor = quantize_multiplier(before.scale * 2 ** (31 - _INTEGER_BITS))
    radius = math.floor((2**_INTEGER_BITS - 1) * 2.0 ** (31 - _INTEGER_BITS - factor.shift))
    return lambda x: -128 if x <= -radius else 127 if x >= radius else function(factor.times(x))


def _require_scale(params: base.QuantParams, steps: int, zero_point: int) -> None:
    is_standard = params.zero_point == zero_point and abs(params.scale * steps - 1) < 1e-3
    base.require(is_standard, f"with an output whose scale is not 1/{steps}")


def _hard_swish(node: Node, before: base.QuantParams, after: base.QuantParams) -> _Function:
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


FUNCTIONS: dict[str, Callable[[Node, base.QuantParams, base.QuantParams], _Function]] = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), _relu),
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _logistic,
    "QUANTIZE": _requantize,
    "TANH": _tanh,
}
