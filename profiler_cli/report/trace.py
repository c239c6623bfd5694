"""Times by operator in Chrome's Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence

from profiler_cli.core.record import LayerTime, Record, Result
from profiler_cli.report.document import printable
from profiler_cli.report.labels import short_names, titled
from profiler_cli.report.operators import NO_LAYER, is_unattributed, joined_rows, member_layers

_Event = dict[str, object]
_MAX_MEMBERS = 100


def has_trace(record: Record) -> bool:
    """Return whether any result has times by operator."""
    return any(map(joined_rows, record.results))


def render_trace(record: Record) -> str:
    """Return the text, with one process for each result and one event a line."""
    timed = titled(filter(joined_rows, record.results), short_names(record.results))
    lines = [
        json.dumps({"pid": process, "tid": process} | event)
        for process, (title, result) in enumerate(timed, start=1)
        for event in _events(title, result)
    ]
    return '{"displayTimeUnit": "ms", "traceEvents": [\n' + ",\n".join(lines) + "\n]}\n"


def _events(title: str, result: Result) -> Iterator[_Event]:
    latency, rows = result.latency, joined_rows(result)
    assert latency is not None
    timeline = latency.operator_pass.timeline if latency.operator_pass else None
    is_real = bool(timeline) and all(0 <= row < len(rows) for row, _, _ in timeline or ())
    track = "the median inference" if is_real else "mean times, laid end to end"
    yield {"ph": "M", "name": "process_name", "args": {"name": printable(title)}}
    yield {"ph": "M", "name": "thread_name", "args": {"name": f"{track} ({latency.source})"}}
    described = [_describe(row, result) for row in rows]
    for row, start_us, duration_us in timeline if timeline and is_real else _end_to_end(rows):
        yield {"ph": "X", "ts": start_us, "dur": duration_us} | described[row]


def _end_to_end(rows: Sequence[LayerTime]) -> Iterator[tuple[int, float, float]]:
    """Count in eighths of a microsecond, which are exact: Perfetto drops slices that overlap."""
    start_us = 0.0
    for position, row in enumerate(rows):
        duration_us = round(row.mean_ms * 8000) / 8
        yield position, start_us, duration_us
        start_us += duration_us


def _describe(row: LayerTime, result: Result) -> _Event:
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
    }
    return {
        "name": printable(f"{NO_LAYER} {row.name}" if is_unattributed(row) else row.name),
        "cat": "runtime" if is_unattributed(row) else "layer",
        "args": {key: value for key, value in details.items() if value is not None},
    }
