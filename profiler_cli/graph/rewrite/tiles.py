"""Compute a run of nodes tile by tile, so that no tensor inside it is ever whole.

Each output is cut into bands, and each band into strips. Neighbouring strips read some of the same
rows. Those are either computed twice, or kept from one strip for the next, which costs no MACs.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from profiler_cli.graph.ir.model import MPROF, Attribute, Node, Role, Tensor
from profiler_cli.graph.rewrite.drafts import (
    CUT,
    JOIN,
    PAD,
    Box,
    Pads,
    TensorSlice,
    flat,
    make_variant,
    source_box,
    source_tensor,
)
from profiler_cli.graph.rewrite.receptive_field import ReceptiveField, Taps
from profiler_cli.graph.rewrite.windows import MAX_POOLS, PADS, padded_by

# TFLite Micro's CONCATENATION takes no more.
_MAX_JOINED = 10


class UntileableError(Exception):
    """A stage cannot be cut in that way."""


class Stage(NamedTuple):
    """Nodes that run one after another, and those of their outputs that outlast them."""

    nodes: Sequence[Node]
    outputs: Sequence[Tensor]


class Tiling(NamedTuple):
    """A way to cut a stage's outputs."""

    strip_axis: int
    strips: int
    keeps_overlap: bool = False
    band_axis: int = 0
    bands: int = 1


class _StripPart(NamedTuple):
    """One strip's part of a tensor: the box that it computes, and the box kept for the next."""

    fresh: Box | None
    axis: int = 0
    kept: Box | None = None


