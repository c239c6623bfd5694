"""The section of the record that says how a model's quality was found."""

from dataclasses import dataclass
from typing import Literal

#: The `snr_db` of outputs that do not differ, since JSON has no infinity.
IDENTICAL_DB = 300.0


@dataclass(frozen=True, slots=True)
class Metric:
    """How to read one figure of `quality`."""

    name: str
    """Its key there."""
    better: Literal["higher", "lower"]
    """Which way is better."""
    unit: Literal["fraction", "db", "number"]
    """A `fraction` runs from 0 to 1."""
    ci95: tuple[float, float] | None = None
    """For a share of items, Wilson's interval: where it may lie on more data of the same kind."""
    output: str | None = None
    """Of several outputs, the one that it was measured on. For `snr_db`, that is the worst."""


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The data that a model was scored on."""

    data: str | None
    """The data, as it was named. Null when the inputs were generated, or given as arrays."""
    items: int
    """The items that were scored."""
    available_items: int
    """The items that the data has."""
    metrics: tuple[Metric, ...]
    """One for each figure of `quality`, in its order."""
    reference: str | None = None
    """The model whose outputs stood in for labels."""
    preprocessing: str | None = None
    """The settings that were applied, as JSON."""
    fingerprint: str | None = None
    """A hash of the data's file, or of its images and labels. For generated inputs, `seed N`."""

    @property
    def is_generated(self) -> bool:
        """Whether the inputs were seeded noise, on which no score is a measure of quality."""
        return (self.fingerprint or "").startswith("seed")
