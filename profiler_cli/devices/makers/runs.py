"""Cut a saved log into its runs. People join logs, and cut their first lines off."""

import re
from collections.abc import Iterator

from profiler_cli.devices.makers import MAKERS
from profiler_cli.devices.makers.logcat import without_stamps
from profiler_cli.devices.watch import without_colour

#: Some patterns take time with the square of a line's length. Only a name is ever this long.
_LONGEST_LINE = 2000
#: After one of these, a run has only trailing lines left, such as those on its memory.
_VERDICT = re.compile(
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


def _is_benchmark(line: str) -> bool:
    return any(maker.hallmark.search(line) for maker in MAKERS.values())


def split_runs(log: str) -> Iterator[str]:
    """Yield the text of each run, with plain line ends and no stamps of logcat's."""
    lines: list[str] = []
    has_verdict = False
    # A terminal on Windows doubles the return, and a web page has spaces that do not break.
    plain = without_colour(log).replace("\r\r", "\r").replace("\xa0", " ")
    cut = (whole[:_LONGEST_LINE].rstrip() for whole in plain.splitlines())
    for line in without_stamps(cut, _is_benchmark):
        if "STARTING!" in line or (has_verdict and _NOT_TRAILING.search(line)):
            yield "".join(lines)
            lines, has_verdict = [], False
        lines.append(f"{line}\n")
        has_verdict = has_verdict or bool(_VERDICT.search(line))
    yield "".join(lines)
