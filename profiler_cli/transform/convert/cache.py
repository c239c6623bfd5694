"""The cache of conversions. An entry is named by the hash of all that went into it."""

import contextlib
import functools
import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from profiler_cli.core.downloads.cache import cached, digest, sha256_of
from profiler_cli.core.downloads.eviction import lease
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify
from profiler_cli.core.version import __version__
from profiler_cli.transform.convert.tools import CONVERTERS

if TYPE_CHECKING:
    from profiler_cli.measure.inputs.random import Array

_Metadata = TypeVar("_Metadata")
_FOLDER, _METADATA = "conversions", "facts.json"


class ConversionCache:
    """The cache entries that one conversion uses."""

    def __init__(self, fresh: bool, notify: Notify) -> None:
        self._fresh, self._notify = fresh, notify
        self.has_missed = False

    def get(
        self, key: object, kind: type[_Metadata], fill: Callable[[Path], _Metadata]
    ) -> tuple[Path, _Metadata]:
        """Return an entry's folder and its metadata. On a miss, `fill` makes both."""

        def fill_and_note(folder: Path) -> None:
            self.has_missed = True
            (folder / _METADATA).write_bytes(msgspec.json.encode(fill(folder)))

        if lease(path := _path(key)):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if not self._fresh:
                    return path, msgspec.json.decode((path / _METADATA).read_bytes(), type=kind)
            shutil.rmtree(path, ignore_errors=True)
        cached(f"{_FOLDER}/{path.name}", fill_and_note, self._notify)
        return path, msgspec.json.decode((path / _METADATA).read_bytes(), type=kind)

    def forget(self, key: object) -> None:
        """Drop an entry."""
        shutil.rmtree(_path(key), ignore_errors=True)


def hash_files(paths: Iterable[Path]) -> str:
    """Hash some files, or the files in some folders. A missing file hashes as ""."""
    files = [file for path in paths for file in files_in(path)]
    note_inputs(files)
    hashes = [sha256_of(path) if path.is_file() else "" for path in files]
    return hashes[0] if len(hashes) == 1 else digest(hashes)


def hash_arrays(arrays: "Mapping[str, Array]") -> str:
    """Hash some arrays and their names."""
    summary = {
        name: [a.shape, a.dtype.str, hashlib.sha256(_array_bytes(a)).hexdigest()]
        for name, a in arrays.items()
    }
    return digest(summary)


def files_in(path: Path) -> list[Path]:
    """List a folder's files at any depth, except hidden ones. For a file, list that file."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file()
        if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    )


def _array_bytes(array: "Array") -> bytes:
    return repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()


def _path(key: object) -> Path:
    return cache_folder() / _FOLDER / digest([key, _code_version()])[:32]


@functools.cache
def _code_version() -> list[str]:
    """Return what identifies the conversion code, so that a change to it misses the cache."""
    code = (*CONVERTERS.rglob("*.py"), *Path(__file__).parent.glob("*.py"))
    return [__version__, hash_files(sorted(code))]
