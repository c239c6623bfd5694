"""Text as editors and shells save it, and as file systems name it."""

import os

_ENCODINGS = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be",
    "utf-32", "utf-32-le", "utf-32-be", "cp1252",
)  # fmt: skip


def as_text(path: str) -> str:
    """Make a file name printable, whatever bytes it has."""
    return os.fsencode(path).decode(errors="replace")


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark."""
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=max(len(data), 1))
    # chardet names no encoding for bytes with many control codes, such as a coloured log.
    return data.decode(found["encoding"] or "cp1252", errors="replace")


def short_layer_name(name: str, max_length: int = 40) -> str:
    """Return the end of the first of the names that a converter joined when it fused layers."""
    parts = name.partition(";")[0].split("/")
    while len(parts) > 1 and len("/".join(parts)) > max_length:
        del parts[0]
    return "/".join(parts)[-max_length:]
