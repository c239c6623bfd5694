"""Results as TensorBoard runs: metrics as scalars, and settings as hyperparameters.

A scalar has no place for how it came about, so its tag says so.
"""

import contextlib
import hashlib
import importlib.util
import io
import math
import time
from collections.abc import Iterator
from datetime import datetime

from profiler_cli.core.atomic_write import folder_names
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, labels, quality
from profiler_cli.report.document import printable

#: TensorBoard reads the files with `tfevents` in their names.
_EVENTS = "events.out.tfevents.mprof"
_STATIC = (
    "parameters weight_bytes macs flops bytes_read bytes_written peak_live_bytes arena_bytes "
    "no_reuse_bytes"
)
_LATENCY = (
    "mean_ms std_ms median_ms p90_ms p99_ms min_ms max_ms load_ms first_ms throughput_per_s "
    "instructions cycles"
)
_FOOTPRINT = "peak_rss_bytes peak_device_bytes flash_bytes ram_bytes stack_bytes"
_TARGET = "device runtime runtime_version accelerator threads batch precision"
_SETTINGS = {"runner": "Runner", "options": "Options", "copies": "Copies", "cores": "Cores"}

_Setting = str | int | float


def check_installed() -> None:
    """Raise InputError if TensorBoard is missing, so that no work is wasted."""
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError(
            "--tensorboard needs TensorBoard, which is not installed: run "
            'pip install ".[tensorboard]" in mprof\'s folder. That does not install TensorFlow.'
        )


def render_runs(record: Record) -> Iterator[tuple[str, bytes]]:
    """Yield an event file for each result, with its path in the log folder."""
    models, names = labels.short_names(record.results), labels.series_names(record.results)
    for name, result in zip(names, record.results, strict=True):
        settings, scalars = _hyperparameters(result, models[result.model.path]), _scalars(result)
        iso_time = result.environment.time if result.environment else ""
        # The same result goes to the same run again, and another measurement to a run of its own.
        digest = hashlib.sha256(repr((name, iso_time, settings, scalars)).encode()).hexdigest()[:8]
        run = f"{folder_names([name])[0]}-{digest}"
        yield f"{run}/{_EVENTS}", _events(run, result, settings, scalars)


def _hyperparameters(result: Result, model: str) -> dict[str, _Setting]:
    found: dict[str, _Setting | None] = {
        "model": model,
        "format": result.model.format,
        "quantize": (result.conversion and result.conversion.quantize) or "none",
        "input_shapes": cells.shapes(result.model.inputs) or None,
        "signature": result.model.signature,
        "status": result.status,
        "source": labels.time_source(result),
        "interval_ms": result.method.interval_ms if result.method else None,
        "data": quality.describe_data(result)[0] if result.evaluation else None,
    }
    if result.target:
        found |= {field: getattr(result.target, field) for field in _TARGET.split()}
        chosen = {
            name: (labels.setting(t, result), labels.SETTINGS[t][0])
            for name, t in _SETTINGS.items()
        }
        found |= {name: value for name, (value, usual) in chosen.items() if value != usual}
    found |= {f"dim.{name}": size for name, size in result.model.dims.items()}
    axes = labels.other_axes(result).items()
    found |= {f"axis.{key}": value for key, value in axes if key not in result.model.dims}
    return {
        printable(name): printable(value) if isinstance(value, str) else value
        for name, value in found.items()
        if value is not None
    }


def _scalars(result: Result) -> dict[str, float]:
    totals = result.static.totals if result.static else "exact"
    mark = "" if totals == "exact" else f"/{totals}"
    partial = "/partial" if labels.is_partly_estimated(result) else ""
    timed = f"latency/{result.latency.source}{partial}" if result.latency else ""
    sections = (
        ("model", result.model, "file_bytes"),
        (f"static{mark}", result.static, _STATIC),
        (f"weights{mark}", result.weights, "sparsity compressed_bytes macs_left"),
        (timed, result.latency, _LATENCY),
        (timed, result.latency, "real_time_factor"),
        (timed, result.generation, "ttft_ms prefill_tokens_per_s decode_tokens_per_s"),
        (f"decoder{mark}", result.decoder, "cache_bytes memory_bytes prefill_macs"),
        (timed, result.estimate, "low_ms high_ms ideal_ms"),
        (f"training/estimated{partial}", result.training, "step_ms samples_per_s peak_bytes"),
        ("footprint", result.footprint, _FOOTPRINT),
        ("energy", result.energy, "inference_mj"),
        (f"memory{mark}", result.memory, "arena_bytes lower_bound_bytes"),
    )
    found = {
        f"{prefix}/{field}": getattr(section, field)
        for prefix, section, fields in sections
        if prefix and section
        for field in fields.split()
    }
    if result.latency and result.latency.ci95_ms:
        found[f"{timed}/ci95_low_ms"], found[f"{timed}/ci95_high_ms"] = result.latency.ci95_ms
    is_generated = result.evaluation and result.evaluation.is_generated
    group = "generated-inputs" if is_generated else "quality"
    found |= {f"{group}/{printable(name)}": v for name, v in (result.quality or {}).items()}
    return {tag: v for tag, v in found.items() if v is not None and math.isfinite(v)}


def _timestamp(iso_time: str) -> float:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(iso_time).timestamp()
    return time.time()


def _events(
    run: str, result: Result, settings: dict[str, _Setting], scalars: dict[str, float]
) -> bytes:
    """Return the event file.

    The file has no experiment summary. TensorBoard reads only one, and would hide later columns.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
    from tensorboard.summary.writer.record_writer import RecordWriter

    seconds = _timestamp(result.environment.time if result.environment else "")
    status = api_pb2.STATUS_SUCCESS if result.status == "ok" else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=seconds)
    ending = Summary.Value(
        tag=metadata.SESSION_END_INFO_TAG,
        metadata=metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(session_end_info=end)
        ),
        tensor=metadata.NULL_TENSOR,
    )
    summaries = (
        summary_v2.hparams_pb(settings, trial_id=run, start_time_secs=seconds),
        Summary(value=[Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()]),
        Summary(value=[ending]),
    )
    data = io.BytesIO()
    writer = RecordWriter(data)
    writer.write(Event(wall_time=seconds, file_version="brain.Event:2").SerializeToString())
    for summary in summaries:
        writer.write(Event(wall_time=seconds, summary=summary).SerializeToString())
    return data.getvalue()
