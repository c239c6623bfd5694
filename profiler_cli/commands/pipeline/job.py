"""Time one model on one device at one setting."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from profiler_cli.analysis.caveats import generated_data
from profiler_cli.commands.pipeline.load import LoadedModel, about, environment
from profiler_cli.commands.pipeline.per_op_pass import with_operators
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.record import Method, Result, Target
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import as_text
from profiler_cli.devices.driver import (
    Adapter,
    MissingBackendError,
    RequestedBackend,
    ResolvedBackend,
    UnsupportedOptionError,
    placement_on,
)
from profiler_cli.devices.local.driver import part_for
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.graph.ir.model import TFLITE, Model
from profiler_cli.measure.accuracy.io_matching import inputs_of, moved
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.measure.timing.energy import with_energy
from profiler_cli.measure.timing.executor import DeviceExecutor, SessionKey
from profiler_cli.measure.timing.run import measure
from profiler_cli.report.labels import label

#: Told what is being done, and what share of all the work is behind.
OnProgress = Callable[[str, float], None]


@dataclass(frozen=True, slots=True)
class Job:
    """One model on one device at one setting."""

    subject: LoadedModel
    operator: DeviceExecutor
    setup: RequestedBackend
    placement: ResolvedBackend
    threads: int
    refusal: UnsupportedOptionError | None

    def on(self, operator: DeviceExecutor) -> "Job":
        """Return it on the unit that its operator holds."""
        if operator is self.operator:
            return self
        return place(self.subject, operator, self.setup, [self.threads])[0]

    def unmeasured(self, method: Method) -> Result:
        """Return its result before anything has run."""
        subject, info, placement = self.subject, self.operator.device.info, self.placement
        adapter = placement.adapter or Adapter()
        target = Target(
            device=placement.part or info.name,
            runtime=subject.runtime,
            accelerator=placement.accelerator,
            threads=self.threads,
            batch=subject.batch,
            processor=info.processor,
            os=info.os,
            runner=placement.runner,
            cores=placement.cores,
            device_model=info.model,
            serial=info.serial,
            abi=info.abi,
            os_build=info.os_build,
            host=info.host,
            adapter=adapter.name,
            driver=adapter.driver,
            options=dict(placement.tuning.options),
            delegate=placement.tuning.delegate and as_text(placement.tuning.delegate),
        )
        method = _with_own_inputs(method, subject)
        return replace(subject.result, target=target, method=method, environment=environment())


def _with_own_inputs(method: Method, subject: LoadedModel) -> Method:
    """Say which data this model takes. That of a command may be for several models."""
    unmatched, given = subject.unmatched, subject.model.resolution.given
    hashes = {
        name: sha256
        for name, sha256 in method.input_hashes.items()
        if f"--input {name}".strip() not in unmatched
    }
    # An .npz file is listed under no input's name.
    files = {k: v for k, v in method.input_files.items() if k in hashes or (hashes and not k)}
    inputs = enumerate(subject.model.graph.inputs)
    generated = tuple(t.name for place, t in inputs if place not in given and t.nbytes != 0)
    return replace(method, input_files=files, input_hashes=hashes, generated_inputs=generated)


def place(
    subject: LoadedModel, operator: DeviceExecutor, setup: RequestedBackend, threads: Sequence[int]
) -> list[Job]:
    """Return a point for each thread count, or for the default one."""
    device, refusal = operator.device, None
    try:
        placement = placement_on(device, subject.runtime, setup)
        subject.check_runner(placement.runner)
    except UnsupportedOptionError as error:
        default = device.info.default_threads or 1
        is_own = device.info.capabilities.is_host and not setup.names_accelerator
        asked = device.info.name.partition(":")[0] if is_own else setup.accelerator
        placement, refusal = ResolvedBackend(setup.runner, asked, None, default), error
        if isinstance(error, MissingBackendError) and device.info.name == "cpu":
            placement = replace(placement, part=part_for(asked))
    counts = threads or [placement.default_threads]
    return [Job(subject, operator, setup, placement, count, refusal) for count in counts]


@contextlib.contextmanager
def open_workload(
    subject: LoadedModel, settings: Request
) -> Iterator[ModelWithInputs | InputGenerationError]:
    """Make a model's inputs, which last until the block ends."""
    with scratch_folder() as scratch:
        made: ModelWithInputs | InputGenerationError
        try:
            with about(subject.result.model.path):
                seed = settings.method.seed
                made = make_workload(subject.model, _arrays(subject, settings), seed, scratch)
                source = None if subject.converted else subject.result.model.path
                made = replace(made, runtime=subject.runtime, source=source)
        except InputGenerationError as error:
            made = error
        yield made


