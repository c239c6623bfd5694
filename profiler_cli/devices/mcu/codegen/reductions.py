"""Lower pooling, means and softmax."""

import math

import numpy as np

from profiler_cli.devices.mcu.codegen import base, geometry
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    QuantizedMultiplier,
    exp_negative,
    nearest,
    quantize_multiplier,
)
from profiler_cli.graph.ir.model import Node

_HEADER = "mprof_reduce.h"
#: TFLite holds the distance from a row's largest value with 5 integer bits.
_INTEGER_BITS = 5


def pool(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower an average or a maximum over a window."""
    before, after = stored.quant_params(node.input(0)), stored.quant_params(node.output())
    is_same = before.zero_point == after.zero_point and abs(before.scale - after.scale) <= 1e-6
    base.require(is_same, "that changes the scale")
    rows, columns = node.integer("filter_height"), node.integer("filter_width")
    window = geometry.read_window(node, rows, columns, geometry.fused_range(node, after))
    base.require(window.depth == window.out_depth)
    name, is_helium = node.op.lower().removesuffix("_2d"), kernels == "helium"
    kernel = base.CFunction(f"mprof_{name}", _HEADER, "mprof_window")
    if is_helium or (kernels == "dsp" and name == "max_pool" and window.depth >= 4):
        kernel = kernel._replace(name=f"mprof_{kernels}_{name}", header=f"mprof_{kernels}.h")
    work = 4 * node.output().size * rows * columns
    return [base.unary_call(node, kernel, window.fields, work=work, overreads=is_helium)]


def mean(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower a mean over any axes."""
    source, result = node.input(0), node.output()
    before, after, dims = stored.quant_params(source), stored.quant_params(result), source.dims
    reduced = {range(len(dims))[axis] for axis in stored.values(node.input(1)).flat}
    strides = geometry.element_strides(dims)
    axes = [geometry.StridedLoop(*pair, 0) for pair in zip(dims, strides, strict=True)]
    kept_loops = geometry.merge_loops(a for i, a in enumerate(axes) if i not in reduced)
    summed_loops = geometry.merge_loops(axes[i] for i in sorted(reduced))
    kept, kept_steps, _ = geometry.pad_loops(kept_loops, 3)
    summed, summed_steps, _ = geometry.pad_loops(summed_loops, 3)
    count = math.prod(summed)
    base.require(math.prod(kept) == result.size)
    base.require(count < 2**23, "over so many values that their sum could overflow")
    multiplier, shift = quantize_multiplier(before.scale / after.scale)
    spare_bits = min(count.bit_length() - 1, 31 + shift)
    shape: dict[str, base.Value] = {
        "kept": kept,
        "kept_steps": kept_steps,
        "summed": summed,
        "summed_steps": summed_steps,
        "bias": -before.zero_point * count,
        "factor": QuantizedMultiplier((multiplier << spare_bits) // count, shift - spare_bits),
        "range": geometry.OutputRange(after.zero_point, -128, 127),
    }
    kernel = base.CFunction("mprof_mean", _HEADER, "mprof_means")
    return [base.unary_call(node, kernel, shape, work=3 * source.size)]


def softmax(node: Node, stored: base.StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower a softmax. A value has 256 possible distances from the largest, so exp is a table."""
    source, result = node.input(0), node.output()
    after, beta = stored.quant_params(result), node.attributes.get("beta", 0.0)
    is_standard = after.zero_point == -128 and abs(after.scale * 256 - 1) < 1e-3
    base.require(is_standard, "with an output whose scale is not 1/256")
    base.require(source.dims == result.dims)
    assert isinstance(beta, float)
    real = min(beta * stored.quant_params(source).scale * 2 ** (31 - _INTEGER_BITS), ONE)
    base.require(real > 1, "with a beta or a scale that is too small")
    fraction, shift = math.frexp(real)
    factor = QuantizedMultiplier(nearest(fraction * 2**31), shift)
    factor = QuantizedMultiplier(2**30, shift + 1) if factor.multiplier > ONE else factor
    radius = (2**_INTEGER_BITS - 1) << (31 - _INTEGER_BITS) >> factor.shift
    powers = [
        exp_negative(-factor.times(-d), _INTEGER_BITS) if d <= radius else 0 for d in range(256)
    ]
    shape = {"rows": source.size // source.dims[-1], "depth": source.dims[-1]}
    kernel, table = base.CFunction("mprof_softmax", _HEADER, "mprof_rows"), np.array(powers, "i4")
    return [base.unary_call(node, kernel, shape, table=table)]
