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

_held: set[tuple[int, Path]] = set()


@contextlib.contextmanager
def device_lock(info: DeviceInfo, notify: Notify) -> Iterator[None]:
    """Hold a device, waiting for whoever has it. The system frees the lock if we die."""
    if (threading.get_ident(), _path_of(info)) in _held:
        yield
        return
    path = _path_of(info)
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
    try:
        with held_by_proxy(info):
            yield
    finally:
        lock.release()


@contextlib.contextmanager
def held_by_proxy(info: DeviceInfo) -> Iterator[None]:
    """Let this thread pass a device's lock, which is being held on its behalf."""
    holder = threading.get_ident(), _path_of(info)
    _held.add(holder)
    try:
        yield
    finally:
        _held.discard(holder)


def is_locked(info: DeviceInfo) -> bool:
    """Tell whether anything is being measured on a device now."""
    try:
        with FileLock(_path_of(info), timeout=0, mode=0o666):
            return False
    except OSError:  # filelock's Timeout is one
        return True


def _path_of(info: DeviceInfo) -> Path:
    # Not TMPDIR where that can be helped: CI jobs and users each have their own.
    shared = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = os.environ.get("MPROF_LOCKS") or shared
    return Path(folder, f"mprof-{quote(info.runs_on or info.identity, safe='')}.lock")
