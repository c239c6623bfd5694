"""What timing a model on a board takes in either protocol: flash, check and count."""

import contextlib
import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from profiler_cli.analysis.cost.layers import CostCounter
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.core.units import format_hertz
from profiler_cli.devices.driver import ConnectionOptions, Session
from profiler_cli.devices.mcu.emulator import NS_PER_INSTRUCTION
from profiler_cli.devices.mcu.firmware import BoardJob, run_build
from profiler_cli.devices.mcu.flash import flash_and_connect
from profiler_cli.devices.mcu.output_check import ErrorMeasure, OutputCheck, OutputVerdict
from profiler_cli.devices.mcu.serial_port import HANDSHAKE_TIMEOUT_S, BoardError, SerialPort
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TimedScenario


@dataclass(frozen=True, slots=True)
class BoardClock:
    """The clock of a board or of an emulator."""

    spec: BoardSpec

    def in_time(self, board_ns: float) -> float:
        """Turn an emulator's count into time, at one instruction a cycle."""
        if not self.spec.board.qemu:
            return board_ns
        return board_ns / NS_PER_INSTRUCTION * 1e9 / (self.spec.clock_hz or 1)

    def work(self, board_ns: float) -> dict[str, int]:
        """Return the instructions in an emulator, or the cycles of a board whose clock is known."""
        if self.spec.board.qemu:
            return {"instructions": round(board_ns / NS_PER_INSTRUCTION)}
        clock_hz = self.spec.clock_hz
        return {"cycles": round(board_ns * clock_hz / 1e9)} if clock_hz else {}

    def facts(self, board_ns: float, timer: str) -> dict[str, str]:
        """Return an inference's work, and what its time rests on."""
        rate = f" at {format_hertz(self.spec.clock_hz)}" if self.spec.clock_hz else ""
        if self.spec.board.qemu:
            basis = f"the time assumes one instruction a cycle{rate}"
        else:
            basis = f"timed by {timer}, with the core{rate}" if rate else f"timed by {timer}"
        return {key: str(count) for key, count in self.work(board_ns).items()} | {"basis": basis}

    def runs_slow(self, board_ns: float, host_s: float, lines: int) -> bool:
        """Tell whether a board counted far less time than passed, while it sent so many lines.

        The host's clock is too coarse to time by, but it shows a board's that is far off.
        """
        talk_s = 0.5 + lines * 400 / self.spec.baud
        return not self.spec.board.qemu and 1.25 * board_ns / 1e9 + talk_s < host_s

    def doubts(self, board_ns: float, host_s: float) -> list[str]:
        """Say so if a board counted more time than passed."""
        if self.spec.board.qemu or board_ns / 1e9 <= 1.1 * host_s + 0.01:
            return []
        return [
            "The board's clock runs ahead of this machine's, so the times may be too high. "
            "Check its clock rate."
        ]


# An inference gets this long, and so many cycles a FLOP of a clock this slow.
MIN_TIMEOUT_S, _CYCLES_A_FLOP, _SLOW_HZ = 10.0, 50, 16e6
# QEMU takes a second to notice its terminal, and longer on a busy machine.
_EMULATED_GREETING_S = 20.0
_NOT_TIMED = "It does not compute this model, so it was not timed."


