"""The driver for phones."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import DeviceFile, find_device_file
from profiler_cli.core.errors import InputError, MprofError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.android.battery_meter import find_gauge
from profiler_cli.devices.android.finding import (
    PhoneProperties,
    attached_phones,
    find_phone,
    phone_aliases,
    read_properties,
)
from profiler_cli.devices.driver import (
    AcceleratorOptions,
    ConnectionOptions,
    Device,
    DeviceInfo,
    DisconnectedError,
    Driver,
    HealthCheck,
    Meter,
    RequestedBackend,
    ResolvedBackend,
    Session,
    UnsupportedOptionError,
)
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.remote.agent_build import find_platform
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.hardware import choose_cores
from profiler_cli.devices.remote.programs import (
    AGENT,
    AGENT_ACCELERATORS,
    AgentProgram,
    RemoteProgram,
    VendorProgram,
)
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.remote.session import RemoteSession, stop_runner
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.devices.transport.base import Transport
from profiler_cli.devices.trust import require_trust
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS

_FORMATS = {"onnxruntime": "ONNX", "litert": "TFLite"}


class AndroidDriver(Driver):
    """Offers whatever speaks ADB."""

    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Return the phone that a device file, a model, a serial or an address stands for."""
        entry = find_device_file(name)
        found = find_phone(choose_adb_backend(), name, entry, connection)
        return found and _Phone(entry.name if entry else name, *found, entry, connection)

    def discover(self) -> Sequence[DeviceInfo]:
        """List the attached phones, ready or not."""
        return self.discover_besides(())

    def discover_besides(self, busy: Sequence[DeviceInfo]) -> Sequence[DeviceInfo]:
        """List the others."""
        phones = attached_phones(choose_adb_backend(), [info.name for info in busy])
        return [replace(phone.info, aliases=phone_aliases(phone)) for phone in phones]

    def diagnose(self) -> Sequence[HealthCheck]:
        """Check the way to phones, and the state of each."""
        try:
            adb = choose_adb_backend()
            checks, phones = [adb.check()], attached_phones(adb)
        except MprofError as error:
            return [HealthCheck("ADB", False, str(error))]
        return checks + [
            HealthCheck("phone", phone.info.state == "ready", str(phone), phone.info.remedy)
            for phone in phones
        ]


class _Phone(Device):
    def __init__(
        self,
        name: str,
        transport: Transport,
        facts: PhoneProperties,
        entry: DeviceFile | None,
        connection: ConnectionOptions,
    ) -> None:
        self.info = replace(facts.info, name=name)
        self._transport, self._libc, self._entry, self._connection = (
            transport,
            facts.libc,
            entry,
            connection,
        )
        self._store = RemoteFileCache(transport, name, connection.notify)

    def place(self, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
        runner, accelerator = requested.runner or AGENT, requested.accelerator
        if runner != AGENT and runner not in VENDOR_TOOLS:
            raise UnsupportedOptionError(
                f"--runner {runner} is unknown. Use {listing([AGENT, *VENDOR_TOOLS])}.",
                option="--runner",
            )
        if runner != AGENT and VENDOR_TOOLS[runner].runtime != runtime:
            raise UnsupportedOptionError(
                f"--runner {runner} does not run {_FORMATS[runtime]} models.", option="--runner"
            )
        offered = (
            AGENT_ACCELERATORS[runtime] if runner == AGENT else VENDOR_TOOLS[runner].accelerators
        )
        if accelerator not in offered:
            raise UnsupportedOptionError(
                f"--accelerator {accelerator} is not one that the {runner} has for "
                f"{_FORMATS[runtime]} models. Use {listing(offered)}.",
                option="--accelerator",
            )
        if runner == AGENT:
            self._check_copies(runtime, required=accelerator == "qnn")
        else:
            self._check_copies(runner, required=runner != "benchmark_model")
        if accelerator == "qnn":
            self._check_copies("qnn", required=True)
        info = self.info
        cores = (
            None
            if requested.cores is None
            else choose_cores(requested.cores, info.clusters, info.name)
        )
        options = AcceleratorOptions(
            transfer=requested.options.transfer or (runner, accelerator) != (AGENT, "gpu")
        )
        threads = len(cores or ()) or info.default_threads or 1
        return ResolvedBackend(runner, accelerator, cores, threads, options)

    @contextlib.contextmanager
    def open(self, workload: ModelWithInputs, backend: ResolvedBackend) -> Iterator[Session]:
        info, store, tools = self.info, self._store, self._tools()
        with (
            self._using_link(),
            store.in_use(),
            scratch_folder() as scratch,
        ):
            stop_runner(self._transport)
            program: RemoteProgram
            if backend.runner in VENDOR_TOOLS:
                program = VendorProgram(
                    backend.runner, workload, backend.accelerator, tools, store, scratch
                )
            else:
                program = AgentProgram(_for_agent(workload, scratch), backend, tools, store)
            yield RemoteSession(self._transport, store, program, info.clusters, backend.cores)
            if not workload.is_kept:
                store.remove_unkept()

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        return backend.runner == AGENT

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        tools = self._tools()
        if backend.runner in VENDOR_TOOLS:
            copy = tools.copy_of(backend.runner)  # mprof's own version pins the download
            return copy.version if copy else None
        return tools.runtime(runtime, with_gpu=backend.accelerator == "gpu").version

    def free_memory_bytes(self) -> int | None:
        with self._using_link():
            text = shell.run(self._transport, "cat /proc/meminfo").text
        found = re.search(r"(?m)^MemAvailable: +(\d+) kB", text)
        return 1024 * int(found[1]) if found else None

    def meter(self, backend: ResolvedBackend) -> Meter | None:
        with self._using_link():
            return find_gauge(self._transport)

    def reconnect(self) -> None:
        with self._using_link():
            self._transport.connect(0)
            if read_properties(self._transport).info.serial != self.info.serial:
                raise DisconnectedError(f"Another phone now answers as {self._transport.serial}.")

    def clean(self) -> int:
        with self._using_link():
            return self._store.clean()

    def close(self) -> None:
        self._transport.close()

    def _tools(self) -> RuntimeLibraries:
        platform = find_platform(self.info.name, self.info.abi or "unknown", self._libc)
        return RuntimeLibraries(self.info.name, platform, self._entry, self._connection.notify)

    @contextlib.contextmanager
    def _using_link(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._transport.release()

    def _check_copies(self, tool: str, required: bool) -> None:
        """Check the user's own copy of a tool, if the device file names one."""
        entry = self._entry
        if entry is None or tool not in entry.copies:
            if required:
                section = "programs" if tool in VENDOR_TOOLS else "libraries"
                raise UnsupportedOptionError(
                    f"This needs your own build of {tool}. Name it in a device file, as "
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
    """The agent runs a TFLite file as a compiled model, which must know its outputs' shapes."""
    if workload.runtime != "litert":
        return workload
    from profiler_cli.graph.rewrite.tflite_copy import with_stored_outputs

    model = with_stored_outputs(workload.model, workload.signature, workload.output_shapes, folder)
    return replace(workload, model=model)
