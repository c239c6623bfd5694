"""Call a command's function as the command line does: with progress, and asking where needed."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from profiler_cli.cli.messages import print_stderr
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.core.errors import UnconfirmedError, UntrustedError
from profiler_cli.core.record import Record, Result

_Outcome = TypeVar("_Outcome")


def call(
    function: Callable[..., _Outcome], options: dict[str, Any], label: str = "Reading the graph"
) -> _Outcome:
    """Call a function. If it needs the user's agreement and a terminal gives that, start again."""
    while True:
        try:
            with ProgressDisplay(label) as display:
                return function(on_progress=display.update, **options)
        except UntrustedError as error:
            if not _agrees(error.cause, "Run it, now and whenever it is unchanged?"):
                raise
            from profiler_cli.devices.trust import remember_trust

            remember_trust(error.programs)
        except UnconfirmedError as error:
            if not _agrees(error.cause, "Go ahead?"):
                raise
            options["yes"] = True


def call_saving_each(
    function: Callable[..., Record], options: dict[str, Any], output: Output
) -> None:
    """Save after each result, show the finished ones whatever happens, and exit."""
    finished: list[Result] = []

    def keep(result: Result) -> None:
        finished.append(result)
        output.checkpoint(Record(results=tuple(finished)))

    def from_the_start(**options: Any) -> Record:
        finished.clear()
        return function(on_result=keep, **options)

    try:
        record = call(from_the_start, options)
    except BaseException:
        if finished:
            output.finish(Record(results=tuple(finished)))
        raise
    output.conclude(record)


def _agrees(cause: str, question: str) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print_stderr(cause)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        raise KeyboardInterrupt from None
