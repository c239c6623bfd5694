"""The accuracy pass: score each job's model, on that job's device."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from profiler_cli.analysis.saturation import saturating_layers, saturation_warning
from profiler_cli.commands.pipeline.job import Job, jobs_for
from profiler_cli.commands.pipeline.load import open_sources
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.commands.pipeline.static_result import totals_warnings
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Evaluation, Method, Result
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import DatasetScenario
from profiler_cli.graph.ir.dimensions import TokenRequest
from profiler_cli.measure.accuracy.batching import InputAdapter
from profiler_cli.measure.accuracy.config import EvalConfig
from profiler_cli.measure.accuracy.datasets.base import Dataset, RandomDataset
from profiler_cli.measure.accuracy.io_matching import Port, counterparts, scaled_ports
from profiler_cli.measure.accuracy.output_kinds import holds_class_scores
from profiler_cli.measure.accuracy.outputs import RunError
from profiler_cli.measure.accuracy.saturation_probe import saturates
from profiler_cli.measure.accuracy.scoring import ModelUnderTest, Scores, score
from profiler_cli.measure.accuracy.stream import InferenceStream, RecordedStream, set_bytes
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.measure.timing.executor import Deployment, this_machine
from profiler_cli.measure.timing.sections import conclude_untimed, reported_source
from profiler_cli.report.labels import label

_Scenario = TypeVar("_Scenario", bound=DatasetScenario)
#: What has been scored already. Threads do not change a score, so they are no part of a key.
ScoreCache = dict[object, tuple[Scores, RunReport]]


@contextlib.contextmanager
def evaluator_for(
    eval_config: EvalConfig, jobs: Sequence[Job], request: Request, scores: ScoreCache | None
) -> Iterator["Evaluator"]:
    """Open the reference, and check that each model accepts the data's first item."""
    notify = jobs[0].executor.connection.notify
    with contextlib.ExitStack() as stack:
        reference, dataset = None, eval_config.dataset
        if eval_config.reference:
            (file,) = stack.enter_context(open_sources([eval_config.reference], notify))
            variant = replace(request.variants[0], to=None, quantize=None, runtime=None)
            # The reference keeps its own batch size.
            shapes = replace(request.shape_request, batch=None, data_shapes={})
            if shapes.tokens:  # it generates nothing, so only the window matters
                shapes = replace(shapes, tokens=TokenRequest(context=shapes.tokens.context))
            loaded = stack.enter_context(file.at(shapes, variant))
            (reference,) = jobs_for(loaded, this_machine(notify), RequestedBackend(), ())
            dataset = dataset or RandomDataset(loaded.model, request.method.seed, eval_config.limit)
        assert dataset
        known = {} if scores is None else scores
        kind = Evaluator
        if eval_config.text:
            from profiler_cli.commands.pipeline.text_pass import TextEvaluator

            kind = TextEvaluator
        folder = stack.enter_context(scratch_folder())
        evaluator = kind(eval_config, dataset, reference, request.method, known, folder)
        for job in {id(job.loaded): job for job in jobs}.values():
            evaluator.check(job)
        yield evaluator


