"""Find the dimension that holds the batch, from the shapes that a model declares."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from profiler_cli.core.units import is_batch_name

if TYPE_CHECKING:
    from profiler_cli.graph.ir.dimensions import DeclaredInput, Dim, Slot


def find_batch_slots(inputs: Sequence[DeclaredInput]) -> dict[Slot, None]:
    """Find the dimensions that are named for the batch, or else the dynamic leading ones."""
    named: list[Slot] = [
        dim
        for item in inputs
        for dim in item.dims or ()
        if isinstance(dim, str) and is_named_batch(dim) and dim.isidentifier()
    ]
    leading = [
        item.dims[0] or (position, 0)
        for position, item in enumerate(inputs)
        if item.dims and not isinstance(item.dims[0], int)
        if not any(word in (item.dims[0] or "").lower() for word in ("seq", "len", "time"))
    ]
    return dict.fromkeys(named + [s for s in leading if not (named and isinstance(s, str))])


def dynamic_batch_axes(
    inputs: Sequence[DeclaredInput], slots: Collection[Slot]
) -> tuple[int | None, ...]:
    """Return the axis on which each input has one of the batch's dimensions, if it has."""
    return tuple(
        next((i for i, dim in enumerate(item.dims or ()) if (dim or (position, i)) in slots), None)
        for position, item in enumerate(inputs)
    )


def fixed_batch_axes(inputs: Sequence[DeclaredInput], length_first: bool) -> tuple[int | None, ...]:
    """Take the smallest leading size for the batch, and find it in each input.

    It need not lead in all of them: a recurrent layer's state is layers x batch x units.
    """
    shapes = [item.dims or () for item in inputs]
    leading = [dims[0] for dims in shapes if len(dims) > 1 and not length_first]
    batch = min((size for size in leading if isinstance(size, int) and size), default=1)
    axes = [dims.index(batch) if batch in (dims[:-1] or dims) else None for dims in shapes]
    return tuple(axes)


def fixed_batch(shapes: Sequence[Sequence[Dim] | None]) -> int | None:
    """Return the leading size that all tensors of two or more dimensions share, if they do."""
    leading = {shape[0] for shape in shapes if shape and len(shape) > 1}
    size = leading.pop() if len(leading) == 1 else None
    return size if isinstance(size, int) else None


def is_named_batch(slot: Slot) -> bool:
    """Return whether a dimension's name marks it as the batch."""
    return isinstance(slot, str) and "batch" in slot.lower()


def is_batch(slot: Slot, inputs: Sequence[DeclaredInput]) -> bool:
    """Return whether a leading dimension is a batch, and not a count of samples or graph nodes."""
    has_items = any(len(item.dims or ()) > 1 for item in inputs)
    may_be = has_items and (not isinstance(slot, str) or is_batch_name(slot))
    return may_be or is_named_batch(slot)
