"""File locks that tell the user when they have to wait."""

from filelock import BaseFileLock, Timeout

from profiler_cli.notices import Notify

# Whoever is told may end the wait by raising, which is how a thread is stopped.
_NOTICE_EVERY_S = 0.5


def acquire(lock: BaseFileLock, notify: Notify, waiting_label: str) -> None:
    """Take a lock, however long another process holds it."""
    patience_s = 0.0
    while True:
        try:
            lock.acquire(patience_s)
            return
        except Timeout:
            notify(waiting_label, None)
            patience_s = _NOTICE_EVERY_S
