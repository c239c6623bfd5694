"""COCO's average precision, as pycocotools works it out."""

import contextlib
import io
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Metric
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.datasets.coco import CocoDataset
from profiler_cli.measure.accuracy.images import place_image
from profiler_cli.measure.accuracy.metrics.base import (
    EvalItem,
    MetricContext,
    Score,
    Scorer,
    numbers,
)
from profiler_cli.measure.inputs.random import Array

#: What detectors are usually scored with, where every candidate has a score for each class.
_MIN_SCORE, _NMS = 0.001, 0.7
#: COCO counts the best 100 of each class in an image.
_MOST_OF_A_CLASS = 100
_DESCRIBE = 'Describe its outputs under "detections" in a --preprocess file.'


class Boxes(NamedTuple):
    """Corners as x1, y1, x2, y2 in the model's units, with the best score first."""

    corners: Array
    scores: Array
    classes: Array

    def picked(self, which: Array) -> "Boxes":
        """Return some of them."""
        return Boxes(*(array[which] for array in self))


def read_boxes(outputs: Sequence[Array], context: MetricContext) -> Boxes:
    """Return what a model found in one image."""
    preprocessing = context.preprocessing.detections

    def output(name: str | None) -> Array:
        return numbers(outputs[context.find(name)]).astype(np.float64)

    columns = _columns(output(preprocessing.boxes or context.preprocessing.output), context)
    corners = _corners(columns)
    scores = columns.get("scores", columns.get("score"))
    scores = _by_row(output(preprocessing.scores), len(corners)) if preprocessing.scores else scores
    classes = (
        _by_row(output(preprocessing.classes), len(corners))
        if preprocessing.classes
        else columns.get("class")
    )
    assert scores is not None
    scores = scores * columns.get("objectness", 1)
    if preprocessing.count:
        scores[int(output(preprocessing.count).flat[0]) :] = -np.inf
    scores[~corners.any(1)] = -np.inf  # the rows that fill up a table of a fixed length
    is_raw = classes is None and ("scores" in columns or scores.shape[1] > 1)
    are_logits = (scores[np.isfinite(scores)] < 0).any()
    usual = -np.inf if not is_raw else np.log(_MIN_SCORE) if are_logits else _MIN_SCORE
    rows, places = np.nonzero(
        scores > (usual if preprocessing.min_score is None else preprocessing.min_score)
    )
    if classes is not None and (scores.shape[1] > 1 or (classes != np.rint(classes)).any()):
        raise InputError(f"its classes are not one whole number for each box. {_DESCRIBE}")
    found = places if classes is None else classes[rows, 0].astype(np.int64)
    boxes = Boxes(corners[rows], scores[rows, places], found)
    boxes = boxes.picked(np.argsort(-boxes.scores, kind="stable"))
    return _thinned(
        boxes, (_NMS if is_raw else 1) if preprocessing.nms is None else preprocessing.nms
    )


def _columns(output: Array, context: MetricContext) -> dict[str, Array]:
    """Split a table that has a row for each box, or a column for each, as YOLO's does."""
    preprocessing, table = context.preprocessing, np.atleast_2d(output)
    names = preprocessing.detections.columns
    table = table.reshape(table.shape[-2:]) if set(table.shape[:-2]) <= {1} else table
    is_open = "scores" in names
    widths = [w for w in table.shape[::-1] if w == len(names) or (is_open and w > len(names))]
    if table.ndim != 2 or not widths:
        raise InputError(
            f"its output is {format_shape(output.shape)}, which is no table of "
            f"{', '.join(names)}. {_DESCRIBE}"
        )
    assert isinstance(context.dataset, CocoDataset)
    classes = len(preprocessing.classes or context.dataset.categories) + preprocessing.label_offset
    width = min(widths, key=lambda w: (min(abs(w - len(names) + 1 - classes), 2), w))
    table = table if table.shape[1] == width else table.T
    sizes = [1 + (table.shape[1] - len(names)) * (name == "scores") for name in names]
    return dict(zip(names, np.split(table, np.cumsum(sizes)[:-1], axis=1), strict=True))


def _by_row(output: Array, rows: int) -> Array:
    if output.size == rows or (output.ndim > 1 and output.shape[-2] == rows):
        return output.reshape(rows, -1) if rows else np.zeros((0, 1))
    if output.ndim > 1 and output.shape[-1] == rows:
        return output.reshape(-1, rows).T
    raise InputError(f"it gives {rows:,} boxes, and {format_shape(output.shape)} beside them.")


def _corners(columns: dict[str, Array]) -> Array:
    if "x2" in columns:
        return np.hstack([columns[name] for name in ("x1", "y1", "x2", "y2")])
    size = np.hstack([columns["w"], columns["h"]])
    if "cx" in columns:
        start = np.hstack([columns["cx"], columns["cy"]]) - size / 2
    else:
        start = np.hstack([columns["x1"], columns["y1"]])
    return np.hstack([start, start + size])


def _thinned(boxes: Boxes, most_overlap: float) -> Boxes:
    """Drop each box that overlaps a better one of its class by more than a share of their union."""
    kept: list[int] = []
    areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).clip(0).prod(1)
    for number in np.unique(boxes.classes):
        waiting, most = np.flatnonzero(boxes.classes == number), len(kept) + _MOST_OF_A_CLASS
        while most_overlap < 1 and len(waiting) and len(kept) < most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            own, others = boxes.corners[best], boxes.corners[waiting]
            sides = np.minimum(own[2:], others[:, 2:]) - np.maximum(own[:2], others[:, :2])
            shared = sides.clip(0).prod(1)
            waiting = waiting[shared <= most_overlap * (areas[best] + areas[waiting] - shared)]
        kept += list(waiting[: most - len(kept)])
    return boxes.picked(np.array(sorted(kept), int))


