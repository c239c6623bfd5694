"""What `profile` and `evaluate` share: every model, on every device, at every setting."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from itertools import product

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.pipeline import request as arguments
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.job import Job, OnProgress
from profiler_cli.commands.pipeline.load import load_models
from profiler_cli.commands.pipeline.plan import grid_of
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Reporter
from profiler_cli.core.record import Record, Result
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.measure.timing.run import MeasurementInterrupted

_Work = Callable[[Sequence[Job], arguments.Request, OnProgress], Generator[Result, None, None]]


def run_grid(
    work: _Work,
    model: PathLike | Sequence[PathLike],
    device: PathLike | Sequence[PathLike],
    settings: arguments.Request,
    judge: BudgetChecker,
    access: ConnectionOptions,
    reporter: Reporter,
    on_result: Callable[[Result], None] | None,
) -> Record:
    """Open the models and the devices, and judge each result as it comes."""
    forms, results = list(product(model_names(model), settings.variants)), []
    with waiting_at_most(access.wait_s), contextlib.ExitStack() as stack:
        loaded_models = stack.enter_context(load_models(forms, settings.requests, reporter.notify))
        executors = stack.enter_context(open_executors(device_names(device), access))
        run = work(grid_of(loaded_models, executors, settings), settings, reporter.advance)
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
