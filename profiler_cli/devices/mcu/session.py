"""What both board protocols share: flashing, checking the outputs, and counting the runs."""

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
from profiler_cli.devices.mcu.serial_port import HANDSHAKE_S, BoardError, SerialPort
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TimedScenario

# An inference may take this long, plus so many cycles per FLOP, at this clock if none is known.
MIN_TIMEOUT_S, _CYCLES_PER_FLOP, _SLOW_HZ = 10.0, 50, 16e6
# QEMU takes a second to notice its terminal, and longer on a busy machine.
_EMULATED_HANDSHAKE_S = 20.0
_NOT_TIMED = "The board does not compute this model, so it was not timed."


@dataclass(frozen=True, slots=True)
class BoardClock:
    """Converts the times that a board or an emulator reports."""

    spec: BoardSpec

    def to_ns(self, board_ns: float) -> float:
        """Return a time in nanoseconds. An emulator's count assumes one instruction per cycle."""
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
        """Return an inference's instructions or cycles, and how its time was obtained."""
        rate = f" at {format_hertz(self.spec.clock_hz)}" if self.spec.clock_hz else ""
        if self.spec.board.qemu:
            basis = f"the time assumes one instruction a cycle{rate}"
        else:
            basis = f"timed by {timer}, with the core{rate}" if rate else f"timed by {timer}"
        return {key: str(count) for key, count in self.work(board_ns).items()} | {"basis": basis}

    def runs_slow(self, board_ns: float, host_s: float, lines: int) -> bool:
        """Tell whether a board counted far less time than passed while it sent `lines` lines.

        The host's clock is too coarse for timing, but it exposes a board's clock that is far off.
        """
        serial_s = 0.5 + lines * 400 / self.spec.baud
        return not self.spec.board.qemu and 1.25 * board_ns / 1e9 + serial_s < host_s

    def warnings(self, board_ns: float, host_s: float) -> list[str]:
        """Warn if a board counted more time than passed on the host."""
        if self.spec.board.qemu or board_ns / 1e9 <= 1.1 * host_s + 0.01:
            return []
        return ["The board's clock runs ahead, so the times may be too high. Check its clock rate."]


