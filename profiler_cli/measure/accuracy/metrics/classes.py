"""Metrics of a class for each item, pixel or token, and a check of the order of the classes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Metric
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.io_matching import without_ones
from profiler_cli.measure.accuracy.metrics import base
from profiler_cli.measure.inputs.random import Array

_MAX_LISTED = 30
_AS_TEXT = 'sorted as text ("10" before "2"), as torchvision and Keras sort them'
_BY_NUMBER = 'sorted by their numbers ("2" before "10")'
_MAX_CLASSES = 1 << 20


class ClassOrder(base.Scorer):
    """Detects class folders that were numbered in another order than in training.

    It counts the right answers under each order that the model may have been trained with.
    """

    takes_one_output = False

    def __init__(self, context: base.MetricContext, folders: Mapping[int, str]) -> None:
        """`folders` has the name of each label's folder."""
        super().__init__(context)
        self._folders, self._classes = folders, 0
        #: By label and predicted class.
        self._counts: Counter[tuple[int, int]] = Counter()

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        output = item.outputs[self.chosen]
        if output.dtype.kind not in "biuf" or not output.size:
            return
        is_class = output.size == 1 and base.holds_classes(output)
        self._counts[int(item.label), int(output.item() if is_class else output.argmax())] += 1
        self._classes = output.size

    def scores(self) -> list[base.Score]:
        """Return no metric, but raise InputError if another order is clearly better."""
        offset = self.context.preprocessing.label_offset
        current = {label: label + offset for label in self._folders}
        for description, names in self._orders():
            indices = {name: index + max(offset, 0) for index, name in enumerate(names)}
            other = {label: indices.get(name, -1) for label, name in self._folders.items()}
            moved = {label for label in current if current[label] != other[label]}
            gained, lost = (sum(self._counts[n, way[n]] for n in moved) for way in (other, current))
            # Twice as many right answers, and two standard deviations more than chance gives.
            if gained > 2 * lost and (gained - lost) ** 2 >= 4 * (gained + lost):
                raise InputError(self._message(current, other, description, names))
        return []

    def _orders(self) -> Iterator[tuple[str, list[str]]]:
        names = list(self._folders.values())
        yield _AS_TEXT, sorted(names)
        yield _BY_NUMBER, sorted(names, key=_natural_key)
        if all(name.isdecimal() for name in names) and len(names) < self._classes:
            yield _AS_TEXT, sorted(map(str, range(self._classes)))  # some have no folder here

    def _message(
        self, used: Mapping[int, int], other: Mapping[int, int], description: str, names: list[str]
    ) -> str:
        before, after = (
            sum(self._counts[pair] for pair in order.items()) / self._counts.total()
            for order in (used, other)
        )
        listed = ", ".join(names if len(names) <= _MAX_LISTED else [*names[:5], "..."])
        offset = self.context.preprocessing.label_offset
        instead = ', in place of "label_offset"' if offset < 0 else ""
        return (
            "its classes seem to be in another order than the folders of "
            f"{self.context.dataset.name}: top1 is {before:.3f}, and {after:.3f} with the folders "
            f'{description}. State the order in a --preprocess file{instead}: "classes: '
            f'[{listed}]".'
        )


