"""Send a record to the terminal, to files and to other tools."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import click

from profiler_cli.cli.external_exports import Exports
from profiler_cli.cli.messages import show, tell, terminal, warn
from profiler_cli.core.atomic_write import SWEEP_RECORD, check_writable, is_stream, write_atomically
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from profiler_cli.report.labels import short_names
from profiler_cli.report.outline import warnings
from profiler_cli.report.spreadsheet import check_view
from profiler_cli.report.trace import has_trace, render_trace
from profiler_cli.report.verdicts import complaints, exit_code

# GitHub drops a step's whole summary when it is any larger.
_MOST_BYTES = 1 << 20
_CUT = b"\n\nThe rest is too long for a step summary. Save it with `-o FILE.md`.\n"


def summary_file() -> Path | None:
    """Return the file that the runner offers, once it is known to be writable."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if name:
        append_summary(Path(name), "")
    return Path(name) if name else None


def append_summary(path: Path, markdown: str) -> None:
    """Add as much as fits after what other commands of the step have written."""
    try:
        with path.open("ab") as file:
            text = (("\n" if file.tell() and markdown else "") + markdown).encode()
            room = _MOST_BYTES - file.tell()
            if len(text) > room:
                whole_lines = text[: max(0, room - len(_CUT))].rpartition(b"\n")[0]
                text = whole_lines + _CUT if room >= len(_CUT) else b""
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write the step summary, {path}: {error.strerror}.") from error


_EXTENSIONS = {".json": "json", ".md": "md", ".markdown": "md", ".csv": "csv", ".xml": "junit"}
_EXTENSIONS |= {".html": "html", ".htm": "html"}
SUFFIXES = ".json, .md, .csv, .html, .xml or .txt"


class Output:
    """The destinations of one command, checked before any work is done."""

    def __init__(
        self,
        form: str | None,
        files: Iterable[str],
        view: View,
        sources: Iterable[str | Path],
        step_summary: bool,
        trace: Path | None = None,
        exports: Exports | None = None,
    ) -> None:
        self.form, self._view = form or "table", view
        self._files: dict[Path, str] = {}
        read = [Path(source) for source in sources]
        read += [path / SWEEP_RECORD for path in read]
        for text in files:
            prefix, _, rest = text.partition("=")
            named = prefix.lower() if rest and prefix.lower() in FORMATS else None
            path = Path(rest).expanduser() if named else Path(text)
            if str(path) != "-":
                check_writable(path, read)
                chosen = _format_of(path, named, form)
                if self._files.setdefault(path, chosen) != chosen:
                    raise InputError(f"{path} is named for two formats. Give each its own file.")
        if "csv" in (self.form, *self._files.values()):
            check_view(view)
        self._summary = summary_file() if step_summary else None
        self.trace = trace
        if trace:
            if str(trace) == "-" or trace.suffix.lower() in (".onnx", ".tflite"):
                raise InputError(f"--trace {trace} is no name for a trace. Try trace.json.")
            check_writable(trace, read)
            self.keep_clear_of([trace])
        self.exports = exports or Exports()
        self.exports.check()

    def keep_clear_of(self, paths: Iterable[Path]) -> None:
        """Refuse a destination that the command itself writes."""
        for path in paths:
            if any(path.resolve() == own.resolve() for own in self._files):
                raise InputError(f"mprof writes {path} itself. Save the report under another name.")

    def checkpoint(self, record: Record) -> None:
        """Save the results so far. A failure can wait for `finish`, which tries again."""
        with contextlib.suppress(InputError):
            self._save(record, [path for path in self._files if not is_stream(path)])

    def conclude(self, record: Record) -> None:
        """Finish, and exit as the record's failures, budgets and gates demand."""
        self.finish(record)
        if self.form != "table":  # the table has them
            for complaint in complaints(record, short_names(record.results)):
                tell(complaint)
        if self.trace and not has_trace(record):
            raise DeviceError(f"--trace {self.trace} was not written: no operator was timed.")
        if not (code := exit_code(record)):
            self.exports.require_content(record)
        raise click.exceptions.Exit(code)

    def finish(self, record: Record) -> None:
        """Save and show, so that a full disk or a closed pipe costs only one of the two."""
        try:
            self._save(record, self._files)
            if self._summary:
                append_summary(self._summary, render(record, "md", self._view))
            if self.trace and has_trace(record):
                write_atomically(self.trace, render_trace(record))
            self.exports.save(record)
        finally:
            self._show(record)

    def _save(self, record: Record, paths: Iterable[Path]) -> None:
        for path in paths:
            write_atomically(path, render(record, self._files[path], self._view))

    def _show(self, record: Record) -> None:
        """Print the results, and after them the warnings."""
        show(render(record, self.form, self._view, *terminal()))
        for warning in warnings(record):
            warn(warning)
        if self.form != "table":  # the table has them
            errors = (f"{r.model.path}: {r.error}" for r in record.results if r.error)
            for error in dict.fromkeys(errors):
                tell(f"Error: {error}")


def _format_of(path: Path, named: str | None, form: str | None) -> str:
    suffix = path.suffix.lower()
    if suffix in (".onnx", ".tflite"):
        raise InputError(f"-o {path} is a model's name. Use {SUFFIXES}.")
    chosen = named or _EXTENSIONS.get(suffix, form or ("table" if suffix == ".txt" else None))
    if chosen is None:
        raise InputError(f"-o {path} names no format. Use {SUFFIXES}, or write FORMAT={path}.")
    return chosen
