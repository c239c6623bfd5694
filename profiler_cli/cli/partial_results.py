"""Run a command whose results come one by one, and lose none of them."""

from collections.abc import Callable
from typing import Any

from profiler_cli.cli.flags.values import given
from profiler_cli.cli.output import Output
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.cli.trust import asking
from profiler_cli.core.record import Record, Result


def run_grid(call: Callable[..., Record], output: Output, options: dict[str, Any]) -> None:
    """Save after each result, show those that there are whatever happens, and exit."""
    finished: list[Result] = []

    def keep(result: Result) -> None:
        finished.append(result)
        output.checkpoint(Record(results=tuple(finished)))

    def run() -> None:
        finished.clear()
        with ProgressDisplay("Reading the graph") as display:
            call(on_progress=display.update, on_result=keep, **given(options))

    try:
        asking(run, options)
    except BaseException:
        if finished:
            output.finish(Record(results=tuple(finished)))
        raise
    output.conclude(Record(results=tuple(finished)))
