"""`mprof convert`."""

from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.conversion import source_options, trust_option
from profiler_cli.cli.flags.models import complete_model, shape_options
from profiler_cli.cli.flags.output import destination_option, saved_report_options
from profiler_cli.cli.flags.values import given, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.core.units import parse_wait


@click.command(cls=Command)
@click.argument("source", metavar="SRC", shell_complete=complete_model)
@click.option("--to", metavar="onnx|tflite", help="The format.  [default: as OUT's extension says]")
@destination_option("OUT", "The model to write.")
@click.option("--quantize", metavar="fp16|dynamic|int8", help="Quantize the result.")
@source_options
@trust_option
@click.option("--fresh", is_flag=True, help="Convert anew, though the cache has the result.")
@click.option(
    "--wait",
    "wait_s",
    metavar="2m",
    callback=parsed(parse_wait),
    help="The longest wait for what another command is using.  [default: no limit]",
)
@shape_options
@saved_report_options
def convert(source: str, destination: Path, output: Output, **options: Any) -> None:
    """Convert or quantize a model, and prove that it still computes the same.

    SRC is a Keras file, a SavedModel's folder, a frozen graph, a .pt2 or TorchScript file, a
    function that returns a PyTorch model, or an ONNX or TFLite file. A result outside --tolerance
    or under --min-r2 is not written, and the exit code is 1.

    \b
    Examples:
      mprof convert model.keras --to tflite -o model.tflite
      mprof convert torchvision.models:resnet18 --shape 1x3x224x224 -o resnet18.onnx
      mprof convert model.onnx -o small.tflite --quantize int8 --calibration train.npz
    """
    output.keep_clear_of([destination])
    with ProgressDisplay("Reading the source") as display:
        record = profiler_cli.convert(
            source, destination, on_progress=display.update, **given(options)
        )
    output.conclude(record)
