"""The failures that a user can cause or fix, and the exit codes that go with them."""

import errno
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    """What the `mprof` command returns to the shell."""

    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    DEVICE_FAILED = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130


class MprofError(Exception):
    """The base of mprof's errors. The message names the cause and the next step."""

    exit_code = ExitCode.BAD_INPUT

    def __init__(
        self, message: object = "", *, option: str | None = None, model: str | None = None
    ) -> None:
        """Code tells errors apart by their class and these attributes, never by their wording."""
        super().__init__(f"{model}: {message}" if model else message)
        #: The message without the model's name.
        self.message = str(message)
        #: The flag whose value is at fault, such as "--threads".
        self.option = option
        #: The model at fault, as the user named it.
        self.model = model


class InputError(MprofError):
    """A file or an option cannot be used. The command line exits with 2."""


class UntrustedError(InputError):
    """A device file names programs to which the user has not agreed."""

    def __init__(self, cause: str, programs: Sequence[Path]) -> None:
        super().__init__(f"{cause} If you trust it, add --trust.")
        self.cause, self.programs = cause, programs


class UnconfirmedError(InputError):
    """The next step would erase a board, and the user has not agreed."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} To go ahead, add --yes.")
        self.cause = cause


class DeviceError(MprofError):
    """A device is missing or cannot be used. The command line exits with 3."""

    exit_code = ExitCode.DEVICE_FAILED


def system_cause(error: OSError) -> str:
    """Return the message for an OSError that nothing closer to its cause has handled."""
    cause = f"{error.strerror or error}{f' ({error.filename})' if error.filename else ''}."
    if not is_disk_full(error):
        return cause
    import tempfile

    return (
        f"{cause} If {tempfile.gettempdir()} is full, set TMPDIR to another folder. If mprof's "
        "cache is, set MPROF_CACHE."
    )


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether an error comes from a full disk, which says nothing about a model."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and is_disk_full(error.__cause__)


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the valid word that a misspelt one most likely means."""
    import difflib

    spelt = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spelt, n=1)
    return spelt[close[0]] if close else None


def suggestion(word: str, known: Collection[str]) -> str:
    """Return a sentence that suggests the nearest valid word, or else lists the valid words."""
    meant = nearest(word, known)
    return f'Did you mean "{meant}"?' if meant else f"Use {listing(known, 30)}."


def listing(names: Iterable[str], limit: int = 8, joint: str = ", ") -> str:
    """Join names for a message, and count those that would make it too long."""
    every = list(names)
    shown = joint.join(every[:limit]) or "none"
    return shown if len(every) <= limit else f"{shown} and {len(every) - limit:,} more"