class BoardSession(Session):
    """A job on a board, which holds one job at a time. Each "process" is a batch of inferences."""

    #: The bits that the board sends over the serial port after each inference.
    _bits_per_run = 0

    def __init__(
        self,
        spec: BoardSpec,
        job: BoardJob,
        workload: ModelWithInputs,
        connection: ConnectionOptions,
        held: contextlib.ExitStack,
    ) -> None:
        """`held` owns the port of whichever session is now on the board."""
        self._spec, self._job, self._workload, self._connection = spec, job, workload, connection
        self._held, self._is_on_board, self._first_ns = held, False, 0.0
        self._facts, self._warnings = dict(job.facts), list[str]()
        self._check: OutputCheck | None = None
        graph = job.model.graph
        self._clock, self._costs = BoardClock(spec), CostCounter(Weights(graph)).count(graph)
        flops = sum(cost.flops or 0 for cost in self._costs)
        slowest_s = _CYCLES_PER_FLOP * flops / (spec.clock_hz or _SLOW_HZ)
        #: The time limit of one inference: by default, and in the current scenario.
        self._default_timeout_s = self._timeout_s = MIN_TIMEOUT_S + slowest_s

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Put the job on the board if it is not there, check its outputs, and time it."""
        report, self._timeout_s = RunReport(), scenario.timeout_s or self._default_timeout_s
        try:
            self._reject_unsupported(scenario)
            if not self._is_on_board:
                self._put_on_board()
            report.first_ns = round(self._clock.to_ns(self._first_ns))
            on_progress(report)
            self._measure(report, scenario, on_progress)
            report.status = "ok"
        except BoardError as error:
            self._held.close()
            report.fail(error.status, str(error))
        report.facts = {**self._facts, **report.facts}
        report.warnings += self._warnings
        return report

    @abstractmethod
    def _begin(self, port: SerialPort, handshake_s: float) -> float:
        """Connect, send the inputs, and run and check one inference. Return the board's time."""

    @abstractmethod
    def _measure(self, report: RunReport, scenario: Scenario, on_progress: OnReport) -> None:
        """Add one process's timings to a report."""

    def _reject_unsupported(self, scenario: Scenario) -> None:
        if self._job.rejection:
            raise self._job.rejection
        timed = scenario if isinstance(scenario, TimedScenario) else LatencyScenario()
        unsupported = {
            f"--threads {scenario.threads}": scenario.threads > 1,
            "--interval": timed.interval_s,
            "--duration": timed.duration_s and self._spec.board.qemu,
        }
        if flag := next((flag for flag, is_given in unsupported.items() if is_given), None):
            raise BoardError(f"{flag} does not apply to {self._spec.name}.", "unsupported")

    def _put_on_board(self) -> None:
        self._held.close()
        if self._job.image is None:  # what is flashed is then whatever was built last
            run_build(self._spec, self._job.model, self._connection.notify)
        connecting = flash_and_connect(self._spec, self._job.image, self._connection)
        port = self._held.enter_context(connecting)
        self._held.callback(setattr, self, "_is_on_board", False)
        if self._check is None:
            self._check = OutputCheck(self._job.model, self._workload, self._connection.notify)
        self._warnings.clear()
        default_s = _EMULATED_HANDSHAKE_S if self._spec.board.qemu else HANDSHAKE_S
        handshake_s = self._connection.wait_timeout_s(default_s) or 1
        self._first_ns = self._begin(port, handshake_s)
        if self._first_ns <= 0:
            raise BoardError("The board's clock does not run. Check its timer.")
        self._is_on_board = True

    def _check_outputs(self, measure: ErrorMeasure) -> OutputVerdict:
        """Compare the board's outputs with the references."""
        assert self._check
        return self._check.check(measure)

    def _accept(self, verdict: OutputVerdict) -> None:
        """Raise BoardError unless the outputs are confirmed, or the device file waives that."""
        board = self._spec.board
        if verdict.error_lsb is not None:
            self._facts["output_error_steps"] = str(verdict.error_lsb)
        if verdict.is_confirmed is False and not board.protocol:
            raise BoardError(f"{verdict.remark} {_NOT_TIMED}")
        if board.protocol and not verdict.is_confirmed and board.check_outputs is not False:
            cause = _NOT_TIMED if verdict.is_confirmed is False else "So the model was not timed."
            raise BoardError(
                f"{verdict.remark} {cause} If the firmware holds this model and changes its input "
                f'or output, add "check_outputs: false" to {self._spec.path}.'
            )
        if verdict.remark:
            self._warnings.append(verdict.remark)

    def _time_checked(
        self, report: RunReport, infer: Callable[[], list[float]], lines: int, scale: float = 1
    ) -> list[float]:
        """Return the times that `infer` gives, after checking them against the host's clock.

        `scale` is the ratio of all the board's work to the part that it times.
        """
        for _ in range(2):  # this machine may have stalled once
            started = time.monotonic()
            times_ns = infer()
            board_ns, host_s = sum(times_ns) * scale, time.monotonic() - started
            if not self._clock.runs_slow(board_ns, host_s, lines):
                report.warnings += self._clock.warnings(board_ns, host_s)
                return times_ns
        raise BoardError(
            f"The board counted {board_ns / 1e9:.3g} s while {host_s:.3g} s passed on this "
            f"machine, so its times would be too low. Check its clock rate in {self._spec.path}."
        )

    def _run_counts(self, scenario: TimedScenario) -> tuple[int, int]:
        """Return the numbers of warm-up and timed inferences. An emulator needs only one run."""
        is_emulated, first_s = bool(self._spec.board.qemu), self._period_s
        warmup = int(not is_emulated) if scenario.warmup_runs is None else scenario.warmup_runs
        if scenario.runs or is_emulated:
            return warmup, scenario.runs or 1
        if scenario.duration_s:
            return warmup, math.ceil(scenario.duration_s / first_s)
        wanted = max(scenario.min_runs, math.ceil(scenario.min_s / first_s))
        return warmup, min(wanted, max(3, int(scenario.max_s / first_s)))

    @property
    def _period_s(self) -> float:
        """The time from one inference to the next."""
        return self._first_ns / 1e9 + self._bits_per_run / self._spec.baud
