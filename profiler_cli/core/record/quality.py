"""The section of the record that says how a model's quality was found."""

from dataclasses import dataclass
from typing import Literal

#: The `snr_db` of outputs that do not differ, since JSON has no infinity.
IDENTICAL_DB = 300.0


@dataclass(frozen=True, slots=True)
class Metric:
    """How to read one score in `quality`."""

    name: str
    """The score's key in `quality`."""
    better: Literal["higher", "lower"]
    """Which way is better."""
    unit: Literal["fraction", "db", "number"]
    """A `fraction` runs from 0 to 1."""
    ci95: tuple[float, float] | None = None
    """Where the score may lie on more such data, at 95%: Wilson's interval for a fraction of items,
    and Student's for `cosine`."""
    output: str | None = None
    """With several outputs, the one that was scored. For `snr_db` and `cosine`, the worst."""


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The data that a model was scored on."""

    data: str | None
    """The data, as it was named. Null when the inputs were generated, or given as arrays."""
    items: int
    """The number of items that were scored."""
    available_items: int
    """The number of items in the data."""
    metrics: tuple[Metric, ...]
    """One for each score in `quality`, in the same order."""
    reference: str | None = None
    """The model whose outputs stood in for labels."""
    preprocessing: str | None = None
    """The settings that were applied, as JSON."""
    fingerprint: str | None = None
    """A hash of the data's file, or of its images and labels. For generated inputs, `seed N`."""
    rule: str | None = None
    """For a text, which tokens were scored and in what windows. `items` counts those tokens."""
    emulated: bool | None = None
    """Whether an emulator or a stand-in computed the outputs, and not the device itself."""

    @property
    def is_generated(self) -> bool:
        """Whether the inputs were seeded noise, on which no score is a measure of quality."""
        return (self.fingerprint or "").startswith("seed")
