"""The interface of a vendor's benchmark tool, and helpers that parse the tools' logs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.devices.driver import UnsupportedOptionError
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.scenarios import TimedScenario
from profiler_cli.devices.vendor_tools.delegation import read_delegation

#: A number as C++ streams print it, such as 2.95034e+06.
_NUMBER = r"(\d++\.?\d*+(?:e[+-]?\d++)?)"
#: No real count, size or time in the tools' units comes near this.
_MAX_VALUE = 1e15
#: The tools print six significant digits.
_ROUNDING = 1.0001
_ERROR_LINE = re.compile(r"(?m)\b(?:ERROR|FATAL): (?:\[\S+\] )?(.+)$")


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """What one process of a tool is to run."""

    workload: ModelWithInputs
    scenario: TimedScenario
    accelerator: str
    #: Paths on the device: the model, with its companion files beside it, and QNN's back end.
    model: str
    backend: str | None = None

    def beside_model(self, name: str) -> str:
        """Return the path of a companion file on the device."""
        return f"{self.model.rpartition('/')[0]}/{name}"


class VendorTool(ABC):
    """One vendor's benchmark tool."""

    name: str
    runtime: str
    accelerators: tuple[str, ...]
    #: Matches a line of this tool's log that no later tool in VENDOR_TOOLS prints.
    log_pattern: re.Pattern[str]
    #: Whether the tool can print each operator's time, which `read` then returns as `layers`.
    times_operators = False

    @abstractmethod
    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Return the files that the tool needs beside the model, writing any to `folder`."""

    @abstractmethod
    def arguments(self, request: ToolRequest) -> list[str]:
        """Return the tool's flags, or raise UnsupportedOptionError if it cannot do the request."""

    @abstractmethod
    def parse(self, log: str) -> RunReport:
        """Parse one run's log. The facts may include `model`, `threads` and `accelerator`."""

    def read(self, log: str) -> RunReport:
        """Parse one run's log, and reject it if its timings contradict each other."""
        report = self.parse(log)
        if report.summary is None or is_possible(report.summary):
            return report
        failed = self.failure("", "The log's timings contradict each other. Save it again.")
        return replace(failed, facts=report.facts)

    def conclude(self, request: ToolRequest, log: str, status: int) -> RunReport:
        """Read the log of a run that mprof started, and check it against the request."""
        report, runs = self.read(log), request.scenario.runs
        if report.summary is None or report.status != "ok":
            return report
        if status:
            return self.failure(log, f"It ended with exit status {status}.")
        if runs is not None and report.summary.count not in (None, runs):
            return self.failure("", f"It ran {report.summary.count} inferences instead of {runs}.")
        if report.summary.count is None:
            report.summary = replace(report.summary, count=runs or request.scenario.min_runs)
        if request.accelerator != "cpu":
            report.facts |= read_delegation(log, request.accelerator)
        return report

    def failure(self, log: str, otherwise: str = "") -> RunReport:
        """Return a failed report with the log's first errors."""
        errors = " ".join(list(dict.fromkeys(_ERROR_LINE.findall(log)))[:3])
        last_line = log.strip().rpartition("\n")[2]
        reason = errors or otherwise or f"It printed no timings. Its last line: {last_line}"
        return RunReport(status="failed", error=f"{self.name} failed: {reason}")

    def reject_flags(self, flags: Mapping[str, object]) -> None:
        """Reject the first flag that is set, since an ignored flag must not seem to work."""
        for flag, value in flags.items():
            if value:
                raise UnsupportedOptionError(f"{self.name} cannot do {flag}. Use --runner agent.")


def find_number(pattern: str, log: str) -> float | None:
    """Return the first number that stands where a pattern has `#`."""
    match = re.search(pattern.replace("#", _NUMBER), log)
    return float(match[1]) if match and float(match[1]) < _MAX_VALUE else None


def is_possible(summary: Summary) -> bool:
    """Tell whether any timings could give this summary. That of a damaged log may not."""
    low, high = summary.min_ms or 0, _MAX_VALUE if summary.max_ms is None else summary.max_ms
    averages = (value for value in (summary.mean_ms, summary.median_ms) if value is not None)
    return summary.count != 0 and all(low / _ROUNDING <= m <= high * _ROUNDING for m in averages)


def scaled(value: float | None, factor: float) -> int | None:
    """Convert a value to a whole number of a smaller unit."""
    return None if value is None else round(value * factor)


def known_facts(**facts: object) -> dict[str, str]:
    """Return the facts that are not None, as a runner would send them."""
    return {key: str(value) for key, value in facts.items() if value is not None}


def find_text(pattern: str, log: str) -> str | None:
    """Return the first group of a pattern's first match."""
    match = re.search(pattern, log, re.M)
    return match[1].strip() if match else None
