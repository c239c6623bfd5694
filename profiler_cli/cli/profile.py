"""`mprof profile`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.budgets import budget_options
from profiler_cli.cli.flags.conversion import form_options
from profiler_cli.cli.flags.devices import device_option, placement_options
from profiler_cli.cli.flags.lab import scheduler_options
from profiler_cli.cli.flags.models import model_options
from profiler_cli.cli.flags.output import report_options, trace_option
from profiler_cli.cli.flags.quality import quality_options
from profiler_cli.cli.flags.timing import timing_option, timing_options
from profiler_cli.cli.flags.values import parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.partial_results import run_grid
from profiler_cli.core.units import parse_bytes, parse_wait


@click.command(cls=Command)
@device_option('Where to run; "mprof devices" lists them. Repeatable.  [default: cpu]')
@placement_options
@timing_options
@timing_option(
    "--processes", type=int, metavar="N", help="Fresh processes for each result.  [default: 5]"
)
@timing_option(
    "--duration",
    "duration_s",
    metavar="5m",
    callback=parsed(parse_wait),
    help="Keep running this long, and show how the latency drifts with heat.",
)
@timing_option(
    "--max-memory",
    "max_memory_bytes",
    metavar="4GiB",
    callback=parsed(parse_bytes),
    help="Stop a runner that holds more.  [default for --batch max: half of what is free]",
)
@timing_option("--per-op", is_flag=True, help="Time each operator too, in a pass of its own.")
@timing_option(
    "--no-energy",
    "energy",
    flag_value=False,
    default=None,
    help="Leave out the pass that measures energy where a counter can be read.",
)
@model_options
@form_options
@quality_options
@budget_options
@scheduler_options
@trace_option("Write each operator's time as a Chrome trace, for Perfetto. It implies --per-op.")
@report_options
def profile(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Work out what a model costs, and time it.

    MODEL is an ONNX or TFLite file, example:mobilenet, example:kws, or any source that
    "mprof convert" takes.

    \b
    Examples:
      mprof profile example:mobilenet
      mprof profile model.onnx --device pixel6 --cores big
      mprof profile model.onnx --device gpu --device cpu
      mprof profile example:kws --device qemu-m4 --per-op
      mprof profile model.onnx --trace trace.json
      mprof profile a.onnx b.tflite --threads 1,2 -o results.json
      mprof profile detector.onnx --input image=frame.npy --interval 33ms
      mprof profile model.keras --runtime onnxruntime,litert --quantize none,int8
      mprof profile model.onnx --batch max --max-memory 4GiB
      mprof profile model.onnx --budget latency=20ms --budget size=5MB
      mprof profile model.onnx --quantize none,int8 --data test.npz --budget 'top1>=0.9'
    """
    options["per_op"] |= output.trace is not None
    run_grid(partial(profiler_cli.profile, models), output, options)
