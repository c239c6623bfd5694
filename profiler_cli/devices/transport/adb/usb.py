"""A phone's ADB interface on USB, through libusb."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import usb1

from profiler_cli.devices.transport import base
from profiler_cli.devices.watchdog import SLICE_S

_ADB_INTERFACE = (0xFF, 0x42, 0x01)  # class, subclass and protocol
_STATES = {
    usb1.USBErrorAccess: base.NO_PERMISSION,
    usb1.USBErrorNotSupported: base.NO_PERMISSION,  # on Windows, with no WinUSB driver
    usb1.USBErrorBusy: base.BUSY,
}


def missing_library() -> str | None:
    """Return advice on how to get libusb working, or None if it works."""
    try:
        _context()
    except OSError:
        return (
            "USB phones cannot be seen without adb or libusb. Install either: "
            '"apt install adb", "apt install libusb-1.0-0" or "brew install libusb".'
        )
    except usb1.USBError as error:
        return f"libusb cannot reach USB ({error}). In a container, pass /dev/bus/usb through."
    return None


def serials() -> list[str]:
    """List the phones that have debugging on."""
    return [serial for serial, _, _ in _interfaces()]


class UsbSocket:
    """An AdbSocket over the two bulk endpoints of one phone."""

    def __init__(self, serial: str) -> None:
        self._serial = serial
        self._handle: Any = None
        self._unread = b""

    def open(self) -> None:
        """Find the phone again, since it may have been replugged, and claim its interface."""
        found = [(device, s) for serial, device, s in _interfaces() if serial == self._serial]
        if not found:
            raise base.NotReadyError(self._serial, base.ABSENT)
        device, setting = found[0]
        endpoints = {bool(e.getAddress() & usb1.ENDPOINT_IN): e for e in setting.iterEndpoints()}
        self._in, self._out = endpoints[True], endpoints[False]
        try:
            self._handle = device.open()
            self._handle.claimInterface(setting.getNumber())
            # Data left over from an earlier connection would corrupt this one.
            while self._transfer_in(1 << 20, wait_s=0.05):
                pass
        except usb1.USBError as error:
            self.close()
            raise base.NotReadyError(self._serial, _STATES.get(type(error), base.ABSENT)) from error

    def read(self, max_bytes: int) -> bytes:
        """Return the bytes that arrive within one slice of time."""
        if not self._unread:
            with _as_connection_error():
                self._unread = self._transfer_in(max_bytes, SLICE_S)
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    def write(self, data: bytes) -> None:
        """Send all the bytes. A transfer that fills its last packet must end with an empty one."""
        fills_packet = len(data) % self._out.getMaxPacketSize() == 0
        with _as_connection_error():
            while data:
                data = data[self._transfer_out(data) :]
            if fills_packet:
                self._transfer_out(b"")

    def close(self) -> None:
        """Release the interface."""
        if self._handle is not None:
            with contextlib.suppress(usb1.USBError):
                self._handle.close()
        self._handle, self._unread = None, b""

    def _transfer_in(self, max_bytes: int, wait_s: float) -> bytes:
        # libusb loses a packet that overflows the buffer, so ask for whole ones.
        size = max_bytes + -max_bytes % self._in.getMaxPacketSize()
        try:
            return bytes(self._handle.bulkRead(self._in.getAddress(), size, round(wait_s * 1000)))
        except usb1.USBErrorTimeout as error:
            return bytes(getattr(error, "received", b""))

    def _transfer_out(self, data: bytes) -> int:
        timeout_ms = round(base.IDLE_TIMEOUT_S * 1000)
        return int(self._handle.bulkWrite(self._out.getAddress(), data, timeout_ms))


@functools.cache
def _context() -> Any:
    return usb1.USBContext().open()


def _interfaces() -> Iterator[tuple[str, Any, Any]]:
    for device in _context().getDeviceIterator(skip_on_error=True):
        for setting in device.iterSettings():
            if (setting.getClass(), setting.getSubClass(), setting.getProtocol()) == _ADB_INTERFACE:
                yield _read_serial(device), device, setting
                break


def _read_serial(device: Any) -> str:
    port = f"{device.getBusNumber()}-{'.'.join(map(str, device.getPortNumberList()))}"
    # Linux shows the serial even to a user who may not open the device.
    with contextlib.suppress(OSError):
        return Path("/sys/bus/usb/devices", port, "serial").read_text().strip()
    with contextlib.suppress(usb1.USBError):
        return str(device.getSerialNumber() or f"usb-{port}")
    return f"usb-{port}"


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except usb1.USBError as error:
        raise ConnectionError(str(error)) from error
