"""`mprof evaluate`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import flag, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options
from profiler_cli.cli.run import call_saving_each
from profiler_cli.core.options.commands import EvaluateArgs
from profiler_cli.core.options.shared import OPTIONS


@click.command(cls=Command, hidden_flags=["--input"])
@model_argument("models", "MODEL...", nargs=-1, required=True)
@flag(OPTIONS["data"])
@flags(EvaluateArgs, omit=["fresh", "runner", "cores", "max_memory_bytes"])
@report_options
def evaluate(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Measure a model's accuracy, on the device that it is to run on.

    For quality, latency and memory in one table, give the same flags to "mprof profile".

    \b
    Examples:
      mprof evaluate model.onnx --data test.npz --metric top1 --metric top5
      mprof evaluate model.tflite --data val/ --preprocess imagenet.yaml --limit 500
      mprof evaluate int8.tflite --data test.npz --device qemu-m4 --budget 'top1>=0.9'
      mprof evaluate detector.onnx --data instances_val2017.json --preprocess yolo.yaml
      mprof evaluate int8.onnx --data unlabelled/ --reference float.onnx
      mprof evaluate model.onnx --data test.npz --metric metrics.py:f1
    """
    call_saving_each(partial(profiler_cli.evaluate, models), options, output)
