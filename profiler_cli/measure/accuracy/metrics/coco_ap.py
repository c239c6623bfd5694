"""COCO's average precision. Outputs are decoded into boxes here, and pycocotools scores them."""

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
from profiler_cli.measure.accuracy.metrics import base
from profiler_cli.measure.inputs.random import Array

#: The usual thresholds for a raw detector, where every candidate has a score for each class.
_MIN_SCORE, _NMS = 0.001, 0.7
#: COCO counts the best 100 of each class in an image.
_MAX_PER_CLASS = 100
_DESCRIBE = 'Describe its outputs under "detections" in a --preprocess file.'
#: The first of COCOeval's statistics, in its order.
METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_Entries = list[dict[str, Any]]


class Boxes(NamedTuple):
    """Corners as x1, y1, x2, y2 in the model's units, with the best score first."""

    corners: Array
    scores: Array
    classes: Array

    def select(self, which: Array) -> "Boxes":
        """Return the boxes at some indices."""
        return Boxes(*(array[which] for array in self))


def read_boxes(outputs: Sequence[Array], context: base.MetricContext) -> Boxes:
    """Decode one image's detections from a model's outputs."""
    spec = context.preprocessing.detections

    def output(name: str | None) -> Array:
        return base.numbers(outputs[context.find(name)]).astype(np.float64)

    columns = _columns(output(spec.boxes or context.preprocessing.output), context)
    corners = _corners(columns)
    scores = columns.get("scores", columns.get("score"))
    scores = _by_row(output(spec.scores), len(corners)) if spec.scores else scores
    classes = _by_row(output(spec.classes), len(corners)) if spec.classes else columns.get("class")
    assert scores is not None
    scores = scores * columns.get("objectness", 1)
    if spec.count:
        scores[int(output(spec.count).flat[0]) :] = -np.inf
    scores[~corners.any(1)] = -np.inf  # the rows that pad a table of a fixed length
    is_raw = classes is None and ("scores" in columns or scores.shape[1] > 1)
    are_logits = (scores[np.isfinite(scores)] < 0).any()
    default = -np.inf if not is_raw else np.log(_MIN_SCORE) if are_logits else _MIN_SCORE
    rows, places = np.nonzero(scores > (default if spec.min_score is None else spec.min_score))
    if classes is not None and (scores.shape[1] > 1 or (classes != np.rint(classes)).any()):
        raise InputError(f"its classes are not one whole number for each box. {_DESCRIBE}")
    found = places if classes is None else classes[rows, 0].astype(np.int64)
    boxes = Boxes(corners[rows], scores[rows, places], found)
    boxes = boxes.select(np.argsort(-boxes.scores, kind="stable"))
    return _non_max_suppression(boxes, (_NMS if is_raw else 1) if spec.nms is None else spec.nms)


def _columns(output: Array, context: base.MetricContext) -> dict[str, Array]:
    """Split a table that has a row for each box, or a column for each, as YOLO's does."""
    settings, table = context.preprocessing, np.atleast_2d(output)
    names = settings.detections.columns
    table = table.reshape(table.shape[-2:]) if set(table.shape[:-2]) <= {1} else table
    is_open = "scores" in names
    widths = [w for w in table.shape[::-1] if w == len(names) or (is_open and w > len(names))]
    if table.ndim != 2 or not widths:
        raise InputError(
            f"its output is {format_shape(output.shape)}, which is not a table of "
            f"{', '.join(names)}. {_DESCRIBE}"
        )
    assert isinstance(context.dataset, CocoDataset)
    classes = len(settings.classes or context.dataset.categories) + settings.label_offset
    width = min(widths, key=lambda w: (min(abs(w - len(names) + 1 - classes), 2), w))
    table = table if table.shape[1] == width else table.T
    sizes = [1 + width - len(names) if name == "scores" else 1 for name in names]
    return dict(zip(names, np.split(table, np.cumsum(sizes)[:-1], axis=1), strict=True))


def _by_row(output: Array, rows: int) -> Array:
    if output.size == rows or (output.ndim > 1 and output.shape[-2] == rows):
        return output.reshape(rows, -1) if rows else np.zeros((0, 1))
    if output.ndim > 1 and output.shape[-1] == rows:
        return output.reshape(-1, rows).T
    raise InputError(
        f"it gives {rows:,} boxes, but their scores or classes are {format_shape(output.shape)}."
    )


def _corners(columns: dict[str, Array]) -> Array:
    if "x2" in columns:
        return np.hstack([columns[name] for name in ("x1", "y1", "x2", "y2")])
    size = np.hstack([columns["w"], columns["h"]])
    if "cx" in columns:
        start = np.hstack([columns["cx"], columns["cy"]]) - size / 2
    else:
        start = np.hstack([columns["x1"], columns["y1"]])
    return np.hstack([start, start + size])


def _non_max_suppression(boxes: Boxes, max_iou: float) -> Boxes:
    """Drop each box whose IoU with a better box of its class is above `max_iou`."""
    kept: list[int] = []
    areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).clip(0).prod(1)
    for number in np.unique(boxes.classes):
        pending, limit = np.flatnonzero(boxes.classes == number), len(kept) + _MAX_PER_CLASS
        while max_iou < 1 and len(pending) and len(kept) < limit:
            best, pending = pending[0], pending[1:]
            kept.append(best)
            box, others = boxes.corners[best], boxes.corners[pending]
            sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
            overlap = sides.clip(0).prod(1)
            pending = pending[overlap <= max_iou * (areas[best] + areas[pending] - overlap)]
        kept += list(pending[: limit - len(kept)])
    return boxes.select(np.array(sorted(kept), int))


