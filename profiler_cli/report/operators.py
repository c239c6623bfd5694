"""Where an inference's time goes: the report's tables by operator, and the trace of `--trace`."""

import heapq
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from profiler_cli.core.errors import listing
from profiler_cli.core.record import Latency, Layer, LayerTime, Record, Result
from profiler_cli.core.record.operators import with_rates
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table, View, printable
from profiler_cli.report.generation import by_phase
from profiler_cli.report.grouping import BY_OP, Grouping, grouping_for
from profiler_cli.report.labels import grouped, short_names, titled

NO_LAYER = "(no layer)"
#: The rows of a table by layer that are shown without `--layers`.
COSTLIEST = 10
_RATES = tuple(map(Column, ("Share", "GFLOP/s", "GB/s")))
_MAX_NAMES_LENGTH = 20
_MAX_OPS = 6
#: A brief report of several results has so many tables at most, of at least so many rows.
_MAX_BRIEF_TABLES, _MIN_BRIEF_ROWS = 4, 3
_SHORT_OPS = {"BatchNormalization": "BN", "QuantizeLinear": "Q", "DequantizeLinear": "DQ"}
_MAX_MEMBERS = 100
_Event = dict[str, object]


def joined_rows(result: Result) -> Sequence[LayerTime]:
    """Return a result's times by operator, without `members` if those do not match its layers."""
    rows = (result.latency and result.latency.layers) or ()
    layers = result.static.layers if result.static else ()
    if [(row.name, row.members) for row in rows] == [(layer.name, None) for layer in layers]:
        # Another package's driver, or an earlier mprof, has a plain row for each layer.
        return with_rates([_as_layer(row, n, layers[n]) for n, row in enumerate(rows)])
    is_sound = all(0 <= position < len(layers) for row in rows for position in row.members or ())
    return rows if is_sound else [replace(row, members=None) for row in rows]


def _as_layer(row: LayerTime, position: int, layer: Layer) -> LayerTime:
    traffic = cells.total([layer.bytes_read, layer.bytes_written])
    return replace(row, members=(position,), flops=layer.flops, traffic_bytes=traffic)


def is_unattributed(row: LayerTime) -> bool:
    """Return whether a row's time belongs to no layer."""
    return row.members == () and not row.lump


def member_layers(row: LayerTime, result: Result) -> list[Layer]:
    """Return the layers of one of `joined_rows`."""
    return [result.static.layers[position] for position in row.members or () if result.static]


def time_totals(rows: Sequence[LayerTime], grouping: Grouping = BY_OP) -> dict[str, LayerTime]:
    """Add up the rows of each group, slowest first. Fused layers count as their costliest one."""
    groups = grouped(rows, lambda row: NO_LAYER if is_unattributed(row) else grouping.group_of(row))
    totals = with_rates([_total(name, group) for name, group in groups.items()])
    return {total.op: total for total in sorted(totals, key=lambda total: -total.mean_ms)}


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table for each result that has times by operator."""
    timed = titled(filter(joined_rows, results), names)
    phases = [
        (", ".join(filter(None, (title, phase))), result)
        for title, whole in timed
        for phase, result in by_phase(whole)
    ]
    if view.is_brief and len(timed) > 1:
        yield from _briefly(phases)
        return
    for title, result in phases:
        latency, rows = result.latency, joined_rows(result)
        assert latency is not None
        grouping, notes = grouping_for(result, view), list(_remarks(latency, rows, result))
        title = f"Time by {grouping.noun if view.by else 'layer'} of {title}"
        yield Heading(title, latency.source, kind="operator_times", rank=Rank.ANSWER)
        listed = _listed(rows)
        if view.layers or not view.by:
            shown = (
                listed if view.layers else heapq.nlargest(COSTLIEST, listed, attrgetter("mean_ms"))
            )
            yield _layer_table(shown, result, splits_cycles=view.layers)
            if len(shown) < len(listed):
                share = sum(row.share or 0 for row in shown)
                part = f"These {COSTLIEST} of {len(listed):,} rows take {share:.0%} of the time."
                notes.insert(0, f"{part} --layers shows all.")
            if cycle_parts(latency) and not view.layers:
                notes.append("With --layers, the cycles are split into compute, stalls and waits.")
        if view.by:
            totals = time_totals(rows, grouping).values()
            columns = [grouping.column, Column("ms"), *_RATES]
            yield Table(columns, [[t.op, format_ms(t.mean_ms), *_rates(t)] for t in totals])
        yield Notes(notes)
        if view.layers and (groups := list(_groups(rows, result))):
            yield from (Heading("Layers that were timed together"), Notes(groups))


def _briefly(named: Sequence[tuple[str, Result]]) -> Iterator[Block]:
    """Yield the few costliest layers of each result, so that several fit a screen."""
    count = max(COSTLIEST // len(named), _MIN_BRIEF_ROWS)
    for title, result in named[:_MAX_BRIEF_TABLES]:
        latency, listed = result.latency, _listed(joined_rows(result))
        assert latency is not None
        yield Heading(f"Time by layer of {title}", latency.source, rank=Rank.ANSWER)
        yield _layer_table(heapq.nlargest(count, listed, attrgetter("mean_ms")), result)
        yield Notes(latency.operator_pass.notes if latency.operator_pass else ())
    others = len(named) - _MAX_BRIEF_TABLES
    tables = f", and {cells.counted(others, 'more table')}" if others > 0 else ""
    yield Notes(
        [f"--all shows {COSTLIEST} layers of each result{tables}. --layers shows every layer."]
    )


def _listed(rows: Sequence[LayerTime]) -> Sequence[LayerTime]:
    """List layers in the order in which they ran, and then the rest by the runtime's operator."""
    others = grouped(filter(is_unattributed, rows), lambda row: row.op)
    listed = [row for row in rows if not is_unattributed(row)]
    listed += (_total(_counted(op, len(group)), group) for op, group in others.items())
    return with_rates(listed)