def _arrays(subject: LoadedModel, settings: Request) -> Mapping[str, Array]:
    """Give a converted model the user's data, which is in the source's layout and type."""
    if subject.converted is None:
        return settings.arrays
    arrays, own = {}, {port.names[-1]: port for port in inputs_of(subject.model)}
    names = {position: name for name, position in subject.model.resolution.positions.items()}
    for name, array in settings.arrays.items():
        if link := subject.converted.link(name):
            array = moved(array, link.layout)
            position = list(own).index(link.name)
            arrays[names[position]] = own[link.name].stored(array) if link.is_scaled else array
    return arrays


def with_caveats(result: Result, operator: DeviceExecutor, said: set[str]) -> Result:
    """Add what a reader of a timing should know. A device's own caveat is said once."""
    caveats, of_device = [], operator.device.info.caveat
    if result.latency is None:
        return result
    if generated_data(result):
        caveats.append(
            "The time may depend on the data, which is generated. Give real data with --input."
        )
    if of_device and of_device not in said:
        said.add(of_device)
        caveats.append(of_device)
    return replace(result, warnings=(*result.warnings, *caveats))


def measure_point(
    point: Job,
    workload: ModelWithInputs | InputGenerationError,
    method: Method,
    on_progress: OnProgress,
    is_trial: bool = False,
) -> Result:
    """Time a point. A failure becomes its status. Of a trial, only time and memory are wanted."""
    result = point.unmeasured(method)
    if point.refusal or isinstance(workload, InputGenerationError):
        return replace(result, status="unsupported", error=str(point.refusal or workload))
    report = partial(on_progress, f"Timing {label(result)}")
    task = SessionKey(workload, point.placement)
    result = measure(result, point.operator, task, report)
    if result.status == "failed" and point.placement.accelerator == "gpu":
        result = _with_advice_on_shapes(result, point.subject.model)
    if is_trial:
        return result
    result, model = counted_as_timed(result, point, workload)
    if result.latency and method.energy:
        result = with_energy(result, point.operator, task)
    if (
        result.latency
        and method.per_op
        and not point.operator.device.info.capabilities.times_layers
    ):
        on_progress(f"Timing the operators of {label(result)}", 1.0)
        result = with_operators(result, model, point.operator, task)
    return result


def counted_as_timed(result: Result, point: Job, workload: ModelWithInputs) -> tuple[Result, Model]:
    """Where data decides the work, return the result and the model with the work that was timed."""
    subject = point.subject
    if result.latency is None or not any(node.gap for node in subject.model.graph.walk()):
        return result, subject.model
    from profiler_cli.commands.pipeline.observed_shapes import with_observed_counts

    return with_observed_counts(result, subject, workload, point.operator.access.notify)


def _with_advice_on_shapes(result: Result, model: Model) -> Result:
    if (TFLITE, "SHAPE") not in {node.key for node in model.graph.nodes}:
        return result
    advice = (
        "LiteRT's GPU accelerator needs fixed shapes, and this graph computes some. Store them "
        'with "mprof fit MODEL -o fixed.tflite", and time that file.'
    )
    return replace(result, error=f"{advice} {result.error}")
