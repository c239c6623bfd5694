"""`mprof report`."""

from pathlib import Path

import click

from profiler_cli import api
from profiler_cli.cli.output import Output, report_options
from profiler_cli.record import Record


@click.command()
@click.argument(
    "records",
    nargs=-1,
    required=True,
    metavar="RECORD.json...",
    type=click.Path(path_type=Path, readable=False),
)
@report_options
def report(records: tuple[Path, ...], output: Output) -> None:
    """Show saved results, in any format.

    Several records make one report. A sweep's folder will do as well, and so will a saved log of
    benchmark_model, label_image or onnxruntime_perf_test.

    \b
    Examples:
      mprof report results.json --layers
      mprof report laptop.json server.json --format md
      mprof report benchmark_model.log
    """
    opened = [api.load_record(path) for path in records]
    results = tuple(result for record in opened for result in record.results)
    output.finish(opened[0] if len(opened) == 1 else Record(results=results))
