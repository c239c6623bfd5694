"""The programs that can time a model on a remote device: mprof's agent, and vendors' tools."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.remote.agent_build import agent_for
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.scenarios import ProfileScenario, Scenario, TextScenario, TimedScenario
from profiler_cli.devices.transport.shell import signal_in
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS, benchmark_model, llama_cpp
from profiler_cli.devices.vendor_tools.base import ToolRequest, read_delegation
from profiler_cli.devices.watchdog import LACKS_OPERATOR

AGENT = "agent"
AGENT_ACCELERATORS = {"onnxruntime": ("cpu", "xnnpack", "nnapi", "qnn"), "litert": ("cpu", "gpu")}
_MODEL_NAMES = {"onnxruntime": "model.onnx", "litert": "model.tflite"}
_FALLBACKS = {
    "litert": "--runner benchmark_model",
    "onnxruntime": "--runner onnxruntime_perf_test, with a build that your device file names",
}


class RemoteProgram(Protocol):
    """A program that has been pushed to the device, with everything that it needs."""

    #: Where the linker should look for libraries.
    library_folders: list[str]

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return a command line, or raise UnsupportedOptionError. Outputs go to `scratch`."""

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Complete a report from the log, which holds the lines outside the runner protocol."""


class AgentProgram:
    """mprof's agent, with a runtime's library."""

    def __init__(
        self,
        workload: ModelWithInputs,
        backend: ResolvedBackend,
        libraries: RuntimeLibraries,
        cache: RemoteFileCache,
    ) -> None:
        accelerator = backend.accelerator
        self._workload, self._accelerator, self._device = workload, accelerator, libraries.device
        library = libraries.runtime(workload.runtime, with_gpu=accelerator == "gpu")
        self._version, self._system = library.version, libraries.platform.system
        self._program = _push_agent(libraries, cache)
        self.library_folders = [cache.put(library.by_name, workload.runtime)]
        self._flags = [
            f"--library={self.library_folders[0]}/{library.files[0].name}",
            f"--accelerator={accelerator}",
            f"--transfer={int(backend.options.transfer)}",
        ]
        if accelerator == "gpu":
            self._flags.append(f"--accelerator-path={self.library_folders[0]}")
        if qnn := _push_qnn(accelerator, libraries, cache, self.library_folders):
            self._flags.append(f"--accelerator-path={qnn}")
        self._paths = _push_model(workload, {}, cache) | _push_inputs(workload, cache)
        for part in workload.parts:
            alone = replace(workload, model=part.model, external_files=part.external_files)
            self._paths |= _push_model(alone, {}, cache)

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return the runner protocol's flags, and the agent's own."""
        paths = dict(self._paths)
        if scenario.folder and scratch:
            paths[scenario.folder] = scratch
        flags = runner_flags(self._workload, scenario, paths.__getitem__)
        return [self._program, *self._flags, *flags]

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Add the facts that only the runtime's log has, or say why the agent could not start."""
        runtime = self._workload.runtime
        if "runtime" not in report.facts and report.status != "timeout":
            # No runtime was loaded, so the cause comes from the linker or the shell.
            cause = report.cause or log.strip().rpartition("\n")[2]
            report.status = "failed"
            report.error = (
                f"The agent cannot start on {self._device}: {cause or f'exit status {status}'}."
            )
            if self._system == "android":
                report.error += f" The vendor's tool may run there: try {_FALLBACKS[runtime]}."
            return report
        report.facts.setdefault("runtime_version", self._version)
        if runtime == "litert" and report.status in ("failed", "unsupported"):
            errors = re.findall(r"(?m)^(?=ERROR)(?:ERROR: )?(.*)$", log)
            report.error = " ".join([report.error or "", *errors[-2:]])
            if LACKS_OPERATOR.search(log):
                report.status = "unsupported"
        if self._accelerator == "gpu":
            delegation = read_delegation(log, self._accelerator)
            # The agent reports only whether all nodes were delegated. The log may have the count.
            if "nodes" in delegation or report.facts.get("nodes_on_cpu") == "some":
                report.facts |= delegation
        return report


