"""`mprof doctor`."""

import platform

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.listing import format_option, show_listing
from profiler_cli.core.atomic_write import check_folder
from profiler_cli.core.errors import ExitCode, InputError
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import HealthCheck
from profiler_cli.devices.registry import diagnose
from profiler_cli.report.document import Facts, Heading


@click.command()
@format_option
@debug_option
def doctor(format_name: str | None) -> None:
    """Check the installation, and say how to get what is missing.

    Exits with 3 when something is missing or broken.

    \b
    Example:
      mprof doctor
    """
    checks = [*diagnose(), _check_cache()]
    rows = []
    for check in checks:
        verdict = "FAILED" if not check.ok else "note" if check.remedy else "ok"
        rows.append((f"{verdict:<6} {check.name}", check.detail))
        if check.remedy:
            rows.append(("", check.remedy))
    heading = Heading(f"mprof {__version__}", f"Python {platform.python_version()}")
    show_listing(format_name, "checks", checks, [heading, Facts(rows)])
    if not all(check.ok for check in checks):
        raise click.exceptions.Exit(ExitCode.DEVICE_FAILED)


def _check_cache() -> HealthCheck:
    try:
        check_folder(cache_folder())
    except InputError:
        remedy = "It is read-only. To fetch, convert or build anything new, set MPROF_CACHE."
        return HealthCheck("cache", True, str(cache_folder()), remedy)
    return HealthCheck("cache", True, str(cache_folder()))
