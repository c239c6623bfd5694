"""The edits that let each kind of operator, in either format, take new input shapes.

Exporters write sizes into constants and attributes, and each rule knows where one kind of operator
keeps them. An edit depends on the shapes that the earlier edits give, so the rules run node by node
beside the format's own shape inference. They are heuristics: `transform/reshape/verify.py` checks
the copy's outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from profiler_cli.core.units import format_shape
from profiler_cli.graph.ir.dimensions import with_size
from profiler_cli.graph.ir.model import TFLITE, Node, OperatorRules, Role, Tensor, is_complete
from profiler_cli.graph.rewrite.shape_propagation import (
    ShapePropagator,
    extent,
    new_shape,
    node_error,
    regroup,
)

Integers = tuple[int, ...]
_MAX_USUAL_WINDOW = 3


class SetOperand(NamedTuple):
    """Give a node a constant list of integers in place of an operand."""

    position: int
    values: Integers


class SetAttribute(NamedTuple):
    """Change an attribute."""

    name: str
    value: int | Integers


class Repeat(NamedTuple):
    """Repeat a constant, or a state, until it has a shape."""

    position: int
    shape: Integers


class Transpose(NamedTuple):
    """Turn a Reshape into a Transpose."""

    order: Integers


Edit = SetOperand | SetAttribute | Repeat | Transpose


@dataclass(frozen=True, slots=True)
class Site:
    """A node as the file has it, on its way into the copy."""

    node: Node
    propagator: ShapePropagator
    #: The integers in an operand, if they are known before the model runs.
    operand: Callable[[int], Integers | None]

    def assume(self, assumption: str) -> None:
        """Note an assumption that was needed because the file does not say how this node scales."""
        self.propagator.assumptions.append((self.node, assumption))

    def sizes(self, position: int = 0) -> tuple[Integers, Integers, Integers]:
        """Return an input's old shape and its new one, and the output's old shape."""
        data = self.node.input(position)
        return data.dims, self.propagator.shape(data), self.node.output().dims


_RULES = OperatorRules[Callable[[Site], Iterator[Edit]]]()


def edits_for(site: Site) -> list[Edit]:
    """Return what must change in a node, or raise ReshapeError."""
    node = site.node
    operands = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if node.key not in _RULES or not all(is_complete(tensor.shape) for tensor in operands):
        return []
    return list(_RULES[node.key](site))


@_RULES.add("Concat", tflite="CONCATENATION PACK")
def _join(site: Site) -> Iterator[Edit]:
    """A constant that is joined to each item, such as a class token, is needed once an item."""
    node, propagator = site.node, site.propagator
    changed_input = next(filter(propagator.changed, node.inputs), None)
    if changed_input is None or not propagator.batch:
        return
    for axis, factors in enumerate(propagator.layout(changed_input)):
        joins_here = node.op != "PACK" and node.output().dims[axis] != changed_input.dims[axis]
        if extent(factors).changed and not joins_here:
            for position, tensor in enumerate(node.inputs):
                yield from _repeat(site, position, tensor, axis, extent(factors).new)


@_RULES.add("GRU LSTM RNN")
def _recurrent(site: Site) -> Iterator[Edit]:
    """The lengths and the first states are needed once an item."""
    node, axis = site.node, 0 if site.node.integer("layout") else 1
    before, after = node.input(0).dims, site.propagator.shape(node.input(0))
    batch, was, new = after[axis], before[1 - axis], after[1 - axis]
    is_stored = node.has_input(4) and node.input(4).role is Role.CONSTANT
    if is_stored and was != new and set(site.operand(4) or ()) == {was}:
        yield SetOperand(4, (new,) * batch)
    for position, tensor in enumerate(node.inputs[4:7], 4):
        yield from _repeat(site, position, tensor, axis if position > 4 else 0, batch)


@_RULES.add(
    tflite="BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN LSTM RNN SVDF "
    "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN"
)
def _stateful(site: Site) -> Iterator[Edit]:
    """Each item has a state of its own."""
    node = site.node
    batch = site.propagator.shape(node.input(0))[node.integer("time_major")]
    for position, tensor in enumerate(node.inputs):
        if tensor and tensor.role is Role.STATE:
            yield from _repeat(site, position, tensor, 0, batch)


@_RULES.add("Loop", tflite="WHILE")
def _loop(site: Site) -> Iterator[Edit]:
    """Nothing in a loop is edited, so the loop would make the old number of trips."""
    node, propagator = site.node, site.propagator
    trips = sum(body.repeats or 0 for body in node.bodies[-1:])
    is_computed = node.op == "Loop" and site.operand(0) not in (None, (trips,))
    for tensor in filter(propagator.changed, (*node.inputs, *node.captures)):
        assert tensor
        for was, new in zip(tensor.dims, propagator.shape(tensor), strict=True):
            if 1 < trips == was != new and not is_computed:
                raise node_error(node, f"makes {trips:,} trips over an axis that would be {new:,}")
    yield from ()


def _repeat(
    site: Site, position: int, tensor: Tensor | None, axis: int, size: int
) -> Iterator[Edit]:
    if tensor and tensor.role is not Role.ACTIVATION and tensor.dims[axis] not in (0, size):
        yield Repeat(position, with_size(tensor.dims, axis, size))


@_RULES.add("Slice", tflite="SLICE STRIDED_SLICE")
def _slice(site: Site) -> Iterator[Edit]:
    node, (before, after, _) = site.node, site.sizes()
    starts = site.operand(1) or node.integers("starts")
    stops = site.operand(2) or node.integers("ends")
    if before == after or not starts or len(starts) != len(stops):
        return
    axes = (site.operand(3) or node.integers("axes")) if node.op == "Slice" else ()
    steps = site.operand({"Slice": 4}.get(node.op, 3)) or (1,) * len(starts)
    new_starts, new_stops = list(starts), list(stops)
    for index, axis in _sliced_axes(node, axes or range(len(starts)), len(before)):
        start, stop, was, new = starts[index], stops[index], before[axis], after[axis]
        if _has_bit(node, "begin_mask", index):
            start = 0
        if node.op == "SLICE":  # it has sizes in place of ends
            stop = -1 if stop < 0 else start + stop
        elif _has_bit(node, "shrink_axis_mask", index):
            stop = start + 1
        elif _has_bit(node, "end_mask", index):
            stop = -1
        if was != new and steps[index] > 0 and start >= 0:
            moved, stop_moved = _move(site, start, stop, was, new)
            new_starts[index] += moved
            new_stops[index] += stop_moved - (moved if node.op == "SLICE" and stop >= 0 else 0)
    for position, name, given, wanted in (
        (1, "starts", starts, tuple(new_starts)),
        (2, "ends", stops, tuple(new_stops)),
    ):
        if given != wanted:
            in_attribute = name in node.attributes
            yield SetAttribute(name, wanted) if in_attribute else SetOperand(position, wanted)


def _sliced_axes(node: Node, axes: Sequence[int], rank: int) -> Iterator[tuple[int, int]]:
    """Pair each entry of a slice's bounds with the axis that it cuts."""
    added = [index for index in range(len(axes)) if _has_bit(node, "new_axis_mask", index)]
    shift = 0
    for index, axis in enumerate(axes):
        if _has_bit(node, "ellipsis_mask", index):
            shift += rank - (len(axes) - len(added))
        elif index in added:
            shift -= 1
        else:
            yield index, axis + shift


