"""What the nanoseconds that a board counts stand for: time, cycles or instructions."""

from dataclasses import dataclass

from profiler_cli.devices.mcu.emulator import NS_AN_INSTRUCTION
from profiler_cli.devices.mcu.spec import Spec
from profiler_cli.units import format_hertz


@dataclass(frozen=True, slots=True)
class BoardClock:
    """The clock of a board or of an emulator."""

    spec: Spec

    def in_time(self, board_ns: float) -> float:
        """Turn an emulator's count into time, at one instruction a cycle."""
        if not self.spec.board.qemu:
            return board_ns
        return board_ns / NS_AN_INSTRUCTION * 1e9 / (self.spec.clock_hz or 1)

    def work(self, board_ns: float) -> dict[str, int]:
        """Return the instructions in an emulator, or the cycles of a board whose clock is known."""
        if self.spec.board.qemu:
            return {"instructions": round(board_ns / NS_AN_INSTRUCTION)}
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
