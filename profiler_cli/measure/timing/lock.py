"""One measurement at a time on a device, across all mprof commands on this machine."""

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

#: Of two that wait for each other, chance makes one give way first.
GIVE_WAY_S = (10.0, 30.0)
#: Every user of the machine takes the same locks.
_MODE = 0o666
_held: set[tuple[int, Path]] = set()
_giving_way: set[int] = set()


class GiveWayError(Exception):
    """Let go of a lab's device and start again, since whoever has this lock may want that."""


@contextlib.contextmanager
def device_lock(info: DeviceInfo, notify: Notify) -> Iterator[None]:
    """Hold a device, waiting for whoever has it. The system frees the lock if we die."""
    path = _path_of(info)
    if (threading.get_ident(), path) in _held:
        yield
        return
    if threading.get_ident() in _giving_way:
        notify = partial(_notify_until, time.monotonic() + random.uniform(*GIVE_WAY_S), notify)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(holding(path, info.name, notify, mode=_MODE))
        except OSError as error:
            raise DeviceError(
                f"Cannot lock the device: {path}: {error.strerror}. Remove it."
            ) from error
        with held_by_proxy(info):
            yield


@contextlib.contextmanager
def held_by_proxy(info: DeviceInfo) -> Iterator[None]:
    """Let this thread pass a device's lock, which is being held on its behalf."""
    holder = threading.get_ident(), _path_of(info)
    _held.add(holder)
    try:
        yield
    finally:
        _held.discard(holder)


@contextlib.contextmanager
def giving_way() -> Iterator[None]:
    """Make this thread's waits for a lock end in GiveWayError."""
    _giving_way.add(threading.get_ident())
    try:
        yield
    finally:
        _giving_way.discard(threading.get_ident())


def _notify_until(deadline_s: float, notify: Notify, label: str, fraction: float | None) -> None:
    if time.monotonic() > deadline_s:
        raise GiveWayError
    notify(label, fraction)


def is_locked(info: DeviceInfo) -> bool:
    """Tell whether anything is being measured on a device now."""
    return is_held(_path_of(info), _MODE)


def _path_of(info: DeviceInfo) -> Path:
    # Not TMPDIR where that can be helped: CI jobs and users each have their own.
    shared = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = os.environ.get("MPROF_LOCKS") or shared
    return Path(folder, f"mprof-{quote(info.runs_on or info.identity, safe='')}.lock")
