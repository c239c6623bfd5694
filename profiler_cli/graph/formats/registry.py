"""The table of model formats, and how a file's format is detected.

A new format is a reader and one row of FORMATS. Each format needs a large library, so a row names
its functions, and their module is imported at the first call.
"""

import stat
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.text import decode_text
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format, Model, Node, Tensor

if TYPE_CHECKING:
    from profiler_cli.graph.formats.constants import Storage
    from profiler_cli.graph.rewrite.drafts import FileContents
    from profiler_cli.graph.rewrite.shape_propagation import ShapePropagator

_EXPORT = "Export it to ONNX or TFLite first."
_UNPACK = "Unpack it first."
#: Nearly every ONNX file starts with this byte, and no text file does.
_ONNX_IR_VERSION_TAG = b"\x08"
_OTHER_FILES = {
    b"version https://git-lfs": 'a Git LFS pointer, not the model. Fetch it with "git lfs pull".',
    b"\x80\x02": f"a Python pickle. {_EXPORT}",
    b"\x80\x04\x95": f"a Python pickle. {_EXPORT}",
    b"\x1f\x8b": f"a gzip archive. {_UNPACK}",
    b"\xfd7zXZ": f"an xz archive. {_UNPACK}",
    b"\x93NUMPY": "a NumPy array. Pass input data with --input.",
}
NOT_A_MODEL = "it is neither an ONNX nor a TFLite model. Check that this is the right file."
NO_MODEL_IN_ZIP = f"it is a zip archive, but no PyTorch or Keras model or TFLite bundle. {_UNPACK}"


def _lazy(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module(f"profiler_cli.graph.{module}"), name)(*args)


def _unsupported(*_: object) -> NoReturn:
    raise InputError("mprof can neither rewrite this format nor read its weights.")


class ModelFormat(NamedTuple):
    """What differs between the formats. A format's key in FORMATS is also its file suffix."""

    #: The runtime that runs the format by default.
    runtime: str
    #: Where in a file its format is named, and how.
    identifier: tuple[int, bytes] | None
    read: Callable[[Path, ShapeRequest], Model]
    #: Opens the data of a file's constants.
    open_storage: "Callable[[Path], Storage]" = _unsupported
    #: Writes a copy at other input shapes that returns some tensors, and lists the edited nodes.
    write_copy: "Callable[[Model, ShapePropagator, Path, Sequence[Tensor]], list[Node]]" = (
        _unsupported
    )
    #: Opens a file, to write it again with another main graph.
    open_contents: "Callable[[Model], FileContents]" = _unsupported
    #: Adds a key and its value to a file's metadata, in place.
    add_metadata: Callable[[Path, str, str], None] = _unsupported


FORMATS: dict[Format, ModelFormat] = {
    "onnx": ModelFormat(
        runtime="onnxruntime",
        identifier=None,
        read=_lazy("formats.onnx.model", "read_onnx"),
        open_storage=_lazy("formats.onnx.storage", "OnnxStorage"),
        write_copy=_lazy("rewrite.onnx_copy", "write_copy"),
        open_contents=_lazy("rewrite.onnx_writer", "OnnxContents"),
        add_metadata=_lazy("rewrite.onnx_writer", "add_metadata"),
    ),
    "tflite": ModelFormat(
        runtime="litert",
        identifier=(4, b"TFL3"),
        read=_lazy("formats.tflite.model", "read_tflite"),
        open_storage=_lazy("formats.tflite.storage", "TfliteStorage"),
        write_copy=_lazy("rewrite.tflite_copy", "write_copy"),
        open_contents=_lazy("rewrite.tflite_writer", "TfliteContents"),
        add_metadata=_lazy("rewrite.tflite_writer", "add_metadata"),
    ),
    "ort": ModelFormat("onnxruntime", (4, b"ORTM"), read=_lazy("formats.ort", "read_ort")),
    "gguf": ModelFormat(LLAMA_CPP, (0, b"GGUF"), read=_lazy("formats.gguf.model", "read_gguf")),
}


def is_tflite(head: bytes) -> bool:
    """Recognise a TFLite model by its first bytes. One with metadata ends like a zip archive."""
    return _has_identifier(head, FORMATS["tflite"])


def _has_identifier(head: bytes, model_format: ModelFormat) -> bool:
    offset, identifier = model_format.identifier or (0, None)
    return head[offset : offset + 4] == identifier


def is_zip(head: bytes) -> bool:
    """Recognise a zip archive by its first bytes. MediaPipe puts zeros first, for alignment."""
    return head[:16].lstrip(b"\0").startswith(b"PK\x03\x04")


def sniff_format(path: Path) -> Format:
    """Return a file's format. ONNX has no magic number, so any unknown binary file is tried."""
    head = _read_head(path)
    for name, model_format in FORMATS.items():
        if _has_identifier(head, model_format):
            return name
    if not head:
        raise InputError("the file is empty. Download or export the model again.")
    if is_zip(head):
        raise InputError(NO_MODEL_IN_ZIP)
    if head.startswith(_ONNX_IR_VERSION_TAG):
        return "onnx"
    text = _as_text(head)
    for magic, description in _OTHER_FILES.items():
        if head.startswith(magic) or text.encode().startswith(magic):
            raise InputError(f"it is {description}")
    if text.startswith("<") and "html" in text.lower():
        raise InputError("it is an HTML page, not a model. Download the raw file, not its page.")
    if text.startswith("{"):
        raise InputError('it is JSON, not a model. To show a saved record, use "mprof report".')
    if text:
        raise InputError("it is a text file, not a model. Check that this is the right file.")
    return "onnx"


def _read_head(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError("it is a folder with no model in it. Name a model file.")
        if not stat.S_ISREG(mode):
            raise InputError("it is a pipe or a device. Save the model to a file first.")
        with path.open("rb") as file:
            return file.read(512)
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from error


def _as_text(head: bytes) -> str:
    """Decode the start of a text file. A binary one gives the empty string."""
    text = decode_text(head)
    is_binary = any(c < " " and c not in "\t\r\n" for c in text)
    return "" if is_binary else text.lstrip()


def read_model(path: Path, request: ShapeRequest | None = None) -> Model:
    """Read a model's graph at the requested shapes, and leave its weights on disk.

    The message of an InputError calls the file "it", and the caller puts the name before that.
    """
    model = FORMATS[sniff_format(path)].read(path, request or ShapeRequest())
    note_inputs([path, *model.external_files])
    return model
