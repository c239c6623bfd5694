"""The driver for this machine: its CPU, and its GPUs and NPUs."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.units import MAX_DEFAULT_THREADS
from profiler_cli.devices.driver import (
    AcceleratorOptions,
    Capabilities,
    ConnectionOptions,
    Device,
    DeviceInfo,
    Driver,
    HealthCheck,
    Meter,
    MissingBackendError,
    RequestedBackend,
    ResolvedBackend,
    Session,
    UnsupportedOptionError,
)
from profiler_cli.devices.local import machine
from profiler_cli.devices.local.accelerators import (
    ACCELERATORS,
    choose_accelerator,
    missing_extra,
    probe,
)
from profiler_cli.devices.local.machine import check_machine
from profiler_cli.devices.local.meters import find_meter
from profiler_cli.devices.local.session import LocalSession
from profiler_cli.devices.protocol import ModelWithInputs

_PARTS = re.compile(r"cpu|npu|delegate|(gpu|cuda)(:\d{1,3})?")
_ON_EACH_PART = {
    "cuda": ("cuda", "tensorrt"),
    "gpu": ("gpu", *ACCELERATORS["onnxruntime"]),
    "npu": ("npu",),
    "delegate": ("delegate",),
}


def is_local_name(name: str) -> bool:
    """Tell whether a device's name stands for a part of this machine."""
    return bool(_PARTS.fullmatch(name.strip().lower()))


def local_name_for(accelerator: str) -> str:
    """Return the part of this machine that an accelerator runs on."""
    return accelerator if accelerator in ("cpu", "npu", "delegate") else "gpu"


