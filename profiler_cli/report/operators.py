"""The parts of a report that show where an inference's time goes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.core.errors import listing
from profiler_cli.core.record import Latency, Layer, LayerTime, Result
from profiler_cli.core.record.operators import with_rates
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Heading, Notes, Table, View
from profiler_cli.report.labels import grouped, titled

NO_LAYER = "(no layer)"
_RATES = tuple(map(Column, ("Share", "GFLOP/s", "GB/s")))
_MAX_NAMES_LENGTH = 20
_MAX_OPS = 6
_SHORT_OPS = {"BatchNormalization": "BN", "QuantizeLinear": "Q", "DequantizeLinear": "DQ"}
_MAX_MEMBERS = 100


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


def times_by_op(rows: Sequence[LayerTime]) -> dict[str, LayerTime]:
    """Add up the rows of each operator, slowest first. A group counts as its costliest layer's."""
    groups = grouped(rows, lambda row: NO_LAYER if is_unattributed(row) else row.op)
    totals = with_rates([_total(op, group) for op, group in groups.items()])
    return {total.op: total for total in sorted(totals, key=lambda total: -total.mean_ms)}


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table for each result that has times by operator."""
    for title, result in titled(filter(joined_rows, results), names):
        latency, rows = result.latency, joined_rows(result)
        assert latency is not None
        yield Heading(f"Time by operator of {title}", latency.source, kind="operator_times")
        if view.layers or not view.by_op:
            yield _layer_table(rows, result)
        if view.by_op:
            totals = times_by_op(rows).values()
            columns = [Column.text("Op", 18), Column("ms"), *_RATES]
            yield Table(columns, [[t.op, _time(t), *_rates(t)] for t in totals])
        yield Notes(list(_remarks(latency, rows, result)))
        if view.layers and (groups := list(_groups(rows, result))):
            yield from (Heading("Layers that were timed together"), Notes(groups))


def _layer_table(rows: Sequence[LayerTime], result: Result) -> Table:
    """List layers in the order in which they ran, and then the rest by the runtime's operator."""
    others = grouped(filter(is_unattributed, rows), lambda row: row.op)
    listed = [row for row in rows if not is_unattributed(row)]
    listed += (_total(_counted(op, len(group)), group) for op, group in others.items())
    counts = [key for key in ("instructions", "cycles") if any(getattr(r, key) for r in rows)]
    body = [
        [
            *_identify(row, member_layers(row, result)),
            _time(row),
            *(cells.exact(getattr(row, key)) for key in counts),
            *_rates(row),
        ]
        for row in with_rates(listed)
    ]
    keys = Column.text("Layer", 16), Column.text("Op", 12)
    columns = [*keys, Column("ms"), *(Column(key.title()) for key in counts), *_RATES]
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


def _time(row: LayerTime) -> str:
    """Write whole microseconds, which is the profilers' resolution."""
    return "<0.001" if row.mean_ms < 0.0005 else f"{row.mean_ms:,.3f}"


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
