"""Detect what kind of source a name stands for, without running any of its code."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import IO

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.registry import is_tflite, is_zip, sniff_format

#: The kind of any other zip archive. Only unpacking it shows whether it holds models.
BUNDLE = "bundle"
#: The kind of a folder with a config.json and weights, as Transformers and timm save a model.
PRETRAINED = "pretrained"
#: What the name of a model on the Hugging Face Hub starts with.
HUB = "hf:"
_WEIGHTS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
_FUNCTION = re.compile(r"(.+\.py|[^\W\d][\w.]+):[^\W\d][\w.]*")
# A GraphDef starts with a node, and that with its name. ONNX starts with its version.
_GRAPH_DEF = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x80-\xff]?[\x01-\x7f][\w.]")
_MODEL_SUFFIXES = ".h5 .keras .onnx .ort .pb .pt .pt2 .pth .task .tflite"
_PLAIN_DATA = ("collections", "numpy", "_codecs", "argparse", "torch._utils", "torch._tensor")
# The old format has a magic number, a version and facts about the system before the object.
_PICKLES_IN_OLD_FORMAT = 4


def is_function(name: str) -> bool:
    """Return whether a name is `package.module:function` or `file.py:function`, and no file."""
    has_form = bool(_FUNCTION.fullmatch(name)) and not name.startswith(("example:", HUB))
    return has_form and not Path(name).exists()


def is_saved_model(folder: Path) -> bool:
    """Return whether a folder is TensorFlow's SavedModel."""
    return (folder / "saved_model.pb").exists()


def weight_files(names: Collection[str]) -> list[str]:
    """Return the weights of a pretrained model among a folder's files. Safetensors come first."""
    found = (sorted(name for name in names if re.fullmatch(kind, name)) for kind in _WEIGHTS)
    return next(filter(None, found), []) if "config.json" in names else []


def detect_kind(path: Path) -> str:
    """Return a kind that `Original.format` lists, `ort` or BUNDLE, or raise InputError."""
    if is_function(str(path)):
        return "function"
    if path.name == "saved_model.pb" or is_saved_model(path):
        return "saved_model" if path.exists() else sniff_format(path)
    folder = path if path.is_dir() else path.parent
    if (folder / "config.json").is_file():
        weights = weight_files([file.name for file in folder.iterdir()])
        if weights and (path == folder or path.name in weights):
            return PRETRAINED
    is_dotted = not path.exists() and re.fullmatch(r"[a-z_]\w*(\.[a-z_]\w*){2,}", str(path))
    head = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(16)
    if is_tflite(head):
        return "tflite"
    if path.suffix == ".py" or (is_dotted and path.suffix not in _MODEL_SUFFIXES.split()):
        meant = f"{path}:function" if path.suffix == ".py" else ":".join(str(path).rsplit(".", 1))
        raise InputError(f"there is no model file of that name. For a function, write {meant}.")
    if head.startswith(b"\x89HDF\r\n"):
        return "keras"
    if is_zip(head):
        return _archive_kind(path)
    if head.startswith(b"\x80\x02\x8a\x0a"):
        with path.open("rb") as file:
            return _pickle_kind(path, file, _PICKLES_IN_OLD_FORMAT)
    if head[8:10] == b'{"':
        raise _weights_only_error(path, "a safetensors file")
    return "graph_def" if _GRAPH_DEF.match(head) else sniff_format(path)


def _archive_kind(path: Path) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            if {"config.json", "metadata.json"} <= set(archive.namelist()):
                return "keras"
            members = {name.partition("/")[2] or name: name for name in archive.namelist()}
            if "archive_format" in members or "serialized_exported_program.json" in members:
                return "pt2"
            if "constants.pkl" in members:
                return "torchscript"
            if "data.pkl" in members:
                with archive.open(members["data.pkl"]) as file:
                    return _pickle_kind(path, file, 1)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(
            "the file is a zip archive, as PyTorch, Keras and MediaPipe files are, but is damaged. "
            "Download or save it again."
        ) from error
    return BUNDLE


def _pickle_kind(path: Path, file: IO[bytes], count: int) -> str:
    """Return "pickle", or raise InputError if only tensors and containers are in the file."""
    import pickletools

    with contextlib.suppress(ValueError):
        for _ in range(count):
            for code, argument, _position in pickletools.genops(file):
                module = str(argument).partition(" ")[0] if code.name == "GLOBAL" else "torch"
                is_data = module == "torch" or module.startswith(_PLAIN_DATA)
                if code.name == "STACK_GLOBAL" or not is_data:
                    return "pickle"
    raise _weights_only_error(path, "a state_dict")


def _weights_only_error(path: Path, what: str) -> InputError:
    return InputError(
        f"the file is {what}, which holds weights and no model. Name the function that builds "
        f"the model instead: package.module:function --weights {path} --shape 1x3x224x224"
    )
