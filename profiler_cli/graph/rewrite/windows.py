"""The sliding windows of convolutions and pools, in both formats."""

from collections.abc import Sequence
from typing import NamedTuple

from profiler_cli.graph.ir.model import TFLITE, Attribute, Node
from profiler_cli.graph.rewrite.drafts import Pads, flat, paired

#: The position of each convolution's weight.
CONVOLUTIONS = {
    ("", "Conv"): 1,
    ("", "ConvInteger"): 1,
    ("", "QLinearConv"): 3,
    (TFLITE, "CONV_2D"): 1,
    (TFLITE, "DEPTHWISE_CONV_2D"): 1,
}
MAX_POOLS = (("", "MaxPool"), (TFLITE, "MAX_POOL_2D"))
AVERAGE_POOLS = (("", "AveragePool"), (TFLITE, "AVERAGE_POOL_2D"))
_SAME, _VALID = 0, 1


class Window(NamedTuple):
    """How a node reads one axis of its input."""

    axis: int
    #: From the first tap to the last, with dilation.
    extent: int
    stride: int
    before: int
    after: int


def windows_of(node: Node) -> list[Window]:
    """Return a window for each spatial axis, or none for another kind of node."""
    if node.key not in (*CONVOLUTIONS, *MAX_POOLS, *AVERAGE_POOLS):
        return []
    sizes, outputs = node.input(0).dims, node.output().dims
    axes = range(1, 3) if node.domain == TFLITE else range(2, len(sizes))
    kernel, strides, dilations = _geometry(node, axes)
    mode = node.text("auto_pad", "NOTSET")
    if node.domain == TFLITE:
        mode = "SAME_UPPER" if node.integer("padding") == _SAME else "VALID"
    given = paired(node.integers("pads") if mode == "NOTSET" else ()) or ((0, 0),) * len(axes)
    windows = []
    for axis, taps, stride, dilation, pads in zip(
        axes, kernel, strides, dilations, given, strict=True
    ):
        extent = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = _overhang(sizes[axis], outputs[axis], extent, stride)
            before = (total + (mode == "SAME_LOWER")) // 2
            pads = before, total - before
        windows.append(Window(axis, extent, stride, *pads))
    return windows


def padded_by(node: Node, sizes: Sequence[int], pads: Pads) -> dict[str, Attribute] | None:
    """Return the attributes with which a node pads an input of some shape, if it can.

    `pads` is for the spatial axes. TFLite has no more than SAME and VALID.
    """
    if node.domain != TFLITE:
        resets: dict[str, Attribute] = {"auto_pad": "NOTSET", "ceil_mode": 0}
        return {"pads": flat(pads), **{k: v for k, v in resets.items() if k in node.attributes}}
    if not any(flat(pads)):
        return {"padding": _VALID}
    for window, (before, after) in zip(windows_of(node), pads, strict=True):
        size, extent, stride = sizes[window.axis], window.extent, window.stride
        count = (size + before + after - extent) // stride + 1
        if count != -(-size // stride) or before != _overhang(size, count, extent, stride) // 2:
            return None
    return {"padding": _SAME}


def is_hybrid(node: Node) -> bool:
    """Tell whether a TFLite kernel quantizes its input as it runs, by the range of all of it."""
    types = [tensor.dtype for tensor in node.inputs[:2] if tensor]
    return node.domain == TFLITE and types[0] == "float32" and "int" in (types[-1] or "")


def _geometry(node: Node, axes: range) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    weight = node.input(CONVOLUTIONS[node.key]).dims if node.key in CONVOLUTIONS else ()
    kernel = weight[axes.start : axes.stop]
    if node.domain == TFLITE:
        kernel = kernel or (node.integer("filter_height"), node.integer("filter_width"))
        strides = node.integer("stride_h", 1), node.integer("stride_w", 1)
        return kernel, strides, [node.integer(f"dilation_{a}_factor", 1) for a in "hw"]
    ones = (1,) * len(axes)
    kernel = kernel or node.integers("kernel_shape")
    return kernel, node.integers("strides") or ones, node.integers("dilations") or ones


def _overhang(size: int, count: int, extent: int, stride: int) -> int:
    return max(0, (count - 1) * stride + extent - size)
