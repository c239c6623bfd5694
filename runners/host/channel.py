"""Send the lines of the runner protocol to the host."""

import os
from typing import TextIO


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
