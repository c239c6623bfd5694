"""Zip archives of TFLite models, such as MediaPipe's `.task` files. One may hold others."""

import itertools
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import format_bytes
from profiler_cli.graph.formats.registry import is_tflite, is_zip

_MAX_ENTRIES, _MAX_MODELS, _MAX_DEPTH = 10_000, 256, 4
#: A bundle may unpack to so many bytes, or to so many times its size if that is more.
_MAX_BYTES, _MAX_RATIO = 256 * 2**20, 20
# Python unpacks the other methods with no bound on the memory that one read takes.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 0x1
_HEAD_BYTES = 16
_MAX_STEM = 60
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def unpack_models(bundle: Path, folder: Path, only: str | None = None) -> dict[str, Path]:
    """Write a bundle's models into a folder, and return each file by its name in the bundle.

    A model in an inner bundle is named `inner.task/model.tflite`. `only` names one model, or an
    inner bundle or a folder of models.
    """
    unpacker = _Unpacker(folder, max(_MAX_BYTES, _MAX_RATIO * bundle.stat().st_size), only)
    try:
        models = list(unpacker.models(bundle))
    except _DAMAGE as error:
        raise InputError("it is a damaged zip archive. Download or save it again.") from error
    if len(dict(models)) < len(models):
        raise InputError("it holds two models of the same name. Build the bundle again.")
    return dict(models)


class _Unpacker:
    """Unpacks one bundle, within limits that hold for all the bundles inside it together."""

    def __init__(self, folder: Path, max_bytes: int, only: str | None) -> None:
        self._folder, self._max_bytes, self._only = folder, max_bytes, only
        self._numbers = itertools.count()
        self._bytes = self._entries = self._models = 0

    def models(self, bundle: Path, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Path]]:
        _check(depth, _MAX_DEPTH, f"bundles more than {_MAX_DEPTH} deep")
        with zipfile.ZipFile(bundle) as archive:
            self._entries += len(archive.infolist())
            _check(self._entries, _MAX_ENTRIES, f"more than {_MAX_ENTRIES:,} files")
            for entry in archive.infolist():
                name = prefix + "/".join(PureWindowsPath(entry.filename).parts)
                if not self._is_wanted(name):
                    continue
                head = _head(archive, entry)
                if is_tflite(head):
                    self._models += 1
                    _check(self._models, _MAX_MODELS, f"more than {_MAX_MODELS} models")
                    if self._only is None or f"{name}/".startswith(f"{self._only}/"):
                        yield name, self._extract(archive, entry)
                elif is_zip(head):
                    yield from self.models(self._extract(archive, entry), f"{name}/", depth + 1)

    def _is_wanted(self, name: str) -> bool:
        path, wanted = f"{name}/", f"{self._only}/"
        return self._only is None or path.startswith(wanted) or wanted.startswith(path)

    def _extract(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Path:
        written = PureWindowsPath(entry.filename)
        if written.anchor or ".." in written.parts:
            raise InputError(
                f'its member "{entry.filename}" has a path that leads out of the bundle. '
                "Build the bundle again."
            )
        # zipfile reads no more than the size that an entry declares.
        self._bytes += entry.file_size
        _check(self._bytes, self._max_bytes, f"more than {format_bytes(self._max_bytes)}")
        # The archive has no say in where a file goes.
        stem = re.sub(r"[^A-Za-z0-9_]", "_", written.stem)[:_MAX_STEM]
        path = self._folder / f"{next(self._numbers)}-{stem}.tflite"
        with archive.open(entry) as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return path


def _head(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in _METHODS:
        raise InputError(
            f'its member "{entry.filename}" is encrypted, or compressed by another method than '
            "deflate. Unpack it first."
        )
    with archive.open(entry) as file:
        return file.read(_HEAD_BYTES)


def _check(count: int, limit: int, excess: str) -> None:
    if count > limit:
        raise InputError(f"it is a zip archive that holds {excess}, the limit. Unpack it first.")