class VendorProgram:
    """A benchmark tool that a runtime's vendor publishes."""

    def __init__(
        self,
        workload: ModelWithInputs,
        backend: ResolvedBackend,
        libraries: RuntimeLibraries,
        cache: RemoteFileCache,
        scratch: Path,
    ) -> None:
        self._tool, self._workload = VENDOR_TOOLS[backend.runner or ""], workload
        accelerator = self._accelerator = backend.accelerator
        self._libraries, self._cache = libraries, cache
        self.library_folders: list[str] = []
        self._push_program(benchmark_model.needs_interpreter(workload, accelerator))
        self._qnn = _push_qnn(accelerator, libraries, cache, self.library_folders)
        paths = _push_model(workload, self._tool.companions(workload, scratch), cache)
        self._model = paths[workload.model]

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return the program's own flags."""
        assert isinstance(scenario, TimedScenario)  # `runs_sets` is false for these programs
        if isinstance(scenario, ProfileScenario):
            self._tool.reject_flags({"--per-op": not self._tool.times_operators})
            self._push_program(needs_interpreter=True)  # LiteRT's program prints no such table
        self._request = ToolRequest(
            self._workload, scenario, self._accelerator, self._model, self._qnn
        )
        return [self._program, *self._tool.arguments(self._request)]

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Read the program's log, unless it was stopped or a signal ended it."""
        if report.status is None and not signal_in(status):
            report = self._tool.conclude(self._request, log, status)
        report.facts.setdefault("runtime_version", self._version)
        return report

    def _push_program(self, needs_interpreter: bool) -> None:
        name, libraries = self._tool.name, self._libraries
        tool = libraries.user_build(name) or libraries.benchmark_model(needs_interpreter)
        folder = self._cache.put(tool.by_name, name)
        self._program, self._version = f"{folder}/{tool.files[0].name}", tool.version
        self.library_folders[:1] = [folder]


class LlamaProgram:
    """One of llama.cpp's programs, under the agent, which reports its peak memory."""

    def __init__(
        self, workload: ModelWithInputs, libraries: RuntimeLibraries, cache: RemoteFileCache
    ) -> None:
        self._workload, self._libraries, self._cache = workload, libraries, cache
        self._agent = _push_agent(libraries, cache)
        self._model = _push_model(workload, {}, cache)[workload.model]
        self.library_folders: list[str] = []
        self._has_output = False

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Push the scenario's program, and return its command line."""
        assert self._workload.decoder
        name = llama_cpp.program_for(scenario)
        tool = self._libraries.llama_program(name)
        self.library_folders = [self._cache.put(tool.by_name, name)]
        self._has_output = isinstance(scenario, TextScenario) and scenario.keeps_logits
        flags = llama_cpp.arguments(self._workload.decoder, scenario, "cpu", self._model, scratch)
        return [self._agent, "--watch", f"{self.library_folders[0]}/{tool.files[0].name}", *flags]

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """List the file of logits as an output, so that it is pulled."""
        if self._has_output and any("Final estimate" in line for line in report.lines):
            report.outputs.append(("uint8", ()))
        return report


def _push_agent(libraries: RuntimeLibraries, cache: RemoteFileCache) -> str:
    agent = agent_for(libraries.platform, libraries.notify)
    return f"{cache.put({'mprof-agent': agent}, 'the agent')}/mprof-agent"


def _push_model(
    workload: ModelWithInputs, beside: Mapping[str, Path], cache: RemoteFileCache
) -> dict[Path, str]:
    """Push the model under a plain name, and its external data under the names that it expects."""
    model = workload.model
    files = {path.relative_to(model.parent).as_posix(): path for path in workload.external_files}
    name = _MODEL_NAMES.get(workload.runtime, workload.stored_name)
    while name in files:
        name = f"_{name}"
    folder = cache.put({**files, **beside, name: model}, model.name, workload.is_kept)
    return {model: f"{folder}/{name}"}


def _push_inputs(workload: ModelWithInputs, cache: RemoteFileCache) -> dict[Path, str]:
    files = {file.path.name: file.path for file in workload.input_files}
    folder = cache.put(files, "the inputs", workload.is_kept)
    return {path: f"{folder}/{name}" for name, path in files.items()}


def _push_qnn(
    accelerator: str, libraries: RuntimeLibraries, cache: RemoteFileCache, folders: list[str]
) -> str | None:
    """Push the user's QNN libraries if they are needed, and return the back end's remote path."""
    backend = libraries.user_build("qnn") if accelerator == "qnn" else None
    if backend is None:
        return None
    folders.append(cache.put(backend.by_name, "QNN"))
    return f"{folders[-1]}/{backend.files[0].name}"
