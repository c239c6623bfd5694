"""`--measure`: put measured times beside estimated ones, although the two may fuse differently."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from profiler_cli.core.record import Estimate, Latency, LayerEstimate

_TIMES = ("expected_ms", "low_ms", "high_ms", "ideal_ms")


def merge_measured(estimate: Estimate, latency: Latency) -> Estimate:
    """Join the rows that either side has fused, and give each its measured time."""
    timed = [row for row in latency.layers or () if row.members and not row.lump]
    rows = estimate.layers
    row_for = {member: place for place, row in enumerate(rows) for member in row.members}
    groups = {place: [place] for place in range(len(rows))}
    for each in timed:
        joined = sorted({p for member in each.members or () for p in groups[row_for[member]]})
        groups |= dict.fromkeys(joined, joined)
    measured_ms: dict[int, float] = {}
    for each in timed:
        first = groups[row_for[(each.members or ())[0]]][0]
        measured_ms[first] = measured_ms.get(first, 0) + each.mean_ms
    layers = tuple(
        replace(_merged([rows[place] for place in group]), measured_ms=measured_ms.get(first))
        for first, group in groups.items()
        if group[0] == first
    )
    whole_ms = latency.median_ms or latency.mean_ms
    return replace(estimate, layers=layers, measured_ms=whole_ms, measured_source=latency.source)


def _merged(rows: Sequence[LayerEstimate]) -> LayerEstimate:
    main = max(rows, key=lambda row: row.expected_ms or 0)
    times = {name: [getattr(row, name) for row in rows] for name in _TIMES}
    sums: dict[str, Any] = {
        name: None if None in each else sum(each) for name, each in times.items()
    }
    return replace(
        main,
        members=tuple(sorted(member for row in rows for member in row.members)),
        extrapolated=any(row.extrapolated for row in rows),
        **sums,
    )
