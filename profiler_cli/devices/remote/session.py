"""Run a process on a remote device, or several in turns, and make sure that they end."""

import contextlib
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Conditions
from profiler_cli.devices.driver import DeviceInfo, Session, UnsupportedOptionError
from profiler_cli.devices.protocol import OnReport, RunReport
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.programs import RemoteProgram
from profiler_cli.devices.scenarios import DatasetScenario, ProfileScenario, Scenario, TurnScenario
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import CONNECT_TIMEOUT_S, Transport
from profiler_cli.devices.watchdog import Deadline, explain_exit

PID_FILE = "runner.pid"
# adbd nearly exempts its children from the out-of-memory killer, which would kill apps instead.
_LAUNCH = f'{{ echo $$ > {PID_FILE}; echo 1000 > /proc/$$/oom_score_adj; }} 2>/dev/null; exec "$@"'
_TOO_OLD = re.compile(r"version [`'](GLIBC|GLIBCXX|CXXABI)_([\d.]+)' not found")
_SHELL_ON_SIGNAL = re.compile(
    r"(Aborted|Killed|Segmentation fault|Illegal instruction|Bus error).*"
)
_MAX_LOG_LINES = 10_000
_PROFILE_FILES = ("events.json", "graph.onnx", "events.tsv")


class _TimeIsUpError(Exception):
    """Stops following a process whose deadline has passed."""


class _RunnerOutput:
    """What one runner has printed: its report, and the lines outside the protocol."""

    def __init__(self, scenario: Scenario, on_progress: OnReport) -> None:
        self.report, self.deadline, self._on_progress = RunReport(), Deadline(scenario), on_progress
        self.log: list[str] = []

    def read(self, line: str | None) -> None:
        if line is not None and self.report.read(line):
            self.deadline.note_progress()
        elif line is not None and len(self.log) < _MAX_LOG_LINES:
            self.log.append(line)
        self._on_progress(self.report)
        self.deadline.enforce(self.report)
        if self.report.status == "timeout":
            raise _TimeIsUpError


class RemoteSystem(Protocol):
    """What a session needs of its device."""

    info: DeviceInfo
    transport: Transport
    cache: RemoteFileCache

    def conditions(self) -> Conditions:
        """Read the temperature and the clocks, and the battery if there is one."""

    def logged_errors(self) -> list[str]:
        """Return what the last runner wrote to the system's log about its failure."""

    def reserved(self) -> AbstractContextManager[None]:
        """Keep the commands of other machines off the device, if it has a lock for that."""


