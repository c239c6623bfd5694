"""`mprof scheduler`."""

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import tls_flags
from profiler_cli.cli.help import Command
from profiler_cli.cli.messages import log
from profiler_cli.core.scheduler_address import Scheduler, checked


@click.command(cls=Command)
@click.argument("address", default="127.0.0.1:8786", metavar="[ADDRESS]")
@tls_flags
@debug_option
def scheduler(scheduler: Scheduler) -> None:
    """Run the Dask scheduler of a lab, with no dashboard.

    It lets in only you, and those to whom you give a file from "mprof certificate".

    \b
    Examples:
      mprof scheduler
      mprof scheduler tls://0.0.0.0:8786
    """
    scheduler = checked(scheduler)
    from profiler_cli.measure.lab.servers import run_scheduler

    run_scheduler(scheduler, log)
