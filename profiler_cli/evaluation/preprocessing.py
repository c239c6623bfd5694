"""How data goes into a model, and how its outputs are read."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

CORNERS, CENTRE, ORIGIN = ("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h")


@dataclass(frozen=True, slots=True)
class Detections:
    """Where a detector's outputs have what."""

    #: The columns of the output that has the boxes. `scores` stands for one for each class.
    columns: tuple[str, ...] = (*CORNERS, "score", "class")
    #: The outputs, by name or position, of a model that has several.
    boxes: str | None = None
    scores: str | None = None
    classes: str | None = None
    count: str | None = None
    units: str = "pixels"
    #: Whether a class is a category's `id`, or its `position` among them.
    numbering: str | None = None
    min_score: float | None = None
    nms: float | None = None


@dataclass(frozen=True, slots=True)
class Preprocessing:
    """docs/evaluate.md describes each field's key."""

    #: A word, or the length that the shorter side gets before the centre is cropped.
    resize: str | int | None = None
    interpolation: str = "bilinear"
    pad: int = 114
    channels: str = "rgb"
    layout: str | None = None
    pixels: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    arrays: Mapping[str, str] = field(default_factory=dict)
    images: Path | None = None
    classes: tuple[str, ...] = ()
    label_offset: int = 0
    ignore: int | None = None
    output: str | None = None
    threshold: float | None = None
    detections: Detections = Detections()

    @property
    def scales(self) -> bool:
        """Whether it changes the values of an input."""
        return bool(self.pixels or self.mean or self.std or self.channels != "rgb")

    @property
    def stated_pixels(self) -> str | None:
        """The scaling of pixels, which the size of a mean or a std also tells."""
        if self.pixels or not (self.mean or self.std):
            return self.pixels
        return "0..255" if max(map(abs, (*self.mean, *self.std))) > 2 else "0..1"

    def stated(self) -> str | None:
        """Return what differs from the defaults, as JSON."""
        own = _changed(asdict(self), asdict(Preprocessing()))
        if self.classes:
            own["classes"] = len(self.classes)
        return json.dumps(own, default=str) if own else None


def _changed(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(value, defaults[key]) if key == "detections" else value
        for key, value in values.items()
        if value != defaults[key]
    }
