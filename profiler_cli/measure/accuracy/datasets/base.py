"""What every kind of data provides."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from profiler_cli.core.file_guard import note_inputs
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.accuracy.images import ImageFile
from profiler_cli.measure.accuracy.io_matching import scaled_ports
from profiler_cli.measure.accuracy.outputs import generated_inputs
from profiler_cli.measure.inputs.random import Array


def spread(count: int, most: int | None, classes: Iterable[Hashable] | None = None) -> list[int]:
    """Return the positions of at most `most` items, in order.

    With each item's class, every class gets its share of them, to within one item.
    """
    if most is None or most >= count:
        return list(range(count))
    # Of its methods, only random() is promised to give the same numbers in every Python.
    draw = random.Random(0).random
    groups: dict[Hashable, list[int]] = {}
    for position, name in enumerate(classes or ()):
        groups.setdefault(name, []).append(position)
    chosen, seen = list[int](), 0
    for members in sorted(groups.values() or [range(count)], key=lambda _: draw()):
        seen += len(members)
        fraction = seen * most // count - len(chosen)
        edges = (n * len(members) // (fraction or 1) for n in range(fraction + 1))
        # A fixed step would meet the same class each time in a set whose classes take turns.
        chosen += (members[start + int(draw() * (end - start))] for start, end in pairwise(edges))
    return sorted(chosen)


LabelKind = Literal["classes", "values", "boxes"]
#: The name of a model's only input, whatever the model calls it.
SOLE_INPUT = "x"


class Dataset(ABC):
    """Items, each with a value for every input, and perhaps a label."""

    #: As the user named it, unless it is in memory.
    name: str | None = None
    #: The items that are scored, and those that there are.
    count: int
    available: int
    fingerprint: str | None = None
    #: One item's shape, by the name of what may be an input. A picture has none.
    shapes: Mapping[str, tuple[int, ...] | None] = {SOLE_INPUT: None}
    label_kind: LabelKind | None = None
    #: The name in `shapes` that holds the labels.
    label_name: str | None = None
    #: How many classes the model must have, where the labels are no more than a guess at its own.
    class_count: int | None = None
    warnings: Sequence[str] = ()

    @abstractmethod
    def values(self, name: str) -> Iterator[Array | ImageFile]:
        """Yield one of `shapes` for each item."""

    def labels(self) -> Iterator[Array]:
        """Yield each item's label, if `label_kind` is classes or values."""
        return iter(())

    def hash_images(self, *facts: object) -> str:
        """Return the fingerprint of data whose items are files."""
        found = hashlib.sha256(repr(facts).encode())
        for image_file in self.values(SOLE_INPUT):
            assert isinstance(image_file, ImageFile)
            note_inputs([image_file.path])
            found.update(image_file.path.read_bytes())
        return found.hexdigest()

    def item_name(self, position: int) -> str:
        """Say which item this is."""
        return f"item {position:,} of {self.name or 'the data'}"


_USUAL_COUNT = 32


class RandomDataset(Dataset):
    """They are made for the reference, so that every model gets the same."""

    warnings = ("The inputs are generated noise. Real ones may agree more or less: add --data.",)

    def __init__(self, reference: Model, seed: int, limit: int | None) -> None:
        self._model, self._seed = reference, seed
        self.count = self.available = limit or _USUAL_COUNT
        self.fingerprint = f"seed {seed}"
        self._ports = {port.names[0]: port for port in scaled_ports(reference)[0]}
        self.shapes = {name: next(self.values(name)).shape for name in self._ports}

    def values(self, name: str) -> Iterator[Array]:
        """Yield real values, without the batch axis."""
        position = list(self._ports).index(name)
        axis = self._model.resolution.batch_axes[position]
        for number in range(self.count):
            stored = generated_inputs(self._model, {}, self._seed + number)[position]
            yield self._ports[name].real(stored if axis is None else stored.take([0], axis))

    def item_name(self, position: int) -> str:
        """Give its number."""
        return f"generated item {position:,}"
