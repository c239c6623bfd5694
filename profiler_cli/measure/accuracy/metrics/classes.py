"""Metrics of a class for each item, or for each of its pixels or tokens."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Metric
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.io_matching import without_ones
from profiler_cli.measure.accuracy.metrics.base import (
    EvalItem,
    ItemError,
    MetricContext,
    NotANumberError,
    Score,
    Scorer,
    holds_classes,
    numbers,
    proportion,
)
from profiler_cli.measure.inputs.random import Array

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

    def add(self, item: EvalItem) -> None:
        """Count an item."""
        output = item.outputs[self.chosen]
        if output.dtype.kind not in "biuf" or not output.size:
            return
        is_class = output.size == 1 and holds_classes(output)
        self._counts[int(item.label), int(output.item() if is_class else output.argmax())] += 1
        self._classes = output.size

    def scores(self) -> list[Score]:
        """Return no figure, or raise InputError if another order is clearly better."""
        offset = self.context.preprocessing.label_offset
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
        instead = (
            ', in place of "label_offset"' if self.context.preprocessing.label_offset < 0 else ""
        )
        return (
            f"its classes seem to be in another order than the folders of "
            f"{self.context.dataset.name}: top1 is {before:.3f}, and {after:.3f} with the folders "
            f'{wording}. State the order in a --preprocess file{instead}: "classes: [{listed}]".'
        )


def _with_numbers(name: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


_MOST_CLASSES = 1 << 20


class _Answers(NamedTuple):
    """For each place that is not ignored: the right class, and a row of scores or a class."""

    labels: Array
    given: Array

    @property
    def predicted(self) -> Array:
        return self.given if self.given.ndim == 1 else self.given.argmax(-1)


class TopK(Scorer):
    """The share of labels among the k highest scores. Of equal scores, the first class wins."""

    def __init__(self, context: MetricContext, k: int) -> None:
        super().__init__(context)
        self._k, self._hits, self._count, self._classes = k, 0, 0, 0
        self._labelled: set[int] = set()

    def add(self, item: EvalItem) -> None:
        """Count an item."""
        labels, given = _answers(item.outputs[self.chosen], item.label, self.context)
        if given.ndim == 1 and self._k > 1:
            raise InputError(f"it gives a class, and top{self._k} needs a score for each.")
        if given.ndim == 1:
            self._hits += int((given == labels).sum())
            self._labelled.update(np.unique(labels).tolist())
        else:
            self._classes, own = given.shape[1], np.take_along_axis(given, labels[:, None], 1)
            ahead = (given > own) | ((given == own) & (np.arange(self._classes) < labels[:, None]))
            self._hits += int((ahead.sum(1) < self._k).sum())
        self._count += len(labels)

    def scores(self) -> list[Score]:
        """Return the share."""
        return [proportion(f"top{self._k}", self._hits, self._count, self.context.dataset.count)]

    def warnings(self) -> Iterator[str]:
        """Say when it cannot miss, and when it does no better than a guess."""
        classes = self._classes or len(self._labelled)
        if 0 < self._classes <= self._k:
            yield f"With {self._classes} classes, top{self._k} is always 1."
        elif classes > 1 and self._count >= 20 and self._k == 1:
            chance = self._count / classes
            if self._hits <= chance + 2 * (chance * (1 - 1 / classes)) ** 0.5:
                yield (
                    "top1 is no better than chance. Check the scaling of the inputs, and the order "
                    "of the classes."
                )


class MeanIou(Scorer):
    """Intersection over union in the whole set, averaged over the classes that appear."""

    def __init__(self, context: MetricContext) -> None:
        super().__init__(context)
        #: By class: labelled, predicted, and both.
        self._counts = np.zeros((3, 0), np.int64)

    def add(self, item: EvalItem) -> None:
        """Count an item."""
        answers = _answers(item.outputs[self.chosen], item.label, self.context)
        labels, predicted = answers.labels, answers.predicted
        if min(predicted.min(initial=0), _MOST_CLASSES - predicted.max(initial=0)) < 0:
            raise ItemError("is given a class that cannot be one. Check which output is scored.")
        size = max(self._counts.shape[1], labels.max(initial=0) + 1, predicted.max(initial=0) + 1)
        sides = (labels, predicted, labels[labels == predicted])
        found = np.stack([np.bincount(side, minlength=size) for side in sides])
        found[:, : self._counts.shape[1]] += self._counts
        self._counts = found

    def scores(self) -> list[Score]:
        """Return the mean."""
        labelled, predicted, both = self._counts
        union = labelled + predicted - both
        if (ignored := self.context.preprocessing.ignore) is not None:
            union[np.arange(len(union)) == ignored + self.context.preprocessing.label_offset] = 0
        mean = float((both[union > 0] / union[union > 0]).mean()) if union.any() else None
        return [(Metric("miou", "higher", "fraction"), mean)]


def _answers(output: Array, label: Array, context: MetricContext) -> _Answers:
    preprocessing, output = context.preprocessing, numbers(output)
    own, wanted = without_ones(output.shape), without_ones(label.shape)
    if preprocessing.threshold is not None and own == wanted:
        return _checked(
            label, (output.ravel() > preprocessing.threshold).astype(np.int64), 2, context
        )
    if output.dtype.kind == "f" and np.isposinf(output).any():  # minus infinity masks a class
        raise NotANumberError
    is_row = own == wanted and len(own) == 1
    has_classes = holds_classes(output) and not (is_row and label.dtype.kind == "f")
    if has_classes and own == wanted:
        return _checked(label, output.ravel().astype(np.int64), None, context)
    if is_row and sorted(label.flat)[-2:] == [0, 1] and label.min() == 0:
        label, wanted = np.asarray(label.argmax()), ()  # one-hot
    elif is_row:
        raise ItemError("has a label that is not one-hot. Save each label as one class.")
    axes = [axis for axis in (0, -1) if own and (own[:-1] if axis else own[1:]) == wanted]
    if not axes:
        advice = 'For one score, add "threshold" to a --preprocess file. ' * (own == wanted)
        raise ItemError(
            f"has a label of shape {format_shape(label.shape)}, and the output is "
            f"{format_shape(output.shape)}. {advice}A label is a class, and the output has a score "
            "for each class."
        )
    axis = axes[-1] if context.channels_last or len(own) < 3 else axes[0]
    scores = np.moveaxis(output.reshape(own), axis, -1).reshape(-1, own[axis])
    return _checked(label, scores, own[axis], context)


def _checked(label: Array, given: Array, classes: int | None, context: MetricContext) -> _Answers:
    preprocessing, dataset, label = context.preprocessing, context.dataset, label.ravel()
    listed = dataset.class_count or len(preprocessing.classes)
    if classes and listed and listed + preprocessing.label_offset != classes:
        source = f"{dataset.name} has {listed:,} folders"
        source = source if dataset.class_count else f'"classes" has {listed:,} names'
        advice = 'If its first is the background, add "label_offset: 1"'
        if listed + preprocessing.label_offset + 1 != classes:
            advice = 'List them all in its order, under "classes"'
        advice += " in --preprocess."
        if dataset.class_count and context.reference_outputs:
            advice += " If the folders are no classes, add --metric agreement."
        raise InputError(f"it has {classes:,} classes, and {source}. {advice}")
    with np.errstate(invalid="ignore"):
        whole = label.astype(np.int64)
    if (whole != label).any():
        raise ItemError(f"has the label {label[whole != label][0]:g}, which is no class.")
    kept = slice(None) if preprocessing.ignore is None else whole != preprocessing.ignore
    whole = whole[kept] + preprocessing.label_offset
    if (is_outside := (whole < 0) | (whole >= (classes or _MOST_CLASSES))).any():
        known = f"has the classes 0 to {classes - 1:,}" if classes else "counts from 0"
        shifted = whole[is_outside][0]
        note = f" ({shifted} with the offset)" if preprocessing.label_offset else ""
        raise ItemError(
            f"has the label {shifted - preprocessing.label_offset}{note}, but the model {known}. "
            'Correct the label, or set "ignore" or "label_offset" in a --preprocess file.'
        )
    return _Answers(whole, given[kept])
