"""What both board protocols share: flashing, checking the outputs, and counting the runs."""

import contextlib
import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

from profiler_cli.analysis.cost.layers import CostCounter
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.devices.driver import ConnectionOptions, Session
from profiler_cli.devices.mcu.clocks import BoardClock, BoardTime, EmulatedClock
from profiler_cli.devices.mcu.firmware import BoardJob, run_build
from profiler_cli.devices.mcu.flash import flash_and_connect
from profiler_cli.devices.mcu.output_check import ErrorMeasure, OutputCheck, OutputVerdict
from profiler_cli.devices.mcu.serial_port import (
    HANDSHAKE_S,
    AbsentBoardError,
    BoardError,
    SerialPort,
    SilentBoardError,
)
from profiler_cli.devices.mcu.simulator.port import (
    CycleCounts,
    MirroredPort,
    SentLine,
    SimulatedPort,
)
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TimedScenario

# An inference may take this long, plus so many cycles per FLOP, at this clock if none is known.
MIN_TIMEOUT_S, _CYCLES_PER_FLOP, _SLOW_HZ = 10.0, 50, 16e6
#: The simulator runs at least so many cycles in a second of this machine.
_SIMULATED_HZ = 5e6
#: What the caches held before matters only to an inference that is shorter than this.
_MAX_CACHED_CYCLES = 1e6
#: Filling the caches is under 0.1% of an inference this long, which takes seconds to simulate.
_MIN_REUSED_CYCLES = 1e8
# QEMU takes a second to notice its terminal, and longer on a busy machine.
_EMULATED_HANDSHAKE_S = 20.0
_NOT_TIMED = "The board does not compute this model, so it was not timed."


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
        self._held, self._is_on_board, self._first = held, False, BoardTime(0)
        self._facts, self._warnings = dict(job.facts), list[str]()
        self._check: OutputCheck | None = None
        self._last_timed: BoardTime | None = None
        graph = job.model.graph
        self._clock, self._costs = BoardClock(spec), CostCounter(Weights(graph)).count(graph)
        flops = sum(cost.flops or 0 for cost in self._costs)
        rate_hz = _SIMULATED_HZ if spec.is_emulated else spec.clock_hz or _SLOW_HZ
        slowest_s = _CYCLES_PER_FLOP * flops / rate_hz
        #: The time limit of one inference: by default, and in the current scenario.
        self._default_timeout_s = self._timeout_s = MIN_TIMEOUT_S + slowest_s

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Put the job on the board if it is not there, check its outputs, and time it."""
        report, self._timeout_s = RunReport(), scenario.timeout_s or self._default_timeout_s
        try:
            self._reject_unsupported(scenario)
            if not self._is_on_board:
                self._put_on_board()
            report.first_ns = round(self._first.ns)
            on_progress(report)
            self._measure(report, scenario, on_progress)
            report.status = "ok"
        except BoardError as error:
            self._held.close()
            report.fail(error.status, str(error))
        report.facts = {**self._facts, **report.facts}
        report.warnings += (*self._warnings, *self._clock.warnings)
        return report

    @abstractmethod
    def _begin(self, port: SerialPort, handshake_s: float) -> BoardTime:
        """Connect, send the inputs, and run and check one inference. Return its time."""

    @abstractmethod
    def _find_counts(self, lines: Sequence[SentLine]) -> list[CycleCounts]:
        """Return the work behind each time that a simulated board has reported in some lines."""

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
            "--duration": timed.duration_s and self._spec.is_emulated,
        }
        if flag := next((flag for flag, is_given in unsupported.items() if is_given), None):
            raise BoardError(f"{flag} does not apply to {self._spec.name}.", "unsupported")

    def _put_on_board(self) -> None:
        self._held.close()
        self._last_timed = None
        if self._job.image is None:  # what is flashed is then whatever was built last
            run_build(self._spec, self._job.model, self._connection.notify)
        self._port = port = self._connect()
        self._held.callback(setattr, self, "_is_on_board", False)
        if self._check is None:
            self._check = OutputCheck(self._job.model, self._workload, self._connection.notify)
        self._warnings.clear()
        default_s = _EMULATED_HANDSHAKE_S if self._spec.is_emulated else HANDSHAKE_S
        handshake_s = self._connection.wait_timeout_s(default_s) or 1
        try:
            self._first = self._begin(port, handshake_s)
        except SilentBoardError as error:
            if not self._spec.is_simulated:
                raise
            raise BoardError(
                f'The firmware sent nothing in {handshake_s:g} s. Check that "uart" in its device '
                'file is the one that it uses, with its "interrupt" if it takes input in one.',
                "timeout",
            ) from error
        if self._first.ns <= 0:
            raise BoardError("The board's clock does not run. Check its timer.")
        self._is_on_board = True

    def _connect(self) -> SerialPort:
        """Start the firmware, and choose the clock that times it."""
        spec, image, held = self._spec, self._job.image, self._held
        if spec.is_simulated:
            model = self._simulate()
            self._clock = EmulatedClock(spec, model, self._find_counts)
            return model
        try:
            port = held.enter_context(flash_and_connect(spec, image, self._connection))
        except AbsentBoardError as error:
            if spec.simulator_obstacle:
                raise
            raise BoardError(f"{error} {spec.emulation_advice}") from error
        if not spec.board.qemu:
            return port
        self._clock = EmulatedClock(spec, None, self._find_counts)
        if spec.simulator_obstacle:
            return port
        try:
            model = self._simulate()
        except (BoardError, DownloadError) as error:
            self._clock.drop_model(error)
            return port
        self._clock = EmulatedClock(spec, model, self._find_counts)
        return MirroredPort(port, model)

    def _simulate(self) -> SimulatedPort:
        assert self._job.image
        port = SimulatedPort(self._spec, self._job.image, self._connection.notify)
        return self._held.enter_context(contextlib.closing(port))

    @contextlib.contextmanager
    def _untimed(self) -> Iterator[None]:
        """Spare the simulator work that QEMU does, and that is not timed."""
        port = self._port
        if isinstance(port, MirroredPort):
            port.is_mirroring = False
        try:
            yield
        finally:
            if isinstance(port, MirroredPort):
                port.is_mirroring = True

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
        self, infer: Callable[[], list[float]], lines: int, scale: float = 1
    ) -> list[BoardTime]:
        """Return the times that `infer` gives, after checking them against the host's clock.

        That clock is too coarse for timing, but it exposes a board's clock that is far off. The
        board sends `lines` lines, and `scale` is the ratio of all its work to the part it times.
        """
        if self._spec.is_emulated:
            return self._clock.times(infer(), self._timeout_s * scale)
        line_s = 400 / self._spec.baud
        serial_s = 0.5 + lines * line_s
        # MLPerf Tiny prints a line inside the timed part, and `scale` must not multiply that.
        lead_s = 0.01 + (scale - 1) * line_s
        for _ in range(2):  # this machine may have stalled or slept once
            started = time.monotonic()
            times_ns = infer()
            board_s, host_s = sum(times_ns) * scale / 1e9, time.monotonic() - started
            is_ahead = board_s > 1.1 * host_s + lead_s
            if not is_ahead and 1.25 * board_s + serial_s >= host_s:
                return self._clock.times(times_ns, self._timeout_s)
        raise BoardError(
            f"The board counted {board_s:.3g} s while {host_s:.3g} s passed on this machine, so "
            f"its times would be too {'high' if is_ahead else 'low'}. Check its clock rate in "
            f"{self._spec.path}."
        )

    def _run_counts(self, scenario: TimedScenario) -> tuple[int, int]:
        """Return the numbers of warm-up and timed inferences. An emulator needs only one run."""
        is_emulated, first_s = self._spec.is_emulated, self._period_s
        is_cold = not is_emulated or (self._first.cycles or 0) < _MAX_CACHED_CYCLES
        warmup = int(is_cold) if scenario.warmup_runs is None else scenario.warmup_runs
        if scenario.runs or is_emulated:
            return warmup, scenario.runs or 1
        if scenario.duration_s:
            return warmup, math.ceil(scenario.duration_s / first_s)
        wanted = max(scenario.min_runs, math.ceil(scenario.min_s / first_s))
        return warmup, min(wanted, max(3, int(scenario.max_s / first_s)))

    def _known_time(self, scenario: TimedScenario) -> BoardTime | None:
        """Return the time of an earlier inference, if another would only repeat its cycles."""
        is_own = not (self._spec.board.protocol or self._workload.has_state)
        if not (is_own and self._spec.is_emulated) or scenario.runs or scenario.warmup_runs:
            return None
        is_long = (self._first.cycles or 0) >= _MIN_REUSED_CYCLES
        return self._first if is_long else self._last_timed

    @property
    def _period_s(self) -> float:
        """The time from one inference to the next."""
        return self._first.ns / 1e9 + self._bits_per_run / self._spec.baud
