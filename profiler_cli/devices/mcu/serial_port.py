"""Serial ports to boards: finding them, opening them, and reading lines with a deadline."""

import errno
import os
import time
from typing import Protocol

import serial
from serial.tools.list_ports_common import ListPortInfo

from profiler_cli.core.errors import DeviceError, listing
from profiler_cli.core.record import Status

BAUD = 115_200
_SLICE_S = 0.05
_WRITE_TIMEOUT_S = 10.0
#: The J-Link on Nordic's kits garbles longer packets, unless its mass storage is turned off.
_PACKET_BYTES = 64
_MAX_LINE_BYTES = 1 << 24
_SHOWN_BYTES = 40
HANDSHAKE_S = 5.0


class BoardError(DeviceError):
    """A board failed. `status` becomes the status of the result."""

    def __init__(self, message: str, status: Status = "failed") -> None:
        super().__init__(message)
        self.status = status


class AbsentBoardError(BoardError):
    """No board is attached where the device file says."""


class SilentBoardError(BoardError):
    """A board has sent nothing at all."""


class SerialPort(Protocol):
    """A byte stream to and from a board. A call raises BoardError when the connection is lost."""

    name: str

    def write(self, data: bytes) -> None:
        """Send all the bytes."""

    def read(self) -> bytes:
        """Return the bytes that have arrived, after a short wait if there are none."""

    def close(self) -> None:
        """Close the port."""


class LocalSerialPort:
    """A SerialPort of this machine: a board's, or QEMU's pseudo-terminal."""

    def __init__(self, port: str, baud: int) -> None:
        self.name = port
        try:
            self._port = serial.Serial(
                port, baud, timeout=_SLICE_S, write_timeout=_WRITE_TIMEOUT_S, exclusive=True
            )
        except (serial.SerialException, ValueError) as error:
            kind = AbsentBoardError if _is_missing(error) else BoardError
            raise kind(_why_not_open(port, error)) from error

    def write(self, data: bytes) -> None:
        """Send all the bytes, in small packets."""
        try:
            for start in range(0, len(data), _PACKET_BYTES):
                self._port.write(data[start : start + _PACKET_BYTES])
        except OSError as error:
            raise self._lost(error) from error

    def read(self) -> bytes:
        """Return the bytes that have arrived."""
        try:
            return self._port.read(self._port.in_waiting or 1)
        except OSError as error:
            raise self._lost(error) from error

    def set_baud(self, baud: int) -> None:
        """Change the baud rate, and drop what was received at the old one."""
        try:
            self._port.baudrate = baud
            self._port.read(self._port.in_waiting)
        except (OSError, ValueError) as error:
            raise BoardError(f"{self.name} cannot run at {baud:,} baud: {error}.") from error

    def close(self) -> None:
        """Close the port."""
        self._port.close()

    def _lost(self, error: OSError) -> BoardError:
        if isinstance(error, serial.SerialTimeoutException):
            return BoardError(f"{self.name} accepts no data. Check that it is the board's port.")
        return BoardError(
            f"The serial connection to {self.name} broke. Check the cable, and that no other "
            "program reads the port."
        )


class LineReader:
    """Splits a port's bytes into lines, and remembers the last one outside the protocol."""

    def __init__(self, port: SerialPort) -> None:
        self.port, self._pending, self._noise = port, bytearray(), b""

    def next_line(self, deadline: float) -> bytes | None:
        """Return the next line, or None once the deadline has passed, even if more lines follow."""
        while time.monotonic() < deadline:
            end = self._pending.find(b"\n")
            if end >= 0 or len(self._pending) > _MAX_LINE_BYTES:
                text = bytes(self._pending[:end])
                del self._pending[: end + 1 or None]
                return text.strip(b"\r")
            self._pending += self.port.read()
        return None

    def note_noise(self, text: bytes) -> None:
        """Keep a line that is outside the protocol, for `handshake_error` to show."""
        self._noise = text.strip() or self._noise

    def handshake_error(self, protocol: str, seconds: float) -> BoardError:
        """Explain a failed handshake: the board sent nothing, garbage, or another protocol."""
        received = (self._noise or bytes(self._pending).strip())[-_SHOWN_BYTES:]
        if not received:
            return SilentBoardError(
                f"The board is silent on {self.port.name}: no answer in {seconds:g} s. Check its "
                "power, the port and the baud rate, and press reset.",
                "timeout",
            )
        if sum(not 32 <= byte < 127 for byte in received) * 4 > len(received):
            return BoardError(
                f"Only garbage comes from {self.port.name} ({received[-12:].hex(' ')}). Check the "
                "baud rate, and the board's clock."
            )
        return BoardError(
            f'The board on {self.port.name} says "{received.decode(errors="replace")}", which is '
            f"not the {protocol} protocol. Check which firmware it runs."
        )


def find_port(probe: str | None) -> str:
    """Return the port that belongs to a probe, or else the only one on USB."""
    ports = _usb_ports()
    # J-Link pads its serial with zeros in one place and not in the other.
    wanted = probe.lstrip("0") if probe else None
    matches = [port for port in ports if (port.serial_number or "").lstrip("0") == wanted]
    if not ports:
        raise AbsentBoardError(
            'No serial port is on USB. Plug the board in, or set "port" in its file.'
        )
    if len(ports) > 1 and not matches:
        names = listing(f"{port.device} ({port.description})" for port in ports)
        raise BoardError(f'Several ports could be the board\'s: {names}. Set "port" in its file.')
    # Of a probe's ports, the first is the board's. COM9 comes before COM10.
    return min((port.device for port in matches or ports), key=lambda name: (len(name), name))


def _usb_ports() -> list[ListPortInfo]:
    from serial.tools import list_ports  # it loads the system's device libraries

    return [port for port in list_ports.comports() if port.vid is not None]


def _is_missing(error: Exception) -> bool:
    return getattr(error, "errno", None) == errno.ENOENT or "FileNotFoundError" in str(error)


def _why_not_open(port: str, error: Exception) -> str:
    code = getattr(error, "errno", None)
    # Windows lets only one program open a port, and reports "access denied" to the next.
    if code in (errno.EBUSY, errno.EAGAIN) or (os.name == "nt" and "PermissionError" in str(error)):
        return f"{port} is busy. Close the terminal or the debugger that has it open."
    if code in (errno.EACCES, errno.EPERM):
        return f"This user may not open {port}. On Linux, join the group dialout and log in again."
    if _is_missing(error):
        available = listing(port.device for port in _usb_ports())
        return f"There is no port {port}. Plug the board in. Ports on USB: {available}."
    return f"{port} cannot be used as a serial port: {error}."
