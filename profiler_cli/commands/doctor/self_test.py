"""Connect to a device, push a small network, run it in each runtime, and check the outputs."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.commands.doctor import networks
from profiler_cli.commands.optimize.candidates import backends
from profiler_cli.commands.pipeline.find_devices import open_finder
from profiler_cli.commands.pipeline.request import parse_connection, parse_request
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Conditions
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.validation import device_names
from profiler_cli.devices import driver
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.scenarios import OutputsScenario
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.accuracy import outputs
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import make_workload
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor, this_machine

#: Rounding to bfloat16, or to int8 in each layer, stays above these. A wrong kernel does not.
_MIN_SNR_DB = {"float32": 30.0, "int8": 20.0}
_TIMEOUT_S = 300.0


@dataclass(frozen=True, slots=True)
class SelfTestStep:
    """One step's result, and the error that ended it."""

    check: driver.HealthCheck
    error: DeviceError | None = None


@dataclass(slots=True)
class SelfTest:
    """What a self-test found. The device is unknown if the first step failed."""

    steps: list[SelfTestStep] = field(default_factory=list)
    info: driver.DeviceInfo | None = None
    conditions: Conditions | None = None
    #: Words that say whose device it is, or where.
    private_names: list[str] = field(default_factory=list)


def self_test(on_progress: Callable[[Progress], None], **options: Any) -> SelfTest:
    """Test the device in `options`. A failed step is in the result, and raises nothing."""
    name, *more = device_names(options["device"])
    if more:
        raise InputError("doctor tests one device. Run it for each.", option="--device")
    connection = parse_connection(options, Reporter(on_progress).notify)
    requested, test = parse_request(options).backends, SelfTest()
    with waiting_at_most(connection.wait_s), open_finder(connection) as find:
        try:
            executor = find(name)
        except DeviceError as error:
            test.steps.append(_failed("connect", error))
            return test
        device = executor.device
        test.info = device.info
        test.private_names += device.private_names()
        # Only flashing a board shows whether it is attached.
        first = "read its file" if device.info.capabilities.is_bare_metal else "connect"
        test.steps.append(SelfTestStep(driver.HealthCheck(first, True, _summary(device.info))))
        _reject_own_firmware(device.info, name)
        rejections = []
        for runtime in filter(RUNTIMES.__contains__, device.info.capabilities.runtimes):
            try:
                for backend in backends(device, runtime, requested):
                    is_asked = backend in requested
                    test.steps += _test_backend(executor, runtime, backend, is_asked, test)
            except driver.UnsupportedOptionError as error:
                rejections.append((runtime, error))
        if len(test.steps) == 1:
            runtime, cause = rejections[0]
            if not isinstance(cause, DeviceError):
                raise cause
            test.steps.append(_failed(f"load {runtime}", cause))
    return test


def _reject_own_firmware(info: driver.DeviceInfo, name: str) -> None:
    entry = find_device_file(name) if info.capabilities.is_bare_metal else None
    if entry and entry.board and entry.board.protocol:
        raise InputError(
            f"{info.name} runs your own firmware, which holds your model and not the self-test's. "
            'Run "mprof profile" on that model, which checks the outputs too.'
        )


