"""Divide the change in latency between A and B among their layers.

Each side's operators are timed in a process of its own, under a profiler, while the machine drifts.
So only their fractions are used, and each is multiplied by that side's latency.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from profiler_cli.commands.compare.layer_matching import has_same_name, match_layers
from profiler_cli.core.record import LatencyRatio, Layer, LayerChange, LayerMatch, Result
from profiler_cli.report import cells
from profiler_cli.report.operators import joined_rows

REMAINDER = "(remainder)"


class _Unit(NamedTuple):
    """Layers that were timed as one, or a single layer that got no time."""

    #: Positions in `static.layers`, the costliest first.
    members: tuple[int, ...]
    ms: float


def layer_changes(a: Result, b: Result, latency: LatencyRatio) -> tuple[LayerChange, ...] | None:
    """Return the changes, largest first and then the remainder, if both have times by layer."""
    if not (a.static and b.static):
        return None
    ours, theirs = _units(a, latency.a_ms), _units(b, latency.b_ms)
    if not (ours and theirs):
        return None
    layers = a.static.layers, b.static.layers
    matches = match_layers(*layers)
    changes = [_change(each, layers, matches) for each in _linked(ours, theirs, matches)]
    changes.sort(key=lambda change: -abs(change.b_ms - change.a_ms))
    a_ms = max(0.0, latency.a_ms - sum(change.a_ms for change in changes))
    b_ms = max(0.0, latency.b_ms - sum(change.b_ms for change in changes))
    return *changes, LayerChange(REMAINDER, "", a_ms, b_ms, "remainder")


def _units(result: Result, latency_ms: float) -> dict[int, _Unit]:
    """Return the unit of each layer, or nothing if no layer has a time."""
    rows, layers = joined_rows(result), result.static.layers if result.static else ()
    if not any(row.members and row.mean_ms > 0 for row in rows):
        return {}
    scale = latency_ms / sum(max(row.mean_ms, 0) for row in rows)
    units = {position: _Unit((position,), 0.0) for position in range(len(layers))}
    for row in rows:
        members = tuple(sorted(row.members or (), key=lambda n: _weight(layers[n]), reverse=True))
        units |= dict.fromkeys(members, _Unit(members, max(row.mean_ms, 0) * scale))
    return units


def _weight(layer: Layer) -> tuple[int, int]:
    return layer.macs or 0, layer.flops or 0


def _linked(
    ours: Mapping[int, _Unit], theirs: Mapping[int, _Unit], matches: Mapping[int, int]
) -> Iterator[tuple[list[_Unit], list[_Unit]]]:
    """Yield the units of A and of B that did the same layers' work, however each side fused them.

    Only a unit's costliest layer links it to the other side. An activation that one runtime fuses
    forwards and the other backwards would otherwise chain the whole model into one row.
    """
    units, partners = (ours, theirs), (matches, {j: i for i, j in matches.items()})
    timed = [(side, u) for side in (0, 1) for u in dict.fromkeys(units[side].values()) if u.ms]
    links: dict[tuple[int, _Unit], list[tuple[int, _Unit]]] = {node: [] for node in timed}
    for side, unit in timed:
        if (partner := partners[side].get(unit.members[0])) is not None:
            other = 1 - side, units[1 - side][partner]
            links[side, unit].append(other)
            links.setdefault(other, []).append((side, unit))
    for start in timed:
        found: tuple[list[_Unit], list[_Unit]] = [], []
        pending = [start]
        while pending:
            if (node := pending.pop()) in links:
                found[node[0]].append(node[1])
                pending += links.pop(node)
        if any(found):
            yield found


def _change(
    units: tuple[list[_Unit], list[_Unit]],
    layers: tuple[Sequence[Layer], Sequence[Layer]],
    matches: Mapping[int, int],
) -> LayerChange:
    ours, theirs = (sorted(n for unit in side for n in unit.members) for side in units)
    a_ms, b_ms = (sum((unit.ms for unit in side), 0.0) for side in units)
    a_layers, b_layers = [layers[0][n] for n in ours], [layers[1][n] for n in theirs]
    a, b = (max(side, key=_weight, default=None) for side in (a_layers, b_layers))
    match: LayerMatch = "removed" if a else "added"
    if a and b:
        in_b = set(theirs)
        pairs = ((layers[0][n], layers[1][matches[n]]) for n in ours if matches.get(n) in in_b)
        a, b = max(pairs, key=lambda pair: _weight(pair[1]))
        match = "name" if has_same_name(a, b) else "structure"
    main = b or a
    assert main
    return LayerChange(
        name=main.name,
        op=main.op,
        a_ms=a_ms,
        b_ms=b_ms,
        match=match,
        a_name=a.name if a else None,
        a_op=a.op if a else None,
        a_macs=cells.total([layer.macs for layer in a_layers]),
        b_macs=cells.total([layer.macs for layer in b_layers]),
        a_shape=a.outputs[0].shape if a and a.outputs else None,
        b_shape=b.outputs[0].shape if b and b.outputs else None,
    )
