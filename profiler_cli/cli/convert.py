"""`mprof convert`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import destination_option, saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import ConvertArgs


@click.command(cls=Command)
@model_argument("source", "SRC")
@model_argument("quantized", "[QUANTIZED]", required=False)
@destination_option("OUT", "The model to write. Only --sensitivity needs none.", required=False)
@flags(
    ConvertArgs,
    wait_s={"help": "The longest wait for what another command is using. Default: no limit."},
    **ONE_SIZE,
)
@saved_report_options
def convert(source: str, destination: Path | None, output: Output, **options: Any) -> None:
    """Convert or quantize a model, and verify that it still computes the same.

    SRC is a Keras file, a SavedModel's folder, a frozen graph, a .pt2 or TorchScript file, a
    function that returns a PyTorch model, hf:OWNER/REPO, a folder of Transformers or timm weights,
    or an ONNX or TFLite file. A result outside --tolerance or under --min-r2 is not written, and
    the exit code is 1. QUANTIZED is a file that was made from SRC, for --sensitivity to explain.

    \b
    Examples:
      mprof convert model.keras --to tflite -o model.tflite
      mprof convert torchvision.models:resnet18 --shape 1x3x224x224 -o resnet18.onnx
      mprof convert model.onnx -o small.tflite --quantize int8 --calibration train.npz
      mprof convert model.onnx --sensitivity --calibration train.npz
    """
    output.keep_clear_of(filter(None, [destination]))
    converting = partial(profiler_cli.convert, source, destination)
    output.conclude(call(converting, options, "Reading the source"))
