"""`mprof memory`."""

from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags.models import complete_model, shape_options
from profiler_cli.cli.flags.output import report_options
from profiler_cli.cli.flags.timing import time_limit_option
from profiler_cli.cli.flags.values import given, parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.core.units import parse_bytes


@click.command(cls=Command, rejects_repeats=True)
@click.argument("source", metavar="MODEL", shell_complete=complete_model)
@click.option(
    "--in-place", is_flag=True, help="Let views and elementwise operators reuse a dying input."
)
@click.option(
    "--in-place-op",
    "in_place_ops",
    multiple=True,
    metavar="NAME",
    help="Demand that of a node, or of every node of an operator. Repeatable.",
)
@click.option("--keep", multiple=True, metavar="NAME", help="Pin a tensor to the end. Repeatable.")
@click.option(
    "--parallel", is_flag=True, help="Be safe in any order, with operators running at once."
)
@click.option("--blobs", is_flag=True, help="Share whole buffers, and not parts of an arena.")
@click.option("--reorder", is_flag=True, help="Search for the order with the lowest peak.")
@click.option("--runtime", metavar="tflm", help="Also find TFLite Micro's smallest arena.")
@click.option(
    "--align",
    "alignment",
    metavar="BYTES",
    callback=parsed(parse_bytes),
    help="Align each offset.  [default: 16; 1 for a packing problem]",
)
@time_limit_option(
    "30s", "The longest search, where the heuristics miss the lower bound.  [default: 5s]"
)
@shape_options
@report_options
def memory(source: str, output: Output, **options: Any) -> None:
    """Plan a model's activation memory, and show where its peak is.

    MODEL is an ONNX or TFLite file, example:mobilenet, example:kws, or a packing problem as CSV
    with the columns id, lower, upper and size.

    \b
    Examples:
      mprof memory example:mobilenet --in-place
      mprof memory model.tflite --runtime tflm
      mprof memory problem.csv --time-limit 30s -o plan.csv
    """
    with ProgressDisplay("Planning") as display:
        record = profiler_cli.plan_memory(source, on_progress=display.update, **given(options))
    output.conclude(record)