class Tiler:
    """Makes the nodes of one stage in one tiling."""

    def __init__(
        self, fields: Mapping[Node, ReceptiveField], folded: Mapping[Tensor, Node], prefix: str
    ) -> None:
        """`folded` has the nodes that prepare weights. Each new name starts with `prefix`."""
        self._fields, self._folded, self._prefix = fields, folded, prefix
        self._nodes: list[Node] = []
        self._constants: dict[tuple[Tensor, Box], Tensor] = {}
        self._pieces = 0

    def tile(self, stage: Stage, tiling: Tiling) -> list[Node]:
        """Return the nodes that take the stage's place, or raise UntileableError."""
        bands = [self._band(stage, tiling, band, tiling.strips) for band in range(tiling.bands)]
        # Joining last lets the stage's inputs die first.
        for output in stage.outputs:
            parts = [band[output] for band in bands]
            if len(parts) == 1:
                self._join(parts[0], tiling.strip_axis, output)
            else:
                joined = [self._join(strips, tiling.strip_axis) for strips in parts]
                self._join(joined, tiling.band_axis, output)
        return self._nodes

    def sample(
        self, stage: Stage, tiling: Tiling, band: int, strips: int
    ) -> tuple[list[Node], list[Tensor]]:
        """Return the nodes of one band's first strips, and the pieces of output that they give."""
        results = self._band(stage, tiling, band, strips)
        return self._nodes, [piece for pieces in results.values() for piece in pieces]

    def _band(
        self, stage: Stage, tiling: Tiling, band: int, strips: int
    ) -> dict[Tensor, list[Tensor]]:
        targets = {output: _strips(output, tiling, band)[:strips] for output in stage.outputs}
        plans = self._plan_strips(stage, targets, tiling.keeps_overlap)
        results: dict[Tensor, list[Tensor]] = {output: [] for output in stage.outputs}
        kept: dict[Tensor, Tensor] = {}
        for strip in range(strips):
            ready: dict[Tensor, Tensor] = {}
            for node in stage.nodes:
                tensor = node.output()
                part = plans[tensor][strip]
                parts = [kept.pop(tensor)] if tensor in kept else []
                if part.fresh:
                    parts.append(self._compute(node, part.fresh, ready))
                if parts:
                    ready[tensor] = self._join(parts, part.axis)
                if part.kept:
                    kept[tensor] = self._cut(ready[tensor], part.kept)
                if tensor in targets:
                    results[tensor].append(self._cut(ready[tensor], targets[tensor][strip]))
        return results

    def _plan_strips(
        self, stage: Stage, targets: Mapping[Tensor, Sequence[Box]], keeps_overlap: bool
    ) -> dict[Tensor, list[_StripPart]]:
        """Work back from the outputs to what each strip must compute."""
        wanted: dict[Tensor, list[Box | None]] = {t: list(boxes) for t, boxes in targets.items()}
        plans = {}
        for node in reversed(stage.nodes):
            field, tensor = self._fields[node], node.output()
            boxes = wanted[tensor]
            is_kept = keeps_overlap and not _only_widens(node)
            plans[tensor] = _without_repeats(boxes) if is_kept else list(map(_StripPart, boxes))
            for operand, taps in zip(node.inputs, field.operands, strict=True):
                if operand and operand.role is Role.ACTIVATION:
                    reads = wanted.setdefault(operand, [None] * len(boxes))
                    for strip, (fresh, _, _) in enumerate(plans[tensor]):
                        if fresh:
                            reads[strip] = _hull(
                                reads[strip], _read(operand, taps, tensor, fresh)[0]
                            )
        return plans

    def _compute(self, node: Node, box: Box, ready: Mapping[Tensor, Tensor]) -> Tensor:
        field, output = self._fields[node], node.output()
        whole = source_box(output)
        if any(span != whole[axis] and axis not in field.axes for axis, span in enumerate(box)):
            raise UntileableError
        inputs: list[Tensor | None] = []
        for operand, taps in zip(node.inputs, field.operands, strict=True):
            needed = operand and _read(operand, taps, output, box)[0]
            inputs.append(operand and self._cut(ready.get(operand, operand), needed or ()))
        data = inputs[0]
        assert data
        changes: dict[str, Attribute] = {}
        if node.key in PADS or field.windows:
            pads = _read(node.input(0), field.operands[0], output, box)[1]
            changes = {"pads": flat(pads)}
        if field.windows:
            spatial = tuple(pads[window.axis] for window in field.windows)
            if (found := padded_by(node, data.dims, spatial)) is None:
                inputs[0] = data = self._pad(data, pads, lowest=node.key in MAX_POOLS)
                found = padded_by(node, data.dims, ((0, 0),) * len(spatial))
            changes = found or {}
            if node.integer("group") > 1 and field.operands[0][1]:  # depthwise
                changes["group"] = data.dims[1]
        piece = self._piece(output, box)
        self._nodes.append(make_variant(node, inputs, [piece], changes, piece.name))
        return piece

    def _cut(self, tensor: Tensor, box: Box) -> Tensor:
        held = source_box(tensor)
        if box == held:
            return tensor
        if tensor.role is Role.CONSTANT:
            if (tensor, box) not in self._constants:
                self._constants[tensor, box] = self._cut_constant(tensor, box)
            return self._constants[tensor, box]
        begin = tuple(start - origin for (start, _), (origin, _) in zip(box, held, strict=True))
        return self._add(CUT, [tensor], self._piece(tensor, box), {"begin": begin})

    def _cut_constant(self, tensor: Tensor, box: Box) -> Tensor:
        """Cut stored data if that can be done, so that a runtime still sees a quantized weight."""
        writer = self._folded.get(tensor)
        if writer is None:
            return self._piece(tensor, box)
        if writer in self._fields and writer.op.lower().startswith("dequantize"):
            return self._compute(writer, box, {})
        begin = tuple(start for start, _ in box)
        return self._add(CUT, [tensor], self._piece(tensor, box), {"begin": begin})

    def _pad(self, tensor: Tensor, pads: Pads, lowest: bool) -> Tensor:
        spans = zip(source_box(tensor), pads, strict=True)
        box = tuple((start - before, stop + after) for (start, stop), (before, after) in spans)
        attributes: dict[str, Attribute] = {"pads": flat(pads), "lowest": lowest}
        return self._add(PAD, [tensor], self._piece(tensor, box), attributes)

    def _join(self, parts: Sequence[Tensor], axis: int, output: Tensor | None = None) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MAX_JOINED:
            groups = _spans(len(parts), -(-len(parts) // _MAX_JOINED))
            return self._join([self._join(parts[a:b], axis) for a, b in groups], axis, output)
        output = output or self._piece(parts[0], _hull(source_box(parts[0]), source_box(parts[-1])))
        return self._add(JOIN, parts, output, {"axis": axis})

    def _add(
        self, op: str, inputs: Sequence[Tensor], output: Tensor, attributes: Mapping[str, Attribute]
    ) -> Tensor:
        name = output.name if isinstance(output, TensorSlice) else self._name()
        self._nodes.append(Node(name, op, MPROF, tuple(inputs), (output,), attributes))
        return output

    def _piece(self, tensor: Tensor, box: Box) -> TensorSlice:
        whole = source_tensor(tensor)
        shape = tuple([stop - start for start, stop in box])
        return TensorSlice(self._name(), whole.dtype, shape, whole.role, whole=whole, box=box)

    def _name(self) -> str:
        self._pieces += 1
        return f"{self._prefix}{self._pieces}"


def _strips(output: Tensor, tiling: Tiling, band: int) -> list[Box]:
    box = list(source_box(output))
    if max(tiling.strip_axis, tiling.band_axis) >= len(box):
        raise UntileableError
    box[tiling.band_axis] = _spans(output.dims[tiling.band_axis], tiling.bands)[band]
    spans = _spans(output.dims[tiling.strip_axis], tiling.strips)
    return [_with(tuple(box), tiling.strip_axis, span) for span in spans]


def _spans(size: int, count: int) -> list[tuple[int, int]]:
    """The shorter spans come first, so that tiles of one size follow each other, as a loop's do."""
    if count > size:
        raise UntileableError
    length, longer = divmod(size, count)
    return list(pairwise(n * length + max(n - count + longer, 0) for n in range(count + 1)))


def _read(operand: Tensor, taps: Taps, output: Tensor, box: Box) -> tuple[Box, Pads]:
    """Return the part of an operand that part of an output reads, and what it reads beyond it."""
    spans, pads = [], []
    for size, tap in zip(operand.dims, taps or (None,) * len(operand.dims), strict=True):
        start, stop = 0, size
        if tap:
            first, end = box[tap.axis]
            start = first * tap.stride - tap.before
            stop = (end - 1) * tap.stride - tap.before + tap.extent
            if end == output.dims[tap.axis]:  # rows that no window reaches need no cut
                stop = max(stop, size)
            if stop <= 0 or start >= size:
                raise UntileableError
        spans.append((max(start, 0), min(stop, size)))
        pads.append((max(-start, 0), max(stop - size, 0)))
    return tuple(spans), tuple(pads)


def _only_widens(node: Node) -> bool:
    """Return whether a cheap node, such as a pad, has a smaller input than output."""
    is_cheap = node.key in PADS or node.op.lower().startswith(("dequantize", "cast"))
    return is_cheap and (node.input(0).nbytes or 0) < (node.output().nbytes or 0)


def _without_repeats(boxes: Sequence[Box | None]) -> list[_StripPart]:
    """Compute each row once, and keep it for as long as a later strip reads it."""
    read = [box for box in boxes if box]
    hull = read[0]
    for box in read:
        hull = _hull(hull, box)
    axis = next((a for a, span in enumerate(hull) if any(box[a] != span for box in read)), 0)
    if not hull:
        return list(map(_StripPart, boxes))
    end = hull[axis][1]
    starts = [box[axis][0] if box else end for box in reversed(boxes)]
    firsts = list(accumulate(starts, min, initial=end))[::-1]
    plans, done = [], 0
    for strip, each in enumerate(boxes):
        start, stop = max(done, firsts[strip]), each[axis][1] if each else 0
        fresh = _with(hull, axis, (start, stop)) if start < stop else None
        done, following = max(done, stop), firsts[strip + 1]
        kept = _with(hull, axis, (following, done)) if following < done else None
        plans.append(_StripPart(fresh, axis, kept))
    return plans


def _hull(one: Box | None, other: Box) -> Box:
    pairs = zip(one or other, other, strict=True)
    return tuple([(min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs])


def _with(box: Box, axis: int, span: tuple[int, int]) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])
