"""Turn what a board's firmware has timed into a time: on a board, in QEMU, or in the simulator."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.core.units import format_hertz
from profiler_cli.devices.mcu.emulator import NS_PER_INSTRUCTION
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.simulator.port import CycleCounts, SentLine, SimulatedPort
from profiler_cli.devices.mcu.spec import BoardSpec

#: Finds, among the lines that a simulated board has sent, the work behind each reported time.
FindCounts = Callable[[Sequence[SentLine]], list[CycleCounts]]
COUNTS = CycleCounts._fields


@dataclass(frozen=True, slots=True)
class BoardTime:
    """An inference's or a layer's time, and those of its counts that are known."""

    ns: float
    instructions: float | None = None
    cycles: float | None = None
    stall_cycles: float | None = None
    flash_wait_cycles: float | None = None

    @property
    def counts(self) -> dict[str, int]:
        """The known counts, by their names in the record."""
        return {key: round(n) for key in COUNTS if (n := getattr(self, key)) is not None}


def mean_time(times: Sequence[BoardTime], runs: int = 1) -> BoardTime:
    """Return the mean of one run, from some times that each cover `runs`."""
    keys = set.intersection(*(set(time.counts) for time in times))
    means = {key: fmean(getattr(time, key) for time in times) / runs for key in ("ns", *keys)}
    return BoardTime(**means)


class BoardClock:
    """A real board's own timer."""

    def __init__(self, spec: BoardSpec) -> None:
        self._spec = spec
        self._rate = f" at {format_hertz(spec.clock_hz)}" if spec.clock_hz else ""
        self.warnings: list[str] = []

    def times(self, reported_ns: Sequence[float], timeout_s: float) -> list[BoardTime]:
        """Convert the times that the firmware has reported since the last call."""
        hz = self._spec.clock_hz
        return [BoardTime(ns, cycles=ns * hz / 1e9 if hz else None) for ns in reported_ns]

    def facts(self, time: BoardTime, timer: str) -> dict[str, str]:
        """Return an inference's counts, and how its time was obtained."""
        facts = {key: str(count) for key, count in time.counts.items()}
        return facts | {"basis": self._basis(timer)}

    def _basis(self, timer: str) -> str:
        return f"timed by {timer}, with the core{self._rate}" if self._rate else f"timed by {timer}"


class EmulatedClock(BoardClock):
    """The cycle model, and QEMU's count of instructions. A board may have either, or both."""

    def __init__(self, spec: BoardSpec, model: SimulatedPort | None, find: FindCounts) -> None:
        super().__init__(spec)
        self._model, self._find = model, find

    def times(self, reported_ns: Sequence[float], timeout_s: float) -> list[BoardTime]:
        """Convert the times that the firmware has reported since the last call."""
        hz, is_in_qemu = self._spec.clock_hz or 1, self._spec.board.qemu
        counted = [ns / NS_PER_INSTRUCTION for ns in reported_ns]
        if (modelled := self._modelled(len(counted), timeout_s)) is None:
            ratio = self._spec.timing.cycles_per_instruction.expected
            return [BoardTime(n * ratio * 1e9 / hz, n, n * ratio) for n in counted]
        return [
            BoardTime(each.cycles * 1e9 / hz, n if is_in_qemu else each.instructions, *each[1:])
            for each, n in zip(modelled, counted, strict=True)
        ]

    def facts(self, time: BoardTime, timer: str) -> dict[str, str]:
        """Add the range that the real board's time should lie in."""
        spread = self._spec.timing.cycles_per_instruction.relative
        if self._model:
            tolerance = self._spec.tolerance((time.flash_wait_cycles or 0) / (time.cycles or 1))
            fewest = (time.instructions or 0) * self._spec.timing.min_cycles_per_instruction
            low = min(max(1 - tolerance, fewest / (time.cycles or 1)), 1)
            spread = UncertainValue(low, 1, 1 + tolerance)
        limits = {"time_low_ratio": str(spread.low), "time_high_ratio": str(spread.high)}
        return super().facts(time, timer) | limits

    def drop_model(self, cause: Exception) -> None:
        """Go by QEMU's count alone. QEMU has peripherals that the simulator lacks."""
        self._model = None
        self.warnings.append(
            f"The cycle model cannot run this firmware, so the time is only a rough one. {cause}"
        )

    def _modelled(self, count: int, timeout_s: float) -> list[CycleCounts] | None:
        if self._model is None:
            return None
        try:
            if self._spec.board.qemu:  # the model has had the same commands, and now catches up
                self._model.finish(timeout_s * max(count, 1))
            found = self._find(self._model.take_lines())
            if len(found) < count:
                raise BoardError("It did not report every time.")
        except BoardError as error:
            if not self._spec.board.qemu:
                raise
            self.drop_model(error)
            return None
        return found[len(found) - count :]

    def _basis(self, timer: str) -> str:
        timing, waits = self._spec.timing, self._spec.flash_timing.wait_states
        if self._model is None:
            low, expected, high = astuple(timing.cycles_per_instruction)
            assumed = f"an assumed {expected:g} cycles each ({low:g} to {high:g})"
            return f"QEMU's count of instructions, and {assumed},{self._rate}"
        flash = f"{waits} flash wait state{'s' * (waits != 1)}" if waits else "no wait states"
        model = f"the cycle model of a {self._spec.core}{self._rate} with {flash}"
        if not timing.checked_on:
            return f"{model}. It has not been compared with a real {self._spec.core}"
        chips = " and the ".join(timing.checked_on)
        error = f"It is within {timing.largest_error:.0%} of times measured on the {chips}"
        other = "" if self._spec.is_checked_chip else ", and has not been compared with this chip"
        return f"{model}. {error}{other}"
