"""`mprof memory`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import MemoryArgs


@click.command(cls=Command, rejects_repeats=True)
@model_argument("source", "MODEL")
@flags(MemoryArgs, **ONE_SIZE)
@report_options
def memory(source: str, output: Output, **options: Any) -> None:
    """Plan a model's activation memory, and show where its peak is.

    MODEL is an ONNX or TFLite file, example:mobilenet, example:kws, or a packing problem as CSV
    with the columns id, lower, upper and size.

    \b
    Examples:
      mprof memory example:mobilenet --in-place
      mprof memory model.tflite --runtime tflm
      mprof memory model.tflite --device nucleo-f401re --runtime mprof
      mprof memory problem.csv --time-limit 30s -o plan.csv
    """
    output.conclude(call(partial(profiler_cli.plan_memory, source), options, "Planning"))
