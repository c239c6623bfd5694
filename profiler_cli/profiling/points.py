"""Time one model on one device at one setting."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from profiler_cli.arguments import Settings
from profiler_cli.devices.driver import (
    AbsentError,
    Adapter,
    Placement,
    Setup,
    UnsuitedError,
    placement_on,
)
from profiler_cli.devices.local.driver import part_for
from profiler_cli.devices.protocol import Workload
from profiler_cli.evaluation.ports import inputs_of, moved
from profiler_cli.graph.model import TFLITE, Model
from profiler_cli.measure.caveats import generated_data
from profiler_cli.measure.energy import with_energy
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import Operator, Task
from profiler_cli.measure.run import measure
from profiler_cli.measure.workload import UnfeedableError, make_workload
from profiler_cli.profiling.operators import with_operators
from profiler_cli.record import Method, Result, Target
from profiler_cli.report.labels import label
from profiler_cli.scratch import scratch_folder
from profiler_cli.subjects import Subject, about, environment
from profiler_cli.text_file import as_text

#: Told what is being done, and what share of all the work is behind.
OnProgress = Callable[[str, float], None]


@dataclass(frozen=True, slots=True)
class Point:
    """One model on one device at one setting."""

    subject: Subject
    operator: Operator
    setup: Setup
    placement: Placement
    threads: int
    refusal: UnsuitedError | None

    def on(self, operator: Operator) -> "Point":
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


def _with_own_inputs(method: Method, subject: Subject) -> Method:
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
    subject: Subject, operator: Operator, setup: Setup, threads: Sequence[int]
) -> list[Point]:
    """Return a point for each thread count, or for the default one."""
    device, refusal = operator.device, None
    try:
        placement = placement_on(device, subject.runtime, setup)
        subject.check_runner(placement.runner)
    except UnsuitedError as error:
        default = device.info.default_threads or 1
        is_own = device.info.kind == "local" and not setup.names_accelerator
        asked = device.info.name.partition(":")[0] if is_own else setup.accelerator
        placement, refusal = Placement(setup.runner, asked, None, default), error
        if isinstance(error, AbsentError) and device.info.name == "cpu":
            placement = replace(placement, part=part_for(asked))
    counts = threads or [placement.default_threads]
    return [Point(subject, operator, setup, placement, count, refusal) for count in counts]


@contextlib.contextmanager
def open_workload(subject: Subject, settings: Settings) -> Iterator[Workload | UnfeedableError]:
    """Make a model's inputs, which last until the block ends."""
    with scratch_folder() as scratch:
        made: Workload | UnfeedableError
        try:
            with about(subject.result.model.path):
                seed = settings.method.seed
                made = make_workload(subject.model, _arrays(subject, settings), seed, scratch)
                source = None if subject.converted else subject.result.model.path
                made = replace(made, runtime=subject.runtime, source=source)
        except UnfeedableError as error:
            made = error
        yield made


def _arrays(subject: Subject, settings: Settings) -> Mapping[str, Array]:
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


def with_caveats(result: Result, operator: Operator, said: set[str]) -> Result:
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
    point: Point,
    workload: Workload | UnfeedableError,
    method: Method,
    on_progress: OnProgress,
    is_trial: bool = False,
) -> Result:
    """Time a point. A failure becomes its status. Of a trial, only time and memory are wanted."""
    result = point.unmeasured(method)
    if point.refusal or isinstance(workload, UnfeedableError):
        return replace(result, status="unsupported", error=str(point.refusal or workload))
    report = partial(on_progress, f"Timing {label(result)}")
    task = Task(workload, point.placement)
    result = measure(result, point.operator, task, report)
    if result.status == "failed" and point.placement.accelerator == "gpu":
        result = _with_advice_on_shapes(result, point.subject.model)
    if is_trial:
        return result
    result, model = counted_as_timed(result, point, workload)
    if result.latency and method.energy:
        result = with_energy(result, point.operator, task)
    if result.latency and method.per_op and not point.operator.device.times_layers:
        on_progress(f"Timing the operators of {label(result)}", 1.0)
        result = with_operators(result, model, point.operator, task)
    return result


def counted_as_timed(result: Result, point: Point, workload: Workload) -> tuple[Result, Model]:
    """Where data decides the work, return the result and the model with the work that was timed."""
    subject = point.subject
    if result.latency is None or not any(node.gap for node in subject.model.graph.walk()):
        return result, subject.model
    from profiler_cli.profiling.observed import with_observed_counts

    return with_observed_counts(result, subject, workload, point.operator.access.notify)


def _with_advice_on_shapes(result: Result, model: Model) -> Result:
    if (TFLITE, "SHAPE") not in {node.key for node in model.graph.nodes}:
        return result
    advice = (
        "LiteRT's GPU accelerator needs fixed shapes, and this graph computes some. Store them "
        'with "mprof fit MODEL -o fixed.tflite", and time that file.'
    )
    return replace(result, error=f"{advice} {result.error}")
