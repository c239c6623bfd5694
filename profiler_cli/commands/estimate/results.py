"""The result of estimating one model on one device: its layers' times, their sum, and warnings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from profiler_cli.analysis.estimate.calibration import from_calibrations
from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels, main_dtype, retyped
from profiler_cli.analysis.estimate.roofline import Prediction, from_sheet
from profiler_cli.analysis.estimate.training.options import TrainingOptions
from profiler_cli.analysis.estimate.training.step import train
from profiler_cli.analysis.hardware.device_files import DeviceFile, Hardware
from profiler_cli.commands.estimate.cycle_model import (
    counted_instructions,
    from_cycle_model,
    has_cycle_model,
    without_dead_work,
)
from profiler_cli.commands.estimate.deployments import is_deployable
from profiler_cli.commands.estimate.generation import estimate_generation
from profiler_cli.commands.estimate.sources import EstimateSource, NamedDeviceFile
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.record import (
    Estimate,
    Latency,
    LayerEstimate,
    Limit,
    Result,
    Static,
    Target,
)
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.mcu.codegen.program import CProgram
from profiler_cli.graph.ir.dtypes import BITS

#: Layers outside the calibration get a warning once they take this fraction of the time.
_MIN_WARNING_FRACTION = 0.005


def estimate_inference(
    loaded: LoadedModel,
    kernels: Sequence[Kernel],
    device: NamedDeviceFile,
    source: EstimateSource,
    dtype: str | None,
    program: CProgram | None,
) -> Result:
    """Estimate the latency, with the floats taken as `dtype` if that is given.

    On a board, `program` is the model's C.
    """
    model_dtype = main_dtype(kernels)
    scale = BITS[dtype] / BITS[model_dtype] if dtype and model_dtype != "int8" else 1
    is_modelled = program and has_cycle_model(device.entry) and not source.calibrations
    if program and is_modelled:
        found = Prediction(from_cycle_model(kernels, program, device.entry), [])
    elif source.sheet or source.calibrations:
        found = _predict(kernels, source, dtype)
        board = device.entry.board
        if program and not (board and board.protocol):  # else the firmware is the user's own
            rows = without_dead_work(found.rows, kernels, loaded.model, program)
            found = Prediction(list(rows), found.notes)
    else:
        raise InputError(
            f"{device.name} has no data sheet, so it takes only a model that compiles to C."
        )
    assert loaded.result.static is not None
    estimate = _summed(found.rows, loaded.result.static, source)
    if is_modelled:
        estimate = replace(estimate, basis="cycle model", ideal_ms=None, partial=False)
    if program and (is_modelled or estimate.calibrated_on == "emulated"):
        estimate = replace(estimate, instructions=counted_instructions(program, device.entry))
    if not estimate.expected_ms and estimate.partial:
        raise InputError("No layer's work is known.")
    ms = estimate.expected_ms
    cycles = sum(row.cycles or 0 for row in found.rows) or None
    latency = Latency("estimated", ms, None, ms, None, None, None, None, None, cycles=cycles)
    result = _with_target(loaded, device, source, dtype)
    hardware = device.entry.hardware or Hardware()
    ram = (source.sheet.memory_bytes if source.sheet else None) or hardware.ram_bytes
    if loaded.decoder:
        phases = [
            (_summed(_predict(list_kernels(p.model), source, dtype).rows, p.static, source), p)
            for p in loaded.loops.phases
        ]
        generation, room = estimate_generation(loaded, estimate, phases, device.name, ram, scale)
        result = replace(result, generation=generation)
    elif is_deployable(loaded, device) and not dtype:
        room = []  # the needs of each runtime decide
    else:
        room = list(_lack_of_room(result, device.entry, ram, scale))
    warnings = (*found.notes, *estimate_caveats(estimate), *room)
    return replace(
        result,
        warnings=(*result.warnings, *warnings),
        latency=replace(latency, throughput_per_s=1000 * loaded.batch / ms if ms else None),
        estimate=replace(
            estimate, lack_of_room=next(iter(room), None), is_board=device.entry.is_board
        ),
    )


def _predict(kernels: Sequence[Kernel], source: EstimateSource, dtype: str | None) -> Prediction:
    kernels = [retyped(kernel, dtype) for kernel in kernels] if dtype else kernels
    if source.calibrations:
        rates, threads = source.calibrations, source.threads or 1
        return from_calibrations(kernels, rates, source.sheet, threads, source.is_borrowed)
    return from_sheet(kernels, source.sheet, source.threads)


def estimate_training(
    loaded: LoadedModel,
    device: NamedDeviceFile,
    source: EstimateSource,
    dtype: str | None,
    training_options: TrainingOptions,
) -> Result:
    """Estimate a step of training, which always rests on a data sheet."""
    if source.sheet is None:
        raise InputError(f"{device.name} has no data sheet, which --training needs.")
    model, batch = loaded.model, loaded.batch
    step, warnings = train(
        model, batch, device.entry, source.sheet, source.threads, dtype, training_options
    )
    result = _with_target(loaded, device, source, dtype)
    return replace(result, warnings=(*result.warnings, *warnings), training=step)


def unsupported_result(
    loaded: LoadedModel, device: NamedDeviceFile, accelerator: str | None, why: str
) -> Result:
    """Return the result of a setting that a device has no data for."""
    target = Target(device.name, None, accelerator or "cpu", None, loaded.batch)
    return replace(loaded.result, status="unsupported", error=why, target=target)


def _with_target(
    loaded: LoadedModel, device: NamedDeviceFile, source: EstimateSource, dtype: str | None
) -> Result:
    calibration = next(iter(source.calibrations), None)
    own = None if source.is_borrowed else calibration
    hardware = device.entry.hardware or Hardware()
    target = Target(
        device=device.name,
        runtime=own.runtime if own else None,
        accelerator=source.accelerator,
        threads=source.threads,
        batch=loaded.batch,
        runtime_version=own.version if own else None,
        processor=calibration.processor if calibration else hardware.soc,
        cores=calibration.cores if calibration else None,
        precision=dtype,
    )
    return replace(loaded.result, target=target, warnings=(*loaded.result.warnings, *source.notes))


def _summed(rows: Sequence[LayerEstimate], static: Static, source: EstimateSource) -> Estimate:
    def total(name: str) -> float:
        return float(sum(getattr(row, name) or 0 for row in rows))

    by_bound: Counter[Limit] = Counter()
    for row in rows:
        if row.bound:
            by_bound.update({row.bound: row.expected_ms})
    rate = next((each.instructions_per_ms for each in source.calibrations), None)
    return Estimate(
        basis="calibration" if source.calibrations else "data sheet",
        expected_ms=total("expected_ms"),
        low_ms=total("low_ms"),
        high_ms=total("high_ms"),
        ideal_ms=total("ideal_ms") if source.sheet else None,
        bound=max(by_bound, key=by_bound.__getitem__, default=None),
        partial=static.totals == "partial",
        layers=tuple(rows),
        held_out_error=max((each.error.median for each in source.calibrations), default=None),
        calibrated_on=next((each.source for each in source.calibrations), None),
        instructions=round(rate * total("expected_ms")) if rate else None,
    )


def estimate_caveats(estimate: Estimate) -> Iterator[str]:
    """Yield the warnings that go with an estimate."""
    if estimate.calibrated_on == "emulated":
        yield "The calibration was made on an emulator, so this is not the time of real hardware."
    if estimate.partial:
        yield "The estimate leaves out work that is not known, so the real time is longer."
    outside = [row for row in estimate.layers if row.extrapolated]
    outside.sort(key=lambda row: -(row.expected_ms or 0))
    fraction = sum(row.expected_ms or 0 for row in outside) / (estimate.expected_ms or 1)
    if fraction >= _MIN_WARNING_FRACTION:
        names = listing((f"{row.name} ({row.op})" for row in outside), 3)
        yield f"{fraction:.0%} of the time is in layers outside what was calibrated: {names}."


def _lack_of_room(
    result: Result, entry: DeviceFile, ram: int | None, scale: float
) -> Iterator[str]:
    static, hardware = result.static, entry.hardware
    assert static is not None
    weights, arena = (
        int(scale * (size or 0)) for size in (static.weight_bytes, static.arena_bytes)
    )
    needs = [("weights and activations", weights + arena, "memory", ram)]
    if hardware and hardware.flash_bytes:
        needs = [("weights", weights, "flash", hardware.flash_bytes)]
        needs.append(("activations", arena, "RAM", ram))
    for what, needed, memory, size in needs:
        if size and needed > size:
            sizes = f"{format_bytes(needed)}, and its {memory} has {format_bytes(size)}"
            yield f"It would not fit {entry.name}: the {what} take {sizes}."
