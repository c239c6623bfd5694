"""Fit one model: rewrite it, check the result, and write it where the user wants it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from profiler_cli.errors import DeviceError, InputError
from profiler_cli.fitting.attempts import Attempt, Workshop, compiled
from profiler_cli.fitting.checks import Checked, Checker
from profiler_cli.fitting.course import Course
from profiler_cli.fitting.descent import Descent
from profiler_cli.fitting.outcome import Outcome, cautions, result_of
from profiler_cli.fitting.targets import Target
from profiler_cli.graph.families import is_random
from profiler_cli.graph.model import Model
from profiler_cli.measure.generated import Array
from profiler_cli.memory.order import Liveness, best_order
from profiler_cli.memory.planner import Rules, plan_graph
from profiler_cli.notices import Notify
from profiler_cli.planning import require_set_sizes
from profiler_cli.record import Result
from profiler_cli.report.files import check_writable, refuse_report_name, write_atomically
from profiler_cli.rewrite.padding import fold_pads
from profiler_cli.scratch import scratch_folder
from profiler_cli.subjects import Subject, about

TIME_LIMIT_S = 120.0
_MOST_FILE_BYTES = 2**31 - 2**26
_MOST_ORDERING_S = 5.0


@dataclass(frozen=True, slots=True)
class Job:
    """What `fit` is asked for."""

    output: Path
    target: Target
    time_limit_s: float
    tolerance: float | None
    arrays: Mapping[str, Array]
    notify: Notify


def fit_subject(subject: Subject, job: Job) -> Result:
    """Write the job's output, unless nothing fits or the check fails."""
    with about(subject.file.name):
        job = replace(job, target=job.target.for_format(subject.model.format))
        _refuse_unsuited(subject, job)
    _check_output(subject, job.output)
    with scratch_folder() as scratch:
        with about(subject.file.name):
            outcome = _rewrite(subject.model, job, scratch)
            result = result_of(outcome, subject.result, job.target, job.output)
        if result.fit and result.fit.written:
            write_atomically(job.output, outcome.best.model.path.read_bytes())
    return result


def _rewrite(source: Model, job: Job, folder: Path) -> Outcome:
    target, plan = job.target, plan_graph(source.graph, Rules(time_limit_s=1))
    checker, warnings = Checker(source, job.arrays, job.tolerance, job.notify), []
    if complaint := checker.micro_complaint:
        if target.needs_micro:
            raise DeviceError(f"{complaint} --activations can still limit the activations alone.")
        if target.runtime == "tflm":
            warnings.append(f"{complaint} So its figures are left out.")
    elif checker.is_source_rewritten and target.runtime == "tflm":
        warnings.append(
            "TFLite Micro cannot run the original file correctly as it is stored. The figures "
            '"before" are for a copy that it can run.'
        )
    original = compiled(Attempt(source.graph, source, plan, checker.micro_arena), target.kernels)
    has_micro = original.micro is not None
    workshop = Workshop(source, folder, has_micro, target.kernels, target.ram_excess, job.notify)

    deadline = time.monotonic() + job.time_limit_s
    job.notify("Folding pads and ordering the operators", None)
    folded, pads = fold_pads(source.graph, workshop.contents)
    ordering_s = min(_MOST_ORDERING_S, job.time_limit_s / 4)
    graph = best_order(folded, Liveness(), time.monotonic() + ordering_s).graph
    best = workshop.make(graph, (), 0, deadline)
    course = cache(partial(Course, graph, workshop.contents))  # only a target needs one
    if target.ram_excess(best) > 0 and not target.lacks_flash(best):
        best = Descent(course(), workshop, target, deadline, job.notify).run(best)

    checks: list[Checked] = []
    if all(verdict.passed for verdict in target.verdicts(best)):
        best, checks = checker.check(best, target.needs_micro)
        warnings += (*cautions(original, best), *(c.warning for c in checks if c.warning))
        if not any(each.is_telling for each in checks) and not job.arrays:
            if best.splits:
                raise InputError(
                    "every generated input gives the same outputs, so its tiles cannot be checked. "
                    "Give real data with --input."
                )
            warnings.append(
                "Every input gave the same outputs, so the check shows little. Try --input."
            )
    elif time.monotonic() >= deadline:
        warnings.append("The search ran out of time. Raise --time-limit.")
    engines = [each.check for each in checks]
    return Outcome(original, best, course, len(pads), graph is not folded, engines, warnings)


def _refuse_unsuited(subject: Subject, job: Job) -> None:
    # A TFLite file carries its plan, which holds for one size.
    if job.target.activation_bytes or subject.model.format == "tflite":
        require_set_sizes(subject)
    for node in subject.model.graph.walk() if job.tolerance is None else ():
        if is_random(node.op):
            raise InputError(
                f'its node "{node.name}" ({node.op}) is random, so no rewrite can be checked. '
                "Make the noise an input, or set --tolerance."
            )
    if (subject.result.model.file_bytes or 0) > _MOST_FILE_BYTES:
        raise InputError('it is too large for one file, which holds 2 GB. Try "mprof memory".')


def _check_output(subject: Subject, output: Path) -> None:
    named, model = output.suffix.lower().removeprefix("."), subject.model
    refuse_report_name(output)
    if named in ("onnx", "tflite") and named != model.format:
        raise InputError(
            f'fit keeps the format. Name a .{model.format} file, or run "mprof convert".'
        )
    check_writable(output, subject.file.source.files)
