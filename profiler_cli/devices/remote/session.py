"""Run one process on a remote device, and make sure that it ends."""

import contextlib
import re
import shlex
from dataclasses import dataclass

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Conditions
from profiler_cli.devices.driver import Cluster, Session, UnsupportedOptionError
from profiler_cli.devices.protocol import OnReport, RunReport
from profiler_cli.devices.remote.file_cache import ROOT, RemoteFileCache
from profiler_cli.devices.remote.hardware import read_conditions
from profiler_cli.devices.remote.programs import RemoteProgram
from profiler_cli.devices.scenarios import DatasetScenario, ProfileScenario, Scenario
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import CONNECT_TIMEOUT_S, Transport
from profiler_cli.devices.watchdog import Deadline, explain_exit

_PID_FILE = f"{ROOT}/runner.pid"
# adbd nearly exempts its children from the out-of-memory killer, which would kill apps instead.
_LAUNCH = f'{{ echo $$ > {_PID_FILE}; echo 1000 > /proc/$$/oom_score_adj; }} 2>/dev/null; exec "$@"'
_SHELL_ON_SIGNAL = re.compile(
    r"(Aborted|Killed|Segmentation fault|Illegal instruction|Bus error).*"
)
_MAX_LOG_LINES = 10_000
_PROFILE_FILES = ("events.json", "graph.onnx", "events.tsv")


class _TimeIsUpError(Exception):
    """Stops following a process whose deadline has passed."""


@dataclass
class RemoteSession(Session):
    """A device to which a program and a workload have been pushed."""

    transport: Transport
    cache: RemoteFileCache
    program: RemoteProgram
    clusters: tuple[Cluster, ...]
    cores: tuple[int, ...] | None

    def conditions(self) -> Conditions:
        """Read the device's battery, temperature and clocks."""
        return read_conditions(self.transport, self.clusters)

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Run the program to its end, and pull the files that it wrote."""
        report, deadline = RunReport(), Deadline(scenario)
        scratch = self.cache.scratch_folder() if scenario.folder else None
        try:
            script = self._script(self.program.command(scenario, scratch))
        except UnsupportedOptionError as error:
            return RunReport(status="unsupported", error=str(error))
        if isinstance(scenario, DatasetScenario) and scratch:
            files = {path.name: path for path in scenario.folder.glob("input_*")}
            self.cache.push_all(files, scratch, "the data")
        log: list[str] = []
        status = None

        def on_line(line: str | None) -> None:
            if line is not None and report.read(line):
                deadline.note_progress()
            elif line is not None and len(log) < _MAX_LOG_LINES:
                log.append(line)
            on_progress(report)
            deadline.enforce(report)
            if report.status == "timeout":
                raise _TimeIsUpError

        try:
            with contextlib.suppress(_TimeIsUpError):
                status = shell.follow(self.transport, script, on_line)
        finally:
            if status is None:
                with contextlib.suppress(DeviceError):
                    stop_runner(self.transport)
        if status and report.status is None:
            log += self._logcat()
        report = self.program.conclude(report, "\n".join(log), status or 0)
        if status is not None:
            code = -shell.signal_in(status) or status
            messages = [line for line in log if not _SHELL_ON_SIGNAL.fullmatch(line)]
            explain_exit(report, code, messages[-1] if messages else "")
        if scenario.folder:
            if report.status == "ok":
                for name in self._outputs(scenario, report, scratch):
                    self.transport.pull(f"{scratch}/{name}", scenario.folder / name)
            # Neither the user's data nor a profiler's copy of the weights stays on a shared phone.
            shell.run(self.transport, f"rm -rf {scratch}")
        return report

    def _outputs(self, scenario: Scenario, report: RunReport, scratch: str | None) -> list[str]:
        """Return the names of the files that a successful process wrote."""
        if isinstance(scenario, ProfileScenario):
            present = shell.run(self.transport, f"ls {scratch}").text.split()
            return [name for name in _PROFILE_FILES if name in present]
        sets = scenario.sets if isinstance(scenario, DatasetScenario) else 1
        return [f"output_{index}.bin" for index in range(len(report.outputs) // sets)]

    def _script(self, command: list[str]) -> str:
        folders = self.program.library_folders
        variables = {
            "LD_LIBRARY_PATH": ":".join(folders),
            "ADSP_LIBRARY_PATH": ";".join(folders),  # where Qualcomm's DSP looks for its part
            "ORT_DISABLE_TELEMETRY": "1",
        }
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        if self.cores:
            words = ["taskset", f"{sum(1 << core for core in self.cores):x}", *words]
        return f"cd {ROOT} && exec {shlex.join(['sh', '-c', _LAUNCH, 'sh', *words])}"

    def _logcat(self) -> list[str]:
        """Return the last error that the process wrote to Android's log."""
        text = shell.run(self.transport, f"logcat -d -v tag --pid=$(cat {_PID_FILE}) '*:E'").text
        errors = re.findall(r"(?m)^[EF]/.*?: (.+)$", text)
        # The crash handler's line comes after the reason, and says no more than the exit status.
        return [error for error in errors if not error.startswith("Fatal signal")][-1:]


def stop_runner(transport: Transport) -> None:
    """Kill the last process if it still runs, as it does if the device missed a disconnection."""
    still_ours = f"grep -qs {ROOT}/ /proc/$pid/cmdline"
    script = f"pid=$(cat {_PID_FILE}) && {still_ours} && kill -9 $pid"
    shell.run(transport, script, CONNECT_TIMEOUT_S)
