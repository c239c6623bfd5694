"""`--per-op`: one more process, with the runtime's profiler on."""

from dataclasses import replace
from pathlib import Path

from profiler_cli.core.errors import MprofError
from profiler_cli.core.record import Latency, OperatorPass, Result, Static
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.scenarios import ProfileScenario
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.per_op.onnxruntime_events import check_events
from profiler_cli.measure.per_op.profile import NoProfileError, read_profile, tabulate
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.run import Measurement

_TIMED_MS, _WARMUP_MS = 1000, 500
_MIN_RUNS, _MAX_RUNS = 5, 200
# An event of onnxruntime's takes about 1 kB, on the device too.
_MAX_EVENTS = 50_000
_OTHER_BUILD = "These times are from the Interpreter's build, and the latency from LiteRT's."


def with_operators(result: Result, model: Model, measurement: Measurement) -> Result:
    """Add each operator's time to a result that has its latency, or else a warning."""
    try:
        return replace(result, latency=_with_layers(result, model, measurement))
    except MprofError as error:
        return replace(result, warnings=(*result.warnings, f"--per-op has no times: {error}"))


def _with_layers(result: Result, model: Model, measurement: Measurement) -> Latency:
    executor, deployment = measurement.executor, measurement.deployment
    latency, runtime, info = result.latency, deployment.workload.runtime, executor.device.info
    assert latency is not None
    if not info.capabilities.writes_profiles:
        raise NoProfileError(f"the driver of {info.name} cannot time operators.")
    if result.static is None:
        raise NoProfileError("the model's layers could not be read.")
    with scratch_folder() as scratch:
        scenario = _scenario(latency, result.static, measurement, scratch)
        report, runs = executor.run(deployment, scenario), scenario.runs or 0
        if report.status != "ok":
            raise NoProfileError(report.error or "the profiled process failed.")
        profile = read_profile(runtime, report, scratch, model.graph, runs)

    table, mean_ms = tabulate(model.graph, profile), Process(report).mean_ms
    total_ms = sum(row.mean_ms for row in table.rows)
    joined_ms = sum(row.mean_ms for row in table.rows if row.members and not row.lump)
    notes, timed_runtime = profile.notes, result.target and result.target.runtime
    if report.facts.get("runtime", timed_runtime) != timed_runtime:
        notes += (_OTHER_BUILD,)
    operator_pass = OperatorPass(
        inferences=runs,
        mean_ms=mean_ms,
        slowdown=mean_ms / latency.mean_ms if latency.mean_ms else None,
        joined_share=joined_ms / total_ms if total_ms else None,
        notes=notes,
        timeline=table.timeline,
    )
    return replace(latency, layers=table.rows, operator_pass=operator_pass)


def _scenario(
    latency: Latency, static: Static, measurement: Measurement, folder: Path
) -> ProfileScenario:
    """Fix the counts, since a profiler keeps every event from the first inference on."""
    method = measurement.method
    period_ms = max(latency.mean_ms, method.interval_ms or 0, 1e-6)
    events = sum(layer.repeats or 1 for layer in static.layers) + 2
    max_runs = max(1, min(_MAX_RUNS, _MAX_EVENTS // (2 * events)))
    runs = method.runs or max(_MIN_RUNS, round(_TIMED_MS / period_ms))
    warmup = max(1, round(_WARMUP_MS / period_ms)) if method.warmup is None else method.warmup
    runs, warmup = min(runs, max_runs), min(warmup, max_runs)
    if measurement.deployment.workload.runtime == "onnxruntime":
        check_events(events * (1 + warmup + runs))
    return ProfileScenario(
        folder=folder,
        threads=measurement.threads,
        runs=runs,
        warmup_runs=warmup,
        interval_s=(method.interval_ms or 0) / 1000,
        timeout_s=method.timeout_s,
        max_memory_bytes=method.max_memory_bytes,
    )
