"""The flags that say what is shown, and where it goes."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import parsed
from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.cli.output import SUFFIXES, Exports, Output
from profiler_cli.core.atomic_write import SWEEP_JOURNAL, SWEEP_RECORD
from profiler_cli.core.file_guard import guard_files
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS

_option = under("Output")
_PATH = click.Path(path_type=Path, readable=False)
#: The arguments that name one file which a command reads.
_READ = (
    "config",
    "source",
    "quantized",
    "weights",
    "calibration",
    "data",
    "preprocess",
    "reference",
)


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that choose what is shown and where, and pass them on as one `output`."""
    return _output_options(command, "-o", "--output")


def saved_report_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the report's flags to a command whose `-o` names a model or a folder."""
    return _output_options(command, "--save")


def destination_option(metavar: str, help_text: str, required: bool = True) -> Decorator:
    """Add an `-o` that names the model, the folder or the device file to write."""
    flags = "-o", "--output", "destination"
    return click.option(*flags, required=required, metavar=metavar, type=_PATH, help=help_text)


def trace_option(help_text: str) -> Decorator:
    """Add `--trace`, which reaches the command as a part of its `output`."""
    return _option("--trace", metavar="FILE", type=_PATH, help=help_text)


def _grouped_view(text: str) -> View:
    word = text.strip().lower()
    if word == "op":
        return View(by="op")
    if found := re.fullmatch(r"module(?::([1-9]\d{0,2}))?", word):
        return View(by="module", depth=int(found[1]) if found[1] else None)
    raise ValueError(f'"{text}" is not op, module, or module:N with N from 1.')


def _output_options(command: Callable[..., None], *file_flags: str) -> Callable[..., None]:
    @functools.wraps(command)
    def with_output(
        layers: bool,
        shows_all: bool,
        by: View | None,
        format_name: str | None,
        files: tuple[str, ...],
        step_summary: bool,
        force: bool,
        tensorboard: Path | None,
        model_explorer: Path | None,
        trace: Path | None = None,
        **rest: Any,
    ) -> None:
        sources = [*rest.get("models", ()), *rest.get("records", ())]
        sources += (rest.get("inputs") or {}).values()
        sources += filter(None, map(rest.get, _READ))
        if rest.get("folder") and not rest.get("dry_run") and files:
            with contextlib.suppress(OSError):  # the files may be meant for it
                rest["folder"].mkdir(parents=True, exist_ok=True)
        view = (by or View())._replace(layers=layers, shows_all=shows_all)
        exports = Exports(tensorboard, model_explorer)
        with guard_files(force):
            output = Output(format_name, files, view, sources, step_summary, trace, exports)
            if folder := rest.get("folder"):
                output.keep_clear_of(folder / name for name in (SWEEP_RECORD, SWEEP_JOURNAL))
            command(output=output, **rest)

    return together(
        _option("--layers", is_flag=True, help="Show every layer."),
        _option(
            "--all",
            "shows_all",
            is_flag=True,
            help="Show all the verdicts, failures and results that a short report leaves out.",
        ),
        _option(
            "--by",
            metavar="op|module[:N]",
            callback=parsed(_grouped_view),
            shell_complete=lambda ctx, param, start: [
                w for w in ("op", "module") if w.startswith(start)
            ],
            help="Show the totals by operator type, or by the modules that layer names begin with. "
            "N is the number of a name's parts that count.",
        ),
        _option(
            "--format",
            "format_name",
            type=click.Choice(list(FORMATS), case_sensitive=False),
            help="What to print. Default: table.",
        ),
        _option(
            *file_flags,
            "files",
            multiple=True,
            metavar="FILE",
            type=click.Path(readable=False),
            help=f"Also save to a file, in the format of its extension ({SUFFIXES}), "
            "or as in bencher=FILE. Repeatable.",
        ),
        _option(
            "--force",
            is_flag=True,
            help="Replace source code or a config that mprof did not write.",
        ),
        _option(
            "--step-summary",
            is_flag=True,
            help="In GitHub Actions, add the report to the step's summary.",
        ),
        _option(
            "--tensorboard",
            metavar="DIR",
            type=_PATH,
            help="Add each result to this log folder, as a run with scalars and hyperparameters.",
        ),
        _option(
            "--model-explorer",
            metavar="DIR",
            type=_PATH,
            help="Write each layer's metrics there, as node data for Model Explorer.",
        ),
        debug_option,
    )(with_output)
