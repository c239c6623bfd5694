"""One model on one device at one setting, as a result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from profiler_cli.devices.files import DeviceFile, Hardware
from profiler_cli.errors import InputError, listing
from profiler_cli.estimating.bases import Basis, Described
from profiler_cli.estimation.kernels import Kernel, main_dtype, retyped
from profiler_cli.estimation.predict import from_calibrations, from_sheet
from profiler_cli.estimation.training.plan import Plan
from profiler_cli.estimation.training.step import train
from profiler_cli.graph.dtypes import BITS
from profiler_cli.record import Estimate, Latency, LayerEstimate, Limit, Result, Static, Target
from profiler_cli.subjects import Subject
from profiler_cli.units import format_bytes

#: A warning of layers outside the calibration is worth reading from this share of the time on.
_WORTH_A_WARNING = 0.005


def inference(
    subject: Subject, kernels: Sequence[Kernel], device: Described, basis: Basis, dtype: str | None
) -> Result:
    """Estimate the latency, with the floats taken as `dtype` if that is given."""
    own = main_dtype(kernels)
    scale = BITS[dtype] / BITS[own] if dtype and own != "int8" else 1
    kernels = [retyped(kernel, dtype) for kernel in kernels] if dtype else kernels
    if basis.calibrations:
        found = from_calibrations(kernels, basis.calibrations, basis.sheet, basis.threads or 1)
    else:
        found = from_sheet(kernels, basis.sheet, basis.threads)
    assert subject.result.static is not None
    estimate = _summed(found.rows, subject.result.static, basis)
    if not estimate.expected_ms and estimate.partial:
        raise InputError("The work of none of its layers is known.")
    ms = estimate.expected_ms
    latency = Latency("estimated", ms, None, ms, None, None, None, None, None)
    result = _placed(subject, device, basis, dtype)
    room = list(_lack_of_room(result, device.entry, basis, scale))
    warnings = (*found.notes, *_doubts(estimate), *room)
    return replace(
        result,
        warnings=(*result.warnings, *warnings),
        latency=replace(latency, throughput_per_s=1000 * subject.batch / ms if ms else None),
        estimate=replace(
            estimate, lack_of_room=next(iter(room), None), is_board=device.entry.kind == "mcu"
        ),
    )


def training(
    subject: Subject, device: Described, basis: Basis, dtype: str | None, plan: Plan
) -> Result:
    """Estimate a step of training, which always rests on a data sheet."""
    assert basis.sheet is not None
    model, batch = subject.model, subject.batch
    step, warnings = train(model, batch, device.entry, basis.sheet, basis.threads, dtype, plan)
    result = _placed(subject, device, basis, dtype)
    return replace(result, warnings=(*result.warnings, *warnings), training=step)


def refused(subject: Subject, device: Described, accelerator: str | None, why: str) -> Result:
    """Return the result of a setting that a device has no figures for."""
    target = Target(device.name, None, accelerator or "cpu", None, subject.batch)
    return replace(subject.result, status="unsupported", error=why, target=target)


def _placed(subject: Subject, device: Described, basis: Basis, dtype: str | None) -> Result:
    calibration, hardware = (
        next(iter(basis.calibrations), None),
        device.entry.hardware or Hardware(),
    )
    target = Target(
        device=device.name,
        runtime=calibration.runtime if calibration else None,
        accelerator=basis.accelerator,
        threads=basis.threads,
        batch=subject.batch,
        runtime_version=calibration.version if calibration else None,
        processor=calibration.processor if calibration else hardware.soc,
        cores=calibration.cores if calibration else None,
        precision=dtype,
    )
    return replace(subject.result, target=target, warnings=(*subject.result.warnings, *basis.notes))


def _summed(rows: Sequence[LayerEstimate], static: Static, basis: Basis) -> Estimate:
    def total(name: str) -> float:
        return float(sum(getattr(row, name) or 0 for row in rows))

    by_bound: Counter[Limit] = Counter()
    for row in rows:
        by_bound.update({row.bound: row.expected_ms} if row.bound else {})
    rate = next((each.instructions_per_ms for each in basis.calibrations), None)
    return Estimate(
        basis="calibration" if basis.calibrations else "data sheet",
        expected_ms=total("expected_ms"),
        low_ms=total("low_ms"),
        high_ms=total("high_ms"),
        ideal_ms=total("ideal_ms") if basis.sheet else None,
        bound=max(by_bound, key=by_bound.__getitem__, default=None),
        partial=static.totals == "partial",
        layers=tuple(rows),
        held_out_error=max((each.error.median for each in basis.calibrations), default=None),
        calibrated_on=next((each.source for each in basis.calibrations), None),
        instructions=round(rate * total("expected_ms")) if rate else None,
    )


def _doubts(estimate: Estimate) -> Iterator[str]:
    if estimate.calibrated_on == "emulated":
        yield "The calibration was made on an emulator, so this is no real hardware's time."
    if estimate.partial:
        yield "The estimate leaves out work that is not known, so the real time is longer."
    outside = [row for row in estimate.layers if row.extrapolated]
    outside.sort(key=lambda row: -(row.expected_ms or 0))
    share = sum(row.expected_ms or 0 for row in outside) / (estimate.expected_ms or 1)
    if share >= _WORTH_A_WARNING:
        names = listing((f"{row.name} ({row.op})" for row in outside), 3)
        yield f"{share:.0%} of the time is in layers outside what was calibrated: {names}."


def _lack_of_room(result: Result, entry: DeviceFile, basis: Basis, scale: float) -> Iterator[str]:
    static, hardware = result.static, entry.hardware
    assert static is not None
    weights, arena = (
        int(scale * (size or 0)) for size in (static.weight_bytes, static.arena_bytes)
    )
    ram = (basis.sheet and basis.sheet.memory_bytes) or (hardware and hardware.ram_bytes)
    needs = [("weights and activations", weights + arena, "memory", ram)]
    if hardware and hardware.flash_bytes:
        needs = [("weights", weights, "flash", hardware.flash_bytes)]
        needs.append(("activations", arena, "RAM", ram))
    for what, needed, memory, size in needs:
        if size and needed > size:
            sizes = f"{format_bytes(needed)}, and its {memory} has {format_bytes(size)}"
            yield f"It would not fit {entry.name}: the {what} take {sizes}."
