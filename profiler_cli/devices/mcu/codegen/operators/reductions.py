"""Lower pools, reductions over any axes, and running sums."""

import math

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import QUANTIZED, KernelCall, c_name, require
from profiler_cli.devices.mcu.codegen.fixed_point import QuantizedMultiplier, quantize_multiplier
from profiler_cli.devices.mcu.codegen.operators import geometry
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Node

_HEADER = "mprof_reduce.h"
#: What each pool and each reduction does with its values.
_OPERATIONS = {
    "AVERAGE_POOL_2D": "MEAN",
    "MAX_POOL_2D": "MAXIMUM",
    "L2_POOL_2D": "ROOT_MEAN_SQUARE",
    "SUM": "ADD",
    "REDUCE_PROD": "MUL",
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), "MAXIMUM"),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), "MINIMUM"),
}


def pool(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an average or a maximum over a window."""
    source, result, operation = node.input(0), node.output(), _OPERATIONS[node.op]
    _require_same_scale(node, stored)
    after = stored.quant_params(result) if result.dtype in QUANTIZED else None
    rows, columns = node.integer("filter_height"), node.integer("filter_width")
    window = geometry.read_window(node, rows, columns, geometry.fused_range(node, after))
    require(window.depth == window.out_depth)
    is_maximum, header, tuned = operation == "MAXIMUM", "mprof_pool.h", "NULL"
    is_helium = kernels == "helium" and source.dtype == "int8"
    if is_helium or (
        (kernels, source.dtype) == ("dsp", "int8") and is_maximum and window.depth >= 4
    ):
        header, tuned = (
            f"mprof_{kernels}.h",
            f"mprof_{kernels}_{'maxima' if is_maximum else 'averages'}",
        )
    arguments = c_name(operation), c_name(source.dtype), tuned
    kernel = base.CFunction("mprof_pool", header, "mprof_window", arguments)
    work = 4 * result.size * rows * columns
    return [base.call_of(kernel, window.fields, result, source, work=work, overreads=is_helium)]


def reduce(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a sum, a mean, an extreme or its position."""
    source, result, operation = node.input(0), node.output(), _OPERATIONS.get(node.op, node.op)
    reduced = {range(len(source.dims))[axis] for axis in stored.values(node.input(1)).flat}
    strides = geometry.element_strides(source.dims)
    axes = [geometry.StridedLoop(*pair, 0) for pair in zip(source.dims, strides, strict=True)]
    kept_loops = geometry.merge_loops(a for i, a in enumerate(axes) if i not in reduced)
    kept, kept_steps, _ = geometry.pad_loops(kept_loops, 3)
    sizes, steps, _ = geometry.pad_loops(geometry.merge_loops(axes[i] for i in sorted(reduced)), 3)
    require(source.size and math.prod(kept) == result.size)
    shape: dict[str, base.Value] = {"kept": kept, "kept_steps": kept_steps}
    shape |= {"reduced": sizes, "reduced_steps": steps}
    if operation in ("ADD", "MEAN") and source.dtype in QUANTIZED:
        shape |= _sum_scaling(node, stored, math.prod(sizes))
    elif operation in ("MAXIMUM", "MINIMUM"):
        _require_same_scale(node, stored)
    arguments = c_name(operation), c_name(source.dtype), c_name(result.dtype)
    kernel = base.CFunction("mprof_reduce", _HEADER, "mprof_reduction", arguments)
    return [base.call_of(kernel, shape, result, source, work=3 * source.size)]


def _sum_scaling(node: Node, stored: StoredTensors, count: int) -> dict[str, base.Value]:
    source, result = node.input(0), node.output()
    before, after = stored.quant_params(source), stored.quant_params(result)
    max_count = 2**16 if source.dtype == "int16" else 2**23
    require(count < max_count, "over so many values that their sum could overflow")
    factor = multiplier, shift = quantize_multiplier(before.scale / after.scale)
    if node.op == "MEAN":
        spare_bits = min(count.bit_length() - 1, 31 + shift)
        factor = QuantizedMultiplier((multiplier << spare_bits) // count, shift - spare_bits)
    limits = geometry.full_range(result.dtype, after.zero_point)
    return {"bias": -before.zero_point * count, "factor": factor, "range": limits}


def accumulate(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a running sum along one axis."""
    source, result = node.input(0), node.output()
    dims, axis = source.dims, range(len(source.dims))[stored.values(node.input(1)).item()]
    require(dims == result.dims)
    shape: dict[str, base.Value] = {
        "outer": math.prod(dims[:axis]),
        "count": dims[axis],
        "inner": math.prod(dims[axis + 1 :]),
        "is_exclusive": int(node.integer("exclusive")),
        "is_reversed": int(node.integer("reverse")),
    }
    if source.dtype == "int8":
        before, after = stored.quant_params(source), stored.quant_params(result)
        factor = quantize_multiplier(before.scale / (2**19 * after.scale))
        limits = geometry.full_range("int8", after.zero_point)
        shape |= {"input_zero": before.zero_point, "factor": factor, "range": limits}
    kernel = base.CFunction("mprof_accumulate", _HEADER, "mprof_scan", (c_name(source.dtype),))
    return [base.call_of(kernel, shape, result, source, work=8 * source.size)]


def _require_same_scale(node: Node, stored: StoredTensors) -> None:
    if node.input(0).dtype in QUANTIZED:
        before, after = stored.quant_params(node.input(0)), stored.quant_params(node.output())
        is_same = before.zero_point == after.zero_point and abs(before.scale - after.scale) <= 1e-6
        require(is_same, "that changes the scale")