def _natural_key(name: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


class _Predictions(NamedTuple):
    """For each position that is not ignored: its label, and a row of scores or a class."""

    labels: Array
    given: Array

    @property
    def predicted(self) -> Array:
        return self.given if self.given.ndim == 1 else self.given.argmax(-1)


class TopK(base.Scorer):
    """The fraction of labels among the k highest scores. Of equal scores, the first class wins."""

    def __init__(self, context: base.MetricContext, k: int) -> None:
        super().__init__(context)
        self._k, self._hits, self._count, self._classes = k, 0, 0, 0
        self._labelled: set[int] = set()

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        labels, given = _predictions(item.outputs[self.chosen], item.label, self.context)
        if given.ndim == 1 and self._k > 1:
            raise InputError(f"the model outputs a class, but top{self._k} needs a score for each.")
        if given.ndim == 1:
            self._hits += int((given == labels).sum())
            self._labelled.update(np.unique(labels).tolist())
        else:
            self._classes, right = given.shape[1], np.take_along_axis(given, labels[:, None], 1)
            is_earlier = np.arange(self._classes) < labels[:, None]
            ahead = (given > right) | ((given == right) & is_earlier)
            self._hits += int((ahead.sum(1) < self._k).sum())
        self._count += len(labels)

    def scores(self) -> list[base.Score]:
        """Return the top-k accuracy."""
        items = self.context.dataset.count
        return [base.proportion(f"top{self._k}", self._hits, self._count, items)]

    def warnings(self) -> Iterator[str]:
        """Warn if the metric cannot miss, or if it is no better than chance."""
        classes = self._classes or len(self._labelled)
        if 0 < self._classes <= self._k:
            yield f"With {self._classes} classes, top{self._k} is always 1."
        elif classes > 1 and self._count >= 20 and self._k == 1:
            chance = self._count / classes
            if self._hits <= chance + 2 * (chance * (1 - 1 / classes)) ** 0.5:
                yield ("top1 is no better than chance. Check the input scaling and class order.")


class MeanIou(base.Scorer):
    """Intersection over union across the whole dataset, averaged over the classes that appear."""

    def __init__(self, context: base.MetricContext) -> None:
        super().__init__(context)
        #: By class: labelled, predicted, and both.
        self._counts = np.zeros((3, 0), np.int64)

    def add(self, item: base.EvalItem) -> None:
        """Count an item."""
        predictions = _predictions(item.outputs[self.chosen], item.label, self.context)
        labels, predicted = predictions.labels, predictions.predicted
        if min(predicted.min(initial=0), _MAX_CLASSES - predicted.max(initial=0)) < 0:
            raise base.ItemError("gets an invalid class. Check which output is scored.")
        size = max(self._counts.shape[1], labels.max(initial=0) + 1, predicted.max(initial=0) + 1)
        sides = (labels, predicted, labels[labels == predicted])
        found = np.stack([np.bincount(side, minlength=size) for side in sides])
        found[:, : self._counts.shape[1]] += self._counts
        self._counts = found

    def scores(self) -> list[base.Score]:
        """Return the mean."""
        labelled, predicted, both = self._counts
        union = labelled + predicted - both
        if (ignored := self.context.preprocessing.ignore) is not None:
            union[np.arange(len(union)) == ignored + self.context.preprocessing.label_offset] = 0
        mean = float((both[union > 0] / union[union > 0]).mean()) if union.any() else None
        return [(Metric("miou", "higher", "fraction"), mean)]


def _predictions(output: Array, label: Array, context: base.MetricContext) -> _Predictions:
    """Line up an output with its label: as thresholded scores, as classes, or as rows of scores."""
    settings, output = context.preprocessing, base.numbers(output)
    shape, wanted = without_ones(output.shape), without_ones(label.shape)
    if settings.threshold is not None and shape == wanted:
        is_positive = output.ravel() > settings.threshold
        return _check_labels(label, is_positive.astype(np.int64), 2, context)
    if output.dtype.kind == "f" and np.isposinf(output).any():  # minus infinity masks a class
        raise base.NotANumberError
    is_row = shape == wanted and len(shape) == 1
    has_classes = base.holds_classes(output) and not (is_row and label.dtype.kind == "f")
    if has_classes and shape == wanted:
        return _check_labels(label, output.ravel().astype(np.int64), None, context)
    if is_row and sorted(label.flat)[-2:] == [0, 1] and label.min() == 0:
        label, wanted = np.asarray(label.argmax()), ()  # one-hot
    elif is_row:
        raise base.ItemError("has a label that is not one-hot. Save each label as one class.")
    axes = [axis for axis in (0, -1) if shape and (shape[:-1] if axis else shape[1:]) == wanted]
    if not axes:
        advice = 'For one score, add "threshold" to a --preprocess file. '
        advice = advice if shape == wanted else ""
        raise base.ItemError(
            f"has a label of shape {format_shape(label.shape)}, and the output is "
            f"{format_shape(output.shape)}. {advice}A label is a class, and the output has a score "
            "for each class."
        )
    axis = axes[-1] if context.channels_last or len(shape) < 3 else axes[0]
    scores = np.moveaxis(output.reshape(shape), axis, -1).reshape(-1, shape[axis])
    return _check_labels(label, scores, shape[axis], context)


def _check_labels(
    label: Array, given: Array, classes: int | None, context: base.MetricContext
) -> _Predictions:
    """Check the labels against the model's classes, apply the offset and drop ignored ones."""
    settings, dataset, label = context.preprocessing, context.dataset, label.ravel()
    listed = dataset.class_count or len(settings.classes)
    if classes and listed and listed + settings.label_offset != classes:
        source = f"{dataset.name} has {listed:,} folders"
        source = source if dataset.class_count else f'"classes" has {listed:,} names'
        advice = 'If its first is the background, add "label_offset: 1"'
        if listed + settings.label_offset + 1 != classes:
            advice = 'List them all in its order, under "classes"'
        advice += " in --preprocess."
        if dataset.class_count and context.reference_outputs:
            advice += " If the folders are not classes, add --metric agreement."
        raise InputError(f"the model has {classes:,} classes, but {source}. {advice}")
    with np.errstate(invalid="ignore"):
        whole = label.astype(np.int64)
    if (whole != label).any():
        raise base.ItemError(f"has the label {label[whole != label][0]:g}, which is not a class.")
    kept = slice(None) if settings.ignore is None else whole != settings.ignore
    whole = whole[kept] + settings.label_offset
    if (is_outside := (whole < 0) | (whole >= (classes or _MAX_CLASSES))).any():
        known = f"has the classes 0 to {classes - 1:,}" if classes else "counts from 0"
        shifted = whole[is_outside][0]
        note = f" ({shifted} with the offset)" if settings.label_offset else ""
        raise base.ItemError(
            f"has the label {shifted - settings.label_offset}{note}, but the model {known}. "
            'Correct the label, or set "ignore" or "label_offset" in a --preprocess file.'
        )
    return _Predictions(whole, given[kept])
