"""A zip archive of models, such as MediaPipe's `.task` file, through to its unpacked members."""

import io
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from fuzzing import written
from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.graph.formats.bundles import unpack_models
from profiler_cli.transform.convert.detect import BUNDLE, detect_kind

_MODEL = b"\x1c\0\0\0TFL3" + bytes(24)


def seeds() -> Iterator[bytes]:
    """Yield a stored bundle, and a deflated one that holds it."""
    yield (inner := _zipped({"a.tflite": _MODEL, "labels.txt": b"cat"}, zipfile.ZIP_STORED))
    yield _zipped({"inner.task": inner, "folder\\b.tflite": _MODEL}, zipfile.ZIP_DEFLATED)


def read(data: bytes, folder: Path) -> None:
    """Unpack it. Every file must land in the folder that was given."""
    shutil.rmtree(unpacked := folder / "unpacked", ignore_errors=True)
    unpacked.mkdir()
    with about("model.task"):
        if detect_kind(path := written(folder / "model.task", data)) == BUNDLE:
            assert all(file.parent == unpacked for file in unpack_models(path, unpacked).values())


def _zipped(members: Mapping[str, bytes], method: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()
