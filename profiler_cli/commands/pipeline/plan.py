"""Time or score each model on each device at each setting."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from profiler_cli.commands.pipeline.accuracy_merge import has_failed, open_examiner, with_quality
from profiler_cli.commands.pipeline.job import (
    Job,
    OnProgress,
    measure_point,
    open_workload,
    place,
    with_caveats,
)
from profiler_cli.commands.pipeline.load import LoadedModel
from profiler_cli.commands.pipeline.max_batch import BatchSearcher
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.record import Result
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.inputs.workload import InputGenerationError
from profiler_cli.measure.timing.executor import DeviceExecutor

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, Memory


def grid_of(
    loaded_models: Sequence[LoadedModel], executors: Sequence[DeviceExecutor], settings: Request
) -> list[Job]:
    """Return every point once. A flag may suit only some, but one that suits none is a mistake."""
    distinct: dict[object, Job] = {}
    for each in product(loaded_models, executors, settings.backends):
        for point in place(*each, settings.threads):
            # With an accelerator named, the devices `cpu` and `gpu` come to the same.
            where = point.backend.part or id(point)
            distinct.setdefault(
                (id(point.loaded), where, point.backend, point.threads, str(point.refusal)),
                point,
            )
    points = list(distinct.values())
    if points[0].refusal and all(point.refusal for point in points):
        raise points[0].refusal
    if not any(point.refusal for point in points):
        _refuse_unused(settings, [point.backend for point in points])
    return points


def profile_all(
    points: Sequence[Job],
    settings: Request,
    on_progress: OnProgress,
    memory: "Memory | None" = None,
) -> Generator[Result, None, None]:
    """Yield each result as it is finished. All inputs are checked before any run."""
    loaded_models = {id(point.loaded): point.loaded for point in points}.values()
    with contextlib.ExitStack() as stack:
        workloads = {id(s): stack.enter_context(open_workload(s, settings)) for s in loaded_models}
        evaluators = _open_examiners(points, settings, memory, stack)
        said: set[str] = set()
        steps = 2 if settings.eval_config else 1
        for done, (point, evaluator) in enumerate(zip(points, evaluators, strict=True)):
            first, report = (
                partial(_report, on_progress, steps * done + step, steps * len(points))
                for step in (0, steps - 1)
            )
            work = partial(
                _profile, settings, workloads[id(point.loaded)], evaluator, first, report
            )
            for result in _on_one_unit(point, settings, work):
                yield with_caveats(result, point.executor, said)


def evaluate_all(
    points: Sequence[Job], settings: Request, on_progress: OnProgress
) -> Generator[Result, None, None]:
    """Yield each point's quality, and time nothing."""
    with contextlib.ExitStack() as stack:
        evaluators = _open_examiners(points, settings, None, stack)
        for done, (point, evaluator) in enumerate(zip(points, evaluators, strict=True)):
            assert evaluator
            report = partial(_report, on_progress, done, len(points))
            (result,) = _on_one_unit(point, settings, partial(_score, evaluator, report))
            yield evaluator.untimed(point, result)


def _open_examiners(
    points: Sequence[Job],
    settings: Request,
    memory: "Memory | None",
    stack: contextlib.ExitStack,
) -> "list[Evaluator | None]":
    """Return each point's examiner. A reference is read at the same sizes as the model."""
    if len(settings.requests) == 1:
        return [stack.enter_context(open_examiner(points, settings, memory))] * len(points)
    evaluators = {}
    for request in settings.requests:
        if own := [point for point in points if point.loaded.request is request]:
            opened = open_examiner(own, replace(settings, requests=(request,)), memory)
            evaluators[id(request)] = stack.enter_context(opened)
    return [evaluators[id(point.loaded.request)] for point in points]


def _profile(
    settings: Request,
    workload: ModelWithInputs | InputGenerationError,
    evaluator: "Evaluator | None",
    on_scoring: OnProgress,
    on_timing: OnProgress,
    point: Job,
) -> list[Result]:
    """Scoring comes first, so that an item at fault costs no timing."""
    examined = evaluator.examine(point, on_scoring) if evaluator else None
    if examined and has_failed(examined):
        return [examined]
    if settings.searches and not point.refusal and isinstance(workload, ModelWithInputs):
        results = BatchSearcher(point, settings, on_timing).run()
    else:
        results = [measure_point(point, workload, settings.method, on_timing)]
    return [with_quality(result, examined) for result in results]


def _score(evaluator: "Evaluator", on_progress: OnProgress, point: Job) -> list[Result]:
    return [evaluator.examine(point, on_progress)]


def _on_one_unit(
    point: Job, settings: Request, work: Callable[[Job], list[Result]]
) -> list[Result]:
    if point.refusal:
        return work(point)
    try:
        return point.executor.hold(lambda executor: work(point.on(executor)))
    except DeviceError as error:
        return [replace(point.unmeasured(settings.method), status="failed", error=str(error))]


def _refuse_unused(settings: Request, backends: Sequence[ResolvedBackend]) -> None:
    wanted, used = settings.backends[0].tuning, [backend.tuning for backend in backends]
    if settings.method.require_accelerator and all(p.accelerator == "cpu" for p in backends):
        raise InputError("--require-accelerator needs an --accelerator other than cpu.")
    if wanted.options and not any(each.options for each in used):
        others = listing(each.title for each in RUNTIMES.values() if each.has_cpu_options)
        raise InputError(f"--provider-option is for this machine's accelerators, and for {others}.")
    if not wanted.transfer and all(each.transfer for each in used):
        raise InputError("--no-transfer is for a GPU. Add --device gpu, or leave it out.")
    if wanted.delegate and not any(each.delegate for each in used):
        raise InputError("--delegate needs delegate among the --accelerator's names.")


def _report(on_progress: OnProgress, done: int, total: int, doing: str, share: float) -> None:
    on_progress(doing, (done + share) / total)
