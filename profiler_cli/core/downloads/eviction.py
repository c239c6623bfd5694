"""List the cache's entries, and remove those that are old or too many, but never one in use."""

import atexit
import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.scratch import live_folders, scratch_folder
from profiler_cli.core.units import parse_bytes, parse_number

#: The suffix of the file beside an entry, whose time is that of the entry's last use. It is empty,
#: or notes the size of an entry with many files, and when that was measured.
USED = ".used"
_FOLDER, _LIST = "in-use", "entries"
# The lock is held only to write a line, or to rename some folders.
_TIMEOUT_S = 10
#: The folder of each kind of entry. `tools` are downloads and programs, at the cache's top.
KINDS = {
    "environments": "environments",
    "tools": "",
    "conversions": "conversions",
    "searches": "searches",
    "firmware": "firmware",
    "lab": "lab",
    "hashes": "hashes",
}
DRAFT = ".draft"
DAY_S = 24 * 3600
_MIN_NOTED_FILES = 500
_FETCHED = ("environments", "tools")
#: An entry's name, and what the files beside it add to that.
_PARTS = re.compile(r"(.+?)(\.draft|\.used|\.next\.lock|\.lock|\.lock\.held-by-\d+)?")
_GENERATED_NAME = re.compile(r"([0-9a-f]{16}){1,4}|.+-c?py.+-[0-9a-f]{8}")


class Lease:
    """Keeps some entries in the cache until `close` or the end of the process."""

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
        """Allow the entries to be evicted."""
        self._stack.close()


def lease(entry: Path) -> bool:
    """Keep an entry for as long as this process lives, and return whether it exists."""
    if entry.is_dir():
        _process_lease(cache_folder()).add(entry)
    return entry.is_dir()  # it may have gone just before the lease


@contextlib.contextmanager
def leased(cache: Path) -> Iterator[set[Path]]:
    """Yield the entries that are in use, and block new leases until the block ends."""
    with _lock(cache):
        names: list[bytes] = []
        for folder in live_folders(cache / _FOLDER):
            with contextlib.suppress(FileNotFoundError):
                names += (folder / _LIST).read_bytes().splitlines()
        yield {cache / os.fsdecode(name) for name in names}


@functools.cache
def _process_lease(cache: Path) -> Lease:
    process_lease = Lease(cache)
    atexit.register(process_lease.close)
    return process_lease


def _lock(cache: Path) -> FileLock:
    (cache / _FOLDER).mkdir(parents=True, exist_ok=True)
    return FileLock(cache / _FOLDER / "lock", timeout=_TIMEOUT_S)


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """One download, environment, conversion or the like."""

    kind: str
    path: Path
    #: The entry's folder and the files beside it. A killed command may leave only some of them.
    parts: tuple[Path, ...]
    size_bytes: int
    used_s: float

    @property
    def is_whole(self) -> bool:
        """Whether the entry was finished."""
        return self.path in self.parts


def limits() -> tuple[float, int]:
    """Return the days that an entry may stay unused, and the cache's maximum size in bytes."""
    days = _setting("MPROF_CACHE_DAYS", "30", parse_number)
    return days, int(_setting("MPROF_CACHE_SIZE", "20GiB", parse_bytes))


def is_offline() -> bool:
    """Return whether MPROF_OFFLINE forbids fetching."""
    return os.environ.get("MPROF_OFFLINE", "").strip().lower() not in ("", "0", "false", "no")


def entries(uses_notes: bool = False) -> list[CacheEntry]:
    """List what mprof has put in the cache, with the longest unused first.

    With `uses_notes`, a large entry's size may be a day old. Measuring one takes up to a second.
    """
    found = (entry for kind in KINDS for entry in _entries_of(kind, uses_notes))
    return sorted(found, key=lambda entry: entry.used_s)


