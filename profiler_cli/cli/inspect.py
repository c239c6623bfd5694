"""`mprof inspect`."""

from typing import Any

import click

from profiler_cli import api
from profiler_cli.cli.conversion_options import form_options, trust_option
from profiler_cli.cli.options import budget_options, model_options
from profiler_cli.cli.output import Output, report_options
from profiler_cli.cli.progress import ProgressDisplay


@click.command()
@model_options
@form_options
@trust_option
@budget_options
@report_options
def inspect(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Work out what a model costs, without running it.

    MODEL is an ONNX or TFLite file, example:mobilenet, example:kws, or any source that
    "mprof convert" takes.

    \b
    Examples:
      mprof inspect example:mobilenet --by op
      mprof inspect bert.onnx --dim sequence_length=128 --layers -o layers.csv
    """
    with ProgressDisplay("Reading the graph") as display:
        record = api.inspect(models, on_progress=display.update, **options)
    output.conclude(record)
