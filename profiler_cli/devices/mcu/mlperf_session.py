"""Time a model on a board that speaks MLPerf Tiny's protocol."""

import time
from collections.abc import Callable

from profiler_cli.devices.mcu.line import Line
from profiler_cli.devices.mcu.mlperf import MlperfTalk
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
        talk.load(b"".join(feed.path.read_bytes() for feed in self._workload.feeds))
        started = time.monotonic()
        first = talk.infer(1, 0, patience_s)
        self._first_on_host_s = time.monotonic() - started
        self._judge(lambda reference: reference.steps_from_reals(first.results), is_binding=False)
        return first.total_ns

    def _measure(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        (warmup, count), started = self._counts(schedule), time.monotonic()
        # It says nothing within a batch, so a hang shows only by the first inference's time.
        patience_s += _SLOWDOWN * self._first_on_host_s * (count + warmup)
        total_ns = self._talk.infer(count, warmup, patience_s).total_ns
        report.warnings += self._clock.doubts(
            total_ns * (1 + warmup / count), time.monotonic() - started, 50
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
