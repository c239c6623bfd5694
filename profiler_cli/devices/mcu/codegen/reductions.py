"""Pools, means and softmax."""

import math

import numpy as np

from profiler_cli.devices.mcu.codegen.base import (
    CFunction,
    KernelCall,
    StoredTensors,
    TensorAddress,
    Value,
    require,
)
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    QuantizedMultiplier,
    exp_negative,
    nearest,
    quantize_multiplier,
)
from profiler_cli.devices.mcu.codegen.geometry import (
    OutputRange,
    StridedLoop,
    element_strides,
    fused_range,
    merge_loops,
    pad_loops,
    read_window,
)
from profiler_cli.graph.ir.model import Node

_HEADER = "mprof_reduce.h"
#: TFLite holds the distance from a row's largest value with 5 whole bits.
_WHOLE_BITS = 5


def pool(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an average or a maximum over a window."""
    before, after = stored.scale(node.input(0)), stored.scale(node.output())
    is_same = before.zero == after.zero and abs(before.step - after.step) <= 1e-6
    require(is_same, "that changes the scale")
    rows, columns = node.integer("filter_height"), node.integer("filter_width")
    window = read_window(node, rows, columns, fused_range(node, after))
    require(window.depth == window.out_depth)
    name, is_helium = node.op.lower().removesuffix("_2d"), kernels == "helium"
    kernel = CFunction(f"mprof_{name}", _HEADER, "mprof_window")
    if is_helium or (kernels == "dsp" and name == "max_pool" and window.depth >= 4):
        kernel = kernel._replace(name=f"mprof_{kernels}_{name}", header=f"mprof_{kernels}.h")
    ends, work = (
        (TensorAddress(node.output()), TensorAddress(node.input(0))),
        4 * node.output().size * rows * columns,
    )
    return [KernelCall(kernel, window.fields, *ends, work=work, overreads=is_helium)]


def mean(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a mean over any axes."""
    source, result = node.input(0), node.output()
    before, after, dims = stored.scale(source), stored.scale(result), source.dims
    chosen = {range(len(dims))[axis] for axis in stored.values(node.input(1)).flat}
    axes = [
        StridedLoop(size, step, 0) for size, step in zip(dims, element_strides(dims), strict=True)
    ]
    kept, kept_steps, _ = pad_loops(
        merge_loops(a for i, a in enumerate(axes) if i not in chosen), 3
    )
    summed, summed_steps, _ = pad_loops(merge_loops(axes[i] for i in sorted(chosen)), 3)
    count = math.prod(summed)
    require(math.prod(kept) == result.size)
    require(count < 2**23, "over so many values that their sum could overflow")
    multiplier, shift = quantize_multiplier(before.step / after.step)
    spare_bits = min(count.bit_length() - 1, 31 + shift)
    shape: dict[str, Value] = {
        "kept": kept,
        "kept_steps": kept_steps,
        "summed": summed,
        "summed_steps": summed_steps,
        "bias": -before.zero * count,
        "factor": QuantizedMultiplier((multiplier << spare_bits) // count, shift - spare_bits),
        "range": OutputRange(after.zero, -128, 127),
    }
    kernel = CFunction("mprof_mean", _HEADER, "mprof_means")
    return [
        KernelCall(
            kernel, shape, TensorAddress(result), TensorAddress(source), work=3 * source.size
        )
    ]


def softmax(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a softmax. A value has 256 possible distances from the largest, so exp is a table."""
    source, result = node.input(0), node.output()
    after, beta = stored.scale(result), node.attributes.get("beta", 0.0)
    is_standard = after.zero == -128 and abs(after.step * 256 - 1) < 1e-3
    require(is_standard, "with an output whose scale is not 1/256")
    require(source.dims == result.dims)
    assert isinstance(beta, float)
    real = min(beta * stored.scale(source).step * 2 ** (31 - _WHOLE_BITS), ONE)
    require(real > 1, "with a beta or a scale that is too small")
    fraction, shift = math.frexp(real)
    factor = QuantizedMultiplier(nearest(fraction * 2**31), shift)
    factor = QuantizedMultiplier(2**30, shift + 1) if factor.multiplier > ONE else factor
    reach = (2**_WHOLE_BITS - 1) << (31 - _WHOLE_BITS) >> factor.shift
    powers = [exp_negative(-factor.times(-d), _WHOLE_BITS) if d <= reach else 0 for d in range(256)]
    shape = {"rows": source.size // source.dims[-1], "depth": source.dims[-1]}
    kernel, table = CFunction("mprof_softmax", _HEADER, "mprof_rows"), np.array(powers, np.int32)
    return [KernelCall(kernel, shape, TensorAddress(result), TensorAddress(source), table=table)]
