"""The parts of a report that show calibrations, and estimates of inference and of training.

Every heading says that its times are estimated, so that none is taken for a measurement.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from profiler_cli.core.record import Calibrated, Estimate, LayerEstimate, Result
from profiler_cli.core.record.estimates import ScalingPoint, Training, TrainingLayer
from profiler_cli.core.text import command_line
from profiler_cli.core.units import format_duration, format_rate
from profiler_cli.report import cells, ethos_u, labels
from profiler_cli.report.deployments import is_candidate
from profiler_cli.report.document import (
    Block,
    Cells,
    Column,
    Facts,
    Heading,
    Notes,
    Rank,
    ShellCommand,
    Table,
    View,
)
from profiler_cli.report.grouping import Grouping, grouping_for
from profiler_cli.report.labels import target_of
from profiler_cli.report.operators import COSTLIEST

#: Profilers count whole microseconds.
_RESOLUTION_MS = 0.002
_BASES = {
    "data sheet": "from a data sheet. The fractions of peak are mostly assumed, as is the range",
    "calibration": "from {} timings, whose fit had a median error of {} on held-out networks",
    "cycle model": "from the loops of mprof's C, with the costs of the board's cycle model",
    "vela": "from Arm's Vela compiler, whose cycles are not exact. The range is assumed",
}
_DAY_S = 86_400
_HELD = (
    ("Weights", "weight_bytes"),
    ("Gradients", "gradient_bytes"),
    ("Optimizer state", "optimizer_bytes"),
    ("Kept activations", "activation_bytes"),
    ("Working gradients", "working_bytes"),
    ("Total", "total_bytes"),
    ("Capacity", "capacity_bytes"),
)
_PASSES = {"forward_ms": "Forward", "backward_data_ms": "Data"}
_PASSES |= {"backward_weights_ms": "Weights", "update_ms": "Update"}


class GroupTimes(NamedTuple):
    """The sum over the kernels of one operator or module."""

    group: str
    kernels: int
    expected_ms: float
    measured_ms: float | None


def is_estimated(result: Result) -> bool:
    """Return whether a result is one of `estimate`'s own."""
    is_sized = result.deployments and result.target and not result.method
    return bool(result.estimate or result.training or is_sized)


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one table of all latencies, each one's layers, and each step of training."""
    # The table of boards has the times of `--device boards`.
    estimated = [r for r in results if r.estimate and (view.is_detailed or not is_candidate(r))]
    if estimated:
        yield from _latencies(estimated, names)
    omits_layers = view.is_brief and len(estimated) > 1
    if omits_layers:
        yield Notes(["--all shows the costliest layers of each estimate."])
    yield from ethos_u.blocks(estimated, view, names)
    for title, result in () if omits_layers else labels.titled(estimated, names):
        estimate = _estimate(result)
        if view.by:
            yield from _by_group(title, estimate, grouping_for(result, view))
        if view.layers or not view.by:
            yield from _layers(title, estimate, view.layers)
    for result in results:
        if result.training:
            yield from _training_blocks(
                result.training, labels.label(result, names), view, grouping_for(result, view)
            )


def time_totals(estimate: Estimate, grouping: Grouping) -> list[GroupTimes]:
    """Add up the kernels that take time, the costliest group first."""
    timed = (row for row in estimate.layers if row.expected_ms or row.measured_ms)
    totals = []
    for op, rows in labels.grouped(timed, grouping.group_of).items():
        expected_ms = sum(row.expected_ms or 0 for row in rows)
        measured_ms = sum(row.measured_ms or 0 for row in rows)
        totals.append(GroupTimes(op, len(rows), expected_ms, measured_ms or None))
    return sorted(totals, key=lambda total: -total.expected_ms)


def calibrations(done: Sequence[Calibrated]) -> Iterator[Block]:
    """Yield what `calibrate` wrote."""
    first = done[0]
    rows = [
        [
            fit.runtime,
            f"{fit.format} {fit.dtype}",
            *map(cells.exact, (fit.threads, fit.networks)),
            *(f"{error:.1%}" for error in (fit.median_error, fit.p90_error)),
        ]
        for fit in done
    ]
    numbers = map(Column, ("Threads", "Networks", "Median error", "p90"))
    remark = f"{first.source}; errors are on held-out networks"
    yield Heading(f"Calibration of {first.device}", remark)
    yield Table([Column.text("Runtime"), Column.text("Models"), *numbers], rows, keys=3)
    yield Notes([f"Written to {first.file}. To use it:"])
    yield ShellCommand(command_line(["mprof", "estimate", "MODEL", "--device", first.file]))


