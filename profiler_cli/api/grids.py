"""What `profile` and `evaluate` share: every model, on every device, at every setting."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from itertools import product

from profiler_cli import arguments
from profiler_cli.api.progress import Reporter
from profiler_cli.api.records import PathLike
from profiler_cli.devices.driver import Access
from profiler_cli.locks import waiting_at_most
from profiler_cli.measure.budgets import Judge
from profiler_cli.measure.run import MeasurementInterrupted
from profiler_cli.profiling.finding import open_operators
from profiler_cli.profiling.grid import grid_of
from profiler_cli.profiling.points import OnProgress, Point
from profiler_cli.record import Record, Result
from profiler_cli.subjects import open_subjects

_Work = Callable[[Sequence[Point], arguments.Settings, OnProgress], Generator[Result, None, None]]


def run_grid(
    work: _Work,
    model: PathLike | Sequence[PathLike],
    device: PathLike | Sequence[PathLike],
    settings: arguments.Settings,
    judge: Judge,
    access: Access,
    reporter: Reporter,
    on_result: Callable[[Result], None] | None,
) -> Record:
    """Open the models and the devices, and judge each result as it comes."""
    forms, results = list(product(arguments.model_names(model), settings.recipes)), []
    with waiting_at_most(access.wait_s), contextlib.ExitStack() as stack:
        subjects = stack.enter_context(open_subjects(forms, settings.requests, reporter.notify))
        operators = stack.enter_context(open_operators(arguments.device_names(device), access))
        run = work(grid_of(subjects, operators, settings), settings, reporter.advance)
        try:
            for result in stack.enter_context(contextlib.closing(run)):
                results.append(judge.judged(result))
                if on_result:
                    on_result(results[-1])
        except MeasurementInterrupted as interrupt:
            if on_result:
                on_result(_passing_nothing(judge.judged(interrupt.result)))
            raise
    return Record(results=tuple(results))


def _passing_nothing(result: Result) -> Result:
    """The part of a sustained run that is missing is its hottest."""
    doubt = "The run was interrupted."
    budgets = tuple(replace(each, passed=False, doubt=doubt) for each in result.budgets or ())
    return replace(result, budgets=budgets or None)
