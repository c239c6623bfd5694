"""`mprof doctor`."""

import platform

import click

from profiler_cli.cli.ending import debug_option
from profiler_cli.cli.listing import format_option, show_listing
from profiler_cli.errors import ExitCode
from profiler_cli.report.document import Facts, Heading
from profiler_cli.version import __version__


@click.command()
@format_option
@debug_option
def doctor(form: str | None) -> None:
    """Check the installation, and say how to get what is missing.

    Exits with 3 when something is missing or broken.

    \b
    Example:
      mprof doctor
    """
    from profiler_cli.devices.registry import diagnose

    checks = diagnose()
    rows = []
    for check in checks:
        verdict = "FAILED" if not check.ok else "note" if check.remedy else "ok"
        rows.append((f"{verdict:<6} {check.name}", check.detail))
        if check.remedy:
            rows.append(("", check.remedy))
    heading = Heading(f"mprof {__version__}", f"Python {platform.python_version()}")
    show_listing(form, "checks", checks, [heading, Facts(rows)])
    if not all(check.ok for check in checks):
        raise click.exceptions.Exit(ExitCode.DEVICE_FAILED)
