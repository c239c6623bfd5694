"""Lower softmax, its logarithm, and L2 normalisation."""

import math

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import c_name, require
from profiler_cli.devices.mcu.codegen.fixed_point import (
    ONE,
    exp_negative,
    quantize_multiplier,
    to_float32,
)
from profiler_cli.devices.mcu.codegen.operators.lookup_tables import (
    int16_table,
    real_attribute,
    require_scale,
)
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node

_HEADER = "mprof_normalize.h"
#: TFLite holds the distance from a row's largest value with 5 integer bits.
_INTEGER_BITS = 5
#: The steps in 1 and the zero point that TFLite fixes for an output, by both sides' types.
_OUTPUT_SCALES = {
    ("SOFTMAX", "int8", "int8"): (256, -128),
    ("SOFTMAX", "uint8", "uint8"): (256, 0),
    ("SOFTMAX", "int8", "int16"): (65536, -32768),
    ("SOFTMAX", "int16", "int16"): (32768, 0),
    ("LOG_SOFTMAX", "int8", "int8"): (16, 127),
    ("L2_NORMALIZATION", "int8", "int8"): (128, 0),
}
_Constants = tuple[dict[str, base.Value], base.Array | None]


def normalize(node: Node, stored: StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower any of the three, over the last axis."""
    source, result = node.input(0), node.output()
    require(source.dims == result.dims)
    require(not node.integer("fused_activation_function"), "with a fused activation")
    beta = real_attribute(node, "beta") if node.op == "SOFTMAX" else 1.0
    shape: dict[str, base.Value] = {
        "rows": source.size // source.dims[-1],
        "depth": source.dims[-1],
    }
    if source.dtype == "float32":
        kernel = base.CFunction("mprof_normalize_floats", _HEADER, "mprof_rows", (c_name(node.op),))
        return [base.call_of(kernel, shape | {"beta": beta}, result, source, work=60 * source.size)]
    before, suffix = stored.quant_params(source), "int16" if source.dtype == "int16" else "bytes"
    require_scale(
        stored.quant_params(result),
        *_OUTPUT_SCALES[node.op, source.dtype or "", result.dtype or ""],
    )
    if node.op == "L2_NORMALIZATION":
        require(source.dims[-1] < 2**15, "over so many values that their sum could overflow")
        constants: _Constants = {"input_zero": before.zero_point}, None
    else:
        constants = (_int16_powers if source.dtype == "int16" else _byte_powers)(
            beta * before.scale
        )
    arguments = f"mprof_{node.op.lower()}_{suffix}", c_name(source.dtype), c_name(result.dtype)
    kernel = base.CFunction("mprof_by_rows", _HEADER, "mprof_rows", arguments)
    return [
        base.call_of(
            kernel, shape | constants[0], result, source, table=constants[1], work=40 * source.size
        )
    ]


def _byte_powers(scale: float) -> _Constants:
    """A byte has 256 possible distances from the largest, so exp is a table."""
    real = min(scale * 2 ** (31 - _INTEGER_BITS), ONE)
    require(real > 1, "whose scaled input is almost zero, as untrained weights can leave it")
    half = quantize_multiplier(real / 2)  # the whole may be more than that function takes
    factor = half._replace(shift=half.shift + 1)
    radius = (2**_INTEGER_BITS - 1) << (31 - _INTEGER_BITS) >> factor.shift
    powers = [
        exp_negative(-factor.times(-d), _INTEGER_BITS) if d <= radius else 0 for d in range(256)
    ]
    inverse = quantize_multiplier(2 ** (31 - factor.shift) / factor.multiplier)
    return {"factor": factor, "inverse": inverse, "radius": radius}, np.array(powers, np.int32)


def _int16_powers(scale: float) -> _Constants:
    def spanning(width: float, zero_point: int) -> QuantParams:
        return QuantParams(to_float32(width / 65535), zero_point)

    powers = int16_table(math.exp, spanning(10, 32767), spanning(2, 0))
    inverses = int16_table(lambda x: 1 / to_float32(1 + x), spanning(1, -32768), spanning(2, 0))
    return {"factor": quantize_multiplier(scale / (10 / 65535))}, np.concatenate([powers, inverses])
