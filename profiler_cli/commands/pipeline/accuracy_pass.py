"""Score the model of each point, on that point's device."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from profiler_cli.commands.pipeline.job import Job, OnProgress, place
from profiler_cli.commands.pipeline.load import LoadedModel, about, open_files, totals_warnings
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.record import Evaluation, Method, Result
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import (
    DatasetScenario,
)
from profiler_cli.measure.accuracy.batching import InputAdapter
from profiler_cli.measure.accuracy.config import EvalConfig
from profiler_cli.measure.accuracy.datasets.base import Dataset, RandomDataset
from profiler_cli.measure.accuracy.io_matching import Port, counterparts, scaled_ports
from profiler_cli.measure.accuracy.outputs import RunError
from profiler_cli.measure.accuracy.scoring import InferenceStream, ModelUnderTest, Scores, score
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.measure.timing.executor import SessionKey, this_machine
from profiler_cli.measure.timing.run import concluded_untimed
from profiler_cli.report.labels import label

#: What has been scored already. Threads do not change a score, so they are no part of a key.
Memory = dict[object, tuple[Scores, RunReport]]


@contextlib.contextmanager
def examiner_for(
    exam: EvalConfig, points: Sequence[Job], settings: Request, memory: Memory | None
) -> Iterator["Evaluator"]:
    """Open the reference, and see that each model takes the data's first item."""
    notify = points[0].operator.access.notify
    with contextlib.ExitStack() as stack:
        reference, dataset = None, exam.dataset
        if exam.reference:
            (file,) = stack.enter_context(open_files([exam.reference], notify))
            recipe = replace(settings.recipes[0], to=None, quantize=None, engine=None)
            request = replace(settings.request, batch=None, data_shapes={})  # it keeps its batch
            subject = stack.enter_context(file.at(request, recipe))
            (reference,) = place(subject, this_machine(notify), RequestedBackend(), ())
            dataset = dataset or RandomDataset(subject.model, settings.method.seed, exam.limit)
        assert dataset
        known = {} if memory is None else memory
        examiner = Evaluator(exam, dataset, reference, settings.method, known)
        for point in {id(point.subject): point for point in points}.values():
            examiner.check(point)
        yield examiner


@dataclass(frozen=True, slots=True)
class Evaluator:
    """One command's data, reference and scores."""

    exam: EvalConfig
    dataset: Dataset
    reference: Job | None
    method: Method
    memory: Memory

    def check(self, point: Job) -> None:
        """Raise InputError if the data does not suit a model."""
        for own, other in ((point, self.reference), (self.reference, point)):
            if own:
                with about(own.subject.file.name), self._candidate(own, other) as candidate:
                    next(candidate.sets(self.dataset, self.exam.needs_labels), None)

    def examine(self, point: Job, on_progress: OnProgress) -> Result:
        """Return a result that has quality and no time. A run's failure becomes its status."""
        result, device = point.unmeasured(self.method), point.operator.device
        if point.refusal:
            return replace(result, status="unsupported", error=str(point.refusal))
        if not device.runs_sets(point.placement):
            runner = point.placement.runner or f"The firmware of {device.info.name}"
            error = f"{runner} returns no whole outputs, so quality cannot be measured with it."
            return replace(result, status="unsupported", error=error)
        if point.subject.model.has_random_ranges and self.exam.dataset is None:
            error = "Generated inputs set its ranges, so they cannot test it. Add --data."
            return replace(result, status="unsupported", error=error)
        asked = id(self.exam), self.dataset.fingerprint
        key = (*asked, *_identity(point.subject), device.info.identity, point.placement)
        try:
            if key not in self.memory:
                self.memory[key] = self._score(point, f"Scoring {label(result)}", on_progress)
        except RunError as error:
            return concluded_untimed(result, error.report)
        except DeviceError as error:
            return replace(result, status="failed", error=str(error))
        scored, report = self.memory[key]
        result = concluded_untimed(result, report)
        if result.status != "ok":
            return result
        warnings = tuple(dict.fromkeys((*result.warnings, *scored.warnings)))
        quality = dict(scored.quality)
        return replace(result, warnings=warnings, quality=quality, evaluation=scored.evaluation)

    def untimed(self, point: Job, result: Result) -> Result:
        """Make a result of `evaluate`. Even one that failed says what it was to be scored on."""
        data = self.dataset
        found = result.evaluation or Evaluation(data.name, 0, data.available, ())
        # No score depends on a count of MACs.
        kept = (w for w in result.warnings if w not in totals_warnings(result.static))
        return replace(result, warnings=tuple(kept), method=None, evaluation=found)

    def _score(self, point: Job, doing: str, on_progress: OnProgress) -> tuple[Scores, RunReport]:
        with contextlib.ExitStack() as stack, about(point.subject.file.name):
            model = stack.enter_context(self._candidate(point, self.reference))
            other = None
            if self.reference:
                other = stack.enter_context(self._candidate(self.reference, point))
            try:
                found = score(model, other, self.exam, self.dataset, partial(on_progress, doing))
            except RunError as error:
                if other and error.report is other.stream.report:
                    raise DeviceError(f"The reference cannot be run. {error}") from error
                raise
            return found, model.stream.report

    @contextlib.contextmanager
    def _candidate(self, point: Job, other: Job | None) -> Iterator[ModelUnderTest]:
        subject, model = point.subject, point.subject.model
        inputs, outputs = scaled_ports(model)
        twins = _twins(inputs, scaled_ports(other.subject.model)[0] if other else ())
        inlets = []
        for port, axis, twin in zip(inputs, model.resolution.batch_axes, twins, strict=True):
            links = subject.converted.links if subject.converted else ()
            link = next((each for each in links if each.name in port.names), None)
            port = port._replace(names=(*link.names, *port.names)) if link else port
            layout = link.layout if link else (0, 0)
            inlets.append(InputAdapter(port, subject.batch, axis, self.exam.rules, twin, layout))
        with scratch_folder() as scratch:
            try:
                workload = make_workload(model, {}, 0, scratch)
            except InputGenerationError as error:
                raise InputError(str(error)) from error
            source = None if subject.converted else subject.result.model.path
            task = SessionKey(
                replace(workload, runtime=subject.runtime, source=source), point.placement
            )
            size = sum(t.nbytes or 1 << 16 for t in (*model.graph.inputs, *model.graph.outputs))
            stream = InferenceStream(point.operator, task, self._scenario(point), size)
            yield ModelUnderTest(inlets, outputs, subject.batch, model.format == "tflite", stream)

    def _scenario(self, point: Job) -> Callable[..., DatasetScenario]:
        """Make `--timeout` apply to one inference, since a process runs any number of them."""
        method, scenario = self.method, partial(DatasetScenario, threads=point.threads)
        if point.operator.device.info.capabilities.is_bare_metal:
            return partial(scenario, timeout_s=method.timeout_s)
        if method.timeout_s:
            scenario = partial(scenario, idle_timeout_s=method.timeout_s)
        return partial(scenario, max_memory_bytes=method.max_memory_bytes)


def _identity(subject: LoadedModel) -> tuple[object, ...]:
    made = subject.converted.path if subject.converted else None
    info = subject.result.model
    return subject.file.name, made, subject.runtime, info.signature, info.inputs


def _twins(ports: Sequence[Port], others: Sequence[Port]) -> list[Port | None]:
    own, theirs = ([port._replace(shape=None) for port in side] for side in (ports, others))
    order = counterparts(own, theirs)
    return [others[position] for position in order] if order else [None] * len(ports)
