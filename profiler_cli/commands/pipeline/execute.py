"""Time or score every model, on every device, at every setting."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.job import (
    Job,
    has_failed,
    jobs_for,
    measure_job,
    measure_jobs,
    open_evaluator,
    open_workload,
    require_memory,
    with_caveats,
    with_quality,
    with_text_rule,
)
from profiler_cli.commands.pipeline.load import load_models
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.commands.pipeline.max_batch import BatchSearcher
from profiler_cli.commands.pipeline.request import Request, labelled, parse_connection
from profiler_cli.commands.pipeline.turn_groups import plan_turns
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.shared import Paths
from profiler_cli.core.progress import OnProgress, Progress, Reporter, progress_of_part
from profiler_cli.core.record import Record, Result
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.validation import device_names, is_all_boards, model_names
from profiler_cli.devices.driver import ResolvedBackend, require_times
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.inputs.workload import InputGenerationError
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.group import MeasurementInterrupted
from profiler_cli.measure.timing.warnings import NOISY, with_noise_warning

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, ScoreCache

#: Yields each result as it is finished, with the position of its job.
_Results = Generator[tuple[int, Result], None, None]
_Work = Callable[[Sequence[Job], Request, OnProgress], _Results]
_Workload = ModelWithInputs | InputGenerationError
_MAX_NOISE_WARNINGS = 2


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
    if not any(job.is_timed for job in jobs) and (flag := _timing_flag(request)):
        require_times(jobs[0].executor.device.info, flag)
    return jobs


def profile_all(
    jobs: Sequence[Job],
    request: Request,
    on_progress: OnProgress,
    scores: "ScoreCache | None" = None,
) -> _Results:
    """Time every job. All inputs are checked before any run."""
    models = {id(job.loaded): job.loaded for job in jobs}.values()
    for job in jobs:
        with contextlib.suppress(DeviceError):  # the timing waits for a device that is away
            require_memory(job)
    with contextlib.ExitStack() as stack:
        opened = {id(each): stack.enter_context(open_workload(each, request)) for each in models}
        evaluators = _open_evaluators(jobs, request, scores, stack)
        workloads = [opened[id(job.loaded)] for job in jobs]
        groups, warnings = plan_turns(jobs, workloads, request)
        reported: set[str] = set()
        for done, group in enumerate(groups):
            tasks = [_Task(workloads[n], evaluators[n]) for n in group]
            report = progress_of_part(on_progress, done, len(groups))
            work = partial(_profile, tasks, request, report)
            found = _on_locked_device([jobs[n] for n in group], request, work)
            for position, results in zip(group, found, strict=True):
                for result in results:
                    if result.latency and position in warnings:
                        result = replace(result, warnings=(*result.warnings, warnings[position]))
                    if len(jobs) > _MAX_NOISE_WARNINGS:  # with one wording, a report has it once
                        result = with_noise_warning(result, NOISY)
                    yield position, with_caveats(result, jobs[position].executor, reported)


def evaluate_all(jobs: Sequence[Job], request: Request, on_progress: OnProgress) -> _Results:
    """Score every job, and time nothing."""
    with contextlib.ExitStack() as stack:
        evaluators = _open_evaluators(jobs, request, None, stack)
        for done, (job, evaluator) in enumerate(zip(jobs, evaluators, strict=True)):
            assert evaluator
            report = progress_of_part(on_progress, done, len(jobs))
            ((result,),) = _on_locked_device([job], request, partial(_score, evaluator, report))
            yield done, evaluator.untimed(job, result)


@dataclass(frozen=True, slots=True)
class _Task:
    """What a job is timed and scored on."""

    workload: _Workload
    evaluator: "Evaluator | None"


def _open_evaluators(
    jobs: Sequence[Job],
    request: Request,
    scores: "ScoreCache | None",
    stack: contextlib.ExitStack,
) -> "list[Evaluator | None]":
    """Return each job's evaluator. A reference is read at the same sizes as the model."""
    if len(request.shape_requests) == 1:
        return [stack.enter_context(open_evaluator(jobs, request, scores))] * len(jobs)
    evaluators, scores = {}, {} if scores is None else scores
    for shapes in request.shape_requests:
        if matching := [job for job in jobs if job.loaded.request is shapes]:
            opened = open_evaluator(matching, replace(request, shape_requests=(shapes,)), scores)
            evaluators[id(shapes)] = stack.enter_context(opened)
    return [evaluators[id(job.loaded.request)] for job in jobs]


