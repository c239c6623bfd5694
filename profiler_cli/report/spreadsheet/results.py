"""A row for each result."""

from profiler_cli.record import Record, Result
from profiler_cli.report import cells, quality, weights
from profiler_cli.report.boards import has_run_on_one
from profiler_cli.report.labels import other_axes
from profiler_cli.report.spreadsheet.rows import COST, ESTIMATED, Row, pick

_STATIC = (
    *COST,
    "trainable_parameters", "peak_live_bytes", "arena_bytes", "no_reuse_bytes", "state_bytes",
    "working_set_bytes", "exact", "totals",
)  # fmt: skip
_NEEDS = ("arena_bytes", "file_bytes", "macs", "operators")
_TARGET = ("device", "runtime", "runtime_version", "accelerator", "threads", "batch")
_PHONE = ("device_model", "runner", "accelerated", "nodes_on_cpu")
_LATENCY = (
    "source", "mean_ms", "std_ms", "median_ms", "p90_ms", "p99_ms", "throughput_per_s", "load_ms",
    "first_ms", "outliers", "noisy",
)  # fmt: skip


def result_rows(record: Record) -> list[Row]:
    """Return the rows, with each comparison's figures on its B."""
    timed = any(result.target for result in record.results)
    rows = [_result_row(result, timed) | _extras(result) for result in record.results]
    for each in record.comparisons or ():
        low, high = (each.latency and each.latency.interval) or (None, None)
        rows[each.a]["side"], rows[each.b]["side"] = "A", "B"
        rows[each.b] |= {"latency_ratio": each.latency and each.latency.ratio}
        rows[each.b] |= {
            "ratio_low": low,
            "ratio_high": high,
            "gate": each.gate and each.gate.verdict,
        }
    return rows


def _result_row(result: Result, timed: bool) -> Row:
    model, latency = result.model, result.latency
    row: Row = {"model": model.path, "status": result.status, "format": model.format}
    row |= {"file_bytes": model.file_bytes, "input_shapes": cells.shapes(model.inputs)}
    row |= pick(result.static, _STATIC)
    if timed:
        low, high = (latency and latency.ci95_ms) or (None, None)
        row |= pick(result.target, _TARGET) | pick(result.method, ("interval_ms",))
        row |= pick(latency, _LATENCY) | {"ci95_low_ms": low, "ci95_high_ms": high}
        row["samples"] = (latency and sum(p.count or 0 for p in latency.processes)) or None
        row |= pick(result.footprint, ("peak_rss_bytes",))
    row |= {"error": result.error, "warnings": " ".join(result.warnings)}
    # Scripts cut columns out by position, so a new one goes at the end.
    if timed:
        row |= pick(result.target, _PHONE) | pick(latency, ("throttled",))
        # With spaces, since a spreadsheet would take 4-7 for a date.
        row["cores"] = " ".join(map(str, (result.target and result.target.cores) or ())) or None
    return row


def _extras(result: Result) -> Row:
    """Return the columns that only some commands have."""
    row: Row = {}
    if result.budgets:
        row["budgets_passed"] = all(verdict.passed for verdict in result.budgets)
    if result.point:
        row["reused"] = result.point.reused
    row |= {f"axis.{key}": value for key, value in other_axes(result).items()}
    if made := result.conversion:
        row |= {"converted_from": made.source.format, "quantize": made.quantize}
        row |= {f"proof_{k}": v for k, v in pick(made.proof, ("error", "passed")).items()}
    if has_run_on_one(result):
        row |= pick(result.latency, ("instructions", "cycles"))
        row |= pick(result.footprint, ("flash_bytes", "ram_bytes", "stack_bytes"))
    if result.target and (result.target.adapter or result.target.runtime == "openvino"):
        row |= pick(result.target, ("adapter", "driver", "precision", "copies"))
        row |= pick(result.footprint, ("peak_device_bytes",))
    if result.energy:
        row |= pick(result.energy, ("inference_mj",)) | {"energy_source": result.energy.source}
    if result.estimate:
        row |= pick(result.estimate, ("basis", "partial", "calibrated_on", *ESTIMATED))
        row |= pick(result.target, ("precision",))
    if fit := result.fit:
        row["written"] = fit.written
        for side, needs in (("before", fit.before), ("after", fit.after)):
            row |= {f"{side}_{key}": value for key, value in pick(needs, _NEEDS).items()}
            row[f"{side}_tflm_arena_bytes"] = needs.tflm and needs.tflm.arena_bytes
    row |= weights.csv_cells(result.weights)
    if result.target and result.target.host:
        row |= pick(result.target, ("host", "serial"))
    if result.quality:
        row |= pick(result.evaluation, ("data", "items"))
        row |= {f"quality.{name}": score for name, score in result.quality.items()}
    if result.quality and (found := result.evaluation):
        row |= {"data": quality.described(found)[0], "reference": found.reference}
        row |= {f"output.{each.name}": each.output for each in found.metrics if each.output}
    if made:
        row |= {f"proof_{k}": v for k, v in pick(made.proof, ("r2", "data", "samples")).items()}
    if result.model.random_calibration:
        row["random_calibration"] = True
    return row
