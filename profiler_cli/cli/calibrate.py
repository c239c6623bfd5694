"""`mprof calibrate`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import flags
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import destination_option, saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import CalibrateArgs


@click.command(
    cls=Command, hidden_flags=["--layers", "--all", "--by", "--tensorboard", "--model-explorer"]
)
@destination_option("FILE.yaml", "The device file to write.")
@flags(CalibrateArgs)
@saved_report_options
def calibrate(destination: Path, output: Output, **options: Any) -> None:
    """Time synthetic networks on a device, and write a file for "mprof estimate".

    People who do not have the device can then use the file.

    \b
    Examples:
      mprof calibrate --threads 1 -o cpu.yaml
      mprof calibrate --device pixel6 --runtime litert --time-limit 10m -o pixel6.yaml
    """
    output.keep_clear_of([destination])
    calibrating = partial(profiler_cli.calibrate, destination)
    output.conclude(call(calibrating, options, "Finding the device"))
