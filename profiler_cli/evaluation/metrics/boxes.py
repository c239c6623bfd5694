"""Read a detector's outputs as boxes, scores and classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.errors import InputError
from profiler_cli.evaluation.datasets.coco import Coco
from profiler_cli.evaluation.metrics.base import Context, numbers
from profiler_cli.measure.generated import Array
from profiler_cli.units import format_shape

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


def read_boxes(outputs: Sequence[Array], context: Context) -> Boxes:
    """Return what a model found in one image."""
    rules = context.rules.detections

    def output(name: str | None) -> Array:
        return numbers(outputs[context.find(name)]).astype(np.float64)

    columns = _columns(output(rules.boxes or context.rules.output), context)
    corners = _corners(columns)
    scores = columns.get("scores", columns.get("score"))
    scores = _by_row(output(rules.scores), len(corners)) if rules.scores else scores
    classes = (
        _by_row(output(rules.classes), len(corners)) if rules.classes else columns.get("class")
    )
    assert scores is not None
    scores = scores * columns.get("objectness", 1)
    if rules.count:
        scores[int(output(rules.count).flat[0]) :] = -np.inf
    scores[~corners.any(1)] = -np.inf  # the rows that fill up a table of a fixed length
    is_raw = classes is None and ("scores" in columns or scores.shape[1] > 1)
    are_logits = (scores[np.isfinite(scores)] < 0).any()
    usual = -np.inf if not is_raw else np.log(_MIN_SCORE) if are_logits else _MIN_SCORE
    rows, places = np.nonzero(scores > (usual if rules.min_score is None else rules.min_score))
    if classes is not None and (scores.shape[1] > 1 or (classes != np.rint(classes)).any()):
        raise InputError(f"its classes are not one whole number for each box. {_DESCRIBE}")
    found = places if classes is None else classes[rows, 0].astype(np.int64)
    boxes = Boxes(corners[rows], scores[rows, places], found)
    boxes = boxes.picked(np.argsort(-boxes.scores, kind="stable"))
    return _thinned(boxes, (_NMS if is_raw else 1) if rules.nms is None else rules.nms)


def _columns(output: Array, context: Context) -> dict[str, Array]:
    """Split a table that has a row for each box, or a column for each, as YOLO's does."""
    rules, table = context.rules, np.atleast_2d(output)
    names = rules.detections.columns
    table = table.reshape(table.shape[-2:]) if set(table.shape[:-2]) <= {1} else table
    is_open = "scores" in names
    widths = [w for w in table.shape[::-1] if w == len(names) or (is_open and w > len(names))]
    if table.ndim != 2 or not widths:
        raise InputError(
            f"its output is {format_shape(output.shape)}, which is no table of "
            f"{', '.join(names)}. {_DESCRIBE}"
        )
    assert isinstance(context.dataset, Coco)
    classes = len(rules.classes or context.dataset.categories) + rules.label_offset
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
