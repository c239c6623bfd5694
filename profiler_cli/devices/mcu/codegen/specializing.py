"""Decide which calls share a copy of their kernel, and which of its sizes each copy knows.

The C compiler folds every field of a shape that is the same for all calls of a copy.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from profiler_cli.devices.mcu.codegen.base import CFunction, KernelCall, Value

# A copy of a kernel takes about a kilobyte of flash and a twentieth of a second to build.
_MAX_OWN_COPIES = 24
_MIN_WORK, _MIN_WORK_FRACTION = 2_000, 0.002
#: The fields in which the tiles of one layer differ.
_EXTENTS = (
    *("batches", "height", "width", "out_height", "out_width", "top", "left"),
    *("count", "sizes", "steps", "other_steps", "out_steps"),
)


class KernelCopy(NamedTuple):
    """A kernel as it is compiled for some calls."""

    kernel: CFunction
    #: The members of the shape that those calls agree on, as C names them, and their values.
    known: tuple[tuple[str, Value], ...]
    #: Whether that is the whole shape.
    is_exact: bool
    #: Whether the calls are those of one layer, or of layers just like it.
    is_own: bool


def copies_for(calls: Sequence[KernelCall]) -> list[KernelCopy]:
    """Return each call's copy. The busiest layers get their own, and the others share one."""
    layers = [(c.kernel, *(f for f in c.shape.items() if f[0] not in _EXTENTS)) for c in calls]
    work: Counter[Hashable] = Counter()
    for layer, call in zip(layers, calls, strict=True):
        work[layer] += 0 if call.shares_code else call.work
    min_work = max(_MIN_WORK, _MIN_WORK_FRACTION * work.total())
    busiest = {layer for layer, amount in work.most_common(_MAX_OWN_COPIES) if amount > min_work}
    groups = [layer if layer in busiest else (layer[0],) for layer in layers]
    shapes: dict[Hashable, dict[Hashable, KernelCall]] = defaultdict(dict)
    for group, call in zip(groups, calls, strict=True):
        shapes[group].setdefault(tuple(call.shape.items()), call)
    copies = {group: _copy(list(each.values()), group in busiest) for group, each in shapes.items()}
    return [copies[group] for group in groups]


def _copy(calls: Sequence[KernelCall], is_own: bool) -> KernelCopy:
    first, *others = (
        [m for field in call.shape.items() for m in _members(*field)] for call in calls
    )
    common = set(first).intersection(*others)
    return KernelCopy(calls[0].kernel, tuple(m for m in first if m in common), not others, is_own)


def _members(name: str, value: Value) -> Iterator[tuple[str, Value]]:
    """A named tuple stands for a struct, and a plain one for an array."""
    if not isinstance(value, tuple):
        yield name, value
        return
    fields = getattr(value, "_fields", None)
    for index, each in enumerate(value):
        yield from _members(f"{name}.{fields[index]}" if fields else f"{name}[{index}]", each)