#: The first of COCOeval's statistics, in its order.
METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_Entries = list[dict[str, Any]]


class AveragePrecision(Scorer):
    """It holds every detection, since precision goes by their ranking in the whole set."""

    takes_one_output = False

    def __init__(self, context: MetricContext) -> None:
        super().__init__(context)
        assert isinstance(context.dataset, CocoDataset)
        self._data, self._ids = context.dataset, _category_ids(context, context.dataset)
        self._found: _Entries = []
        self._strays, self._reach, self._is_lost = 0, 0.0, False

    def add(self, item: EvalItem) -> None:
        """Keep an image's detections."""
        boxes = read_boxes(item.outputs, self.context)
        self._reach = max(self._reach, np.abs(boxes.corners).max(initial=0))
        placed = self._on_image(boxes, item.position).tolist()
        for box, score, number in zip(placed, boxes.scores, boxes.classes.tolist(), strict=True):
            if number in self._ids:
                entry = _entry(item.position, self._ids[number], box, len(self._found))
                self._found.append(entry | {"score": float(score)})
            else:
                self._strays += 1

    def scores(self) -> list[Score]:
        """Return AP over the usual overlaps, at two of them, and by the objects' size."""
        from pycocotools.cocoeval import COCOeval

        self._check_units()
        places = {image.id: position for position, image in enumerate(self._data.images)}
        truths = []
        for count, each in enumerate(self._data.annotations):
            entry = _entry(places[each.image_id], each.category_id, list(each.bbox), count)
            area = entry["area"] if each.area is None else each.area
            truths.append(entry | {"area": area, "iscrowd": int(each.iscrowd)})
        with contextlib.redirect_stdout(io.StringIO()):
            run = COCOeval(self._indexed(truths), self._indexed(self._found), "bbox")
            run.evaluate()
            run.accumulate()
            run.summarize()
        self._is_lost = 0 <= run.stats[1] < 0.01
        figures = (float(value) if value >= 0 else None for value in run.stats)
        return [
            (Metric(n, "higher", "fraction"), v) for n, v in zip(METRICS, figures, strict=False)
        ]

    def warnings(self) -> Iterator[str]:
        """Say what was not scored."""
        if self._strays:
            yield (
                f"{self._strays:,} detections are of classes that the annotations lack, and count "
                'for nothing. Check "numbering" and "classes".'
            )
        if not self._found and not self._strays:
            yield "It detected nothing. Check the scaling of its inputs."
        elif self._is_lost:
            yield 'Hardly any detection matches an object. Check "columns" and "numbering".'

    def _on_image(self, boxes: Boxes, position: int) -> Array:
        """Undo the resizing, and return left, top, width and height inside the image."""
        image, canvas, preprocessing = (
            self._data.images[position],
            self.context.canvas,
            self.context.preprocessing,
        )
        assert canvas
        size = image.width, image.height
        frame, points = (
            place_image(size, canvas.size, preprocessing.resize),
            boxes.corners.reshape(-1, 2, 2),
        )
        points = points * canvas.size if preprocessing.detections.units == "fraction" else points
        points = ((points - (frame.left, frame.top)) * size / frame.size).clip(0, size)
        return np.hstack([points[:, 0], (points[:, 1] - points[:, 0]).clip(0)])

    def _check_units(self) -> None:
        canvas, units = self.context.canvas, self.context.preprocessing.detections.units
        assert canvas
        meant = "fraction" if self._reach < 4 else "pixels"
        if self._reach and meant != units and min(canvas.size) >= 16:
            raise InputError(
                f"its boxes reach {self._reach:.3g} at most, so they are not in {units}. Add "
                f'"units: {meant}" under "detections" in a --preprocess file.'
            )

    def _indexed(self, entries: _Entries) -> Any:
        from pycocotools.coco import COCO

        # It breaks ties between scores by the images' ids, so they keep their order.
        ids = [image.id for image in self._data.images]
        ranked = sorted(range(len(ids)), key=lambda n: (isinstance(ids[n], str), ids[n]))
        ranks = {position: rank for rank, position in enumerate(ranked)}
        for entry in entries:
            entry["image_id"] = ranks[entry["image_id"]]
        index = COCO()
        index.dataset = {
            "images": [{"id": rank} for rank in range(len(ids))],
            "categories": [{"id": number} for number in self._data.categories],
            "annotations": entries,
        }
        index.createIndex()
        return index


def _entry(image: int, category: int, box: list[float], count: int) -> dict[str, Any]:
    """Ids start at 1, since pycocotools takes a match with the id 0 for none."""
    placed = {"id": count + 1, "image_id": image, "category_id": category}
    return placed | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0}


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _category_ids(context: MetricContext, data: CocoDataset) -> dict[int, int]:
    """Return the category of each of the model's classes."""
    preprocessing, ids = context.preprocessing, list(data.categories)
    if preprocessing.classes:
        by_name = {_plain(name): number for number, name in data.categories.items()}
        names = enumerate(map(_plain, preprocessing.classes))
        found = {place: by_name[name] for place, name in names if name in by_name}
        if lacking := [name for n, name in data.categories.items() if n not in found.values()]:
            raise InputError(
                f'{data.name} has the category "{lacking[0]}", and "classes" lacks it.'
            )
    elif preprocessing.detections.numbering is None and ids != list(range(len(ids))):
        raise InputError(
            f'its classes could be the ids in {data.name}, or count from 0. Add "numbering: id" or '
            '"numbering: position" under "detections" in a --preprocess file.'
        )
    elif preprocessing.detections.numbering == "id":
        found = dict(zip(ids, ids, strict=True))
    else:
        found = dict(enumerate(ids))
    return {number + preprocessing.label_offset: category for number, category in found.items()}
