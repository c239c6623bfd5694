"""Scratch folders. Those of a process that was killed are removed by a later one.

A process keeps all its scratch folders in one that it has locked. The system frees the lock when
the process dies, so no age or process number has to be trusted.
"""

import contextlib
import functools
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _LOCK = "mprof-", "lock"
#: This subfolder is made once the lock is held, so a folder with it and a free lock has no owner.
_WORK = "mprof-scratch"
_guard = threading.RLock()
#: By parent: this process's folder, what removes it, and how many scratch folders it holds.
_open: dict[Path, tuple[Path, contextlib.ExitStack]] = {}
_users: Counter[Path] = Counter()


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder, and remove it afterwards. The default parent is the temp folder."""
    parent = parent or Path(tempfile.gettempdir())
    with contextlib.ExitStack() as stack:
        with _guard:
            _users[parent] += 1
            stack.callback(_leave, parent)
            if parent not in _open:
                cleanup = contextlib.ExitStack()
                _open[parent] = cleanup.enter_context(_locked_folder(parent)), cleanup
        # Windows cannot delete a file that a virus scanner has open. A later process removes it.
        folder = tempfile.TemporaryDirectory(dir=_open[parent][0], ignore_cleanup_errors=True)
        yield Path(stack.enter_context(folder))


def live_folders(parent: Path) -> list[Path]:
    """Remove the scratch folders in `parent` whose process is dead, and return the others."""
    from filelock import FileLock

    live: list[Path] = []
    for work in parent.glob(f"{_PREFIX}*/{_WORK}"):
        if work.parent.is_symlink():
            continue
        try:
            with FileLock(work.parent / _LOCK, timeout=0):
                shutil.rmtree(work, ignore_errors=True)
            shutil.rmtree(work.parent, ignore_errors=True)
        except OSError:  # filelock's Timeout is one
            with contextlib.suppress(OSError):
                live += work.iterdir()
    return live


@contextlib.contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    from filelock import FileLock

    _remove_abandoned_once(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as root,
        FileLock(Path(root, _LOCK), thread_local=False),
    ):
        work = Path(root, _WORK)
        work.mkdir()
        yield work


@functools.cache
def _remove_abandoned_once(parent: Path) -> None:
    with contextlib.suppress(OSError):
        live_folders(parent)


def _leave(parent: Path) -> None:
    with _guard:
        _users[parent] -= 1
        if not _users[parent] and parent in _open:
            _open.pop(parent)[1].close()
