"""Lower the operators that combine two tensors element by element, with broadcasting."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import QUANTIZED, KernelCall, c_name, require
from profiler_cli.devices.mcu.codegen.fixed_point import (
    QuantizedMultiplier,
    quantize_multiplier,
)
from profiler_cli.devices.mcu.codegen.operators import copies, geometry
from profiler_cli.devices.mcu.codegen.operators.geometry import OutputRange
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_SAME_AS = {"LOGICAL_AND": "MINIMUM", "LOGICAL_OR": "MAXIMUM"}
#: The bits of fraction that TFLite gives both sides of an 8-bit sum, and of a 16-bit one.
_SUM_BITS, _WIDE_SUM_BITS = 20, 15
#: The table of a sum takes 2 KiB, which a few elements do not repay.
_MIN_TABLE_USES = 1024
_Scaling = Mapping[str, base.Value]


def pair_call(
    operation: str,
    first: Tensor,
    second: Tensor,
    result: Tensor,
    limits: OutputRange | None = None,
    scaling: _Scaling | None = None,
) -> KernelCall:
    """Combine two tensors. Without the fields of `scaling`, the stored values are combined."""
    require(np.broadcast_shapes(first.dims, second.dims, result.dims) == result.dims)
    strides = _broadcast_strides(first, result), _broadcast_strides(second, result)
    axes = map(geometry.StridedLoop, result.dims, *strides)
    sizes, steps, other_steps = geometry.pad_loops(geometry.merge_loops(axes), 4)
    shape: dict[str, base.Value] = {"sizes": sizes, "steps": steps, "other_steps": other_steps}
    shape |= {"range": limits or geometry.full_range(result.dtype), **(scaling or {})}
    types = (c_name(tensor.dtype) for tensor in (first, second, result))
    arguments: tuple[base.Value, ...] = c_name(operation), int(scaling is not None), *types
    kernel = base.CFunction("mprof_combine", "mprof_binary.h", "mprof_pairs", arguments)
    fields = {"work": 16 * result.size, "is_elementwise": operation != "WHERE"}
    return base.call_of(kernel, shape, result, first, second, **fields)


def rescale(
    source: Tensor,
    result: Tensor,
    zero_point: int,
    factor: QuantizedMultiplier,
    limits: OutputRange,
    slope: float | None = None,
) -> KernelCall:
    """Scale integers by a factor, or those below their zero point by a slope of their own."""
    below = factor if slope is None else quantize_multiplier(abs(slope))
    sign = base.constant(np.array(-1 if slope and slope < 0 else 1, np.int8))
    scaling: _Scaling = {"input_zero": zero_point, "factor": factor, "other_factor": below}
    return pair_call("PRELU", source, sign, result, limits, scaling)


def combine(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower arithmetic, a comparison, or a choice of the larger or smaller value."""
    first, second, result = node.input(0), node.input(1), node.output()
    is_mixed = (node.op, first.dtype, second.dtype) == ("PRELU", "int16", "int8")
    require(second.dtype == first.dtype or is_mixed, f"on {first.dtype} and {second.dtype}")
    require(np.broadcast_shapes(first.dims, second.dims) == result.dims)
    operation, operands = _SAME_AS.get(node.op, node.op), (first, second, result)
    is_quantized = first.dtype in QUANTIZED and operation not in ("MAXIMUM", "MINIMUM")
    if not is_quantized or (operation in _COMPARISONS and not stored.is_quantized(first)):
        return [pair_call(operation, *operands, geometry.fused_range(node, None))]
    a, b = stored.quant_params(first), stored.quant_params(second)
    zeros = {"input_zero": a.zero_point, "other_zero": b.zero_point}
    if operation in _COMPARISONS:
        return [pair_call(operation, *operands, None, {**zeros, **_compared(a, b)})]
    after = stored.quant_params(result)
    scaling, limits = _scaling(operation, first, a, b, after), geometry.fused_range(node, after)
    call = pair_call(operation, *operands, limits, {**zeros, **scaling})
    is_worth_a_table = (
        operation in ("ADD", "SUB") and stored.elements_scaled_alike(node) >= _MIN_TABLE_USES
    )
    if first.dtype == "int8" and (operation == "MUL" or is_worth_a_table):
        return [_int8_call(call, operation, limits, kernels)]
    return [call]


def _scaling(
    operation: str, first: Tensor, a: QuantParams, b: QuantParams, after: QuantParams
) -> _Scaling:
    """Return the factors of an operation, as `mprof_of_quantized` applies them."""
    if operation == "DIV":
        return {"factor": quantize_multiplier(a.scale / (b.scale * after.scale))}
    if operation in ("MUL", "PRELU"):
        product = quantize_multiplier(a.scale * b.scale / after.scale)
        if operation == "MUL":
            return {"factor": product}
        return {"factor": quantize_multiplier(a.scale / after.scale), "other_factor": product}
    common, is_wide = 2 * max(a.scale, b.scale), first.dtype == "int16"
    shift, power = _WIDE_SUM_BITS if is_wide else _SUM_BITS, 1
    if operation == "SQUARED_DIFFERENCE":
        shift, power = 0 if is_wide else 7, 2
    ratios = a.scale / common, b.scale / common, (common / 2**shift) ** power / after.scale
    names = "input_factor", "other_factor", "factor"
    return {"shift": shift, **dict(zip(names, map(quantize_multiplier, ratios), strict=True))}