def cycle_parts(timed: Latency | LayerTime) -> dict[str, int]:
    """Split the cycles into compute, stalls and flash waits, if the cycle model gave them."""
    stalls, waits = timed.stall_cycles, timed.flash_wait_cycles
    if timed.cycles is None or stalls is None or waits is None:
        return {}
    return {"Compute": timed.cycles - stalls - waits, "Stalls": stalls, "Flash waits": waits}


def _layer_table(rows: Sequence[LayerTime], result: Result, splits_cycles: bool = False) -> Table:
    counts = [key for key in ("instructions", "cycles") if any(getattr(r, key) for r in rows)]
    parts = list(cycle_parts(rows[0])) if rows else []
    # The cycle model's cycles take the room of the instructions and the rates.
    counts, rate_count = (["cycles"], 1) if parts else (counts, len(_RATES))
    parts = parts if splits_cycles else []
    body = [
        [
            *_identify(row, member_layers(row, result)),
            format_ms(row.mean_ms),
            *(cells.exact(getattr(row, key)) for key in counts),
            *_rates(row)[:rate_count],
            *(cells.exact(cycle_parts(row).get(part)) for part in parts),
        ]
        for row in rows
    ]
    columns = [Column.text("Layer", 16), Column.text("Op", 12)]
    columns += [*map(Column, ("ms", *map(str.title, counts))), *_RATES[:rate_count]]
    columns += (Column(part, starts_group=part == parts[0]) for part in parts)
    return Table(columns, body, row_kind="layer")


def _identify(row: LayerTime, members: Sequence[Layer]) -> tuple[str, str]:
    if not members or (len(members) == 1 and not row.lump):
        return row.name, row.op
    names = ", ".join(layer.name for layer in members)
    ops = [_SHORT_OPS.get(layer.op, layer.op) for layer in members]
    if row.lump:
        names = f"{row.name}, {cells.counted(len(members), 'layer')}"
    elif len(names) > _MAX_NAMES_LENGTH:
        names = f"{row.name} +{len(members) - 1:,}"
    if len(ops) > _MAX_OPS:
        ops = [_counted(op, count) for op, count in Counter(ops).items()]
    return names, "+".join(ops if len(ops) <= _MAX_OPS else [*ops[:_MAX_OPS], "…"])


def _counted(op: str, count: int) -> str:
    return op if count == 1 else f"{op} x{count:,}"


def format_ms(ms: float) -> str:
    """Write whole microseconds, which is the profilers' resolution."""
    return "<0.001" if ms < 0.0005 else f"{ms:,.3f}"


def _rates(row: LayerTime) -> list[str]:
    share = "-" if row.share is None else f"{row.share:.1%}"
    return [share, *(cells.number(r) if r else "-" for r in (row.gflops_per_s, row.gb_per_s))]


