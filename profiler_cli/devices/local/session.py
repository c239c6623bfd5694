"""Run the host runner, and learn from a runtime's log what its interface does not tell."""

import contextlib
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote

from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.driver import Adapter, ResolvedBackend, Session
from profiler_cli.devices.local.accelerators import software_rejection
from profiler_cli.devices.local.machine import runner_environment
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.devices.vendor_tools.delegation import read_delegation
from profiler_cli.devices.watchdog import (
    LACKS_OPERATOR,
    SLICE_S,
    Deadline,
    explain_exit,
    over_memory_limit,
    without_colour,
)

_EXIT_GRACE_S = 5.0
_MOST_LOG_BYTES = 1 << 20
# A process can touch a few GB a second, so it overshoots a limit by about 100 MB at most.
_MEMORY_SLICE_S = 0.025


def run_process(
    command: Sequence[str],
    folder: Path,
    scenario: Scenario,
    on_progress: Callable[[RunReport], None],
    variables: Mapping[str, str] | None = None,
) -> RunReport:
    """Follow a runner to its end. A crash or a hang becomes the report's status."""
    report, environment = RunReport(), {**(variables or {}), **runner_environment()}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,  # never written: the runner exits when it closes
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C comes to us alone, and cannot pass for a crash
        ) as process,
    ):
        try:
            _volunteer_for_oom_killer(process.pid)
            _follow(process, report, scenario, on_progress)
            if report.status is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_EXIT_GRACE_S)
            code = process.returncode
        finally:
            process.kill()
            process.wait()
        report.log = _end_of(log)
    explain_exit(report, code, report.log.rpartition("\n")[2][-2000:])
    return report


def _follow(
    process: "subprocess.Popen[bytes]",
    report: RunReport,
    scenario: Scenario,
    on_progress: Callable[[RunReport], None],
) -> None:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_pump, args=(process.stdout, lines), daemon=True).start()
    deadline, most_bytes = Deadline(scenario), scenario.max_memory_bytes
    while report.status is None:
        with contextlib.suppress(queue.Empty):
            line = lines.get(timeout=_MEMORY_SLICE_S if most_bytes else SLICE_S)
            if not line.endswith(b"\n"):  # the end of the output, perhaps in mid-line
                return
            deadline.note_progress()
            report.read(line.decode(errors="replace"))
        on_progress(report)
        deadline.enforce(report)
        if most_bytes and (taken := _resident_bytes(process.pid)) > most_bytes:
            report.fail("out_of_memory", over_memory_limit(taken, most_bytes))


def _resident_bytes(pid: int) -> int:
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def _pump(stream: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with contextlib.suppress(ValueError):  # the pipe is closed under us when the run is cut short
        for line in stream:
            lines.put(line)
    lines.put(b"")


def _volunteer_for_oom_killer(pid: int) -> None:
    """When memory runs out, have Linux end the runner and not mprof or a bystander."""
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _end_of(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_LOG_BYTES))
    return without_colour(log.read().decode(errors="replace")).strip()


_SELECTED = re.compile(r"Selected adapter: (.*?), arch=.*adapterType=(.*)")
_DECLINED = re.compile(r"not supported by GPU delegate:\n(.*?)\n\w+ operations will run", re.S)
# WebGPU reports a failed call later, to a log, and the inference may go on with no result.
_NO_ROOM = re.compile(
    r"\S*(?:OUT_OF_DEVICE_MEMORY|E_OUTOFMEMORY)"
    r"|Buffer size \(\d+\) exceeds the max buffer size.*?\)"
    r"|Too many storage buffers in shader"  # a tensor takes more than the GPU can bind at once
    r"|Binding size \(\d+\).* is larger than the maximum.*?\)"
)
_DEVICE_ERROR = re.compile(
    r"(?:WebGPU device error\(\d+\)|Validation error|[Dd]evice lost.*?): (.+)"
)
_CAUSE = re.compile(r"(?m)^ERROR: (?:\[\S+\] )?(\w.+)$|(Failed to load library .+)$")
_NO_ADAPTER = re.compile("No supported adapters|No adapters found")
_SOURCE_LINES = re.compile(r" ?└? ERROR: .*")
_COPIES = {
    "both": "cannot keep tensors on the device, so the time includes the copies.",
    "outputs": "keeps only the inputs on the device, so the time includes reading the outputs.",
}


