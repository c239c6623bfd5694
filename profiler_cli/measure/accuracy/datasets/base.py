"""The interface of a dataset, how `--limit` samples one, and the dataset of generated inputs."""

import copy
import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.accuracy.images import ImageFile
from profiler_cli.measure.accuracy.io_matching import scaled_ports
from profiler_cli.measure.accuracy.outputs import generated_inputs
from profiler_cli.measure.inputs.random import Array

LabelKind = Literal["classes", "values", "boxes"]
#: The name of a model's only input, whatever the model calls it.
SOLE_INPUT = "x"
_DEFAULT_COUNT = 32


def spread(count: int, limit: int | None, classes: Iterable[Hashable] | None = None) -> list[int]:
    """Return the sorted positions of a repeatable sample of at most `limit` items.

    Given each item's class, the sample is stratified: each class is in proportion, to within one
    item.
    """
    if limit is None or limit >= count:
        return list(range(count))
    # Only random() is guaranteed to give the same numbers in every version of Python.
    draw = random.Random(0).random
    groups: dict[Hashable, list[int]] = {}
    for position, name in enumerate(classes or ()):
        groups.setdefault(name, []).append(position)
    chosen, seen = list[int](), 0
    for members in sorted(groups.values() or [range(count)], key=lambda _: draw()):
        seen += len(members)
        quota = seen * limit // count - len(chosen)
        edges = (n * len(members) // (quota or 1) for n in range(quota + 1))
        # A fixed step would hit the same class each time in a dataset whose classes alternate.
        chosen += (members[start + int(draw() * (end - start))] for start, end in pairwise(edges))
    return sorted(chosen)


class Dataset(ABC):
    """A sequence of items, each with a value for every input, and perhaps a label."""

    #: The path as the user gave it, or None for data in memory.
    name: str | None = None
    #: The number of items that are scored, and the number in the whole dataset.
    count: int
    available: int
    fingerprint: str | None = None
    #: One item's shape, by the name of each array that may be an input. Image files have None.
    shapes: Mapping[str, tuple[int, ...] | None] = {SOLE_INPUT: None}
    label_kind: LabelKind | None = None
    #: The name in `shapes` that holds the labels.
    label_name: str | None = None
    #: The number of classes that the model must have, if the labels were guessed from folder names.
    class_count: int | None = None
    warnings: Sequence[str] = ()

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The known shapes without the labels'. That of a sole input comes first."""
        shapes = {n: s for n, s in self.shapes.items() if s is not None and n != self.label_name}
        return dict(sorted(shapes.items(), key=lambda pair: pair[0] != SOLE_INPUT))

    @abstractmethod
    def values(self, name: str) -> Iterator[Array | ImageFile]:
        """Yield each item's value for one of the names in `shapes`."""

    def labels(self) -> Iterator[Array]:
        """Yield each item's label, if `label_kind` is classes or values."""
        return iter(())

    def part(self, positions: Sequence[int]) -> "Dataset":
        """Return some of the items, in order, as a whole dataset of their own."""
        part = copy.copy(self)
        part.count = part.available = len(positions)
        part.fingerprint = self.fingerprint and digest([self.fingerprint, list(positions)])
        part._keep(positions)
        return part

    def _keep(self, positions: Sequence[int]) -> None:
        raise NotImplementedError

    def hash_images(self, *facts: object) -> str:
        """Return the fingerprint of a dataset whose items are image files."""
        hasher = hashlib.sha256(repr(facts).encode())
        for image_file in self.values(SOLE_INPUT):
            assert isinstance(image_file, ImageFile)
            note_inputs([image_file.path])
            hasher.update(image_file.path.read_bytes())
        return hasher.hexdigest()

    def item_name(self, position: int) -> str:
        """Name an item, for a message."""
        return f"item {position:,} of {self.name or 'the data'}"


class RandomDataset(Dataset):
    """Seeded inputs. They are generated for the reference, so that all models get the same ones."""

    warnings = ("The inputs are generated noise, and real ones may agree differently. Add --data.",)

    def __init__(self, reference: Model, seed: int, limit: int | None) -> None:
        self._model, self._seed = reference, seed
        self.count = self.available = limit or _DEFAULT_COUNT
        self.fingerprint = f"seed {seed}"
        self._ports = {port.names[0]: port for port in scaled_ports(reference)[0]}
        self.shapes = {name: next(self.values(name)).shape for name in self._ports}

    def values(self, name: str) -> Iterator[Array]:
        """Yield dequantized values, without the batch axis."""
        position = list(self._ports).index(name)
        axis = self._model.resolution.batch_axes[position]
        for number in range(self.count):
            stored = generated_inputs(self._model, {}, self._seed + number)[position]
            yield self._ports[name].real(stored if axis is None else stored.take([0], axis))

    def item_name(self, position: int) -> str:
        """Name an item by its number."""
        return f"generated item {position:,}"
