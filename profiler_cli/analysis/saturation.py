"""Find the int8 layers of an ONNX model that x86 without VNNI computes wrongly.

Such a CPU multiplies unsigned activations by signed weights in pairs, and adds each pair in 16
bits, which saturate. A pair is safe if its weights add up to at most 128 in magnitude.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from profiler_cli.graph.formats.constants import ConstantReader, UnreadableError
from profiler_cli.graph.ir.families import weight_position
from profiler_cli.graph.ir.model import Model, Node, Role, Tensor, tensor_writers

_MAX_PAIR = 128
#: The operators that onnxruntime runs with those kernels. The first take dequantized operands.
_FUSED = ("Conv", "Gemm", "MatMul")
_INTEGER = (
    *("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
    *("QAttention", "QGemm", "QLinearConv", "QLinearMatMul"),
)


def saturating_layers(model: Model) -> list[str]:
    """Name the layers that have a pair of weights which can saturate."""
    found, reader = [], None
    for node, weights in _signed_weights(model) if model.format == "onnx" else ():
        reader = reader or ConstantReader(model)
        with contextlib.suppress(UnreadableError):
            values = reader.values(weights).whole().astype(np.int16)
            if node.is_convolution:
                rows = np.moveaxis(values, 1, -1).reshape(len(values), -1)
            else:
                rows = values if node.integer("transB") else np.swapaxes(values, -1, -2)
            if np.abs(rows[..., 1::2] + rows[..., :-1:2]).max(initial=0) > _MAX_PAIR:
                found.append(node.name)
    return found


def _signed_weights(model: Model) -> Iterator[tuple[Node, Tensor]]:
    """Depthwise convolutions have other kernels, and so has a layer whose input stays float."""
    writers = tensor_writers(model.graph.walk())
    for node in model.graph.walk():
        position = weight_position(node.op)
        if node.op not in (*_FUSED, *_INTEGER) or not node.has_input(position):
            continue
        weights = node.input(position)
        if node.op in _FUSED:
            sources = [writers.get(tensor) for tensor in node.given((0, 1))]
            given = [s.input(0) for s in sources if s and s.op == "DequantizeLinear"]
            if len(given) < 2 or given[0].dtype not in ("int8", "uint8"):
                continue
            weights = given[1]
        shape = weights.shape or ()
        is_depthwise = node.integer("group", 1) > 1 and shape[1:2] == (1,)
        if (
            weights.role is Role.CONSTANT
            and weights.dtype == "int8"
            and shape[1:]
            and not is_depthwise
        ):
            yield node, weights


def saturation_warning(layers: list[str], where: str) -> str:
    """Say that some layers saturate, and what to do."""
    more = f" and {len(layers) - 1:,} more" if layers[1:] else ""
    return (
        f'The int8 weights of "{layers[0]}"{more} overflow 16 bits {where}, which costs accuracy. '
        'Quantize the float model with "mprof convert", or set session.x64quantprecision to 1.'
    )
