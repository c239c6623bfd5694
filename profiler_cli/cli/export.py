"""`mprof export`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import destination_option, saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import ExportArgs


@click.command(cls=Command, rejects_repeats=True)
@model_argument("source", "MODEL")
@destination_option("DIR", "The folder to write to.")
@flags(ExportArgs, **ONE_SIZE)
@saved_report_options
def export(source: str, destination: Path, output: Output, **options: Any) -> None:
    """Compile a TFLite model to plain C, with no heap and no interpreter.

    \b
    Example:
      mprof export example:kws --device nucleo-f401re -o kws/
    """
    exporting = partial(profiler_cli.export, source, destination)
    output.conclude(call(exporting, options, "Compiling the model to C"))
