"""Models from PyTorch's stock exporters, against the shapes of a real run."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

from profiler_cli import InputError
from profiler_cli.transform.convert.environments import PYTORCH
from tests.support.conversions import run_with
from tests.support.onnx_models import inspected

SCRIPT = Path(__file__).with_name("pytorch_architectures.py")
MODELS = 24


def shapes_of_a_run(model, feeds):
    """Return every tensor's shape, from onnxruntime with each node's outputs exposed."""
    returned = {output.name for output in model.graph.output}
    for name in (name for node in model.graph.node for name in node.output):
        if name and name not in returned:
            model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    arrays = dict(zip((o.name for o in model.graph.output), session.run(None, feeds), strict=True))
    stored = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    return stored | {name: np.shape(array) for name, array in (feeds | arrays).items()}


def macs_of(node, shapes):
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU"):
        return 0
    data, weight, *rest = (shapes.get(name) for name in node.input)
    if node.op_type in ("LSTM", "GRU"):
        return data[0] * data[1] * (math.prod(weight) + math.prod(rest[0]))
    if node.op_type == "ConvTranspose":
        return math.prod(data) * math.prod(weight[1:])
    outputs = math.prod(shapes[node.output[0]])
    return outputs * (math.prod(weight[1:]) if node.op_type == "Conv" else data[-1])


def faults_of(path):
    ran = json.loads(path.with_suffix(".json").read_text())
    model = onnx.load(path)
    feeds = {k: np.ones(v, "int64" if k == "ids" else "float32") for k, v in ran["inputs"].items()}
    try:
        shapes = shapes_of_a_run(model, feeds)
    except (Fail, RuntimeException):  # the older exporter freezes a length in attention
        with pytest.raises(InputError, match=r"self_attn.*Reshape"):
            inspected(path, shapes=ran["inputs"])
        return {}
    result = inspected(path, shapes=ran["inputs"])
    layers = [t for layer in result.static.layers if not layer.depth for t in layer.outputs]
    figures = {
        "totals": (result.static.totals, "exact"),
        "MACs": (result.static.macs, sum(macs_of(node, shapes) for node in model.graph.node)),
        "outputs": ([list(each.shape or ()) for each in result.model.outputs], ran["outputs"]),
        **{each.name: (each.shape, shapes[each.name]) for each in layers},
    }
    return {name: pair for name, pair in figures.items() if pair[0] != pair[1]}


@pytest.mark.converters
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_counts_and_shapes_are_those_of_a_run_at_another_size_than_the_export(exporter):
    code = f"import runpy; runpy.run_path({str(SCRIPT)!r})['export']({exporter == 'dynamo'})"
    run_with(PYTORCH, code)
    paths = sorted(Path().glob("*.onnx"))
    assert len(paths) == MODELS
    assert {path.stem: faults for path in paths if (faults := faults_of(path))} == {}