def _has_bit(node: Node, mask: str, index: int) -> bool:
    return bool(node.integer(mask) >> index & 1)


def _move(site: Site, start: int, stop: int, was: int, new: int) -> tuple[int, int]:
    """Return how far a cut's bounds move when its axis grows. An open end stays as it is."""
    is_open = stop < 0 or stop > max(was, new) or stop == new > was
    length, growth = (was if is_open else min(stop, was)) - start, new - was
    reaches_end = start + length == was
    to_end = 0 if is_open else growth + min(was - stop, 0)
    if site.propagator.batch:
        return 0, to_end if length == was else 0
    few = max(2, was // 8)
    if was - length <= few and 2 * length > was:
        if to_end and not reaches_end:
            site.assume("keeps its margins")
        return 0, to_end
    # The first or the last, such as a class token or the final step.
    if length <= few and (start == 0 or (reaches_end and start + growth >= 0)):
        if length > 1:
            site.assume(f"keeps its length of {length:,}")
        return (growth, to_end) if start else (0, 0)
    raise node_error(site.node, f"takes a fixed part of an axis of {was:,}, which would be {new:,}")


@_RULES.add("Gather", tflite="GATHER")
def _gather(site: Site) -> Iterator[Edit]:
    node, (before, after, _) = site.node, site.sizes()
    axis, indices = node.integer("axis"), node.input(1)
    was, new = before[axis], after[axis]
    if was == new or indices.role is not Role.CONSTANT or site.propagator.batch:
        return
    given = site.operand(1) if indices.size == 1 else None
    if given is None:
        raise node_error(node, f"picks fixed places on an axis of {was:,}, which would be {new:,}")
    if given[0] >= 0 and (moved := _move(site, given[0], given[0] + 1, was, new)[0]):
        yield SetOperand(1, (given[0] + moved,))


def _follows_by_itself(given: Integers, old: Integers) -> bool:
    """Return whether the graph computed this shape from the new ones. 0, 1 and -1 do not count."""
    return any(size > 1 and size != was for size, was in zip(given[::-1], old[::-1], strict=False))


@_RULES.add("Reshape", tflite="RESHAPE")
def _reshape(site: Site) -> Iterator[Edit]:
    node, (before, after, old) = site.node, site.sizes()
    given = site.operand(1) or node.integers("new_shape")
    if not site.propagator.changed(node.input(0)) or 0 in old or _follows_by_itself(given, old):
        return
    open_axis = given.index(-1) if -1 in given and not site.propagator.batch else 0
    layout = regroup(site.propagator.layout(node.input(0)), old, open_axis)
    if layout is None:
        cut = f"makes {format_shape(old)} of {format_shape(before)}"
        raise node_error(node, f"{cut}, and {format_shape(after)} cannot be cut up in that way")
    wanted = new_shape(layout)
    if site.propagator.batch and (order := _hidden_transpose(before, after, old, wanted)):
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


@_RULES.add("Expand", tflite="BROADCAST_TO")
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


@_RULES.add("Resize", tflite="RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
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
        if seen := site.propagator.size_seen(old, axis):  # a skip connection
            return seen
        if was == new:
            return out
        if site.propagator.is_input(node.input(0)) or (out % was and was % out):
            site.assume("keeps its output size")
            return out
        site.assume("keeps its ratio")
        return max(1, new * out // was)

    if (wanted := tuple(map(size, axes))) != site.operand(position):
        yield SetOperand(position, wanted)


@_RULES.add("ConvTranspose", tflite="CONV_3D_TRANSPOSE TRANSPOSE_CONV")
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
        seen = site.propagator.size_seen(old, axis) or size
        wanted.append(seen if abs(seen - size) < stride else size)
    if node.domain == TFLITE and site.operand(0) == old != tuple(wanted):
        yield SetOperand(0, tuple(wanted))
    elif (stated := node.integers("output_shape")) and stated != tuple(wanted[-len(stated) :]):
        yield SetAttribute("output_shape", tuple(wanted[-len(stated) :]))


@_RULES.add(
    "AveragePool LpPool MaxPool", "QLinearAveragePool", "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D"
)
def _global_pool(site: Site) -> Iterator[Edit]:
    """A window that covers a whole axis still covers it at the new size."""
    node, is_tflite = site.node, site.node.domain == TFLITE
    spatial = slice(1, -1) if is_tflite or node.integer("channels_last") else slice(2, None)
    before, after, old = (shape[spatial] for shape in site.sizes())
    names = ("filter_height", "filter_width", "stride_h", "stride_w")
    kernel = list(map(node.integer, names[:2]) if is_tflite else node.integers("kernel_shape"))
    strides = list(map(node.integer, names[2:]) if is_tflite else node.integers("strides"))
    strides, given = strides or [1] * len(kernel), tuple(kernel)
    for axis, (was, new, out) in enumerate(zip(before, after, old, strict=True)):
        is_small = kernel[axis] <= _MAX_USUAL_WINDOW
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
