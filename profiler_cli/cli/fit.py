"""`mprof fit`."""

from pathlib import Path
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.devices import complete_device
from profiler_cli.cli.flags.models import complete_model, shape_options
from profiler_cli.cli.flags.output import destination_option, saved_report_options
from profiler_cli.cli.flags.timing import time_limit_option
from profiler_cli.cli.flags.values import given, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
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
@click.argument("source", metavar="MODEL", shell_complete=complete_model)
@destination_option("OUT", "The model to write.")
@click.option(
    "--ram",
    "ram_bytes",
    metavar="256KiB",
    callback=parsed(parse_bytes),
    help="Split the model until all the RAM that its runtime needs fits this. For ONNX, which has "
    "no such runtime, the same as --activations.",
)
@click.option(
    "--activations",
    "activation_bytes",
    metavar="256KiB",
    callback=parsed(parse_bytes),
    help="Split it until its planned activations alone fit this.",
)
@click.option(
    "--device",
    metavar="BOARD",
    shell_complete=complete_device,
    help="Split it until all that its runtime needs fits this board's RAM and flash.",
)
@click.option(
    "--runtime",
    metavar="tflm|mprof",
    help='TFLite Micro, or the C that "mprof export" writes.  [default: tflm]',
)
@click.option(
    "--reserve",
    multiple=True,
    metavar="16KiB|ram=16KiB,flash=64KiB",
    callback=parsed(_reserves),
    help="Keep this much of the board for the application.  [default: none]",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="1e-4",
    help="The largest error, as a share of a tensor's peak.  [default: 0; 1e-4 for floats]",
)
@time_limit_option("30s", "The longest search.  [default: 2m]")
@shape_options
@saved_report_options
def fit(
    source: str, destination: Path, output: Output, reserve: dict[str, int], **options: Any
) -> None:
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
    with ProgressDisplay("Reading the graph") as display:
        record = profiler_cli.fit(
            source, destination, on_progress=display.update, **given(options | reserve)
        )
    output.conclude(record)
