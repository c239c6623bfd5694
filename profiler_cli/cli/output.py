"""Send a record to the terminal, to files and to other tools."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click

from profiler_cli.cli.messages import print_stderr, show, terminal, warn
from profiler_cli.core.atomic_write import (
    SWEEP_RECORD,
    check_folder,
    check_writable,
    is_stream,
    write_atomically,
    write_in_folder,
)
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.paths import expand_home
from profiler_cli.core.record import Record
from profiler_cli.core.source_kinds import GRAPH_SUFFIXES
from profiler_cli.core.text import command_line
from profiler_cli.graph.examples import PREFIX
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from profiler_cli.report.labels import short_names, variant_name
from profiler_cli.report.operators import has_trace, render_trace
from profiler_cli.report.outline import warnings
from profiler_cli.report.verdicts import exit_code, failure_messages

# GitHub drops a step's whole summary when it is any larger.
_MAX_BYTES = 1 << 20
_CUT = b"\n\nThe rest is too long for a step summary. Save it with `-o FILE.md`.\n"
_BY_SUFFIX = {suffix: name for name, row in FORMATS.items() for suffix in row.suffixes}
SUFFIXES = ", ".join(row.suffixes[0] for row in FORMATS.values() if row.suffixes) + " or .txt"


class Exports(NamedTuple):
    """The folders of `--tensorboard` and `--model-explorer`."""

    tensorboard: Path | None = None
    model_explorer: Path | None = None

    def check(self) -> None:
        """Reject, before any work, a folder that could not be written afterwards."""
        if self.tensorboard:
            from profiler_cli.report.tensorboard import check_installed

            check_installed()
        for folder in filter(None, (self.tensorboard, self.model_explorer)):
            check_folder(folder)

    def require_content(self, record: Record) -> None:
        """Raise InputError if a record gives one of them nothing to write."""
        if self.model_explorer:
            from profiler_cli.report.model_explorer import overlaid_results

            if not overlaid_results(record):
                raise InputError(
                    f"--model-explorer {self.model_explorer} was not written: no result has layers."
                )

    def save(self, record: Record) -> None:
        """Write the record into each folder."""
        if self.tensorboard:
            from profiler_cli.report.tensorboard import render_runs

            for name, events in render_runs(record):
                write_in_folder(self.tensorboard / name, events)
        if self.model_explorer:
            _save_overlays(record, self.model_explorer)


def _save_overlays(record: Record, folder: Path) -> None:
    from profiler_cli.report.model_explorer import render_overlays

    graphs = render_overlays(record)
    for graph in graphs:
        for name, text in graph.files.items():
            write_in_folder(folder / graph.folder / name, text)
    if any(variant_name(graph.result) for graph in graphs):
        warn('The node data suits the converted graph. Save that with "mprof convert".')
    elif any(graph.result.model.path.startswith(PREFIX) for graph in graphs):
        warn("A built-in example has no file for Model Explorer to open.")
    elif len(graphs) == 1:
        paths = ",".join(str(folder / graphs[0].folder / name) for name in graphs[0].files)
        model = graphs[0].result.model
        adapter = ["--extensions=model_explorer_onnx"] if model.format == "onnx" else []
        command = "model-explorer", model.path, *adapter, f"--node_data_paths={paths}"
        print_stderr(f"To see the metrics on the graph: {command_line(command)}")


def summary_file() -> Path | None:
    """Return GitHub Actions' step summary file, once it is known to be writable."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if name:
        append_summary(Path(name), "")
    return Path(name) if name else None


def append_summary(path: Path, markdown: str) -> None:
    """Add as much as fits after what other commands of the step have written."""
    try:
        with path.open("ab") as file:
            text = (("\n" if file.tell() and markdown else "") + markdown).encode()
            room = _MAX_BYTES - file.tell()
            if len(text) > room:
                whole_lines = text[: max(0, room - len(_CUT))].rpartition(b"\n")[0]
                text = whole_lines + _CUT if room >= len(_CUT) else b""
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write the step summary, {path}: {error.strerror}.") from error


