"""Reject a score for which the class folders were numbered in another order than in training."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from profiler_cli.core.errors import InputError
from profiler_cli.measure.accuracy.metrics.base import (
    EvalItem,
    MetricContext,
    Score,
    Scorer,
    holds_classes,
)

_MOST_LISTED = 30
_AS_TEXT = 'sorted as text ("10" before "2"), as torchvision and Keras sort them'
_BY_NUMBER = 'sorted by their numbers ("2" before "10")'


class ClassOrder(Scorer):
    """Counts the right answers in each order that the model may have been trained with."""

    takes_one_output = False

    def __init__(self, context: MetricContext, folders: Mapping[int, str]) -> None:
        """`folders` has the name of each label's folder."""
        super().__init__(context)
        self._folders, self._classes = folders, 0
        #: By label and predicted class.
        self._counts: Counter[tuple[int, int]] = Counter()

    def add(self, case: EvalItem) -> None:
        """Count an item."""
        output = case.outputs[self.chosen]
        if output.dtype.kind not in "biuf" or not output.size:
            return
        is_class = output.size == 1 and holds_classes(output)
        self._counts[int(case.label), int(output.item() if is_class else output.argmax())] += 1
        self._classes = output.size

    def scores(self) -> list[Score]:
        """Return no figure, or raise InputError if another order is clearly better."""
        offset = self.context.rules.label_offset
        own = {label: label + offset for label in self._folders}
        for wording, names in self._orders():
            places = {name: place + max(offset, 0) for place, name in enumerate(names)}
            other = {label: places.get(name, -1) for label, name in self._folders.items()}
            moved = {label for label in own if own[label] != other[label]}
            gained, lost = (sum(self._counts[n, order[n]] for n in moved) for order in (other, own))
            # Twice as many right answers, and two standard deviations more than chance gives.
            if gained > 2 * lost and (gained - lost) ** 2 >= 4 * (gained + lost):
                raise InputError(self._message(own, other, wording, names))
        return []

    def _orders(self) -> Iterator[tuple[str, list[str]]]:
        names = list(self._folders.values())
        yield _AS_TEXT, sorted(names)
        yield _BY_NUMBER, sorted(names, key=_with_numbers)
        if all(name.isdecimal() for name in names) and len(names) < self._classes:
            yield _AS_TEXT, sorted(map(str, range(self._classes)))  # some have no folder here

    def _message(
        self, own: Mapping[int, int], other: Mapping[int, int], wording: str, names: list[str]
    ) -> str:
        before, after = (
            sum(self._counts[pair] for pair in order.items()) / self._counts.total()
            for order in (own, other)
        )
        listed = ", ".join(names if len(names) <= _MOST_LISTED else [*names[:5], "..."])
        instead = ', in place of "label_offset"' if self.context.rules.label_offset < 0 else ""
        return (
            f"its classes seem to be in another order than the folders of "
            f"{self.context.dataset.name}: top1 is {before:.3f}, and {after:.3f} with the folders "
            f'{wording}. State the order in a --preprocess file{instead}: "classes: [{listed}]".'
        )


def _with_numbers(name: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]
