"""Phones with no adb server, through adb-shell and our own wires."""

import base64
import contextlib
import math
import os
import select
import socket
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import usb1
from adb_shell import exceptions
from adb_shell.transport.base_transport import BaseTransport
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils

from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.driver import DisconnectedError, HealthCheck
from profiler_cli.devices.transport.adb import usb
from profiler_cli.devices.transport.base import (
    ABSENT,
    CONNECT_TIMEOUT_S,
    IDLE_TIMEOUT_S,
    OFFLINE,
    UNAUTHORISED,
    UNPAIRED,
    NotReadyError,
    TransferError,
    Transport,
    is_address,
)
from profiler_cli.devices.watchdog import SLICE_S

# A phone that leaves the network says nothing, so the system asks: after 10 s, 3 times, 5 s apart.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPCNT": 3, "TCP_KEEPINTVL": 5}


class AdbSocket(Protocol):
    """A connection that raises OSError when it breaks."""

    def open(self) -> None:
        """Connect, or raise NotReadyError."""

    def read(self, most: int) -> bytes:
        """Return what comes within a slice of time, which may be nothing."""

    def write(self, data: bytes) -> None:
        """Send all of it."""

    def close(self) -> None:
        """Disconnect, if connected."""


class TcpSocket:
    """A connection to HOST:PORT."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket: socket.socket | None = None

    def open(self) -> None:
        """Connect."""
        host, _, port = self._address.rpartition(":")
        try:
            self._socket = socket.create_connection(
                (host.strip("[]"), int(port)), CONNECT_TIMEOUT_S
            )
        except (OSError, UnicodeError) as error:
            raise NotReadyError(self._address, ABSENT) from error
        self._socket.settimeout(IDLE_TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def read(self, most: int) -> bytes:
        """Return what has come."""
        assert self._socket is not None
        if not select.select([self._socket], [], [], SLICE_S)[0]:
            return b""
        if data := self._socket.recv(most):
            return data
        raise ConnectionError("the phone hung up")

    def write(self, data: bytes) -> None:
        """Send all of it."""
        assert self._socket is not None
        self._socket.sendall(data)

    def close(self) -> None:
        """Disconnect."""
        if self._socket:
            self._socket.close()
        self._socket = None


_BITS = 2048


@dataclass(frozen=True, slots=True)
class Signer:
    """A key, with the two methods that adb-shell calls."""

    key: rsa.RSAPrivateKey

    def Sign(self, token: bytes) -> bytes:  # noqa: N802
        """Sign a phone's challenge, which stands in the place of a SHA-1 hash."""
        return self.key.sign(token, padding.PKCS1v15(), utils.Prehashed(hashes.SHA1()))

    def GetPublicKey(self) -> bytes:  # noqa: N802
        """Return the public key in Android's layout.

        adb-shell's own encoder calls a private function of `cryptography`, and needs a .pub file.
        """
        numbers, size = self.key.public_key().public_numbers(), _BITS // 8
        modulus, squared = numbers.n, pow(2, 2 * _BITS, numbers.n)
        packed = struct.pack("<II", size // 4, -pow(modulus, -1, 2**32) % 2**32)
        packed += modulus.to_bytes(size, "little") + squared.to_bytes(size, "little")
        packed += struct.pack("<I", numbers.e)
        return base64.b64encode(packed) + f" mprof@{socket.gethostname()}".encode()


def signers() -> list[Signer]:
    """Return the user's key, made if there is none, and then those in ADB_VENDOR_KEYS."""
    own = Path.home() / ".android" / "adbkey"
    paths = [own]
    for path in map(Path, filter(None, os.environ.get("ADB_VENDOR_KEYS", "").split(os.pathsep))):
        paths += sorted(path.glob("*.adb_key")) if path.is_dir() else [path]
    try:
        if not own.exists():
            _make_key(own)
        return [_load(path) for path in paths]
    except OSError as error:
        raise DeviceError(f"Cannot use the ADB key {error.filename}: {error.strerror}.") from error


def _load(path: Path) -> Signer:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size != _BITS:
        raise DeviceError(f"{path} is not an ADB key. Move it away, and a new one will be made.")
    return Signer(key)


def _make_key(path: Path) -> None:
    key = rsa.generate_private_key(public_exponent=65537, key_size=_BITS)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        if not path.exists():  # another command may have been quicker
            draft.replace(path)
            path.with_suffix(".pub").write_bytes(Signer(key).GetPublicKey())


try:
    from adb_shell.adb_device import AdbDevice
except usb1.USBError:
    # It starts libusb for a transport that we do not use, and allows only for a missing library.
    sys.modules["adb_shell.transport.usb_transport"] = None  # type: ignore[assignment]
    from adb_shell.adb_device import AdbDevice

_REFUSALS = (exceptions.PushFailedError, exceptions.AdbCommandFailureException)
_GARBLED = (
    exceptions.InvalidChecksumError,
    exceptions.InvalidCommandError,
    exceptions.InvalidResponseError,
)
# adb-shell gives up after 10 s of silence. Our transport keeps the time instead.
_FOREVER = {"read_timeout_s": math.inf}


class DirectBackend:
    """The phones on USB, and any address."""

    def serials(self) -> list[str]:
        """List those on USB."""
        return [] if usb.missing_library() else usb.serials()

    def transport(self, serial: str) -> Transport:
        """Return a link to one."""
        return DirectTransport(
            serial, TcpSocket(serial) if is_address(serial) else usb.UsbSocket(serial)
        )

    def check(self) -> HealthCheck:
        """Say whether USB can be used."""
        remedy = usb.missing_library()
        return HealthCheck(
            "ADB", True, f"direct, over TCP{' only' if remedy else ' and USB'}", remedy
        )


class _Transport(BaseTransport):  # type: ignore[misc]
    """Gives a wire to adb-shell, whose own transports can lose data and cannot be interrupted."""

    def __init__(self, wire: AdbSocket) -> None:
        self._wire = wire
        self.watch()

    def watch(
        self,
        silence_s: float = IDLE_TIMEOUT_S,
        on_read: Callable[[bytes], None] = lambda data: None,
        on_write: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._silence_s, self._on_read, self._on_write = silence_s, on_read, on_write

    def connect(self, transport_timeout_s: float) -> None:
        self._wire.open()

    def close(self) -> None:
        self._wire.close()

    def bulk_read(self, numbytes: int, transport_timeout_s: float) -> bytes:
        deadline = time.monotonic() + self._silence_s
        while True:
            data = self._wire.read(numbytes)
            self._on_read(data)
            if data:
                return data
            if time.monotonic() >= deadline:
                raise TimeoutError("the phone stopped answering")

    def bulk_write(self, data: bytes, transport_timeout_s: float) -> int:
        self._wire.write(data)
        self._on_write(len(data))
        return len(data)


class DirectTransport:
    """One connection to a phone."""

    def __init__(self, serial: str, wire: AdbSocket) -> None:
        self.serial, self._transport = serial, _Transport(wire)
        self._device = AdbDevice(self._transport)
        self._prompted = False

    def connect(self, authorise_s: float) -> None:
        """Greet the phone, and if it does not know our keys, wait while it asks its user."""
        self._prompted = False

        def on_prompt(_: object) -> None:
            self._prompted = True
            # A phone queues its prompts, and throws away the answer to one whose asker has gone.
            if authorise_s <= 0:
                raise TimeoutError
            self._transport.watch(authorise_s)

        self._transport.watch(CONNECT_TIMEOUT_S)
        try:
            self._device.connect(signers(), auth_callback=on_prompt, **_FOREVER)
        except (OSError, *_GARBLED) as error:
            self.close()
            # adb-shell does not know STLS, with which a phone asks for a paired connection.
            state = (
                UNAUTHORISED if self._prompted else UNPAIRED if "STLS" in str(error) else OFFLINE
            )
            raise NotReadyError(self.serial, state) from error

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        """Run a command."""
        with self._connected() as device:
            self._transport.watch(math.inf, lambda data: None if data else on_data(b""))
            for data in device.streaming_shell(command, decode=False, **_FOREVER):
                on_data(data)

    def push(self, file: Path, place: str, on_sent: Callable[[int], None]) -> None:
        """Copy a file to the phone."""
        size, sent = file.stat().st_size, 0

        def notice_refusal(data: bytes) -> None:
            # adb-shell throws away one that comes before the last piece, and then waits for ever.
            if data.startswith(b"FAIL"):
                raise TransferError(data[8:].decode(errors="replace") or "no reason given")

        def count(written: int) -> None:
            # Its own progress callback swallows Ctrl-C.
            nonlocal sent
            sent += written
            on_sent(min(sent, size))

        with self._connected() as device:
            self._transport.watch(IDLE_TIMEOUT_S, notice_refusal, count)
            device.push(str(file), place, stat.S_IFREG | 0o644, **_FOREVER)

    def pull(self, place: str, file: Path) -> None:
        """Copy a file from the phone."""
        earlier = sys.exception()

        def stop_after_failure(written: int) -> None:
            # adb-shell awaits a farewell after any failure, even in the middle of a packet. What
            # it reads then would hide that failure, which may be Ctrl-C.
            if (failure := sys.exception()) and failure is not earlier:
                raise failure

        with self._connected() as device:
            self._transport.watch(on_write=stop_after_failure)
            device.pull(place, str(file), **_FOREVER)

    def release(self) -> None:
        """Hang up, unless there was a prompt: its answer may hold for this connection alone."""
        if not self._prompted:
            self.close()

    def close(self) -> None:
        """Hang up, which ends whatever the phone runs for us."""
        self._device.close()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        if not self._device.available:
            self.connect(0)
        try:
            yield self._device
        except BaseException as error:
            self.close()  # in the middle of an exchange, it is of no more use
            if isinstance(error, _REFUSALS):
                raise TransferError(str(error)) from error
            if isinstance(error, (OSError, *_GARBLED)):
                raise DisconnectedError(f"The link broke: {error}.") from error
            raise