class Output:
    """The destinations of one command, checked before any work is done."""

    def __init__(
        self,
        format_name: str | None,
        files: Iterable[str],
        view: View,
        sources: Iterable[str | Path],
        step_summary: bool,
        trace: Path | None = None,
        exports: Exports | None = None,
    ) -> None:
        self.format_name, self._view = format_name or "table", view
        self.files: dict[Path, str] = {}
        read = [Path(source) for source in sources]
        read += [path / SWEEP_RECORD for path in read]
        for text in files:
            prefix, _, rest = text.partition("=")
            named = prefix.lower() if rest and prefix.lower() in FORMATS else None
            path = expand_home(rest) if named else Path(text)
            if str(path) != "-":
                check_writable(path, read)
                chosen = _file_format(path, named, format_name)
                if self.files.setdefault(path, chosen) != chosen:
                    raise InputError(f"{path} is named for two formats. Give each its own file.")
        for name in (self.format_name, *self.files.values()):
            if FORMATS[name].is_one_table and view.layers and view.by:
                raise InputError(
                    f"A {name.upper()} file holds one table. Choose --layers or --by {view.by}."
                )
        self._summary = summary_file() if step_summary else None
        self.trace = trace
        if trace:
            if str(trace) == "-" or trace.suffix.lower() in GRAPH_SUFFIXES:
                raise InputError(f"--trace {trace} cannot be a trace's name. Try trace.json.")
            check_writable(trace, read)
            self.keep_clear_of([trace])
        self.exports = exports or Exports()
        self.exports.check()

    def keep_clear_of(self, paths: Iterable[Path]) -> None:
        """Reject a destination that the command itself writes."""
        for path in paths:
            if any(path.resolve() == file.resolve() for file in self.files):
                raise InputError(f"mprof writes {path} itself. Save the report under another name.")

    def checkpoint(self, record: Record) -> None:
        """Save the results so far. A failure can wait for `finish`, which tries again."""
        with contextlib.suppress(InputError):
            self._save(record, [path for path in self.files if not is_stream(path)])

    def conclude(self, record: Record) -> None:
        """Finish, and exit as the record's failures, budgets and gates demand."""
        self.finish(record)
        if self.format_name != "table":  # the table has them
            for message in failure_messages(record, short_names(record.results)):
                print_stderr(message)
        if self.trace and not has_trace(record):
            raise DeviceError(f"--trace {self.trace} was not written: no operator was timed.")
        if not (code := exit_code(record)):
            self.exports.require_content(record)
        raise click.exceptions.Exit(code)

    def finish(self, record: Record) -> None:
        """Save and show, so that a full disk or a closed pipe costs only one of the two."""
        try:
            self._save(record, self.files)
            if self._summary:
                append_summary(self._summary, render(record, "md", self._view))
            if self.trace and has_trace(record):
                write_atomically(self.trace, render_trace(record))
            self.exports.save(record)
        finally:
            self._show(record)

    def _save(self, record: Record, paths: Iterable[Path]) -> None:
        for path in paths:
            write_atomically(path, render(record, self.files[path], self._view))

    def _show(self, record: Record) -> None:
        """Print the results, and after them the warnings."""
        width, colour = terminal()
        show(render(record, self.format_name, self._view._replace(width=width, colour=colour)))
        for warning in warnings(record):
            warn(warning)
        if self.format_name != "table":  # the table has them
            errors = (f"{r.model.path}: {r.error}" for r in record.results if r.error)
            for error in dict.fromkeys(errors):
                print_stderr(f"Error: {error}")


def _file_format(path: Path, named: str | None, default: str | None) -> str:
    suffix = path.suffix.lower()
    if suffix in GRAPH_SUFFIXES:
        raise InputError(f"-o {path} is a model's name. Use {SUFFIXES}.")
    chosen = named or _BY_SUFFIX.get(suffix, default or ("table" if suffix == ".txt" else None))
    if chosen is None:
        raise InputError(f"-o {path} names no format. Use {SUFFIXES}, or write FORMAT={path}.")
    return chosen
