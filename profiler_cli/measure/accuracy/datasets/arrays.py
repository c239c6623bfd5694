"""Datasets of arrays whose first axis is the items: in an .npz or .npy file, or in memory."""

import contextlib
import math
import os
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from profiler_cli.core.downloads.cache import digest, sha256_of
from profiler_cli.core.errors import InputError, listing, suggestion
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.text import as_text
from profiler_cli.measure.accuracy.datasets.base import SOLE_INPUT, Dataset, spread
from profiler_cli.measure.accuracy.io_matching import without_ones
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array

#: A model may have an input called y, so the unambiguous names come first.
_LABELS = ("labels", "label", "y", "Y")
#: Other names for x and y: NumPy's own for arrays that have none, and those of Keras's data sets.
_PAIRS = (("arr_0", "arr_1"), ("x_test", "y_test"), ("X_test", "y_test"))
_CORRUPT = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: "np.dtype[np.generic]"


class ArrayDataset(Dataset):
    """Arrays by name. A file is streamed in order, compressed or not, and never loaded whole."""

    def __init__(
        self, source: Path | Mapping[str, object], preprocessing: Preprocessing, limit: int | None
    ) -> None:
        self._source, self._preprocessing = source, preprocessing
        note_inputs([source] if isinstance(source, Path) else [])
        self.name = as_text(str(source)) if isinstance(source, Path) else None
        self._title = self.name or "The data"
        self._headers = self._read_headers()
        self._keys = self._assign_names()
        self.shapes = {name: self._headers[key].shape[1:] for name, key in self._keys.items()}
        self.label_name = next((name for name in _LABELS if name in self._keys), None)
        self._main_name = self.label_name or max(
            self._keys, key=lambda n: (n == SOLE_INPUT, self._len(n))
        )
        self.available = self._len(self._main_name)
        self._positions: Sequence[int] = range(self.available)
        if limit and limit < self.available:
            self._positions = spread(self.available, limit, self._classes())
            self.fingerprint = self.fingerprint and digest([self.fingerprint, self._positions])
        self.count = len(self._positions)
        if self.label_name:
            header = self._headers[self._keys[self.label_name]]
            is_class = header.dtype.kind != "f" and math.prod(header.shape[1:]) == 1
            self.label_kind = "classes" if is_class else "values"

    def values(self, name: str) -> Iterator[Array]:
        """Yield an array's rows."""
        if self._len(name) != (length := self._len(self._main_name)):
            raise InputError(
                f'{self._title} has {self._len(name):,} items in "{self._keys[name]}" and '
                f'{length:,} in "{self._keys[self._main_name]}". Both must have '
                "the same number."
            )
        return self._rows(self._keys[name])

    def labels(self) -> Iterator[Array]:
        """Yield the labels. A class name becomes its index in the preprocessing's `classes`."""
        numbers = {name: number for number, name in enumerate(self._preprocessing.classes)}
        for position, label in enumerate(self.values(self.label_name or "")):
            if label.dtype.kind in "OSU":
                name = as_text(os.fsdecode(x) if isinstance(x := label.flat[0], bytes) else str(x))
                if label.size != 1 or not (name in numbers or name.isdecimal()):
                    raise InputError(
                        f'{self.item_name(position)} has the label "{name}". List the model\'s '
                        'classes in its order, under "classes" in a --preprocess file.'
                    )
                label = np.asarray(numbers[name] if name in numbers else int(name))
            yield label

    def item_name(self, position: int) -> str:
        """Name an item by its position in the whole dataset."""
        return super().item_name(self._positions[position])

    def _keep(self, positions: Sequence[int]) -> None:
        self._positions = [self._positions[n] for n in positions]

    def _classes(self) -> Iterator[Hashable] | None:
        """Yield each item's class, where a label is one value or a one-hot row."""
        if self.label_name is None or len(without_ones(self.shapes[self.label_name] or ())) > 1:
            return None
        return map(_label_class, self.values(self.label_name))

    def _len(self, name: str) -> int:
        return self._headers[self._keys[name]].shape[0]

    def _assign_names(self) -> dict[str, str]:
        """Map the name that mprof uses for each array, such as x or y, to its key in the file."""
        names = [name for name, header in self._headers.items() if header.shape]
        aliases = dict(self._preprocessing.arrays)
        for key in aliases.values():
            if key not in names:
                raise InputError(f'{self._title} has no array "{key}". {suggestion(key, names)}')
        if not aliases and SOLE_INPUT not in names:
            pair = next((pair for pair in _PAIRS if set(pair) <= set(names)), ())
            if pair:
                aliases = {SOLE_INPUT: pair[0], "y": pair[1]}
                self.warnings = [f'"{pair[0]}" is scored against "{pair[1]}".']
            elif "X" in names:
                aliases = {SOLE_INPUT: "X"}
        aliases = {name: name for name in names if name not in aliases.values()} | aliases
        if not aliases or not max(self._headers[key].shape[0] for key in aliases.values()):
            raise InputError(
                f"{self._title} has no items (its arrays: {listing(self._headers)}). Save them "
                "as in numpy.savez(FILE, x=inputs, y=labels)."
            )
        return aliases

    def _read_headers(self) -> dict[str, _Header]:
        if not isinstance(self._source, Path):
            try:
                arrays = self._source = {name: np.asarray(x) for name, x in self._source.items()}
            except ValueError as error:
                raise InputError("The items of each array must all have one shape.") from error
            return {name: _Header(x.shape, False, x.dtype) for name, x in arrays.items()}
        with self._reading():
            if self._is_archive():
                with zipfile.ZipFile(self._source) as archive:
                    members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
                self.fingerprint = digest(sorted((m.filename, m.CRC, m.file_size) for m in members))
                names = [member.filename.removesuffix(".npy") for member in members]
            else:
                names, self.fingerprint = [SOLE_INPUT], sha256_of(self._source)
            headers = {}
            for name in names:
                with self._open(name) as file:
                    headers[name] = _read_header(file)
            return headers

    def _rows(self, name: str) -> Iterator[Array]:
        if not isinstance(self._source, Path):
            rows = np.asarray(self._source[name])
            yield from (np.asarray(rows[n]) for n in self._positions)
            return
        with self._reading(), self._open(name) as file:
            shape, is_fortran, dtype = _read_header(file)
            if dtype.hasobject:
                raise InputError(
                    f'"{name}" in {self._title} holds Python objects, and loading those runs code. '
                    "Save it as numbers or strings, with one shape for all items."
                )
            if is_fortran:  # each item's elements are then spread over the whole file
                with tempfile.TemporaryFile(prefix="mprof-") as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    rows = np.memmap(copy, dtype, "r", shape=shape, order="F")
                    yield from (np.array(rows[n]) for n in self._positions)
                return
            size, next_position = dtype.itemsize * math.prod(shape[1:]), 0
            for position in self._positions:
                if position > next_position:
                    file.seek((position - next_position) * size, os.SEEK_CUR)
                next_position = position + 1
                yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])

    def _is_archive(self) -> bool:
        with Path(str(self._source)).open("rb") as file:
            return file.read(2) == b"PK"

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        path = Path(str(self._source))
        if self._is_archive():
            with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
                yield member
        else:
            with path.open("rb") as file:
                yield file

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot read --data {self._title}: {error.strerror}.") from error
        except _CORRUPT as error:
            raise InputError(
                f"--data {self._title} is not a complete .npz file. Give a file from numpy.savez, "
                "a folder of images, COCO annotations, or for a language model a .txt file.",
                option="--data",
            ) from error


def _label_class(label: Array) -> Hashable:
    if label.size == 1:
        return str(label)
    return int(label.argmax()) if np.count_nonzero(label) == 1 else None


def _read_header(file: IO[bytes]) -> _Header:
    is_short = npy.read_magic(file) == (1, 0)
    return _Header(*(npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file))
