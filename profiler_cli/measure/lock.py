"""One measurement at a time on a device, across all mprof commands on this machine."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.errors import DeviceError
from profiler_cli.locks import acquire
from profiler_cli.notices import Notify

_held: set[tuple[int, str]] = set()


@contextlib.contextmanager
def device_lock(info: DeviceInfo, notify: Notify) -> Iterator[None]:
    """Hold a device, waiting for whoever has it. The system frees the lock if we die."""
    identity = info.runs_on or info.identity
    holder = threading.get_ident(), identity
    if holder in _held:
        yield
        return
    # Not TMPDIR where that can be helped: CI jobs and users each have their own.
    shared = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = os.environ.get("MPROF_LOCKS") or shared
    path = Path(folder, f"mprof-{quote(identity, safe='')}.lock")
    lock, turnstile = FileLock(path, mode=0o666), FileLock(f"{path}.next", mode=0o666)
    waiting = f"Waiting for {info.name}, which another mprof command is using"
    try:
        # Whoever waits holds the turnstile, so a sweep cannot take the device straight back.
        acquire(turnstile, notify, waiting)
        try:
            acquire(lock, notify, waiting)
        finally:
            turnstile.release()
    except OSError as error:
        raise DeviceError(
            f"Cannot lock the device: {path}: {error.strerror}. Remove it."
        ) from error
    _held.add(holder)
    try:
        yield
    finally:
        _held.discard(holder)
        lock.release()
