"""Ask the user before running what a device file names."""

import sys
from collections.abc import Callable
from typing import TypeVar

import click

from profiler_cli.errors import UntrustedError
from profiler_cli.report.document import printable

_Outcome = TypeVar("_Outcome")


def asking_for_trust(work: Callable[[], _Outcome]) -> _Outcome:
    """Do some work. If it needs the user's agreement and a terminal can give that, start again."""
    while True:
        try:
            return work()
        except UntrustedError as error:
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            click.echo(printable(error.cause), err=True)
            try:
                agreed = click.confirm("Run it, now and whenever it is unchanged?", err=True)
            except click.Abort:
                raise KeyboardInterrupt from None
            if not agreed:
                raise
            from profiler_cli.devices.trust import remember_trust

            remember_trust(error.programs)
