"""What every kind of data provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from profiler_cli.evaluation.pictures import Picture
from profiler_cli.file_guard import note_inputs
from profiler_cli.measure.generated import Array

LabelKind = Literal["classes", "values", "boxes"]
#: The name of a model's only input, whatever the model calls it.
ONLY = "x"


class Dataset(ABC):
    """Items, each with a value for every input, and perhaps a label."""

    #: As the user named it, unless it is in memory.
    name: str | None = None
    #: The items that are scored, and those that there are.
    count: int
    available: int
    fingerprint: str | None = None
    #: One item's shape, by the name of what may be an input. A picture has none.
    shapes: Mapping[str, tuple[int, ...] | None] = {ONLY: None}
    label_kind: LabelKind | None = None
    #: The name in `shapes` that holds the labels.
    label_name: str | None = None
    #: How many classes the model must have, where the labels are no more than a guess at its own.
    class_count: int | None = None
    warnings: Sequence[str] = ()

    @abstractmethod
    def values(self, name: str) -> Iterator[Array | Picture]:
        """Yield one of `shapes` for each item."""

    def labels(self) -> Iterator[Array]:
        """Yield each item's label, if `label_kind` is classes or values."""
        return iter(())

    def hash_pictures(self, *facts: object) -> str:
        """Return the fingerprint of data whose items are files."""
        found = hashlib.sha256(repr(facts).encode())
        for picture in self.values(ONLY):
            assert isinstance(picture, Picture)
            note_inputs([picture.path])
            found.update(picture.path.read_bytes())
        return found.hexdigest()

    def item_name(self, position: int) -> str:
        """Say which item this is."""
        return f"item {position:,} of {self.name or 'the data'}"
