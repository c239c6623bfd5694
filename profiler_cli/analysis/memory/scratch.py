"""The working memory that kernels take beside the activations, such as im2col."""

import math
from collections.abc import Callable
from typing import NamedTuple

from profiler_cli.analysis.tflm import cmsis_nn
from profiler_cli.analysis.tflm.builds import MicroBuild
from profiler_cli.analysis.tflm.operands import MicroCall, MicroTensor
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.families import weight_position
from profiler_cli.graph.ir.model import TFLITE, Graph, Node, UnknownShapeError

_CMSIS_NN = {
    "AVERAGE_POOL_2D": cmsis_nn.average_pool,
    "CONV_2D": cmsis_nn.convolution,
    "DEPTHWISE_CONV_2D": cmsis_nn.depthwise,
}
#: The convolutions that are lowered to a matrix product.
_LOWERED = ("Conv", "FusedConv", "ConvInteger", "QLinearConv", "CONV_2D")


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
    if node.op not in _LOWERED:
        return 0
    data, weight, output = node.input(0), node.input(weight_position(node.op)), node.output()
    taps, places = math.prod(weight.dims[1:]), output.size // output.dims[0] // weight.dims[0]
    is_depthwise = node.integer("group", 1) == data.dims[1] > 1 and node.domain != TFLITE
    is_its_input = taps * places * node.integer("group", 1) * data.dims[0] == data.size
    return 0 if is_depthwise or is_its_input else packed_bytes(taps * places, data.dtype) or 0


def cmsis_nn_dsp(node: Node) -> int:
    """Count a convolution or an average pool on a Cortex-M4, M7 or M33."""
    if not is_integer_tflite(node) or node.op not in _CMSIS_NN:
        return 0
    inputs, outputs = (
        [MicroTensor(tensor.dims, tensor.dtype) if tensor else None for tensor in side]
        for side in (node.inputs, node.outputs)
    )
    call = MicroCall(node.op, inputs, outputs, node.attributes)
    return sum(_CMSIS_NN[node.op](call, MicroBuild("dsp")).scratch)
