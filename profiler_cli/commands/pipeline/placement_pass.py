"""What `profile` does on a device that gives no times: run once, and see where each node ran."""

from dataclasses import replace
from functools import partial

from profiler_cli.commands.pipeline.job import Job
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Method, Result
from profiler_cli.devices.driver import no_times
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.scenarios import DatasetScenario
from profiler_cli.measure.accuracy.outputs import RunError, read_inputs
from profiler_cli.measure.accuracy.stream import InferenceStream, set_bytes
from profiler_cli.measure.timing.sections import conclude_untimed
from profiler_cli.report.labels import label


def place_job(
    job: Job, workload: ModelWithInputs, request: Request, on_progress: OnProgress
) -> Result:
    """Return a result that has the nodes' places and no time. A failure becomes its status."""
    method, info = _as_run(request.method), job.executor.device.info
    result = job.unmeasured(method)
    if request.searches_batch:
        return replace(result, status="unsupported", error=no_times(info, "--batch max"))
    on_progress(f"Running {label(result)}", 0.0)
    scenario = partial(
        DatasetScenario,
        threads=job.threads,
        timeout_s=method.timeout_s,
        max_memory_bytes=method.max_memory_bytes,
    )
    deployment = job.measurement(workload.as_one_call(), method).deployment
    stream = InferenceStream(job.executor, deployment, scenario, set_bytes(job.loaded.model))
    try:
        list(stream.outputs(iter([read_inputs(workload)]), lambda _: None))
    except RunError as error:
        return conclude_untimed(result, method, error.report)
    except DeviceError as error:
        return replace(result, status="failed", error=str(error))
    result = conclude_untimed(result, method, stream.report)
    notes = [no_times(info, "--per-op")] if request.method.per_op else []
    return replace(result, warnings=(*result.warnings, *notes))


def _as_run(method: Method) -> Method:
    """Leave out of the record the settings that only a timing has."""
    untimed = replace(method, runs=None, warmup=None, interval_ms=None, duration_s=None)
    return replace(untimed, processes=1, target_ci=None, per_op=False, energy=False)
