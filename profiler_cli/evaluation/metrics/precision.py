"""COCO's average precision, as pycocotools works it out."""

import contextlib
import io
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from profiler_cli.errors import InputError
from profiler_cli.evaluation.datasets.coco import Coco
from profiler_cli.evaluation.metrics.base import Case, Context, Score, Scorer
from profiler_cli.evaluation.metrics.boxes import Boxes, read_boxes
from profiler_cli.evaluation.pictures import frame_of
from profiler_cli.measure.generated import Array
from profiler_cli.record import Metric

#: The first of COCOeval's statistics, in its order.
FIGURES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_Entries = list[dict[str, Any]]


class AveragePrecision(Scorer):
    """It holds every detection, since precision goes by their ranking in the whole set."""

    takes_one_output = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert isinstance(context.dataset, Coco)
        self._data, self._ids = context.dataset, _category_ids(context, context.dataset)
        self._found: _Entries = []
        self._strays, self._reach, self._is_lost = 0, 0.0, False

    def add(self, case: Case) -> None:
        """Keep an image's detections."""
        boxes = read_boxes(case.outputs, self.context)
        self._reach = max(self._reach, np.abs(boxes.corners).max(initial=0))
        placed = self._on_image(boxes, case.position).tolist()
        for box, score, number in zip(placed, boxes.scores, boxes.classes.tolist(), strict=True):
            if number in self._ids:
                entry = _entry(case.position, self._ids[number], box, len(self._found))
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
            (Metric(n, "higher", "fraction"), v) for n, v in zip(FIGURES, figures, strict=False)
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
        image, canvas, rules = self._data.images[position], self.context.canvas, self.context.rules
        assert canvas
        size = image.width, image.height
        frame, points = frame_of(size, canvas.size, rules.resize), boxes.corners.reshape(-1, 2, 2)
        points = points * canvas.size if rules.detections.units == "fraction" else points
        points = ((points - (frame.left, frame.top)) * size / frame.size).clip(0, size)
        return np.hstack([points[:, 0], (points[:, 1] - points[:, 0]).clip(0)])

    def _check_units(self) -> None:
        canvas, units = self.context.canvas, self.context.rules.detections.units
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


def _category_ids(context: Context, data: Coco) -> dict[int, int]:
    """Return the category of each of the model's classes."""
    rules, ids = context.rules, list(data.categories)
    if rules.classes:
        by_name = {_plain(name): number for number, name in data.categories.items()}
        names = enumerate(map(_plain, rules.classes))
        found = {place: by_name[name] for place, name in names if name in by_name}
        if lacking := [name for n, name in data.categories.items() if n not in found.values()]:
            raise InputError(
                f'{data.name} has the category "{lacking[0]}", and "classes" lacks it.'
            )
    elif rules.detections.numbering is None and ids != list(range(len(ids))):
        raise InputError(
            f'its classes could be the ids in {data.name}, or count from 0. Add "numbering: id" or '
            '"numbering: position" under "detections" in a --preprocess file.'
        )
    elif rules.detections.numbering == "id":
        found = dict(zip(ids, ids, strict=True))
    else:
        found = dict(enumerate(ids))
    return {number + rules.label_offset: category for number, category in found.items()}
