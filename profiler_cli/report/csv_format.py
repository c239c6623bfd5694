"""CSV: a row for each result, layer, operator type or buffer. An unknown figure is left empty."""

import csv
import io
from collections.abc import Iterator

from profiler_cli.errors import InputError
from profiler_cli.record import LayerTime, Record, Result
from profiler_cli.report import cells, estimates, training, weights
from profiler_cli.report.boards import has_run_on_one
from profiler_cli.report.document import View, printable
from profiler_cli.report.labels import form, label, model_name, other_axes
from profiler_cli.report.operators import joined_rows, times_by_op

_Row = dict[str, object]

_COST = (
    "parameters",
    "weight_bytes",
    "macs",
    "flops",
    "bytes_read",
    "bytes_written",
    "flops_per_byte",
)
_STATIC = (
    *_COST,
    "trainable_parameters",
    "peak_live_bytes",
    "arena_bytes",
    "no_reuse_bytes",
    "state_bytes",
    "working_set_bytes",
    "exact",
    "totals",
)
_BUFFER = ("name", "bytes", "first", "last", "offset", "blob", "reuses")
_TIME = ("mean_ms", "instructions", "cycles")
_RATES = ("share", "gflops_per_s", "gb_per_s")
_NEEDS = ("arena_bytes", "file_bytes", "macs", "operators")
_TARGET = ("device", "runtime", "runtime_version", "accelerator", "threads", "batch")
_PHONE = ("device_model", "runner", "accelerated", "nodes_on_cpu")
_ESTIMATED = ("low_ms", "high_ms", "ideal_ms", "bound")
_CALIBRATED: tuple[str, ...] = (
    "file",
    "device",
    "runtime",
    "format",
    "dtype",
    "accelerator",
    "threads",
    "source",
)
_CALIBRATED += ("networks", "median_error", "p90_error")
_LATENCY = (
    "source",
    "mean_ms",
    "std_ms",
    "median_ms",
    "p90_ms",
    "p99_ms",
    "throughput_per_s",
    "load_ms",
    "first_ms",
    "outliers",
    "noisy",
)


def check_view(view: View) -> None:
    """Refuse what one CSV file cannot hold."""
    if all(view):
        raise InputError("A CSV file holds one table. Choose --layers or --by op.")


def render_csv(record: Record, view: View) -> str:
    """Return the text."""
    check_view(view)
    timed = any(result.target for result in record.results)
    if record.calibrations:
        rows = [_pick(each, _CALIBRATED) for each in record.calibrations]
    elif any(r.training or (r.estimate and any(view)) for r in record.results):
        rows = [row for result in record.results for row in _estimated_rows(result, view)]
    elif any(view) and any(result.static or joined_rows(result) for result in record.results):
        rows = [row for result in _detailed(record) for row in _detail_rows(result, view)]
    elif all(result.memory and not result.fit for result in record.results):
        plans = (result.memory for result in record.results if result.memory)
        rows = [_pick(buffer, _BUFFER) for plan in plans for buffer in plan.buffers]
    else:
        rows = [_result_row(result, timed) for result in record.results]
        _add_verdicts(rows, record)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    titles = list(dict.fromkeys(title for row in rows for title in row))
    writer.writerows([map(_cell, titles)] if rows else [])
    writer.writerows((_cell(row.get(title)) for title in titles) for row in rows)
    return text.getvalue()


def _result_row(result: Result, timed: bool) -> _Row:
    model, latency = result.model, result.latency
    row: _Row = {"model": model.path, "status": result.status, "format": model.format}
    row |= {"file_bytes": model.file_bytes, "input_shapes": cells.shapes(model.inputs)}
    row |= _pick(result.static, _STATIC)
    if timed:
        low, high = (latency and latency.ci95_ms) or (None, None)
        row |= _pick(result.target, _TARGET) | _pick(result.method, ("interval_ms",))
        row |= _pick(latency, _LATENCY) | {"ci95_low_ms": low, "ci95_high_ms": high}
        row["samples"] = (latency and sum(p.count or 0 for p in latency.processes)) or None
        row |= _pick(result.footprint, ("peak_rss_bytes",))
    row |= {"error": result.error, "warnings": " ".join(result.warnings)}
    # Scripts cut columns out by position, so a new one goes at the end.
    if timed:
        row |= _pick(result.target, _PHONE) | _pick(latency, ("throttled",))
        # With spaces, since a spreadsheet would take 4-7 for a date.
        row["cores"] = " ".join(map(str, (result.target and result.target.cores) or ())) or None
    return row


