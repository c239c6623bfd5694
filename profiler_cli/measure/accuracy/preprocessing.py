"""The `--preprocess` file: how data is prepared for a model, and how its outputs are read."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from profiler_cli.core.errors import suggestion
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.text import decode_text
from profiler_cli.core.units import PIXELS, parse_whole
from profiler_cli.core.yaml_reader import YamlNode, read_yaml

CORNERS, CENTRE, ORIGIN = ("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h")
FORMAT_VERSION = 1
_RESIZES = ("stretch", "crop", "letterbox")
_FILTERS = ("bilinear", "bicubic", "nearest", "lanczos", "box")
_COLUMNS = (*CORNERS, *CENTRE, "score", "class", "objectness", "scores", "skip")
_SYNONYMS = {"class_names": "classes", "ignore_index": "ignore", "ignore_label": "ignore"}


@dataclass(frozen=True, slots=True)
class Detections:
    """How to read boxes, scores and classes from a detector's outputs."""

    #: The columns of the output that has the boxes. `scores` stands for one column per class.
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
    """The settings of a `--preprocess` file. docs/reference/preprocessing.md has each key."""

    #: A resize mode, or the length that the shorter side gets before the centre is cropped.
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
        """Whether the settings change the values of an input."""
        return bool(self.pixels or self.mean or self.std or self.channels != "rgb")

    @property
    def stated_pixels(self) -> str | None:
        """The pixel scaling that is stated, or that the size of the mean and std implies."""
        if self.pixels or not (self.mean or self.std):
            return self.pixels
        return "0..255" if max(map(abs, (*self.mean, *self.std))) > 2 else "0..1"

    def stated(self) -> str | None:
        """Return the settings that differ from the defaults, as JSON."""
        changed = _changed(asdict(self), asdict(Preprocessing()))
        if self.classes:
            changed["classes"] = len(self.classes)
        return json.dumps(changed, default=str) if changed else None


def _changed(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(value, defaults[key]) if key == "detections" else value
        for key, value in values.items()
        if value != defaults[key]
    }


def read_preprocessing(path: Path) -> Preprocessing:
    """Read a file, or raise InputError with the line at fault."""
    fields = read_yaml(path).fields((*_READERS, "format_version"), _SYNONYMS)
    version = fields.pop("format_version", None)
    if version and version.parsed(parse_whole) > FORMAT_VERSION:
        version.reject(f"this mprof reads format versions up to {FORMAT_VERSION}. Upgrade mprof.")
    found = Preprocessing(**{key: _READERS[key](value) for key, value in fields.items()})
    if 0 in found.std:
        fields["std"].reject("values are divided by it, so it cannot be 0.")
    if found.pixels == "imagenet" and (found.mean or found.std):
        fields["pixels"].reject('"imagenet" has a mean and std of its own. Keep one or the other.')
    if found.pixels in ("0..1", "-1..1") and max(map(abs, (0, *found.mean, *found.std))) > 2:
        fields["pixels"].reject('this mean and std are for "pixels: 0..255".')
    return found


def _choice(known: Collection[str]) -> Callable[[YamlNode], str]:
    def read(value: YamlNode) -> str:
        word = value.text().lower()
        if word not in known:
            value.reject(f'"{value.text()}" is not a choice. {suggestion(word, known)}')
        return word

    return read


def _resize(value: YamlNode) -> str | int:
    if len(value.items()) > 1 or re.fullmatch(r"\d+\s*[x,]\s*\d+", value.text()):
        value.reject('the size is the model\'s own. Write "stretch", or a shorter side, as in 256.')
    return _whole(1, 16384)(value) if value.text().isdecimal() else _choice(_RESIZES)(value)


def _whole(low: int, high: int) -> Callable[[YamlNode], int]:
    def read(value: YamlNode) -> int:
        text = value.text()
        if not re.fullmatch(r"[-+]?\d{1,12}", text) or not low <= int(text) <= high:
            value.reject(f'"{text}" is not a whole number from {low:,} to {high:,}.')
        return int(text)

    return read