@dataclass
class LocalSession(Session):
    """A workload on one part of this machine."""

    workload: ModelWithInputs
    backend: ResolvedBackend

    def run(self, scenario: Scenario, on_progress: Callable[[RunReport], None]) -> RunReport:
        """Run the host runner to its end."""
        # Links stay unresolved: external data lies beside a model's name, not beside its blob.
        flags = runner_flags(self.workload, scenario, lambda path: str(path.absolute()))
        command = [sys.executable, "-m", "host", "--exit-with-stdin", *flags, *self._flags()]
        # WebGPU would go on to a software adapter if it could not use the one that was found.
        adapter = self.backend.adapter
        hidden = "*lvp*,*swiftshader*" if adapter and adapter.kind != "software" else ""
        variables = {"VK_LOADER_DRIVERS_DISABLE": hidden} if hidden else {}
        report = run_process(command, RUNNERS, scenario, on_progress, variables)
        if self.backend.accelerator != "cpu":
            self._read_failure(report)
            self._read_adapter(report)
            self._read_placement(report)
        return report

    def _flags(self) -> list[str]:
        options, adapter = self.backend.options, self.backend.adapter or Adapter()
        flags = {
            "accelerator": self.backend.accelerator,
            "adapter": adapter.index,
            "nvidia-uuid": adapter.nvidia_uuid,
            "transfer": int(options.transfer),
            "delegate": options.delegate,
        }
        extra = [f"--option={key}={value}" for key, value in options.key_values]
        return [f"--{name}={value}" for name, value in flags.items() if value is not None] + extra

    def _read_failure(self, report: RunReport) -> None:
        name, log = self.backend.accelerator, report.log
        if report.status == "timeout":
            return
        if no_room := _NO_ROOM.search(log):
            report.status = "out_of_memory"
            report.error = f"The GPU's memory ran out ({no_room[0]}). Try a smaller batch or input."
        elif fault := _DEVICE_ERROR.search(log):
            report.status, report.error = "failed", f"{name} failed on the device: {fault[1]}"
        elif report.status != "ok" and _NO_ADAPTER.search(f"{log} {report.error}"):
            adapter = self.backend.adapter or Adapter()
            found = ", ".join(filter(None, (adapter.name, adapter.driver))) or "any adapter"
            report.status = "unsupported"
            report.error = f"WebGPU cannot use {found}. The driver may be too old."
        elif report.status in ("failed", "unsupported") and (causes := _CAUSE.findall(log)):
            cause = "".join(causes[0]).strip()
            report.status = "unsupported" if LACKS_OPERATOR.search(log) else report.status
            report.error = f"{_SOURCE_LINES.sub('', report.error or '').rstrip('.:')}: {cause}"

    def _read_adapter(self, report: RunReport) -> None:
        adapter = self.backend.adapter or Adapter()
        name, is_software = adapter.name, adapter.kind == "software"
        if selected := _SELECTED.search(report.log):
            name, is_software = selected[1], "Software" in selected[2]
            report.facts["adapter"] = name
        if is_software and not self.backend.options.allow_software:
            report.status, report.error = (
                "unsupported",
                f"No GPU is used: {software_rejection(name)}.",
            )
        elif is_software:
            report.facts["emulated"] = "yes"
            report.warnings.append(f"{name} runs on the CPU, so this is no GPU's time.")

    def _read_placement(self, report: RunReport) -> None:
        name, facts = self.backend.accelerator, report.facts
        if facts.get("nodes_on_cpu") == "some":
            facts |= read_delegation(report.log, name)
            if declined := _DECLINED.search(report.log):
                kinds = (line.partition(":")[0] for line in declined[1].splitlines())
                facts["cpu_nodes"] = " ".join(map(quote, dict.fromkeys(kinds)))
        if not self.backend.options.transfer and (why := _COPIES.get(facts.get("copies", "both"))):
            report.warnings.append(f"{name} {why}")
        if name == "coreml":
            report.warnings.append(
                "Core ML may run some of its nodes on the CPU, and does not tell."
            )
