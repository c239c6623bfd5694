"""Follow a change of the input shapes through a graph, and open a copy at those shapes.

A changed size is followed even after a reshape has merged it with others. Each axis is a product of
factors, outermost first. When a batch grows from 1 to 4, an axis of batch x 12 heads is
(1 -> 4, 12 -> 12), and a later reshape can take the two apart again.
"""

import contextlib
import math
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.registry import FORMATS, read_model
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import Model, Node, Tensor

_REGROUPING = ir.operator_keys(
    "Flatten Reshape Squeeze Unsqueeze", tflite="EXPAND_DIMS RESHAPE SQUEEZE"
)
_JOINING = ir.operator_keys("Concat", tflite="CONCATENATION")


class SizeFactor(NamedTuple):
    """A size in the file, and in the copy."""

    old: int
    new: int

    @property
    def changed(self) -> bool:
        """Whether the two differ."""
        return self.old != self.new


Axis = tuple[SizeFactor, ...]
FactorLayout = tuple[Axis, ...]


def plain(old: Sequence[int], new: Sequence[int]) -> FactorLayout:
    """Return the layout that has one factor an axis."""
    return tuple((SizeFactor(*sizes),) for sizes in zip(old, new, strict=True))


def extent(axis: Iterable[SizeFactor]) -> SizeFactor:
    """Multiply some factors."""
    factors = list(axis)
    return SizeFactor(math.prod(f.old for f in factors), math.prod(f.new for f in factors))


def new_shape(layout: FactorLayout) -> tuple[int, ...]:
    """Return the shape in the copy."""
    return tuple(extent(axis).new for axis in layout)


def changes(layout: FactorLayout) -> list[SizeFactor]:
    """List the factors that differ."""
    return [factor for axis in layout for factor in axis if factor.changed]


def around_change(layout: FactorLayout) -> tuple[int, int]:
    """Return the elements outside and inside the one changed factor, in memory order."""
    factors = [factor for axis in layout for factor in axis]
    position = factors.index(changes(layout)[0])
    return extent(factors[:position]).old, extent(factors[position + 1 :]).old


def regroup(
    layout: FactorLayout, old_shape: Sequence[int], open_axis: int = 0
) -> FactorLayout | None:
    """Distribute the factors over the axes of a reshape, or return None if they do not divide.

    Of a factor that is split, the outer part changes, or the part on `open_axis`: the file's -1.
    """
    waiting = _merged(factor for axis in layout for factor in axis)
    axes: list[list[SizeFactor]] = []
    for position, size in enumerate(old_shape):
        axis = _take(waiting, size, math.prod(old_shape[position + 1 : open_axis + 1]))
        if axis is None:
            return None
        # A factor that was 1 can go on either side of a border. It takes an axis of 1 if there is
        # one, and else leads the next axis, unless that is the last, which holds the features.
        later = old_shape[position + 1 :]
        if waiting and waiting[0].old == 1 and (size == 1 or (len(later) == 1 and later[0] != 1)):
            axis.append(waiting.popleft())
        axes.append(axis)
    if waiting and not axes:
        return None
    if waiting:
        axes[-1] += waiting
    return tuple(map(tuple, axes))


