"""Metrics of how close outputs are to a target: to labels that are values, or to a reference."""

import math
from collections.abc import Iterator

import numpy as np

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.intervals import t_quantile
from profiler_cli.core.record import Metric
from profiler_cli.core.record.quality import IDENTICAL_DB
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy import io_matching
from profiler_cli.measure.accuracy.metrics import base
from profiler_cli.measure.accuracy.output_kinds import real_tokens
from profiler_cli.measure.accuracy.outputs import cosine
from profiler_cli.measure.inputs.random import Array


class MeanError(base.Scorer):
    """The mean over all elements of the absolute error, raised to a power."""

    def __init__(self, context: base.MetricContext, name: str, power: int) -> None:
        super().__init__(context)
        self._name, self._power, self._sum, self._count = name, power, 0.0, 0

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        output = base.numbers(item.outputs[self.chosen]).astype(np.float64)
        label = io_matching.aligned(item.label, output.shape)
        if label is None:
            raise base.ItemError(
                f"has a label of shape {format_shape(item.label.shape)}, and the output is "
                f"{format_shape(output.shape)}. {self._name} needs equal shapes."
            )
        if (ignored := self.context.preprocessing.ignore) is not None:
            output, label = output[label != ignored], label[label != ignored]
        if not np.isfinite(label).all():
            raise base.ItemError("has NaN or infinity in its label. Remove it from the data.")
        self._sum += float((np.abs(output - label) ** self._power).sum())
        self._count += output.size
        if not self._sum < 1e300:
            raise base.NotANumberError

    def scores(self) -> list[base.Score]:
        """Return the mean."""
        mean = self._sum / self._count if self._count else None
        return [(Metric(self._name, "lower", "number"), mean)]


class Similarity(base.Scorer):
    """How often both models pick the same class, and the cosine and SNR of the worst output."""

    takes_one_output = False

    def __init__(self, context: base.MetricContext) -> None:
        super().__init__(context)
        sides = context.outputs, context.reference_outputs
        ours, theirs = (
            [p._replace(shape=p.shape and (None, *p.shape[1:])) for p in s] for s in sides
        )
        is_only = len(ours) == len(theirs) == 1
        order = [0] if is_only else io_matching.counterparts(ours, theirs)
        if order is None:
            shapes = (listing(format_shape(port.shape) for port in side) for side in sides)
            raise InputError("its outputs are {}, and the reference's {}.".format(*shapes))
        self._order = order
        self._signal, self._noise = np.zeros((2, len(order)))
        #: For each output, the count, the sum and the sum of squares of the items' cosines.
        self._cosines = np.zeros((len(order), 3))
        has_threshold = context.preprocessing.threshold is not None
        self._has_classes = has_threshold or context.holds_scores[order[self.chosen]]
        self._same = self._count = 0
        self._picked: set[int] = set()

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        for index, output in enumerate(map(base.numbers, item.outputs)):
            expected = self._expected(item.expected[self._order[index]], output)
            if (is_real := real_tokens(output, item.mask)) is not None:
                output, expected = output[is_real], expected[is_real]
            if (found := cosine(expected, output)) is not None:
                self._cosines[index] += 1, found, found**2
            differs = output != expected  # so that an infinity that both have is no error
            errors = output[differs].astype(np.float64) - expected[differs]
            self._signal[index] += np.square(expected[np.isfinite(expected)], dtype=float).sum()
            self._noise[index] += np.square(errors).sum()
            if not np.isfinite(self._noise[index]):
                raise base.NotANumberError
            if index == self.chosen and self._has_classes:
                self._count_picks(output, expected)

    def scores(self) -> list[base.Score]:
        """Return the agreement of class scores, the cosine of vectors, and the SNR."""
        agreement = base.proportion(
            "agreement", self._same, self._count, self.context.dataset.count
        )
        found = [agreement] if self._has_classes else []
        if (index := self._worst_cosine()) is not None:
            count, total, squares = self._cosines[index].tolist()
            mean, interval = total / count, None
            if count > 1:
                deviation = math.sqrt(max(0, squares - total * mean) / (count - 1))
                margin = t_quantile(0.975, count - 1) * deviation / math.sqrt(count)
                interval = max(-1.0, mean - margin), min(1.0, mean + margin)
            found.append((Metric("cosine", "higher", "fraction", interval), mean))
        return [*found, (Metric("snr_db", "higher", "db"), min(self._ratios_db()))]

    def output_index(self, metric: str) -> int | None:
        """Return the chosen output for `agreement`, and else the worst one."""
        ratios = self._ratios_db()
        worst = ratios.index(min(ratios)) if metric == "snr_db" else self._worst_cosine()
        return self.chosen if metric == "agreement" else worst

    def _worst_cosine(self) -> int | None:
        """An output that the user chose counts alone."""
        means = {n: total / count for n, (count, total, _) in enumerate(self._cosines) if count}
        if self.context.preprocessing.output is not None and self.chosen in means:
            return self.chosen
        return min(means, key=means.__getitem__, default=None)

    def warnings(self) -> Iterator[str]:
        """Warn if the agreement is trivial."""
        if len(self._picked) == 1 and self._count > 1:
            yield "The reference picks one class for every item, so agreement shows little."

    def _ratios_db(self) -> list[float]:
        ratios = []
        for signal, noise in zip(self._signal, self._noise, strict=True):
            if signal and noise:
                ratios.append(min(10 * math.log10(signal / noise), IDENTICAL_DB))
            else:
                ratios.append(-IDENTICAL_DB if noise else IDENTICAL_DB)
        return ratios

    def _expected(self, array: Array, output: Array) -> Array:
        expected = io_matching.aligned(array, output.shape)
        if expected is None:
            raise base.ItemError(
                f"gets an output of {format_shape(output.shape)}, and from the reference one of "
                f"{format_shape(array.shape)}. They cannot be compared."
            )
        # If moving the channels leaves the shape unchanged, only the values show the layout.
        moves = io_matching.layouts((1, *array.shape), (1, *output.shape)) if array.ndim > 2 else ()
        candidates = [io_matching.moved(array[None], move)[0] for move in moves]
        if len(candidates) > 1 and array.dtype.kind == "f":
            expected = min(candidates, key=lambda candidate: np.abs(candidate - output).sum())
        try:
            return base.numbers(expected)
        except base.NotANumberError:
            raise base.ItemError("gets NaN from the reference. Remove it from the data.") from None

    def _count_picks(self, output: Array, expected: Array) -> None:
        shape = io_matching.without_ones(output.shape)
        threshold = self.context.preprocessing.threshold
        pair = [side.reshape(shape) for side in (output, expected)]
        has_scores = not all(map(base.holds_classes, pair))
        if threshold is not None:
            pair = [side > threshold for side in pair]
        elif has_scores and shape and output.size:
            axis = -1 if self.context.channels_last or len(shape) < 3 else 0
            pair = [side.argmax(axis) for side in pair]
        elif has_scores:
            return
        self._same += int((pair[0] == pair[1]).sum())
        self._count += pair[0].size
        if len(self._picked) < 2:
            self._picked.update(np.unique(pair[1]).tolist())
