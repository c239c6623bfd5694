"""Run the host runner, and learn from a runtime's log what its interface does not tell."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.driver import Adapter, ResolvedBackend, Session
from profiler_cli.devices.local.accelerators import software_refusal
from profiler_cli.devices.local.process import run_process
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, runner_flags
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.devices.vendor_tools.delegation import read_delegation
from profiler_cli.devices.watchdog import LACKS_OPERATOR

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
        tuning, adapter = self.backend.tuning, self.backend.adapter or Adapter()
        flags = {
            "accelerator": self.backend.accelerator,
            "adapter": adapter.index,
            "nvidia-uuid": adapter.nvidia_uuid,
            "transfer": int(tuning.transfer),
            "delegate": tuning.delegate,
        }
        options = [f"--option={key}={value}" for key, value in tuning.options]
        return [f"--{name}={value}" for name, value in flags.items() if value is not None] + options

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
        if is_software and not self.backend.tuning.allow_software:
            report.status, report.error = (
                "unsupported",
                f"No GPU is used: {software_refusal(name)}.",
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
        if not self.backend.tuning.transfer and (why := _COPIES.get(facts.get("copies", "both"))):
            report.warnings.append(f"{name} {why}")
        if name == "coreml":
            report.warnings.append(
                "Core ML may run some of its nodes on the CPU, and does not tell."
            )