def _add_verdicts(rows: list[_Row], record: Record) -> None:
    for row, result in zip(rows, record.results, strict=True):
        if result.budgets:
            row["budgets_passed"] = all(verdict.passed for verdict in result.budgets)
        if result.point:
            row["reused"] = result.point.reused
            row |= {f"axis.{key}": value for key, value in other_axes(result).items()}
        if made := result.conversion:
            row |= {"converted_from": made.source.format, "quantize": made.quantize}
            row |= {f"proof_{k}": v for k, v in _pick(made.proof, ("error", "passed")).items()}
        if has_run_on_one(result):
            row |= _pick(result.latency, ("instructions", "cycles"))
            row |= _pick(result.footprint, ("flash_bytes", "ram_bytes", "stack_bytes"))
        if result.target and (result.target.adapter or result.target.runtime == "openvino"):
            row |= _pick(result.target, ("adapter", "driver", "precision", "copies"))
            row |= _pick(result.footprint, ("peak_device_bytes",))
        if result.energy:
            row |= _pick(result.energy, ("inference_mj",)) | {"energy_source": result.energy.source}
        if result.estimate:
            row |= _pick(result.estimate, ("basis", "partial", "calibrated_on", *_ESTIMATED))
            row |= _pick(result.target, ("precision",))
        if fit := result.fit:
            row["written"] = fit.written
            for side, needs in (("before", fit.before), ("after", fit.after)):
                row |= {f"{side}_{key}": value for key, value in _pick(needs, _NEEDS).items()}
                row[f"{side}_tflm_arena_bytes"] = needs.tflm and needs.tflm.arena_bytes
        row |= weights.csv_cells(result.weights)
        if result.target and result.target.host:
            row |= _pick(result.target, ("host", "serial"))
        if result.quality:
            row |= _pick(result.evaluation, ("data", "items"))
            row |= {f"quality.{name}": score for name, score in result.quality.items()}
    for each in record.comparisons or ():
        low, high = (each.latency and each.latency.interval) or (None, None)
        rows[each.a]["side"], rows[each.b]["side"] = "A", "B"
        rows[each.b] |= {"latency_ratio": each.latency and each.latency.ratio}
        rows[each.b] |= {
            "ratio_low": low,
            "ratio_high": high,
            "gate": each.gate and each.gate.verdict,
        }


def _estimated_rows(result: Result, view: View) -> Iterator[_Row]:
    own: _Row = {"model": result.model.path, "source": "estimated"}
    own |= _pick(result.target, ("device", "accelerator", "threads", "batch", "precision"))
    if result.training:
        yield from (own | row for row in training.rows(result.training, view))
    elif result.estimate and view.by_op:
        totals = estimates.by_operator(result.estimate)
        yield from (own | total._asdict() for total in totals)
    elif result.estimate:
        names = (
            "name",
            "op",
            "expected_ms",
            *_ESTIMATED,
            "algorithm",
            "extrapolated",
            "measured_ms",
        )
        tail = _pick(result.estimate, ("measured_source",))
        yield from (own | _pick(layer, names) | tail for layer in result.estimate.layers)
    elif result.error:
        yield own | _pick(result, ("status", "error"))


def _detailed(record: Record) -> list[Result]:
    """Keep one result for each model, but every one that has its own times by operator."""
    models: dict[object, list[Result]] = {}
    for result in record.results:
        model = result.model
        models.setdefault((model.path, form(result), model.inputs), []).append(result)
    return [r for same in models.values() for r in list(filter(joined_rows, same)) or same[-1:]]


def _detail_rows(result: Result, view: View) -> Iterator[_Row]:
    names = {result.model.path: result.model.path}
    model: _Row = {"model": model_name(result, names)}
    timed: _Row = {}
    if joined_rows(result):
        timed = _pick(result.latency, ("source",)) | {"result": label(result, names)}
    for row in _op_rows(result) if view.by_op else _layer_rows(result):
        yield model | row | timed


def _op_rows(result: Result) -> Iterator[_Row]:
    static, times = result.static, times_by_op(joined_rows(result))
    is_timed, read = bool(times), weights.by_operator(weights.layers_of(result))
    for total in static.operators if static else ():
        row = _pick(total, ("op", "layers", *_COST, "live_bytes")) | _pick(static, ("totals",))
        row |= _pick(times.pop(total.op, None), ("mean_ms", *_RATES)) if is_timed else {}
        yield row | weights.csv_cells(read.get(total.op))
    yield from (_pick(time, ("op", "mean_ms", *_RATES)) for time in times.values())


def _layer_rows(result: Result) -> Iterator[_Row]:
    """A group's time stands once, beside the layer that it is named after, so that sums hold."""
    static, times = result.static, joined_rows(result)
    groups = {position: time for time in times for position in time.members or ()}
    shown: set[int] = set()
    read = dict(enumerate(weights.layers_of(result)))
    for position, layer in enumerate(static.layers if static else ()):
        row = _pick(layer, ("name", "op"))
        row |= {"output_shapes": cells.shapes(layer.outputs), "dtype": cells.dtypes(layer.outputs)}
        row |= _pick(layer, (*_COST, "live_bytes", "repeats")) | _pick(static, ("totals",))
        group = groups.get(position)
        if group and (group.name, group.op) == (layer.name, layer.op) and id(group) not in shown:
            shown.add(id(group))
            row |= _time_cells(group, group.name)
        elif times:
            row |= _time_cells(None, group.name if group else None)
        yield row | weights.csv_cells(read.get(position))
    for time in times:
        if id(time) not in shown:
            yield _pick(time, ("name", "op")) | _time_cells(time, None)


def _time_cells(time: LayerTime | None, group: str | None) -> _Row:
    kernels = "; ".join(time.kernels) if time else None
    return _pick(time, (*_TIME, *_RATES)) | {"group": group, "kernels": kernels}


def _pick(section: object, names: tuple[str, ...]) -> _Row:
    return {name: getattr(section, name) if section else None for name in names}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
