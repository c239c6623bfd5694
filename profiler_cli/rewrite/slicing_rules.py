"""Edits for operators that take a part of an axis."""

from collections.abc import Iterator, Sequence

from profiler_cli.graph.model import Node, Role
from profiler_cli.rewrite.edits import Edit, SetAttribute, SetOperand, Site, rule
from profiler_cli.rewrite.tracker import refusal


@rule("Slice", tflite="SLICE STRIDED_SLICE")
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
    if site.tracker.batch:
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
    raise refusal(site.node, f"takes a fixed part of an axis of {was:,}, which would be {new:,}")


@rule("Gather", tflite="GATHER")
def _gather(site: Site) -> Iterator[Edit]:
    node, (before, after, _) = site.node, site.sizes()
    axis, indices = node.integer("axis"), node.input(1)
    was, new = before[axis], after[axis]
    if was == new or indices.role is not Role.CONSTANT or site.tracker.batch:
        return
    given = site.operand(1) if indices.size == 1 else None
    if given is None:
        raise refusal(node, f"picks fixed places on an axis of {was:,}, which would be {new:,}")
    if given[0] >= 0 and (moved := _move(site, given[0], given[0] + 1, was, new)[0]):
        yield SetOperand(1, (given[0] + moved,))
