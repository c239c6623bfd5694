"""`estimate`: predict the time of an inference or a training step, without the device."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Unpack

from profiler_cli.analysis.estimate.calibration import from_calibrations
from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels, main_dtype, retyped
from profiler_cli.analysis.estimate.roofline import Prediction, from_sheet
from profiler_cli.analysis.estimate.training.options import TrainingOptions, parse_training_options
from profiler_cli.analysis.estimate.training.step import train
from profiler_cli.analysis.hardware.device_files import DeviceFile, Hardware
from profiler_cli.commands.estimate.cycle_model import (
    compiled_for,
    counted_instructions,
    from_cycle_model,
    has_cycle_model,
)
from profiler_cli.commands.estimate.deployments import (
    is_compilable,
    is_deployable,
    require_deployable,
    with_deployments,
)
from profiler_cli.commands.estimate.ethos_u import estimate_on_ethos_u
from profiler_cli.commands.estimate.generation import estimate_generation
from profiler_cli.commands.estimate.merge_measured import merge_measured
from profiler_cli.commands.estimate.sources import (
    EstimateSource,
    NamedDeviceFile,
    choose_source,
    load_device_files,
    unsized_board_warnings,
)
from profiler_cli.commands.pipeline.execute import plan_jobs, profile_all
from profiler_cli.commands.pipeline.find_devices import open_finder
from profiler_cli.commands.pipeline.load import LoadedModel, about, load_models, reject_uncountable
from profiler_cli.commands.pipeline.request import (
    Request,
    labelled,
    parse_connection,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import EstimateArgs, TrainingArgs
from profiler_cli.core.options.option import checked, pick
from profiler_cli.core.options.shared import OPTIONS, Paths
from profiler_cli.core.progress import Notify, OnProgress, Progress, Reporter
from profiler_cli.core.record import (
    Estimate,
    Latency,
    LayerEstimate,
    Limit,
    Record,
    Result,
    Static,
    Target,
)
from profiler_cli.core.units import format_bytes, format_cores
from profiler_cli.core.validation import choice, device_names, is_all_boards, model_names
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu.codegen.program import CProgram
from profiler_cli.devices.mcu.deployments import ModelSizer
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.measure.timing.executor import DeviceExecutor

#: Layers outside the calibration get a warning once they take this fraction of the time.
_MIN_WARNING_FRACTION = 0.005
_PRECISIONS = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16"}
_PRECISIONS |= {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_FOR_MEASURING = ("runs", "warmup", "processes", "timeout_s", "allow_software_gpu")


def _estimate_inference(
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
    warnings = (*found.notes, *_caveats(estimate), *room)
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


def _estimate_training(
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


def _unsupported(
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


def _caveats(estimate: Estimate) -> Iterator[str]:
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


@dataclass(frozen=True, slots=True)
class Estimator:
    """Estimates each model on each device, and under `--measure` times it there too."""

    request: Request
    #: The type that takes the place of the model's floats.
    dtype: str | None
    training_options: TrainingOptions | None
    #: How to reach the devices, under `--measure`.
    connection: ConnectionOptions | None
    on_progress: OnProgress
    notify: Notify

    def run(
        self, models: Sequence[LoadedModel], devices: Sequence[NamedDeviceFile]
    ) -> Iterator[Result]:
        """Yield the results. A setting may suit only some, but one that suits none is a mistake."""
        named = [s.accelerator if s.names_accelerator else None for s in self.request.backends]
        grid = product(models, devices, named, self.request.threads or [None])
        # A GPU has no threads, so several counts come to one result.
        found: dict[object, tuple[LoadedModel, NamedDeviceFile, Result]] = {}
        kernels = {id(each): list_kernels(each.model) for each in models if each.result.static}
        sizers = {id(each): ModelSizer(each.model, self.notify) for each in models}
        is_as_stored = not (self.training_options or self.dtype)
        for loaded, device, accelerator, threads in grid:
            own = kernels.get(id(loaded))
            sizer, program = sizers[id(loaded)], None
            if is_as_stored and is_compilable(loaded, device):
                with about(loaded.file.name):
                    loaded.model.require_weights()
                    program = compiled_for(device.entry, sizer)
            result = self._estimate(loaded, own, device, accelerator, threads, program)
            if is_as_stored and not result.error and is_deployable(loaded, device):
                result = with_deployments(result, loaded, own or (), device, sizer, program)
            key = id(loaded), device.given, repr(result.target), result.error
            found.setdefault(key, (loaded, device, result))
        if all(result.error for _, _, result in found.values()):
            loaded, _, result = next(iter(found.values()))
            with about(loaded.result.model.path):
                raise InputError(result.error)
        with open_finder(self.connection or ConnectionOptions()) as find:
            executors = {
                each.given: find(_real_device(each)) for each in devices if self.connection
            }
            for loaded, device, result in found.values():
                if result.estimate and executors:
                    yield from self._with_measurement(result, loaded, executors[device.given])
                else:
                    yield result

    def _estimate(
        self,
        loaded: LoadedModel,
        kernels: Sequence[Kernel] | None,
        device: NamedDeviceFile,
        accelerator: str | None,
        threads: int | None,
        program: CProgram | None,
    ) -> Result:
        try:
            if kernels is None:
                raise InputError("Its layers cannot be read. Install ai-edge-litert.")
            if device.entry.ethos_u:
                result = estimate_on_ethos_u(loaded, device, accelerator, self.notify)
                assert result.estimate is not None
                return replace(result, warnings=(*result.warnings, *_caveats(result.estimate)))
            has_time = device.entry.sheets or (program and has_cycle_model(device.entry))
            if device.is_candidate and not (
                has_time or device.calibrations
            ):  # one of `boards`, with no time
                target = Target(device.name, None, "cpu", None, loaded.batch)
                return replace(loaded.result, target=target)
            by_sheet = bool(self.training_options or self.dtype)
            dtype = main_dtype(kernels)
            source = choose_source(device, loaded, dtype, accelerator, threads, by_sheet)
            if self.training_options:
                return _estimate_training(loaded, device, source, self.dtype, self.training_options)
            return _estimate_inference(loaded, kernels, device, source, self.dtype, program)
        except InputError as error:
            return _unsupported(loaded, device, accelerator, str(error))

    def _with_measurement(
        self, result: Result, loaded: LoadedModel, executor: DeviceExecutor
    ) -> list[Result]:
        target, estimate, request = result.target, result.estimate, self.request
        assert target is not None
        assert estimate is not None
        backend = replace(request.backends[0], accelerator=target.accelerator)
        cores = format_cores(target.cores) if target.cores else None
        backend = replace(backend, names_accelerator=True, cores=cores)
        threads = (target.threads,) if target.threads else ()
        method = replace(request.method, per_op=loaded.model.format != "gguf", energy=False)
        request = replace(request, backends=(backend,), threads=threads, method=method)
        jobs = plan_jobs([loaded], [executor], request)
        ((_, measured),) = profile_all(jobs, request, self.on_progress)
        if measured.latency is None or measured.target is None:
            return [result, measured]
        notes, before = [], target.processor
        now = measured.target.adapter or measured.target.processor
        if estimate.basis == "calibration" and before != now:
            notes.append(f"The calibration was made on {before}, and the measurement on {now}.")
        estimate = merge_measured(estimate, measured.latency)
        return [replace(result, estimate=estimate, warnings=(*result.warnings, *notes)), measured]


def _real_device(device: NamedDeviceFile) -> str:
    """Return the device to measure. For a calibration, that is the one that it was made on."""
    if device.entry.is_spec_only and device.calibrations:
        return device.calibrations[0].device or device.entry.name
    return device.given


def estimate(
    model: Paths,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[EstimateArgs],
) -> Record:
    """Estimate the time of an inference, or of a step of training, from device files.

    Args:
        model: As for `inspect`.

    Returns:
        A record with one result for each model, variant, device and setting. Under `measure`, its
        measurement comes after each. The device "boards" stands for every known board, and a
        board's result has `deployments`.

    Raises:
        InputError: A model or a device file cannot be read, or has no data for a setting.
        DeviceError: A device that is to be measured is missing.
    """
    options = checked(options, EstimateArgs)
    training = parse_training_options(**pick(options, TrainingArgs))
    precision, measure = options.get("precision"), options.get("measure", False)
    if str(precision).lower() == "int8":
        raise InputError("--precision is for floats. For int8, use --quantize int8.")
    dtype = precision and _PRECISIONS[choice("--precision", precision, _PRECISIONS)]
    if measure and (training or dtype):
        flag = "--training" if training else "--precision"
        raise InputError(f"--measure cannot time {flag}. Drop one of the two.")
    for name in _FOR_MEASURING:
        if name in options and not measure:
            raise InputError(f"{OPTIONS[name].flag} needs --measure.")
    request = parse_request(options, is_one_call=bool(training))
    if request.searches_batch:
        raise InputError("--batch max needs timings. --training estimates the largest batch.")
    checker, reporter = parse_run_budgets(options, None), Reporter(on_progress)
    connection = parse_connection(options, reporter.notify) if measure else None
    names = device_names(options.get("device", ()), takes_boards=True)
    has_all_boards = any(map(is_all_boards, names))
    devices = load_device_files(names)
    if measure or training or dtype:
        flag = "--measure" if measure else "--training" if training else "--precision"
        if has_all_boards:
            raise InputError(
                f"--device boards does not take {flag}. Name one device, or drop {flag}."
            )
        if npu := next((each.name for each in devices if each.entry.ethos_u), None):
            raise InputError(f"Vela only estimates an inference on {npu}. Drop {flag}.")
    variants = list(product(model_names(model), request.variants))
    with (
        waiting_at_most(connection.wait_s if connection else None),
        load_models(
            variants, request.shape_requests, reporter.notify, needs_weights=measure
        ) as models,
    ):
        reject_uncountable(loaded.file for loaded in models)
        for loaded in models if has_all_boards else ():
            require_deployable(loaded)
        estimator = Estimator(
            request, dtype, training, connection, reporter.advance, reporter.notify
        )
        left_out = unsized_board_warnings() if has_all_boards else []
        results = (
            replace(result, warnings=(*result.warnings, *left_out))
            for result in estimator.run(models, devices)
        )
        return Record(results=tuple(checker.with_verdicts(labelled(r, options)) for r in results))
