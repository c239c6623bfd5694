"""The part of a comparison that shows which layers account for the difference."""

from collections.abc import Iterator, Sequence

from profiler_cli.core.record import Comparison, LayerChange, Record
from profiler_cli.core.units import format_shape
from profiler_cli.report import cells
from profiler_cli.report.advice import per_op_command
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table, View
from profiler_cli.report.grouping import BY_OP, by_module
from profiler_cli.report.labels import grouped, time_source
from profiler_cli.report.operators import COSTLIEST, format_ms, joined_rows

_TIMES = tuple(map(Column, ("A, ms", "B, ms", "Change")))


def blocks(comparison: Comparison, record: Record, view: View, title: str = "") -> Iterator[Block]:
    """Yield the largest changes, or the totals that `--by` asks for."""
    if not comparison.layers:
        return
    changes = [change for change in comparison.layers if change.match != "remainder"]
    remainder = [change for change in comparison.layers if change.match == "remainder"]
    remark = f"{time_source(record.results[comparison.b])}, and scaled to the latency"
    if view.by:
        weights = [(change.name, change.a_ms + change.b_ms) for change in changes]
        grouping = BY_OP if view.by == "op" else by_module(weights, view.depth)
        groups = grouped(changes, grouping.group_of).items()
        rows = [
            [name, *_times(g), _macs(g)]
            for name, g in sorted(groups, key=lambda x: -abs(_change_ms(x[1])))
        ]
        rows += [[x.name, *_times([x]), ""] for x in remainder]
        rows.append(["Total", *_times(comparison.layers), ""])
        yield Heading(f"Change by {grouping.noun}{title}", remark, rank=Rank.ANSWER)
        yield Table([grouping.column, *_TIMES, Column("MACs")], rows)
    if view.layers or not view.by:
        shown = changes if view.layers else changes[:COSTLIEST]
        rows = [[x.name, _op(x), *_times([x]), _macs([x]), _shape(x)] for x in shown]
        if others := changes[len(shown) :]:
            rows.append([f"({len(others):,} more)", "", *_times(others), "", ""])
        rows += [[x.name, "", *_times([x]), "", ""] for x in remainder]
        rows.append(["Total", "", *_times(comparison.layers), "", ""])
        keys = Column.text("Layer", 22), Column.text("Op", 10)
        yield Heading(f"Change by layer{title}", remark, kind="layer_changes", rank=Rank.ANSWER)
        yield Table(
            [*keys, *_TIMES, Column("MACs", starts_group=True), Column.text("Output")],
            rows,
            row_kind="layer",
        )
        yield Notes(list(_remarks(changes, others)))


def advice(record: Record) -> list[str]:
    """Say how to find the layers behind the first failed gate that does not name them."""
    for pair in record.comparisons or ():
        if pair.layers or not (pair.gate and pair.gate.verdict == "fail") or pair.gate.cause:
            continue
        sides = [record.results[position] for position in (pair.a, pair.b)]
        if any(side.method and side.method.per_op and not joined_rows(side) for side in sides):
            continue  # it was tried, and a warning says why it failed
        if pair.latency and pair.latency.test == "paired":
            return ["To see which layers changed, add --per-op to this command."]
        side = next((result for result in sides if not joined_rows(result)), sides[0])
        command = per_op_command(side)
        return [f"To see which layers changed, save each record with --per-op, as in: {command}"]
    return []


def _remarks(changes: Sequence[LayerChange], hidden: Sequence[LayerChange]) -> Iterator[str]:
    for match in ("added", "removed"):
        if found := [change for change in changes if change.match == match]:
            yield f"Layers {match}: {len(found):,}, for {_signed(_change_ms(found))} ms."
    yield "The remainder is the runtime's own work." + (" --layers shows all." if hidden else "")


def _change_ms(changes: Sequence[LayerChange]) -> float:
    return sum(change.b_ms - change.a_ms for change in changes)


def _signed(ms: float) -> str:
    return f"{round(ms, 3) or 0:+,.3f}"


def _times(changes: Sequence[LayerChange]) -> list[str]:
    totals = sum(x.a_ms for x in changes), sum(x.b_ms for x in changes)
    return [*(format_ms(ms) if ms else "-" for ms in totals), _signed(_change_ms(changes))]


def _op(change: LayerChange) -> str:
    if change.match in ("added", "removed"):
        return f"{change.match} {change.op}"
    return change.op


def _macs(changes: Sequence[LayerChange]) -> str:
    before, after = (
        cells.total([x.a_macs for x in changes]),
        cells.total([x.b_macs for x in changes]),
    )
    if before is None or after is None:
        return cells.UNKNOWN
    if before == after:
        return "same" if after else "-"
    return f"{'+' if after > before else '-'}{cells.count(abs(after - before))}"


def _shape(change: LayerChange) -> str:
    before, after = format_shape(change.a_shape), format_shape(change.b_shape)
    return {"added": after, "removed": before}.get(change.match) or _from_to(before, after)


def _from_to(before: str, after: str) -> str:
    return after if before == after else f"{before} to {after}"
