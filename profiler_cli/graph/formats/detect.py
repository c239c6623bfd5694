"""Tell a model's format from its first bytes, and say what a file is when it is no model."""

import stat
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.text import decode_text
from profiler_cli.graph.ir.model import Format

_EXPORT = "Export it to ONNX or TFLite first."
_UNPACK = "Unpack it first."
#: How nearly every ONNX file starts, and no text does.
_ONNX_IR_VERSION_TAG = b"\x08"
_OTHER_FILES = {
    b"version https://git-lfs": 'a Git LFS pointer, not the model. Fetch it with "git lfs pull".',
    b"\x80\x02": f"a Python pickle. {_EXPORT}",
    b"\x80\x04\x95": f"a Python pickle. {_EXPORT}",
    b"GGUF": f"a GGUF file. {_EXPORT}",
    b"\x1f\x8b": f"a gzip archive. {_UNPACK}",
    b"\xfd7zXZ": f"an xz archive. {_UNPACK}",
    b"\x93NUMPY": "a NumPy array. Pass input data with --input.",
}
NOT_A_MODEL = "it is neither an ONNX nor a TFLite model. Check that this is the right file."
NO_MODEL_IN_ZIP = f"it is a zip archive, but no PyTorch or Keras model or TFLite bundle. {_UNPACK}"


def is_tflite(head: bytes) -> bool:
    """Tell a TFLite model by its start. One with metadata ends as a zip archive does."""
    return head[4:8] == b"TFL3"


def is_zip(head: bytes) -> bool:
    """Tell a zip archive by its start. MediaPipe puts zeros first, to align the models in it."""
    return head[:16].lstrip(b"\0").startswith(b"PK\x03\x04")


def sniff_format(path: Path) -> Format:
    """Return the reader to try. ONNX has no magic number, so its reader has the last word."""
    head = _read_head(path)
    if is_tflite(head):
        return "tflite"
    if not head:
        raise InputError("the file is empty. Download or export the model again.")
    if head[4:8] == b"ORTM":
        return "ort"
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
            raise InputError(f"it is a folder. {_advice_for_folder(path)}")
        if not stat.S_ISREG(mode):
            raise InputError("it is a pipe or a device. Save the model to a file first.")
        with path.open("rb") as file:
            return file.read(512)
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from error


def _advice_for_folder(folder: Path) -> str:
    models = sorted(p for p in folder.iterdir() if p.suffix.lower() in (".onnx", ".tflite"))
    return f"Name a model file, such as {models[0]}." if models else "Name a model file."


def _as_text(head: bytes) -> str:
    """Decode the start of a text file. A binary one gives the empty string."""
    text = decode_text(head)
    is_binary = any(c < " " and c not in "\t\r\n" for c in text)
    return "" if is_binary else text.lstrip()
