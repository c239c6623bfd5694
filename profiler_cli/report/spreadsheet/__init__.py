"""CSV: a row for each result, layer, operator type or buffer. An unknown figure is left empty."""

import csv
import io

from profiler_cli.errors import InputError
from profiler_cli.record import Record
from profiler_cli.report.document import View, printable
from profiler_cli.report.operators import joined_rows
from profiler_cli.report.spreadsheet.layers import detail_rows, estimated_rows
from profiler_cli.report.spreadsheet.results import result_rows
from profiler_cli.report.spreadsheet.rows import Row, pick

_BUFFER = ("name", "bytes", "first", "last", "offset", "blob", "reuses")
_CALIBRATED = (
    "file", "device", "runtime", "format", "dtype", "accelerator", "threads", "source",
    "networks", "median_error", "p90_error",
)  # fmt: skip


def check_view(view: View) -> None:
    """Refuse what one CSV file cannot hold."""
    if all(view):
        raise InputError("A CSV file holds one table. Choose --layers or --by op.")


def render_csv(record: Record, view: View) -> str:
    """Return the text."""
    check_view(view)
    rows, text = _rows(record, view), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    titles = list(dict.fromkeys(title for row in rows for title in row))
    writer.writerows([map(_cell, titles)] if rows else [])
    writer.writerows((_cell(row.get(title)) for title in titles) for row in rows)
    return text.getvalue()


def _rows(record: Record, view: View) -> list[Row]:
    results = record.results
    if record.calibrations:
        return [pick(each, _CALIBRATED) for each in record.calibrations]
    if any(r.training or (r.estimate and any(view)) for r in results):
        return [row for result in results for row in estimated_rows(result, view)]
    if any(view) and any(result.static or joined_rows(result) for result in results):
        return detail_rows(record, view)
    if all(result.memory and not result.fit for result in results):
        return [pick(buffer, _BUFFER) for r in results if r.memory for buffer in r.memory.buffers]
    return result_rows(record)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
