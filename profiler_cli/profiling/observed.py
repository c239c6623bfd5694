"""Count a model whose work depends on data, from one untimed run on this machine's CPU."""

from dataclasses import replace
from itertools import takewhile

from profiler_cli.attribution.onnxruntime_events import read_calls
from profiler_cli.devices.driver import Setup
from profiler_cli.devices.protocol import Schedule, Workload
from profiler_cli.errors import DeviceError, MprofError
from profiler_cli.evaluation.outputs import read_tensor
from profiler_cli.graph.dimensions import MOST_VALUES, Values
from profiler_cli.graph.dtypes import INDEX_TYPES
from profiler_cli.graph.model import Model
from profiler_cli.measure.lock import device_lock
from profiler_cli.measure.processes import Operator, Task, this_machine
from profiler_cli.measure.search import memory_limit
from profiler_cli.notices import Notify
from profiler_cli.record import Method, Result
from profiler_cli.scratch import scratch_folder
from profiler_cli.subjects import Subject
from profiler_cli.text_file import as_text


def with_observed_counts(
    timed: Result, subject: Subject, workload: Workload, notify: Notify
) -> tuple[Result, Model]:
    """Count a timed model with the shapes, branches and trips that its inputs led to.

    A model that draws random numbers differs from run to run, so one run serves all its results.
    """
    assert timed.method is not None
    if workload not in subject.observations:
        notify(f"Observing the shapes of {as_text(subject.file.path.name)}", None)
        try:
            model = _observe(subject, workload, timed.method, this_machine(notify))
            subject.observations[workload] = subject.observed(model)
        except MprofError as error:
            warning = f"The shapes could not be observed. {error}"
            return replace(timed, warnings=(*timed.warnings, warning)), subject.model
    observed = subject.observations[workload]
    counted = observed.result
    own = (warning for warning in timed.warnings if warning not in subject.result.warnings)
    warnings = (*counted.warnings, *own)
    result = replace(timed, model=counted.model, static=counted.static, warnings=warnings)
    return result, observed.model


def _observe(subject: Subject, workload: Workload, method: Method, host: Operator) -> Model:
    with device_lock(host.device.info, host.access.notify):
        if subject.model.format == "onnx":
            return _observe_onnx(subject.model, workload, method, host)
        from profiler_cli.graph.tflite.observe import observe_tflite

        inputs = [feed.path for feed in workload.feeds]
        return observe_tflite(subject.model, inputs, method.timeout_s)


def _observe_onnx(model: Model, workload: Workload, method: Method, host: Operator) -> Model:
    """onnxruntime's profile gives each node's output shapes, inside loops and branches too."""
    from profiler_cli.graph.onnx.model import read_as_run
    from profiler_cli.graph.onnx.trace import trace_of
    from profiler_cli.graph.onnx.types import TensorType, dtype_named
    from profiler_cli.rewrite.onnx_names import with_unique_names

    with scratch_folder() as scratch:
        path, graph = with_unique_names(model, scratch)
        task = Task(
            replace(workload, model=path, runtime="onnxruntime"),
            host.device.place("onnxruntime", Setup()),
        )
        schedule = Schedule(
            task.placement.default_threads,
            runs=1,
            warmup_runs=0,
            timeout_s=method.timeout_s,
            max_memory_bytes=memory_limit(host.device, None),
            profile=scratch,
            optimises=False,
        )
        (process,) = host.run_all(task, [schedule], lambda *_: None)
        if process.report.status != "ok":
            raise DeviceError(process.report.error)
        first_run = takewhile(lambda call: call.op, read_calls(scratch / "events.json"))
        calls = (
            (call.name, tuple(TensorType(dtype_named(t), shape) for t, shape in call.outputs))
            for call in first_run
        )
        return read_as_run(model, _small_integers(model, workload), trace_of(graph, calls))


def _small_integers(model: Model, workload: Workload) -> dict[int, Values]:
    """Return the inputs that may say how much of a buffer is in use, which no shape shows."""
    values = {}
    for position, (tensor, feed) in enumerate(zip(model.graph.inputs, workload.feeds, strict=True)):
        if tensor.dtype in INDEX_TYPES and tensor.size <= MOST_VALUES:
            with feed.path.open("rb") as file:
                values[position] = tuple(read_tensor(file, feed.dtype, feed.shape).ravel().tolist())
    return values
