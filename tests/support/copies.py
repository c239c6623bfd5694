"""Run rewritten copies on the runtimes themselves, apart from mprof's own check."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from profiler_cli.core.progress import ignore
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.transform.reshape.resize import Resizer


def copy_of(path, **request):
    """Keep the file that mprof would time."""
    folder = Path(tempfile.mkdtemp(dir="."))
    with Resizer(Path(path), folder, ignore).open(ShapeRequest(**request)) as resized:
        kept = folder / f"kept{Path(path).suffix}"
        kept.write_bytes(resized.model.path.read_bytes())
    return kept


def run(path, *inputs):
    if Path(path).suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return session.run(
            None, {p.name: x for p, x in zip(session.get_inputs(), inputs, strict=True)}
        )
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def noise(*shape, dtype="float32"):
    rng = np.random.default_rng(1)
    if dtype == "int8":
        return rng.integers(-128, 128, shape, np.int8)
    return rng.standard_normal(shape, np.float32)


def assert_batch_of_four_is_four_singles(path, *item, dtype="float32"):
    before, items = Path(path).read_bytes(), noise(4, *item, dtype=dtype)
    singles = [run(path, each[None]) for each in items]
    for index, found in enumerate(run(copy_of(path, batch=4), items)):
        expected = np.concatenate([single[index] for single in singles])
        assert not np.array_equal(singles[0][index], singles[1][index])
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert Path(path).read_bytes() == before
