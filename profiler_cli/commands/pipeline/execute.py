"""What `profile` and `evaluate` share: every model, on every device, at every setting."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.job import Job, OnProgress
from profiler_cli.commands.pipeline.load import load_models
from profiler_cli.commands.pipeline.plan import grid_of
from profiler_cli.commands.pipeline.request import Request, parse_connection
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.shared import Paths
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record, Result
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.measure.timing.run import MeasurementInterrupted

_Work = Callable[[Sequence[Job], Request, OnProgress], Generator[Result, None, None]]


def run_jobs(
    work: _Work,
    model: Paths,
    options: Mapping[str, Any],
    request: Request,
    checker: BudgetChecker,
    on_progress: Callable[[Progress], None] | None,
    on_result: Callable[[Result], None] | None,
) -> Record:
    """Open the models and the devices, and check each result's budgets as it comes."""
    reporter, results = Reporter(on_progress), []
    access = parse_connection(options, reporter.notify)
    variants = list(product(model_names(model), request.variants))
    devices = device_names(options.get("device", "cpu"))
    with waiting_at_most(access.wait_s), contextlib.ExitStack() as stack:
        models = stack.enter_context(load_models(variants, request.requests, reporter.notify))
        executors = stack.enter_context(open_executors(devices, access))
        run = work(grid_of(models, executors, request), request, reporter.advance)
        try:
            for result in stack.enter_context(contextlib.closing(run)):
                results.append(checker.judged(result))
                if on_result:
                    on_result(results[-1])
        except MeasurementInterrupted as interrupt:
            if on_result:
                on_result(_passing_nothing(checker.judged(interrupt.result)))
            raise
    return Record(results=tuple(results))


def _passing_nothing(result: Result) -> Result:
    """The part of a sustained run that is missing is its hottest."""
    doubt = "The run was interrupted."
    budgets = tuple(replace(each, passed=False, doubt=doubt) for each in result.budgets or ())
    return replace(result, budgets=budgets or None)
