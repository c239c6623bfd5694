"""`mprof report`."""

from pathlib import Path

import click

import profiler_cli
from profiler_cli.cli.help import Command
from profiler_cli.cli.messages import print_stderr
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options, trace_option
from profiler_cli.core.errors import InputError, listing
from profiler_cli.report.operators import has_trace


@click.command(cls=Command)
@click.argument(
    "records",
    nargs=-1,
    required=True,
    metavar="RECORD.json...",
    type=click.Path(path_type=Path, readable=False),
)
@trace_option("Write the times by operator as a Chrome trace, for Perfetto.")
@report_options
def report(records: tuple[Path, ...], output: Output) -> None:
    """Show saved results, in any format.

    Several records make one report, and those of one model make its history. A sweep's folder will
    do as well, and so will a saved log of benchmark_model, label_image or onnxruntime_perf_test.

    \b
    Examples:
      mprof report results.json --layers
      mprof report laptop.json server.json --format md
      mprof report nightly/*.json -o history.html
      mprof report results.json --trace trace.json
      mprof report benchmark_model.log
    """
    from profiler_cli.commands.report import join_records

    record = join_records([profiler_cli.load_record(path) for path in records])
    if output.trace and not has_trace(record):
        raise InputError("--trace needs times by operator. Save a record with --per-op.")
    output.exports.require_content(record)
    output.finish(record)
    if output.files:
        print_stderr(f"Wrote {listing(map(str, output.files))}.")
