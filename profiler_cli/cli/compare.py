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
from profiler_cli.core.options.option import options_in
from profiler_cli.core.options.shared import GenerationArgs


@click.command(cls=Command)
@model_argument("models", "A B", nargs=2)
@flags(
    CompareArgs,
    omit=["fresh", "duration_s", "max_memory_bytes", "energy"],
    device={"help": "Where to run. Repeatable. Default: the record's device, or cpu."},
    processes={"help": "Fresh processes for each model. Default: 6; with a gate, up to 100."},
    target_ci={"help": "Add processes until the ratio's 95% interval is within this much."},
    per_op={"help": "Show which layers account for the difference."},
    runtime={"help": "Use this runtime, converting as needed. Two values are A's and B's."},
    quantize={"help": "Quantize in this way. Two values are A's and B's."},
    **{name: {"metavar": "N"} for name in options_in(GenerationArgs)},
    **ONE_SIZE,
)
@report_options
def compare(models: tuple[str, str], output: Output, **options: Any) -> None:
    """Compare B with A: size, cost, memory, latency, outputs and quality.

    Each is a model, a saved record or a sweep's folder. Two models take turns of 20 ms, so that the
    machine's drift cancels. Against a record, a model is timed with the record's settings.
    Budgets apply to B.

    \b
    Examples:
      mprof compare old.onnx new.onnx --max-slowdown 5%
      mprof compare old.onnx new.onnx --per-op
      mprof compare float.tflite int8.tflite --device pixel6,cpu --threads 1,4
      mprof compare model.onnx model.onnx --quantize none,int8
      mprof compare float.onnx int8.onnx --data test.npz --budget 'top1>=0.9'
      mprof compare baseline.json new.onnx
    """
    from profiler_cli.commands.compare.api import ComparisonInterrupted

    try:
        record = call(partial(profiler_cli.compare, *models), options)
    except ComparisonInterrupted as interrupt:
        output.finish(interrupt.record)
        raise
    output.conclude(record)