def _take(waiting: deque[SizeFactor], size: int, up_to_open_axis: int) -> list[SizeFactor] | None:
    """Take the factors that made up a size."""
    taken = []
    while size != 1:
        if not size or not waiting or not waiting[0].old:
            return None
        factor = waiting.popleft()
        if size % factor.old:
            inner, spare = divmod(factor.old, size)
            inner_changes = up_to_open_axis > 1 and inner % up_to_open_axis == 0
            if spare or factor.new % (size if inner_changes else inner):
                return None
            outer = size if inner_changes else factor.new // inner
            waiting.appendleft(SizeFactor(inner, factor.new // outer))
            factor = SizeFactor(size, outer)
        taken.append(factor)
        size //= factor.old
    return taken


def _merged(factors: Iterable[SizeFactor]) -> deque[SizeFactor]:
    """Join neighbours that stay as they are, since a reshape may cut those anywhere."""
    merged: deque[SizeFactor] = deque()
    for factor in factors:
        if merged and not factor.changed and not merged[-1].changed:
            merged.append(extent((merged.pop(), factor)))
        elif factor != (1, 1):
            merged.append(factor)
    return merged


class ReshapeError(InputError):
    """A graph does not allow the shapes that were asked for."""


def node_error(node: ir.Node, complaint: str) -> ReshapeError:
    """Return the error for a node that cannot take the new shapes."""
    return ReshapeError(f'its node "{node.name}" ({node.op}) {complaint}')


class ShapePropagator:
    """Knows the new shape of each tensor so far, and where in it the change sits."""

    def __init__(
        self, graph: ir.Graph, shapes: Sequence[tuple[int, ...]], batch: SizeFactor | None = None
    ) -> None:
        """`batch` is given when it alone changes, and its items must then be kept apart."""
        self.batch, self.input_shapes = batch, shapes
        #: The nodes at which the file leaves open what another size means, and what was assumed.
        self.assumptions: list[tuple[ir.Node, str]] = []
        self._input_like = set(graph.inputs)
        self._layouts: dict[ir.Tensor, FactorLayout] = {}
        self._shapes: dict[ir.Tensor, tuple[int, ...]] = {}
        self._axes: dict[SizeFactor, Axis] = {}
        self._sizes: dict[tuple[int, int, int], int] = {}
        for tensor, shape in zip(graph.inputs, shapes, strict=True):
            self._note(tensor, shape, plain(tensor.dims, shape))

    def changed(self, tensor: ir.Tensor | None) -> bool:
        """Return whether a change has reached a tensor. Two may cancel, as in height x width."""
        return tensor in self._shapes

    def shape(self, tensor: ir.Tensor) -> tuple[int, ...]:
        """Return a tensor's shape in the copy."""
        return self._shapes.get(tensor) or tensor.dims

    def layout(self, tensor: ir.Tensor) -> FactorLayout:
        """Return a tensor's factors."""
        return self._layouts.get(tensor) or plain(tensor.dims, tensor.dims)

    def is_input(self, tensor: ir.Tensor) -> bool:
        """Return whether a tensor is an input, or one that is only scaled, cast or transposed."""
        return tensor in self._input_like

    def size_seen(self, shape: Sequence[int], axis: int) -> int | None:
        """Return what became of an old size, in the latest tensor that had it on the same axis."""
        return None if self.batch else self._sizes.get((len(shape), axis, shape[axis]))

    def follow(self, node: ir.Node, shapes: Sequence[ir.Shape]) -> None:
        """Record the output shapes that a node gives in the copy."""
        sources = [t for t in (*node.inputs, *node.captures) if t and self.changed(t)]
        for tensor, shape in zip(node.outputs, shapes, strict=True):
            if tensor is None or not ir.is_complete(tensor.shape):
                if tensor and self.batch and sources:
                    raise node_error(node, "has an output whose size depends on data")
            elif not ir.is_complete(shape):
                raise node_error(node, "has an output whose new shape mprof cannot work out")
            elif (sizes := tuple(size or 0 for size in shape or ())) != tensor.dims or sources:
                self._note(tensor, sizes, self._derive(node, tensor, sizes, sources))
        if sources and not any(node.outputs):
            raise node_error(node, "keeps a state of the old size")
        if not node.is_convolution and len(sources) == 1 and self.is_input(sources[0]):
            size = sources[0].size
            self._input_like.update(
                t for t in node.outputs if self.changed(t) and t and t.size == size
            )
        if self.batch and any(t.role is not ir.Role.CONSTANT for t in sources):
            self._require_items_apart(node, sources[0])

    def _note(self, tensor: ir.Tensor, shape: tuple[int, ...], layout: FactorLayout) -> None:
        if not changes(layout):
            return
        self._shapes[tensor], self._layouts[tensor] = shape, layout
        for position, axis in enumerate(layout):
            if (size := extent(axis)).changed:
                self._axes[size] = axis
                self._sizes[len(layout), position, size.old] = size.new

    def _derive(
        self, node: ir.Node, output: ir.Tensor, shape: tuple[int, ...], sources: Sequence[ir.Tensor]
    ) -> FactorLayout:
        dense = node.key == (ir.TFLITE, "FULLY_CONNECTED")
        if node.key in READS_ONLY_SHAPE:
            return plain(output.dims, shape)
        if (dense or node.key in _REGROUPING) and self.changed(node.inputs[0]):
            # A dense layer makes rows of its whole input, however long that is.
            old = (*output.dims[:-1], node.input(1).dims[-1]) if dense else output.dims
            layout = regroup(self.layout(node.input(0)), old)
            if dense:
                if layout is None or changes(layout[-1:]):
                    given = format_shape(self.shape(node.input(0)))
                    raise node_error(node, f"has weights for rows of {old[-1]:,}, and gets {given}")
                return (*layout[:-1], *plain(output.dims[-1:], output.dims[-1:]))
            # A Squeeze of all axes of 1 keeps one that has grown.
            if layout and (new_shape(layout) == shape or len(shape) != len(old)):
                return layout
        for source in sources:
            if (source.dims, self.shape(source)) == (output.dims, shape):
                return self.layout(source)
        if len(shape) != len(output.dims):
            raise node_error(
                node, f"would give {format_shape(shape)} for {format_shape(output.dims)}"
            )
        return tuple(
            self._axis(node, SizeFactor(*sizes), position - len(shape), sources)
            for position, sizes in enumerate(zip(output.dims, shape, strict=True))
        )

    def _axis(
        self, node: ir.Node, size: SizeFactor, position: int, sources: Sequence[ir.Tensor]
    ) -> Axis:
        """Take an axis's factors from one of the same size, and best from one in the same place."""
        layouts = list(map(self.layout, sources))
        aligned = [layout[position] for layout in layouts if len(layout) >= -position]
        for axis in (*aligned, *(axis for layout in layouts for axis in layout)):
            if extent(axis) == size:
                return axis
        if not size.changed:
            return (size,)
        batch = self.batch
        if batch and size.old % batch.old == 0 and size.old // batch.old * batch.new == size.new:
            rest = SizeFactor(size.old // batch.old, size.old // batch.old)
            return (rest, batch) if node.key in _JOINING else (batch, rest)
        return self._axes.get(size, (size,))

    def _require_items_apart(self, node: ir.Node, source: ir.Tensor) -> None:
        outputs = [tensor for tensor in node.outputs if tensor]
        grown = [tensor for tensor in outputs if self.changed(tensor)]
        if node.key in READS_ONLY_SHAPE:
            return
        if not grown or any(changes(self.layout(tensor)) != [self.batch] for tensor in grown):
            before, after = (format_shape(self.shape(t)) for t in (source, (grown or outputs)[0]))
            raise node_error(node, f"mixes or drops the items of a batch: {before} becomes {after}")


class Copy(NamedTuple):
    """A rewritten model, and the original's nodes that were edited for it."""

    model: Model
    edited: Sequence[Node]


@contextlib.contextmanager
def open_copy(
    model: Model, propagator: ShapePropagator, folder: Path, outputs: Sequence[Tensor] | None = None
) -> Iterator[Copy]:
    """Write a model at the input shapes of a new propagator, or raise ReshapeError.

    Any of the graph's tensors may stand in for its `outputs`. The copies of one model should
    share a folder, where its external data is then copied once.
    """
    write_copy = FORMATS[model.format].write_copy
    path = folder / f"copy-{secrets.token_hex(4)}.{model.format}"
    try:
        edited = write_copy(model, propagator, path, outputs or model.graph.outputs)
        same_outputs = outputs is None or tuple(outputs) == model.graph.outputs
        signature = model.signature if same_outputs else None
        copy = read_model(path, replace(_with_values(model, propagator), signature=signature))
        assumed = _assumptions(propagator)
        copy = replace(
            copy,
            resolution=model.resolution,
            warnings=(*model.warnings, *assumed),
            guesses=(*model.guesses, *assumed),
        )
        yield Copy(copy, edited)
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def also_returning(model: Model, extra: Sequence[Tensor]) -> Iterator[Model]:
    """Yield a copy that returns some inner tensors too, or the model if none can be made."""
    graph = model.graph
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        if extra:
            with contextlib.suppress(InputError):
                propagator = ShapePropagator(graph, [tensor.dims for tensor in graph.inputs])
                copy = open_copy(model, propagator, scratch, [*graph.outputs, *extra])
                model = stack.enter_context(copy).model
        yield model


def _with_values(model: Model, propagator: ShapePropagator) -> ShapeRequest:
    """Give a copy the values from `--input`, so that they choose the same branches there."""
    shapes, values = {}, {}
    for position, elements in model.resolution.values.items():
        name, shape = model.graph.inputs[position].name, propagator.input_shapes[position]
        if len(elements) == math.prod(shape):
            shapes[name], values[name] = shape, elements
    return ShapeRequest(data_shapes=shapes, values=values)


def _assumptions(propagator: ShapePropagator) -> list[str]:
    """Return a warning that lists what the rewrite had to assume, if anything."""
    found = [f'"{node.name}" ({node.op}) {text}' for node, text in propagator.assumptions]
    cause = "The file does not say how every node scales, so an export at this size may differ."
    return [f"{cause} In the copy, {listing(dict.fromkeys(found), 3)}."] if found else []
