"""The parts of a report that show estimates and calibrations. Every heading says which it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from profiler_cli.core.record import Calibrated, Estimate, LayerEstimate, Result, Target
from profiler_cli.report import cells, training
from profiler_cli.report.document import Block, Column, Heading, Notes, Table, View
from profiler_cli.report.labels import axis_value, label, model_name, numbered, other_axes, setting

_COSTLIEST = 10
#: Profilers count whole microseconds.
_FINEST_MS = 0.002
_TRUST = {
    "data sheet": "from a data sheet. Its shares of peak are mostly assumed, and so is the range",
    "calibration": "from {} timings, whose fit had a median error of {} on held-out networks",
}


class OperatorTimes(NamedTuple):
    """The sum over one operator's kernels."""

    op: str
    kernels: int
    expected_ms: float
    measured_ms: float | None


def is_estimated(result: Result) -> bool:
    """Tell whether a result is one of `estimate`'s own."""
    return bool(result.estimate or result.training)


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one table of all latencies, each one's layers, and each step of training."""
    found = [(result, result.estimate) for result in results if result.estimate]
    if found:
        yield from _latencies(found, names)
    titles = numbered([label(result, names) for result, _ in found])
    for title, (_, estimate) in zip(titles, found, strict=True):
        if view.by_op:
            yield from _by_operator(title, estimate)
        if view.layers or not view.by_op:
            yield from _layers(title, estimate, view.layers)
    for result in results:
        if result.training:
            yield from training.blocks(result, result.training, label(result, names), view)


def by_operator(estimate: Estimate) -> list[OperatorTimes]:
    """Add up the kernels that take time, the costliest operator first."""
    groups: dict[str, list[LayerEstimate]] = {}
    for row in estimate.layers:
        if row.expected_ms or row.measured_ms:
            groups.setdefault(row.op, []).append(row)
    totals = [
        OperatorTimes(
            op,
            len(rows),
            sum(row.expected_ms or 0 for row in rows),
            sum(row.measured_ms or 0 for row in rows) or None,
        )
        for op, rows in groups.items()
    ]
    return sorted(totals, key=lambda total: -total.expected_ms)


def calibrations(done: Sequence[Calibrated]) -> Iterator[Block]:
    """Yield what `calibrate` wrote."""
    first = done[0]
    rows = [
        [
            each.runtime,
            f"{each.format} {each.dtype}",
            *map(cells.exact, (each.threads, each.networks)),
            *(f"{error:.1%}" for error in (each.median_error, each.p90_error)),
        ]
        for each in done
    ]
    figures = map(Column, ("Threads", "Networks", "Median error", "p90"))
    yield Heading(
        f"Calibration of {first.device}", f"{first.source}; errors are on held-out networks"
    )
    yield Table([Column("Runtime", False), Column("Models", False), *figures], rows, keys=3)
    yield Notes([f"Written to {first.file}. Use it with: mprof estimate MODEL --device FILE"])


def _latencies(
    found: Sequence[tuple[Result, Estimate]], names: Mapping[str, str]
) -> Iterator[Block]:
    def target(result: Result) -> Target:
        assert result.target is not None
        return result.target

    def device(result: Result) -> str:
        place = target(result)
        unusual = {place.accelerator, setting("Runtime", result)} - {place.device, "cpu", "own"}
        cores = [f"cores {setting('Cores', result)}"] if place.cores else []
        return " ".join([place.device, *sorted(unusual), *cores])

    traits: dict[str, Callable[[Result], str]] = {
        "Model": lambda result: model_name(result, names),
        "Device": device,
        **{key: partial(axis_value, key) for result, _ in found for key in other_axes(result)},
        "Batch": lambda result: str(target(result).batch),
        "Floats": lambda result: target(result).precision or "its own",
        "Threads": lambda result: str(target(result).threads or "-"),
    }
    for title in ("Model", "Batch", "Floats"):
        if len({traits[title](result) for result, _ in found}) == 1:
            del traits[title]
    figures: dict[str, Callable[[Estimate], str]] = {
        "Expected": lambda e: ">" * e.partial + cells.figure(e.expected_ms),
        "Range": lambda e: (
            f"{cells.figure(e.low_ms)} to {cells.UNKNOWN if e.partial else cells.figure(e.high_ms)}"
        ),
        "Ideal": lambda e: cells.figure(e.ideal_ms),
        "Bound": lambda e: e.bound or "-",
    }
    if any(estimate.instructions for _, estimate in found):
        figures["Instructions"] = lambda e: cells.exact(e.instructions)
    for source in sorted({e.measured_source for _, e in found if e.measured_source}):
        figures[source.title()] = _measured_as(source)
        figures["Error"] = lambda e: _error(e.expected_ms, e.measured_ms)
    rows = [
        [*(write(result) for write in traits.values()), *(write(e) for write in figures.values())]
        for result, e in found
    ]
    batches = {target(result).batch for result, _ in found}
    remarks = ["estimated", *(f"batch {batch}" for batch in batches if len(batches) == 1)]
    remarks += filter(None, [] if "Floats" in traits else [target(found[0][0]).precision])
    keys = [
        Column(title, title in ("Batch", "Threads"), 14 if title == "Model" else None)
        for title in traits
    ]
    yield Heading("Latency in ms", ", ".join(remarks))
    yield Table([*keys, *(Column(t, t != "Bound") for t in figures)], rows, keys=len(keys))
    by_trust: dict[str, list[str]] = {}
    for result, estimate in found:
        trust = _TRUST[estimate.basis].format(
            estimate.calibrated_on, f"{estimate.held_out_error or 0:.0%}"
        )
        by_trust.setdefault(trust, []).append(device(result))
    yield Notes([f"{', '.join(dict.fromkeys(own))}: {trust}." for trust, own in by_trust.items()])


