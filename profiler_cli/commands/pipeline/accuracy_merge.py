"""Join quality to timings. A command with no data loads nothing that scores."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from profiler_cli.commands.pipeline.job import Job
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.record import Result

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, Memory


def open_examiner(
    points: Sequence[Job], settings: Request, memory: "Memory | None" = None
) -> AbstractContextManager["Evaluator | None"]:
    """Open an examiner if the settings ask for quality."""
    if settings.eval_config is None:
        return nullcontext()
    from profiler_cli.commands.pipeline.accuracy_pass import examiner_for

    return examiner_for(settings.eval_config, points, settings, memory)


def with_quality(timed: Result, examined: Result | None) -> Result:
    """Add what `examine` found to a timed result. One that could not be scored says why."""
    if examined is None or timed.status != "ok":
        return timed
    if has_failed(examined):
        return examined
    notes = examined.warnings if examined.status == "ok" else (examined.error or "",)
    timed = replace(timed, warnings=tuple(dict.fromkeys((*timed.warnings, *notes))))
    return replace(timed, quality=examined.quality, evaluation=examined.evaluation)


def has_failed(examined: Result) -> bool:
    """Tell a run that went wrong from one that a runner cannot make, and can time all the same."""
    return examined.status not in ("ok", "unsupported")
