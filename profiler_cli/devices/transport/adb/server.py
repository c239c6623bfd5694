"""ADB through adb's server. adbutils talks to the server, but the file transfers are our own."""

import contextlib
import stat
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import adbutils

from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.driver import DisconnectedError, HealthCheck
from profiler_cli.devices.transport import base
from profiler_cli.devices.watchdog import SLICE_S

_READY = "device"
_STATES = {
    "unauthorized": base.UNAUTHORISED,
    "authorizing": base.UNAUTHORISED,
    "connecting": base.OFFLINE,
}
_SYNC_PIECE_BYTES = 64 * 1024
#: A request to the server has four hexadecimal digits for its length.
_MAX_REQUEST_BYTES = 0xFFFF
_ERRORS = (adbutils.AdbError, OSError, EOFError)


class _Client(adbutils.AdbClient):  # type: ignore[misc]
    """Starts the user's adb if no server answers. adbutils would start its own, at port 5037."""

    def __init__(self, host: str, port: int, ensure_server: Callable[[], None]) -> None:
        super().__init__(host, port, socket_timeout=base.IDLE_TIMEOUT_S)
        self._ensure_server = ensure_server

    def make_connection(self, timeout: float | None = None) -> Any:
        self._ensure_server()
        return super().make_connection(timeout)


class ServerBackend:
    """Reaches the phones that the server knows: on USB, emulated, or paired over Wi-Fi."""

    def __init__(self, host: str, port: int, ensure_server: Callable[[], None]) -> None:
        self._client = _Client(host, port, ensure_server)

    def serials(self) -> list[str]:
        """List the phones that the server knows."""
        return list(_states(self._client))

    def transport(self, serial: str) -> base.Transport:
        """Return a transport to a serial or an address."""
        return _ServerTransport(self._client, serial)

    def check(self) -> HealthCheck:
        """Report the server's address."""
        where = f"{self._client.host}:{self._client.port}"
        return HealthCheck("ADB", True, f"through the adb server at {where}")


class _ServerTransport:
    folder, temporary_folder = base.ADB_FOLDER, base.ADB_TEMPORARY_FOLDER
    ends_abandoned_commands = False

    def __init__(self, client: Any, serial: str) -> None:
        self._client, self.serial = client, serial

    def connect(self, authorise_s: float) -> None:
        if base.is_address(self.serial) and self._state() in (base.ABSENT, base.OFFLINE):
            with _as_disconnection():
                self._client.disconnect(self.serial)  # or else it is "already connected"
                self._client.connect(self.serial)
        deadline = time.monotonic() + authorise_s
        while (state := self._state()) == base.UNAUTHORISED and time.monotonic() < deadline:
            time.sleep(0.2)
        if state != _READY:
            raise base.NotReadyError(self.serial, state)

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        with self._service(f"shell:{command}") as connection:
            connection.conn.settimeout(SLICE_S)
            while True:
                try:
                    data = connection.recv(1 << 16)
                    if not data:
                        return
                except adbutils.AdbTimeout:
                    data = b""
                on_data(data)

    def push(self, file: Path, remote_path: str, on_sent: Callable[[int], None]) -> None:
        # adbutils's push ignores how much send() took, and drops the reason for a rejection.
        with file.open("rb") as source, self._service("sync:") as connection:
            _send(connection, b"SEND", f"{remote_path},{stat.S_IFREG | 0o644}".encode())
            while piece := source.read(_SYNC_PIECE_BYTES):
                _send(connection, b"DATA", piece)
                on_sent(source.tell())
            connection.conn.sendall(b"DONE" + struct.pack("<I", int(time.time())))
            _receive(connection, last=b"OKAY")

    def pull(self, remote_path: str, file: Path) -> None:
        # In adbutils's pull, a rejection and a full local disk both look like a broken connection.
        with file.open("wb") as copy:
            copy.writelines(self._download(remote_path))

    def has_other_users(self) -> bool:
        """Return False, since ADB shows no other connection."""
        return False

    def close(self) -> None:
        """Do nothing, since each call opens and closes its own connection."""

    release = close

    def _download(self, remote_path: str) -> Iterator[bytes]:
        with self._service("sync:") as connection:
            _send(connection, b"RECV", remote_path.encode())
            while (piece := _receive(connection, last=b"DONE")) is not None:
                yield piece

    def _state(self) -> str:
        return _states(self._client).get(self.serial, base.ABSENT)

    @contextlib.contextmanager
    def _service(self, request: str) -> Iterator[Any]:
        if len(request.encode()) > _MAX_REQUEST_BYTES:
            raise DeviceError(
                "The command is over the 64 KiB that adb's server takes. Set MPROF_ADB=direct."
            )
        with (
            _as_disconnection(),
            self._client.device(self.serial).open_transport(
                timeout=base.IDLE_TIMEOUT_S
            ) as connection,
        ):
            connection.send_command(request)
            connection.check_okay()
            yield connection


def _send(connection: Any, kind: bytes, payload: bytes) -> None:
    connection.conn.sendall(kind + struct.pack("<I", len(payload)) + payload)


def _receive(connection: Any, last: bytes) -> bytes | None:
    """Return the sync service's next piece of a file, or None for its last message."""
    kind, length = struct.unpack("<4sI", connection.read_exact(8))
    if kind == last:
        return None
    if kind not in (b"DATA", b"FAIL") or length > _SYNC_PIECE_BYTES:
        raise ConnectionError("the phone's answer is invalid")
    payload: bytes = connection.read_exact(length)
    if kind == b"FAIL":
        raise base.TransferError(payload.decode(errors="replace"))
    return payload


def _states(client: Any) -> dict[str, str]:
    # adbutils's own list cuts "no permissions", and any serial, at a space.
    with _as_disconnection(), client.make_connection() as connection:
        connection.send_command("host:devices")
        connection.check_okay()
        rows = [line.partition("\t") for line in connection.read_string_block().splitlines()]
    return {
        serial: base.NO_PERMISSION if state.startswith("no perm") else _STATES.get(state, state)
        for serial, _, state in rows
    }


@contextlib.contextmanager
def _as_disconnection() -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise DisconnectedError(f"The connection through adb broke: {error}.") from error
