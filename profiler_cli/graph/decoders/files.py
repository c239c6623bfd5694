"""The files of an exported model: which is the model, and which belong with it."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

import msgspec

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.text import decode_text
from profiler_cli.core.units import format_bytes

_Folder = TypeVar("_Folder", Path, PurePosixPath)
TOKENIZER = "tokenizer.json"
_CONFIGS = (
    "genai_config.json",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
)
#: A config may name each of 20,000 classes, twice.
_MAX_CONFIG_BYTES = 1 << 24
_SUFFIXES = (".onnx", ".tflite", ".gguf", ".ort", ".task")
#: Optimum writes a decoder in up to three forms. The first of these that exists is the model.
_DECODERS = ("decoder_model_merged", "decoder_with_past_model", "decoder_model")
SPLIT_GGUF = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_LIMIT_KEYS = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions")


def model_files(files: Iterable[str]) -> list[str]:
    """Return the files that each stand for a model, without their other parts."""
    names = sorted(name for name in files if name.lower().endswith(_SUFFIXES))
    parts = {part for name in names for part in _parts(name, names)}
    return [name for name in names if name not in parts]


def companions(name: str, files: Collection[str]) -> list[str]:
    """Return the files that a model needs beside it, apart from external weights."""
    folder = PurePosixPath(name).parent
    beside = [str(f / each) for f in _folders(folder) for each in (*_CONFIGS, TOKENIZER)]
    used = filter(None, (encoder_name(name), first_decoder_name(name)))
    return [each for each in (*beside, *used, *later_splits(name)) if each in files]


def encoder_name(name: str) -> str | None:
    """Return the name that the encoder of a decoder's file would have."""
    folder, slash, file = name.rpartition("/")
    other = re.sub(r"decoder(_with_past)?(_model)?(_merged)?", r"encoder\2", file)
    return folder + slash + other if other != file else None


def first_decoder_name(name: str) -> str | None:
    """Return the name of the file that takes the first call, for one that takes the later ones."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.replace("_with_past", "") if "_with_past" in file else None


def later_splits(name: str) -> list[str]:
    found = SPLIT_GGUF.search(name)
    if not found or int(found[1]) != 1:
        return []
    stem, count = name[: found.start()], int(found[2])
    return [f"{stem}-{n:05}-of-{count:05}.gguf" for n in range(2, count + 1)]


def _parts(name: str, names: Collection[str]) -> list[str]:
    """Return the other model files that belong to this one, or that it makes needless."""
    form = next((form for form in _DECODERS if form in PurePosixPath(name).name), None)
    lesser = [name.replace(form, f) for f in _DECODERS[_DECODERS.index(form) + 1 :]] if form else []
    return [
        part
        for part in (*lesser, encoder_name(name), *later_splits(name))
        if part and part in names
    ]


def _folders(folder: _Folder) -> list[_Folder]:
    """Return the folders that may hold a model's config. The Hub keeps exports in `onnx`."""
    return [folder, folder.parent] if folder.name == "onnx" else [folder]


def find_beside(model: Path, name: str) -> Path | None:
    """Return a file that was exported with a model, such as its tokenizer."""
    places = (folder / name for folder in _folders(model.absolute().parent))
    found = next((path for path in places if path.is_file()), None)
    note_inputs([found] if found else [])
    return found


@dataclass(frozen=True, slots=True)
class ExportConfig:
    """What the config files beside a model say. Each field is None where they are silent."""

    #: The most tokens that the decoder takes.
    limit: int | None = None
    #: The token with which a decoder starts after an encoder.
    start_token: int | None = None
    #: The audio that one call of the encoder takes.
    audio_s: float | None = None


def read_config(model: Path, vocabulary: int) -> ExportConfig:
    """Read the configs beside a model, unless their vocabulary shows that they are another's."""
    settings: dict[str, Any] = {}
    for name in reversed(_CONFIGS):
        found = read_json(path) if (path := find_beside(model, name)) else {}
        for section in (found, found.get("text_config"), found.get("model")):
            settings |= section if isinstance(section, dict) else {}
    numbers = {}
    for key, value in settings.items():
        with contextlib.suppress(msgspec.ValidationError, UnicodeError):
            numbers[key] = msgspec.convert(value, Annotated[int, msgspec.Meta(ge=0)], strict=False)
    if numbers.get("vocab_size") != vocabulary:
        return ExportConfig()
    # T5's n_positions is the length that it was trained on, and no limit.
    keys = () if "relative_attention_num_buckets" in numbers else _LIMIT_KEYS
    limit = next((numbers[key] for key in keys if numbers.get(key)), None)
    return ExportConfig(limit, numbers.get("decoder_start_token_id"), numbers.get("chunk_length"))


def read_companion(path: Path, max_bytes: int) -> str:
    """Return the text of a file that is beside a model, or raise InputError."""
    if path.stat().st_size > max_bytes:
        limit = format_bytes(max_bytes)
        raise InputError(f"its {path.name} is over {limit}, the limit. Export the model again.")
    return decode_text(path.read_bytes())


def read_json(path: Path) -> Mapping[str, Any]:
    """Read a config, or raise InputError."""
    try:
        found = json.loads(read_companion(path, _MAX_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"its {path.name} is not valid JSON: {error}.") from error
    if not isinstance(found, dict):
        raise InputError(f"its {path.name} holds no settings. Export the model again.")
    return found