class AveragePrecision(base.Scorer):
    """Keeps every detection, since precision depends on their ranking in the whole dataset."""

    takes_one_output = False

    def __init__(self, context: base.MetricContext) -> None:
        super().__init__(context)
        assert isinstance(context.dataset, CocoDataset)
        self._data, self._ids = context.dataset, _category_ids(context, context.dataset)
        self._detections: _Entries = []
        self._unknown_class_count, self._max_coordinate, self._matches_nothing = 0, 0.0, False

    def add(self, item: base.EvalItem) -> None:
        """Keep an image's detections."""
        boxes = read_boxes(item.outputs, self.context)
        self._max_coordinate = max(self._max_coordinate, np.abs(boxes.corners).max(initial=0))
        placed = self._on_image(boxes, item.position).tolist()
        for box, score, number in zip(placed, boxes.scores, boxes.classes.tolist(), strict=True):
            if number in self._ids:
                entry = _entry(item.position, self._ids[number], box, len(self._detections))
                self._detections.append(entry | {"score": float(score)})
            else:
                self._unknown_class_count += 1

    def scores(self) -> list[base.Score]:
        """Return AP over the usual IoU thresholds, at 0.5 and 0.75, and by object size."""
        from pycocotools.cocoeval import COCOeval

        self._check_units()
        places = {image.id: position for position, image in enumerate(self._data.images)}
        truths = []
        for count, truth in enumerate(self._data.annotations):
            entry = _entry(places[truth.image_id], truth.category_id, list(truth.bbox), count)
            area = entry["area"] if truth.area is None else truth.area
            truths.append(entry | {"area": area, "iscrowd": int(truth.iscrowd)})
        with contextlib.redirect_stdout(io.StringIO()):
            run = COCOeval(self._indexed(truths), self._indexed(self._detections), "bbox")
            run.evaluate()
            run.accumulate()
            run.summarize()
        self._matches_nothing = 0 <= run.stats[1] < 0.01
        values = (float(value) if value >= 0 else None for value in run.stats)
        metrics = (Metric(name, "higher", "fraction") for name in METRICS)
        return list(zip(metrics, values, strict=False))

    def warnings(self) -> Iterator[str]:
        """Say what was not scored."""
        if self._unknown_class_count:
            yield (
                f"{self._unknown_class_count:,} detections are of classes that the annotations "
                'lack, and are ignored. Check "numbering" and "classes".'
            )
        if not self._detections and not self._unknown_class_count:
            yield "The model detected nothing. Check the scaling of its inputs."
        elif self._matches_nothing:
            yield 'Hardly any detection matches an object. Check "columns" and "numbering".'

    def _on_image(self, boxes: Boxes, position: int) -> Array:
        """Undo the resizing, and return left, top, width and height inside the image."""
        image, settings = self._data.images[position], self.context.preprocessing
        assert self.context.image_input
        size, target = (image.width, image.height), self.context.image_input.size
        region, points = place_image(size, target, settings.resize), boxes.corners.reshape(-1, 2, 2)
        points = points * target if settings.detections.units == "fraction" else points
        points = ((points - (region.left, region.top)) * size / region.size).clip(0, size)
        return np.hstack([points[:, 0], (points[:, 1] - points[:, 0]).clip(0)])

    def _check_units(self) -> None:
        image_input, units = self.context.image_input, self.context.preprocessing.detections.units
        assert image_input
        likely = "fraction" if self._max_coordinate < 4 else "pixels"
        if self._max_coordinate and likely != units and min(image_input.size) >= 16:
            raise InputError(
                f"its boxes reach {self._max_coordinate:.3g} at most, so they are not in {units}. "
                f'Add "units: {likely}" under "detections" in a --preprocess file.'
            )

    def _indexed(self, entries: _Entries) -> Any:
        from pycocotools.coco import COCO

        # pycocotools breaks ties between scores by image id, so the new ids keep that order.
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
    """Return a COCO annotation. Ids start at 1, since pycocotools reads id 0 as no match."""
    placed = {"id": count + 1, "image_id": image, "category_id": category}
    return placed | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0}


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _category_ids(context: base.MetricContext, data: CocoDataset) -> dict[int, int]:
    """Return the category of each of the model's classes."""
    settings, ids = context.preprocessing, list(data.categories)
    if settings.classes:
        by_name = {_normalised(name): number for number, name in data.categories.items()}
        names = enumerate(map(_normalised, settings.classes))
        found = {place: by_name[name] for place, name in names if name in by_name}
        if missing := [name for n, name in data.categories.items() if n not in found.values()]:
            raise InputError(f'{data.name} has the category "{missing[0]}", which "classes" lacks.')
    elif settings.detections.numbering is None and ids != list(range(len(ids))):
        raise InputError(
            f'its classes could be the ids in {data.name}, or count from 0. Add "numbering: id" or '
            '"numbering: position" under "detections" in a --preprocess file.'
        )
    elif settings.detections.numbering == "id":
        found = dict(zip(ids, ids, strict=True))
    else:
        found = dict(enumerate(ids))
    return {number + settings.label_offset: category for number, category in found.items()}
