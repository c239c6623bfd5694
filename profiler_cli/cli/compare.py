"""`mprof compare`."""

from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.budgets import budget_options
from profiler_cli.cli.flags.conversion import form_options
from profiler_cli.cli.flags.devices import device_option, placement_options
from profiler_cli.cli.flags.lab import scheduler_options
from profiler_cli.cli.flags.models import complete_model, shape_options
from profiler_cli.cli.flags.output import report_options
from profiler_cli.cli.flags.quality import quality_options
from profiler_cli.cli.flags.timing import time_limit_option, timing_options
from profiler_cli.cli.flags.values import given, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.cli.trust import asking
from profiler_cli.core.record import Record
from profiler_cli.core.units import parse_percent


@click.command(cls=Command)
@click.argument("models", nargs=2, metavar="A B", shell_complete=complete_model)
@click.option(
    "--max-slowdown",
    metavar="5%",
    callback=parsed(parse_percent),
    help="Exit with 0 if B is surely no slower than this, 1 if it surely is, and 4 if in doubt.",
)
@time_limit_option("5m", "How long --max-slowdown may go on adding processes.  [default: 5m]")
@click.option(
    "--processes",
    type=int,
    metavar="N",
    help="Fresh processes for each model.  [default: 6; with --max-slowdown, up to 100]",
)
@click.option(
    "--allow-mismatch",
    is_flag=True,
    help="Take a record from another CPU model, phone, OS build or runtime version, and gate "
    "on sides that differ in their data, sizes or settings.",
)
@device_option("Where to run.  [default: the record's device, or cpu]", "NAME")
@timing_options
@placement_options
@shape_options
@form_options
@quality_options
@budget_options
@scheduler_options
@report_options
def compare(models: tuple[str, str], output: Output, **options: Any) -> None:
    """Set B against A: size, cost, memory, latency, outputs and quality.

    Each is a model, a saved record or a sweep's folder. Two models are timed in turn, so that the
    machine's drift cancels. Against a record, a model is timed with the record's settings.
    Budgets hold for B.

    \b
    Examples:
      mprof compare old.onnx new.onnx --max-slowdown 5%
      mprof compare float.tflite int8.tflite --device pixel6
      mprof compare model.onnx model.onnx --quantize none,int8
      mprof compare float.onnx int8.onnx --data test.npz --budget 'top1>=0.9'
      mprof compare baseline.json new.onnx
    """
    for name in ("device", "threads", "accelerator", "cores", "runner"):
        if len(options[name]) > 1:
            raise click.BadParameter("compare takes one. Run it for each.", param_hint=f"--{name}")
        options[name] = options[name][0] if options[name] else None

    def run() -> Record:
        with ProgressDisplay("Reading the graph") as display:
            return profiler_cli.compare(*models, on_progress=display.update, **given(options))

    output.conclude(asking(run, options))
