"""`--per-op`: one more process, with the runtime's profiler on."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from profiler_cli.analysis.generation import Phase
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import MprofError
from profiler_cli.core.record import (
    Generation,
    LayerTime,
    OperatorPass,
    PhaseOperators,
    Result,
    Static,
)
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.protocol import ModelWithInputs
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
    latency, workload = result.latency, measurement.deployment.workload
    assert latency is not None
    call = _Call(
        model, result.static, latency.mean_ms, workload, "decode" if workload.decoder else None
    )
    try:
        rows, operator_pass = _time_operators(call, measurement, result)
    except MprofError as error:
        return replace(result, warnings=(*result.warnings, f"--per-op has no times: {error}"))
    return replace(result, latency=replace(latency, layers=rows, operator_pass=operator_pass))


def with_phase_operators(result: Result, loaded: LoadedModel, measurement: Measurement) -> Result:
    """Add the operators of the encoder and the prefill, to a result that has a decode step's."""
    generation, workload, phases = result.generation, measurement.deployment.workload, []
    if not (generation and result.latency and result.latency.layers):
        return result
    # A prompt that is fed a token at a time has the operators of a decode step.
    for phase in (phase for phase in loaded.loops.phases if phase.calls == 1):
        call = _phase_call(phase, workload, generation)
        try:
            rows, operator_pass = _time_operators(call, measurement, result)
        except MprofError as error:
            warning = f"--per-op has no times for the {phase.name}: {error}"
            result = replace(result, warnings=(*result.warnings, warning))
            continue
        rows = tuple(replace(row, members=None if row.members else row.members) for row in rows)
        phases.append(PhaseOperators(phase.name, rows, replace(operator_pass, timeline=None)))
    return replace(result, generation=replace(generation, phases=tuple(phases)))


class _Call(NamedTuple):
    """What is profiled, and how long it took without the profiler."""

    model: Model
    static: Static | None
    mean_ms: float
    workload: ModelWithInputs
    repeat: Literal["prefill", "decode"] | None


def _phase_call(phase: Phase, workload: ModelWithInputs, generation: Generation) -> _Call:
    """Make a phase's file the workload's model, since only that one is profiled."""
    model, encoder_ms, loop = phase.model, generation.encoder_ms or 0, workload.decoder
    assert loop is not None
    workload = replace(workload, model=model.path, external_files=model.external_files)
    if phase.name == "encoder":
        files = workload.input_files[: len(model.graph.inputs)]
        alone = replace(workload, input_files=files, decoder=None)
        return _Call(model, phase.static, encoder_ms, alone, None)
    parts = tuple(part for part in loop.parts if part.model != model.path)
    workload = replace(workload, decoder=replace(loop, parts=parts))
    return _Call(model, phase.static, generation.ttft_ms - encoder_ms, workload, "prefill")


def _time_operators(
    call: _Call, measurement: Measurement, result: Result
) -> tuple[tuple[LayerTime, ...], OperatorPass]:
    executor, model = measurement.executor, call.model
    runtime, info = call.workload.runtime, executor.device.info
    if not info.capabilities.writes_profiles:
        raise NoProfileError(f"the driver of {info.name} cannot time operators.")
    if runtime == LLAMA_CPP:
        raise NoProfileError("llama-bench cannot time operators.")
    if call.static is None:
        raise NoProfileError("the model's layers could not be read.")
    workload = call.workload.as_one_call()
    with scratch_folder() as scratch:
        scenario = _scenario(call, call.static, measurement, scratch)
        report = executor.run(replace(measurement.deployment, workload=workload), scenario)
        runs = scenario.runs or 0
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
        slowdown=mean_ms / call.mean_ms if call.mean_ms else None,
        joined_share=joined_ms / total_ms if total_ms else None,
        notes=notes,
        timeline=table.timeline,
    )
    return table.rows, operator_pass


def _scenario(
    call: _Call, static: Static, measurement: Measurement, folder: Path
) -> ProfileScenario:
    """Fix the counts, since a profiler keeps every event from the first inference on."""
    method = measurement.method
    period_ms = max(call.mean_ms, method.interval_ms or 0, 1e-6)
    events = sum(layer.repeats or 1 for layer in static.layers) + 2
    max_runs = max(1, min(_MAX_RUNS, _MAX_EVENTS // (2 * events)))
    wanted = None if measurement.deployment.workload.decoder else method.runs
    runs = wanted or max(_MIN_RUNS, round(_TIMED_MS / period_ms))
    warmup = max(1, round(_WARMUP_MS / period_ms)) if method.warmup is None else method.warmup
    runs, warmup = min(runs, max_runs), min(warmup, max_runs)
    if measurement.deployment.workload.runtime == "onnxruntime":
        check_events(events * (1 + warmup + runs + _calls_before(call)))
    return ProfileScenario(
        folder=folder,
        threads=measurement.threads,
        runs=runs,
        warmup_runs=warmup,
        repeat=call.repeat,
        interval_s=(method.interval_ms or 0) / 1000,
        timeout_s=method.timeout_s,
        max_memory_bytes=method.max_memory_bytes,
    )


def _calls_before(call: _Call) -> int:
    """Count the calls that fill the cache of a model which takes one token at a time."""
    loop = call.workload.decoder
    return loop.depth + loop.prompt if loop and loop.is_stepwise else 0
