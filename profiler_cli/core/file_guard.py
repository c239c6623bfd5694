"""Keep a command from replacing a file that it reads, or code and configs that a person wrote.

Readers report their files and writers report theirs, so a clash is found whichever comes first.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.text import decode_text

_HEAD_BYTES = 1 << 20
#: Types of source code and config that mprof never writes, by suffix or by whole name.
_NEVER_GENERATED = (
    ".bat .bash .cc .cfg .cmake .conf .cpp .cs .css .cu .cxx .env .go .gradle .hpp .ini .ino "
    ".ipynb .java .js .kt .ld .m .mk .mm .properties .proto .ps1 .py .rs .s .sh .swift .toml .ts "
    "cmakelists.txt dockerfile makefile requirements.txt"
)
_GENERATED_C = r"/\* .*[Cc]ompiled by mprof"
_COPIED_HEADER = r"(?s)/\*.*?\*/\s*#ifndef MPROF_"
_GENERATED_JSON = (
    r"(?!\s*[\[{])",  # no JSON, so no config
    r"\s*(\[\s*\]|\{\s*\})",
    r'(?s:.*)"format_version":',  # a record
    r'\s*\{\s*"(traceEvents|displayTimeUnit|results)"',  # a trace, or Model Explorer's node data
    r'\s*\[\s*\{\s*"name":.*\s*"unit"',  # github-benchmark
    r'\s*\{\s*".*":\s*\{\s*"[\w.-]+":\s*\{\s*"value"',  # bencher
)
#: A calibration, to which nobody has added a key or a second device.
_CALIBRATION = (
    r"# Made by mprof (?!(?s:.*)\n(?!(format_version|name|like|hardware|performance|calibration):)"
    r"(\w|---))"
)
#: How mprof's own files of each type start.
_GENERATED = {
    ".c": (_GENERATED_C,),
    ".h": (_GENERATED_C, _COPIED_HEADER),
    ".json": _GENERATED_JSON,
    ".xml": (r"(?!\s*<)", r"\s*(<\?xml.*?>)?\s*<testsuites"),
    ".yaml": (_CALIBRATION,),
    ".yml": (_CALIBRATION,),
}
#: A file's device and inode, which its links and other spellings share.
_Identity = tuple[int, int]


def is_hand_written(path: Path) -> bool:
    """Return whether a file holds source code or a config that mprof did not write."""
    suffix = path.suffix.lower()
    if suffix not in _GENERATED and {suffix, path.name.lower()}.isdisjoint(
        _NEVER_GENERATED.split()
    ):
        return False
    with path.open("rb") as file:
        text = decode_text(file.read(_HEAD_BYTES))
    return bool(text.strip()) and not any(
        re.match(pattern, text) for pattern in _GENERATED.get(suffix, ())
    )


class _TrackedFiles:
    """The files that one command reads and writes."""

    def __init__(self) -> None:
        self.inputs: dict[_Identity | None, Path] = {}
        self.outputs: dict[Path, _Identity | None] = {}
        self.force = False


_CURRENT: ContextVar[_TrackedFiles | None] = ContextVar("tracked", default=None)


@contextlib.contextmanager
def guard_files(force: bool = False) -> Iterator[None]:
    """Track the files of a command, until the block ends. An inner block joins the outer one."""
    tracked = _CURRENT.get() or _TrackedFiles()
    tracked.force |= force
    token = _CURRENT.set(tracked)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def note_inputs(paths: Iterable[Path]) -> None:
    """Report files that the command reads. Raise InputError if it is also to write one."""
    if tracked := _CURRENT.get():
        tracked.inputs |= {_identity(path): path for path in paths}
        for output, identity in list(tracked.outputs.items()):  # a sweep has several threads
            _reject_input(output, identity, tracked)


def note_output(path: Path) -> None:
    """Report a file that the command is to write. Raise InputError if it must not be replaced."""
    tracked, identity = _CURRENT.get(), _identity(path)
    if tracked is None:
        return
    _reject_input(path, identity, tracked)
    if identity and not tracked.force and path not in tracked.outputs and is_hand_written(path):
        raise InputError(
            f"Cannot write {path}: it holds code or settings that mprof did not write. "
            "Choose another name, or add --force to replace it."
        )
    tracked.outputs.setdefault(path, identity)


def _reject_input(output: Path, identity: _Identity | None, tracked: _TrackedFiles) -> None:
    source = tracked.inputs.get(identity)
    # The inode of a scratch file that is gone may serve another file now.
    if identity and source and _identity(source) == _identity(output):
        raise InputError(f"Cannot write {output}: it is also an input. Choose another name.")


def _identity(path: Path) -> _Identity | None:
    """Return None for anything but a regular file, such as an example's name or a pipe."""
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    status = path.stat()
    return status.st_dev, status.st_ino
