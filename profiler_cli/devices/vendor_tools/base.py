"""What the makers' programs have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.devices.driver import UnsupportedOptionError
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.scenarios import TimedScenario
from profiler_cli.devices.vendor_tools.delegation import read_delegation

#: A figure as C++ streams print it, such as 2.95034e+06.
_NUMBER = r"(\d++\.?\d*+(?:e[+-]?\d++)?)"
#: No count, size or time in any unit of theirs comes near it.
_LARGEST = 1e15
#: They print six digits.
_ROUNDING = 1.0001
_COMPLAINT = re.compile(r"(?m)\b(?:ERROR|FATAL): (?:\[\S+\] )?(.+)$")


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """One process to run."""

    workload: ModelWithInputs
    scenario: TimedScenario
    accelerator: str
    #: Places on the device: the model, with its companions beside it, and QNN's back end.
    model: str
    backend: str | None = None

    def beside_model(self, name: str) -> str:
        """Return a companion's place."""
        return f"{self.model.rpartition('/')[0]}/{name}"


class VendorTool(ABC):
    """One program."""

    name: str
    runtime: str
    accelerators: tuple[str, ...]
    #: Finds a line of its log that no program after it in MAKERS prints.
    log_pattern: re.Pattern[str]
    #: Whether it can print each operator's time, which `read` then gives as `layers`.
    times_operators = False

    @abstractmethod
    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Return the files that it needs beside the model, writing new ones in a folder."""

    @abstractmethod
    def arguments(self, request: ToolRequest) -> list[str]:
        """Return its flags, or raise UnsupportedOptionError where it has none for what is asked."""

    @abstractmethod
    def parse(self, log: str) -> RunReport:
        """Take in one run's log. The facts may add `model`, `threads` and `accelerator`."""

    def read(self, log: str) -> RunReport:
        """Read one run's log, and believe its timings only if they agree with each other."""
        report = self.parse(log)
        if report.summary is None or is_possible(report.summary):
            return report
        failed = self.failure("", "The log's figures contradict each other. Save it again.")
        return replace(failed, facts=report.facts)

    def conclude(self, request: ToolRequest, log: str, status: int) -> RunReport:
        """Read the log of a run of ours, and hold it to what was asked."""
        report, runs = self.read(log), request.scenario.runs
        if report.summary is None or report.status != "ok":
            return report
        if status:
            return self.failure(log, f"It ended with exit status {status}.")
        if runs is not None and report.summary.count not in (None, runs):
            return self.failure("", f"It ran {report.summary.count} inferences, and not {runs}.")
        if report.summary.count is None:
            report.summary = replace(report.summary, count=runs or request.scenario.min_runs)
        if request.accelerator != "cpu":
            report.facts |= read_delegation(log, request.accelerator)
        return report

    def failure(self, log: str, otherwise: str = "") -> RunReport:
        """Return a failed report with the log's first complaints."""
        complaints = " ".join(list(dict.fromkeys(_COMPLAINT.findall(log)))[:3])
        last_line = log.strip().rpartition("\n")[2]
        reason = complaints or otherwise or f"It printed no timings. Its last line: {last_line}"
        return RunReport(status="failed", error=f"{self.name} failed: {reason}")

    def refuse(self, flags: Mapping[str, object]) -> None:
        """Refuse the first flag that is set: one that would be ignored must not seem to work."""
        for flag, value in flags.items():
            if value:
                raise UnsupportedOptionError(f"{self.name} cannot do {flag}. Use --runner agent.")


def find_number(pattern: str, log: str) -> float | None:
    """Return the first figure that stands where a pattern has `#`."""
    match = re.search(pattern.replace("#", _NUMBER), log)
    return float(match[1]) if match and float(match[1]) < _LARGEST else None


def is_possible(summary: Summary) -> bool:
    """Tell whether any timings could give it. A damaged log's may contradict each other."""
    low, high = summary.min_ms or 0, _LARGEST if summary.max_ms is None else summary.max_ms
    middles = (each for each in (summary.mean_ms, summary.median_ms) if each is not None)
    return summary.count != 0 and all(low / _ROUNDING <= m <= high * _ROUNDING for m in middles)


def scaled(value: float | None, factor: float) -> int | None:
    """Convert a figure to a whole number of a smaller unit."""
    return None if value is None else round(value * factor)


def known_facts(**facts: object) -> dict[str, str]:
    """Return the facts that a log told, as a runner would send them."""
    return {key: str(value) for key, value in facts.items() if value is not None}


def find_text(pattern: str, log: str) -> str | None:
    """Return the first group of a pattern's first match."""
    match = re.search(pattern, log, re.M)
    return match[1].strip() if match else None
