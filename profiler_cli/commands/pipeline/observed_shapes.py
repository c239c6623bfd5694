"""Count a model whose work depends on data, from one untimed run on this machine's CPU."""

from contextlib import closing
from dataclasses import replace
from itertools import takewhile

from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import DeviceError, MprofError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Method, Result
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import as_text
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.scenarios import ProfileScenario
from profiler_cli.graph.ir.dimensions import MAX_VALUES, Values
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.accuracy.outputs import read_tensor
from profiler_cli.measure.per_op.onnxruntime_events import read_calls
from profiler_cli.measure.timing.batch_search import memory_limit
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor, this_machine


def with_observed_counts(
    timed: Result, loaded: LoadedModel, workload: ModelWithInputs, method: Method, notify: Notify
) -> tuple[Result, Model]:
    """Count a timed model with the shapes, branches and loop counts that its inputs led to.

    A model that draws random numbers differs from run to run, so one run serves all its results.
    """
    if workload not in loaded.observations:
        notify(f"Observing the shapes of {as_text(loaded.file.path.name)}", None)
        try:
            model = _observe(loaded, workload, method, this_machine(notify))
            loaded.observations[workload] = loaded.observed(model)
        except MprofError as error:
            warning = f"The shapes could not be observed. {error}"
            return replace(timed, warnings=(*timed.warnings, warning)), loaded.model
    observed = loaded.observations[workload]
    counted = observed.result
    from_run = (warning for warning in timed.warnings if warning not in loaded.result.warnings)
    warnings = (*counted.warnings, *from_run)
    result = replace(timed, model=counted.model, static=counted.static, warnings=warnings)
    return result, observed.model


def _observe(
    loaded: LoadedModel, workload: ModelWithInputs, method: Method, host: DeviceExecutor
) -> Model:
    with host.lock():
        if loaded.model.format == "onnx":
            return _observe_onnx(loaded.model, workload, method, host)
        from profiler_cli.graph.formats.tflite.model import observe_tflite

        inputs = [source.path for source in workload.input_files]
        return observe_tflite(loaded.model, inputs, method.timeout_s)


def _observe_onnx(
    model: Model, workload: ModelWithInputs, method: Method, host: DeviceExecutor
) -> Model:
    """Read each node's output shapes from onnxruntime's profile, with its optimisations off.

    Exposing the tensors as outputs would not reach inside a loop or a branch.
    """
    from profiler_cli.graph.formats.onnx.model import read_as_run
    from profiler_cli.graph.formats.onnx.protos import TensorType, build_trace, dtype_named
    from profiler_cli.graph.rewrite.onnx_copy import with_unique_names

    with scratch_folder() as scratch:
        path, graph = with_unique_names(model, scratch)
        deployment = Deployment(
            replace(workload, model=path, runtime="onnxruntime"),
            host.device.place("onnxruntime", RequestedBackend()),
        )
        scenario = ProfileScenario(
            threads=deployment.backend.default_threads,
            runs=1,
            warmup_runs=0,
            timeout_s=method.timeout_s,
            max_memory_bytes=memory_limit(host.device, None),
            folder=scratch,
            optimise=False,
        )
        report = host.run(deployment, scenario)
        if report.status != "ok":
            raise DeviceError(report.error)
        with closing(read_calls(scratch / "events.json")) as every_call:
            calls = (
                (call.name, tuple(TensorType(dtype_named(t), shape) for t, shape in call.outputs))
                for call in takewhile(lambda call: call.op, every_call)
            )
            return read_as_run(model, _small_integers(model, workload), build_trace(graph, calls))


def _small_integers(model: Model, workload: ModelWithInputs) -> dict[int, Values]:
    """Return the inputs that may say how much of a buffer is in use, which no shape shows."""
    values = {}
    pairs = zip(model.graph.inputs, workload.input_files, strict=True)
    for position, (tensor, source) in enumerate(pairs):
        if tensor.dtype in INDEX_TYPES and tensor.size <= MAX_VALUES:
            with source.path.open("rb") as file:
                array = read_tensor(file, source.dtype, source.shape)
            values[position] = tuple(array.ravel().tolist())
    return values
