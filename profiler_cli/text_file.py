"""Text as editors and shells save it, and as file systems name it."""

import json
import os


def as_text(path: str) -> str:
    """Make a file name printable, whatever bytes it has."""
    return os.fsencode(path).decode(errors="replace")


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else Windows-1252."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
