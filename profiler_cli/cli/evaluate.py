"""`mprof evaluate`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.budgets import budget_options
from profiler_cli.cli.flags.conversion import form_options
from profiler_cli.cli.flags.devices import accelerator_options, device_option, patience_options
from profiler_cli.cli.flags.lab import scheduler_options
from profiler_cli.cli.flags.models import model_options
from profiler_cli.cli.flags.output import report_options
from profiler_cli.cli.flags.quality import quality_options
from profiler_cli.cli.flags.values import parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.partial_results import run_grid
from profiler_cli.core.units import parse_wait


@click.command(cls=Command, idle=["--input"])
@quality_options
@device_option('Where to run; "mprof devices" lists them. Repeatable.  [default: cpu]')
@click.option("--threads", type=int, metavar="N", help="The thread count.  [default: as profile's]")
@click.option(
    "--timeout",
    "timeout_s",
    metavar="60s",
    callback=parsed(parse_wait),
    help="Stop when one inference takes longer.  [default: 10 minutes]",
)
@click.option("--seed", type=int, metavar="N", help="Seed of the generated inputs.  [default: 0]")
@accelerator_options
@patience_options
@model_options
@form_options
@budget_options
@scheduler_options
@report_options
def evaluate(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Find out how right a model is, on the device that it is to run on.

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
    if options.pop("inputs"):
        raise click.UsageError("--input is for timing. Give evaluate its inputs with --data.")
    run_grid(partial(profiler_cli.evaluate, models), output, options)
