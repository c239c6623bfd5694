"""The driver for this machine: its CPU, and its GPUs and NPUs."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import cast

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.runtimes import LLAMA_CPP, RUNTIMES, why_missing
from profiler_cli.core.units import MAX_DEFAULT_THREADS
from profiler_cli.devices import driver
from profiler_cli.devices.local import accelerators, machine, turns
from profiler_cli.devices.local.accelerators import ACCELERATORS
from profiler_cli.devices.local.checks import check_machine
from profiler_cli.devices.local.llama import WatchedLlama, find_program
from profiler_cli.devices.local.meters import find_meter
from profiler_cli.devices.local.session import LocalSession
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import TurnScenario
from profiler_cli.devices.vendor_tools import llama_cpp

_NAMES = re.compile(r"cpu|npu|delegate|(gpu|cuda)(:\d{1,3})?")
_ACCELERATORS_BY_NAME = {
    "cuda": ("cuda", "tensorrt"),
    "gpu": ("gpu", *ACCELERATORS["onnxruntime"]),
    "npu": ("npu",),
    "delegate": ("delegate",),
}


def is_local_name(name: str) -> bool:
    """Tell whether a `--device` name stands for a processor of this machine."""
    return bool(_NAMES.fullmatch(name.strip().lower()))


def local_name_for(accelerator: str) -> str:
    """Return the `--device` name of the processor that an accelerator runs on."""
    return accelerator if accelerator in ("cpu", "npu", "delegate") else "gpu"


class LocalDriver(driver.Driver):
    """Finds `cpu`, `gpu`, `npu`, and numbered GPUs such as `cuda:1`."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Return a processor of this machine. `place` checks that the runtime can use it."""
        name = name.strip().lower()
        if name in ACCELERATORS["onnxruntime"] and not is_local_name(name):
            raise InputError(f"{name} is an accelerator, not a device. Use --accelerator {name}.")
        return _LocalDevice(_info(name), connection.notify) if is_local_name(name) else None

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List the CPU, and each accelerator that some runtime can use."""
        numbered = [f"cuda:{adapter.index}" for adapter in accelerators.probe("cuda").adapters]
        parts = ["gpu", *(numbered if len(numbered) > 1 else ()), "npu"]
        return [_info("cpu"), *filter(None, map(_discover, parts))]

    def diagnose(self) -> Sequence[driver.HealthCheck]:
        """Check the runtimes, background load, and which GPU each runtime would use."""
        return [*check_machine(), *map(_check_gpu, filter(_is_installed, RUNTIMES))]


@dataclass
class _LocalDevice(driver.Device):
    info: driver.DeviceInfo
    notify: Notify = ignore

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        if runtime == LLAMA_CPP:
            return self._place_llama(requested)
        backend = super().place(runtime, replace(requested, accelerator="cpu"))
        row = RUNTIMES[runtime]
        if reason := why_missing(runtime):
            raise driver.MissingBackendError(reason)
        wanted, index = self._requested_accelerator(runtime, requested)
        options = requested.options
        if wanted == "cpu":
            key_values = options.key_values if row.has_cpu_options else ()
            return replace(backend, part="cpu", options=driver.AcceleratorOptions(key_values))
        if wanted == "delegate":
            return replace(backend, part=wanted, accelerator=wanted, options=options)
        accelerator, adapter = accelerators.choose_accelerator(
            runtime, wanted, index, options.allow_software
        )
        part = self.info.name
        if part == "cpu" or ":" in requested.accelerator:
            part = local_name_for(accelerator) + ("" if index is None else f":{index}")
        backend = replace(backend, options=replace(options, delegate=None))
        return replace(backend, part=part, accelerator=accelerator, adapter=adapter)

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        if workload.runtime == LLAMA_CPP and workload.decoder:
            watched = WatchedLlama(workload, backend.accelerator, self.notify)
            yield llama_cpp.LlamaSession(watched, workload.decoder, backend)
        else:
            yield LocalSession(workload, backend)

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return True

    def takes_turns(self, backend: driver.ResolvedBackend) -> bool:
        return turns.CAN_PAUSE and backend.runner is None

    def run_in_turns(
        self,
        sessions: Sequence[driver.Session],
        scenarios: Sequence[TurnScenario],
        on_progress: OnReport,
    ) -> list[RunReport]:
        own = cast(Sequence[LocalSession], sessions)
        reports = turns.run_in_turns(list(map(LocalSession.command, own, scenarios)), on_progress)
        return list(map(LocalSession.conclude, own, reports))

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        if runtime == LLAMA_CPP:
            return sha256_of(find_program(llama_cpp.BENCH, self.notify))
        version = machine.installed_version(RUNTIMES[runtime].module)
        if adapter := backend.adapter:
            plugin = machine.installed_version("onnxruntime_ep_webgpu")
            return f"{version} {plugin} {backend.accelerator} {adapter.name} {adapter.driver}"
        return version

    def free_memory_bytes(self) -> int | None:
        return machine.free_memory_bytes()

    def meter(self, backend: driver.ResolvedBackend) -> driver.Meter | None:
        return find_meter(backend)

    def _place_llama(self, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        part = requested.accelerator if requested.names_accelerator else self.info.name
        llama_cpp.check_request(replace(requested, accelerator=part), ("cpu", "gpu"))
        backend = super().place(LLAMA_CPP, driver.RequestedBackend(cores=requested.cores))
        return replace(backend, runner=llama_cpp.BENCH, accelerator=part, part=part)

    def _requested_accelerator(
        self, runtime: str, requested: driver.RequestedBackend
    ) -> tuple[str, int | None]:
        """Return the accelerator that the flags ask for, and the index of its adapter."""
        is_named = requested.names_accelerator or requested.accelerator != "cpu"
        asked = requested.accelerator if is_named else self.info.name
        flag = "--accelerator" if is_named else "--device"
        wanted, colon, number = asked.partition(":")
        supported = _accelerators(runtime)
        kind, _, device_number = self.info.name.partition(":")
        if wanted in ("delegate", "npu") and wanted not in supported:
            other = next(RUNTIMES[name] for name in RUNTIMES if wanted in _accelerators(name))
            problem = f"needs {other.title}. Add --runtime {other.name}"
            if wanted == "delegate":
                raise driver.UnsupportedOptionError(f"A delegate {problem}.")
        elif wanted not in supported or (colon and not number.isdecimal()):
            problem = f"does not apply to {runtime} on this machine, which has {listing(supported)}"
        elif wanted == "delegate" and not requested.options.delegate:
            problem = "needs a library. Name it with --delegate"
        elif wanted not in _ACCELERATORS_BY_NAME.get(kind, supported):
            message = f"{wanted} does not run on {self.info.name}. Leave --device out."
            raise driver.UnsupportedOptionError(message)
        else:
            return wanted, int(number or device_number) if number or device_number else None
        raise driver.UnsupportedOptionError(f"{flag} {asked} {problem}.", option=flag)


def _accelerators(runtime: str) -> list[str]:
    names = list(dict.fromkeys(["cpu", "gpu", *ACCELERATORS.get(runtime, ())]))
    return [*names, "delegate"] if RUNTIMES[runtime].has_delegates else names


def _is_installed(runtime: str) -> bool:
    return find_spec(RUNTIMES[runtime].module) is not None


def _info(part: str) -> driver.DeviceInfo:
    logical, physical = machine.usable_cores()
    return driver.DeviceInfo(
        name=part,
        kind="local",
        identity=part,
        processor=machine.cpu_model(),
        os=machine.os_name(),
        cores=logical,
        default_threads=min(physical, MAX_DEFAULT_THREADS),
        runtimes=tuple(filter(_is_installed, RUNTIMES)),
        # The CPU drives an accelerator, so work on either disturbs the other's timings.
        runs_on=None if part == "cpu" else "cpu",
        capabilities=driver.Capabilities(
            (*RUNTIMES, LLAMA_CPP), writes_profiles=True, runs_loops=True, is_host=True
        ),
    )


def _discover(part: str) -> driver.DeviceInfo | None:
    """Describe an accelerator, or return None if no installed runtime can use it."""
    device, usable, names = _LocalDevice(_info(part)), [], []
    for runtime in filter(_is_installed, RUNTIMES):
        with contextlib.suppress(driver.UnsupportedOptionError):
            backend = device.place(runtime, driver.RequestedBackend())
            usable.append(f"{runtime} ({backend.accelerator})".removesuffix(f" ({part})"))
            names.append(backend.adapter.name if backend.adapter else None)
    if not usable:
        return None
    aliases = ["gpu:0"] if part == "gpu" else []
    if aliases and len(accelerators.probe("cuda").adapters) == 1:
        aliases += ["cuda", "cuda:0"]
    info = replace(device.info, cores=None, default_threads=None, runtimes=tuple(usable))
    return replace(info, aliases=tuple(aliases), processor=next(filter(None, names), None))


def _check_gpu(runtime: str) -> driver.HealthCheck:
    """Report a runtime's GPU. Most machines have none, so a missing one is not a failure."""
    try:
        accelerator, adapter = accelerators.choose_accelerator(
            runtime, "gpu", None, allow_software=False
        )
    except accelerators.IncompatibleBackendError as error:
        return driver.HealthCheck(f"GPU for {runtime}", False, "cuda", str(error))
    except driver.MissingBackendError as error:
        return driver.HealthCheck(f"GPU for {runtime}", True, "none", str(error))
    detail = ", ".join(filter(None, (accelerator, adapter.name, adapter.driver)))
    if accelerator == "cuda" and (reason := accelerators.probe("cuda-inference").reason):
        remedy = f'For CUDA\'s libraries, run pip install "{accelerators.CUDA_PACKAGE}".'
        return driver.HealthCheck(f"GPU for {runtime}", False, f"{detail}: {reason}", remedy)
    return driver.HealthCheck(f"GPU for {runtime}", True, detail)