def evict() -> None:
    """Bring the cache within its limits. Offline, what was fetched stays: it cannot be replaced."""
    days, max_bytes = limits()

    def choose(idle: Sequence[CacheEntry]) -> Iterator[CacheEntry]:
        size_bytes = sum(entry.size_bytes for entry in found)
        for entry in sorted(idle, key=lambda entry: entry.is_whole):
            is_due = entry.used_s < time.time() - days * DAY_S or size_bytes > max_bytes
            if not entry.is_whole or (is_due and not (is_offline() and entry.kind in _FETCHED)):
                size_bytes -= entry.size_bytes
                yield entry

    with contextlib.suppress(OSError):  # the command's own work does not depend on it
        found = entries(uses_notes=True)
        remove(found, lambda idle: list(choose(idle)))


def remove(
    among: Sequence[CacheEntry],
    choose: Callable[[Sequence[CacheEntry]], Sequence[CacheEntry]] = list,
) -> list[CacheEntry]:
    """Remove what `choose` picks from the entries that are not in use, and return those."""
    cache, removed = cache_folder(), list[CacheEntry]()
    # Deleting gigabytes is slow, and an entry is whole or absent, so each is renamed first.
    with contextlib.ExitStack() as deleting, leased(cache) as busy:
        for entry in choose([each for each in among if each.path not in busy]):
            lock = Path(f"{entry.path}.lock")  # whoever is making the entry holds it
            with contextlib.suppress(Timeout), FileLock(lock, timeout=0):
                trash = deleting.enter_context(scratch_folder(entry.path.parent))
                for part in set(entry.parts) - {lock}:
                    with contextlib.suppress(FileNotFoundError):
                        part.rename(trash / part.name)
                with contextlib.suppress(OSError):  # on Windows, filelock removes it
                    lock.unlink()
                removed.append(entry)
    return removed


def _entries_of(kind: str, uses_notes: bool) -> Iterator[CacheEntry]:
    """List mprof's own entries. MPROF_CACHE may also hold the user's files, and links."""
    folder, groups = cache_folder() / KINDS[kind], dict[str, list[Path]]()
    if not folder.is_dir() or (KINDS[kind] and folder.is_symlink()):
        return
    for path in folder.iterdir():
        if not path.is_symlink() and (match := _PARTS.fullmatch(path.name)):
            groups.setdefault(match[1], []).append(path)
    for name, parts in groups.items():
        suffixes = {part.name.removeprefix(name) for part in parts}
        is_marked = USED in suffixes or {DRAFT, ".lock"} <= suffixes
        if is_marked or (KINDS[kind] and _GENERATED_NAME.fullmatch(name)):
            with contextlib.suppress(FileNotFoundError):  # another process has removed it
                times = {part: part.stat().st_mtime for part in parts}
                size_bytes = sum(_size(part, time_s, uses_notes) for part, time_s in times.items())
                used_s = times.get(folder / f"{name}{USED}", max(times.values()))
                yield CacheEntry(kind, folder / name, tuple(parts), size_bytes, used_s)


@functools.cache
def _size(path: Path, changed_s: float, uses_notes: bool) -> int:
    """Return a file's or a folder's size."""
    if not path.is_dir():
        return path.lstat().st_size
    note = Path(f"{path}{USED}")
    with contextlib.suppress(OSError, ValueError):
        noted_bytes, noted_s = note.read_text().split()
        if uses_notes and max(changed_s, time.time() - DAY_S) <= float(noted_s) <= time.time():
            return int(noted_bytes)
    files = [Path(top, name) for top, _, names in os.walk(path) for name in names]
    size_bytes = sum(file.lstat().st_size for file in files)
    if len(files) >= _MIN_NOTED_FILES:
        with contextlib.suppress(OSError):
            used = note.stat()
            note.write_text(f"{size_bytes} {time.time()}")
            os.utime(note, ns=(used.st_atime_ns, used.st_mtime_ns))  # keep the time of last use
    return size_bytes


def _setting(name: str, default: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(os.environ.get(name) or default)
    except ValueError as error:
        raise InputError(f"{name} is not valid. Set it as in {name}={default}.") from error