def _test_backend(
    executor: DeviceExecutor,
    runtime: str,
    requested: driver.RequestedBackend,
    is_asked: bool,
    test: SelfTest,
) -> Iterator[SelfTestStep]:
    """Yield the steps of one runtime on one accelerator, up to the first that fails."""
    device = executor.device
    backend = driver.resolve_backend(device, runtime, requested)
    is_onnx = RUNTIMES[runtime].formats[0] == "onnx"
    dtypes = device.info.capabilities.dtypes
    is_board = device.info.capabilities.is_bare_metal
    send, start = ("build", "flash and start") if is_board else ("push", "load")
    # GPUs and the other providers may leave int8 to the CPU, which has had its own test.
    for dtype in dtypes if backend.accelerator in ("cpu", "qnn") else dtypes[:1]:
        what = f"{dtype} in {RUNTIMES[runtime].title} on {backend.accelerator}"
        if is_board:
            what = f"{dtype} in mprof's firmware"
        executor.connection.notify(f"Testing {what}", None)
        with scratch_folder() as folder:
            step = "make the network"
            try:
                workload = _write_network(folder, is_onnx, dtype)
                expected = _run_here(workload, executor)
                step = send
                deployment = Deployment(replace(workload, runtime=runtime), backend)
                with executor.lease() as lease:
                    session = lease.open(deployment)
                    step = "run"
                    scenario = OutputsScenario(folder=folder, timeout_s=_TIMEOUT_S)
                    report = lease.run(deployment, scenario, lambda _: None).report
                    with contextlib.suppress(DeviceError):
                        test.conditions = session.conditions()
            except DeviceError as error:
                yield _failed(f"{step}: {what}", error)
                return
            if report.status != "ok":
                step = start if report.load_ns is None else "run"
                if report.status == "unsupported" and not is_asked:  # this device may lack it
                    yield SelfTestStep(
                        driver.HealthCheck(what, True, "not available", report.error)
                    )
                else:
                    yield _failed(f"{step}: {what}", outputs.RunError(report))
                return
            check = _check_outputs(what, dtype, expected, report, folder)
            yield SelfTestStep(_with_placement(check, report, is_asked))


def _write_network(folder: Path, is_onnx: bool, dtype: str) -> ModelWithInputs:
    path = folder / ("self-test.onnx" if is_onnx else "self-test.tflite")
    path.write_bytes((networks.as_onnx if is_onnx else networks.as_tflite)(dtype))
    return make_workload(read_model(path, ShapeRequest()), {}, 0, folder)


def _run_here(workload: ModelWithInputs, executor: DeviceExecutor) -> Array:
    """Return this machine's output, from the format's own runtime on the CPU."""
    here = this_machine(executor.connection.notify)
    backend = here.device.place(workload.runtime, driver.RequestedBackend())
    return outputs.run_once(here, workload, backend, outputs.read_inputs(workload))[0]


def _check_outputs(
    what: str, dtype: str, expected: Array, report: RunReport, folder: Path
) -> driver.HealthCheck:
    found = outputs.read_outputs(report, folder)
    if [each.shape for each in found] != [expected.shape]:
        return driver.HealthCheck(f"check outputs: {what}", False, "They have another shape.")
    difference = outputs.difference("y", expected, found[0])
    snr = "not finite" if difference.snr_db is None else f"{difference.snr_db:.0f} dB"
    if not outputs.agrees(difference, _MIN_SNR_DB[dtype]):
        detail = f"They differ from this machine's: the SNR is {snr}. Do not trust its timings."
        return driver.HealthCheck(f"check outputs: {what}", False, detail)
    version = report.facts.get("runtime_version")
    detail = "the same outputs" if difference.max_error == 0 else f"outputs agree to {snr}"
    detail += f" (version {version})" if version else ""
    return driver.HealthCheck(what, True, detail)


def _with_placement(
    check: driver.HealthCheck, report: RunReport, is_asked: bool
) -> driver.HealthCheck:
    """Outputs from the CPU prove nothing about an accelerator. One that was asked for fails."""
    if not check.ok or report.facts.get("nodes_on_cpu", "0") == "0":
        return check
    cause = "The accelerator left nodes of this network to the CPU."
    if is_asked:
        return driver.HealthCheck(f"place: {check.name}", False, cause, "Check its driver.")
    return driver.HealthCheck(check.name, True, "not tested", cause)


def _failed(name: str, error: DeviceError) -> SelfTestStep:
    return SelfTestStep(driver.HealthCheck(name, False, str(error)), error)


def _summary(info: driver.DeviceInfo) -> str:
    emulated = None if info.source == "measured" else info.source
    return ", ".join(filter(None, (info.model, info.processor, info.os, info.abi, emulated)))
