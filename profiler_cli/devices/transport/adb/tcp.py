"""Bytes to and from a phone, under the ADB protocol."""

import select
import socket
from typing import Protocol

from profiler_cli.devices.transport.base import ABSENT, GREETING_S, SILENCE_S, NotReadyError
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
            self._socket = socket.create_connection((host.strip("[]"), int(port)), GREETING_S)
        except (OSError, UnicodeError) as error:
            raise NotReadyError(self._address, ABSENT) from error
        self._socket.settimeout(SILENCE_S)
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
