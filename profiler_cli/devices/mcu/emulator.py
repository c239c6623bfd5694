"""A board in QEMU, whose UART is a pseudo-terminal."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from profiler_cli.devices.mcu.serial_port import BoardError, LocalSerialPort, SerialPort
from profiler_cli.devices.mcu.spec import BoardSpec

PROGRAM = "qemu-system-arm"
REMEDY = "Install it: the package is qemu-system-arm on Debian and Ubuntu, and qemu in Homebrew."
# Each instruction moves the clock on by 2^6 ns. That is more than a tick, so all are counted.
_SHIFT = 6
NS_PER_INSTRUCTION = 1 << _SHIFT
_START_S = 20.0
#: QEMU numbers an STM32's serial ports as their USARTs.
_STM32_USARTS = (0x40011000, 0x40004400, 0x40004800)


@contextlib.contextmanager
def emulate(spec: BoardSpec, image: Path) -> Iterator[SerialPort]:
    """Run an image until the block ends."""
    if (program := shutil.which(PROGRAM)) is None:
        raise BoardError(f"{spec.name} needs {PROGRAM}, which is not on PATH. {REMEDY}")
    uart = spec.board.uart
    skipped = _STM32_USARTS.index(uart.address) if uart and uart.address in _STM32_USARTS else 0
    command = [program, "-machine", spec.board.qemu or "", "-kernel", str(image.absolute())]
    command += ["-nodefaults", "-nic", "none", "-display", "none"]
    command += ["-icount", f"shift={_SHIFT},sleep=off", *["-serial", "null"] * skipped]
    command += ["-serial", "pty"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            _bound_to_us(command),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):

        def said() -> str:
            return os.pread(log.fileno(), 4096, 0).decode(errors="replace")

        try:
            deadline = time.monotonic() + _START_S
            while not (port := re.search(r"redirected to (\S+) ", said())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BoardError(f"QEMU does not start: {_complaint(said())}")
                time.sleep(0.01)
            with contextlib.closing(_EmulatedLine(port[1], spec.baud, said)) as line:
                yield line
        finally:
            assert process.stdin
            process.stdin.close()
            process.wait()


class _EmulatedLine(LocalSerialPort):
    """When the line breaks, QEMU has ended, and its last words say why."""

    def __init__(self, port: str, baud: int, said: Callable[[], str]) -> None:
        self._said = said
        try:
            super().__init__(port, baud)
        except BoardError as error:
            raise self._lost(OSError()) from error

    def _lost(self, error: OSError) -> BoardError:
        if "Lockup" in (text := self._said()):
            return BoardError("The board locked up: it took a hard fault that it could not handle.")
        return BoardError(f"QEMU has stopped: {_complaint(text)}")


def _bound_to_us(command: list[str]) -> list[str]:
    """Have QEMU ended when its standard input closes, as it does even if mprof is killed."""
    script = 'exec 3<&0; "$@" </dev/null & q=$!; (read _ <&3; kill $q) 2>/dev/null & wait $q'
    return ["/bin/sh", "-c", script, "sh", *command]


def _complaint(text: str) -> str:
    lines = [
        line for line in text.splitlines() if "redirected" not in line and "warning" not in line
    ]
    return " ".join(lines[:2]) or "it gave no reason."
