"""The runner protocol's lines, as they come from a phone's shell."""

from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from fuzzing._runs import check_report, mutate_text
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.transport import shell
from profiler_cli.devices.watchdog import explain_exit
from profiler_cli.graph.ir.dtypes import BITS

MUTATIONS = 120
mutate = mutate_text
_START = ("start 1", "fact runtime litert", "fact baseline_rss_bytes 4096", "load 900", "first 50")
_ENDINGS = (
    ("output 0 int8 1x12", "output 1 string -", "alive", "warmup 9 settled", "samples 10 12 11"),
    ("warmup 3 unsettled", "samples 7", "samples 9 8", "fact peak_rss_bytes 8192", "fact nodes 5"),
    ("samples 3", "fact nodes 4", "fact nodes_on_cpu 1", "fact provider.gpu 3", "fact copies both"),
    ("samples 3", "fact threads_used 1", "fact cpu_nodes a%20b c", "fact float32_as tf32"),
    ("warmup 2 fixed", "wait more 1", "turn 5 6", "wait enough -1", "turn 7"),
    ("prefill 0 40", "samples 8 9", "prefill 0 41", "samples 7 9", "tokens 1 2 3", "log a b"),
    ("prefill 0 0", "samples 0 0"),
    ("samples 3", "fact partitions 2", "fact cpu_reasons a%20b=c%3Dd e=", "fact fixed_dims n%3D1"),
    ("samples 3", "fact non_finite.0 1 4", "fact cycles 9", "fact stall_cycles 2"),
    ("error unsupported It has no such operator.",),
)


def seeds() -> Iterator[bytes]:
    """Yield whole runs, with a runtime's chatter and the shell's exit status."""
    for ending in _ENDINGS:
        lines = "".join(f"@mprof {line}\r\n" for line in (*_START, *ending, "done"))
        yield f"INFO: chatter\n{lines}\n@mprof-exit 0\n".encode()


def read(data: bytes, folder: Path) -> None:
    """Follow the lines, in pieces that end anywhere."""

    def send(command: str, on_data: Callable[[bytes], None]) -> None:
        for start in range(0, len(data), 37):
            on_data(data[start : start + 37])

    def on_line(line: str | None) -> None:
        report.read(line or "")

    report = RunReport()
    status = shell.follow(mock.Mock(shell=send), "", on_line)
    explain_exit(report, -shell.signal_in(status) or status, "")
    assert all(dtype in (*BITS, "string") for dtype, _ in report.outputs)
    check_report(report, generates=bool(report.prefills_ns))
