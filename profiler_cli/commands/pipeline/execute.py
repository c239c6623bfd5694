"""Time or score every model, on every device, at every setting."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.job import (
    Job,
    has_failed,
    jobs_for,
    measure_job,
    open_evaluator,
    open_workload,
    with_caveats,
    with_quality,
)
from profiler_cli.commands.pipeline.load import LoadedModel, load_models
from profiler_cli.commands.pipeline.max_batch import BatchSearcher
from profiler_cli.commands.pipeline.request import Request, parse_connection
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.shared import Paths
from profiler_cli.core.progress import OnProgress, Progress, Reporter
from profiler_cli.core.record import Record, Result
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.inputs.workload import InputGenerationError
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.run import MeasurementInterrupted

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, ScoreCache

_Work = Callable[[Sequence[Job], Request, OnProgress], Generator[Result, None, None]]


def plan_jobs(
    models: Sequence[LoadedModel], executors: Sequence[DeviceExecutor], request: Request
) -> list[Job]:
    """Return every job once. A flag may suit only some, but one that suits none is an error."""
    distinct: dict[object, Job] = {}
    for each in product(models, executors, request.backends):
        for job in jobs_for(*each, request.threads):
            # With an accelerator named, the devices `cpu` and `gpu` are the same device.
            where = job.backend.part or id(job)
            key = id(job.loaded), where, job.backend, job.threads, str(job.rejection)
            distinct.setdefault(key, job)
    jobs = list(distinct.values())
    if jobs[0].rejection and all(job.rejection for job in jobs):
        raise jobs[0].rejection
    if not any(job.rejection for job in jobs):
        _reject_unused(request, [job.backend for job in jobs])
    return jobs


def profile_all(
    jobs: Sequence[Job],
    request: Request,
    on_progress: OnProgress,
    scores: "ScoreCache | None" = None,
) -> Generator[Result, None, None]:
    """Yield each result as it is finished. All inputs are checked before any run."""
    models = {id(job.loaded): job.loaded for job in jobs}.values()
    with contextlib.ExitStack() as stack:
        workloads = {id(s): stack.enter_context(open_workload(s, request)) for s in models}
        evaluators = _open_evaluators(jobs, request, scores, stack)
        reported: set[str] = set()
        steps = 2 if request.eval_config else 1
        for done, (job, evaluator) in enumerate(zip(jobs, evaluators, strict=True)):
            first, report = (
                partial(_report, on_progress, steps * done + step, steps * len(jobs))
                for step in (0, steps - 1)
            )
            work = partial(_profile, request, workloads[id(job.loaded)], evaluator, first, report)
            for result in _on_locked_device(job, request, work):
                yield with_caveats(result, job.executor, reported)


def evaluate_all(
    jobs: Sequence[Job], request: Request, on_progress: OnProgress
) -> Generator[Result, None, None]:
    """Yield each job's quality, and time nothing."""
    with contextlib.ExitStack() as stack:
        evaluators = _open_evaluators(jobs, request, None, stack)
        for done, (job, evaluator) in enumerate(zip(jobs, evaluators, strict=True)):
            assert evaluator
            report = partial(_report, on_progress, done, len(jobs))
            (result,) = _on_locked_device(job, request, partial(_score, evaluator, report))
            yield evaluator.untimed(job, result)


def _open_evaluators(
    jobs: Sequence[Job],
    request: Request,
    scores: "ScoreCache | None",
    stack: contextlib.ExitStack,
) -> "list[Evaluator | None]":
    """Return each job's evaluator. A reference is read at the same sizes as the model."""
    if len(request.shape_requests) == 1:
        return [stack.enter_context(open_evaluator(jobs, request, scores))] * len(jobs)
    evaluators = {}
    for shapes in request.shape_requests:
        if matching := [job for job in jobs if job.loaded.request is shapes]:
            opened = open_evaluator(matching, replace(request, shape_requests=(shapes,)), scores)
            evaluators[id(shapes)] = stack.enter_context(opened)
    return [evaluators[id(job.loaded.request)] for job in jobs]


def _profile(
    request: Request,
    workload: ModelWithInputs | InputGenerationError,
    evaluator: "Evaluator | None",
    on_scoring: OnProgress,
    on_timing: OnProgress,
    job: Job,
) -> list[Result]:
    """Score a job and then time it, so that bad data is found before the slow part."""
    scored = evaluator.score(job, on_scoring) if evaluator else None
    if scored and has_failed(scored):
        return [scored]
    if request.searches_batch and not job.rejection and isinstance(workload, ModelWithInputs):
        results = BatchSearcher(job, request, on_timing).run()
    else:
        results = [measure_job(job, workload, request.method, on_timing)]
    return [with_quality(result, scored) for result in results]


def _score(evaluator: "Evaluator", on_progress: OnProgress, job: Job) -> list[Result]:
    return [evaluator.score(job, on_progress)]


def _on_locked_device(
    job: Job, request: Request, work: Callable[[Job], list[Result]]
) -> list[Result]:
    if job.rejection:
        return work(job)
    try:
        return job.executor.hold(lambda executor: work(job.on(executor)))
    except DeviceError as error:
        return [replace(job.unmeasured(request.method), status="failed", error=str(error))]


def _reject_unused(request: Request, backends: Sequence[ResolvedBackend]) -> None:
    wanted, used = request.backends[0].options, [backend.options for backend in backends]
    if request.method.require_accelerator and all(p.accelerator == "cpu" for p in backends):
        raise InputError("--require-accelerator needs an --accelerator other than cpu.")
    if wanted.key_values and not any(each.key_values for each in used):
        others = listing(each.title for each in RUNTIMES.values() if each.has_cpu_options)
        raise InputError(f"--provider-option is for this machine's accelerators, and for {others}.")
    if not wanted.transfer and all(each.transfer for each in used):
        raise InputError("--no-transfer is for a GPU. Add --device gpu, or leave it out.")
    if wanted.delegate and not any(each.delegate for each in used):
        raise InputError("--delegate has no effect unless --accelerator includes delegate.")


def _report(on_progress: OnProgress, done: int, total: int, doing: str, fraction: float) -> None:
    on_progress(doing, (done + fraction) / total)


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
    connection = parse_connection(options, reporter.notify)
    variants = list(product(model_names(model), request.variants))
    devices = device_names(options.get("device", "cpu"))
    with waiting_at_most(connection.wait_s), contextlib.ExitStack() as stack:
        models = stack.enter_context(load_models(variants, request.shape_requests, reporter.notify))
        executors = stack.enter_context(open_executors(devices, connection))
        run = work(plan_jobs(models, executors, request), request, reporter.advance)
        try:
            for result in stack.enter_context(contextlib.closing(run)):
                results.append(checker.with_verdicts(result))
                if on_result:
                    on_result(results[-1])
        except MeasurementInterrupted as interrupt:
            if on_result:
                on_result(_with_failed_budgets(checker.with_verdicts(interrupt.result)))
            raise
    return Record(results=tuple(results))


def _with_failed_budgets(result: Result) -> Result:
    """Fail every budget of an interrupted sustained run, whose hottest part is missing."""
    caveat = "The run was interrupted."
    budgets = tuple(replace(each, passed=False, doubt=caveat) for each in result.budgets or ())
    return replace(result, budgets=budgets or None)
