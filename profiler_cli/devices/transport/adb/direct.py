"""ADB without an adb server, over TCP or USB.

adb-shell implements the protocol, but gets our sockets and our key signer: its own transports can
lose data, send no zero-length packet and cannot be interrupted. That relies on adb-shell's
internals, so its version is pinned.
"""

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
from profiler_cli.devices.transport import base
from profiler_cli.devices.transport.adb import usb
from profiler_cli.devices.watchdog import SLICE_S

# A phone that leaves the network sends nothing, so probe it: after 10 s, 3 times, 5 s apart.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPCNT": 3, "TCP_KEEPINTVL": 5}
_BITS = 2048
_REJECTIONS = (exceptions.PushFailedError, exceptions.AdbCommandFailureException)
_GARBLED = (
    exceptions.InvalidChecksumError,
    exceptions.InvalidCommandError,
    exceptions.InvalidResponseError,
)
# adb-shell gives up after 10 s of silence. _SocketAdapter enforces the time limits instead.
_FOREVER = {"read_timeout_s": math.inf}


class AdbSocket(Protocol):
    """A connection that raises OSError when it breaks."""

    def open(self) -> None:
        """Connect, or raise NotReadyError."""

    def read(self, max_bytes: int) -> bytes:
        """Return the bytes that arrive within one slice of time, which may be none."""

    def write(self, data: bytes) -> None:
        """Send all the bytes."""

    def close(self) -> None:
        """Disconnect, if connected."""


class TcpSocket:
    """An AdbSocket to HOST:PORT."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._socket: socket.socket | None = None

    def open(self) -> None:
        """Connect, with keep-alive probes."""
        host, _, port = self._address.rpartition(":")
        try:
            address = host.strip("[]"), int(port)
            self._socket = socket.create_connection(address, base.CONNECT_TIMEOUT_S)
        except (OSError, UnicodeError) as error:
            raise base.NotReadyError(self._address, base.ABSENT) from error
        self._socket.settimeout(base.IDLE_TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def read(self, max_bytes: int) -> bytes:
        """Return the bytes that arrive within one slice of time."""
        assert self._socket is not None
        if not select.select([self._socket], [], [], SLICE_S)[0]:
            return b""
        if data := self._socket.recv(max_bytes):
            return data
        raise ConnectionError("the phone hung up")

    def write(self, data: bytes) -> None:
        """Send all the bytes."""
        assert self._socket is not None
        self._socket.sendall(data)

    def close(self) -> None:
        """Disconnect."""
        if self._socket:
            self._socket.close()
        self._socket = None


@dataclass(frozen=True, slots=True)
class Signer:
    """A key, with the two methods that adb-shell calls."""

    key: rsa.RSAPrivateKey

    def Sign(self, token: bytes) -> bytes:  # noqa: N802
        """Sign a phone's challenge, which takes the place of a SHA-1 hash."""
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
    """Return the user's key, which is created if missing, and then those in ADB_VENDOR_KEYS."""
    user_key = Path.home() / ".android" / "adbkey"
    paths = [user_key]
    for path in map(Path, filter(None, os.environ.get("ADB_VENDOR_KEYS", "").split(os.pathsep))):
        paths += sorted(path.glob("*.adb_key")) if path.is_dir() else [path]
    try:
        if not user_key.exists():
            _make_key(user_key)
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
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(key.private_bytes(*encoding, serialization.NoEncryption()))
        if not path.exists():  # another command may have been quicker
            draft.replace(path)
            path.with_suffix(".pub").write_bytes(Signer(key).GetPublicKey())


try:
    from adb_shell.adb_device import AdbDevice
except usb1.USBError:
    # adb-shell starts libusb for a transport that we do not use, and handles only a missing
    # library.
    sys.modules["adb_shell.transport.usb_transport"] = None  # type: ignore[assignment]
    from adb_shell.adb_device import AdbDevice


class DirectBackend:
    """Reaches the phones on USB, and any TCP address."""

    def serials(self) -> list[str]:
        """List the phones on USB."""
        return [] if usb.missing_library() else usb.serials()

    def transport(self, serial: str) -> base.Transport:
        """Return a transport to a serial or an address."""
        adb_socket = TcpSocket(serial) if base.is_address(serial) else usb.UsbSocket(serial)
        return DirectTransport(serial, adb_socket)

    def check(self) -> HealthCheck:
        """Say whether USB can be used."""
        remedy = usb.missing_library()
        detail = "direct, over TCP only" if remedy else "direct, over TCP and USB"
        return HealthCheck("ADB", True, detail, remedy)


