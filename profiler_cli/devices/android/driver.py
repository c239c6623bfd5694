"""The driver for Android phones, and for Linux boards that speak ADB."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import DeviceFile, find_device_file
from profiler_cli.core.errors import InputError, MprofError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices import driver
from profiler_cli.devices.android import finding
from profiler_cli.devices.android.battery_meter import find_gauge
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.remote import programs
from profiler_cli.devices.remote.agent_build import find_platform
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.hardware import choose_cores
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.remote.session import RemoteSession, stop_runner
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.devices.trust import require_trust
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS

_FORMATS = {"onnxruntime": "ONNX", "litert": "TFLite"}


class AndroidDriver(driver.Driver):
    """Finds every device that speaks ADB."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Return the phone that a device file, a model, a serial or an address stands for."""
        entry = find_device_file(name)
        if phone := finding.find_phone(choose_adb_backend(), name, entry, connection):
            info = replace(phone.info, name=entry.name if entry else name)
            return _Phone(replace(phone, info=info), entry, connection)
        return None

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List the attached phones, ready or not."""
        return self.discover_besides(())

    def discover_besides(self, busy: Sequence[driver.DeviceInfo]) -> Sequence[driver.DeviceInfo]:
        """List the attached phones without contacting the busy ones."""
        phones = finding.attached_phones(choose_adb_backend(), [info.name for info in busy])
        return [replace(phone.info, aliases=finding.phone_aliases(phone)) for phone in phones]

    def diagnose(self) -> Sequence[driver.HealthCheck]:
        """Check that ADB works, and the state of each phone."""
        try:
            adb = choose_adb_backend()
            checks, phones = [adb.check()], finding.attached_phones(adb)
        except MprofError as error:
            return [driver.HealthCheck("ADB", False, str(error))]
        return checks + [
            driver.HealthCheck("phone", phone.info.state == "ready", str(phone), phone.info.remedy)
            for phone in phones
        ]


class _Phone(driver.Device):
    def __init__(
        self, phone: finding.Phone, entry: DeviceFile | None, connection: driver.ConnectionOptions
    ) -> None:
        self.info, self._transport, self._libc = phone.info, phone.transport, phone.libc
        self._entry, self._connection = entry, connection
        self._cache = RemoteFileCache(phone.transport, phone.info.name, connection.notify)

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        runner, accelerator = requested.runner or programs.AGENT, requested.accelerator
        tool = VENDOR_TOOLS.get(runner)
        if tool is None and runner != programs.AGENT:
            known = listing([programs.AGENT, *VENDOR_TOOLS])
            message = f"--runner {runner} is unknown. Use {known}."
            raise driver.UnsupportedOptionError(message, option="--runner")
        if tool and tool.runtime != runtime:
            message = f"--runner {runner} does not run {_FORMATS[runtime]} models."
            raise driver.UnsupportedOptionError(message, option="--runner")
        supported = tool.accelerators if tool else programs.AGENT_ACCELERATORS[runtime]
        if accelerator not in supported:
            raise driver.UnsupportedOptionError(
                f"--accelerator {accelerator} is not supported by the {runner} for "
                f"{_FORMATS[runtime]} models. Use {listing(supported)}.",
                option="--accelerator",
            )
        if runner == programs.AGENT:
            self._check_user_build(runtime, required=accelerator == "qnn")
        else:
            self._check_user_build(runner, required=runner != "benchmark_model")
        if accelerator == "qnn":
            self._check_user_build("qnn", required=True)
        info, cores = self.info, None
        if requested.cores is not None:
            cores = choose_cores(requested.cores, info.clusters, info.name)
        # Only the agent's GPU path can leave the copies out of the timings.
        transfer = requested.options.transfer or (runner, accelerator) != (programs.AGENT, "gpu")
        options = driver.AcceleratorOptions(transfer=transfer)
        threads = len(cores or ()) or info.default_threads or 1
        return driver.ResolvedBackend(runner, accelerator, cores, threads, options)

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        info, cache, libraries = self.info, self._cache, self._libraries()
        with self._using_transport(), cache.in_use(), scratch_folder() as scratch:
            stop_runner(self._transport)
            program: programs.RemoteProgram
            if backend.runner in VENDOR_TOOLS:
                program = programs.VendorProgram(workload, backend, libraries, cache, scratch)
            else:
                workload = _for_agent(workload, scratch)
                program = programs.AgentProgram(workload, backend, libraries, cache)
            yield RemoteSession(self._transport, cache, program, info.clusters, backend.cores)
            if not workload.is_kept:
                cache.remove_temporary()

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return backend.runner == programs.AGENT

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        libraries = self._libraries()
        if backend.runner in VENDOR_TOOLS:
            copy = libraries.user_build(backend.runner)  # mprof's own version pins the download
            return copy.version if copy else None
        return libraries.runtime(runtime, with_gpu=backend.accelerator == "gpu").version

    def free_memory_bytes(self) -> int | None:
        with self._using_transport():
            text = shell.run(self._transport, "cat /proc/meminfo").text
        found = re.search(r"(?m)^MemAvailable: +(\d+) kB", text)
        return 1024 * int(found[1]) if found else None

    def meter(self, backend: driver.ResolvedBackend) -> driver.Meter | None:
        with self._using_transport():
            return find_gauge(self._transport)

    def reconnect(self) -> None:
        with self._using_transport():
            self._transport.connect(0)
            if finding.read_phone(self._transport).info.serial != self.info.serial:
                serial = self._transport.serial
                raise driver.DisconnectedError(f"Another phone now answers as {serial}.")

    def clean(self) -> int:
        with self._using_transport():
            return self._cache.clean()

    def close(self) -> None:
        self._transport.close()

    def _libraries(self) -> RuntimeLibraries:
        platform = find_platform(self.info.name, self.info.abi or "unknown", self._libc)
        return RuntimeLibraries(self.info.name, platform, self._entry, self._connection.notify)

    @contextlib.contextmanager
    def _using_transport(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._transport.release()

    def _check_user_build(self, tool: str, required: bool) -> None:
        """Check that the user's own build of a tool exists and is trusted, or is not required."""
        entry = self._entry
        if entry is None or tool not in entry.copies:
            if required:
                section = "programs" if tool in VENDOR_TOOLS else "libraries"
                raise driver.UnsupportedOptionError(
                    f"This run needs your own build of {tool}. Name it in a device file, as "
                    f'"{section}: {{{tool}: FILE}}".'
                )
            return
        paths = [Path(file) for file in entry.copies[tool]]
        for path in paths:
            if not path.is_file():
                raise InputError(f"{entry.path} names {path}, which is not a file.")
        if not self._connection.trust:
            require_trust(entry.path, paths)


def _for_agent(workload: ModelWithInputs, folder: Path) -> ModelWithInputs:
    """Store a TFLite model's output shapes, which the agent's compiled model needs up front."""
    if workload.runtime != "litert":
        return workload
    from profiler_cli.graph.rewrite.tflite_copy import with_stored_outputs

    model = with_stored_outputs(workload.model, workload.signature, workload.output_shapes, folder)
    return replace(workload, model=model)