def _compared(a: QuantParams, b: QuantParams) -> _Scaling:
    """TFLite compares in 256ths."""
    factors = quantize_multiplier(a.scale), quantize_multiplier(b.scale)
    return {"shift": 8, "input_factor": factors[0], "other_factor": factors[1]}


def _int8_call(call: KernelCall, operation: str, limits: OutputRange, kernels: str) -> KernelCall:
    """Change to the kernels for int8, whose sums look up each side on the common scale."""
    old: Mapping[str, Any] = call.shape
    shape = {k: v for k, v in old.items() if k not in ("shift", "input_factor", "other_factor")}
    shape["range"] = limits.with_rounding([old["factor"]])
    kernel = base.CFunction("mprof_multiply", "mprof_elementwise.h", "mprof_pairs")
    if operation == "MUL":
        return replace(call, kernel=kernel, shape=shape)
    kernel = kernel._replace(name="mprof_add")
    is_contiguous = old["steps"][-1] == old["other_steps"][-1] == 1
    if kernels == "dsp" or (kernels == "helium" and is_contiguous):
        kernel = kernel._replace(name=f"mprof_{kernels}_add", header=f"mprof_{kernels}.h")
    a, b = (_terms(old[f"{side}_zero"], old[f"{side}_factor"]) for side in ("input", "other"))
    table = np.concatenate([a, -b if operation == "SUB" else b])
    return replace(call, kernel=kernel, shape=shape, table=table)


# Cached, since the tiles of a split layer all need the same table.
@functools.lru_cache(maxsize=64)
def _terms(zero_point: int, factor: QuantizedMultiplier) -> base.Array:
    """Return the rescaled value of each int8 input of a sum, in the order of its unsigned byte."""
    values = (*range(128), *range(-128, 0))
    return np.array([factor.times(value - zero_point << _SUM_BITS) for value in values], np.int32)


def _broadcast_strides(tensor: Tensor, result: Tensor) -> list[int]:
    dims = (1,) * (len(result.dims) - len(tensor.dims)) + tensor.dims
    pairs = zip(dims, geometry.element_strides(dims), strict=True)
    return [stride if size > 1 else 0 for size, stride in pairs]


def add_all(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a sum of any number of tensors. Those of int8 share a scale, and add up in int32."""
    (total, *others), result, calls = filter(None, node.inputs), node.output(), []
    require(others and all(part.dtype == total.dtype for part in others))
    is_quantized = total.dtype == "int8"
    for number, part in enumerate(others, 1):
        is_last = number == len(others) and not is_quantized
        new = base.temporary("int32" if is_quantized else total.dtype, *result.dims)
        calls.append(pair_call("ADD", total, part, total := result if is_last else new))
    if not is_quantized:
        return calls
    (before, *differing), after = (
        {stored.quant_params(t) for t in (node.input(0), *others)},
        stored.quant_params(result),
    )
    require(not differing, "of inputs with different scales")
    # TFLite Micro takes off the zero point once more than there are inputs.
    scaling: _Scaling = {
        "input_zero": (len(others) + 2) * before.zero_point,
        "shift": _SUM_BITS - 1,
        "input_factor": quantize_multiplier(1),
        "factor": quantize_multiplier(2 * before.scale / (2**_SUM_BITS * after.scale)),
    }
    nothing, limits = (
        base.constant(np.array(0, np.int8)),
        geometry.full_range("int8", after.zero_point),
    )
    return [*calls, pair_call("ADD", total, nothing, result, limits, scaling)]


def select(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a choice between two tensors."""
    condition, result = node.input(0), node.output()
    if node.op == "SELECT" and len(condition.dims) == 1:  # it then goes with the first axis
        column = base.temporary("bool", condition.size, *[1] * (len(result.dims) - 1))
        return [*copies.copy(condition, column), *choose(column, *node.given([1, 2]), result)]
    return choose(condition, *node.given([1, 2]), result)


def choose(condition: Tensor, *tensors: Tensor) -> list[KernelCall]:
    """Write to the third tensor the first where a condition holds, and the second elsewhere."""
    then, otherwise, result = tensors
    require(condition.dtype == "bool" and then.dtype == result.dtype)
    first = copies.copy(otherwise, result, lambda x: np.broadcast_to(x, result.dims))
    return [*first, pair_call("WHERE", then, condition, result)]


def broadcast_shapes(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower BROADCAST_ARGS, as the larger of each two sizes once both shapes have one rank."""
    result, calls, padded = node.output(), [], []
    for shape in node.given([0, 1]):
        padded.append(whole := base.temporary(result.dtype, result.size))
        calls += copies.fill(whole, base.constant(np.ones((), result.dtype)), stored)
        calls += copies.copy(
            shape, whole, write=copies.indexed(slice(result.size - shape.size, None))
        )
    return [*calls, pair_call("MAXIMUM", padded[0], padded[1], result)]
