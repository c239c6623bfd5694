"""`estimate`: predict the time of an inference or a training step, without the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Unpack

from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels, main_dtype
from profiler_cli.analysis.estimate.training.options import TrainingOptions, parse_training_options
from profiler_cli.commands.estimate.cycle_model import (
    compiled_for,
    has_cycle_model,
)
from profiler_cli.commands.estimate.deployments import (
    is_compilable,
    is_deployable,
    require_deployable,
    with_deployments,
)
from profiler_cli.commands.estimate.ethos_u import estimate_on_ethos_u
from profiler_cli.commands.estimate.merge_measured import merge_measured
from profiler_cli.commands.estimate.results import (
    estimate_caveats,
    estimate_inference,
    estimate_training,
    unsupported_result,
)
from profiler_cli.commands.estimate.sources import (
    NamedDeviceFile,
    choose_source,
    load_device_files,
    unsized_board_warnings,
)
from profiler_cli.commands.pipeline.execute import plan_jobs, profile_all
from profiler_cli.commands.pipeline.find_devices import open_finder
from profiler_cli.commands.pipeline.load import load_models, reject_uncountable
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.request import (
    Request,
    labelled,
    parse_connection,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import EstimateArgs, TrainingArgs
from profiler_cli.core.options.option import checked, pick
from profiler_cli.core.options.shared import OPTIONS, Paths
from profiler_cli.core.progress import Notify, OnProgress, Progress, Reporter
from profiler_cli.core.record import (
    Record,
    Result,
    Target,
)
from profiler_cli.core.units import format_cores
from profiler_cli.core.validation import choice, device_names, is_all_boards, model_names
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu.codegen.program import CProgram
from profiler_cli.devices.mcu.deployments import ModelSizer
from profiler_cli.measure.timing.executor import DeviceExecutor

_PRECISIONS = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16"}
_PRECISIONS |= {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_FOR_MEASURING = ("runs", "warmup", "processes", "timeout_s", "allow_software_gpu")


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
                return replace(
                    result, warnings=(*result.warnings, *estimate_caveats(result.estimate))
                )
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
                return estimate_training(loaded, device, source, self.dtype, self.training_options)
            return estimate_inference(loaded, kernels, device, source, self.dtype, program)
        except InputError as error:
            return unsupported_result(loaded, device, accelerator, str(error))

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
