"""The sliding windows of convolutions and pools in both formats, and folding pads into them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.graph.ir.families import weight_position
from profiler_cli.graph.ir.model import TFLITE, Attribute, Graph, Node, Role, Tensor, operator_keys
from profiler_cli.graph.rewrite.drafts import FileContents, Pads, flat, make_variant, paired

CONVOLUTIONS = operator_keys("Conv ConvInteger QLinearConv", tflite="CONV_2D DEPTHWISE_CONV_2D")
MAX_POOLS = (("", "MaxPool"), (TFLITE, "MAX_POOL_2D"))
AVERAGE_POOLS = (("", "AveragePool"), (TFLITE, "AVERAGE_POOL_2D"))
_SAME, _VALID = 0, 1
PADS = (("", "Pad"), (TFLITE, "PAD"), (TFLITE, "PADV2"))
_ZERO_PADDED = (("", "Conv"), (TFLITE, "CONV_2D"), (TFLITE, "DEPTHWISE_CONV_2D"))


class Window(NamedTuple):
    """How a node reads one axis of its input."""

    axis: int
    #: From the first tap to the last, with dilation.
    extent: int
    stride: int
    before: int
    after: int


def sliding_windows(node: Node) -> list[Window]:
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
    geometry = zip(axes, kernel, strides, dilations, given, strict=True)
    for axis, taps, stride, dilation, pads in geometry:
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
    for window, (before, after) in zip(sliding_windows(node), pads, strict=True):
        size, extent, stride = sizes[window.axis], window.extent, window.stride
        count = (size + before + after - extent) // stride + 1
        if count != -(-size // stride) or before != _overhang(size, count, extent, stride) // 2:
            return None
    return {"padding": _SAME}


def is_hybrid(node: Node) -> bool:
    """Return whether a TFLite kernel quantizes its input as it runs, by the range of all of it."""
    types = [tensor.dtype for tensor in node.inputs[:2] if tensor]
    return node.domain == TFLITE and types[0] == "float32" and "int" in (types[-1] or "")


def _geometry(node: Node, axes: range) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    weight = node.input(weight_position(node.op)).dims if node.key in CONVOLUTIONS else ()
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


def fold_pads(graph: Graph, contents: FileContents) -> tuple[Graph, list[Node]]:
    """Fold pads into their readers where no value changes. Return the graph and the folded pads."""
    readers: dict[Tensor | None, list[Node]] = {}
    for node in graph.nodes:
        for tensor in node.inputs + node.captures:
            readers.setdefault(tensor, []).append(node)
    gone: dict[Node, None] = {}
    variants: dict[Node, Node | None] = {}
    for pad in graph.nodes:
        pads = None if pad.folded else pad_amounts(pad, contents)
        if pads is not None and pad.output() not in graph.outputs:
            found = {n: _absorbing(n, pad, pads, contents) for n in readers.get(pad.output(), ())}
            if found and all(found.values()):
                variants |= found
                gone[pad] = None
    if gone:
        graph = graph.running(variants.get(n) or n for n in graph.nodes if n not in gone)
    return graph, list(gone)


def pad_amounts(node: Node, contents: FileContents) -> Pads | None:
    """Return the amounts of a node that pads with a constant, if they are known."""
    if node.key not in PADS or node.text("mode", "constant") != "constant":
        return None
    operands = [t for t in node.inputs[1:] if t]
    if any(t.role is not Role.CONSTANT or contents.values(t) is None for t in operands):
        return None
    listed = _listed(node, 1, contents) or node.integers("pads")
    pads = tuple(zip(listed[::2], listed[1::2], strict=True))
    if node.domain != TFLITE:
        rank = len(node.input(0).dims)
        axes = [axis % rank for axis in _listed(node, 3, contents) or range(rank)]
        by_axis = dict(zip(axes, paired(listed), strict=False))
        pads = tuple(by_axis.get(axis, (0, 0)) for axis in range(rank))
    return pads if listed and min(listed) >= 0 else None


def _absorbing(node: Node, pad: Node, pads: Pads, contents: FileContents) -> Node | None:
    """Return a node that reads a pad's input in place of its output."""
    windows, data = sliding_windows(node), pad.input(0)
    if not windows or node.inputs[0] is not pad.output() or pad.output() in node.inputs[1:]:
        return None
    is_spatial = sum(flat(pads)) == sum(sum(pads[window.axis]) for window in windows)
    is_requantized = contents.quantization(data) != contents.quantization(pad.output())
    is_plain = len(node.outputs) == 1 and not node.integer("ceil_mode") and not is_hybrid(node)
    # What SAME adds depends on the shapes, which an ONNX model may go on leaving open.
    if not (is_spatial and is_plain) or is_requantized or node.text("auto_pad").startswith("SAME"):
        return None
    total = tuple((w.before + pads[w.axis][0], w.after + pads[w.axis][1]) for w in windows)
    changes = padded_by(node, data.dims, total)
    if changes is None:
        return None
    zero, lowest = _fill_kind(pad, contents)
    # onnxruntime takes no pool whose pad is as large as its kernel.
    kernel = node.integers("kernel_shape") or [window.extent for window in windows]
    is_narrow = all(max(each) < taps for each, taps in zip(total, kernel, strict=True))
    if node.key in MAX_POOLS:
        is_exact = lowest and is_narrow and set(node.integers("dilations")) <= {1}
    elif node.key == ("", "AveragePool"):
        counts_pads = node.integer("count_include_pad") or not any(node.integers("pads"))
        is_exact = zero and is_narrow and bool(counts_pads)
        counted: dict[str, Attribute] = {"count_include_pad": 1}
        changes |= counted
    else:
        is_exact = zero and node.key in _ZERO_PADDED
    return make_variant(node, (data, *node.inputs[1:]), node.outputs, changes) if is_exact else None


def _fill_kind(pad: Node, contents: FileContents) -> tuple[bool, bool]:
    """Return whether a pad fills with what stands for 0, and whether with the lowest value."""
    _, zero = contents.quantization(pad.output()) or (1, 0)
    given = contents.values(pad.input(2)) if pad.has_input(2) else None
    fill = given.item() if given is not None and given.size else pad.attributes.get("value", zero)
    dtype = pad.output().dtype or ""
    if dtype not in ("float16", "float32", "float64", "int8", "int16", "uint8"):
        return fill == zero, False
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return fill == zero, isinstance(fill, (int, float)) and fill <= float(limits.min)


def _listed(node: Node, position: int, contents: FileContents) -> tuple[int, ...]:
    values = contents.values(node.input(position)) if node.has_input(position) else None
    return () if values is None else tuple(map(int, values.flat))
