"""`mprof worker`."""

import os

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags.devices import device_option
from profiler_cli.cli.flags.lab import host_name, tls_options
from profiler_cli.cli.flags.values import parsed
from profiler_cli.cli.help import Command
from profiler_cli.cli.messages import log
from profiler_cli.core.scheduler_address import Scheduler, checked
from profiler_cli.core.units import parse_wait


@click.command(cls=Command)
@click.argument("address", metavar="ADDRESS")
@device_option("Offer only this. Repeatable.  [default: every device, as it is plugged in]")
@click.option(
    "--name",
    metavar="HOST",
    callback=parsed(host_name),
    help="What results call this machine.  [default: its host name]",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where the scheduler reaches it.  [default: a free port, on the way to the scheduler]",
)
@click.option(
    "--wait",
    "wait_s",
    metavar="2m",
    callback=parsed(parse_wait),
    help="The longest wait for the scheduler to be there.  [default: 1m]",
)
@tls_options
@debug_option
def worker(
    scheduler: Scheduler,
    device: tuple[str, ...],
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

    WorkerService(scheduler, device, name, listen, wait_s, log).run()
