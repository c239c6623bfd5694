"""A `Job`, which is one model on one device at one setting, and the passes that time it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.analysis.caveats import generated_data
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about, runs_loops
from profiler_cli.commands.pipeline.per_op_pass import with_operators, with_phase_operators
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.commands.pipeline.static_result import environment
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Method, Result, Target
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.driver import (
    Adapter,
    MissingBackendError,
    RequestedBackend,
    ResolvedBackend,
    UnsupportedOptionError,
    require_times,
    resolve_backend,
)
from profiler_cli.devices.local.driver import local_name_for
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.graph.decoders.ports import token_input
from profiler_cli.graph.ir.model import TFLITE, Model
from profiler_cli.measure.accuracy.io_matching import input_ports, moved
from profiler_cli.measure.inputs.prompt import make_generation_workload
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.measure.timing.audio import waveform_output
from profiler_cli.measure.timing.energy import with_energy
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.group import MeasurementInterrupted, measure
from profiler_cli.measure.timing.run import Measurement, Timing
from profiler_cli.report.labels import label

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, ScoreCache


@dataclass(frozen=True, slots=True)
class Job:
    """One model on one device at one setting."""

    loaded: LoadedModel
    executor: DeviceExecutor
    requested: RequestedBackend
    backend: ResolvedBackend
    threads: int
    #: Why the device cannot run this job, if it cannot.
    rejection: UnsupportedOptionError | None

    def on(self, executor: DeviceExecutor) -> "Job":
        """Return this job, bound to the physical unit that the executor has locked."""
        if executor is self.executor:
            return self
        return jobs_for(self.loaded, executor, self.requested, [self.threads])[0]

    def measurement(self, workload: ModelWithInputs, method: Method) -> Measurement:
        """Return what the passes over this job share."""
        workload = workload if self.runs_loops else replace(workload, carries=())
        return Measurement(self.executor, Deployment(workload, self.backend), method, self.threads)

    @property
    def runs_loops(self) -> bool:
        """Whether the job's runner can feed outputs back."""
        return runs_loops(self.executor.device.info, self.backend.runner)

    @property
    def is_timed(self) -> bool:
        """Whether the job's device gives times."""
        return self.executor.device.info.capabilities.is_timed

    def timing(self, workload: ModelWithInputs, method: Method) -> Timing:
        """Return the job's timing, with no process yet."""
        require_times(self.executor.device.info, "this command")
        return Timing(self.unmeasured(method), self.measurement(workload, method))

    def unmeasured(self, method: Method) -> Result:
        """Return the job's result as it is before anything has run."""
        loaded, info, backend = self.loaded, self.executor.device.info, self.backend
        adapter = backend.adapter or Adapter()
        target = Target(
            device=backend.part or info.name,
            runtime=loaded.runtime,
            accelerator=backend.accelerator,
            threads=self.threads,
            batch=loaded.batch,
            processor=info.processor,
            os=info.os,
            runner=backend.runner,
            cores=backend.cores,
            device_model=info.model,
            serial=info.serial,
            abi=info.abi,
            os_build=info.os_build,
            host=info.host,
            timed=self.is_timed,
            adapter=adapter.name,
            driver=adapter.driver,
            options=dict(backend.options.key_values),
            delegate=backend.options.delegate and as_text(backend.options.delegate),
        )
        method = _with_used_inputs(method, loaded)
        if (decoder := loaded.decoder) and decoder.config.audio_s and not method.audio_ms:
            method = replace(method, audio_ms=1000.0 * decoder.config.audio_s)
        model = loaded.result.model if self.runs_loops else replace(loaded.result.model, carry={})
        result = replace(loaded.result, model=model, target=target, method=method)
        return replace(result, environment=environment())


def _with_used_inputs(method: Method, loaded: LoadedModel) -> Method:
    """Keep only the `--input` data that this model takes. Some may be for other models."""
    unmatched, given = loaded.unmatched, loaded.model.resolution.given
    hashes = {
        name: sha256
        for name, sha256 in method.input_hashes.items()
        if f"--input {name}".strip() not in unmatched
    }
    # An .npz file is listed under no input's name.
    files = {k: v for k, v in method.input_files.items() if k in hashes or (hashes and not k)}
    inputs = enumerate(loaded.model.graph.inputs)
    given |= {carry.input for carry in loaded.loops.carries}
    generated = tuple(t.name for position, t in inputs if position not in given and t.nbytes != 0)
    if decoder := loaded.decoder:
        taken = decoder.encoder.graph.inputs if decoder.encoder else [token_input(loaded.model)]
        generated = tuple(tensor.name for tensor in taken if tensor and tensor.name not in hashes)
    return replace(method, input_files=files, input_hashes=hashes, generated_inputs=generated)


