"""Where a changed size sits in a tensor, even after a reshape has merged it with others.

Each axis is a product of factors, outermost first. When a batch grows from 1 to 4, an axis of
batch x 12 heads is (1 -> 4, 12 -> 12), and a later reshape can take the two apart again.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class SizeFactor(NamedTuple):
    """A size in the file, and in the copy."""

    old: int
    new: int

    @property
    def changed(self) -> bool:
        """Whether the two differ."""
        return self.old != self.new


Axis = tuple[SizeFactor, ...]
Layout = tuple[Axis, ...]


def plain(old: Sequence[int], new: Sequence[int]) -> Layout:
    """Return the layout that has one factor an axis."""
    return tuple((SizeFactor(*sizes),) for sizes in zip(old, new, strict=True))


def extent(axis: Iterable[SizeFactor]) -> SizeFactor:
    """Multiply some factors."""
    factors = list(axis)
    return SizeFactor(math.prod(f.old for f in factors), math.prod(f.new for f in factors))


def new_shape(layout: Layout) -> tuple[int, ...]:
    """Return the shape in the copy."""
    return tuple(extent(axis).new for axis in layout)


def changes(layout: Layout) -> list[SizeFactor]:
    """List the factors that differ."""
    return [factor for axis in layout for factor in axis if factor.changed]


def around_change(layout: Layout) -> tuple[int, int]:
    """Return the elements outside and inside the one changed factor, in memory order."""
    factors = [factor for axis in layout for factor in axis]
    position = factors.index(changes(layout)[0])
    return extent(factors[:position]).old, extent(factors[position + 1 :]).old


def regroup(layout: Layout, old_shape: Sequence[int], open_axis: int = 0) -> Layout | None:
    """Share the factors out among the axes of a reshape, or return None if they do not divide.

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
