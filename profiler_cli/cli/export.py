"""`mprof export`."""

from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.devices import complete_device
from profiler_cli.cli.flags.models import complete_model, shape_options
from profiler_cli.cli.flags.output import destination_option, saved_report_options
from profiler_cli.cli.flags.values import given
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay


@click.command(cls=Command, rejects_repeats=True)
@click.argument("source", metavar="MODEL", shell_complete=complete_model)
@destination_option("DIR", "The folder to write to.")
@click.option(
    "--device",
    metavar="BOARD",
    shell_complete=complete_device,
    help="Write the very C that is timed on this board, or exit with 1 if it does not fit.",
)
@click.option("--kernels", metavar="portable|dsp|helium", help="Or name them.  [default: portable]")
@click.option(
    "--name", metavar="NAME", help="What the files and functions start with.  [default: model]"
)
@click.option(
    "--runner-header",
    is_flag=True,
    help="Add mprof_runner.h, with which your own firmware can be timed.",
)
@shape_options
@saved_report_options
def export(source: str, destination: Path, output: Output, **options: Any) -> None:
    """Compile an int8 TFLite model to plain C, with no heap and no interpreter.

    \b
    Example:
      mprof export example:kws --device nucleo-f401re -o kws/
    """
    with ProgressDisplay("Compiling the model to C") as display:
        record = profiler_cli.export(
            source, destination, on_progress=display.update, **given(options)
        )
    output.conclude(record)
