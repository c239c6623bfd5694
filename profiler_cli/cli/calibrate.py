"""`mprof calibrate`."""

from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.devices import (
    accelerator_option,
    device_option,
    patience_options,
    software_option,
)
from profiler_cli.cli.flags.output import destination_option, saved_report_options
from profiler_cli.cli.flags.timing import threads_option, time_limit_option
from profiler_cli.cli.flags.values import given
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.cli.trust import asking
from profiler_cli.core.record import Record


@click.command(cls=Command, idle=["--layers", "--by", "--tensorboard", "--model-explorer"])
@device_option("What to calibrate.  [default: cpu]", "NAME")
@destination_option("FILE.yaml", "The device file to write.")
@time_limit_option(
    "4m", "The time for all runtimes, types and thread counts together.  [default: 4m]"
)
@click.option(
    "--runtime",
    multiple=True,
    metavar="onnxruntime,litert,openvino",
    help="[default: the first two, where the device has them]",
)
@click.option(
    "--precision", multiple=True, metavar="float32,int8", help="[default: both; int8 on a board]"
)
@threads_option
@accelerator_option("As for profile.")
@click.option("--cores", metavar="big|mid|little|0-3", help="Hold a phone's runner to these cores.")
@software_option
@click.option("--seed", type=int, metavar="N", help="Seed of the networks' sizes.  [default: 0]")
@patience_options
@saved_report_options
def calibrate(destination: Path, output: Output, **options: Any) -> None:
    """Time synthetic networks on a device, and write a file for "mprof estimate".

    The file can go to people who lack the device.

    \b
    Examples:
      mprof calibrate --threads 1 -o cpu.yaml
      mprof calibrate --device pixel6 --runtime litert --time-limit 10m -o pixel6.yaml
    """
    output.keep_clear_of([destination])

    def run() -> Record:
        with ProgressDisplay("Finding the device") as display:
            return profiler_cli.calibrate(destination, on_progress=display.update, **given(options))

    output.conclude(asking(run, options))
