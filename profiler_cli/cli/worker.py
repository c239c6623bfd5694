"""`mprof worker`."""

import os

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import flag, host_name, parsed, tls_flags
from profiler_cli.cli.help import Command
from profiler_cli.cli.messages import log
from profiler_cli.core.options.shared import OPTIONS
from profiler_cli.core.scheduler_address import Scheduler, checked


@click.command(cls=Command)
@click.argument("address", metavar="ADDRESS")
@flag(
    OPTIONS["device"],
    help="Offer only this. Repeatable. Default: every device, as it is plugged in.",
)
@click.option(
    "--name",
    metavar="HOST",
    callback=parsed(host_name),
    help="What results call this machine. Default: its host name.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where the scheduler reaches it. Default: a free port, on the way to the scheduler.",
)
@flag(OPTIONS["wait_s"], help="The longest wait for the scheduler to be there. Default: 1m.")
@tls_flags
@debug_option
def worker(
    scheduler: Scheduler,
    device: tuple[str, ...] | None,
    name: str | None,
    listen: str | None,
    wait_s: float | None,
) -> None:
    """Offer this machine's devices to a lab. It runs whatever the scheduler's clients send.

    \b
    Examples:
      mprof worker tcp://127.0.0.1:8786
      mprof worker tls://lab:8786 --device android --tls-cert pi.pem
    """
    scheduler = checked(scheduler)
    # adb's server has no authentication, so a worker must not be the one that opens its port.
    os.environ["MPROF_ADB"] = os.environ.get("MPROF_ADB") or "running"
    from profiler_cli.measure.lab.servers import WorkerService

    WorkerService(scheduler, device or (), name, listen, wait_s, log).run()