def jobs_for(
    loaded: LoadedModel,
    executor: DeviceExecutor,
    requested: RequestedBackend,
    threads: Sequence[int],
) -> list[Job]:
    """Return a job for each thread count, or for the default one."""
    device, rejection = executor.device, None
    try:
        backend = resolve_backend(device, loaded.runtime, requested)
        loaded.check_backend(device.info, backend.runner)
    except UnsupportedOptionError as error:
        default = device.info.default_threads or 1
        is_implied = device.info.capabilities.is_host and not requested.names_accelerator
        asked = device.info.name.partition(":")[0] if is_implied else requested.accelerator
        backend, rejection = ResolvedBackend(requested.runner, asked, None, default), error
        if isinstance(error, MissingBackendError) and device.info.name == "cpu":
            backend = replace(backend, part=local_name_for(asked))
    counts = threads or [backend.default_threads]
    return [Job(loaded, executor, requested, backend, count, rejection) for count in counts]


@contextlib.contextmanager
def open_workload(
    loaded: LoadedModel, request: Request
) -> Iterator[ModelWithInputs | InputGenerationError]:
    """Make a model's inputs, which last until the block ends."""
    with scratch_folder() as scratch:
        workload: ModelWithInputs | InputGenerationError
        try:
            with about(loaded.result.model.path):
                workload = _make_workload(loaded, request, scratch)
        except InputGenerationError as error:
            workload = error
        yield workload


def _make_workload(loaded: LoadedModel, request: Request, folder: Path) -> ModelWithInputs:
    model, method = loaded.model, request.method
    if loaded.decoder:
        for flag, is_set in (
            ("--interval", method.interval_ms),
            ("--sample-rate", method.sample_rate),
        ):
            if is_set:
                raise InputError(f"it generates, so {flag} does not apply. Leave that out.")
        workload = make_generation_workload(
            model, loaded.decoder, request.arrays, method.seed, folder
        )
    else:
        arrays = _arrays(loaded, request)
        workload = make_workload(model, arrays, method.seed, folder, loaded.loops.carries)
    if method.sample_rate:
        position = waveform_output(loaded.result.model)
        if any(node.gap for node in model.graph.walk()):  # so data may decide the length
            workload = replace(workload, counted_output=position)
    return loaded.on_its_runtime(workload)


def _arrays(loaded: LoadedModel, request: Request) -> Mapping[str, Array]:
    """Give a converted model the user's data, which is in the source's layout and type."""
    if loaded.converted is None:
        return request.arrays
    arrays, ports = {}, {port.names[-1]: port for port in input_ports(loaded.model)}
    names = {position: name for name, position in loaded.model.resolution.positions.items()}
    for name, array in request.arrays.items():
        if mapping := loaded.converted.find_input(name):
            array = moved(array, mapping.layout)
            if mapping.is_scaled:
                array = ports[mapping.name].stored(array)
            arrays[names[list(ports).index(mapping.name)]] = array
    return arrays


def require_memory(job: Job) -> None:
    """Raise InputError if a decoder's weights and cache alone are more than the device has free."""
    cost, device = job.loaded.result.decoder, job.executor.device
    if (
        cost is None
        or cost.memory_bytes is None
        or job.rejection
        or job.backend.accelerator != "cpu"
    ):
        return
    free = device.free_memory_bytes()
    if free is not None and cost.memory_bytes > free:
        sizes = map(format_bytes, (cost.weight_bytes or 0, cost.cache_bytes or 0, free))
        weights, cache, free_text = sizes
        advice = (
            "Lower --context or --depth." if (cost.weight_bytes or 0) < free else "Quantize it."
        )
        raise InputError(
            f"its weights take {weights} and its cache for {cost.context:,} tokens {cache}, and "
            f"{device.info.name} has {free_text} of memory free. {advice}",
            model=job.loaded.result.model.path,
        )


def with_caveats(result: Result, executor: DeviceExecutor, reported: set[str]) -> Result:
    """Add a timing's caveats as warnings. A device's caveat is reported only once."""
    caveats, device_caveat = [], executor.device.info.caveat
    if result.latency is None:
        return result
    if generated_data(result):
        caveats.append(
            "The time may depend on the data, which is generated. Give real data with --input."
        )
    if device_caveat and device_caveat not in reported:
        reported.add(device_caveat)
        caveats.append(device_caveat)
    return replace(result, warnings=(*result.warnings, *caveats))


