"""A device with a shell, to which mprof pushes its agent and a runtime: a phone or a Linux host."""

import contextlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from profiler_cli.analysis.hardware.device_files import DeviceFile
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.record import Conditions
from profiler_cli.core.runtimes import DEFAULT_RUNTIMES, LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices import driver
from profiler_cli.devices.clusters import choose_cores
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.remote import programs
from profiler_cli.devices.remote.agent_build import find_platform
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.remote.session import RemoteSession, run_in_turns, stop_runner
from profiler_cli.devices.scenarios import TurnScenario
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import Transport
from profiler_cli.devices.trust import require_trust
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS, llama_cpp

CAPABILITIES = driver.Capabilities(
    (*DEFAULT_RUNTIMES, LLAMA_CPP),
    writes_profiles=True,
    runs_loops=True,
    keeps_files=True,
    is_standalone=True,
)
_FORMATS = {"onnxruntime": "ONNX", "litert": "TFLite"}


class RemoteDevice(driver.Device):
    """Runs models over a transport. A subclass adds what its operating system reports."""

    def __init__(
        self,
        info: driver.DeviceInfo,
        transport: Transport,
        libc: str | None,
        entry: DeviceFile | None,
        connection: driver.ConnectionOptions,
    ) -> None:
        self.info, self.transport, self.connection = info, transport, connection
        self._libc, self._entry = libc, entry
        self.cache = RemoteFileCache(transport, info.name, connection.notify)

    @abstractmethod
    def conditions(self) -> Conditions:
        """Read the temperature and the clocks, and the battery if there is one."""

    @abstractmethod
    def is_same_device(self) -> bool:
        """Tell whether the transport, connected anew, still leads to this device."""

    def logged_errors(self) -> list[str]:
        """Return what the last runner wrote to the system's log about its failure."""
        return []

    def reserved(self) -> contextlib.AbstractContextManager[None]:
        """Keep the commands of other machines off the device, if it has a lock for that."""
        return contextlib.nullcontext()

    def agent_accelerators(self, runtime: str) -> Sequence[str]:
        """Return the accelerators that the agent can use here."""
        return programs.AGENT_ACCELERATORS[runtime]

    def runner_variables(self, backend: driver.ResolvedBackend) -> Mapping[str, str]:
        """Return the environment variables that a runner needs on this system."""
        return {}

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
        supported = tool.accelerators if tool else self.agent_accelerators(runtime)
        if accelerator not in supported:
            raise driver.UnsupportedOptionError(
                f"--accelerator {accelerator} is not supported by the {runner} for "
                f"{_FORMATS[runtime]} models on {self.info.name}. Use {listing(supported)}.",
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
        with self.using_transport(), self.cache.in_use(), scratch_folder() as scratch:
            with self.reserved():
                stop_runner(self.transport)
                program = self._push(workload, backend, scratch)
            session = RemoteSession(self, program, backend.cores, self.runner_variables(backend))
            if workload.runtime == LLAMA_CPP and workload.decoder:
                yield llama_cpp.LlamaSession(session, workload.decoder, backend)
            else:
                yield session
            if not workload.is_kept:
                self.cache.remove_temporary()

    def _push(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend, scratch: Path
    ) -> programs.RemoteProgram:
        libraries = self._libraries()
        if workload.runtime == LLAMA_CPP:
            return programs.LlamaProgram(workload, libraries, self.cache)
        if backend.runner in VENDOR_TOOLS:
            return programs.VendorProgram(workload, backend, libraries, self.cache, scratch)
        return programs.AgentProgram(_for_agent(workload, scratch), backend, libraries, self.cache)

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
        with self.using_transport():
            text = shell.run(self.transport, "cat /proc/meminfo").text
        found = re.search(r"(?m)^MemAvailable: +(\d+) kB", text)
        return 1024 * int(found[1]) if found else None

    def reconnect(self) -> None:
        with self.using_transport():
            self.transport.connect(0)
            if not self.is_same_device():
                serial = self.transport.serial
                raise driver.DisconnectedError(f"Another device now answers as {serial}.")

    def private_names(self) -> list[str]:
        names = [self.info.name, self.transport.serial, self.transport.folder]
        with contextlib.suppress(DeviceError), self.using_transport():
            names += shell.run(self.transport, "uname -n; id -un").text.split()
        return [*super().private_names(), *names]

    def clean(self) -> int:
        with self.using_transport():
            return self.cache.clean()

    def close(self) -> None:
        self.transport.close()

    def _libraries(self) -> RuntimeLibraries:
        platform = find_platform(self.info.name, self.info.abi or "unknown", self._libc)
        return RuntimeLibraries(self.info.name, platform, self._entry, self.connection.notify)

    @contextlib.contextmanager
    def using_transport(self) -> Iterator[None]:
        """Release the transport after a block."""
        try:
            yield
        finally:
            self.transport.release()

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
        if not self.connection.trust:
            require_trust(entry.path, paths)


def _for_agent(workload: ModelWithInputs, folder: Path) -> ModelWithInputs:
    """Store a TFLite model's output shapes, which the agent's compiled model needs up front."""
    if workload.runtime != "litert":
        return workload
    from profiler_cli.graph.rewrite.tflite_copy import with_stored_outputs

    model = with_stored_outputs(workload.model, workload.signature, workload.output_shapes, folder)
    return replace(workload, model=model)
