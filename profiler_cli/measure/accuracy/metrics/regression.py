"""Regression metrics: the error of outputs against labels that are values."""

import numpy as np

from profiler_cli.core.record import Metric
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.io_matching import aligned
from profiler_cli.measure.accuracy.metrics import base


class MeanError(base.Scorer):
    """The mean over all elements of the absolute error, raised to a power."""

    def __init__(self, context: base.MetricContext, name: str, power: int) -> None:
        super().__init__(context)
        self._name, self._power, self._sum, self._count = name, power, 0.0, 0

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        output = base.numbers(item.outputs[self.chosen]).astype(np.float64)
        label = aligned(item.label, output.shape)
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
