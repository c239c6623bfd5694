"""`mprof fit`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import ONE_SIZE, flags, model_argument, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import destination_option, saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.units import parse_bytes


def _reserves(texts: tuple[str, ...]) -> dict[str, int]:
    found: dict[str, int] = {}
    for part in (part for text in texts for part in text.split(",")):
        memory, _, size = part.rpartition("=")
        memory = memory.strip().lower() or "ram"
        if memory not in ("ram", "flash") or f"reserve_{memory}_bytes" in found:
            raise ValueError("Write a size of RAM, or each memory once: ram=16KiB,flash=64KiB.")
        found[f"reserve_{memory}_bytes"] = parse_bytes(size)
    return found


@click.command(cls=Command, rejects_repeats=True)
@model_argument("source", "MODEL")
@destination_option("OUT", "The model to write.")
@flags(FitArgs, omit=["reserve_ram_bytes", "reserve_flash_bytes"], **ONE_SIZE)
@click.option(
    "--reserve",
    multiple=True,
    metavar="16KiB|ram=16KiB,flash=64KiB",
    callback=parsed(_reserves),
    help="Keep this much of the board for the application. Default: none.",
)
@saved_report_options
def fit(source: str, destination: Path, output: Output, **options: Any) -> None:
    """Write a standard model that needs less RAM, and computes the same.

    With no target it adds no MACs: it folds pads, reorders, and for TFLite embeds a plan. With
    one, it also splits the heavy stages into tiles. When nothing fits, the exit code is 1.

    \b
    Examples:
      mprof fit example:kws --ram 32KiB -o small.tflite
      mprof fit example:mobilenet --activations 2MiB -o small.onnx
      mprof fit model.tflite --device nucleo-f401re --reserve 16KiB -o small.tflite
    """
    output.keep_clear_of([destination])
    options |= options.pop("reserve") or {}
    output.conclude(call(partial(profiler_cli.fit, source, destination), options))