@dataclass(frozen=True, slots=True)
class Evaluator:
    """Scores jobs on one command's data and reference, and caches the scores."""

    eval_config: EvalConfig
    dataset: Dataset
    reference: Job | None
    method: Method
    scores: ScoreCache
    #: Where the reference's outputs are kept, so that it runs once for all models.
    folder: Path

    def check(self, job: Job) -> None:
        """Raise InputError if the data does not suit a model."""
        for each in filter(None, (job, self.reference)):
            if each.loaded.model.format == "gguf":
                with about(each.loaded.file.name):
                    raise InputError("a GGUF file is scored on a text. Give --data FILE.txt.")
        for side, other in ((job, self.reference), (self.reference, job)):
            if side:
                with about(side.loaded.file.name), self._under_test(side, other) as model:
                    next(model.sets(self.dataset, self.eval_config.needs_labels), None)

    def score(self, job: Job, on_progress: OnProgress) -> Result:
        """Return a result that has quality and no time. A run's failure becomes its status."""
        result, device = job.unmeasured(self.method), job.executor.device
        if job.rejection:
            return replace(result, status="unsupported", error=str(job.rejection))
        if not device.runs_sets(job.backend):
            runner = job.backend.runner or f"The firmware of {device.info.name}"
            error = f"{runner} returns no whole outputs, so quality cannot be measured with it."
            return replace(result, status="unsupported", error=error)
        if job.loaded.model.has_random_ranges and self.eval_config.dataset is None:
            error = "Generated inputs set its ranges, so they cannot test it. Add --data."
            return replace(result, status="unsupported", error=error)
        asked = id(self.eval_config), self.dataset.fingerprint
        key = (*asked, *self._runs_as(job))
        try:
            if key not in self.scores:
                self.scores[key] = self._score(job, f"Scoring {label(result)}", on_progress)
        except RunError as error:
            return conclude_untimed(result, self.method, error.report)
        except DeviceError as error:
            return replace(result, status="failed", error=str(error))
        scored, report = self.scores[key]
        result = conclude_untimed(result, self.method, report)
        if result.status != "ok":
            return result
        warnings = tuple(dict.fromkeys((*result.warnings, *scored.warnings)))
        is_emulated = reported_source([report], device.info) == "emulated"
        quality, evaluation = dict(scored.quality), replace(scored.evaluation, emulated=is_emulated)
        return replace(result, warnings=warnings, quality=quality, evaluation=evaluation)

    def reference_inputs(self) -> Iterator[dict[str, Array]]:
        """Yield the reference's inputs for each inference, by the source's names for them."""
        assert self.reference
        with (
            about(self.reference.loaded.file.name),
            self._under_test(self.reference, None) as model,
        ):
            names = [adapter.port.names[0] for adapter in model.adapters]
            for arrays in model.sets(self.dataset, self.eval_config.needs_labels):
                yield dict(zip(names, arrays, strict=True))

    def untimed(self, job: Job, result: Result) -> Result:
        """Make a result of `evaluate`. Even one that failed says what it was to be scored on."""
        data = self.dataset
        found = result.evaluation or Evaluation(data.name, 0, data.available, ())
        # No score depends on a count of MACs.
        kept = (w for w in result.warnings if w not in totals_warnings(result.static))
        return replace(result, warnings=tuple(kept), method=None, evaluation=found)

    def _runs_as(self, job: Job) -> tuple[object, ...]:
        return *self._identity(job.loaded), job.executor.device.info.identity, job.backend

    def _identity(self, loaded: LoadedModel) -> tuple[object, ...]:
        converted = loaded.converted.path if loaded.converted else None
        info = loaded.result.model
        sizes = info.signature, info.inputs, loaded.loops.carries
        return loaded.file.name, converted, loaded.variant.quantize, loaded.runtime, *sizes

    def _score(self, job: Job, doing: str, on_progress: OnProgress) -> tuple[Scores, RunReport]:
        with contextlib.ExitStack() as stack, about(job.loaded.file.name):
            model = stack.enter_context(self._under_test(job, self.reference))
            other = None
            if self.reference:
                other = stack.enter_context(self._under_test(self.reference, job))
            try:
                report = partial(on_progress, doing)
                found = score(model, other, self.eval_config, self.dataset, report)
            except RunError as error:
                if other and error.report is other.stream.report:
                    raise DeviceError(f"The reference cannot be run. {error}") from error
                raise
            warnings = (*found.warnings, *_saturation_warnings(job))
            return found._replace(warnings=warnings), model.stream.report

    @contextlib.contextmanager
    def _under_test(self, job: Job, other: Job | None) -> Iterator[ModelUnderTest]:
        loaded, model = job.loaded, job.loaded.model
        inputs, outputs = scaled_ports(model)
        matches = _matching_inputs(inputs, scaled_ports(other.loaded.model)[0] if other else ())
        input_mappings = loaded.converted.input_mappings if loaded.converted else ()
        preprocessing, adapters = self.eval_config.preprocessing, []
        for port, axis, match in zip(inputs, model.resolution.batch_axes, matches, strict=True):
            mapping = next((each for each in input_mappings if each.name in port.names), None)
            port = port._replace(names=(*mapping.names, *port.names)) if mapping else port
            layout = mapping.layout if mapping else (0, 0)
            adapters.append(InputAdapter(port, loaded.batch, axis, preprocessing, match, layout))
        carries = loaded.loops.carries
        if carries and not job.runs_loops:
            states = listing(name for _, name in loaded.loops.carry_names)
            raise InputError(
                f"{job.executor.device.info.name} cannot feed a state back from item to item. Put "
                f"each item's state in the data ({states}), or score the model on cpu."
            )
        if carries and (loaded.batch > 1 or self.dataset.count < self.dataset.available):
            raise InputError(
                "it carries its state from item to item, so it needs every item in order. Leave "
                "--limit and --batch out, or put each item's state in the data."
            )
        carried = {carry.input for carry in carries}
        adapters = [adapter for n, adapter in enumerate(adapters) if n not in carried]
        with scratch_folder() as scratch:
            try:
                workload = make_workload(model, {}, 0, scratch, carries)
            except InputGenerationError as error:
                raise InputError(str(error)) from error
            deployment = Deployment(loaded.on_its_runtime(workload), job.backend)
            scenario = self._scenario(job, DatasetScenario)
            stream = InferenceStream(job.executor, deployment, scenario, set_bytes(model))
            if self.reference and self._runs_as(job) == self._runs_as(self.reference):
                scales = [match.scale for match in matches if match and match.scale]
                key = [id(self.eval_config), self.dataset.fingerprint, self.dataset.count, scales]
                stream = RecordedStream(stream, self.folder / digest(key))
            scores = [holds_class_scores(model, position) for position in range(len(outputs))]
            is_tflite = model.format == "tflite"
            fed_back = {carry.output for carry in carries}
            answers = [n for n in range(len(outputs)) if n not in fed_back] or [0]
            yield ModelUnderTest(
                adapters, outputs, scores, answers, loaded.batch, is_tflite, stream
            )

    def _scenario(self, job: Job, kind: type[_Scenario]) -> Callable[..., _Scenario]:
        """Make `--timeout` apply to one inference, since a process runs any number of them."""
        method, scenario = self.method, partial(kind, threads=job.threads)
        if job.executor.device.info.capabilities.is_bare_metal:
            return partial(scenario, timeout_s=method.timeout_s)
        if method.timeout_s:
            scenario = partial(scenario, idle_timeout_s=method.timeout_s)
        return partial(scenario, max_memory_bytes=method.max_memory_bytes)


def _saturation_warnings(job: Job) -> Iterator[str]:
    is_cpu = (job.loaded.runtime, job.backend.accelerator) == ("onnxruntime", "cpu")
    layers = saturating_layers(job.loaded.model) if is_cpu else []
    if layers and saturates(job.executor, job.backend):
        yield saturation_warning(layers, f"on {job.executor.device.info.name}, which has no VNNI")


def _matching_inputs(ports: Sequence[Port], others: Sequence[Port]) -> list[Port | None]:
    ours, theirs = ([port._replace(shape=None) for port in side] for side in (ports, others))
    order = counterparts(ours, theirs)
    return [others[position] for position in order] if order else [None] * len(ports)