class _SocketAdapter(BaseTransport):  # type: ignore[misc]
    """Presents an AdbSocket to adb-shell as its transport."""

    def __init__(self, adb_socket: AdbSocket) -> None:
        self._socket = adb_socket
        self.watch()

    def watch(
        self,
        idle_timeout_s: float = base.IDLE_TIMEOUT_S,
        on_read: Callable[[bytes], None] = lambda data: None,
        on_write: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._idle_timeout_s, self._on_read, self._on_write = idle_timeout_s, on_read, on_write

    def connect(self, transport_timeout_s: float) -> None:
        self._socket.open()

    def close(self) -> None:
        self._socket.close()

    def bulk_read(self, numbytes: int, transport_timeout_s: float) -> bytes:
        deadline = time.monotonic() + self._idle_timeout_s
        while True:
            data = self._socket.read(numbytes)
            self._on_read(data)
            if data:
                return data
            if time.monotonic() >= deadline:
                raise TimeoutError("the phone stopped answering")

    def bulk_write(self, data: bytes, transport_timeout_s: float) -> int:
        self._socket.write(data)
        self._on_write(len(data))
        return len(data)


class DirectTransport:
    """One connection to a phone."""

    folder, temporary_folder = base.ADB_FOLDER, base.ADB_TEMPORARY_FOLDER
    ends_abandoned_commands = False

    def __init__(self, serial: str, adb_socket: AdbSocket) -> None:
        self.serial, self._adapter = serial, _SocketAdapter(adb_socket)
        self._device = AdbDevice(self._adapter)
        self._prompted = False

    def connect(self, authorise_s: float) -> None:
        """Connect to the phone. If it does not know our keys, wait while it asks its user."""
        self._prompted = False

        def on_prompt(_: object) -> None:
            self._prompted = True
            # A phone queues its prompts, and discards the answer to one whose client has gone.
            if authorise_s <= 0:
                raise TimeoutError
            self._adapter.watch(authorise_s)

        self._adapter.watch(base.CONNECT_TIMEOUT_S)
        try:
            self._device.connect(signers(), auth_callback=on_prompt, **_FOREVER)
        except (OSError, *_GARBLED) as error:
            self.close()
            # adb-shell does not know STLS, with which a phone asks for a paired connection.
            state = base.UNPAIRED if "STLS" in str(error) else base.OFFLINE
            state = base.UNAUTHORISED if self._prompted else state
            raise base.NotReadyError(self.serial, state) from error

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        """Run a command."""
        with self._connected() as device:
            self._adapter.watch(math.inf, lambda data: None if data else on_data(b""))
            for data in device.streaming_shell(command, decode=False, **_FOREVER):
                on_data(data)

    def push(self, file: Path, remote_path: str, on_sent: Callable[[int], None]) -> None:
        """Copy a file to the phone."""
        size, sent = file.stat().st_size, 0

        def raise_rejection(data: bytes) -> None:
            # adb-shell drops a FAIL that comes before the last piece, and then waits forever.
            if data.startswith(b"FAIL"):
                raise base.TransferError(data[8:].decode(errors="replace") or "no reason given")

        def count(written: int) -> None:
            # adb-shell's own progress callback swallows Ctrl-C.
            nonlocal sent
            sent += written
            on_sent(min(sent, size))

        with self._connected() as device:
            self._adapter.watch(base.IDLE_TIMEOUT_S, raise_rejection, count)
            device.push(str(file), remote_path, stat.S_IFREG | 0o644, **_FOREVER)

    def pull(self, remote_path: str, file: Path) -> None:
        """Copy a file from the phone."""
        earlier = sys.exception()

        def stop_after_failure(written: int) -> None:
            # After any failure, adb-shell waits for the stream to close, even in the middle of a
            # packet. What it reads then would hide that failure, which may be Ctrl-C.
            if (failure := sys.exception()) and failure is not earlier:
                raise failure

        with self._connected() as device:
            self._adapter.watch(on_write=stop_after_failure)
            device.pull(remote_path, str(file), **_FOREVER)

    def has_other_users(self) -> bool:
        """Return False, since ADB shows no other connection."""
        return False

    def release(self) -> None:
        """Disconnect, unless the user was prompted: the answer may cover only this connection."""
        if not self._prompted:
            self.close()

    def close(self) -> None:
        """Disconnect, which ends whatever the phone is running for us."""
        self._device.close()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        if not self._device.available:
            self.connect(0)
        try:
            yield self._device
        except BaseException as error:
            self.close()  # a connection that stopped in mid-exchange cannot be reused
            if isinstance(error, _REJECTIONS):
                raise base.TransferError(str(error)) from error
            if isinstance(error, (OSError, *_GARBLED)):
                raise DisconnectedError(f"The connection broke: {error}.") from error
            raise
