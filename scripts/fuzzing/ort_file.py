"""A model in onnxruntime's own format, through to its inputs and outputs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from fuzzing import written
from fuzzing._decoders import serialized
from profiler_cli.analysis.static import describe
from profiler_cli.graph.formats.registry import read_model

_GRAPH = "(float[batch,4] x, float[2,?] z) => (float[batch,6] y) { y = MatMul(x, head) }"


def seeds() -> Iterator[bytes]:
    """Yield what onnxruntime saves."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(path := Path(folder, "seed.ort"))
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        onnxruntime.InferenceSession(serialized(_GRAPH), options)
        yield path.read_bytes()


def read(data: bytes, folder: Path) -> None:
    """Read it."""
    graph = read_model(written(folder / "model.ort", data)).graph
    for tensor in (*graph.inputs, *graph.outputs):
        describe(tensor)
