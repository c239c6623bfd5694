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
# Each instruction advances the clock by 2^6 ns. That is more than a tick, so each one is counted.
_SHIFT = 6
NS_PER_INSTRUCTION = 1 << _SHIFT
_START_TIMEOUT_S = 20.0
#: QEMU numbers an STM32's serial ports as their USARTs.
_STM32_USARTS = (0x40011000, 0x40004400, 0x40004800)


@contextlib.contextmanager
def emulate(spec: BoardSpec, image: Path) -> Iterator[SerialPort]:
    """Run an image in QEMU for the length of a `with` block, and yield its serial port."""
    if (program := shutil.which(PROGRAM)) is None:
        raise BoardError(f"{spec.name} needs {PROGRAM}, which is not on PATH. {REMEDY}")
    uart = spec.board.uart
    skipped = _STM32_USARTS.index(uart.address) if uart and uart.address in _STM32_USARTS else 0
    command = [program, "-machine", spec.board.qemu or "", "-kernel", str(image.absolute())]
    command += ["-nodefaults", "-nic", "none", "-display", "none"]
    command += ["-icount", f"shift={_SHIFT},sleep=off"]
    command += ["-serial", "null"] * skipped + ["-serial", "pty"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            _tied_to_stdin(command),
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
            while not (port := re.search(r"redirected to (\S+) ", read_log())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BoardError(f"QEMU does not start: {_qemu_error(read_log())}")
                time.sleep(0.01)
            with contextlib.closing(_EmulatedPort(port[1], spec.baud, read_log)) as serial_port:
                yield serial_port
        finally:
            assert process.stdin
            process.stdin.close()
            process.wait()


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


def _tied_to_stdin(command: list[str]) -> list[str]:
    """Wrap a command so that it ends when its standard input closes, even if mprof is killed."""
    script = 'exec 3<&0; "$@" </dev/null & q=$!; (read _ <&3; kill $q) 2>/dev/null & wait $q'
    return ["/bin/sh", "-c", script, "sh", *command]


def _qemu_error(text: str) -> str:
    lines = [line for line in text.splitlines() if not re.search("redirected|warning", line)]
    return " ".join(lines[:2]) or "it gave no reason."
