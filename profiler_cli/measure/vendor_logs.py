"""Read results from saved logs of vendors' benchmark tools.

Users join logs, cut their first lines off and save them from logcat, so a log is first split into
runs and stripped of logcat's prefixes.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.core.record import ModelInfo, OperatorPass, Record, Result, Target
from profiler_cli.core.text import as_text, decode_text
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS
from profiler_cli.devices.vendor_tools.base import VendorTool, read_delegation
from profiler_cli.devices.watchdog import without_colour
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.sections import footprint, reported_target
from profiler_cli.measure.timing.statistics import summarise
from profiler_cli.measure.timing.warnings import accelerator_shortfall

#: A date and a time, or seconds since boot or since 1970. `-v zone` adds an offset.
_TIME = r"\s*(?:(?:\d{4}-)?\d\d-\d\d \d\d:\d\d:)?\d+\.\d+(?: [+-]\d{4})?"
_LEVEL = r"(?P<level>[VDIWEFA])"
#: `-v uid` puts a user before the process.
_PID = r"(?: *\w+:)? *(?P<pid>\d+)"
_PREFIXES = tuple(
    map(
        re.compile,
        (
            rf"{_TIME} +(?:\w+ +)?(?P<pid>\d+) +\d+ {_LEVEL} .*?:(?: |$)",  # threadtime
            rf"(?:{_TIME} )?{_LEVEL}/[^(:]*\({_PID}\):(?: |$)",  # brief, and time
            rf"{_TIME} +(?P<pid>\d+)-\d+/\S+ {_LEVEL}/.*?:(?: |$)",  # Android Studio, until 2022
            rf"{_TIME} +(?P<pid>\d+)-\d+ +\S+ +(?:\S+ +)?{_LEVEL}(?:  ?|$)",  # and since
            rf"{_LEVEL}\({_PID}: *\d+\)(?: |$)",  # thread
            rf"{_LEVEL}\({_PID}\) (?=.*(?P<tail>  \([^()]*\)$))",  # process
            rf"(?P<pid>){_LEVEL}/[\w. -]+:(?: |$)",  # tag
        ),
    )
)
#: `-v long` gives each message such a line before it, and an empty one after it.
_HEADER = re.compile(rf"\[{_TIME}{_PID}: *\d+ {_LEVEL}/.*\]$")
#: Some patterns take quadratic time in a line's length. Only a name makes a line this long.
_MAX_LINE_LENGTH = 2000
#: After one of these, a run has only trailing lines left, such as those on its memory.
_RESULT_LINE = re.compile(
    r"[Ii]nference timings in us|Inference \(avg\)|Benchmarking failed"
    r"|average time:|Failed to (invoke tflite|mmap model)"
    r"|Total inference requests|^\s*Run failed:"
)
#: None of these is such a trailing line.
_NOT_TRAILING = re.compile(
    r"Unconsumed cmdline|Log parameter|Num threads|Graph: \[|Use \w+ ?: \[|Load(ed|ing) model"
    r"|accelerator registered|delegate created|Created TensorFlow Lite|delegate .* isn't"
    r"|Replacing \d"
    r"|Initialized (session|TensorFlow)|Running benchmark|(?<!\): )\bcount=\d|resolved reporter"
    r"|[Ii]nference timings in us|BENCHMARK RESULTS|average time:|Failed to (load|mmap) model"
    r"|Setting intra_op|GetCapability|nodes were not assigned|there is no test|Session creation"
    r"|Total (inference )?time cost|^\s*Run failed:"
)


class _Line(NamedTuple):
    #: The process that printed the line, or the empty string if that is not known.
    pid: str
    text: str


def _without_prefixes(lines: Iterable[str], is_benchmark: Callable[[str], bool]) -> list[str]:
    """Strip logcat's prefixes, and drop the processes that print no line of a benchmark."""
    parsed = list(_parse_lines(lines))
    wanted = {""} | {line.pid for line in parsed if line.pid and is_benchmark(line.text)}
    return [line.text for line in parsed if line.pid in wanted]


