"""Sums and products that broadcast, and the conversions to and from float."""

import functools

import numpy as np

from profiler_cli.devices.mcu.codegen.calls import (
    Array,
    CFunction,
    KernelCall,
    TensorAddress,
    Value,
    require,
)
from profiler_cli.devices.mcu.codegen.fixed_point import factor_of, single
from profiler_cli.devices.mcu.codegen.geometry import (
    StridedLoop,
    fused_range,
    merged,
    nested,
    steps_of,
)
from profiler_cli.devices.mcu.codegen.stored_tensors import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

_HEADER = "mprof_elementwise.h"
#: The bits of fraction that TFLite gives both sides of a sum.
_SUM_BITS = 20


def combine(node: Node, contents: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an addition, a subtraction or a multiplication."""
    first, second, result = node.input(0), node.input(1), node.output()
    require(second.dtype == "int8", f"on {second.dtype}")
    require(np.broadcast_shapes(first.dims, second.dims) == result.dims)
    a, b, after = map(contents.scale, (first, second, result))
    if node.op == "MUL":
        name, table, factor = "mprof_multiply", None, factor_of(a.step * b.step / after.step)
    else:
        common, is_difference = 2 * max(a.step, b.step), node.op == "SUB"
        ratios = a.step / common, b.step / common, common / (2**_SUM_BITS * after.step)
        # TFLite Micro divides in single precision for SUB, and in double for ADD.
        a_ratio, b_ratio, ratio = map(single if is_difference else float, ratios)
        terms = _terms(a.zero, a_ratio), _terms(b.zero, b_ratio) * (-1 if is_difference else 1)
        name, table, factor = "mprof_add", np.concatenate(terms), factor_of(ratio)
    axes = map(StridedLoop, result.dims, _steps(first, result), _steps(second, result))
    sizes, steps, other_steps = nested(merged(axes), 4)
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


def convert(node: Node, contents: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a QUANTIZE from float32, or a DEQUANTIZE."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    quantized = result if node.op == "QUANTIZE" else source
    step, zero = signed_scale(quantized, contents)
    flip = -128 * (quantized.dtype == "uint8")
    kernel = CFunction(f"mprof_{node.op.lower()}", _HEADER, "mprof_floats")
    shape = {"count": source.size, "zero": zero, "flip": flip, "scale": step}
    return [
        KernelCall(
            kernel, shape, TensorAddress(result), TensorAddress(source), work=20 * source.size
        )
    ]


def signed_scale(tensor: Tensor, contents: StoredTensors) -> QuantParams:
    """Return a tensor's scale, for a uint8 one as if its top bit were flipped."""
    step, zero = contents.scale(tensor)
    return QuantParams(step, zero - 128 * (tensor.dtype == "uint8"))


# The pieces of a split layer all ask for the same.
@functools.lru_cache(maxsize=64)
def _terms(zero: int, ratio: float) -> Array:
    factor, values = factor_of(ratio), (*range(128), *range(-128, 0))
    return np.array([factor.times(value - zero << _SUM_BITS) for value in values], np.int32)


def _steps(tensor: Tensor, result: Tensor) -> list[int]:
    dims = (1,) * (len(result.dims) - len(tensor.dims)) + tensor.dims
    return [step * (size > 1) for size, step in zip(dims, steps_of(dims), strict=True)]
