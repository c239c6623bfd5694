"""Add a report to the summary of a GitHub Actions step."""

import os
from pathlib import Path

from profiler_cli.errors import InputError

# GitHub drops a step's whole summary when it is any larger.
_MOST_BYTES = 1 << 20
_CUT = b"\n\nThe rest is too long for a step summary. Save it with `-o FILE.md`.\n"


def summary_file() -> Path | None:
    """Return the file that the runner offers, once it is known to be writable."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if name:
        append_summary(Path(name), "")
    return Path(name) if name else None


def append_summary(path: Path, markdown: str) -> None:
    """Add as much as fits after what other commands of the step have written."""
    try:
        with path.open("ab") as file:
            text = (("\n" if file.tell() and markdown else "") + markdown).encode()
            room = _MOST_BYTES - file.tell()
            if len(text) > room:
                whole_lines = text[: max(0, room - len(_CUT))].rpartition(b"\n")[0]
                text = whole_lines + _CUT if room >= len(_CUT) else b""
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write the step summary, {path}: {error.strerror}.") from error
