"""A serial line to a board, and reading it without ever waiting for good."""

import errno
import os
import time
from typing import Protocol

import serial
from serial.tools import list_ports

from profiler_cli.core.errors import DeviceError, listing
from profiler_cli.core.record import Status

BAUD = 115_200
_SLICE_S = 0.05
_WRITE_S = 10.0
#: The J-Link on Nordic's kits garbles longer packets, unless its mass storage is turned off.
_PACKET_BYTES = 64
_LONGEST_LINE = 1 << 24
_SHOWN_BYTES = 40


class BoardError(DeviceError):
    """A board did not do what it was asked."""

    def __init__(self, message: str, status: Status = "failed") -> None:
        super().__init__(message)
        self.status = status


class SerialPort(Protocol):
    """Bytes to and from a board. A call raises BoardError when the line is gone."""

    name: str

    def write(self, data: bytes) -> None:
        """Send all of them."""

    def read(self) -> bytes:
        """Return what has come, after a moment's wait if nothing has."""

    def close(self) -> None:
        """Let go of the port."""


class LocalSerialPort:
    """A port of this machine, be it a board's or QEMU's pseudo-terminal."""

    def __init__(self, port: str, baud: int) -> None:
        self.name = port
        try:
            self._port = serial.Serial(
                port, baud, timeout=_SLICE_S, write_timeout=_WRITE_S, exclusive=True
            )
        except (serial.SerialException, ValueError) as error:
            raise BoardError(_why_not_open(port, error)) from error

    def write(self, data: bytes) -> None:
        """Send some bytes."""
        try:
            for start in range(0, len(data), _PACKET_BYTES):
                self._port.write(data[start : start + _PACKET_BYTES])
        except OSError as error:
            raise self._lost(error) from error

    def read(self) -> bytes:
        """Return what has come."""
        try:
            return self._port.read(self._port.in_waiting or 1)
        except OSError as error:
            raise self._lost(error) from error

    def close(self) -> None:
        """Let go of the port."""
        self._port.close()

    def _lost(self, error: OSError) -> BoardError:
        if isinstance(error, serial.SerialTimeoutException):
            return BoardError(f"{self.name} takes no data. Check that it is the board's port.")
        return BoardError(
            f"The line to {self.name} broke. Check the cable, and that no other program reads it."
        )


class LineReader:
    """Cuts what a line brings into lines of text, and remembers what made no sense."""

    def __init__(self, line: SerialPort) -> None:
        self.line, self._pending, self._noise = line, bytearray(), b""

    def next_line(self, deadline: float) -> bytes | None:
        """Return None once the deadline has passed, however much the board goes on saying."""
        while time.monotonic() < deadline:
            end = self._pending.find(b"\n")
            if end >= 0 or len(self._pending) > _LONGEST_LINE:
                text = bytes(self._pending[:end])
                del self._pending[: end + 1 or None]
                return text.strip(b"\r")
            self._pending += self.line.read()
        return None

    def note_noise(self, text: bytes) -> None:
        """Keep a line that is not the protocol's, in case nothing better comes."""
        self._noise = text.strip() or self._noise

    def no_greeting(self, protocol: str, seconds: float) -> BoardError:
        """Tell a board that says nothing from one that says something else."""
        heard = (self._noise or bytes(self._pending).strip())[-_SHOWN_BYTES:]
        if not heard:
            return BoardError(
                f"The board is silent on {self.line.name}: no answer in {seconds:g} s. Check its "
                "power, the port and the baud rate, and press reset.",
                "timeout",
            )
        if sum(not 32 <= byte < 127 for byte in heard) * 4 > len(heard):
            return BoardError(
                f"Only garbage comes from {self.line.name} ({heard[-12:].hex(' ')}). Check the "
                "baud rate, and the board's clock."
            )
        return BoardError(
            f'The board on {self.line.name} says "{heard.decode(errors="replace")}", which is not '
            f"the {protocol} protocol. Check which firmware it runs."
        )


def find_port(probe: str | None) -> str:
    """Return the port that belongs to a probe, or else the only one on USB."""
    ports = [port for port in list_ports.comports() if port.vid is not None]
    # J-Link pads its serial with zeros in one place and not in the other.
    own = [p for p in ports if probe and (p.serial_number or "").lstrip("0") == probe.lstrip("0")]
    if not ports:
        raise BoardError('No serial port is on USB. Plug the board in, or set "port" in its file.')
    if len(ports) > 1 and not own:
        names = listing(f"{port.device} ({port.description})" for port in ports)
        raise BoardError(
            f'Several serial ports could be the board: {names}. Set "port" in its file.'
        )
    # Of a probe's ports, the first is the board's. COM9 comes before COM10.
    return min((port.device for port in own or ports), key=lambda name: (len(name), name))


def _why_not_open(port: str, error: Exception) -> str:
    code = getattr(error, "errno", None)
    # Windows lets one program open a port, and tells the next that access is denied.
    if code in (errno.EBUSY, errno.EAGAIN) or (os.name == "nt" and "PermissionError" in str(error)):
        return f"{port} is busy. Close the terminal or the debugger that has it open."
    if code in (errno.EACCES, errno.EPERM):
        return f"This user may not open {port}. On Linux, join the group dialout and log in again."
    if code == errno.ENOENT or "FileNotFoundError" in str(error):
        there = listing(each.device for each in list_ports.comports() if each.vid is not None)
        return f"There is no port {port}. Plug the board in. Ports on USB: {there}."
    return f"{port} cannot be used as a serial port: {error}."


HANDSHAKE_TIMEOUT_S = 5.0
