"""The flags that say where a record goes, and sending it there."""

import contextlib
import functools
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from profiler_cli.cli.exports import Exports, export_options
from profiler_cli.cli.options import debug_option, option_group
from profiler_cli.cli.step_summary import append_summary, summary_file
from profiler_cli.errors import InputError
from profiler_cli.record import Record
from profiler_cli.report import FORMATS, render
from profiler_cli.report.csv_format import check_view
from profiler_cli.report.document import View, printable
from profiler_cli.report.files import (
    SWEEP_JOURNAL,
    SWEEP_RECORD,
    check_writable,
    is_stream,
    write_atomically,
)
from profiler_cli.report.labels import short_names
from profiler_cli.report.operators import joined_rows
from profiler_cli.report.outline import warnings
from profiler_cli.report.trace import render_trace
from profiler_cli.report.verdicts import complaints, exit_code

_EXTENSIONS = {".json": "json", ".md": "md", ".markdown": "md", ".csv": "csv", ".xml": "junit"}
_EXTENSIONS |= {".html": "html", ".htm": "html"}
#: The arguments that name one file which a command reads.
_READ = ("config", "source", "weights", "calibration", "data", "preprocess", "reference")
_SUFFIXES = ".json, .md, .csv, .html, .xml or .txt"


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
        self._files = {}
        read = [Path(source) for source in sources]
        read += [path / SWEEP_RECORD for path in read]
        for text in files:
            prefix, _, rest = text.partition("=")
            named = prefix.lower() if rest and prefix.lower() in FORMATS else None
            path = Path(rest).expanduser() if named else Path(text)
            if str(path) != "-":
                check_writable(path, read)
                self._files[path] = _format_of(path, named, form)
        if "csv" in (self.form, *self._files.values()):
            check_view(view)
        self._summary = summary_file() if step_summary else None
        self.trace = trace
        if trace:
            if str(trace) == "-" or trace.suffix.lower() in (".onnx", ".tflite"):
                raise InputError(f"--trace {trace} is no name for a trace. Try trace.json.")
            check_writable(trace, read)
            self.keep_clear_of([trace])
        self._exports = exports or Exports()
        self._exports.check()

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
                click.echo(printable(complaint), err=True)
        raise click.exceptions.Exit(exit_code(record))

    def finish(self, record: Record) -> None:
        """Save and show, so that a full disk or a closed pipe costs only one of the two."""
        try:
            self._save(record, self._files)
            if self._summary:
                append_summary(self._summary, render(record, "md", self._view))
            if self.trace:
                self._save_trace(record, self.trace)
            self._exports.save(record)
        finally:
            self._show(record)

    def _save(self, record: Record, paths: Iterable[Path]) -> None:
        for path in paths:
            write_atomically(path, render(record, self._files[path], self._view))

    def _save_trace(self, record: Record, path: Path) -> None:
        if any(map(joined_rows, record.results)):
            write_atomically(path, render_trace(record))
        else:
            warning = f"{path} is not written, since no result has times by operator."
            click.echo(f"Warning: {printable(warning)}", err=True)

    def _show(self, record: Record) -> None:
        """Print the results, and after them the warnings."""
        is_terminal = sys.stdout.isatty()
        width = max(shutil.get_terminal_size().columns, 40)
        click.echo(render(record, self.form, self._view, width, colour=is_terminal), nl=False)
        for warning in warnings(record):
            click.echo(f"Warning: {printable(warning)}", err=True)
        if self.form != "table":  # the table has them
            for error in dict.fromkeys(
                f"{r.model.path}: {r.error}" for r in record.results if r.error
            ):
                click.echo(f"Error: {printable(error)}", err=True)


def _format_of(path: Path, named: str | None, form: str | None) -> str:
    suffix = path.suffix.lower()
    if suffix in (".onnx", ".tflite"):
        raise InputError(f"-o {path} is a model's name. Use {_SUFFIXES}.")
    chosen = named or _EXTENSIONS.get(suffix, form or ("table" if suffix == ".txt" else None))
    if chosen is None:
        raise InputError(f"-o {path} names no format. Use {_SUFFIXES}, or write FORMAT={path}.")
    return chosen


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that choose what is shown and where, and pass them on as one `output`."""
    return _output_options(command, "-o", "--output")


def saved_report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the same to a command whose `-o` is something else."""
    return _output_options(command, "--save")


def destination_option(metavar: str, help_text: str) -> Callable[..., Any]:
    """Add such an `-o`."""
    path = click.Path(path_type=Path, readable=False)
    flags = "-o", "--output", "destination"
    return click.option(*flags, required=True, metavar=metavar, type=path, help=help_text)


def trace_option(help_text: str) -> Callable[..., Any]:
    """Add `--trace`, which reaches the command as a part of its `output`."""
    path = click.Path(path_type=Path, readable=False)
    return click.option("--trace", metavar="FILE", type=path, help=help_text)


def _output_options(command: Callable[..., None], *file_flags: str) -> Callable[..., None]:
    @functools.wraps(command)
    def with_output(
        layers: bool,
        by: str | None,
        form: str | None,
        files: tuple[str, ...],
        step_summary: bool,
        tensorboard: Path | None,
        model_explorer: Path | None,
        trace: Path | None = None,
        **rest: Any,
    ) -> None:
        sources = [*rest.get("models", ()), *rest.get("records", ())]
        sources += (
            *rest.get("inputs", {}).values(),
            *filter(None, map(rest.get, _READ)),
        )
        if rest.get("folder") and not rest.get("dry_run") and files:
            with contextlib.suppress(OSError):  # the files may be meant for it
                rest["folder"].mkdir(parents=True, exist_ok=True)
        view, exports = View(layers, by == "op"), Exports(tensorboard, model_explorer)
        output = Output(form, files, view, sources, step_summary, trace, exports)
        if rest.get("folder"):
            output.keep_clear_of(rest["folder"] / name for name in (SWEEP_RECORD, SWEEP_JOURNAL))
        command(output=output, **rest)

    return option_group(
        click.option("--layers", is_flag=True, help="Show every layer."),
        click.option(
            "--by",
            type=click.Choice(["op"], case_sensitive=False),
            help="Show the totals by operator type.",
        ),
        click.option(
            "--format",
            "form",
            type=click.Choice(FORMATS, case_sensitive=False),
            help="What to print.  [default: table]",
        ),
        click.option(
            *file_flags,
            "files",
            multiple=True,
            metavar="FILE",
            type=click.Path(readable=False),
            help=f"Also save to a file, as its extension says ({_SUFFIXES}), "
            "or as in bencher=FILE. Repeatable.",
        ),
        click.option(
            "--step-summary",
            is_flag=True,
            help="In GitHub Actions, add the report to the step's summary.",
        ),
        export_options,
        debug_option,
    )(with_output)