def measure_job(
    job: Job,
    workload: ModelWithInputs | InputGenerationError,
    method: Method,
    on_progress: OnProgress,
    is_trial: bool = False,
) -> Result:
    """Time a job. A failure becomes its status. A trial skips the passes after the timing."""
    if job.rejection or isinstance(workload, InputGenerationError):
        error = str(job.rejection or workload)
        return replace(job.unmeasured(method), status="unsupported", error=error)
    return measure_jobs([(job, workload)], method, on_progress, is_trial)[0]


def measure_jobs(
    jobs: Sequence[tuple[Job, ModelWithInputs]],
    method: Method,
    on_progress: OnProgress,
    is_trial: bool = False,
) -> list[Result]:
    """Time some jobs of one device together."""
    timings = [job.timing(workload, method) for job, workload in jobs]
    names = listing((label(timing.unmeasured) for timing in timings), 2, joint="; ")
    results = measure(timings, partial(on_progress, f"Timing {names}"))
    try:
        for n, ((job, _), timing) in enumerate(zip(jobs, timings, strict=True)):
            if results[n].status == "failed" and job.backend.accelerator == "gpu":
                results[n] = _with_advice_on_shapes(results[n], job.loaded.model)
            if not is_trial:
                results[n] = with_later_passes(results[n], job, timing.measurement, on_progress)
    except KeyboardInterrupt as interrupt:
        if len(jobs) == 1:
            raise
        raise MeasurementInterrupted(results) from interrupt
    return results


def with_later_passes(
    result: Result, job: Job, measurement: Measurement, on_progress: OnProgress
) -> Result:
    """Add to a timed result its observed counts, its energy and its operators' times."""
    method = measurement.method
    result, model = _with_timed_counts(result, job, measurement.deployment.workload, method)
    if result.latency and result.latency.source == "measured" and method.energy:
        result = with_energy(result, measurement)
    times_layers = job.executor.device.info.capabilities.times_layers
    if result.latency and method.per_op and not times_layers:
        on_progress(f"Timing the operators of {label(result)}", 1.0)
        result = with_operators(result, model, measurement)
        if job.loaded.decoder:
            result = with_phase_operators(result, job.loaded, measurement)
    return result


def _with_timed_counts(
    result: Result, job: Job, workload: ModelWithInputs, method: Method
) -> tuple[Result, Model]:
    """Return the result and the model, recounted from a real run if the work depends on data."""
    loaded = job.loaded
    has_gaps = any(node.gap for node in loaded.model.graph.walk())
    if result.latency is None or loaded.decoder or not has_gaps:
        return result, loaded.model
    from profiler_cli.commands.pipeline.observed_shapes import with_observed_counts

    one_call = workload.as_one_call()
    return with_observed_counts(result, loaded, one_call, method, job.executor.connection.notify)


def _with_advice_on_shapes(result: Result, model: Model) -> Result:
    if (TFLITE, "SHAPE") not in {node.key for node in model.graph.nodes}:
        return result
    advice = (
        "LiteRT's GPU accelerator needs fixed shapes, and this graph computes some. Store them "
        'with "mprof fit MODEL -o fixed.tflite", and time that file.'
    )
    return replace(result, error=f"{advice} {result.error}")


def with_text_rule(request: Request, models: Sequence[LoadedModel]) -> Request:
    """Score a text by llama.cpp's rule if one of the models must be, so that all compare."""
    config = request.eval_config
    if config and config.text and not config.rule and any(m.model.format == "gguf" for m in models):
        return replace(request, eval_config=replace(config, rule=LLAMA_CPP))
    return request


def open_evaluator(
    jobs: Sequence[Job], request: Request, scores: "ScoreCache | None" = None
) -> AbstractContextManager["Evaluator | None"]:
    """Open an evaluator if the request asks for quality. Otherwise no scoring code is loaded."""
    if request.eval_config is None:
        return nullcontext()
    from profiler_cli.commands.pipeline.accuracy_pass import evaluator_for

    return evaluator_for(request.eval_config, jobs, request, scores)


def with_quality(timed: Result, scored: Result | None) -> Result:
    """Add the scores to a timed result, or a warning that says why there are none."""
    if scored is None or timed.status != "ok":
        return timed
    if has_failed(scored):
        return scored
    notes = scored.warnings if scored.status == "ok" else (scored.error or "",)
    timed = replace(timed, warnings=tuple(dict.fromkeys((*timed.warnings, *notes))))
    return replace(timed, quality=scored.quality, evaluation=scored.evaluation)


def has_failed(scored: Result) -> bool:
    """Return whether scoring failed. A runner that cannot score may still time the model."""
    return scored.status not in ("ok", "unsupported")
