"""Run shell commands on a remote device, and get their exit status.

The status comes as a line that the shell prints. adb-shell has no other way to get it, and this one
works with every transport.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.transport.base import IDLE_TIMEOUT_S, Transport

_EXIT = "@mprof-exit "


@dataclass(frozen=True, slots=True)
class ShellResult:
    """A command's exit status, and its output and errors together."""

    status: int
    text: str


def signal_in(status: int) -> int:
    """Return the signal that ended a command, or 0. A status of 255 is a program's own -1."""
    return status - 128 if 128 < status < 255 else 0


def follow(transport: Transport, script: str, on_line: Callable[[str | None], None]) -> int:
    """Run a script and return its status. `on_line` also gets None while the script is silent."""
    pieces: list[bytes] = []
    status: int | None = None

    def on_data(data: bytes) -> None:
        nonlocal status
        pieces.append(data)
        if b"\n" not in data:
            on_line(None)
            return
        *lines, rest = b"".join(pieces).split(b"\n")
        pieces[:] = [rest]
        for line in (raw.decode(errors="replace").rstrip("\r") for raw in lines):
            if ended := re.fullmatch(rf"{_EXIT}(\d{{1,3}})", line):
                status = int(ended[1])
            elif line:
                on_line(line)

    transport.shell(f'({script}\n) </dev/null 2>&1; s=$?; echo; echo "{_EXIT}$s"', on_data)
    if status is None:
        raise DisconnectedError("The connection broke in the middle of a command.")
    return status


def run(transport: Transport, script: str, timeout_s: float = IDLE_TIMEOUT_S) -> ShellResult:
    """Run a script that ends by itself."""
    lines, deadline = [], time.monotonic() + timeout_s

    def on_line(line: str | None) -> None:
        if line is not None:
            lines.append(line)
        elif time.monotonic() > deadline:
            raise DisconnectedError(f"The device gave no answer in {timeout_s:g} s.")

    status = follow(transport, script, on_line)
    return ShellResult(status, "\n".join(lines))
