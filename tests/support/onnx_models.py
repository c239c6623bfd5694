"""Small ONNX models, written in ONNX's text syntax into the test's working folder."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import profiler_cli

_DOMAINS = '"com.microsoft": 1, "custom": 1, "local": 1'


def parse(text, opset=21, **weights):
    """Parse a graph. Each weight is an array, or the shape of a seeded float one."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, {_DOMAINS}]> {text}'
    )
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.standard_normal(value, np.float32) if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def save(text, opset=21, path="model.onnx", **weights):
    onnx.save(parse(text, opset, **weights), path, format="protobuf")
    return Path(path)


def static(text, opset=21, **weights):
    return inspected(save(text, opset, **weights)).static


def inspected(path, **options):
    (result,) = profiler_cli.inspect(path, **options).results
    return result


def one_node(op, inputs, outputs=1, opset=21, **attributes):
    """Save a model of one node. An input is a float input's shape, a constant, or None."""
    domain, _, op = op.rpartition(".")
    names = ["" if item is None else f"in{i}" for i, item in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, item)
            for name, item in zip(names, inputs, strict=True)
            if isinstance(item, tuple)
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(item), name)
            for name, item in zip(names, inputs, strict=True)
            if name and not isinstance(item, tuple)
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "model.onnx")
    return Path("model.onnx")


def tiny(path="model.onnx"):
    return save("g (float[1,8] x) => (float[1,4] y) { y = MatMul(x, w) }", path=path, w=(8, 4))


def endless(path="endless.onnx"):
    """Save a model whose one inference takes years."""
    text = """g (float[1] x) => (float[1] y) <int64 n = {9000000000000000000}, bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
            d = Identity(c)
            e = Sin(a)
        }> (n, go, x)
    }"""
    return save(text, path=path)


def repeating(path="loop.onnx"):
    """Save a model that takes as many steps as its input `steps` says."""
    text = """g (float[1] x, int64 steps) => (float[1] y) <bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
            d = Identity(c)
            e = Sin(a)
        }> (steps, go, x)
    }"""
    return save(text, path=path)


def selecting(path="select.onnx"):
    """Save a model whose work follows how many of its inputs are over 100, as no random one is."""
    text = """g (float[64] x) => (float[] y) <float least = {100}> {
        over = Greater(x, least)
        kept = Compress(x, over)
        y = Sin(kept)
    }"""
    return save(text, path=path)
