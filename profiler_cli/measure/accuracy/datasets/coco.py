"""Datasets of images with COCO's annotations for object detection."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.text import as_text, decode_text
from profiler_cli.measure.accuracy.datasets.base import Dataset, spread
from profiler_cli.measure.accuracy.images import ImageFile
from profiler_cli.measure.accuracy.preprocessing import Preprocessing


class CocoImage(msgspec.Struct):
    """An entry of `images`."""

    id: int | str
    file_name: str
    width: Annotated[int, msgspec.Meta(gt=0)]
    height: Annotated[int, msgspec.Meta(gt=0)]


class CocoAnnotation(msgspec.Struct):
    """An object. Its box is left, top, width and height."""

    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int
    name: str = ""


class _File(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation]
    categories: list[_Category]


class CocoDataset(Dataset):
    """The images that a COCO file lists. Its boxes are held in memory, without the masks."""

    label_kind = "boxes"

    def __init__(self, path: Path, preprocessing: Preprocessing, limit: int | None) -> None:
        self.name = as_text(str(path))
        file = self._read(path)
        #: The names by id, in the order of the ids.
        self.categories = dict(sorted((entry.id, entry.name) for entry in file.categories))
        self._check(file)
        self.available = len(file.images)
        self.images, self.annotations = file.images, file.annotations
        self._keep(spread(self.available, limit))
        self.count = len(self.images)
        self._folder = preprocessing.images or self._find_folder(path)
        for image in self.images:
            if not self._path(image).is_file():
                raise InputError(
                    f"{self.name} lists {as_text(str(self._path(image)))}, which does not "
                    'exist. Name the images\' folder under "images" in a --preprocess file.'
                )
        self.fingerprint = self.hash_images(sha256_of(path))

    def _keep(self, positions: Sequence[int]) -> None:
        self.images = [self.images[n] for n in positions]
        scored = {image.id for image in self.images}
        self.annotations = [entry for entry in self.annotations if entry.image_id in scored]

    def values(self, name: str) -> Iterator[ImageFile]:
        """Yield the image files."""
        return (ImageFile(self._path(entry), (entry.width, entry.height)) for entry in self.images)

    def item_name(self, position: int) -> str:
        """Name an item by its file."""
        return as_text(str(self._path(self.images[position])))

    def _path(self, image: CocoImage, folder: Path | None = None) -> Path:
        return (folder or self._folder) / image.file_name.replace("\\", "/")

    def _read(self, path: Path) -> _File:
        note_inputs([path])
        data = path.read_bytes()
        try:
            return msgspec.json.decode(decode_text(data), type=_File, strict=False)
        except msgspec.DecodeError as error:
            raise InputError(f"{self.name} is not a file of COCO annotations: {error}.") from error

    def _check(self, file: _File) -> None:
        ids = Counter(image.id for image in file.images)
        if not ids:
            raise InputError(f"{self.name} lists no images.")
        commonest, count = ids.most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.name} has several images with the id {commonest}.")
        for position, entry in enumerate(file.annotations):
            start = f"Annotation {position:,} of {self.name} has"
            if entry.image_id not in ids:
                raise InputError(f"{start} the image {entry.image_id}, which is not listed.")
            if entry.category_id not in self.categories:
                raise InputError(f"{start} the category {entry.category_id}, which is not listed.")
            if min(entry.bbox[2:]) < 0:
                raise InputError(f"{start} a negative width or height.")

    def _find_folder(self, path: Path) -> Path:
        """Find the images. COCO keeps those of annotations/instances_val2017.json in val2017."""
        split, parents = path.stem.rpartition("_")[2], (path.parent, path.parent / "..")
        names = ("", "images", split, f"images/{split}", "data")
        folders = (parent / name for parent in parents for name in names)
        return next((f for f in folders if self._path(self.images[0], f).is_file()), path.parent)