def _measured_as(source: str) -> Callable[[Estimate], str]:
    return lambda e: cells.figure(e.measured_ms) if e.measured_source == source else "-"


def _layers(title: str, estimate: Estimate, in_full: bool) -> Iterator[Block]:
    timed = [row for row in estimate.layers if row.expected_ms != 0 or row.measured_ms]
    costliest = sorted(timed, key=lambda row: -max(row.expected_ms or 0, row.measured_ms or 0))
    shown = timed if in_full else costliest[:_COSTLIEST]
    if not shown:
        return
    columns = [Column("Layer", False, shortest=14), Column("Op", False, shortest=10)]
    columns += [*_time_columns(estimate), Column("Ideal"), Column("Bound", False)]
    rows = []
    for row in shown:
        expected, *rest = _times(row.expected_ms, row.measured_ms, estimate)
        figures = ["*" * row.extrapolated + expected, *rest, cells.figure(row.ideal_ms)]
        rows.append([row.name, _op(row), *figures, _bound(row)])
    yield Heading(f"Time in ms by layer of {title}", "estimated", kind="estimated_layers")
    yield Table(columns, rows)
    notes = ["* lies outside what was calibrated."] * any(row.extrapolated for row in shown)
    if len(shown) < len(timed):
        notes.append(f"These are the costliest of {len(timed):,}. --layers shows all.")
    yield from [Notes(notes)] if notes else []


def _by_operator(title: str, estimate: Estimate) -> Iterator[Block]:
    rows = [
        [each.op, cells.exact(each.kernels), *_times(each.expected_ms, each.measured_ms, estimate)]
        for each in by_operator(estimate)
    ]
    yield Heading(f"Time in ms by operator of {title}", "estimated")
    yield Table([Column("Op", False), Column("Kernels"), *_time_columns(estimate)], rows)


def _time_columns(estimate: Estimate) -> list[Column]:
    source = estimate.measured_source
    return list(
        map(Column, ("Expected", source.title(), "Error") if source else ("Expected", "Share"))
    )


def _op(row: LayerEstimate) -> str:
    return row.op + (f" +{len(row.members) - 1}" if len(row.members) > 1 else "")


def _times(expected_ms: float | None, measured_ms: float | None, estimate: Estimate) -> list[str]:
    if estimate.measured_source and measured_ms is not None and measured_ms < _FINEST_MS:
        return [cells.figure(expected_ms), f"<{_FINEST_MS}", "-"]
    if estimate.measured_source:
        return [*map(cells.figure, (expected_ms, measured_ms)), _error(expected_ms, measured_ms)]
    if expected_ms is None:
        return [cells.UNKNOWN] * 2
    return [cells.figure(expected_ms), f"{expected_ms / (estimate.expected_ms or 1):.1%}"]


def _bound(row: LayerEstimate) -> str:
    return (row.bound or "-") + (", Winograd" if row.algorithm == "winograd" else "")


def _error(expected_ms: float | None, measured_ms: float | None) -> str:
    return f"{expected_ms / measured_ms - 1:+.0%}" if expected_ms and measured_ms else "-"
