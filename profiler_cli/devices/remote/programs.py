"""The two routes to a timing on a phone: our agent, and a maker's program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.remote.agent_build import agent_for
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.runtime_libs import RuntimeLibraries
from profiler_cli.devices.scenarios import ProfileScenario, Scenario, TimedScenario
from profiler_cli.devices.transport.shell import signal_in
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS, benchmark_model
from profiler_cli.devices.vendor_tools.base import ToolRequest
from profiler_cli.devices.vendor_tools.delegation import read_delegation
from profiler_cli.devices.watchdog import LACKS_OPERATOR

AGENT = "agent"
AGENT_ACCELERATORS = {"onnxruntime": ("cpu", "xnnpack", "nnapi", "qnn"), "litert": ("cpu", "gpu")}
_OTHER_ROUTE = {
    "litert": "--runner benchmark_model",
    "onnxruntime": "--runner onnxruntime_perf_test, with a build that your device file names",
}


class RemoteProgram(Protocol):
    """A program that has been pushed, with all that it needs."""

    #: Where the linker should look for libraries.
    library_folders: list[str]

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return one process's command line, given a folder for files, or raise UnsuitedError."""

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Complete a report from the lines outside our protocol, if they tell how it ended."""


class AgentProgram:
    """Our agent, with a runtime's library."""

    def __init__(
        self,
        workload: ModelWithInputs,
        backend: ResolvedBackend,
        tools: RuntimeLibraries,
        store: RemoteFileCache,
    ) -> None:
        accelerator = backend.accelerator
        self._workload, self._accelerator, self._device = workload, accelerator, tools.device
        library = tools.runtime(workload.runtime, with_gpu=accelerator == "gpu")
        agent = agent_for(tools.platform, tools.notify)
        self._version = library.version
        self._program = f"{store.put({'mprof-agent': agent}, 'the agent')}/mprof-agent"
        self.library_folders = [store.put(library.by_name, workload.runtime)]
        self._flags = [
            f"--library={self.library_folders[0]}/{library.files[0].name}",
            f"--accelerator={accelerator}",
            f"--transfer={int(backend.options.transfer)}",
        ]
        if accelerator == "gpu":
            self._flags.append(f"--accelerator-path={self.library_folders[0]}")
        if qnn := _push_backend(accelerator, tools, store, self.library_folders):
            self._flags.append(f"--accelerator-path={qnn}")
        self._places = _push_model(workload, {}, store) | _push_inputs(workload, store)

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return the runner protocol's flags, and the agent's own."""
        places = dict(self._places)
        if scenario.folder and scratch:
            places[scenario.folder] = scratch
        flags = runner_flags(self._workload, scenario, places.__getitem__)
        return [self._program, *self._flags, *flags]

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Add what only the runtime's log tells, and say why the agent could not start."""
        runtime = self._workload.runtime
        if "runtime" not in report.facts and report.status != "timeout":
            # No runtime was loaded, so the cause is the linker's or the shell's to tell.
            cause = (report.error or "").partition(": ")[2] or log.strip().rpartition("\n")[2]
            report.status = "failed"
            report.error = (
                f"The agent cannot start on {self._device}: {cause or f'exit status {status}'}. "
                f"The maker's program may run there: try {_OTHER_ROUTE[runtime]}."
            )
            return report
        report.facts.setdefault("runtime_version", self._version)
        if runtime == "litert" and report.status in ("failed", "unsupported"):
            complaints = [
                x.removeprefix("ERROR: ") for x in log.splitlines() if x.startswith("ERROR")
            ]
            report.error = " ".join([report.error or "", *complaints[-2:]])
            if LACKS_OPERATOR.search(log):
                report.status = "unsupported"
        if self._accelerator == "gpu":
            counted = read_delegation(log, self._accelerator)
            # The agent can tell only whether all nodes fit. The log may have the count.
            if "nodes" in counted or report.facts.get("nodes_on_cpu") == "some":
                report.facts |= counted
        return report


class VendorProgram:
    """One of the programs that the runtimes' makers publish."""

    def __init__(
        self,
        name: str,
        workload: ModelWithInputs,
        accelerator: str,
        tools: RuntimeLibraries,
        store: RemoteFileCache,
        scratch: Path,
    ) -> None:
        self._tool, self._workload, self._accelerator = VENDOR_TOOLS[name], workload, accelerator
        self._tools, self._store = tools, store
        self.library_folders: list[str] = []
        self._push_program(benchmark_model.needs_interpreter(workload, accelerator))
        self._backend = _push_backend(accelerator, tools, store, self.library_folders)
        places = _push_model(workload, self._tool.companions(workload, scratch), store)
        self._model = places[workload.model]

    def command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        """Return the program's own flags."""
        assert isinstance(scenario, TimedScenario)  # `runs_sets` is false for these programs
        if isinstance(scenario, ProfileScenario):
            self._tool.refuse({"--per-op": not self._tool.times_operators})
            self._push_program(needs_interpreter=True)  # LiteRT's program prints no such table
        self._request = ToolRequest(
            self._workload, scenario, self._accelerator, self._model, self._backend
        )
        return [self._program, *self._tool.arguments(self._request)]

    def conclude(self, report: RunReport, log: str, status: int) -> RunReport:
        """Read the program's log, unless it was stopped or a signal ended it."""
        if report.status is None and not signal_in(status):
            report = self._tool.conclude(self._request, log, status)
        report.facts.setdefault("runtime_version", self._version)
        return report

    def _push_program(self, needs_interpreter: bool) -> None:
        name = self._tool.name
        tool = self._tools.copy_of(name) or self._tools.benchmark_model(needs_interpreter)
        folder = self._store.put(tool.by_name, name)
        self._program, self._version = f"{folder}/{tool.files[0].name}", tool.version
        self.library_folders[:1] = [folder]


def _push_model(
    workload: ModelWithInputs, beside: Mapping[str, Path], store: RemoteFileCache
) -> dict[Path, str]:
    """The model gets a plain name. Its external data keeps the names that it is looked for by."""
    model = workload.model
    files = {path.relative_to(model.parent).as_posix(): path for path in workload.external_files}
    name = "model.onnx" if workload.runtime == "onnxruntime" else "model.tflite"
    while name in files:
        name = f"_{name}"
    folder = store.put({**files, **beside, name: model}, model.name, workload.is_kept)
    return {model: f"{folder}/{name}"}


def _push_inputs(workload: ModelWithInputs, store: RemoteFileCache) -> dict[Path, str]:
    files = {input_file.path.name: input_file.path for input_file in workload.input_files}
    folder = store.put(files, "the inputs", workload.is_kept)
    return {
        input_file.path: f"{folder}/{input_file.path.name}" for input_file in workload.input_files
    }


def _push_backend(
    accelerator: str, tools: RuntimeLibraries, store: RemoteFileCache, folders: list[str]
) -> str | None:
    """Push the user's QNN libraries if they are needed, and return the back end's place."""
    backend = tools.copy_of("qnn") if accelerator == "qnn" else None
    if backend is None:
        return None
    folders.append(store.put(backend.by_name, "QNN"))
    return f"{folders[-1]}/{backend.files[0].name}"
