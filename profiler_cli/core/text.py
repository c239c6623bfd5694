"""Text as editors and shells save it, and as file systems name it."""

import os
import re
import shlex
import sys
from collections.abc import Iterable

_ENCODINGS = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be",
    "utf-32", "utf-32-le", "utf-32-be", "cp1252",
)  # fmt: skip
_BARE_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")


def as_text(path: str) -> str:
    """Make a file name printable, whatever bytes it has."""
    return os.fsencode(path).decode(errors="replace")


def command_line(words: Iterable[str]) -> str:
    """Write a command as the user would type it."""
    return " ".join(map(shell_word, words))


def shell_word(word: str) -> str:
    """Quote a word for the user's shell. Windows' cmd knows only double quotes."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    # A program reads backslashes as escapes only before a quote.
    escaped = re.sub(r'(\\*)("|\Z)', lambda match: match[1] * 2 + match[2] * 2, word)
    return f'"{escaped}"'


def decode_text(data: bytes, is_prose: bool = False) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252. Prose may be in any other code page too."""
    import chardet

    encodings = None if is_prose else _ENCODINGS
    era = chardet.EncodingEra.MODERN_WEB  # DOS code pages would claim some Windows-1252
    found = chardet.detect(
        data, encoding_era=era, include_encodings=encodings, max_bytes=max(len(data), 1)
    )
    # chardet names no encoding for bytes with many control codes, such as a coloured log.
    return data.decode(found["encoding"] or "cp1252", errors="replace")


def short_layer_name(name: str, max_length: int = 40) -> str:
    """Return the end of the first of the names that a converter joined when it fused layers."""
    parts = name.partition(";")[0].split("/")
    while len(parts) > 1 and len("/".join(parts)) > max_length:
        del parts[0]
    return "/".join(parts)[-max_length:]
