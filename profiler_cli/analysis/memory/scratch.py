"""The working memory that kernels take beside the activations, such as im2col.

The formulas for integer kernels are CMSIS-NN's, as TFLite Micro asks it when built with GCC.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.model import TFLITE, Graph, Node, UnknownShapeError

_HELIUM_CHANNEL_BLOCK = 124
#: The position of the weight in each convolution that is lowered to a matrix product.
_WEIGHTS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3, "CONV_2D": 1}


class Scratch(NamedTuple):
    """The largest scratch buffer of any layer. The layers use one buffer in turn."""

    nbytes: int
    layer: str | None


def largest_scratch(graph: Graph, formula: Callable[[Node], int]) -> Scratch:
    """Apply one of the formulas below to every layer."""
    largest = Scratch(0, None)
    for node in graph.walk():
        try:
            nbytes = 0 if node.folded else formula(node)
        except (UnknownShapeError, IndexError, ValueError, ZeroDivisionError):
            continue
        if nbytes > largest.nbytes:
            largest = Scratch(nbytes, node.name)
    return largest


def is_integer_tflite(node: Node) -> bool:
    """Return whether CMSIS-NN could have a kernel for a node."""
    first = node.inputs[0] if node.inputs else None
    return node.domain == TFLITE and first is not None and first.dtype in ("int8", "int16")


def whole_im2col(node: Node) -> int:
    """Count a row of taps for each place of one item's output, as a GEMM-based kernel has."""
    if node.op not in _WEIGHTS:
        return 0
    data, weight, output = node.input(0), node.input(_WEIGHTS[node.op]), node.output()
    taps, places = math.prod(weight.dims[1:]), output.size // output.dims[0] // weight.dims[0]
    is_depthwise = node.integer("group", 1) == data.dims[1] > 1 and node.domain != TFLITE
    is_its_input = taps * places * node.integer("group", 1) * data.dims[0] == data.size
    return 0 if is_depthwise or is_its_input else packed_bytes(taps * places, data.dtype) or 0


def cmsis_nn_dsp(node: Node) -> int:
    """Count for a Cortex-M4, M7 or M33: two columns of taps, widened to 16 bits."""
    if not is_integer_tflite(node):
        return 0
    if node.op == "AVERAGE_POOL_2D":
        return 4 * node.output().dims[-1]
    if node.op == "CONV_2D":
        return 0 if _is_pointwise(node) else 4 * 4 * math.ceil(_taps(node) / 4)
    if _is_plain_depthwise(node):
        is_special = node.input(1).dims[1:3] == (3, 3) and node.input(0).dtype == "int8"
        return 0 if is_special else 2 * _taps(node)
    return 0


def cmsis_nn_helium(node: Node) -> int:
    """Count for a Cortex-M55 or M85: four columns of taps."""
    if not is_integer_tflite(node) or node.op not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return 0
    area, width = math.prod(node.input(1).dims[1:3]), 1 + (node.input(0).dtype == "int16")
    if node.op == "CONV_2D":
        return 0 if _is_pointwise(node) else 4 * 16 * math.ceil(width * _taps(node) / 16)
    if node.input(0).dims[-1] == 1 < node.output().dims[-1]:  # it runs as a convolution
        return 4 * 16 * math.ceil(area / 16) + _taps(node)
    channels = _HELIUM_CHANNEL_BLOCK if width == 1 else node.output().dims[-1]
    return 4 * channels * area * width if _is_plain_depthwise(node) else 0


def _taps(node: Node) -> int:
    return math.prod(node.input(1).dims[1:])


def _is_pointwise(node: Node) -> bool:
    data = node.input(0)
    return data.dtype == "int8" and _taps(node) == node.input(1).dims[-1] == data.dims[-1]


def _is_plain_depthwise(node: Node) -> bool:
    if node.op != "DEPTHWISE_CONV_2D":
        return False
    dilations = node.integer("dilation_w_factor", 1), node.integer("dilation_h_factor", 1)
    return dilations == (1, 1) and node.input(0).dims[-1] == node.output().dims[-1]