def _number(value: YamlNode, text: str | None = None) -> float:
    text = value.text() if text is None else text
    number = math.nan
    with contextlib.suppress(ValueError):
        number = float(text)
    if not math.isfinite(number):
        value.reject(f'"{text}" is not a number. Write it as in 0.5.')
    return number


def _fraction(value: YamlNode) -> float:
    if not 0 <= (number := _number(value)) <= 1:
        value.reject(f"{number:g} is not from 0 to 1.")
    return number


def _words(value: YamlNode) -> list[str]:
    return [word for item in value.items() for word in re.findall(r"[^,\s()]+", item.text())]


def _channel_values(value: YamlNode) -> tuple[float, ...]:
    numbers = tuple(_number(value, word) for word in _words(value))
    if len(numbers) not in (1, 3):
        value.reject("give one number, or one for each of three channels, as in [0.5, 0.5, 0.5].")
    return numbers


def _classes(value: YamlNode) -> tuple[str, ...]:
    """Read a list, a mapping from number to name, or the name of a file with one on each line."""
    if value.is_mapping:
        named = {key: node.text() for key, node in value.named(exact=True).items()}
        if set(named) != set(map(str, range(len(named)))):
            value.reject("number the classes from 0 with no gap, or list their names in order.")
        return tuple(named[str(number)] for number in range(len(named)))
    if value.items() != [value]:
        return tuple(item.text() for item in value.items())
    note_inputs([value.file()])
    try:
        lines = decode_text(value.file().read_bytes()).rstrip().splitlines()
    except OSError as error:
        value.reject(f"cannot read {value.file()}: {error.strerror}. Name a file, or write a list.")
    if not lines or not all(map(str.strip, lines)):
        value.reject(f"{value.file()} has an empty line. Give each class one line, in order.")
    return tuple(map(str.strip, lines))


def _columns(value: YamlNode) -> tuple[str, ...]:
    words = tuple(word.lower() for word in _words(value))
    for word in words:
        if word not in _COLUMNS:
            value.reject(f'"{word}" is not a column. {suggestion(word, _COLUMNS)}')
        if word != "skip" and words.count(word) > 1:
            value.reject(f'"{word}" is given twice. Keep one.')
    if {*words} & {*CORNERS, *CENTRE} not in map(set, (CORNERS, CENTRE, ORIGIN)):
        value.reject("a box is x1, y1, x2, y2, or cx, cy, w, h, or x1, y1, w, h, in any order.")
    return words


def _detections(value: YamlNode) -> Detections:
    readers: dict[str, Callable[[YamlNode], Any]] = {
        "columns": _columns,
        **dict.fromkeys(("boxes", "scores", "classes", "count"), YamlNode.text),
        "units": _choice(("pixels", "fraction")),
        "numbering": _choice(("id", "position")),
        "min_score": _number,
        "nms": _fraction,
    }
    found = {key: readers[key](node) for key, node in value.fields(readers).items()}
    if "scores" in found:
        found.setdefault("columns", CORNERS)
    detections = Detections(**found)
    if detections.scores is None and not {"score", "scores"} & {*detections.columns}:
        value.reject('nothing gives the scores. Add "score" to the columns, or name their output.')
    return detections


_READERS: dict[str, Callable[[YamlNode], Any]] = {
    "resize": _resize,
    "interpolation": _choice(_FILTERS),
    "pad": _whole(0, 255),
    "channels": _choice(("rgb", "bgr")),
    "layout": _choice(("nchw", "nhwc")),
    "pixels": _choice(PIXELS),
    "mean": _channel_values,
    "std": _channel_values,
    "arrays": lambda value: {name: node.text() for name, node in value.named(exact=True).items()},
    "images": YamlNode.file,
    "classes": _classes,
    "label_offset": _whole(-(2**31), 2**31),
    "ignore": _whole(-(2**31), 2**31),
    "output": YamlNode.text,
    "threshold": _number,
    "detections": _detections,
}
