"""The runner's two pipes: lines of the protocol go to the host, and its commands come back."""

import os
from typing import TextIO


def take_standard_input() -> int:
    """Move the host's pipe to a new descriptor, and leave an empty standard input.

    On Windows, a thread that waits in a read blocks every other call on that pipe. A DLL that
    looks at standard input while it loads would then never finish loading.
    """
    pipe = os.dup(0)
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    return pipe


class Channel:
    """Writes protocol lines."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @classmethod
    def take_standard_output(cls) -> "Channel":
        """Keep standard output for the protocol, and redirect a runtime's prints to stderr."""
        stream = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
        os.dup2(2, 1)
        return cls(stream)

    def send(self, *words: object) -> None:
        """Write one line."""
        text = " ".join(" ".join(map(str, words)).splitlines())
        self._stream.write(f"@mprof {text}\n")
        self._stream.flush()
