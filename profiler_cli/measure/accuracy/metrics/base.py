"""The interface of a metric: what it is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.record import Metric
from profiler_cli.core.units import is_whole
from profiler_cli.measure.accuracy.datasets.base import Dataset
from profiler_cli.measure.accuracy.images import ImageInput
from profiler_cli.measure.accuracy.io_matching import Port, find_port
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array

#: A metric's description, and its value.
Score = tuple[Metric, float | None]


class ItemError(Exception):
    """An item cannot be scored. The message follows the item's name."""


class NotANumberError(DeviceError):
    """A model's output is NaN, which is neither right nor wrong."""


class EvalItem(NamedTuple):
    """One item's outputs and label, dequantized and without the batch axis."""

    position: int
    outputs: Sequence[Array]
    label: Array
    #: The reference's outputs, in its own order.
    expected: Sequence[Array]
    #: For a row of tokens, which are padding: those with 0.
    mask: Array | None = None


@dataclass(frozen=True, slots=True)
class MetricContext:
    """What a scorer knows about the model and the data."""

    dataset: Dataset
    preprocessing: Preprocessing
    outputs: Sequence[Port]
    reference_outputs: Sequence[Port]
    #: Whether an image's channels come last in the model's format.
    channels_last: bool
    image_input: ImageInput | None
    #: For each of the reference's outputs, whether it may be class scores.
    holds_scores: Sequence[bool] = ()
    default_output: int = 0

    def find(self, name: str | None) -> int:
        """Return the index of the output that a name or a position selects, or the default."""
        if name is None:
            return self.default_output
        found = find_port(self.outputs, name)
        if found is None and is_whole(name) and int(name) < len(self.outputs):
            return int(name)
        if found is None:
            known = listing(port.names[0] for port in self.outputs)
            raise InputError(f'the model has no output "{name}". Use {known}, or a position.')
        return found


class Scorer(ABC):
    """Accumulates a family of metrics over the items of a dataset."""

    #: Whether the scorer uses only one of the model's outputs.
    takes_one_output = True

    def __init__(self, context: MetricContext) -> None:
        self.context, self.chosen = context, context.find(context.preprocessing.output)

    @abstractmethod
    def add(self, item: EvalItem) -> None:
        """Count an item, or raise ItemError."""

    @abstractmethod
    def scores(self) -> Sequence[Score]:
        """Return the metrics, once all items have been added."""

    def output_index(self, metric: str) -> int | None:
        """Return the output that a metric was measured on, or None for all outputs."""
        return self.chosen if self.takes_one_output else None

    def warnings(self) -> Iterator[str]:
        """Yield reasons to distrust the metrics."""
        return iter(())

    def close(self) -> None:  # noqa: B027
        """Release the scorer's resources."""


def numbers(output: Array) -> Array:
    """Return an output as real numbers, or raise an error if it has other values or NaN."""
    if output.dtype.kind in "OSUc":
        raise InputError("its output is not real numbers. Score it with a metric of your own.")
    if output.dtype.kind not in "biu" and np.isnan(output := output.astype(np.float64)).any():
        raise NotANumberError
    return output


def holds_classes(output: Array) -> bool:
    """Tell whether an output holds class indices. One row of bytes is quantized scores instead."""
    is_row = output.size > 1 and output.size == max(output.shape)
    return output.dtype.kind in "biu" and not (is_row and output.dtype.name in ("int8", "uint8"))


def proportion(name: str, hits: int, count: int, items: int) -> Score:
    """Return a fraction, with Wilson's 95% interval if each item is one independent trial."""
    if not count:
        return Metric(name, "higher", "fraction"), None
    found, z = hits / count, NormalDist().inv_cdf(0.975)
    centre = (hits + z * z / 2) / (count + z * z)
    margin = z * (hits * (1 - found) + z * z / 4) ** 0.5 / (count + z * z)
    interval = max(0.0, min(found, centre - margin)), min(1.0, max(found, centre + margin))
    return Metric(name, "higher", "fraction", interval if count <= items else None), found
