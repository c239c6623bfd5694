"""The values that a config gives one of `profile`'s options."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from profiler_cli.analysis.hardware.device_files import name_key
from profiler_cli.commands.pipeline.locate import is_one_model
from profiler_cli.commands.pipeline.request import parse_request
from profiler_cli.commands.sweep.keys import FILE_KEYS, KEYS
from profiler_cli.core.atomic_write import file_around
from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.options.option import checked, options_in
from profiler_cli.core.options.shared import ProfileArgs, QualityArgs
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_shape
from profiler_cli.core.validation import listed
from profiler_cli.core.yaml_reader import YamlNode
from profiler_cli.graph.decoders.files import later_splits
from profiler_cli.graph.examples import EXAMPLES, PREFIX
from profiler_cli.transform.convert.detect import HUB, is_function
from profiler_cli.transform.convert.options import QUANTIZER_OPTIONS, RANDOM

_DEFAULT = "default"
_QUANTITIES = ("interval", "duration", "timeout", "max_memory", "tolerance", "min_r2")
_MODEL_SUFFIXES = (".onnx", ".ort", ".gguf", ".tflite", ".keras", ".h5", ".pt2")


@dataclass(frozen=True, slots=True)
class AxisValue:
    """One value on an axis. None leaves the option at its default."""

    value: object
    text: str = field(compare=False)
    #: Where the config has it.
    place: YamlNode = field(compare=False)


@dataclass(frozen=True)
class Axis:
    """A key and its values. Under `dims`, `shapes` and `inputs`, each name is an axis."""

    key: str
    name: str | None
    choices: tuple[AxisValue, ...]

    @property
    def title(self) -> str:
        """The axis's name in reports."""
        return f"{self.key}.{self.name}" if self.name else self.key

    @cached_property
    def by_value(self) -> dict[object, AxisValue]:
        """The axis's choices, by their values."""
        return {choice.value: choice for choice in self.choices}


def read_axes(key: str, value: YamlNode) -> list[Axis]:
    """Read and check a key's values."""
    axes = []
    for name, node in named_values(key, value).items():
        try:
            choices = [c for text, at in texts(key, node) for c in _choices(key, name, text, at)]
        except OSError as error:  # a name that is too long, or a folder that may not be entered
            node.reject(f"cannot read {error.filename}: {error.strerror}.")
        if not choices:
            node.reject(f'"{key}" has no value. Give it one, or leave it out.')
        distinct: dict[object, AxisValue] = {}
        for choice in choices:
            is_name = key == "devices" and choice.value == choice.text
            distinct.setdefault(name_key(choice.text) if is_name else choice.value, choice)
        axes.append(Axis(key, name, tuple(distinct.values())))
    return axes


def named_values(key: str, value: YamlNode) -> dict[str | None, YamlNode]:
    """Split a key by name, where it has names. The empty one stands for a model's only input."""
    if not KEYS[key].by_name:
        return {None: value}
    if value.is_mapping:
        return dict(value.named(exact=True).items())
    if key == "dims":
        value.reject('each dimension needs its name, as in "dims: {sequence_length: [64, 128]}".')
    return {"": value}


def texts(key: str, value: YamlNode) -> Iterator[tuple[str, YamlNode]]:
    """Yield the values in a list, or between commas, each with its place."""
    items = value.items()
    is_flat = all(item.items() == [item] for item in items)
    has_pairs = is_flat and all("=" in item.text() for item in items)
    if (key == "carry" and not has_pairs) or (key == "keep_float" and not is_flat):
        yield from ((",".join(pair.text() for pair in item.items()), item) for item in items)
        return
    if (
        key.endswith(("_nodes", "metric", "carry", "keep_float")) and items
    ):  # they all belong to each point
        yield ",".join(item.text() for item in items), value
        return
    if key == "shapes" and items and all(_is_number(item) for item in items):
        yield ",".join(item.text() for item in items), value
        return
    for item in items:
        if key == "shapes" and len(item.items()) > 1:
            yield from texts(key, item)
        elif item.is_empty:
            yield _DEFAULT, item
        else:
            yield from ((part, item) for part in _split(key, item))


def parse(key: str, text: str, place: YamlNode) -> object:
    """Read one value of a key that names no file."""
    if text.lower() == _DEFAULT or (text.lower() == "none" and key not in ("signature", "carry")):
        return None
    try:
        return KEYS[key].type.parse(text)
    except ValueError as error:
        place.reject(str(error))


def _is_number(item: YamlNode) -> bool:
    return item.items() == [item] and not item.is_mapping and item.text().isdecimal()


