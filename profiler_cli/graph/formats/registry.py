"""Read a model file of any format."""

from pathlib import Path

from profiler_cli.core.file_guard import note_inputs
from profiler_cli.graph.formats.detect import sniff_format
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model


def read_model(path: Path, request: ShapeRequest | None = None) -> Model:
    """Read a model's graph at the requested shapes, and leave its weights on disk.

    The message of an InputError speaks of the file as "it", for the caller to name.
    """
    model = _read(path, request or ShapeRequest())
    note_inputs([path, *model.external_files])
    return model


def _read(path: Path, request: ShapeRequest) -> Model:
    # Each reader brings a large library along, so only the one in need is imported.
    found = sniff_format(path)
    if found == "ort":
        from profiler_cli.graph.formats.ort import read_ort

        return read_ort(path, request)
    if found == "tflite":
        from profiler_cli.graph.formats.tflite.model import read_tflite

        return read_tflite(path, request)
    from profiler_cli.graph.formats.onnx.model import read_onnx

    return read_onnx(path, request)
