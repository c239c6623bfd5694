"""The part of a report that shows one model's results in order of time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from profiler_cli.core import intervals
from profiler_cli.core.metrics import read_field
from profiler_cli.core.record import History, HistoryEntry, Record, Result
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Cells, Column, Heading, Notes, Rank, Table
from profiler_cli.report.labels import label, time_source
from profiler_cli.report.ranking import typical_ms

#: A history has many steps, so each is tested more strictly than a single one would be.
CONFIDENCE = 0.99
_COMMIT_LENGTH = 7


def latest_only(record: Record) -> Record:
    """Leave out each history's earlier results, which its own table shows."""
    earlier = {entry.result for each in record.histories or () for entry in each.entries[:-1]}
    if not earlier or record.comparisons or record.sweep:
        return record
    kept = (result for position, result in enumerate(record.results) if position not in earlier)
    return replace(record, results=tuple(kept), histories=None)


def blocks(record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table for each history."""
    for history in record.histories or ():
        if history.entries:
            yield heading(history, record, names)
            yield _table(history, record)
    if any(entry.ratio for each in record.histories or () for entry in each.entries):
        caveat = 'Separate runs do not cancel drift, so confirm a step with "mprof compare".'
        yield Notes(['A step is "slower" or "faster" only where it exceeds the noise.', caveat])


def heading(history: History, record: Record, names: Mapping[str, str]) -> Heading:
    """Name a history by its latest result."""
    results = [record.results[entry.result] for entry in history.entries]
    source = next(filter(None, map(time_source, results)), "")
    return Heading(
        f"History of {label(results[-1], names)}", source and f"{source}, in ms", rank=Rank.ANSWER
    )


def run_time(result: Result) -> tuple[float, tuple[float, float] | None]:
    """Return the geometric mean of the processes' medians, and its 95% interval."""
    assert result.latency
    logs = result.latency.log_times("median") or result.latency.log_times("mean")
    if not logs:
        return typical_ms(result), None
    against_1_ms = intervals.paired([0] * len(logs), logs, 0.95)
    return against_1_ms.value, against_1_ms.interval


def run_name(result: Result) -> str:
    """Name a run by its label, or else by its commit or its time."""
    return result.label or short_commit(result) or when(result)


def short_commit(result: Result) -> str:
    """Write a result's commit as Git abbreviates it."""
    return (result.model.commit or "")[:_COMMIT_LENGTH]


def when(result: Result) -> str:
    """Write a result's time in UTC, to the minute."""
    return result.environment.time[:16].replace("T", " ") if result.environment else cells.UNKNOWN


def change_text(entry: HistoryEntry) -> str:
    """Write the step from the entry before, and its direction if it exceeds the noise."""
    if entry.ratio is None:
        return ""
    word = " slower" if entry.ratio > 1 else " faster"
    return f"{entry.ratio - 1:+.1%}{word if entry.exceeds_noise else ''}"


def _table(history: History, record: Record) -> Table:
    results = [record.results[entry.result] for entry in history.entries]
    keys: Cells[Result] = {
        Column.text("Time, UTC"): when,
        Column.text("Label", 10): lambda result: result.label or "",
        Column.text("Commit"): short_commit,
    }
    columns = {title: list(map(write, results)) for title, write in keys.items()}
    columns = {title: texts for title, texts in columns.items() if any(texts)}
    key_count = len(columns)
    is_timed = any(result.target for result in results)
    if is_timed:
        columns[Column("Latency")] = list(map(_latency, results))
        columns[Column("95% CI")] = list(map(_margin, results))
        columns[Column.text("Step")] = list(map(change_text, history.entries))
    causes: Cells[Result] = {
        Column("MACs", starts_group=True): lambda r: cells.count(read_field(r, "static.macs")),
        Column("Size"): lambda r: cells.size(r.model.file_bytes),
        Column.text("Runtime"): lambda r: (r.target and r.target.runtime_version) or "",
    }
    for title, write in causes.items():
        texts = list(map(write, results))
        if len(set(texts) - {""}) > 1 or (any(texts) and not is_timed):
            columns[title] = texts
    return Table(list(columns), list(zip(*columns.values(), strict=True)), keys=min(key_count, 2))


def _latency(result: Result) -> str:
    return cells.number(run_time(result)[0]) if result.latency else result.status.replace("_", " ")


def _margin(result: Result) -> str:
    return cells.margin(*run_time(result)) if result.latency else "-"
