"""Lower the functions of one element: activations, conversions and casts."""

import math

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import QUANTIZED, KernelCall, c_name, require
from profiler_cli.devices.mcu.codegen.fixed_point import quantize_multiplier
from profiler_cli.devices.mcu.codegen.operators import (
    binary,
    copies,
    geometry,
    lookup_tables,
)
from profiler_cli.devices.mcu.codegen.operators.lookup_tables import element_call
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

#: The functions that are two straight lines, which meet at 0.
_BENT = (*geometry.RELUS, "ABS", "LEAKY_RELU", "QUANTIZE")
#: The sigmoid's table takes its input in units of 1 / (3 x 2^12).
_SIGMOID_BITS = 12


def apply(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a function of one element, or a QUANTIZE."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    if "float32" in (source.dtype, result.dtype) and source.dtype != result.dtype:
        quantized = result if node.op == "QUANTIZE" else source
        return [conversion(source, result, stored.quant_params(quantized))]
    if source.dtype not in QUANTIZED and node.op != "QUANTIZE":
        return [_unquantized(node, source, result)]
    before, after = stored.quant_params(source), stored.quant_params(result)
    if {source.dtype, result.dtype} <= {"int8", "uint8"}:
        return [lookup_tables.look_up(node, before, after)]
    if node.op in _BENT:
        return [_bent(node, before, after)]
    if node.op in ("LOGISTIC", "TANH"):
        lookup_tables.require_scale(after, 32768, 0)
        require(not before.zero_point, "with a zero point that is not 0")
        return [sigmoid(node.op, source, result, *_sigmoid_scaling(node.op, before.scale))]
    table = lookup_tables.int16_table(lookup_tables.real_function(node), before, after)
    return [element_call("look_up_int16", source, result, table=table)]


def conversion(source: Tensor, result: Tensor, params: QuantParams) -> KernelCall:
    """Quantize floats, or dequantize integers."""
    name, quantized = ("quantize", result) if source.dtype == "float32" else ("dequantize", source)
    require(quantized.dtype in QUANTIZED, f"from {source.dtype} to {result.dtype}")
    shape = {"zero": params.zero_point, "scale": params.scale}
    return element_call(name, source, result, c_name(quantized.dtype), shape=shape)


def cast(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a change of type, which takes no notice of scales."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    if source.dtype == result.dtype:
        return copies.copy(source, result)
    return [element_call("cast", source, result, c_name(source.dtype), c_name(result.dtype))]


def sigmoid(
    op: str, source: Tensor, result: Tensor, multiplier: int = 3, shift: int = 0
) -> KernelCall:
    """Apply LOGISTIC or TANH to floats, or to int16, whose scale is 2^-12 by default."""
    if source.dtype == "float32":
        return element_call("map", source, result, f"mprof_{op.lower()}")
    shape, table = {"multiplier": multiplier, "shift": shift}, lookup_tables.SIGMOID
    return element_call(
        "sigmoid_int16", source, result, int(op == "TANH"), shape=shape, table=table
    )


def _sigmoid_scaling(op: str, scale: float) -> tuple[int, int]:
    power = math.log2(scale) + _SIGMOID_BITS
    if abs(power - round(power)) < 1e-3 and round(power) in (0, int(op == "TANH")):
        return 3 << round(power), 0
    multiplier, shift = 3 * scale * 2**_SIGMOID_BITS, 0
    require(multiplier < 2**15, "with a scale that is too large")
    while multiplier <= 32767 / 2 and shift < 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return int(multiplier), shift


def _bent(node: Node, before: QuantParams, after: QuantParams) -> KernelCall:
    source, result = node.input(0), node.output()
    ratio = before.scale / after.scale
    slope = {"ABS": -ratio, "LEAKY_RELU": lookup_tables.leaky_slope(node, before, after)}.get(
        node.op
    )
    limits = geometry.quantized_range(
        result.dtype, after, *geometry.RELUS.get(node.op, geometry.NO_LIMITS)
    )
    return binary.rescale(
        source, result, before.zero_point, quantize_multiplier(ratio), limits, slope
    )


def _unquantized(node: Node, source: Tensor, result: Tensor) -> KernelCall:
    def with_number(
        operation: str, number: float, limits: geometry.OutputRange | None = None
    ) -> KernelCall:
        other = base.constant(np.array(number, source.dtype))
        return binary.pair_call(operation, source, other, result, limits)

    if node.op in geometry.RELUS:
        return with_number(
            "MUL", 1, geometry.quantized_range(result.dtype, None, *geometry.RELUS[node.op])
        )
    if node.op == "LEAKY_RELU":
        return with_number("PRELU", lookup_tables.real_attribute(node, "alpha"))
    if node.op in ("NEG", "LOGICAL_NOT"):
        return with_number("MUL", -1) if node.op == "NEG" else with_number("EQUAL", 0)
    if node.op == "SQUARE":
        return binary.pair_call("MUL", source, source, result)
    name = "approximate_gelu" if node.integer("approximate") else node.op.lower()
    return element_call("map", source, result, f"mprof_{name}")
