"""A board in QEMU, whose UART is a pseudo-terminal."""

import contextlib
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from profiler_cli.core.downloads.children import tied_to_stdin
from profiler_cli.devices.mcu.cores import Architecture
from profiler_cli.devices.mcu.serial_port import BoardError, LocalSerialPort, SerialPort
from profiler_cli.devices.mcu.spec import BoardSpec


class Qemu(NamedTuple):
    """QEMU's program for one architecture."""

    architecture: str
    program: str
    debian_package: str

    @property
    def remedy(self) -> str:
        """How to get the program."""
        return (
            f"Install it: the package is {self.debian_package} on Debian and Ubuntu, and qemu in "
            "Homebrew."
        )


QEMU_ARM = Qemu("Arm", "qemu-system-arm", "qemu-system-arm")
QEMU_RISCV = Qemu("RISC-V", "qemu-system-riscv32", "qemu-system-misc")
# Each instruction advances the clock by 2^6 ns. That is more than a tick, so each one is counted.
_SHIFT = 6
NS_PER_INSTRUCTION = 1 << _SHIFT
_START_TIMEOUT_S = 20.0
#: QEMU numbers an STM32's serial ports as their USARTs.
_STM32_USARTS = (0x40011000, 0x40004400, 0x40004800)
_VIRT_MEMORY_ADDRESS = 0x80000000
_MIB = 2**20


def qemu_for(spec: BoardSpec) -> Qemu:
    """Return the program that emulates a board."""
    return QEMU_RISCV if spec.architecture is Architecture.RV32 else QEMU_ARM


@contextlib.contextmanager
def emulate(spec: BoardSpec, image: Path) -> Iterator[SerialPort]:
    """Run an image in QEMU for the length of a `with` block, and yield its serial port."""
    qemu = qemu_for(spec)
    if sys.platform == "win32":
        raise BoardError(
            f"{spec.name} needs a pseudo-terminal for QEMU, and Windows has none. Run mprof in "
            "WSL, or time a real board's firmware with --emulate."
        )
    if (program := shutil.which(qemu.program)) is None:
        raise BoardError(f"{spec.name} needs {qemu.program}, which is not on PATH. {qemu.remedy}")
    uart = spec.board.uart
    skipped = _STM32_USARTS.index(uart.address) if uart and uart.address in _STM32_USARTS else 0
    command = [program, "-machine", spec.board.qemu or "", "-kernel", str(image.absolute())]
    command += ["-nodefaults", "-nic", "none", "-display", "none", *_machine_options(spec)]
    command += ["-icount", f"shift={_SHIFT},sleep=off"]
    command += ["-serial", "null"] * skipped + ["-serial", "pty"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            tied_to_stdin(command),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):

        def read_log() -> str:
            return os.pread(log.fileno(), 4096, 0).decode(errors="replace")

        try:
            deadline = time.monotonic() + _START_TIMEOUT_S
            while not (port := re.search(r"redirected to (\S+) \(label serial", read_log())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BoardError(f"QEMU does not start: {_qemu_error(read_log())}")
                time.sleep(0.01)
            with contextlib.closing(_EmulatedPort(port[1], spec.baud, read_log)) as serial_port:
                yield serial_port
        finally:
            assert process.stdin
            process.stdin.close()
            process.wait()


def _machine_options(spec: BoardSpec) -> list[str]:
    """Return what one machine needs of its own, such as the sizes of its memories."""
    ram_bytes, flash_bytes = spec.hardware.ram_bytes, spec.hardware.flash_bytes
    options = []
    if spec.board.qemu == "microbit":
        # Turning this machine's UART on does not make QEMU look for input, so the board could stay
        # deaf. A terminal that nobody opens makes QEMU look once a second.
        options += ["-monitor", "pty"]
        for name, size in (("sram-size", ram_bytes), ("flash-size", flash_bytes)):
            if size:
                options += ["-global", f"nrf51-soc.{name}={_whole_mib(size) * _MIB}"]
    elif spec.board.qemu == "virt" and spec.architecture is Architecture.RV32:
        options += ["-bios", "none"]
        # This machine has one memory, which holds the image too.
        if (places := spec.board.memory_map) and ram_bytes and flash_bytes:
            end = max(places.ram + ram_bytes, places.flash + flash_bytes)
            options += ["-m", f"{_whole_mib(end - _VIRT_MEMORY_ADDRESS)}M"]
    return options


def _whole_mib(size_bytes: int) -> int:
    return max(math.ceil(size_bytes / _MIB), 1)


class _EmulatedPort(LocalSerialPort):
    """QEMU's serial port. When it breaks, QEMU has ended, and its log says why."""

    def __init__(self, port: str, baud: int, read_log: Callable[[], str]) -> None:
        self._read_log = read_log
        try:
            super().__init__(port, baud)
        except BoardError as error:
            raise self._lost(OSError()) from error

    def _lost(self, error: OSError) -> BoardError:
        if "Lockup" in (text := self._read_log()):
            return BoardError("The board locked up: it took a hard fault that it could not handle.")
        return BoardError(f"QEMU has stopped: {_qemu_error(text)}")


def _qemu_error(text: str) -> str:
    lines = [line for line in text.splitlines() if not re.search("redirected|warning", line)]
    return " ".join(lines[:2]) or "it gave no reason."
