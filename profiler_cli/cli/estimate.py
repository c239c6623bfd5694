"""`mprof estimate`."""

from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.budgets import budget_options
from profiler_cli.cli.flags.conversion import form_options
from profiler_cli.cli.flags.devices import (
    accelerator_option,
    complete_device,
    device_names,
    patience_options,
    software_option,
)
from profiler_cli.cli.flags.models import model_options
from profiler_cli.cli.flags.output import report_options
from profiler_cli.cli.flags.timing import threads_option
from profiler_cli.cli.flags.training import training_options
from profiler_cli.cli.flags.values import given, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.cli.trust import asking
from profiler_cli.core.record import Record


@click.command(cls=Command)
@click.option(
    "--device",
    multiple=True,
    required=True,
    metavar="NAME[,NAME...]",
    callback=parsed(device_names),
    shell_complete=complete_device,
    help='A device file, or a name from "mprof devices --known". Repeatable.',
)
@accelerator_option("cpu, gpu or npu.  [default: the file's first]")
@threads_option
@click.option(
    "--precision",
    metavar="float16|bfloat16|float32",
    help="Take the model's floats to be of this type, with the data sheet's rate for it.",
)
@click.option("--measure", is_flag=True, help="Time each layer on the device too, side by side.")
@click.option("--runs", type=int, metavar="N", help="With --measure: timed inferences in all.")
@click.option("--warmup", type=int, metavar="N", help="With --measure: warm-up inferences.")
@click.option("--processes", type=int, metavar="N", help="With --measure: fresh processes.")
@software_option
@patience_options
@training_options
@model_options
@form_options
@budget_options
@report_options
def estimate(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Estimate how fast a model runs or trains, without the device.

    It rests on the device's data sheet, or on what "mprof calibrate" measured there.

    \b
    Examples:
      mprof estimate example:mobilenet --device pixel6 --device v100 --layers
      mprof estimate model.onnx --device cpu.yaml --measure
      mprof estimate model.onnx --device a100 --batch 64 --training --workers 1,2,4,8
    """

    def run() -> Record:
        with ProgressDisplay("Reading the graph") as display:
            return profiler_cli.estimate(models, on_progress=display.update, **given(options))

    output.conclude(asking(run, options))