class BoardSession(Session):
    """A job on a board, which holds one job at a time. A process is a batch of inferences."""

    #: What the board sends after each inference.
    _bits_a_run = 0

    def __init__(
        self,
        spec: BoardSpec,
        job: BoardJob,
        workload: ModelWithInputs,
        connection: ConnectionOptions,
        held: contextlib.ExitStack,
    ) -> None:
        """`held` has the line of whichever session is on the board."""
        self._spec, self._job, self._workload, self._connection = spec, job, workload, connection
        self._held, self._is_on_board, self._first_ns = held, False, 0.0
        self._facts, self._warnings = dict(job.facts), list[str]()
        self._check: OutputCheck | None = None
        graph = job.model.graph
        self._clock, self._costs = BoardClock(spec), CostCounter(Weights(graph)).count(graph)
        flops = sum(cost.flops or 0 for cost in self._costs)
        self._usual_s = MIN_TIMEOUT_S + _CYCLES_A_FLOP * flops / (spec.clock_hz or _SLOW_HZ)

    def run(self, scenario: Scenario, on_progress: Callable[[RunReport], None]) -> RunReport:
        """Put the job on the board if it is not there, check its outputs, and time it."""
        report, wait_timeout_s = RunReport(), scenario.timeout_s or self._usual_s
        try:
            self._refuse_unsuited(scenario)
            if not self._is_on_board:
                self._put_on_board(wait_timeout_s)
            report.first_ns = round(self._clock.in_time(self._first_ns))
            on_progress(report)
            self._measure(report, scenario, wait_timeout_s, on_progress)
            report.status = "ok"
        except BoardError as error:
            self._held.close()
            report.fail(error.status, str(error))
        report.facts = {**self._facts, **report.facts}
        report.warnings += self._warnings
        return report

    @abstractmethod
    def _begin(self, line: SerialPort, greeting_s: float, wait_timeout_s: float) -> float:
        """Greet, send the inputs, run once and check that. Return its time by the board's clock."""

    @abstractmethod
    def _measure(
        self,
        report: RunReport,
        scenario: Scenario,
        wait_timeout_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        """Add one process's timings to a report."""

    def _refuse_unsuited(self, scenario: Scenario) -> None:
        if self._job.rejection:
            raise self._job.rejection
        timed = scenario if isinstance(scenario, TimedScenario) else LatencyScenario()
        unsuited = {
            f"--threads {scenario.threads}": scenario.threads > 1,
            "--interval": timed.interval_s,
            "--duration": timed.duration_s and self._spec.board.qemu,
        }
        if flag := next((flag for flag, is_given in unsuited.items() if is_given), None):
            raise BoardError(f"{flag} does not apply to {self._spec.name}.", "unsupported")

    def _put_on_board(self, wait_timeout_s: float) -> None:
        self._held.close()
        if self._job.image is None:  # what is flashed is then whatever was built last
            run_build(self._spec, self._job.model, self._connection.notify)
        line = self._held.enter_context(
            flash_and_connect(self._spec, self._job.image, self._connection)
        )
        self._held.callback(setattr, self, "_is_on_board", False)
        self._check = self._check or OutputCheck(
            self._job.model, self._workload, self._connection.notify
        )
        self._warnings.clear()
        usual_s = _EMULATED_GREETING_S if self._spec.board.qemu else HANDSHAKE_TIMEOUT_S
        self._first_ns = self._begin(
            line, self._connection.wait_timeout_s(usual_s) or 1, wait_timeout_s
        )
        if self._first_ns <= 0:
            raise BoardError("The board's clock does not run. Check its timer.")
        self._is_on_board = True

    def _examine(self, measure: ErrorMeasure) -> OutputVerdict:
        """Hold the board's outputs against the references."""
        assert self._check
        return self._check.judge(measure)

    def _accept(self, finding: OutputVerdict) -> None:
        """Raise BoardError unless the board is known to run this model, or the user says so."""
        board = self._spec.board
        if finding.steps is not None:
            self._facts["output_error_steps"] = str(finding.steps)
        if finding.is_confirmed is False and not board.protocol:
            raise BoardError(f"{finding.remark} {_NOT_TIMED}")
        if board.protocol and not finding.is_confirmed and board.check_outputs is not False:
            cause = _NOT_TIMED if finding.is_confirmed is False else "So it was not timed."
            raise BoardError(
                f"{finding.remark} {cause} If the firmware holds this model and changes its input "
                f'or output, add "check_outputs: false" to {self._spec.path}.'
            )
        if finding.remark:
            self._warnings.append(finding.remark)

    def _clocked(
        self, report: RunReport, infer: Callable[[], list[float]], lines: int, scale: float = 1
    ) -> list[float]:
        """Return the times that `infer` gives, once this machine's clock bears them out.

        `scale` is the board's whole work over the part that it times.
        """
        for _ in range(2):  # this machine may have stalled once
            started = time.monotonic()
            times_ns = infer()
            board_ns, host_s = sum(times_ns) * scale, time.monotonic() - started
            if not self._clock.runs_slow(board_ns, host_s, lines):
                report.warnings += self._clock.doubts(board_ns, host_s)
                return times_ns
        raise BoardError(
            f"The board counted {board_ns / 1e9:.3g} s while {host_s:.3g} s passed on this "
            f"machine, so its times would be too low. Check its clock rate in {self._spec.path}."
        )

    def _counts(self, scenario: TimedScenario) -> tuple[int, int]:
        """Return the inferences of warm-up, and the timed ones. An emulator's are all alike."""
        is_emulated, first_s = bool(self._spec.board.qemu), self._pace_s
        warmup = int(not is_emulated) if scenario.warmup_runs is None else scenario.warmup_runs
        if scenario.runs or is_emulated:
            return warmup, scenario.runs or 1
        if scenario.duration_s:
            return warmup, math.ceil(scenario.duration_s / first_s)
        wanted = max(scenario.min_runs, math.ceil(scenario.min_s / first_s))
        return warmup, min(wanted, max(3, int(scenario.max_s / first_s)))

    @property
    def _pace_s(self) -> float:
        """The time from one inference to the next."""
        return self._first_ns / 1e9 + self._bits_a_run / self._spec.baud
