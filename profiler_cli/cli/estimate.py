"""`mprof estimate`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import EstimateArgs


@click.command(cls=Command)
@model_argument("models", "MODEL...", nargs=-1, required=True)
@flags(EstimateArgs, omit=["fresh", "timeout_s"], device={"required": True})
@report_options
def estimate(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Estimate how fast a model runs or trains, without the device.

    The estimate uses the device's data sheet, or what "mprof calibrate" measured there.

    \b
    Examples:
      mprof estimate example:mobilenet --device pixel6 --device v100 --layers
      mprof estimate model.tflite --device boards
      mprof estimate model.tflite --device ethos-u55-128
      mprof estimate model.onnx --device cpu.yaml --measure
      mprof estimate model.onnx --device a100 --batch 64 --training --workers 1,2,4,8
    """
    output.conclude(call(partial(profiler_cli.estimate, models), options))
