"""Functions of one byte. Each becomes a table of its 256 results."""

import math
from collections.abc import Callable

import numpy as np

from profiler_cli.devices.mcu.codegen.calls import CFunction, KernelCall, TensorAddress, require
from profiler_cli.devices.mcu.codegen.elementwise import signed_scale
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    clamp,
    decay,
    factor_of,
    halve,
    product,
    single,
    two_over_one_plus,
)
from profiler_cli.devices.mcu.codegen.geometry import ACTIVATIONS, limited
from profiler_cli.devices.mcu.codegen.stored_tensors import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node

#: From an input less its zero point, to an output that may still lie outside int8.
_Curve = Callable[[int], int]

_LOOK_UP = CFunction("mprof_look_up", "mprof_elementwise.h", "mprof_count")
_RELUS = {**ACTIVATIONS, "RELU_0_TO_1": (0.0, 1.0)}
#: TFLite holds the input of a logistic or a tanh with 4 whole bits.
_WHOLE_BITS = 4


def look_up(node: Node, contents: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower any of the operators in CURVES."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    before, after = signed_scale(source, contents), signed_scale(result, contents)
    curve = CURVES[node.op](node, before, after)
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
    factor = factor_of(before.step / after.step)
    return lambda x: after.zero + factor.times(x)


def _relu(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    """Follow LiteRT where TFLite Micro has no kernel, and for a RELU6, which it never rescales."""
    ratio, limits = before.step / after.step, limited(after, *_RELUS[node.op])
    factor = factor_of(single(ratio) if node.op == "RELU" else ratio)
    return lambda x: clamp(after.zero + factor.times(x), limits.low, limits.high)


def _leaky_relu(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    alpha = node.attributes.get("alpha", 0.0)
    assert isinstance(alpha, float)
    above = factor_of(single(before.step / after.step))
    below = factor_of(single(single(before.step * abs(alpha)) / after.step))
    sign = -1 if alpha < 0 else 1
    return lambda x: after.zero + (above.times(x) if x >= 0 else sign * below.times(x))


def _logistic(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    _require_scale(after, 256, -128)

    def share(x: int) -> int:
        upper = min(2 * two_over_one_plus(decay(abs(x), _WHOLE_BITS)), ONE) if x else 2**30
        return halve(upper if x >= 0 else ONE - upper, 23) - 128

    return _saturating(share, before)


def _tanh(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    _require_scale(after, 128, 0)

    def slope(x: int) -> int:
        # One more whole bit doubles x.
        size = min(4 * (two_over_one_plus(decay(abs(x), _WHOLE_BITS + 1)) - 2**29), ONE)
        return halve(size * ((x > 0) - (x < 0)), 24)

    return _saturating(slope, before)


def _saturating(curve: _Curve, before: QuantParams) -> _Curve:
    factor = factor_of(before.step * 2 ** (31 - _WHOLE_BITS))
    reach = math.floor((2**_WHOLE_BITS - 1) * 2.0 ** (31 - _WHOLE_BITS - factor.shift))
    return lambda x: -128 if x <= -reach else 127 if x >= reach else curve(factor.times(x))


def _require_scale(scale: QuantParams, steps: int, zero: int) -> None:
    is_standard = scale.zero == zero and abs(scale.step * steps - 1) < 1e-3
    require(is_standard, f"with an output whose scale is not 1/{steps}")


def _hard_swish(node: Node, before: QuantParams, after: QuantParams) -> _Curve:
    """Follow TFLite, which works in 16 bits on the input shifted up by 7."""
    fine = before.step / 128
    out, gate = factor_of(single(fine / after.step)), factor_of(single(fine / (3 / 32768)))
    require(out.shift <= 0, "with scales that are too far apart")
    out_16, gate_16 = (min(each.multiplier + 2**15 >> 16, 32767) for each in (out, gate))

    def doubled(value: int, times: int) -> int:
        return clamp(value << times, -32768, 32767)

    def swish(x: int) -> int:
        third = product(doubled(x << 7, max(gate.shift - 1, 0)), gate_16, 15)
        third = doubled(third, 1) if gate.shift > 0 else halve(third, -gate.shift)
        gated = math.trunc((third + 2**15 >> 1) * product(x << 7, out_16, 15) / 2**15)
        return after.zero + halve(gated, -out.shift)

    return swish


CURVES: dict[str, Callable[[Node, QuantParams, QuantParams], _Curve]] = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), _relu),
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _logistic,
    "QUANTIZE": _requantize,
    "TANH": _tanh,
}
