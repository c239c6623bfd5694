"""Models from TensorFlow's own converter are counted as LiteRT runs them."""

import math
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import profiler_cli
from profiler_cli.transform.convert.environments import TENSORFLOW
from tests.support.conversions import run_with

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items()}
#: Neither is the size that the converter saw, and the sides of an image differ.
BATCH, SIDES = 3, (36, 44, 8)


class Run:
    """One inference in the interpreter, and the shapes that it left."""

    def __init__(self, path, shape):
        self.model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        self.interpreter = interpreter = Interpreter(
            str(path),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        (port,) = interpreter.get_input_details()
        interpreter.resize_tensor_input(port["index"], shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(port["index"], np.ones(shape, port["dtype"]))
        interpreter.invoke()
        self.steps = shape[1]
        self.outputs = [tuple(each["shape"]) for each in interpreter.get_output_details()]

    def shapes(self, graph=0):
        return {t["index"]: tuple(t["shape"]) for t in self.interpreter.get_tensor_details(graph)}

    def macs(self, graph=0):
        shapes = self.shapes(graph)
        return sum(self._macs(each, shapes) for each in self.model.subgraphs[graph].operators)

    def _macs(self, operator, shapes):
        code = self.model.operatorCodes[operator.opcodeIndex]
        op = OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]
        inputs = [shapes.get(index) for index in operator.inputs]
        out = math.prod(shapes[operator.outputs[0]])
        match op:
            case "CONV_2D" | "FULLY_CONNECTED":
                return out * math.prod(inputs[1][1:])
            case "DEPTHWISE_CONV_2D":
                return out * math.prod(inputs[1][1:3])
            case "CONV_3D":
                return out * math.prod(inputs[1][:4])
            case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE":
                return math.prod(inputs[2][:-1]) * math.prod(inputs[1])
            case "BATCH_MATMUL":
                return out * inputs[0][-2 if operator.builtinOptions.adjX else -1]
            case "WHILE":  # each is a recurrent layer, which makes a trip for each time step
                return self.steps * self.macs(operator.builtinOptions.bodySubgraphIndex)
        assert not op.endswith(("LSTM", "RNN")), f"this test has no formula for {op}"
        return 0


def input_shapes(path):
    """Return the shapes to try a model at: one item, and a batch if that is dynamic."""
    (port,) = Interpreter(str(path)).get_input_details()
    batch, *item = port["shape_signature"].tolist()
    item = [side if size < 0 else size for size, side in zip(item, (*SIDES, 0), strict=False)]
    return [(1, *item), (BATCH, *item)] if batch < 0 else [(batch, *item)]


def faults_of(path, shape):
    run = Run(path, shape)
    (result,) = profiler_cli.inspect(path, shapes={"": shape}).results
    static, tensors = result.static, run.model.subgraphs[0].tensors
    ran = {tensors[i].name.decode(): s for i, s in run.shapes().items() if i < len(tensors)}
    inner = [t for layer in static.layers if not layer.depth for t in layer.outputs]
    found = {
        "totals": (static.totals, "exact"),
        "MACs": (static.macs, run.macs()),
        "outputs": ([tensor.shape for tensor in result.model.outputs], run.outputs),
        **{tensor.name: (tensor.shape, ran[tensor.name]) for tensor in inner},
    }
    return [f"{what} is {ours}, not {real}" for what, (ours, real) in found.items() if ours != real]


@pytest.mark.converters
def test_each_model_has_the_macs_and_shapes_of_a_real_run():
    run_with(TENSORFLOW, Path(__file__).with_name("keras_architectures.py").read_text())
    paths = sorted(Path().glob("*.tflite"))
    assert len({path.name.partition(".")[0] for path in paths}) >= 25
    faults = {
        f"{path.name} at {shape}": found[:3]
        for path in paths
        for shape in input_shapes(path)
        if (found := faults_of(path, shape))
    }
    assert faults == {}
    # Its sizes, once stored, let XNNPACK take a resize that it rounds otherwise.
    (result,) = profiler_cli.fit(
        "bilinear.size.int8.tflite", output="fitted.tflite", shapes={"": (1, 32, 32, 3)}
    ).results
    assert result.fit.written
