"""Run a workload in the host runner, and read what its runtime logs.

The log is the only source for some facts: which adapter was used, which nodes stayed on the CPU,
and why the GPU failed.
"""

import re
import sys
from dataclasses import dataclass
from urllib.parse import quote

from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices import watchdog
from profiler_cli.devices.driver import Adapter, ResolvedBackend, Session
from profiler_cli.devices.local.accelerators import software_rejection
from profiler_cli.devices.local.process import RunnerCommand, run_process
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport, runner_flags
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.devices.vendor_tools.base import read_delegation

_SELECTED = re.compile(r"Selected adapter: (.*?), arch=.*adapterType=(.*)")
_DECLINED = re.compile(r"not supported by GPU delegate:\n(.*?)\n\w+ operations will run", re.S)
# WebGPU logs a failed call later, and the inference may continue without a result.
_OUT_OF_MEMORY = re.compile(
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
    """A workload on one processor of this machine."""

    workload: ModelWithInputs
    backend: ResolvedBackend

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Run the host runner to its end."""
        return self.conclude(run_process(self.command(scenario), on_progress))

    def command(self, scenario: Scenario) -> RunnerCommand:
        """Return what starts the host runner."""
        # Symlinks stay unresolved: external data lies beside the link, not beside its target.
        flags = runner_flags(self.workload, scenario, lambda path: str(path.absolute()))
        words = [sys.executable, "-m", "host", "--exit-with-stdin", *flags, *self._flags()]
        # WebGPU would fall back to a software adapter if it could not use the real one.
        adapter = self.backend.adapter
        is_hardware = adapter and adapter.kind != "software"
        variables = {"VK_LOADER_DRIVERS_DISABLE": "*lvp*,*swiftshader*"} if is_hardware else {}
        return RunnerCommand(words, RUNNERS, scenario, variables)

    def conclude(self, report: RunReport) -> RunReport:
        """Add what only the runtime's log says."""
        if self.backend.accelerator != "cpu" and report.status:
            self._read_failure(report)
            self._read_adapter(report)
            self._read_delegation(report)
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
        if oom := _OUT_OF_MEMORY.search(log):
            report.status = "out_of_memory"
            report.error = f"The GPU's memory ran out ({oom[0]}). Try a smaller batch or input."
        elif fault := _DEVICE_ERROR.search(log):
            report.status, report.error = "failed", f"{name} failed on the device: {fault[1]}"
        elif report.status != "ok" and _NO_ADAPTER.search(f"{log} {report.error}"):
            adapter = self.backend.adapter or Adapter()
            found = ", ".join(filter(None, (adapter.name, adapter.driver))) or "any adapter"
            report.status = "unsupported"
            report.error = f"WebGPU cannot use {found}. The driver may be too old."
        elif report.status in ("failed", "unsupported") and (causes := _CAUSE.findall(log)):
            cause = "".join(causes[0]).strip()
            report.status = "unsupported" if watchdog.LACKS_OPERATOR.search(log) else report.status
            report.error = f"{_SOURCE_LINES.sub('', report.error or '').rstrip('.:')}: {cause}"

    def _read_adapter(self, report: RunReport) -> None:
        adapter = self.backend.adapter or Adapter()
        name, is_software = adapter.name, adapter.kind == "software"
        if selected := _SELECTED.search(report.log):
            name, is_software = selected[1], "Software" in selected[2]
            report.facts["adapter"] = name
        if is_software and not self.backend.options.allow_software:
            report.status = "unsupported"
            report.error = f"No GPU is used: {software_rejection(name)}."
        elif is_software:
            report.facts["emulated"] = "yes"
            report.warnings.append(f"{name} runs on the CPU, so this is not a real GPU's time.")

    def _read_delegation(self, report: RunReport) -> None:
        name, facts = self.backend.accelerator, report.facts
        if facts.get("nodes_on_cpu") == "some":
            facts |= read_delegation(report.log, name)
            if declined := _DECLINED.search(report.log):
                kinds = (line.partition(":")[0] for line in declined[1].splitlines())
                facts["cpu_nodes"] = " ".join(map(quote, dict.fromkeys(kinds)))
        if not self.backend.options.transfer and (why := _COPIES.get(facts.get("copies", "both"))):
            report.warnings.append(f"{name} {why}")
        if name == "coreml" and facts.get("nodes_on_cpu") == "0":
            del facts["nodes_on_cpu"]  # Core ML may itself use the CPU, and does not report that
