"""CSV: a row for each result, layer, operator type or buffer. An unknown figure is left empty."""

import csv
import io
from collections.abc import Iterator
from itertools import zip_longest

from profiler_cli.errors import InputError
from profiler_cli.record import Record, Result
from profiler_cli.report import cells
from profiler_cli.report.boards import has_run_on_one
from profiler_cli.report.document import View, printable
from profiler_cli.report.labels import form, model_name, other_axes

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
_NEEDS = ("arena_bytes", "file_bytes", "macs", "operators")
_TARGET = ("device", "runtime", "runtime_version", "accelerator", "threads", "batch")
_PHONE = ("device_model", "runner", "accelerated", "nodes_on_cpu")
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
    if any(view) and any(result.static for result in record.results):
        results = {(r.model.path, form(r), r.model.inputs): r for r in record.results}.values()
        rows = [row for result in results for row in _detail_rows(result, view)]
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
        if fit := result.fit:
            row["written"] = fit.written
            for side, needs in (("before", fit.before), ("after", fit.after)):
                row |= {f"{side}_{key}": value for key, value in _pick(needs, _NEEDS).items()}
                row[f"{side}_tflm_arena_bytes"] = needs.tflm and needs.tflm.arena_bytes
    for each in record.comparisons or ():
        low, high = (each.latency and each.latency.interval) or (None, None)
        rows[each.a]["side"], rows[each.b]["side"] = "A", "B"
        rows[each.b] |= {"latency_ratio": each.latency and each.latency.ratio}
        rows[each.b] |= {
            "ratio_low": low,
            "ratio_high": high,
            "gate": each.gate and each.gate.verdict,
        }


def _detail_rows(result: Result, view: View) -> Iterator[_Row]:
    static = result.static
    if static is None:
        return
    model: _Row = {"model": model_name(result, {result.model.path: result.model.path})}
    for total in static.operators if view.by_op else ():
        yield (
            model | _pick(total, ("op", "layers", *_COST, "live_bytes")) | {"totals": static.totals}
        )
    times = (result.latency and result.latency.layers) or ()
    for layer, time in zip_longest(static.layers, times) if view.layers else ():
        outputs = {
            "output_shapes": cells.shapes(layer.outputs),
            "dtype": cells.dtypes(layer.outputs),
        }
        figures = _pick(layer, (*_COST, "live_bytes", "repeats"))
        timed = _pick(time, ("mean_ms", "instructions", "cycles")) if times else {}
        yield (
            model
            | _pick(layer, ("name", "op"))
            | outputs
            | figures
            | {"totals": static.totals}
            | timed
        )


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
