"""The driver for Android phones and for Linux boards that speak ADB, and a phone's fuel gauge."""

import contextlib
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import cast

from profiler_cli.analysis.hardware.device_files import DeviceFile, find_device_file
from profiler_cli.core.errors import DeviceError, InputError, MprofError, listing
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices import driver
from profiler_cli.devices.android import finding
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.remote import programs
from profiler_cli.devices.remote.agent_build import find_platform
from profiler_cli.devices.remote.file_cache import ROOT, RemoteFileCache
from profiler_cli.devices.remote.hardware import choose_cores, read_conditions
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.remote.session import RemoteSession, run_in_turns, stop_runner
from profiler_cli.devices.scenarios import TurnScenario
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.devices.transport.base import Transport
from profiler_cli.devices.trust import require_trust
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS, llama_cpp

_LOG = f"{ROOT}/gauge.log"
_BATTERY = "/sys/class/power_supply/battery"
# Each command prints microamperes and microvolts. SELinux blocks the files on many phones, and the
# battery service reports the current only since Android 15.
_READ_COMMANDS = (
    f"cat {_BATTERY}/current_now {_BATTERY}/voltage_now",
    "cmd battery get -f current_now; echo $(dumpsys battery | sed -n 's/^ *voltage: *//p')000",
)
# The logger ends when its log is removed, or after 10 minutes if the host has gone.
_LOGGER_SCRIPT = """n=0; while [ -e {log} ] && [ $((n += 1)) -le 1200 ]; do
read -r up rest </proc/uptime; echo "$up" $({read}); sleep 0.5; done"""
#: Some vendors report milliamperes, which gives a power outside this range.
_PLAUSIBLE_W = 0.05, 40.0
_FORMATS = {"onnxruntime": "ONNX", "litert": "TFLite"}


@dataclass
class _FuelGauge(driver.Meter):
    """A phone's fuel gauge, which shows the phone's power only while nothing charges it."""

    transport: Transport
    read: str
    source = "the battery's fuel gauge, the whole phone"
    window_s = 8.0  # a gauge averages over a second or more

    @contextlib.contextmanager
    def record(self) -> Iterator[list[driver.MeterReading]]:
        """Log on the phone itself, since the transport is busy with the runner meanwhile."""
        logger = shlex.quote(_LOGGER_SCRIPT.format(log=_LOG, read=self.read))
        readings: list[driver.MeterReading] = []
        try:
            # adbd's shell has a terminal, which sends SIGHUP to a child that has not yet detached.
            start = f"trap '' HUP; setsid sh -c {logger} >>{_LOG} 2>/dev/null &"
            start = f": >{_LOG}; {start} cat /proc/uptime"
            uptime = re.match(r"\d+\.\d+", shell.run(self.transport, start).text)
            if uptime is None:
                raise DeviceError("The phone does not report its uptime.")
            offset_s = time.monotonic() - float(uptime[0])
            yield readings
            readings += integrate_power(shell.run(self.transport, f"cat {_LOG}").text, offset_s)
            if read_conditions(self.transport, ()).charging is not False:
                raise DeviceError("The phone was plugged in during the measurement.")
        finally:
            with contextlib.suppress(DeviceError):
                shell.run(self.transport, f"rm -f {_LOG}")
            self.transport.release()


def find_gauge(transport: Transport) -> driver.Meter | None:
    """Return the fuel gauge, if it can be read and the phone is running on its battery."""
    if read_conditions(transport, ()).charging is not False:
        return None
    for command in _READ_COMMANDS:
        if re.fullmatch(r"-?\d+\n\d+", shell.run(transport, command).text):
            return _FuelGauge(transport, command)
    return None


def integrate_power(log: str, offset_s: float) -> list[driver.MeterReading]:
    """Integrate lines of uptime, current and voltage into energy. The current has either sign."""
    found = re.findall(r"(?m)^(\d+\.\d+) -?(\d+) (\d+)$", log)
    powers = [(float(up) + offset_s, int(ua) * int(uv) / 1e12) for up, ua, uv in found]
    peak_w = max((watts for _, watts in powers), default=0)
    if not _PLAUSIBLE_W[0] <= peak_w <= _PLAUSIBLE_W[1]:
        raise DeviceError(f"The fuel gauge reports an implausible peak of {peak_w:.2g} W.")
    readings = [driver.MeterReading(powers[0][0], 0.0)]
    for (start_s, start_w), (end_s, end_w) in pairwise(powers):
        joules = (end_s - start_s) * (start_w + end_w) / 2
        readings.append(driver.MeterReading(end_s, readings[-1].joules + joules))
    return readings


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
        if runtime == LLAMA_CPP:
            llama_cpp.check_request(requested, ("cpu",))
            for program in (llama_cpp.BENCH, llama_cpp.PERPLEXITY):
                self._check_user_build(program, required=False)
            runner = llama_cpp.BENCH
        else:
            self._check_runner(runtime, runner, accelerator)
        info, cores = self.info, None
        if requested.cores is not None:
            cores = choose_cores(requested.cores, info.clusters, info.name)
        # Only the agent's GPU path can leave the copies out of the timings.
        transfer = requested.options.transfer or (runner, accelerator) != (programs.AGENT, "gpu")
        options = driver.AcceleratorOptions(transfer=transfer)
        threads = len(cores or ()) or info.default_threads or 1
        return driver.ResolvedBackend(runner, accelerator, cores, threads, options)

    def _check_runner(self, runtime: str, runner: str, accelerator: str) -> None:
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

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        info, cache, libraries = self.info, self._cache, self._libraries()
        with self._using_transport(), cache.in_use(), scratch_folder() as scratch:
            stop_runner(self._transport)
            program: programs.RemoteProgram
            if workload.runtime == LLAMA_CPP:
                program = programs.LlamaProgram(workload, libraries, cache)
            elif backend.runner in VENDOR_TOOLS:
                program = programs.VendorProgram(workload, backend, libraries, cache, scratch)
            else:
                workload = _for_agent(workload, scratch)
                program = programs.AgentProgram(workload, backend, libraries, cache)
            session = RemoteSession(self._transport, cache, program, info.clusters, backend.cores)
            if workload.runtime == LLAMA_CPP and workload.decoder:
                yield llama_cpp.LlamaSession(session, workload.decoder, backend)
            else:
                yield session
            if not workload.is_kept:
                cache.remove_temporary()

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return backend.runner in (programs.AGENT, llama_cpp.BENCH)

    def takes_turns(self, backend: driver.ResolvedBackend) -> bool:
        return backend.runner == programs.AGENT

    def run_in_turns(
        self,
        sessions: Sequence[driver.Session],
        scenarios: Sequence[TurnScenario],
        on_progress: OnReport,
    ) -> list[RunReport]:
        return run_in_turns(cast(Sequence[RemoteSession], sessions), scenarios, on_progress)

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        libraries = self._libraries()
        if backend.runner and backend.runner != programs.AGENT:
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