def _latencies(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    estimates = list(map(_estimate, results))
    batches = {target_of(result).batch for result in results}
    precisions = {target_of(result).precision for result in results}
    # What all rows share is said once, in the heading, and what differs gets a column.
    remarks = ["estimated"]
    keys: Cells[Result] = {}
    if len({labels.model_name(result, names) for result in results}) > 1:
        keys[Column.text("Model", 14)] = lambda result: labels.model_name(result, names)
    keys[Column.text("Device")] = _device
    axes = (axis for result in results for axis in labels.other_axes(result))
    keys |= {Column.text(axis): partial(labels.axis_value, axis) for axis in axes}
    if len(batches) > 1:
        keys[Column("Batch")] = lambda result: str(target_of(result).batch)
    else:
        remarks.append(f"batch {batches.pop()}")
    if len(precisions) > 1:
        keys[Column.text("Floats")] = lambda result: target_of(result).precision or "its own"
    else:
        remarks += filter(None, precisions)
    times: Cells[Estimate] = {
        Column("Expected"): lambda e: (">" if e.partial else "") + cells.number(e.expected_ms),
        Column("Range"): lambda e: cells.span((e.low_ms, None if e.partial else e.high_ms)),
    }
    if any(estimate.basis not in ("vela", "cycle model") for estimate in estimates):
        keys[Column("Threads")] = lambda result: str(target_of(result).threads or "-")
        times[Column("Ideal")] = lambda e: cells.number(e.ideal_ms)
        times[Column.text("Bound")] = lambda e: e.bound or "-"
    if all(estimate.basis == "cycle model" for estimate in estimates):
        times[Column("Cycles")] = lambda e: cells.exact(sum(row.cycles or 0 for row in e.layers))
    if any(estimate.instructions for estimate in estimates):
        times[Column("Instructions")] = lambda e: cells.exact(e.instructions)
    for source in sorted({e.measured_source for e in estimates if e.measured_source}):
        times[Column(source.title())] = partial(_measured_as, source)
        times[Column("Error")] = lambda e: _error(e.expected_ms, e.measured_ms)
    pairs = zip(Table.of(results, keys).rows, Table.of(estimates, times).rows, strict=True)
    what = "Latency of a decoded token" if all(r.decoder for r in results) else "Latency"
    yield Heading(f"{what} in ms", ", ".join(remarks), rank=Rank.ANSWER)
    yield Table([*keys, *times], [[*left, *right] for left, right in pairs], keys=len(keys))
    by_basis = labels.grouped(results, _basis).items()
    yield Notes([f"{', '.join(dict.fromkeys(map(_device, rs)))}: {why}." for why, rs in by_basis])


def _estimate(result: Result) -> Estimate:
    assert result.estimate is not None
    return result.estimate


def _device(result: Result) -> str:
    target = target_of(result)
    runtime = labels.setting("Runtime", result)
    unusual = {target.accelerator, runtime} - {target.device, "cpu", "own"}
    cores = [f"cores {labels.setting('Cores', result)}"] if target.cores else []
    return " ".join([target.device, *sorted(unusual), *cores])


def _basis(result: Result) -> str:
    estimate = _estimate(result)
    error = f"{estimate.held_out_error or 0:.0%}"
    return _BASES[estimate.basis].format(estimate.calibrated_on, error)


def _measured_as(source: str, estimate: Estimate) -> str:
    return cells.number(estimate.measured_ms) if estimate.measured_source == source else "-"


def _layers(title: str, estimate: Estimate, in_full: bool) -> Iterator[Block]:
    timed = [row for row in estimate.layers if row.expected_ms != 0 or row.measured_ms]
    costliest = sorted(timed, key=lambda row: -max(row.expected_ms or 0, row.measured_ms or 0))
    shown = timed if in_full else costliest[:COSTLIEST]
    if not shown:
        return
    columns = [Column.text("Layer", 14), Column.text("Op", 10)]
    details: Cells[LayerEstimate] = {
        Column("Ideal"): lambda row: cells.number(row.ideal_ms),
        Column.text("Bound"): _bound,
    }
    if estimate.basis == "vela":
        details = {
            Column("Cycles"): lambda row: cells.exact(row.cycles),
            Column.text("On"): lambda row: (row.processor or "").upper(),
        }
    elif estimate.basis == "cycle model":
        details = {
            Column("Cycles"): lambda row: cells.exact(row.cycles),
            Column.text("Bound"): _bound,
        }
    columns += [*_time_columns(estimate), *details]
    rows = []
    for row in shown:
        expected, *rest = _times(row.expected_ms, row.measured_ms, estimate)
        expected = f"*{expected}" if row.extrapolated else expected
        rows.append(
            [row.name, _op(row), expected, *rest, *(cell(row) for cell in details.values())]
        )
    yield Heading(f"Time in ms by layer of {title}", "estimated", kind="estimated_layers")
    yield Table(columns, rows, row_kind="layer")
    notes = []
    if any(row.extrapolated for row in shown):
        notes.append("* lies outside what was calibrated.")
    if len(shown) < len(timed):
        notes.append(f"These are the costliest of {len(timed):,}. --layers shows all.")
    yield Notes(notes)


def _by_group(title: str, estimate: Estimate, grouping: Grouping) -> Iterator[Block]:
    rows = [
        [op, cells.exact(kernels), *_times(expected_ms, measured_ms, estimate)]
        for op, kernels, expected_ms, measured_ms in time_totals(estimate, grouping)
    ]
    yield Heading(f"Time in ms by {grouping.noun} of {title}", "estimated")
    yield Table([grouping.column, Column("Kernels"), *_time_columns(estimate)], rows)


def _time_columns(estimate: Estimate) -> list[Column]:
    source = estimate.measured_source
    titles = (source.title(), "Error") if source else ("Share",)
    return [Column("Expected"), *map(Column, titles)]


def _op(row: LayerEstimate) -> str:
    return row.op + (f" +{len(row.members) - 1}" if len(row.members) > 1 else "")


def _times(expected_ms: float | None, measured_ms: float | None, estimate: Estimate) -> list[str]:
    if estimate.measured_source and measured_ms is not None and measured_ms < _RESOLUTION_MS:
        return [cells.number(expected_ms), f"<{_RESOLUTION_MS}", "-"]
    if estimate.measured_source:
        return [*map(cells.number, (expected_ms, measured_ms)), _error(expected_ms, measured_ms)]
    if expected_ms is None:
        return [cells.UNKNOWN] * 2
    return [cells.number(expected_ms), f"{expected_ms / (estimate.expected_ms or 1):.1%}"]


def _bound(row: LayerEstimate) -> str:
    return (row.bound or "-") + (", Winograd" if row.algorithm == "winograd" else "")


def _error(expected_ms: float | None, measured_ms: float | None) -> str:
    return f"{expected_ms / measured_ms - 1:+.0%}" if expected_ms and measured_ms else "-"


def _training_blocks(
    training: Training, title: str, view: View, grouping: Grouping
) -> Iterator[Block]:
    """Yield the step, its memory, and how it scales."""
    remark = "estimated, partial" if training.partial else "estimated"
    yield from (
        Heading(f"Training on {title}", remark, rank=Rank.ANSWER),
        Facts(list(_step(training))),
    )
    if view.layers:
        yield Heading("Training by layer", f"{remark}, in ms")
        yield _training_layers(training)
    if view.by:
        yield Heading(f"Training by {grouping.noun}", f"{remark}, in ms")
        yield _training_groups(training, grouping)
    yield from (Heading("Training memory", remark), _memory(training))
    if training.transfers:
        yield from (Heading("Transfers", f"{remark}, there and back"), _transfers(training))
    if training.points:
        yield Heading(f"{training.scaling} scaling".capitalize(), remark)
        yield _scaling(training)
        if any(point.fits is False for point in training.points):
            yield Notes(["A batch with * does not fit in a worker's memory."])


def training_rows(training: Training, view: View, grouping: Grouping) -> list[dict[str, object]]:
    """Return a row for each layer, or else for each number of workers and exchange."""
    common = {"source": training.source, "dtype": training.dtype, "optimizer": training.optimizer}
    if view.layers:
        return [{**common, "batch": training.batch, **asdict(layer)} for layer in training.layers]
    if view.by:
        totals = _passes_by_group(training, grouping).items()
        return [
            {**common, grouping.key: op, **dict(zip(_PASSES, ms, strict=True))} for op, ms in totals
        ]
    limits = {"largest_batch": training.largest_batch, "partial": training.partial}
    if training.points:
        network = training.network and training.network.name
        setting = {**common, "scaling": training.scaling, "network": network}
        return [{**setting, **asdict(point), **limits} for point in training.points]
    names = "batch forward_ms backward_data_ms backward_weights_ms update_ms transfer_ms step_ms"
    step = {name: getattr(training, name) for name in names.split()}
    low_ms, high_ms = training.range_ms
    spread = {"low_ms": low_ms, "high_ms": high_ms, "ideal_ms": training.ideal_ms}
    pace = {"samples_per_s": training.samples_per_s, "epoch_s": training.epoch_s}
    total_bytes = sum(device.total_bytes for device in training.memory)
    return [{**common, **step, **spread, **pace, "total_bytes": total_bytes, **limits}]


def _step(training: Training) -> Iterator[tuple[str, str]]:
    data, weights = training.backward_data_ms, training.backward_weights_ms
    setting = f"batch {training.batch:,}, {training.dtype}, {training.optimizer}"
    if training.compute_share:
        setting += f", {_percent(training.compute_share)} of peak"
    yield "Setting", setting
    yield "Step", f"{_ms(training.step_ms)}, likely {cells.span(training.range_ms)}"
    yield "Forward", _ms(training.forward_ms)
    yield "Backward", f"{_ms(data + weights)}: {_ms(data)} for data, {_ms(weights)} for weights"
    yield "Update", f"{_ms(training.update_ms)} for {cells.count(training.parameters)} parameters"
    if training.transfers:
        yield "Transfers", _ms(training.transfer_ms)
    yield "Ideal step", f"{_ms(training.ideal_ms)} at the peak rates"
    yield "Throughput", f"{cells.number(training.samples_per_s)} samples/s"
    if training.epoch_s is not None:
        yield "Epoch", f"{_duration(training.epoch_s)} for {cells.exact(training.samples)} samples"
    if network := training.network:
        rate = format_rate(network.bytes_per_s, "B")
        yield "Network", f"{network.name}, at {_percent(network.share)} of {rate}"


def _training_layers(training: Training) -> Table:
    columns: Cells[TrainingLayer] = {
        Column.text("Layer", 12): lambda layer: layer.name,
        Column.text("Operator", 8): lambda layer: layer.op,
    }
    if len(training.memory) > 1:
        columns[Column.text("Device")] = lambda layer: layer.device
    columns |= {Column(title): partial(_pass_time, field) for field, title in _PASSES.items()}
    columns[Column("Kept")] = lambda x: cells.size(x.kept_bytes) if x.kept_bytes else "-"
    # A layer that takes no time only changes a shape.
    timed = (x for x in training.layers if any(getattr(x, field) != 0 for field in _PASSES))
    return Table.of(timed, columns, row_kind="layer")


def _pass_time(field: str, layer: TrainingLayer) -> str:
    return "-" if getattr(layer, field) == 0 else cells.number(getattr(layer, field))


def _passes_by_group(training: Training, grouping: Grouping) -> dict[str, list[float]]:
    totals = {
        op: [sum((getattr(layer, field) or 0 for layer in layers), 0.0) for field in _PASSES]
        for op, layers in labels.grouped(training.layers, grouping.group_of).items()
    }
    return {op: ms for op, ms in sorted(totals.items(), key=lambda x: -sum(x[1])) if any(ms)}


def _training_groups(training: Training, grouping: Grouping) -> Table:
    columns = [Column.text(grouping.noun.title(), 18), *map(Column, _PASSES.values())]
    totals = _passes_by_group(training, grouping).items()
    return Table(columns, [[op, *(cells.number(t) if t else "-" for t in ms)] for op, ms in totals])


def _memory(training: Training) -> Table:
    devices = training.memory
    rows = [[title, *(cells.size(getattr(d, key)) for d in devices)] for title, key in _HELD]
    batches = (d.largest_batch for d in devices)
    largest = ("none fits" if n == 0 else cells.exact(n) for n in batches)
    columns = [Column.text("Metric"), *(Column(d.device) for d in devices)]
    return Table(columns, [*rows, ["Largest batch", *largest]], row_kind="metric")


def _transfers(training: Training) -> Table:
    columns = [Column.text("Tensor", 12), Column.text("From"), Column.text("To")]
    table = [
        [x.tensor, x.sender, x.receiver, cells.size(x.moved_bytes), cells.number(x.time_ms)]
        for x in training.transfers
    ]
    return Table([*columns, Column("Size"), Column("ms")], table, row_kind="tensor")


def _scaling(training: Training) -> Table:
    columns = [Column("Workers"), Column.text("Exchange")]
    columns += map(Column, ("Batch/worker", "Exchange ms", "Step ms", "Speed-up"))
    columns.append(Column("Epoch" if training.samples else "Samples/s"))
    # One worker exchanges nothing, so its rows are all alike.
    table = dict.fromkeys(map(_point, training.points))
    return Table(columns, list(table), keys=2)


def _point(point: ScalingPoint) -> tuple[str, ...]:
    is_alone = point.workers == 1
    return (
        f"{point.workers:,}",
        "-" if is_alone else point.exchange,
        f"{point.worker_batch:,}" + ("*" if point.fits is False else ""),
        "-" if is_alone else cells.number(point.exchange_ms),
        cells.number(point.step_ms),
        f"{point.speedup:,.2f}x",
        cells.number(point.samples_per_s) if point.epoch_s is None else _duration(point.epoch_s),
    )


def _ms(time_ms: float) -> str:
    return f"{cells.number(time_ms)} ms"


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _duration(seconds: float) -> str:
    if seconds > 3 * _DAY_S:
        return f"{cells.number(seconds / _DAY_S)} days"
    if seconds < 90:
        return f"{cells.number(seconds)} s"
    return f"{cells.number(seconds / 60)} min" if seconds < 5400 else format_duration(seconds)