@dataclass
class RemoteSession(Session):
    """A device to which a program and a workload have been pushed."""

    system: RemoteSystem
    program: RemoteProgram
    cores: tuple[int, ...] | None
    #: Further environment variables for the program.
    variables: Mapping[str, str]

    def conditions(self) -> Conditions:
        """Read the device's battery, temperature and clocks."""
        return self.system.conditions()

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Run the program to its end, and pull the files that it wrote."""
        with self.system.reserved():
            scratch = self.system.cache.scratch_folder() if scenario.folder else None
            try:
                return self._run(scenario, scratch, on_progress)
            finally:
                # Neither the user's data nor a profiler's copy of the weights stays on the device.
                if scratch:
                    with contextlib.suppress(DeviceError):
                        shell.run(self.system.transport, f"rm -rf {shlex.quote(scratch)}")

    def _run(self, scenario: Scenario, scratch: str | None, on_progress: OnReport) -> RunReport:
        transport, cache = self.system.transport, self.system.cache
        try:
            words = self._command(scenario, scratch)
        except UnsupportedOptionError as error:
            return RunReport(status="unsupported", error=str(error))
        if isinstance(scenario, DatasetScenario) and scratch:
            files = {path.name: path for path in scenario.folder.glob("input_*")}
            cache.push_all(files, scratch, "the data")
        output = _RunnerOutput(scenario, on_progress)
        status = _follow(transport, words, output.read)
        if status and output.report.status is None:
            output.log += self.system.logged_errors()
        report = self._conclude(output, status)
        if scenario.folder and scratch and report.status == "ok":
            for name in self._outputs(scenario, report, scratch):
                transport.pull(f"{scratch}/{name}", scenario.folder / name)
        return report

    def _conclude(self, output: _RunnerOutput, status: int | None) -> RunReport:
        """Complete the report of a process that has ended, or with no status, was stopped."""
        report = self.program.conclude(output.report, "\n".join(output.log), status or 0)
        if status is not None:
            code = -shell.signal_in(status) or status
            messages = [line for line in output.log if not _SHELL_ON_SIGNAL.fullmatch(line)]
            explain_exit(report, code, messages[-1] if messages else "")
        said = "\n".join((report.cause or "", *output.log, *report.lines))
        if "runtime" not in report.facts and (needs := _TOO_OLD.search(said)):
            report.status, report.error = "failed", _too_old(self.system.info, *needs.groups())
        return report

    def _outputs(self, scenario: Scenario, report: RunReport, scratch: str) -> list[str]:
        """Return the names of the files that a successful process wrote."""
        if isinstance(scenario, ProfileScenario):
            present = shell.run(self.system.transport, f"ls {shlex.quote(scratch)}").text.split()
            return [name for name in _PROFILE_FILES if name in present]
        sets = scenario.sets if isinstance(scenario, DatasetScenario) else 1
        return [f"output_{index}.bin" for index in range(len(report.outputs) // sets)]

    def _command(self, scenario: Scenario, scratch: str | None) -> list[str]:
        command = self.program.command(scenario, scratch)
        folders = self.program.library_folders
        variables = {
            "LD_LIBRARY_PATH": ":".join(folders),
            "ADSP_LIBRARY_PATH": ";".join(folders),  # where Qualcomm's DSP looks for its part
            "ORT_DISABLE_TELEMETRY": "1",
            **self.variables,
        }
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        if self.cores:
            words = ["taskset", f"{sum(1 << core for core in self.cores):x}", *words]
        return words


def _too_old(info: DeviceInfo, symbols: str, version: str) -> str:
    library, needed = ("C", "glibc ") if symbols == "GLIBC" else ("C++", f"{symbols}_")
    system = "; ".join(filter(None, (info.os, info.os_build)))
    return (
        f"The {library} library of {info.name} ({system}) is too old: this run needs {needed}"
        f"{version}. Upgrade its system, or name a runtime that was built for it in a device file."
    )


def run_in_turns(
    sessions: Sequence[RemoteSession], scenarios: Sequence[TurnScenario], on_progress: OnReport
) -> list[RunReport]:
    """Have the agent start a runner for each session, and give the turns on the device itself."""
    agent, words = sessions[0].program.command(scenarios[0], None)[0], []
    for session, scenario in zip(sessions, scenarios, strict=True):
        words += ["--conduct", *session._command(scenario, None)]
    with sessions[0].system.reserved():
        return _conduct(
            sessions, [agent, *words], [_RunnerOutput(s, on_progress) for s in scenarios]
        )


def _conduct(
    sessions: Sequence[RemoteSession], words: Sequence[str], outputs: Sequence[_RunnerOutput]
) -> list[RunReport]:
    by_line = {f"@mprof side {number}": output for number, output in enumerate(outputs)}
    active = outputs[0]

    def on_line(line: str | None) -> None:
        nonlocal active
        if line in by_line:
            active.deadline.pause()
            active = by_line[line]
            active.deadline.resume()
        else:
            active.read(line)

    status = _follow(sessions[0].system.transport, words, on_line)
    # The conductor exits as the last runner that it named did.
    return [
        session._conclude(output, status if output is active else 0)
        if output is active or output.report.status
        else output.report
        for session, output in zip(sessions, outputs, strict=True)
    ]


def _follow(
    transport: Transport, words: Sequence[str], on_line: Callable[[str | None], None]
) -> int | None:
    """Run a command to its end and return its status, or stop it when its time is up."""
    launch = shlex.join(["sh", "-c", _LAUNCH, "sh", *words])
    script = f"cd {shlex.quote(transport.folder)} && exec {launch}"
    status = None
    try:
        with contextlib.suppress(_TimeIsUpError):
            status = shell.follow(transport, script, on_line)
    finally:
        if status is None and not transport.ends_abandoned_commands:
            with contextlib.suppress(DeviceError):
                stop_runner(transport)
    return status


def stop_runner(transport: Transport) -> None:
    """Kill the last process if it still runs, as it does if the device missed a disconnection."""
    folder = shlex.quote(f"{transport.folder}/")
    still_ours = f"grep -qsF {folder} /proc/$pid/cmdline"
    script = f"pid=$(cat {folder}{PID_FILE}) && {still_ours} && kill -9 $pid"
    shell.run(transport, script, CONNECT_TIMEOUT_S)
