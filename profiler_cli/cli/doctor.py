"""`mprof doctor`."""

import platform
from pathlib import Path
from typing import Any

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import flag, flags
from profiler_cli.cli.help import Command
from profiler_cli.cli.listing import format_option, show_listing
from profiler_cli.cli.messages import print_stderr
from profiler_cli.cli.output_flags import destination_option
from profiler_cli.cli.run import call
from profiler_cli.core.atomic_write import check_folder, check_writable, write_atomically
from profiler_cli.core.errors import ExitCode, InputError
from profiler_cli.core.options.shared import OPTIONS, AccessArgs
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import HealthCheck
from profiler_cli.devices.registry import diagnose
from profiler_cli.report.document import Facts, Heading, printable

_BUG_REPORT = "mprof-doctor.json"


@click.command(cls=Command)
@flag(OPTIONS["device"], metavar="NAME", help="Run a short self-test on this device.")
@flag(OPTIONS["accelerator"], help="Test only these. Default: all that a phone has; else its own.")
@flag(OPTIONS["allow_software_gpu"])
@flags(AccessArgs)
@destination_option("FILE.json", f"The self-test's bug report. Default: {_BUG_REPORT}.", False)
@format_option
@debug_option
def doctor(format_name: str | None, destination: Path | None, **given: Any) -> None:
    """Check the installation, or test one device.

    With --device, it connects, pushes a small network, runs it in each runtime, and checks the
    outputs against this machine's. It writes a file for a bug report, with no serials, addresses
    or user names. Exits with 3 when something is missing or broken.

    \b
    Examples:
      mprof doctor
      mprof doctor --device ssh:pi@raspberrypi.local
    """
    options = {key: value for key, value in given.items() if value is not None}
    if "device" in options:
        checks = _test_device(options, destination or Path(_BUG_REPORT))
        failed = [check.name for check in checks if not check.ok]
        verdict = f"FAILED at {failed[0]}" if failed else "passed"
        heading = Heading(f"Self-test of {options['device'][0]}", verdict)
    elif options or destination:
        raise click.UsageError("That option is for a self-test. Add --device.")
    else:
        checks = [*diagnose(), _check_cache()]
        verdict = "ready" if all(check.ok for check in checks) else "not ready"
        heading = Heading(
            f"mprof {__version__} is {verdict}", f"Python {platform.python_version()}"
        )
    rows = []
    for check in checks:
        verdict = "FAILED" if not check.ok else "note" if check.remedy else "ok"
        rows.append((f"{verdict:<6} {check.name}", check.detail))
        if check.remedy:
            rows.append(("", check.remedy))
    show_listing(format_name, "checks", checks, [heading, Facts(rows)])
    if not all(check.ok for check in checks):
        raise click.exceptions.Exit(ExitCode.DEVICE_FAILED)


def _test_device(options: dict[str, Any], path: Path) -> list[HealthCheck]:
    from profiler_cli.commands.doctor.bug_report import bug_report
    from profiler_cli.commands.doctor.self_test import self_test

    if path.suffix.lower() != ".json":
        raise InputError(f"-o {path} is not the name of a JSON file. End it with .json.")
    check_writable(path)
    test = call(self_test, options, "Connecting")
    write_atomically(path, bug_report(test))
    print_stderr(printable(f"Wrote {path}, for a bug report."))
    return [step.check for step in test.steps]


def _check_cache() -> HealthCheck:
    try:
        check_folder(cache_folder())
    except InputError:
        remedy = "It is read-only. To fetch, convert or build anything new, set MPROF_CACHE."
        return HealthCheck("cache", True, str(cache_folder()), remedy)
    return HealthCheck("cache", True, str(cache_folder()))
