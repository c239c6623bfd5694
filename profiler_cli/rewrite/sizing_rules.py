"""Edits for operators that are told the size of their output, or of their window."""

from collections.abc import Iterator

from profiler_cli.graph.model import TFLITE
from profiler_cli.rewrite.edits import (
    Edit,
    Integers,
    SetAttribute,
    SetOperand,
    Site,
    Transpose,
    rule,
)
from profiler_cli.rewrite.layout import new_shape, regroup
from profiler_cli.rewrite.tracker import refusal
from profiler_cli.units import format_shape

_LARGEST_USUAL_WINDOW = 3


def _follows_by_itself(given: Integers, old: Integers) -> bool:
    """Tell whether the graph works a shape out from the new ones. 0, 1 and -1 are no sizes."""
    return any(size > 1 and size != was for size, was in zip(given[::-1], old[::-1], strict=False))


@rule("Reshape", tflite="RESHAPE")
def _reshape(site: Site) -> Iterator[Edit]:
    node, (before, after, old) = site.node, site.sizes()
    given = site.operand(1) or node.integers("new_shape")
    if not site.tracker.changed(node.input(0)) or 0 in old or _follows_by_itself(given, old):
        return
    open_axis = given.index(-1) if -1 in given and not site.tracker.batch else 0
    layout = regroup(site.tracker.layout(node.input(0)), old, open_axis)
    if layout is None:
        cut = f"makes {format_shape(old)} of {format_shape(before)}"
        raise refusal(node, f"{cut}, and {format_shape(after)} cannot be cut up in that way")
    wanted = new_shape(layout)
    if site.tracker.batch and (order := _hidden_transpose(before, after, old, wanted)):
        yield Transpose(order)
        return
    agrees = len(given) == len(wanted) and all(
        size in (-1, new) or (size == 0 and after[axis : axis + 1] == (new,))
        for axis, (size, new) in enumerate(zip(given, wanted, strict=True))
    )
    if not agrees:
        yield SetOperand(1, wanted)


def _hidden_transpose(
    before: Integers, after: Integers, old: Integers, wanted: Integers
) -> Integers:
    """Converters write a Transpose that only moves a batch of 1 as a Reshape."""
    units = [axis for axis, size in enumerate(before) if size == 1]
    others = [axis for axis, size in enumerate(before) if size != 1]
    is_merged = any(1 < was != new for was, new in zip(old, wanted, strict=True))
    same_sizes = [before[axis] for axis in others] == [size for size in old if size != 1]
    if not (is_merged and same_sizes and len(before) == len(old) and 1 in old):
        return ()
    if any(after[axis] != before[axis] for axis in others):
        return ()
    units.sort(key=lambda axis: after[axis] == 1)
    return tuple((units if size == 1 else others).pop(0) for size in old)


@rule("Expand", tflite="BROADCAST_TO")
def _expand(site: Site) -> Iterator[Edit]:
    before, after, old = site.sizes()
    if before == after or _follows_by_itself(site.operand(1) or (), old):
        return
    # A mask of 1 x length is spread to length x length.
    resized = {was: size for was, size in zip(before, after, strict=True) if 1 < was != size}
    padding = (1,) * (len(old) - len(before))
    sizes = zip(padding + before, padding + after, old, strict=True)
    wanted = tuple(new if was == out else resized.get(out, out) for was, new, out in sizes)
    if wanted != site.operand(1):
        yield SetOperand(1, wanted)


@rule("Resize", tflite="RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(site: Site) -> Iterator[Edit]:
    node, (before, after, old) = site.node, site.sizes()
    position, axes = (1, (1, 2)) if node.domain == TFLITE else (3, node.integers("axes"))
    axes = tuple(axis % len(old) for axis in axes or range(len(old)))
    if site.operand(position) != tuple(old[axis] for axis in axes):
        return

    def size(axis: int) -> int:
        was, new, out = before[axis], after[axis], old[axis]
        if was == out:
            return new
        if seen := site.tracker.size_seen(old, axis):  # a skip connection
            return seen
        if was == new:
            return out
        if site.tracker.is_input(node.input(0)) or (out % was and was % out):
            site.assume("keeps its output size")
            return out
        site.assume("keeps its ratio")
        return max(1, new * out // was)

    if (wanted := tuple(map(size, axes))) != site.operand(position):
        yield SetOperand(position, wanted)


@rule("ConvTranspose", tflite="CONV_3D_TRANSPOSE TRANSPOSE_CONV")
def _transposed_convolution(site: Site) -> Iterator[Edit]:
    node = site.node
    if node.domain == TFLITE:
        before, after, old = site.sizes(2)
        steps = [node.integer(f"stride_{name}") for name in "dhw"[5 - len(old) :]]
        strides = (1, *steps, 0)
    else:
        before, after, old = site.sizes()
        strides = (1, 0, *(node.integers("strides") or (1,) * (len(old) - 2)))
    wanted = []
    for axis, stride in enumerate(strides):
        size = old[axis] + (after[axis] - before[axis]) * stride
        seen = site.tracker.size_seen(old, axis) or size
        wanted.append(seen if abs(seen - size) < stride else size)
    if node.domain == TFLITE and site.operand(0) == old != tuple(wanted):
        yield SetOperand(0, tuple(wanted))
    elif (stated := node.integers("output_shape")) and stated != tuple(wanted[-len(stated) :]):
        yield SetAttribute("output_shape", tuple(wanted[-len(stated) :]))


@rule("AveragePool LpPool MaxPool", "QLinearAveragePool", "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def _global_pool(site: Site) -> Iterator[Edit]:
    """A window over a whole axis stays one."""
    node, is_tflite = site.node, site.node.domain == TFLITE
    spatial = slice(1, -1) if is_tflite or node.integer("channels_last") else slice(2, None)
    before, after, old = (shape[spatial] for shape in site.sizes())
    names = ("filter_height", "filter_width", "stride_h", "stride_w")
    kernel = list(map(node.integer, names[:2]) if is_tflite else node.integers("kernel_shape"))
    strides = list(map(node.integer, names[2:]) if is_tflite else node.integers("strides"))
    strides, given = strides or [1] * len(kernel), tuple(kernel)
    for axis, (was, new, out) in enumerate(zip(before, after, old, strict=True)):
        is_small = kernel[axis] <= _LARGEST_USUAL_WINDOW
        if was != new and out == 1 and kernel[axis] > 1:
            if is_small and "max" in node.op.lower():
                site.assume("covers its whole input")
            kernel[axis] = max(1, kernel[axis] + new - was)
            strides[axis] = max(kernel[axis], new)
        elif was != new and kernel[axis] == strides[axis] and not is_small:
            site.assume("keeps its window, though it may stand for an adaptive pool")
    if tuple(kernel) != given and is_tflite:
        yield from map(SetAttribute, names, kernel + strides)
    elif tuple(kernel) != given:
        yield SetAttribute("kernel_shape", tuple(kernel))
        yield SetAttribute("strides", tuple(strides))
