"""Fit one model: rewrite it, check the result, and write it where the user wants it."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from profiler_cli.errors import DeviceError, InputError
from profiler_cli.evaluation.outputs import RunError, generated_inputs, run_samples
from profiler_cli.fitting import advice
from profiler_cli.fitting.attempts import Attempt, Workshop
from profiler_cli.fitting.checks import Checked, check_on_host, compare_runs
from profiler_cli.fitting.course import Course, Split
from profiler_cli.fitting.descent import Descent
from profiler_cli.fitting.targets import Target
from profiler_cli.graph.model import TFLITE
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import this_machine
from profiler_cli.memory.order import Liveness, best_order
from profiler_cli.memory.planner import Rules, plan_graph
from profiler_cli.micro.interpreter import MicroRun, run_micro
from profiler_cli.notices import Notify
from profiler_cli.planning import require_layers, section_of
from profiler_cli.record import Fit, Needs, Result, SplitStage, Static, TileAxes
from profiler_cli.report.files import check_writable, refuse_report_name, write_atomically
from profiler_cli.rewrite.padding import fold_pads
from profiler_cli.rewrite.quantized_units import has_signed_cuts
from profiler_cli.rewrite.windows import windows_of
from profiler_cli.static import analyse
from profiler_cli.subjects import Subject, about
from profiler_cli.text_file import as_text

TIME_LIMIT_S = 120.0
_SAMPLES = 3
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
        _refuse_unsuited(subject, job)
    _check_output(subject, job.output)
    with tempfile.TemporaryDirectory(prefix="mprof-") as scratch:
        with about(subject.file.name):
            result, path = _Fitting(subject, job, Path(scratch)).run()
        if result.fit and result.fit.written:
            write_atomically(job.output, path.read_bytes())
    return result


class _Fitting:
    """One model on its way through the rewrites."""

    def __init__(self, subject: Subject, job: Job, folder: Path) -> None:
        self._result, self._source, self._job = subject.result, subject.model, job
        self._plan = plan_graph(self._source.graph, Rules(time_limit_s=1))
        self._samples = [generated_inputs(self._source, job.arrays, n) for n in range(_SAMPLES)]
        self._warnings = list(subject.result.warnings)
        self._micro = self._ask_micro()
        self._workshop = Workshop(self._source, folder, self._micro is not None, job.notify)

    def run(self) -> tuple[Result, Path]:
        job, target, workshop = self._job, self._job.target, self._workshop
        deadline = time.monotonic() + job.time_limit_s
        job.notify("Folding pads and ordering the operators", None)
        folded, pads = fold_pads(self._source.graph, workshop.contents)
        ordering_s = min(_MOST_ORDERING_S, job.time_limit_s / 4)
        graph = best_order(folded, Liveness(), time.monotonic() + ordering_s).graph
        best = workshop.make(graph, (), 0, deadline)
        course = cache(partial(Course, graph, workshop.contents))  # only a target needs one
        if target.ram_excess(best) > 0 and not target.lacks_flash(best):
            best = Descent(course(), workshop, target, deadline, job.notify).run(best)

        checks: list[Checked] = []
        if all(verdict.passed for verdict in target.verdicts(best)):
            best, checks = self._checked(best)
        elif time.monotonic() >= deadline:
            self._warnings.append("The search ran out of time. Raise --time-limit.")
        verdicts, static = target.verdicts(best), analyse(best.model)
        fits, before = all(verdict.passed for verdict in verdicts), self._result.static
        assert before
        fit = Fit(
            source=self._result.model.path,
            written=fits and all(each.check.passed for each in checks),
            before=_needs(self._original(), before),
            after=_needs(best, static),
            folded_pads=len(pads),
            reordered=graph is not folded,
            stages=tuple(_stage(course(), split) for split in best.splits),
            offline_plan=best.has_offline_plan,
            checks=tuple(each.check for each in checks),
        )
        if board := target.board:
            fit = replace(
                fit,
                board=board.name,
                reserved_ram_bytes=board.reserved_ram_bytes,
                reserved_flash_bytes=board.reserved_flash_bytes,
            )
        if not fits:
            weight_bytes = before.weight_bytes or 0
            fit = replace(
                fit,
                obstacle=advice.obstacle(course(), best, target, weight_bytes),
                alternatives=tuple(advice.alternatives(best, target, weight_bytes)),
            )
        result = replace(
            self._result,
            warnings=(*self._warnings, *self._cautions(best, checks)),
            model=replace(
                self._result.model, path=as_text(str(job.output)), file_bytes=best.file_bytes
            ),
            static=static,
            budgets=verdicts or None,
            memory=replace(section_of(best.plan, Rules(), None), tflm=best.micro),
            fit=fit,
        )
        return result, best.model.path

    def _original(self) -> Attempt:
        return Attempt(
            self._source.graph, self._source, self._plan, self._micro and self._micro.arena
        )

    def _ask_micro(self) -> MicroRun | None:
        if self._source.format != "tflite":
            return None
        found = run_micro(self._source, self._samples, self._job.notify)
        if found.complaint and self._job.target.board:
            raise DeviceError(f"{found.complaint} --ram can still limit the activations alone.")
        if found.complaint:
            self._warnings.append(f"{found.complaint} So its figures are left out.")
        return None if found.complaint else found

    def _checked(self, attempt: Attempt) -> tuple[Attempt, list[Checked]]:
        """Compare in each engine that runs the source. Running can add to TFLite Micro's arena."""
        job, checks = self._job, []
        if self._micro:
            found = run_micro(attempt.model, self._samples, job.notify)
            if found.complaint:
                raise DeviceError(f"The rewritten model does not run. {found.complaint}")
            attempt = replace(attempt, micro=found.arena)
            expected = self._micro.outputs
            checks.append(compare_runs("tflite-micro", expected, found.outputs, job.tolerance))
        job.notify("Comparing the outputs", None)
        operator = this_machine(job.notify)
        try:
            checks.append(
                check_on_host(self._source, attempt, self._samples, job.tolerance, operator)
            )
        except RunError as error:
            try:
                run_samples(self._source, self._samples[:1], operator)
            except RunError as own:
                if not checks:
                    raise InputError(
                        f"it does not run, so no rewrite can be checked: {own}"
                    ) from own
            else:
                raise DeviceError(f"The rewritten model does not run: {error}") from error
        return attempt, checks

    def _cautions(self, best: Attempt, checks: Sequence[Checked]) -> Iterator[str]:
        before, after = self._micro and self._micro.arena.arena_bytes, best.micro
        if checks and best.splits and before and after and (after.arena_bytes or 0) > before:
            yield "With so many operators, TFLite Micro needs more RAM in all than it did before."
        if checks and has_signed_cuts(best.draft):
            yield (
                "On x86-64, onnxruntime runs signed int8 tiles in floats, which is slower and "
                "rounds otherwise. Set session.qdqisint8allowed=1, as the check did."
            )
        if checks and best.fixes_shapes:
            yield "The new model takes only these input shapes, for which it was rewritten."
        if checks and not any(each.is_telling for each in checks) and not self._job.arrays:
            yield "Every input gave the same outputs, so the check shows little. Try --input."


