"""Allow one measurement at a time on a device, across all mprof commands on this machine."""

import contextlib
import os
import random
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.locks import holding, is_held
from profiler_cli.core.progress import Notify
from profiler_cli.devices.driver import DeviceInfo

#: The wait is random within this range, so that of two deadlocked jobs one yields first.
YIELD_AFTER_S = (10.0, 30.0)
#: Every user of the machine takes the same locks.
_MODE = 0o666
_held: set[tuple[int, Path]] = set()
_yielding: set[int] = set()


class YieldError(Exception):
    """A job must release its lab device and start again, since this lock's holder may need it."""


@contextlib.contextmanager
def device_lock(info: DeviceInfo, notify: Notify) -> Iterator[None]:
    """Lock a device, waiting for its holder. The system frees the lock if this process dies."""
    path = _lock_path(info)
    if (threading.get_ident(), path) in _held:
        yield
        return
    if threading.get_ident() in _yielding:
        notify = partial(_notify_until, time.monotonic() + random.uniform(*YIELD_AFTER_S), notify)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(holding(path, info.name, notify, mode=_MODE))
        except OSError as error:
            message = f"Cannot lock the device: {path}: {error.strerror}. Remove that file."
            raise DeviceError(message) from error
        with held_by_proxy(info):
            yield


@contextlib.contextmanager
def held_by_proxy(info: DeviceInfo) -> Iterator[None]:
    """Let this thread skip a device's lock, which is already held on its behalf."""
    holder = threading.get_ident(), _lock_path(info)
    _held.add(holder)
    try:
        yield
    finally:
        _held.discard(holder)


@contextlib.contextmanager
def yielding() -> Iterator[None]:
    """Make this thread's long waits for a lock raise YieldError, to break a deadlock."""
    _yielding.add(threading.get_ident())
    try:
        yield
    finally:
        _yielding.discard(threading.get_ident())


def _notify_until(deadline_s: float, notify: Notify, label: str, fraction: float | None) -> None:
    if time.monotonic() > deadline_s:
        raise YieldError
    notify(label, fraction)


def is_locked(info: DeviceInfo) -> bool:
    """Tell whether anything is being measured on a device now."""
    return is_held(_lock_path(info), _MODE)


def _lock_path(info: DeviceInfo) -> Path:
    # Avoid TMPDIR if possible, since CI jobs and users each have their own.
    shared = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = os.environ.get("MPROF_LOCKS") or shared
    return Path(folder, f"mprof-{quote(info.runs_on or info.identity, safe='')}.lock")
