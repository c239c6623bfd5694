"""`mprof compare`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import CompareArgs


@click.command(cls=Command)
@model_argument("models", "A B", nargs=2)
@flags(
    CompareArgs,
    omit=["fresh", "duration_s", "max_memory_bytes", "per_op", "energy"],
    device={"metavar": "NAME", "help": "Where to run. Default: the record's device, or cpu."},
    processes={"help": "Fresh processes for each model. Default: 6; with a gate, up to 100."},
    **ONE_SIZE,
)
@report_options
def compare(models: tuple[str, str], output: Output, **options: Any) -> None:
    """Compare B with A: size, cost, memory, latency, outputs and quality.

    Each is a model, a saved record or a sweep's folder. Two models are timed in turn, so that the
    machine's drift cancels. Against a record, a model is timed with the record's settings.
    Budgets apply to B.

    \b
    Examples:
      mprof compare old.onnx new.onnx --max-slowdown 5%
      mprof compare float.tflite int8.tflite --device pixel6
      mprof compare model.onnx model.onnx --quantize none,int8
      mprof compare float.onnx int8.onnx --data test.npz --budget 'top1>=0.9'
      mprof compare baseline.json new.onnx
    """
    for name in ("device", "threads", "accelerator", "cores", "runner"):
        if len(options[name] or ()) > 1:
            raise click.BadParameter("compare takes one. Run it for each.", param_hint=f"--{name}")
    output.conclude(call(partial(profiler_cli.compare, *models), options))