def _parse_lines(lines: Iterable[str]) -> Iterator[_Line]:
    pid, is_long, blanks, mark = "", False, 0, ""
    for line in lines:
        if not line:
            blanks += 1
            continue
        header = _HEADER.match(line)
        if header and is_long:
            blanks -= 1  # the line that ends the message before
        yield from [_Line(pid, "")] * blanks
        is_long, blanks = bool(header) or is_long, 0
        if header:
            pid, mark = header["pid"], _error_mark(header)
        elif prefix := next(filter(None, (pattern.match(line) for pattern in _PREFIXES)), None):
            text = line[prefix.end() :].removesuffix(prefix.groupdict().get("tail", ""))
            pid = prefix["pid"]
            yield _Line(pid, (_error_mark(prefix) + text).rstrip())
        else:
            # Android Studio indents the further lines of a message.
            pid = pid if is_long or line[0].isspace() else ""
            yield _Line(pid, mark + line)
            mark = ""


def _error_mark(prefix: re.Match[str]) -> str:
    """Return the word with which a program marks an error in a terminal."""
    is_marked = "ERROR: " in prefix.string
    return "ERROR: " if prefix["level"] == "E" and not is_marked else ""


def _is_benchmark(line: str) -> bool:
    return any(tool.log_pattern.search(line) for tool in VENDOR_TOOLS.values())


def _split_runs(log: str) -> Iterator[str]:
    """Yield the text of each run, with plain line ends and without logcat's prefixes."""
    lines: list[str] = []
    has_result = False
    # A Windows terminal doubles the carriage return, and a web page has non-breaking spaces.
    plain = without_colour(log).replace("\r\r", "\r").replace("\xa0", " ")
    cut = (whole[:_MAX_LINE_LENGTH].rstrip() for whole in plain.splitlines())
    for line in _without_prefixes(cut, _is_benchmark):
        if "STARTING!" in line or (has_result and _NOT_TRAILING.search(line)):
            yield "".join(lines)
            lines, has_result = [], False
        lines.append(f"{line}\n")
        has_result = has_result or bool(_RESULT_LINE.search(line))
    yield "".join(lines)


def read_log(path: Path, data: bytes) -> Record | None:
    """Return a result for each run in a log, or None if no known program printed it."""
    results = []
    for run in _split_runs(decode_text(data)):
        tools = [tool for tool in VENDOR_TOOLS.values() if tool.log_pattern.search(run)]
        if tools:
            results.append(_result(as_text(str(path)), tools[0], run))
    return Record(results=tuple(results)) if results else None


def _result(name: str, tool: VendorTool, log: str) -> Result:
    report = tool.read(log)
    accelerator, threads = report.facts.get("accelerator", "cpu"), report.facts.get("threads")
    if accelerator != "cpu":
        report.facts |= read_delegation(log, accelerator)
    model_format = "onnx" if tool.runtime == "onnxruntime" else "tflite"
    model = ModelInfo(report.facts.get("model", name), model_format, None, (), ())
    # A log does not name its device, so its file's name stands in for that.
    target = Target(name, None, accelerator, int(threads) if threads else None, None)
    target = reported_target(replace(target, runner=tool.name), report)
    if report.status != "ok":
        return Result("failed", report.error, (), model, target=target)
    latency = summarise([Process(report)], "measured", None)
    warnings = [*report.warnings, *latency.flaws]
    if report.layers:
        count = (report.summary and report.summary.count) or 0
        operator_pass = OperatorPass(count, latency.mean_ms)
        latency = replace(latency, layers=tuple(report.layers), operator_pass=operator_pass)
        warnings.append("The per-operator profiler was on, which adds to the latency.")
    return Result(
        status="ok",
        error=None,
        warnings=tuple(filter(None, (*warnings, accelerator_shortfall(target)))),
        model=model,
        target=target,
        latency=latency,
        footprint=footprint([report]),
    )
