"""The interface of a vendor's benchmark tool, and parsing of the tools' and runtimes' logs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.devices.driver import UnsupportedOptionError
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.scenarios import TimedScenario

_COUNT = r"\b(\d{1,9})\b"
_REPLACING = re.compile(
    rf"Replacing {_COUNT} out of {_COUNT} node\(s\) with delegate \((.+?)\)(?:.*subgraph (\d+))?"
)
_GPU_SPLIT = re.compile(
    rf"(?:{_COUNT}|No) operations will run on the GPU, and (?:the remaining|all) {_COUNT} oper"
)
_NNAPI_SPLIT = re.compile(
    rf"nodes in the graph: {_COUNT} number of nodes supported by \w+: {_COUNT}"
)
_VERDICT = re.compile(r"\b(\w+) delegate(?>.*?graph will )(.*)executed by the del")
_MISSING = re.compile(
    r"\b(\w+) (?:acceleration is unsupported|accelerator could not be loaded"
    r"|delegate .* isn't link)"
)
_DELEGATED = re.compile(rf"(?m)^(.*?){_COUNT} nodes delegated out of {_COUNT} nodes")
#: The lines that name a delegate or a provider. Those that show what was requested come first.
_NAME_PATTERNS = tuple(
    re.compile(pattern, re.M)
    for pattern in (
        r"Use ((?i:gpu|npu|nnapi|hexagon\w*|core ?ml)) ?: \[1\]",
        r"\b(GPU|NNAPI|Hexagon|EXTERNAL) delegate",
        r"\b(\w[\w-]*+) delegate (?:created|is explicitly applied)",
        r"\b(?:[Aa]pplied|Failed to apply) (\w[\w -]{0,40}?) delegate",
        r"(External) delegate path ?: \[[^\]]",
        r"Created TensorFlow Lite (?:delegate for (.+?)\.?$|(\w+) delegate)",
        r"node\(s\) with delegate \((.+?)\)",
        r"\b(\w[\w-]*?)(?: Operator)?(?: ?[Dd]elegate)*: \d+ nodes delegated",
        r"\b(\w+) acceleration is unsupported",
        r"\b(\w+)ExecutionProvider",
    )
)
#: Flex is TensorFlow's own kernels, for the operators that TFLite lacks. The default is XNNPACK.
_ON_CPU = re.compile(r"[xy]nnpack|flex|select TF ops|the default|^cpu$", re.I)
_NAMES = {
    "gpu": "gpu|litert_|metal",
    "nnapi": "nnapi",
    "xnnpack": "xnnpack",
    "qnn": "qnn",
    "coreml": "core ?ml",
    "hexagon": "hexagon",
}
#: A number as C++ streams print it, such as 2.95034e+06.
_NUMBER = r"(\d++\.?\d*+(?:e[+-]?\d++)?)"
#: No real count, size or time in the tools' units comes near this.
_MAX_VALUE = 1e15
#: The tools print six significant digits.
_ROUNDING = 1.0001
_ERROR_LINE = re.compile(r"(?m)\b(?:ERROR|FATAL): (?:\[\S+\] )?(.+)$")


def read_delegation(log: str, accelerator: str) -> dict[str, str]:
    """Return the facts `nodes` and `nodes_on_cpu`, if known. The latter may be `some` or `all`."""
    pattern = re.compile(_NAMES.get(accelerator, re.escape(accelerator)), re.I)
    subgraphs: dict[str, tuple[int, int]] = {}
    for taken, total, delegate, subgraph in _REPLACING.findall(log):
        if not _ON_CPU.search(delegate):
            subgraphs.setdefault(subgraph, (int(taken), int(total)))
    verdicts = " ".join(verdict for name, verdict in _VERDICT.findall(log) if pattern.search(name))
    if "not be" in verdicts:
        return {"nodes_on_cpu": "all"}
    if subgraphs:
        return _counts(*map(sum, zip(*subgraphs.values(), strict=True)))
    for delegate, taken, total in _DELEGATED.findall(log):
        if not _ON_CPU.search(delegate):
            return _counts(int(taken), int(total))
    if accelerator == "gpu" and (split := _GPU_SPLIT.search(log)):
        taken = int(split[1] or 0)
        return _counts(taken, taken + int(split[2]))
    if split := _NNAPI_SPLIT.search(log):
        return _counts(int(split[2]), int(split[1]))
    if "partially" in verdicts or "nodes were not assigned to the preferred" in log:
        return {"nodes_on_cpu": "some"}
    if "completely" in verdicts:
        return {"nodes_on_cpu": "0"}
    if _REPLACING.search(log):  # so every delegate that took a node has such a line
        return {"nodes_on_cpu": "all"}
    if any(pattern.search(name) for name in _MISSING.findall(log)):
        return {"nodes_on_cpu": "all"}
    return {}


def accelerator_in(log: str) -> str:
    """Return the accelerator that a saved log shows was requested, or else `cpu`.

    An accelerator that mprof does not know keeps the name that the log gives it.
    """
    names = ("".join(found.groups("")) for line in _NAME_PATTERNS for found in line.finditer(log))
    name = next((name for name in names if not _ON_CPU.search(name)), "cpu")
    return next((key for key in _NAMES if re.search(_NAMES[key], name, re.I)), name.lower())


def _counts(taken: int, total: int) -> dict[str, str]:
    if taken > total:
        return {}
    return {"nodes": str(total), "nodes_on_cpu": str(total - taken)}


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