def _split(key: str, item: YamlNode) -> list[str]:
    text = item.text()
    if key == "shapes" and text.count("(") != text.count(")"):
        item.reject("YAML splits a list at every comma. Write each shape as in 1x3x224x224.")
    if (
        (key in ("models", *FILE_KEYS) and os.path.exists(item.file()))  # noqa: PTH110
        or (key == "shapes" and "x" not in text.lower())
        or (key == "cores" and not re.search("[a-z]", text, re.I))
    ):
        return [text]
    is_count = KEYS[key].type.json_type == "integer"
    parts = re.split(r"\s*[,;\s]\s*" if is_count else r"\s*,\s*", text.strip(", "))
    if len(parts) > 1 and _may_be_one_number(key, text):
        item.reject(
            f'"{text}" could be one number or several. Write one as 1500 or 1.5, '
            "and several as [1, 500]."
        )
    return parts


def _may_be_one_number(key: str, text: str) -> bool:
    """Return whether a comma or a space could be a thousands separator or a decimal comma."""
    if key in _QUANTITIES:
        return bool(re.search(r"\d,\d", text))
    in_thousands = key in ("runs", "warmup") and re.fullmatch(r"\d{1,3}([, ]\d{3})+", text)
    is_count = KEYS[key].type.json_type == "integer"
    return is_count and bool(in_thousands or re.search(r"[,;\s]0\d", text))


def _choices(key: str, name: str | None, text: str, place: YamlNode) -> Iterator[AxisValue]:
    if key == "models" or (key == "reference" and parse(key, text, place)):
        yield from (AxisValue(path, as_text(path), place) for path in _model_paths(text, place))
    elif key == "metric":
        names = (_function(name, place) if is_function(name) else name for name in listed(text))
        yield AxisValue(tuple(names), text, place)
    elif key == "devices":
        is_file = text.lower().endswith((".yaml", ".yml"))
        yield AxisValue(str(place.file(text)) if is_file else text, text, place)
    else:
        value = parse(key, text, place)
        if key in FILE_KEYS and value is not None and (key, value) != ("calibration", RANDOM):
            value = str(place.file(text))
        _check(key, name, value, place)
        shown = format_shape(value) if isinstance(value, tuple) else text
        is_count = KEYS[key].type.json_type == "integer"
        yield AxisValue(value, str(value) if is_count and value else shown, place)


def _check(key: str, name: str | None, value: object, place: YamlNode) -> None:
    if value is None or key == "require_accelerator" or key in options_in(QualityArgs):
        return  # these make sense only together with others
    is_for_int8 = key == "pixels" or key in QUANTIZER_OPTIONS
    needs = {"quantize": "int8", "calibration": "."} if is_for_int8 else {}
    options = {**needs, KEYS[key].name: value if name is None else {name: value}}
    try:
        parse_request(checked(options, ProfileArgs))
    except InputError as error:
        place.reject(worded_for_config(error))


def config_key(flag: str) -> str:
    """Return a flag's name as a config spells it."""
    return flag.removeprefix("--").replace("-", "_")


def worded_for_config(error: InputError) -> str:
    """Return an error's message, with a config's key in place of the flag at fault."""
    flag = error.option
    return str(error).replace(flag, config_key(flag), 1) if flag else str(error)


def _function(text: str, place: YamlNode) -> str:
    """Resolve `module:function`, looking for the module beside the config first."""
    module, _, function = text.rpartition(":")
    file = place.file(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
    try:
        file.stat()  # from Python 3.14, exists() hides a name that is too long
    except (FileNotFoundError, NotADirectoryError, ValueError):
        if not module.endswith(".py"):
            return text
    return f"{file}:{function}"


def _model_paths(text: str, place: YamlNode) -> list[str]:
    if text.lower().startswith(PREFIX):
        if text.lower().removeprefix(PREFIX) not in EXAMPLES:
            known = [PREFIX + name for name in EXAMPLES]
            place.reject(f'"{text}" is not an example. {suggestion(text, known)}')
        return [text.lower()]
    if text.startswith(HUB):
        return [text]
    if is_function(text):
        return [_function(text, place)]
    path = place.file(text)
    if path.is_file() or file_around(path) or (path.is_dir() and is_one_model(path)):
        return [str(path)]
    if path.is_dir():
        place.reject(
            f'{path} is a folder. For the models in it, write "{text.rstrip("/")}/*.onnx".'
        )
    # Only what the user wrote is a pattern. The config's own folder may have brackets in its name.
    folder = place.path.parent
    pattern = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    found = [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    files = sorted(str(each) for each in found if each.is_file())
    if not files:
        near = sorted(p.name for p in path.parent.glob("*") if p.suffix.lower() in _MODEL_SUFFIXES)
        advice = suggestion(path.name, near) if near else "Paths start from this file's folder."
        lack = "no file matches" if re.search(r"[*?[]", text) else "there is no file"
        place.reject(f"{lack} {path}. {advice}")
    # A pattern such as "model*" also finds external weights, and whatever else lies there.
    models = [each for each in files if each.lower().endswith(_MODEL_SUFFIXES)] or files
    splits = {part for each in models for part in later_splits(each)}
    return [each for each in models if each not in splits]
