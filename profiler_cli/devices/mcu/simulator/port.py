"""A simulated board's serial port. The board runs only while the host reads or counts."""

import time
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError

from profiler_cli.core.progress import Notify
from profiler_cli.devices.mcu.cores import Architecture
from profiler_cli.devices.mcu.faults import describe_fault
from profiler_cli.devices.mcu.firmware import image_segments
from profiler_cli.devices.mcu.serial_port import BoardError, SerialPort
from profiler_cli.devices.mcu.simulator.native import Stop, load_library
from profiler_cli.devices.mcu.simulator.setup import simulator_setup
from profiler_cli.devices.mcu.spec import BoardSpec

#: A slice takes a few hundredths of a second, so that deadlines and Ctrl-C are noticed.
_SLICE_INSTRUCTIONS = 2_000_000
_IDLE_S = 0.01


class CycleCounts(NamedTuple):
    """Some work of the core. The stalls and the flash waits are parts of the cycles."""

    instructions: int
    cycles: int
    stall_cycles: int
    flash_wait_cycles: int


class SentLine(NamedTuple):
    """A line that the board has sent, and what it did just before."""

    text: bytes
    #: All the work since it last used its UART.
    before: CycleCounts
    #: The part of that which the firmware timed, if it read a clock as mprof_runner.h does.
    timed: CycleCounts | None


class SimulatedPort:
    """The SerialPort of a board that runs an image in the simulator."""

    def __init__(self, spec: BoardSpec, image: Path, notify: Notify) -> None:
        self.name, self._spec = f"the emulated {spec.name}", spec
        self._input, self._lines = b"", list[SentLine]()
        setup, self._library = simulator_setup(spec), load_library(notify)
        self._machine = self._library.simulator_create(setup)
        if not self._machine:
            raise BoardError(f"This machine lacks the memory to emulate {spec.name}.")
        try:
            self._load(image, setup.vectors)
        except BoardError:
            self.close()
            raise
        self._report = self._library.simulator_reset(self._machine).contents

    def write(self, data: bytes) -> None:
        """Queue bytes for the board's UART."""
        self._input += data

    def read(self) -> bytes:
        """Run the board for a moment, and return the line that it has sent, if any."""
        stop = self._run()
        if stop is Stop.WANTS_INPUT:
            time.sleep(_IDLE_S)
        return self._lines[-1].text if stop is Stop.WROTE_LINE else b""

    def finish(self, timeout_s: float) -> None:
        """Run the board until it has answered all that was written to it."""
        deadline = time.monotonic() + timeout_s
        while self._run() is not Stop.WANTS_INPUT:
            if time.monotonic() > deadline:
                raise BoardError(f"It did not finish in {timeout_s:.3g} s.", "timeout")

    def take_lines(self) -> list[SentLine]:
        """Return the lines that the board has sent since the last call."""
        lines, self._lines = self._lines, []
        return lines

    def close(self) -> None:
        """Free the board's memories."""
        if self._machine:
            self._library.simulator_destroy(self._machine)
        self._machine = None

    def _flat_segment(self, image: Path, vectors: int) -> tuple[int, bytes]:
        """Place a flat image at the flash's start, if its reset vector points into it there."""
        assert self._spec.board.memory_map
        flash, data = self._spec.board.memory_map.flash, image.read_bytes()
        reset = int.from_bytes(data[vectors - flash + 4 :][:4], "little")
        if not flash < reset < flash + len(data):
            raise BoardError(
                f"{image.name} is neither an ELF file nor a flat binary that starts at "
                f"{flash:#010x}. Give the ELF file, or convert it with objcopy."
            )
        return flash, data

    def _load(self, image: Path, vectors: int) -> None:
        try:
            segments = image_segments(image)
        except ELFError:
            segments = [self._flat_segment(image, vectors)]
        for address, data in segments:
            if not self._library.simulator_load(self._machine, address, data, len(data)):
                raise BoardError(
                    f"{image.name} has {len(data):,} bytes at {address:#010x}, which is outside "
                    f"the memories of {self._spec.name}. Check that it is built for this board."
                )

    def _run(self) -> Stop:
        report, waiting = self._report, self._input
        stop = Stop(
            self._library.simulator_run(self._machine, waiting, len(waiting), _SLICE_INSTRUCTIONS)
        )
        self._input = waiting[report.input_taken :]
        if stop is Stop.FAULTED:
            # The simulator knows the cause even where the core would not record it.
            cause = report.fault_address, report.fault_status, report.accessed_address
            raise BoardError(describe_fault(Architecture.ARMV7M, *cause))
        if stop is Stop.HALTED:
            raise BoardError(
                f"The firmware stopped in an endless loop at {report.fault_address:#010x}, with "
                f"the return address {report.accessed_address:#010x}. If that is its error "
                "handler, leave out the set-up that failed: the cycle model has few peripherals."
            )
        if stop is Stop.WROTE_LINE:
            timed = CycleCounts(*report.timed) if report.is_timed else None
            text = bytes(report.line)[: report.line_bytes]
            self._lines.append(SentLine(text, CycleCounts(*report.before_line), timed))
        return stop


class MirroredPort:
    """QEMU's serial port, whose commands also go to the same firmware in the simulator."""

    def __init__(self, port: SerialPort, mirror: SimulatedPort) -> None:
        self.name, self.read, self.close = port.name, port.read, port.close
        self._port, self._mirror = port, mirror
        #: Off while nothing is timed, so that the simulator need not catch up on that work.
        self.is_mirroring = True

    def write(self, data: bytes) -> None:
        """Send all the bytes."""
        self._port.write(data)
        if self.is_mirroring:
            self._mirror.write(data)
