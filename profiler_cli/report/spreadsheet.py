"""CSV: a row for each result, layer, operator type or buffer. An unknown value is left empty."""

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict

from profiler_cli.core.record import BoardDeployment, LayerTime, Record, Result
from profiler_cli.core.runtimes import OPTIONAL_RUNTIMES
from profiler_cli.report import cells, costs, deployments, estimates, quality
from profiler_cli.report.devices import ran_on_board
from profiler_cli.report.document import View, printable
from profiler_cli.report.generation import by_phase
from profiler_cli.report.grouping import Grouping, grouping_for
from profiler_cli.report.labels import (
    grouped,
    label,
    model_identity,
    model_name,
    other_axes,
)
from profiler_cli.report.operators import joined_rows, time_totals

Row = dict[str, object]

_COST = (
    "parameters", "weight_bytes", "macs", "flops", "bytes_read", "bytes_written",
    "flops_per_byte",
)  # fmt: skip
_ESTIMATED = ("low_ms", "high_ms", "ideal_ms", "bound")
_TIME = ("mean_ms", "instructions", "cycles")
_CYCLE_PARTS = ("stall_cycles", "flash_wait_cycles")
_RATES = ("share", "gflops_per_s", "gb_per_s")
_STATIC = (
    *_COST,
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
_DECODER = (
    "prompt_tokens", "new_tokens", "depth", "context", "bits_per_weight", "cache_bytes",
    "memory_bytes", "prefill_macs", "prefill_bytes", "decode_bytes",
)  # fmt: skip
_GENERATION = (
    "ttft_ms", "ttft_std_ms", "prefill_tokens_per_s", "prefill_std_tokens_per_s",
    "decode_tokens_per_s", "decode_std_tokens_per_s", "fits", "longest_context",
)  # fmt: skip
_DEPLOYMENT = (
    "fits", "ram_bytes", "flash_bytes", "ram_over_bytes", "flash_over_bytes", "board_ram_bytes",
    "board_flash_bytes", "is_linked",
)  # fmt: skip
_RANGE = ("expected_ms", "low_ms", "high_ms")
_BUFFER = ("name", "bytes", "first", "last", "offset", "blob", "reuses")
_CALIBRATED = (
    "file", "device", "runtime", "format", "dtype", "accelerator", "threads", "source",
    "networks", "median_error", "p90_error",
)  # fmt: skip


def pick(section: object, names: tuple[str, ...]) -> Row:
    """Return some fields of a section of the record. If it is absent, they are empty."""
    return {name: getattr(section, name) if section else None for name in names}


def _estimated_rows(result: Result, view: View) -> Iterator[Row]:
    """Yield the rows of an estimate, or of a step of training."""
    common: Row = {"model": result.model.path, "source": "estimated"}
    common |= pick(result.target, ("device", "accelerator", "threads", "batch", "precision"))
    common |= _sizes(result)
    grouping = grouping_for(result, view)
    if result.training:
        yield from (
            common | row for row in estimates.training_rows(result.training, view, grouping)
        )
    elif result.estimate and view.by:
        for total in estimates.time_totals(result.estimate, grouping):
            times = pick(total, ("kernels", "expected_ms", "measured_ms"))
            yield common | {grouping.key: total.group} | times
    elif result.estimate:
        names = "name", "op", "expected_ms", *_ESTIMATED, "algorithm", "extrapolated", "measured_ms"
        tail = pick(result.estimate, ("measured_source",))
        on_npu = ("processor", "cycles", "cpu_reason") if result.ethos_u else ()
        for layer in result.estimate.layers:
            yield common | pick(layer, names) | tail | pick(layer, on_npu)
    elif result.error:
        yield common | pick(result, ("status", "error"))


def _sizes(result: Result) -> Row:
    return {f"axis.{name}": size for name, size in result.model.varied_sizes.items()}


def _detailed(record: Record) -> list[Result]:
    """Keep one result for each model, but every one that has its own times by operator."""
    models = grouped(record.results, model_identity)
    return [r for same in models.values() for r in list(filter(joined_rows, same)) or same[-1:]]


def _detail_rows(result: Result, view: View) -> Iterator[Row]:
    names = {result.model.path: result.model.path}
    model: Row = {"model": model_name(result, names)}
    timed: Row = {}
    if joined_rows(result):
        timed = pick(result.latency, ("source",)) | {"result": label(result, names)}
    for phase, part in by_phase(result):
        for row in _group_rows(part, grouping_for(part, view)) if view.by else _layer_rows(part):
            yield model | row | timed | _sizes(result) | ({"phase": phase} if phase else {})


def _group_rows(result: Result, grouping: Grouping) -> Iterator[Row]:
    static, times = result.static, time_totals(joined_rows(result), grouping)
    is_timed, weights = bool(times), costs.weight_totals(costs.weight_layers(result), grouping)
    for total in costs.cost_totals(static, grouping) if static else ():
        row: Row = {grouping.key: total.op}
        row |= pick(total, ("layers", *_COST, "live_bytes")) | pick(static, ("totals",))
        row |= pick(times.pop(total.op, None), ("mean_ms", *_RATES)) if is_timed else {}
        yield row | costs.csv_cells(weights.get(total.op))
    for name, time in times.items():
        yield {grouping.key: name} | pick(time, ("mean_ms", *_RATES))


def _layer_rows(result: Result) -> Iterator[Row]:
    """Yield a row a layer. A fused group's time goes to its main layer, so that sums hold."""
    static, times = result.static, joined_rows(result)
    groups = {position: time for time in times for position in time.members or ()}
    shown: set[int] = set()
    weights = dict(enumerate(costs.weight_layers(result)))
    for position, layer in enumerate(static.layers if static else ()):
        row = pick(layer, ("name", "op"))
        row |= {"output_shapes": cells.shapes(layer.outputs), "dtype": cells.dtypes(layer.outputs)}
        row |= pick(layer, (*_COST, "live_bytes", "repeats")) | pick(static, ("totals",))
        group = groups.get(position)
        if group and (group.name, group.op) == (layer.name, layer.op) and id(group) not in shown:
            shown.add(id(group))
            row |= _time_cells(group, group.name)
        elif times:
            row |= _time_cells(None, group.name if group else None)
        yield row | costs.csv_cells(weights.get(position))
    for time in times:
        if id(time) not in shown:
            yield pick(time, ("name", "op")) | _time_cells(time, None)


def _time_cells(time: LayerTime | None, group: str | None) -> Row:
    kernels = "; ".join(time.kernels) if time else None
    parts = _CYCLE_PARTS if time and time.stall_cycles is not None else ()
    return pick(time, (*_TIME, *parts, *_RATES)) | {"group": group, "kernels": kernels}


def _result_rows(record: Record) -> list[Row]:
    """Return a row for each result, with each comparison's ratio on the row of its B."""
    timed = any(result.target for result in record.results)
    rows = [_result_row(result, timed) | _extras(result) for result in record.results]
    for pair in record.comparisons or ():
        low, high = (pair.latency and pair.latency.interval) or (None, None)
        rows[pair.a]["side"], rows[pair.b]["side"] = "A", "B"
        rows[pair.b] |= {"latency_ratio": pair.latency and pair.latency.ratio}
        rows[pair.b] |= {"ratio_low": low, "ratio_high": high}
        rows[pair.b]["gate"] = pair.gate and pair.gate.verdict
        rows[pair.b] |= {"ttft_ratio": pair.ttft.ratio} if pair.ttft else {}
    for entry in (entry for history in record.histories or () for entry in history.entries):
        result, (low, high) = record.results[entry.result], entry.interval or (None, None)
        rows[entry.result] |= pick(result.environment, ("time",)) | pick(result.model, ("commit",))
        rows[entry.result] |= {"latency_ratio": entry.ratio, "ratio_low": low, "ratio_high": high}
        rows[entry.result]["exceeds_noise"] = entry.exceeds_noise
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
    if conversion := result.conversion:
        row |= {"converted_from": conversion.source.format, "quantize": conversion.quantize}
        row |= {f"proof_{k}": v for k, v in pick(conversion.proof, ("error", "passed")).items()}
    if ran_on_board(result):
        row |= pick(result.latency, ("instructions", "cycles"))
        row |= pick(result.footprint, ("flash_bytes", "ram_bytes", "stack_bytes"))
    if result.latency and result.latency.range_ms:
        row |= dict(zip(("low_ms", "high_ms"), result.latency.range_ms, strict=True))
        row |= pick(result.latency, _CYCLE_PARTS)
    if result.target and (result.target.adapter or result.target.runtime in OPTIONAL_RUNTIMES):
        row |= pick(result.target, ("adapter", "driver", "precision", "copies"))
        row |= pick(result.footprint, ("peak_device_bytes",))
    if result.target and result.target.partitions is not None:
        row["partitions"] = result.target.partitions
    if result.decoder:
        row |= pick(result.static, ("kv_bytes_per_token",)) | pick(result.decoder, _DECODER)
    if generation := result.generation:
        row |= pick(generation, _GENERATION)
        for name in ("ttft_{}_ms", "prefill_{}_tokens_per_s", "decode_{}_tokens_per_s"):
            interval = getattr(generation, name.format("ci95")) or (None, None)
            row |= zip((name.format("ci95_low"), name.format("ci95_high")), interval, strict=True)
    if result.latency and result.latency.audio_ms:
        row |= pick(result.latency, ("audio_ms", "real_time_factor"))
    if result.energy:
        row |= pick(result.energy, ("inference_mj",)) | {"energy_source": result.energy.source}
    if result.estimate:
        row |= pick(result.estimate, ("basis", "partial", "calibrated_on", *_ESTIMATED))
        row |= pick(result.target, ("precision",))
    if fit := result.fit:
        row["written"] = fit.written
        for side, needs in (("before", fit.before), ("after", fit.after)):
            row |= {f"{side}_{key}": value for key, value in pick(needs, _NEEDS).items()}
            row[f"{side}_tflm_arena_bytes"] = needs.tflm and needs.tflm.arena_bytes
    row |= costs.csv_cells(result.weights)
    if result.target and result.target.host:
        row |= pick(result.target, ("host", "serial"))
    if result.quality:
        row |= pick(result.evaluation, ("data", "items"))
        row |= {f"quality.{name}": score for name, score in result.quality.items()}
    if result.quality and (evaluation := result.evaluation):
        row |= {"data": quality.describe_data(result)[0], "reference": evaluation.reference}
        row |= {f"output.{m.name}": m.output for m in evaluation.metrics if m.output}
    if conversion:
        row |= {
            f"proof_{k}": v for k, v in pick(conversion.proof, ("r2", "data", "samples")).items()
        }
    if result.model.random_calibration:
        row["random_calibration"] = True
    if result.label:
        row["label"] = result.label
    if result.footprint and result.footprint.required_ram_bytes:
        row |= pick(result.footprint, ("required_ram_bytes",))
    for found in result.deployments or ():
        row |= {f"{found.runtime}_{k}": v for k, v in pick(found, _DEPLOYMENT[:3]).items()}
    if result.ethos_u:
        row |= pick(result.latency, ("cycles",))
        row |= {f"ethos_u.{name}": value for name, value in asdict(result.ethos_u).items()}
    return row


def _board_rows(record: Record) -> Iterator[Row]:
    """Yield a row for each board and runtime, fastest first, and then one for any other device."""
    for same in deployments.by_model(record.results):
        owners = {found: result for result in same for found in result.deployments or ()}
        for found in deployments.fastest_first(same):
            yield _board_row(owners[found], found)
    for result in record.results:
        if not result.deployments:
            row: Row = {"model": result.model.path} | pick(result.target, ("device", "runtime"))
            row |= pick(result.latency, ("source",)) | pick(result.estimate, _RANGE)
            yield row | _sizes(result) | pick(result, ("error",))


def _board_row(result: Result, found: BoardDeployment) -> Row:
    row: Row = {"model": result.model.path, "device": found.board, "runtime": found.runtime}
    row |= pick(found, _DEPLOYMENT) | pick(found.time, ("source", *_RANGE))
    row |= pick(found, ("unsupported", "fit_command")) | _sizes(result)
    if result.budgets:
        row["budgets_passed"] = found in deployments.suitable([result])
    return row


def render_csv(record: Record, view: View) -> str:
    """Return the CSV, whose columns are those that any row has."""
    rows, text = _rows(record, view), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    titles = list(dict.fromkeys(title for row in rows for title in row))
    writer.writerows([map(_cell, titles)] if rows else [])
    writer.writerows((_cell(row.get(title)) for title in titles) for row in rows)
    return text.getvalue()


def _rows(record: Record, view: View) -> list[Row]:
    results = record.results
    if record.calibrations:
        return [pick(fit, _CALIBRATED) for fit in record.calibrations]
    if any(r.training or (r.estimate and view.is_detailed) for r in results):
        return [row for result in results for row in _estimated_rows(result, view)]
    if view.is_detailed and any(result.static or joined_rows(result) for result in results):
        return [row for result in _detailed(record) for row in _detail_rows(result, view)]
    if any(map(deployments.is_candidate, results)):
        return list(_board_rows(record))
    if all(result.memory and not result.fit for result in results):
        return [pick(buffer, _BUFFER) for r in results if r.memory for buffer in r.memory.buffers]
    return _result_rows(record)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
