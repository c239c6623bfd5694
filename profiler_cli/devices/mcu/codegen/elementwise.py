"""Sums and products that broadcast, and the conversions to and from float."""

import functools
import math
from collections.abc import Callable

import numpy as np

from profiler_cli.devices.mcu.codegen.base import (
    Array,
    CFunction,
    KernelCall,
    QuantParams,
    StoredTensors,
    TensorAddress,
    Value,
    require,
)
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
from profiler_cli.devices.mcu.codegen.geometry import (
    ACTIVATIONS,
    StridedLoop,
    element_strides,
    fused_range,
    merge_loops,
    pad_loops,
    quantized_range,
)
from profiler_cli.graph.ir.model import Node, Tensor

_HEADER = "mprof_elementwise.h"
#: The bits of fraction that TFLite gives both sides of a sum.
_SUM_BITS = 20


def combine(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an addition, a subtraction or a multiplication."""
    first, second, result = node.input(0), node.input(1), node.output()
    require(second.dtype == "int8", f"on {second.dtype}")
    require(np.broadcast_shapes(first.dims, second.dims) == result.dims)
    a, b, after = map(stored.scale, (first, second, result))
    if node.op == "MUL":
        name, table, factor = (
            "mprof_multiply",
            None,
            quantize_multiplier(a.step * b.step / after.step),
        )
    else:
        common, is_difference = 2 * max(a.step, b.step), node.op == "SUB"
        ratios = a.step / common, b.step / common, common / (2**_SUM_BITS * after.step)
        # TFLite Micro divides in single precision for SUB, and in double for ADD.
        a_ratio, b_ratio, ratio = map(to_float32 if is_difference else float, ratios)
        terms = _terms(a.zero, a_ratio), _terms(b.zero, b_ratio) * (-1 if is_difference else 1)
        name, table, factor = "mprof_add", np.concatenate(terms), quantize_multiplier(ratio)
    axes = map(StridedLoop, result.dims, _steps(first, result), _steps(second, result))
    sizes, steps, other_steps = pad_loops(merge_loops(axes), 4)
    shape: dict[str, Value] = {
        "sizes": sizes,
        "steps": steps,
        "other_steps": other_steps,
        "input_zero": a.zero,
        "other_zero": b.zero,
        "factor": factor,
        "range": fused_range(node, after).given([factor]),
    }
    kernel = CFunction(name, _HEADER, "mprof_pairs")
    is_in_runs = steps[-1] == other_steps[-1] == 1
    if table is not None and (kernels == "dsp" or (kernels == "helium" and is_in_runs)):
        kernel = kernel._replace(name=f"mprof_{kernels}_add", header=f"mprof_{kernels}.h")
    places = TensorAddress(result), TensorAddress(first), TensorAddress(second)
    return [KernelCall(kernel, shape, *places, table=table, work=16 * result.size)]


def convert(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a QUANTIZE from float32, or a DEQUANTIZE."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    quantized = result if node.op == "QUANTIZE" else source
    step, zero = signed_scale(quantized, stored)
    flip = -128 * (quantized.dtype == "uint8")
    kernel = CFunction(f"mprof_{node.op.lower()}", _HEADER, "mprof_floats")
    shape = {"count": source.size, "zero": zero, "flip": flip, "scale": step}
    return [
        KernelCall(
            kernel, shape, TensorAddress(result), TensorAddress(source), work=20 * source.size
        )
    ]


def signed_scale(tensor: Tensor, stored: StoredTensors) -> QuantParams:
    """Return a tensor's scale, for a uint8 one as if its top bit were flipped."""
    step, zero = stored.scale(tensor)
    return QuantParams(step, zero - 128 * (tensor.dtype == "uint8"))


# The pieces of a split layer all ask for the same.
@functools.lru_cache(maxsize=64)
def _terms(zero: int, ratio: float) -> Array:
    factor, values = quantize_multiplier(ratio), (*range(128), *range(-128, 0))
    return np.array([factor.times(value - zero << _SUM_BITS) for value in values], np.int32)


def _steps(tensor: Tensor, result: Tensor) -> list[int]:
    dims = (1,) * (len(result.dims) - len(tensor.dims)) + tensor.dims
    return [step * (size > 1) for size, step in zip(dims, element_strides(dims), strict=True)]


#: From an input less its zero point, to an output that may still lie outside int8.
_Curve = Callable[[int], int]

_LOOK_UP = CFunction("mprof_look_up", "mprof_elementwise.h", "mprof_count")
_RELUS = {**ACTIVATIONS, "RELU_0_TO_1": (0.0, 1.0)}
#: TFLite holds the input of a logistic or a tanh with 4 whole bits.
_WHOLE_BITS = 4


def look_up(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower any of the operators in CURVES."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    before, after = signed_scale(source, stored), signed_scale(result, stored)
    curve = FUNCTIONS[node.op](node, before, after)
    table = np.array([clamp(curve(q - before.zero), -128, 127) for q in range(-128, 128)], np.int8)
    if source.dtype == "int8":
        table = np.roll(table, 128)
    if result.dtype == "uint8":
        table ^= -128
    shape, work = {"count": source.size}, 4 * source.size
    return [
        KernelCall(
            _LOOK_UP, shape, TensorAddress(result), TensorAddress(source), table=table, work=work
        )
    ]


def _requantize(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    factor = quantize_multiplier(before.step / after.step)
    return lambda x: after.zero + factor.times(x)


def _relu(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    """Follow LiteRT where TFLite Micro has no kernel, and for a RELU6, which it never rescales."""
    ratio, limits = before.step / after.step, quantized_range(after, *_RELUS[node.op])
    factor = quantize_multiplier(to_float32(ratio) if node.op == "RELU" else ratio)
    return lambda x: clamp(after.zero + factor.times(x), limits.low, limits.high)


def _leaky_relu(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    alpha = node.attributes.get("alpha", 0.0)
    assert isinstance(alpha, float)
    above = quantize_multiplier(to_float32(before.step / after.step))
    below = quantize_multiplier(to_float32(to_float32(before.step * abs(alpha)) / after.step))
    sign = -1 if alpha < 0 else 1
    return lambda x: after.zero + (above.times(x) if x >= 0 else sign * below.times(x))


def _logistic(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    _require_scale(after, 256, -128)

    def sigmoid(x: int) -> int:
        upper = min(2 * two_over_one_plus(exp_negative(abs(x), _WHOLE_BITS)), ONE) if x else 2**30
        return shift_right(upper if x >= 0 else ONE - upper, 23) - 128

    return _saturating(sigmoid, before)


def _tanh(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    _require_scale(after, 128, 0)

    def slope(x: int) -> int:
        # One more whole bit doubles x.
        size = min(4 * (two_over_one_plus(exp_negative(abs(x), _WHOLE_BITS + 1)) - 2**29), ONE)
        return shift_right(size * ((x > 0) - (x < 0)), 24)

    return _saturating(slope, before)


def _saturating(curve: _Curve, before: QuantParams) -> _Curve:
    factor = quantize_multiplier(before.step * 2 ** (31 - _WHOLE_BITS))
    reach = math.floor((2**_WHOLE_BITS - 1) * 2.0 ** (31 - _WHOLE_BITS - factor.shift))
    return lambda x: -128 if x <= -reach else 127 if x >= reach else curve(factor.times(x))


def _require_scale(scale: QuantParams, steps: int, zero: int) -> None:
    is_standard = scale.zero == zero and abs(scale.step * steps - 1) < 1e-3
    require(is_standard, f"with an output whose scale is not 1/{steps}")


def _hard_swish(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    """Follow TFLite, which works in 16 bits on the input shifted up by 7."""
    fine = before.step / 128
    out, gate = (
        quantize_multiplier(to_float32(fine / after.step)),
        quantize_multiplier(to_float32(fine / (3 / 32768))),
    )
    require(out.shift <= 0, "with scales that are too far apart")
    out_16, gate_16 = (min(each.multiplier + 2**15 >> 16, 32767) for each in (out, gate))

    def doubled(value: int, times: int) -> int:
        return clamp(value << times, -32768, 32767)

    def swish(x: int) -> int:
        third = fixed_multiply(doubled(x << 7, max(gate.shift - 1, 0)), gate_16, 15)
        third = doubled(third, 1) if gate.shift > 0 else shift_right(third, -gate.shift)
        gated = math.trunc((third + 2**15 >> 1) * fixed_multiply(x << 7, out_16, 15) / 2**15)
        return after.zero + shift_right(gated, -out.shift)

    return swish


FUNCTIONS: dict[str, Callable[[Node, QuantParams, QuantParams], _Curve]] = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), _relu),
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _logistic,
    "QUANTIZE": _requantize,
    "TANH": _tanh,
}
