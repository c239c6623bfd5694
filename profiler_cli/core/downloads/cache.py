"""Entries of the cache, which are whole or absent whatever interrupts them."""

import contextlib
import functools
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from profiler_cli.core.downloads.eviction import DRAFT, evict, is_offline, lease, limits
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.locks import holding
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify

_LARGE_BYTES = 1 << 25


class DownloadError(DeviceError):
    """A tool cannot be downloaded, installed or built."""


def cached(name: str, fill: Callable[[Path], None], notify: Notify) -> Path:
    """Return an entry's folder. If the entry is new, `fill` writes it into an empty folder."""
    entry = cache_folder() / name
    if lease(entry):
        return entry
    limits()  # report an invalid limit before the work
    draft = Path(f"{entry}{DRAFT}")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with holding(Path(f"{entry}.lock"), f"{name} in the cache", notify):
            try:
                if not lease(entry):
                    shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
                    draft.mkdir()
                    fill(draft)
                    draft.rename(entry)
                    lease(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise DownloadError(
            f"Cannot put {name} in {entry.parent}: {error.strerror or error}. "
            "Set MPROF_CACHE to another folder."
        ) from error
    evict()
    return entry


def require_network(name: str) -> None:
    """Raise DownloadError if MPROF_OFFLINE forbids fetching."""
    if is_offline():
        raise DownloadError(
            f"{name} is not in {cache_folder()}, and MPROF_OFFLINE forbids fetching it. Unset "
            "that, or copy the cache from a machine that has it."
        )


def digest(value: object) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    """Hash a file, once for as long as it stays unchanged."""
    status = path.stat()
    return _hash(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns)


@functools.lru_cache(maxsize=1024)
def _hash(path: Path, *version: int) -> str:
    # A large file's hash is kept between commands, or a cache hit would have to read it all.
    note = cache_folder() / "hashes" / digest([str(path), version])
    is_large = version[0] >= _LARGE_BYTES
    with contextlib.suppress(OSError):
        if is_large and len(known := note.read_text()) == 64:
            return known
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    with contextlib.suppress(OSError):
        if is_large:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(found)
    return found
