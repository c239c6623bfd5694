"""Datasets of images: in a folder for each class, or in one folder with no labels."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from profiler_cli.core.errors import InputError, listing, nearest
from profiler_cli.core.text import as_text
from profiler_cli.measure.accuracy.datasets.base import Dataset, spread
from profiler_cli.measure.accuracy.images import SUFFIXES, ImageFile
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array

#: What file managers and archivers leave behind, besides names that start with a dot.
_IGNORED_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")


class ImageFolderDataset(Dataset):
    """The images under a folder. They are listed up front, and opened one at a time."""

    def __init__(self, root: Path, preprocessing: Preprocessing, limit: int | None) -> None:
        self.name, self._root = as_text(str(root)), root
        self._skipped: list[str] = []
        folders, loose = self._list("")
        groups = [list(self._images_under(folder)) for folder in folders]
        if any(groups) and loose:
            raise InputError(
                f"{self.name} has folders of images, and {as_text(loose[0])} is in none of them. "
                "Move it into its class's folder."
            )
        numbers = self._class_numbers(folders, preprocessing.classes) if any(groups) else []
        items = [(n, file) for n, files in zip(numbers, groups, strict=False) for file in files]
        items = items or [(-1, file) for file in loose]
        if not items:
            raise InputError(
                f"{self.name} holds no images ({listing(SUFFIXES, 10)}). For arrays or COCO "
                "annotations, name their file."
            )
        self.label_kind = "classes" if numbers else None
        #: The folder of each label, if the labels had to be guessed from the folders' names.
        guessed = () if preprocessing.classes else zip(numbers, folders, strict=False)
        self.guessed_classes = dict(guessed)
        self._items = [items[n] for n in spread(len(items), limit, (n for n, _ in items))]
        self.available, self.count = len(items), len(self._items)
        self.fingerprint = self.hash_images([number for number, _ in self._items])
        if skipped := list(map(as_text, self._skipped)):
            self.warnings = [f"Skipped non-image files in {self.name}: {listing(skipped, 3)}."]

    def values(self, name: str) -> Iterator[ImageFile]:
        """Yield the image files."""
        return (ImageFile(self._root / file) for _, file in self._items)

    def labels(self) -> Iterator[Array]:
        """Yield each image's class."""
        return (np.asarray(number) for number, _ in self._items)

    def item_name(self, position: int) -> str:
        """Name an item by its file."""
        return as_text(str(self._root / self._items[position][1]))

    def _keep(self, positions: Sequence[int]) -> None:
        self._items = [self._items[n] for n in positions]

    def _class_numbers(self, folders: Sequence[str], classes: Sequence[str]) -> list[int]:
        if classes:
            return [self._class_index(folder, classes) for folder in folders]
        if all(folder.isdecimal() for folder in folders):
            return list(map(int, folders))
        self.class_count = len(folders)
        return list(range(len(folders)))

    def _class_index(self, folder: str, classes: Sequence[str]) -> int:
        """Find a class by its name, or by its first word, as in "n01440764 tench"."""
        name = unicodedata.normalize("NFC", folder)  # macOS stores accents as separate characters
        for texts in (classes, [text.partition(" ")[0] for text in classes]):
            indices = [index for index, text in enumerate(texts) if text == name]
            if len(indices) == 1:
                return indices[0]
            if indices:
                raise InputError(f'"classes" has "{name}" twice, so its folder could be either.')
        meant = nearest(name, classes)
        raise InputError(
            f'The folder "{as_text(folder)}" in {self.name} is not among the "classes". '
            + (f'Did you mean "{meant}"?' if meant else "Add it, or move it away.")
        )

    def _images_under(self, folder: str) -> Iterator[str]:
        inner, files = self._list(folder)
        yield from files
        for subfolder in inner:
            yield from self._images_under(subfolder)

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the folders and the images, as paths from the root."""
        with os.scandir(self._root / folder) as entries:
            found = sorted(
                (f"{folder}/{entry.name}".lstrip("/"), entry.is_dir())
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _IGNORED_NAMES
            )
        files = [name for name, is_folder in found if not is_folder]
        self._skipped += (name for name in files if not name.lower().endswith(SUFFIXES))
        images = [name for name in files if name.lower().endswith(SUFFIXES)]
        return [name for name, is_folder in found if is_folder], images
