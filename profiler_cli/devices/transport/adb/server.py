"""Phones through adb's server."""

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
from profiler_cli.devices.transport.base import (
    ABSENT,
    IDLE_TIMEOUT_S,
    NO_PERMISSION,
    OFFLINE,
    UNAUTHORISED,
    NotReadyError,
    TransferError,
    Transport,
    is_address,
)
from profiler_cli.devices.watchdog import SLICE_S

_READY = "device"
_STATES = {"unauthorized": UNAUTHORISED, "authorizing": UNAUTHORISED, "connecting": OFFLINE}
_SYNC_PIECE_BYTES = 64 * 1024
#: A request to the server has four hexadecimal digits for its length.
_LONGEST_REQUEST = 0xFFFF
_FAULTS = (adbutils.AdbError, OSError, EOFError)


class _Client(adbutils.AdbClient):  # type: ignore[misc]
    """Where nothing answers, adbutils would start an adb of its own choice, at the usual port."""

    def __init__(self, host: str, port: int, ensure_server: Callable[[], None]) -> None:
        super().__init__(host, port, socket_timeout=IDLE_TIMEOUT_S)
        self._ensure_server = ensure_server

    def make_connection(self, timeout: float | None = None) -> Any:
        self._ensure_server()
        return super().make_connection(timeout)


class ServerBackend:
    """The phones that a server knows: USB, emulators and wireless pairing."""

    def __init__(self, host: str, port: int, ensure_server: Callable[[], None]) -> None:
        self._client = _Client(host, port, ensure_server)

    def serials(self) -> list[str]:
        """List them."""
        return list(_states(self._client))

    def transport(self, serial: str) -> Transport:
        """Return a link to one."""
        return _ServerLink(self._client, serial)

    def check(self) -> HealthCheck:
        """Name the server."""
        where = f"{self._client.host}:{self._client.port}"
        return HealthCheck("ADB", True, f"through the adb server at {where}")


class _ServerLink:
    def __init__(self, client: Any, serial: str) -> None:
        self._client, self.serial = client, serial

    def connect(self, authorise_s: float) -> None:
        if is_address(self.serial) and self._state() in (ABSENT, OFFLINE):
            with _as_disconnection():
                self._client.disconnect(self.serial)  # or else it is "already connected"
                self._client.connect(self.serial)
        deadline = time.monotonic() + authorise_s
        while (state := self._state()) == UNAUTHORISED and time.monotonic() < deadline:
            time.sleep(0.2)
        if state != _READY:
            raise NotReadyError(self.serial, state)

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

    def push(self, file: Path, place: str, on_sent: Callable[[int], None]) -> None:
        # adbutils's own push ignores how much send() took, and drops the reason for a refusal.
        with file.open("rb") as source, self._service("sync:") as connection:
            _send(connection, b"SEND", f"{place},{stat.S_IFREG | 0o644}".encode())
            while piece := source.read(_SYNC_PIECE_BYTES):
                _send(connection, b"DATA", piece)
                on_sent(source.tell())
            connection.conn.sendall(b"DONE" + struct.pack("<I", int(time.time())))
            _receive(connection, last=b"OKAY")

    def pull(self, place: str, file: Path) -> None:
        # In adbutils's own pull, a refusal and a full disk here both look like a broken link.
        with file.open("wb") as copy:
            copy.writelines(self._pieces_of(place))

    def close(self) -> None:
        """Each call has a connection of its own, so none is left."""

    release = close

    def _pieces_of(self, place: str) -> Iterator[bytes]:
        with self._service("sync:") as connection:
            _send(connection, b"RECV", place.encode())
            while (piece := _receive(connection, last=b"DONE")) is not None:
                yield piece

    def _state(self) -> str:
        return _states(self._client).get(self.serial, ABSENT)

    @contextlib.contextmanager
    def _service(self, request: str) -> Iterator[Any]:
        if len(request.encode()) > _LONGEST_REQUEST:
            raise DeviceError(
                "The command is over the 64 KiB that adb's server takes. Set MPROF_ADB=direct."
            )
        with (
            _as_disconnection(),
            self._client.device(self.serial).open_transport(timeout=IDLE_TIMEOUT_S) as connection,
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
        raise ConnectionError("the phone's answer makes no sense")
    payload: bytes = connection.read_exact(length)
    if kind == b"FAIL":
        raise TransferError(payload.decode(errors="replace"))
    return payload


def _states(client: Any) -> dict[str, str]:
    # adbutils's own list cuts "no permissions", and any serial, at a space.
    with _as_disconnection(), client.make_connection() as connection:
        connection.send_command("host:devices")
        connection.check_okay()
        rows = [line.partition("\t") for line in connection.read_string_block().splitlines()]
    return {
        serial: NO_PERMISSION if state.startswith("no perm") else _STATES.get(state, state)
        for serial, _, state in rows
    }


@contextlib.contextmanager
def _as_disconnection() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise DisconnectedError(f"The link through adb broke: {error}.") from error
