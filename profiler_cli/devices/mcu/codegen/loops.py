"""Write the calls that repeat once, with the tables that mprof_loops.h runs them by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen.arena import ArenaLayout
from profiler_cli.devices.mcu.codegen.base import Array, Value
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.emit import array_rows, literal
from profiler_cli.devices.mcu.codegen.repeats import find_repeats, numbered

# The flash of a call, of a loop, of a call's strides and its index to them, and of the code.
CALL_BYTES, _LOOP_BYTES, _STRIDES_BYTES, _INDEX_BYTES, _CODE_BYTES = 32, 16, 32, 2, 512
_MAX_STRIDES = 2**16


class CallTable(NamedTuple):
    """The calls that are written out, and what makes the others from them."""

    positions: Sequence[int]
    #: The C of the loops' tables, which is empty if there are no loops.
    loops: str
    nbytes: int


def roll(layout: ArenaLayout, kinds: CallKinds, prefix: str) -> CallTable:
    """Return the table with loops, unless the plain one is smaller."""
    calls = [call for _, call in layout.steps]
    plain = CallTable(range(len(calls)), "", CALL_BYTES * len(calls))
    numbers = kinds.of(calls, layout.offsets)
    addresses = np.array(
        [
            [layout.offsets.get(a.tensor, 0) + a.offset_bytes if a else 0 for a in call.addresses]
            for call in calls
        ]
    )
    positions: list[int] = []
    strides: list[Value] = [((0, 0),) * 4]
    outer: list[Value] = []
    inner: list[Value] = []
    for start, period, trips in find_repeats(numbers, addresses):
        body, moves = slice(start, start + period), _moves(addresses, start, period, trips)
        body_kinds = numbered(zip(numbers[body], map(bytes, moves), strict=True))
        repeats = find_repeats(body_kinds, addresses[body])
        outer.append((len(inner), len(repeats), trips, period))
        for first, size, count in repeats:
            inner.append((len(positions), size, count, size))
            positions += range(start + first, start + first + size)
            both = np.dstack(
                [moves[first : first + size], _moves(addresses, start + first, size, count)]
            )
            strides += (tuple(map(tuple, each)) for each in both.tolist())
    distinct, movements = list(dict.fromkeys(strides)), numbered(strides)[1:]
    nbytes = (CALL_BYTES + _INDEX_BYTES) * len(positions) + _STRIDES_BYTES * len(distinct)
    nbytes += _LOOP_BYTES * (len(outer) + len(inner)) + _CODE_BYTES
    if nbytes >= plain.nbytes or len(distinct) > _MAX_STRIDES:
        return plain
    lines = [
        f"#define {prefix.upper()}_HAS_LOOPS",
        _table("mprof_loop outer_loops", outer),
        _table("mprof_loop inner_loops", inner),
        _table("mprof_strides strides", distinct),
        f"static const uint16_t movements[] = {{\n{array_rows(movements, 16)}\n}};",
        "static const mprof_program program = {",
        "    outer_loops, inner_loops, calls, movements, strides};\n",
    ]
    return CallTable(positions, "\n".join(lines), nbytes)


def _moves(addresses: Array, start: int, period: int, trips: int) -> Array:
    second = start + period * (trips > 1)
    return np.asarray(addresses[second : second + period] - addresses[start : start + period])


def _table(declaration: str, rows: Sequence[Value]) -> str:
    return (
        f"static const {declaration}[] = {{\n"
        + "".join(f"    {literal(row)},\n" for row in rows)
        + "};"
    )
