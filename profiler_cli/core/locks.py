"""File locks that name their holder, and that wait no longer than the user allows."""

import contextlib
import glob
import math
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify, waiting_for
from profiler_cli.core.text import as_text

# The progress callback may end a wait by raising, which is how a thread is stopped.
_NOTICE_EVERY_S = 0.5
_HELD_BY = ".held-by-"
_MAX_CHARACTERS = 60


class BusyError(DeviceError):
    """Another command has held something for longer than `--wait`."""

    def __init__(self, waiting: str, wait_s: float) -> None:
        super().__init__(f"{waiting}: gave up after {wait_s:g} s. Try later, or raise --wait.")


@dataclass(frozen=True, slots=True)
class _Command:
    wait_s: float = math.inf
    #: The locks that its threads hold. They wait for each other without limit.
    held: list[Path] = field(default_factory=list)


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextlib.contextmanager
def waiting_at_most(wait_s: float | None) -> Iterator[None]:
    """Bound each wait for a lock in a block, and in threads that run in a copy of its context."""
    token = _command.set(None if wait_s is None else _Command(wait_s))
    try:
        yield
    finally:
        _command.reset(token)


@contextlib.contextmanager
def holding(path: Path, what: str, notify: Notify, *, mode: int = 0o644) -> Iterator[None]:
    """Hold the lock on `what`, or raise BusyError. The system frees it if this process dies."""
    command, waited_s = _command.get() or _Command(), 0.0
    # Whoever waits holds the turnstile, so that a holder cannot take the lock straight back.
    turnstile = FileLock(path.with_suffix(".next.lock"), mode=mode)
    lock = FileLock(path, mode=mode)

    def acquire(wanted: FileLock) -> None:
        nonlocal waited_s
        timeout_s = 0.0
        while True:
            started_s, is_held_here = time.monotonic(), path in command.held
            with contextlib.suppress(Timeout):
                wanted.acquire(timeout_s)
                return
            waiting = waiting_for(f"{what}, which {holder_of(path)} is using")
            # At the first try, another may only be passing through the turnstile.
            if not (is_held_here or path in command.held) and (wanted is lock or timeout_s):
                waited_s += time.monotonic() - started_s
                if waited_s >= command.wait_s:
                    raise BusyError(waiting, command.wait_s)
            notify(waiting, None)
            timeout_s = _NOTICE_EVERY_S

    with contextlib.ExitStack() as stack:
        acquire(turnstile)
        try:
            acquire(lock)
            command.held.append(path)
            stack.callback(command.held.remove, path)
            stack.callback(lock.release)
            stack.enter_context(named_as_holder(path))
        finally:
            turnstile.release()
        yield


def is_held(path: Path, mode: int) -> bool:
    """Return whether another process holds a lock now."""
    try:
        with FileLock(path, timeout=0, mode=mode):
            return False
    except OSError:  # filelock's Timeout is one
        return True


@contextlib.contextmanager
def named_as_holder(path: Path) -> Iterator[None]:
    """Record who holds a lock in a file's name, since filelock may empty the lock file itself."""
    note = Path(f"{path}{_HELD_BY}{os.getpid()}")
    for stale in _notes(path):  # left by a process that was killed
        with contextlib.suppress(OSError):
            stale.unlink()
    with contextlib.suppress(OSError):
        note.open("x").close()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink()


def holder_of(path: Path) -> str:
    """Name the process that has a lock, with its user and its command."""
    import psutil

    for note in _notes(path):
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(int(note.name.rpartition(_HELD_BY)[2]))
            words = process.cmdline() or [process.name()]
            if len(words) > 1 and Path(words[1]).name == "mprof":  # after its interpreter
                del words[0]
            command = as_text(" ".join([Path(words[0]).name, *words[1:]]))
            if len(command) > _MAX_CHARACTERS:
                command = f"{command[:_MAX_CHARACTERS]}..."
            return f"process {process.pid} of {process.username()} ({command})"
    return "another mprof command"


def _notes(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{glob.escape(path.name)}{_HELD_BY}*"))
