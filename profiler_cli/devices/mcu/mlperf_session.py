"""Time a model on a board that speaks MLPerf Tiny's protocol."""

import time
from collections.abc import Callable

from profiler_cli.devices.mcu.line import Line
from profiler_cli.devices.mcu.mlperf import MlperfTalk
from profiler_cli.devices.mcu.output_check import Finding
from profiler_cli.devices.mcu.session import BoardSession
from profiler_cli.devices.protocol import RunReport, Schedule, Summary

#: How much slower than the first inference the others may be.
_SLOWDOWN = 10


class MlperfSession(BoardSession):
    """Firmware that speaks MLPerf Tiny, which times a batch and no single inference."""

    def _begin(self, line: Line, greeting_s: float, patience_s: float) -> float:
        self._talk = talk = MlperfTalk(line)
        talk.greet(greeting_s)
        self._facts |= talk.facts
        feeds = self._workload.feeds
        data = b"".join(feed.path.read_bytes() for feed in feeds)
        first_ns, finding = self._try(data, patience_s)
        if finding.is_confirmed is False and all(feed.dtype == "int8" for feed in feeds):
            # MLPerf's firmware for images takes unsigned pixels, and subtracts 128 itself.
            unsigned = self._try(bytes(byte ^ 0x80 for byte in data), patience_s)
            if unsigned[1].is_confirmed:
                first_ns, finding = unsigned
            else:
                talk.load(data)
        self._accept(finding)
        return first_ns

    def _try(self, data: bytes, patience_s: float) -> tuple[float, Finding]:
        """Run one inference on an input, and return its time and how its outputs stand."""
        self._talk.load(data)
        started = time.monotonic()
        first = self._talk.infer(1, 0, patience_s)
        self._first_on_host_s = time.monotonic() - started
        return first.total_ns, self._examine(lambda each: each.steps_from_reals(first.results))

    def _measure(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        warmup, count = self._counts(schedule)
        # It says nothing within a batch, so a hang shows only by the first inference's time.
        patience_s += _SLOWDOWN * self._first_on_host_s * (count + warmup)
        (total_ns,) = self._clocked(
            report,
            lambda: [self._talk.infer(count, warmup, patience_s).total_ns],
            lines=50,
            scale=1 + warmup / count,
        )
        report.warmup_runs = warmup
        report.summary = Summary(count, self._clock.in_time(total_ns / count) / 1e6)
        report.facts |= self._clock.facts(total_ns / count, "the firmware's timestamps")
        # Its first timestamp is printed after it is taken, inside the timed span.
        if not self._spec.board.qemu and total_ns / 1e9 < 100 * 200 / self._spec.baud:
            report.warnings.append(
                "Printing a timestamp may be over 1% of so few runs. Add --runs."
            )
        if schedule.per_op:
            report.warnings.append("MLPerf Tiny has no command for --per-op.")