def _refuse_unsuited(subject: Subject, job: Job) -> None:
    require_layers(subject.model)
    if job.target.board and subject.model.format != "tflite":
        raise InputError(
            "--device counts TFLite Micro's needs, so it takes a TFLite model. Run "
            '"mprof convert --to tflite --quantize int8" first, or use --ram.'
        )
    for node in subject.model.graph.walk() if job.tolerance is None else ():
        if node.op.lower().startswith(("bernoulli", "multinomial", "random")):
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


def _needs(attempt: Attempt, static: Static) -> Needs:
    macs = None if static.totals == "partial" else static.macs
    arena = attempt.plan.layout.plan.arena_bytes
    return Needs(arena, attempt.file_bytes, macs, len(static.layers), attempt.micro)


def _stage(course: Course, split: Split) -> SplitStage:
    (nodes, outputs), tiling = course.stage(split.begin, split.end), split.tiling
    tiles = [1] * len(outputs[-1].dims)
    tiles[tiling.band_axis] = tiling.bands
    tiles[tiling.strip_axis] = tiling.strips
    channel = 1 if nodes[0].domain != TFLITE and any(map(windows_of, nodes)) else len(tiles) - 1
    kinds: dict[int, TileAxes] = {0: "batch", channel: "channels"}
    by = kinds.get(tiling.strip_axis, "patches")
    overlaps = any(w.extent > w.stride for node in nodes[1:] for w in windows_of(node))
    keeps = tiling.keeps_overlap and overlaps and by == "patches"
    return SplitStage(nodes[0].name, nodes[-1].name, len(nodes), tuple(tiles), by, keeps)
