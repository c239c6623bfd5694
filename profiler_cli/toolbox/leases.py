"""Mark the entries of the cache that a process uses, so that no other process removes them."""

import atexit
import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from profiler_cli.folders import cache_folder
from profiler_cli.scratch import live_folders, scratch_folder

#: The suffix of the empty file beside an entry, whose time is that of the entry's last use.
USED = ".used"
_FOLDER, _LIST = "in-use", "entries"
# The lock is held only to write a line, or to rename some folders.
_PATIENCE_S = 10


class Lease:
    """Some entries, which stay in the cache until `close` or the end of the process."""

    def __init__(self, cache: Path) -> None:
        self._cache, self._stack = cache, contextlib.ExitStack()
        self._list: Path | None = None
        self._entries: set[Path] = set()

    def add(self, entry: Path) -> None:
        """Keep an entry, which need not be there yet."""
        # Nothing is removed from a cache that cannot be written to.
        with contextlib.suppress(OSError):
            if entry not in self._entries:
                with _lock(self._cache):
                    if self._list is None:
                        folder = scratch_folder(self._cache / _FOLDER)
                        self._list = self._stack.enter_context(folder) / _LIST
                    with self._list.open("ab") as file:
                        file.write(os.fsencode(entry.relative_to(self._cache)) + b"\n")
                self._entries.add(entry)
            Path(f"{entry}{USED}").touch()

    def close(self) -> None:
        """Let the entries go."""
        self._stack.close()


def lease(entry: Path) -> bool:
    """Keep an entry for as long as this process lives, and tell whether it is there."""
    if entry.is_dir():
        _of_process(cache_folder()).add(entry)
    return entry.is_dir()  # it may have gone just before the lease


@contextlib.contextmanager
def leased(cache: Path) -> Iterator[set[Path]]:
    """Give the entries that are in use. No lease on another is taken until the block ends."""
    with _lock(cache):
        names: list[bytes] = []
        for folder in live_folders(cache / _FOLDER):
            with contextlib.suppress(FileNotFoundError):
                names += (folder / _LIST).read_bytes().splitlines()
        yield {cache / os.fsdecode(name) for name in names}


@functools.cache
def _of_process(cache: Path) -> Lease:
    own = Lease(cache)
    atexit.register(own.close)
    return own


def _lock(cache: Path) -> FileLock:
    (cache / _FOLDER).mkdir(parents=True, exist_ok=True)
    return FileLock(cache / _FOLDER / "lock", timeout=_PATIENCE_S)
