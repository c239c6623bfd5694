"""Ask the user before running what a device file names, and before erasing a board."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from profiler_cli.cli.messages import tell
from profiler_cli.core.errors import UnconfirmedError, UntrustedError

_Outcome = TypeVar("_Outcome")


def asking(work: Callable[[], _Outcome], options: dict[str, Any]) -> _Outcome:
    """Do some work. If it needs the user's agreement and a terminal can give that, start again.

    An agreement to flash goes into the `options` that the work reads.
    """
    while True:
        try:
            return work()
        except UntrustedError as error:
            if not _agrees(error.cause, "Run it, now and whenever it is unchanged?"):
                raise
            from profiler_cli.devices.trust import remember_trust

            remember_trust(error.programs)
        except UnconfirmedError as error:
            if not _agrees(error.cause, "Go ahead?"):
                raise
            options["yes"] = True


def _agrees(cause: str, question: str) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    tell(cause)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        raise KeyboardInterrupt from None