def _total(op: str, rows: Sequence[LayerTime]) -> LayerTime:
    return LayerTime(
        NO_LAYER,
        op,
        sum(row.mean_ms for row in rows),
        calls=sum(row.calls or 1 for row in rows),
        flops=cells.total([row.flops for row in rows]),
        traffic_bytes=cells.total([row.traffic_bytes for row in rows]),
    )


def _remarks(latency: Latency, rows: Sequence[LayerTime], result: Result) -> Iterator[str]:
    profile = latency.operator_pass
    if profile is None:
        return
    total = f"The operators add up to {cells.number(sum(row.mean_ms for row in rows))} ms"
    if profile.joined_share is not None and not all(row.lump for row in rows):
        rounded_down = math.floor(profile.joined_share * 1000) / 1000
        total += f", and {rounded_down:.1%} of that is matched to layers"
    yield f"{total}."
    if profile.slowdown is not None:
        yield (
            f"With the profiler on, an inference took {cells.number(profile.mean_ms)} ms over "
            f"{cells.counted(profile.inferences, 'run')}, which is "
            f"{profile.slowdown:.2f} times the latency above."
        )
    layers = len(result.static.layers) if result.static else 0
    if left := layers - sum(len(row.members or ()) for row in rows):
        yield (
            f"{left:,} of {layers:,} layers {'has' if left == 1 else 'have'} no time: removed by "
            "the runtime, never run, or not matched."
        )
    yield from profile.notes


def _groups(rows: Sequence[LayerTime], result: Result) -> Iterator[str]:
    for row in rows:
        if len(members := member_layers(row, result)) > 1:
            described = (f"{layer.name} ({layer.op})" for layer in members)
            yield f"{listing(row.kernels)}: {listing(described, _MAX_MEMBERS)}"


def has_trace(record: Record) -> bool:
    """Return whether any result has times by operator."""
    return any(map(joined_rows, record.results))


def render_trace(record: Record) -> str:
    """Return Chrome's Trace Event Format, for Perfetto: a process for each result."""
    timed = titled(filter(joined_rows, record.results), short_names(record.results))
    lines = [
        json.dumps({"pid": process, "tid": process} | event)
        for process, (title, result) in enumerate(timed, start=1)
        for event in _trace_events(title, result)
    ]
    return '{"displayTimeUnit": "ms", "traceEvents": [\n' + ",\n".join(lines) + "\n]}\n"


def _trace_events(title: str, result: Result) -> Iterator[_Event]:
    latency, rows = result.latency, joined_rows(result)
    assert latency is not None
    timeline = latency.operator_pass.timeline if latency.operator_pass else None
    is_real = bool(timeline) and all(0 <= row < len(rows) for row, _, _ in timeline or ())
    track = "the median inference" if is_real else "mean times, laid end to end"
    yield {"ph": "M", "name": "process_name", "args": {"name": printable(title)}}
    yield {"ph": "M", "name": "thread_name", "args": {"name": f"{track} ({latency.source})"}}
    described = [_trace_event(row, result) for row in rows]
    for row, start_us, duration_us in timeline if timeline and is_real else _end_to_end(rows):
        yield {"ph": "X", "ts": start_us, "dur": duration_us} | described[row]


def _end_to_end(rows: Sequence[LayerTime]) -> Iterator[tuple[int, float, float]]:
    """Count in eighths of a microsecond, which are exact: Perfetto drops slices that overlap."""
    start_us = 0.0
    for position, row in enumerate(rows):
        duration_us = round(row.mean_ms * 8000) / 8
        yield position, start_us, duration_us
        start_us += duration_us


def _trace_event(row: LayerTime, result: Result) -> _Event:
    members = [f"{layer.name} ({layer.op})" for layer in member_layers(row, result)]
    details = {
        "op": printable(row.op),
        "layers": list(map(printable, members[:_MAX_MEMBERS])) or None,
        "kernels": list(map(printable, row.kernels)) or None,
        "mean_ms": row.mean_ms,
        "share": row.share,
        "gflops_per_s": row.gflops_per_s,
        "gb_per_s": row.gb_per_s,
        "instructions": row.instructions,
        "cycles": row.cycles,
        "stall_cycles": row.stall_cycles,
        "flash_wait_cycles": row.flash_wait_cycles,
    }
    return {
        "name": printable(f"{NO_LAYER} {row.name}" if is_unattributed(row) else row.name),
        "cat": "runtime" if is_unattributed(row) else "layer",
        "args": {key: value for key, value in details.items() if value is not None},
    }