class LocalDriver(Driver):
    """Offers `cpu`, `gpu`, `npu`, and numbered GPUs such as `cuda:1`."""

    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Return a part of this machine. Whether it is there depends on the runtime."""
        name = name.strip().lower()
        if name in ACCELERATORS["onnxruntime"] and not is_local_name(name):
            raise InputError(f"{name} is no device. Use --accelerator {name}.")
        return _LocalDevice(_info(name)) if is_local_name(name) else None

    def discover(self) -> Sequence[DeviceInfo]:
        """List the CPU, and each accelerator that some runtime can use."""
        numbered = [f"cuda:{each.index}" for each in probe("cuda").adapters]
        parts = ["gpu", *(numbered if len(numbered) > 1 else ()), "npu"]
        return [_info("cpu"), *filter(None, map(_discovered, parts))]

    def diagnose(self) -> Sequence[HealthCheck]:
        """Check the runtimes, what would disturb timings, and what each runtime has for a GPU."""
        return [*check_machine(), *map(_check_gpu, filter(_is_installed, RUNTIMES))]


@dataclass
class _LocalDevice(Device):
    info: DeviceInfo

    def place(self, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
        plain = super().place(runtime, replace(requested, accelerator="cpu"))
        row = RUNTIMES[runtime]
        if row.extra and not _is_installed(runtime):
            raise MissingBackendError(f"{missing_extra(row.title, row.extra)}.")
        wanted, index = self._wanted(runtime, requested)
        options = requested.options
        if wanted == "cpu":
            key_values = options.key_values if row.has_cpu_options else ()
            return replace(plain, part="cpu", options=AcceleratorOptions(key_values))
        if wanted == "delegate":
            return replace(plain, part=wanted, accelerator=wanted, options=options)
        accelerator, adapter = choose_accelerator(runtime, wanted, index, options.allow_software)
        part = self.info.name
        if part == "cpu" or ":" in requested.accelerator:
            part = local_name_for(accelerator) + ("" if index is None else f":{index}")
        options = replace(options, delegate=None)
        return replace(plain, part=part, accelerator=accelerator, adapter=adapter, options=options)

    @contextlib.contextmanager
    def open(self, workload: ModelWithInputs, backend: ResolvedBackend) -> Iterator[Session]:
        yield LocalSession(workload, backend)

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        return True

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        version = _installed_version(RUNTIMES[runtime].module)
        if adapter := backend.adapter:
            plugin = _installed_version("onnxruntime_ep_webgpu")
            return f"{version} {plugin} {backend.accelerator} {adapter.name} {adapter.driver}"
        return version

    def free_memory_bytes(self) -> int | None:
        return machine.free_memory_bytes()

    def meter(self, backend: ResolvedBackend) -> Meter | None:
        return find_meter(backend)

    def _wanted(self, runtime: str, requested: RequestedBackend) -> tuple[str, int | None]:
        """Return the accelerator that the flags ask for, and the number of its adapter."""
        is_named = requested.names_accelerator or requested.accelerator != "cpu"
        asked = requested.accelerator if is_named else self.info.name
        flag = "--accelerator" if is_named else "--device"
        wanted, colon, number = asked.partition(":")
        offered = _accelerators(runtime)
        if wanted in ("delegate", "npu") and wanted not in offered:
            other = next(RUNTIMES[name] for name in RUNTIMES if wanted in _accelerators(name))
            advice = f"Add --runtime {other.name}."
            if wanted == "delegate":
                raise UnsupportedOptionError(f"A delegate needs {other.title}. {advice}")
            raise UnsupportedOptionError(
                f"{flag} {asked} needs {other.title}. {advice}", option=flag
            )
        if wanted not in offered or (colon and not number.isdecimal()):
            raise UnsupportedOptionError(
                f"{flag} {asked} does not apply to {runtime} on this machine, "
                f"which has {listing(offered)}.",
                option=flag,
            )
        if wanted == "delegate" and not requested.options.delegate:
            raise UnsupportedOptionError(
                f"{flag} {asked} needs a library. Name it with --delegate.", option=flag
            )
        kind, _, own_number = self.info.name.partition(":")
        if wanted not in _ON_EACH_PART.get(kind, offered):
            raise UnsupportedOptionError(
                f"{wanted} does not run on {self.info.name}. Leave --device out."
            )
        return wanted, int(number or own_number) if number or own_number else None


def _accelerators(runtime: str) -> list[str]:
    names = list(dict.fromkeys(["cpu", "gpu", *ACCELERATORS.get(runtime, ())]))
    return [*names, "delegate"] if RUNTIMES[runtime].has_delegates else names


@functools.cache
def _installed_version(module: str) -> str | None:
    packages = metadata.packages_distributions().get(module, ())
    return " ".join(map(metadata.version, packages)) or None


def _is_installed(runtime: str) -> bool:
    return find_spec(RUNTIMES[runtime].module) is not None


def _info(part: str) -> DeviceInfo:
    logical, physical = machine.usable_cores()
    runtimes = list(filter(_is_installed, RUNTIMES))
    return DeviceInfo(
        name=part,
        kind="local",
        identity=part,
        processor=machine.cpu_model(),
        os=machine.os_name(),
        cores=logical,
        default_threads=min(physical, MAX_DEFAULT_THREADS),
        runtimes=tuple(runtimes),
        # The CPU drives an accelerator, so work on either disturbs the other's timings.
        runs_on=None if part == "cpu" else "cpu",
        capabilities=Capabilities(tuple(RUNTIMES), writes_profiles=True, is_host=True),
    )


def _discovered(part: str) -> DeviceInfo | None:
    device, usable, names = _LocalDevice(_info(part)), [], []
    for runtime in filter(_is_installed, RUNTIMES):
        with contextlib.suppress(UnsupportedOptionError):
            backend = device.place(runtime, RequestedBackend())
            usable.append(f"{runtime} ({backend.accelerator})".removesuffix(f" ({part})"))
            names.append(backend.adapter.name if backend.adapter else None)
    own = replace(device.info, cores=None, default_threads=None, runtimes=tuple(usable))
    aliases = ("gpu:0", *("cuda", "cuda:0") * (len(probe("cuda").adapters) == 1))
    own = replace(own, aliases=aliases if part == "gpu" else ())
    return replace(own, processor=next(filter(None, names), None)) if usable else None


def _check_gpu(runtime: str) -> HealthCheck:
    """Most machines have no GPU, so the lack of one is no failure."""
    try:
        accelerator, adapter = choose_accelerator(runtime, "gpu", None, allow_software=False)
    except MissingBackendError as error:
        return HealthCheck(f"GPU for {runtime}", True, "none", str(error))
    detail = ", ".join(filter(None, (accelerator, adapter.name, adapter.driver)))
    return HealthCheck(f"GPU for {runtime}", True, detail)
