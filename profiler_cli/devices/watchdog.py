"""Supervise a runner process on any device: decide when to stop it, and explain why it ended."""

import re
import time

from profiler_cli.core.units import format_bytes
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import Scenario, TimedScenario

#: Waits are split into slices, so that a deadline is noticed and Windows can interrupt them.
SLICE_S = 0.5
SIGKILL = 9
#: How LiteRT's log says that it has no kernel for an operator.
LACKS_OPERATOR = re.compile(
    "unresolved custom op|Didn't find op for builtin|Select TensorFlow op|not yet supported"
)
_SIGNALS = {4: "Illegal instruction", 6: "Aborted", 8: "Arithmetic error", 11: "Segmentation fault"}
#: Windows has no signals. A process that crashes exits with one of these NTSTATUS values.
_WINDOWS_CRASHES = {
    0xC0000005: "Access violation",
    0xC000001D: "Illegal instruction",
    0xC0000094: "Arithmetic error",
    0xC00000FD: "Stack overflow",
    0xC0000374: "Heap corruption",
    0xC0000409: "Aborted",
}


class Deadline:
    """The time limit of one process."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._started = self._last_output = self._paused = time.monotonic()

    def pause(self) -> None:
        """Stop the clock, while another runner has its turn. A new deadline counts as paused."""
        self._paused = time.monotonic()

    def resume(self) -> None:
        """Start the clock again."""
        paused_s = time.monotonic() - self._paused
        self._started, self._last_output = self._started + paused_s, self._last_output + paused_s

    def note_progress(self) -> None:
        """Note that the process has printed a line of the protocol."""
        self._last_output = time.monotonic()

    def enforce(self, report: RunReport) -> None:
        """Give the report the status `timeout` if the time is up."""
        scenario = self._scenario
        if scenario.timeout_s is None:
            limit_s = scenario.idle_timeout_s
            end = self._last_output + limit_s
            if isinstance(scenario, TimedScenario):
                end += scenario.interval_s + (scenario.duration_s or 0)
        else:
            limit_s, end = scenario.timeout_s, self._started + scenario.timeout_s
        if time.monotonic() >= end:
            message = f"The runner was stopped after {limit_s:g} s, while {report.phase}."
            report.fail("timeout", f"{message} If it needs longer, raise --timeout.")


def over_memory_limit(used_bytes: int, limit_bytes: int) -> str:
    """Return the message for a runner that used more memory than allowed."""
    used, limit = format_bytes(used_bytes), format_bytes(limit_bytes)
    return f"The runner used at least {used}, but --max-memory allows {limit}."


def without_colour(log: str) -> str:
    """Remove the ANSI colour codes from a log."""
    return re.sub(r"\x1b\[[\d;]*m", "", log)


def explain_exit(report: RunReport, code: int | None, last_line: str) -> None:
    """Fail a report whose process ended without reporting how. A negative code is a signal."""
    if code == -SIGKILL:
        report.fail(
            "out_of_memory",
            f"The runner was killed (SIGKILL) while {report.phase}, as happens when memory runs "
            "out. Try a smaller batch or input.",
        )
        return
    if code is not None and code < 0:
        ending = f"crashed ({_SIGNALS.get(-code, f'signal {-code}')})"
    elif code in _WINDOWS_CRASHES:
        ending = f"crashed ({_WINDOWS_CRASHES[code]})"
    else:
        ending = f"ended early (exit status {code})"
    message = f"The runner {ending} while {report.phase}."
    if last_line and not last_line.startswith(("INFO", " ")):
        message += f" It said: {last_line}"
    short_of_memory = "bad_alloc" in last_line or "MemoryError" in last_line
    report.fail("out_of_memory" if short_of_memory else "failed", message)
