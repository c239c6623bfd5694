"""`mprof optimize`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flag, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import destination_option, saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import OptimizeArgs
from profiler_cli.core.options.shared import OPTIONS


@click.command(cls=Command)
@model_argument("source", "MODEL")
@destination_option("OUT", "The model to write. With no extension, either format may win.")
@flag(
    OPTIONS["data"],
    help="Real inputs, with or without labels: an .npz file, a folder of images, or COCO "
    "annotations. Required.",
)
@flags(
    OptimizeArgs,
    device={"metavar": "NAME", "help": "Where the model is to run. Default: cpu."},
    accelerator={"help": "Try only these. Default: all that a phone has; else the device's own."},
    calibration={"metavar": "PATH", "help": "Calibrate on this data. Default: a part of --data."},
    pixels={"help": "The pixel scaling that the model expects. Images need it, or --preprocess."},
    fresh={"help": "Start again, even if an unfinished search could go on."},
    **ONE_SIZE,
)
@saved_report_options
def optimize(source: str, destination: Path, output: Output, **options: Any) -> None:
    """Find the fastest variant of a model that meets some budgets, and write it.

    It tries precisions, layer by layer too, calibration methods, accelerators and thread counts
    on the device. Half of the data is held out for the verdict. If nothing meets the budgets,
    nothing is written, and the exit code is 1. A search that is cut short goes on when run again.

    \b
    Examples:
      mprof optimize model.onnx --data val.npz -o best.onnx
      mprof optimize model.onnx --device pixel6 --data val.npz --budget latency=20ms \\
          --budget 'top1>=0.75' -o best.onnx
      mprof optimize model.keras --data val.npz --goal size -o best
    """
    from profiler_cli.commands.optimize.outputs import Destination

    output.keep_clear_of([destination, Destination.of(destination).calibration])
    output.conclude(call(partial(profiler_cli.optimize, source, destination), options))
