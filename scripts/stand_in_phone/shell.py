"""The services `shell` and `exec`."""

import contextlib
import os
import signal
import struct
import subprocess
import threading
from typing import IO

from stand_in_phone.body import Body
from stand_in_phone.stream import Stream

# The kinds of packet in version 2 of the shell protocol, which adds an exit status.
_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)
_NO_TERMINAL = "echo 'The stand-in has no interactive shell. Give it a command.'; exit 1"


def serve_shell(stream: Stream, body: Body, command: str, framed: bool) -> None:
    """Run a command. As under adbd, it is hung up on when its stream closes."""
    with subprocess.Popen(
        [body.root / "bin/sh", "-c", body.localise(command or _NO_TERMINAL)],
        cwd=body.root,
        env=body.environment(),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if framed else subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        threading.Thread(target=_feed, args=(stream, process, framed), daemon=True).start()
        errors = threading.Thread(target=_relay, args=(process.stderr, stream, _STDERR))
        errors.start()
        _relay(process.stdout, stream, _STDOUT if framed else None)
        errors.join()
        status = process.wait()
    if not framed:
        # adbd gives such a shell a terminal, which hangs up on all that the shell leaves behind.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGHUP)
    else:
        stream.write(struct.pack("<BIB", _EXIT, 1, status if status >= 0 else 128 - status))


def _relay(source: IO[bytes] | None, stream: Stream, kind: int | None) -> None:
    with contextlib.suppress(EOFError, OSError):
        while source and (data := source.read(1 << 16)):
            stream.write(data if kind is None else struct.pack("<BI", kind, len(data)) + data)


def _feed(stream: Stream, process: "subprocess.Popen[bytes]", framed: bool) -> None:
    assert process.stdin is not None
    with contextlib.suppress(EOFError, OSError, ValueError):
        while True:
            kind, length = struct.unpack("<BI", stream.read(5)) if framed else (_STDIN, 1)
            data = stream.read(length)
            if kind == _STDIN:
                process.stdin.write(data)
            elif kind == _CLOSE_STDIN:
                process.stdin.close()
    stream.closed.wait()
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # not SIGHUP, which nohup would have it ignore