def _profile(
    tasks: Sequence[_Task], request: Request, on_progress: OnProgress, jobs: Sequence[Job]
) -> list[list[Result]]:
    """Score some jobs and then time them, so that bad data is found before the slow part."""
    scores: list[Result | None] = []
    sound: list[int] = []
    on_timing = progress_of_part(on_progress, 1, 2) if request.eval_config else on_progress
    try:
        for task, job in zip(tasks, jobs, strict=True):
            on_scoring = progress_of_part(on_progress, len(scores), 2 * len(tasks))
            scores.append(task.evaluator.score(job, on_scoring) if task.evaluator else None)
        sound = [n for n, scored in enumerate(scores) if not (scored and has_failed(scored))]
        timed = _time([(jobs[n], tasks[n].workload) for n in sound], request, on_timing)
    except KeyboardInterrupt as interrupt:
        so_far = interrupt.results if isinstance(interrupt, MeasurementInterrupted) else ()
        kept = {n: with_quality(r, scores[n]) for n, r in zip(sound, so_far, strict=False) if r}
        for n, (task, scored) in enumerate(zip(tasks, scores, strict=False)):
            if scored and task.evaluator and len(tasks) > 1:
                kept.setdefault(n, task.evaluator.untimed(jobs[n], scored))
        if not kept:
            raise
        raise MeasurementInterrupted([kept[n] for n in sorted(kept)]) from interrupt
    found = [[scored] if scored else [] for scored in scores]
    for n, results in zip(sound, timed, strict=True):
        found[n] = [with_quality(result, scores[n]) for result in results]
    return found


def _time(
    jobs: Sequence[tuple[Job, _Workload]], request: Request, on_progress: OnProgress
) -> list[list[Result]]:
    if len(jobs) > 1:
        ready = cast(Sequence[tuple[Job, ModelWithInputs]], jobs)
        return [[result] for result in measure_jobs(ready, request.method, on_progress)]
    return [_time_alone(job, workload, request, on_progress) for job, workload in jobs]


def _time_alone(
    job: Job, workload: _Workload, request: Request, on_progress: OnProgress
) -> list[Result]:
    if not job.rejection and isinstance(workload, ModelWithInputs):
        if not job.is_timed:
            from profiler_cli.commands.pipeline.placement_pass import place_job

            return [place_job(job, workload, request, on_progress)]
        if request.searches_batch:
            return BatchSearcher(job, request, on_progress).run()
    return [measure_job(job, workload, request.method, on_progress)]


def _score(
    evaluator: "Evaluator", on_progress: OnProgress, jobs: Sequence[Job]
) -> list[list[Result]]:
    return [[evaluator.score(job, on_progress)] for job in jobs]


def _on_locked_device(
    jobs: Sequence[Job], request: Request, work: Callable[[Sequence[Job]], list[list[Result]]]
) -> list[list[Result]]:
    """Return the results of each of some jobs, which share a device."""
    if jobs[0].rejection:
        return work(jobs)
    try:
        return jobs[0].executor.hold(lambda executor: work([job.on(executor) for job in jobs]))
    except DeviceError as error:
        unmeasured = (job.unmeasured(request.method) for job in jobs)
        return [[replace(result, status="failed", error=str(error))] for result in unmeasured]


def _timing_flag(request: Request) -> str | None:
    """Return a flag that asks for more than a plain timing, if there is one."""
    method = request.method
    flags = {
        "--batch max": request.searches_batch,
        "--per-op": method.per_op,
        "--duration": method.duration_s,
        "--interval": method.interval_ms,
        "--target-ci": method.target_ci,
    }
    return next((flag for flag, value in flags.items() if value), None)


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
    devices = device_names(options.get("device", "cpu"), connection.emulate and work is profile_all)
    boards = None
    if any(map(is_all_boards, devices)):
        from profiler_cli.commands.pipeline.emulated_boards import EmulatedBoards

        boards = EmulatedBoards.find()
        devices = boards.expand(devices)
    with waiting_at_most(connection.wait_s), contextlib.ExitStack() as stack:
        models = stack.enter_context(load_models(variants, request.shape_requests, reporter.notify))
        executors = stack.enter_context(open_executors(devices, connection))
        request = with_text_rule(request, models)
        run = work(plan_jobs(models, executors, request), request, reporter.advance)
        try:
            for position, result in stack.enter_context(contextlib.closing(run)):
                result = boards.as_candidate(result) if boards else result
                results.append((position, checker.with_verdicts(labelled(result, options))))
                if on_result:
                    on_result(results[-1][1])
        except MeasurementInterrupted as interrupt:
            for result in filter(None, interrupt.results):
                if on_result:
                    on_result(
                        _with_failed_budgets(checker.with_verdicts(labelled(result, options)))
                    )
            raise
    return Record(results=tuple(result for _, result in sorted(results, key=itemgetter(0))))


def _with_failed_budgets(result: Result) -> Result:
    """Fail every budget of an interrupted run. If it was sustained, its hottest part is missing."""
    caveat = "The run was interrupted."
    budgets = tuple(replace(each, passed=False, doubt=caveat) for each in result.budgets or ())
    return replace(result, budgets=budgets or None)
