"""Images with COCO's annotations for detection."""

from collections import Counter
from collections.abc import Iterator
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
    """The annotations are held in memory, without their outlines."""

    label_kind = "boxes"

    def __init__(self, path: Path, preprocessing: Preprocessing, limit: int | None) -> None:
        self.name = as_text(str(path))
        file = self._read(path)
        #: The names by id, in the order of the ids.
        self.categories = dict(sorted((each.id, each.name) for each in file.categories))
        self._check(file)
        self.available = len(file.images)
        self.images = [file.images[n] for n in spread(self.available, limit)]
        self.count, scored = len(self.images), {image.id for image in self.images}
        self.annotations = [each for each in file.annotations if each.image_id in scored]
        self._folder = preprocessing.images or self._find_folder(path)
        for image in self.images:
            if not self._path_of(image).is_file():
                raise InputError(
                    f"{self.name} lists {as_text(str(self._path_of(image)))}, which is not there. "
                    'Name the images\' folder under "images" in a --preprocess file.'
                )
        self.fingerprint = self.hash_images(sha256_of(path))

    def values(self, name: str) -> Iterator[ImageFile]:
        """Yield the files."""
        return (ImageFile(self._path_of(each), (each.width, each.height)) for each in self.images)

    def item_name(self, position: int) -> str:
        """Name its file."""
        return as_text(str(self._path_of(self.images[position])))

    def _path_of(self, image: CocoImage, folder: Path | None = None) -> Path:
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
        if (most := ids.most_common(1)[0])[1] > 1:
            raise InputError(f"{self.name} has several images with the id {most[0]}.")
        for position, each in enumerate(file.annotations):
            faults = {
                f"the image {each.image_id}, which is not listed": each.image_id not in ids,
                f"the category {each.category_id}, which is not listed": each.category_id
                not in self.categories,
                "a negative width or height": min(each.bbox[2:]) < 0,
            }
            if fault := next((text for text, is_there in faults.items() if is_there), None):
                raise InputError(f"Annotation {position:,} of {self.name} has {fault}.")

    def _find_folder(self, path: Path) -> Path:
        """COCO keeps the images of annotations/instances_val2017.json in val2017."""
        split, parents = path.stem.rpartition("_")[2], (path.parent, path.parent / "..")
        names = ("", "images", split, f"images/{split}", "data")
        folders = (parent / name for parent in parents for name in names)
        return next((f for f in folders if self._path_of(self.images[0], f).is_file()), path.parent)
