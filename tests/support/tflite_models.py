"""Small TFLite models, built with LiteRT's schema into the test's working folder."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Builder:
    """Adds to the latest subgraph. -1 in a shape is a dynamic dimension."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], "test", [schema.BufferT()], signatureDefs=[])
        self.subgraph()

    def subgraph(self):
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", name=None, **fields):
        tensor = schema.TensorT(
            shape=[abs(size) for size in shape],
            shapeSignature=list(shape) if -1 in shape else None,
            type=getattr(schema.TensorType, dtype.upper()),
            name=name or f"t{len(self.model.subgraphs)}_{len(self.graph.tensors)}",
            **fields,
        )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", name=None):
        self.graph.inputs.append(self.tensor(shape, dtype, name))
        return self.graph.inputs[-1]

    def constant(self, value, shape=None, dtype=None):
        """Add an array, or for a tuple a seeded float one of that shape."""
        if isinstance(value, tuple):
            value = np.random.default_rng(0).standard_normal(value, np.float32)
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        buffer = len(self.model.buffers) - 1
        return self.tensor(shape or value.shape, dtype or value.dtype.name, buffer=buffer)

    def op(self, name, inputs, shape=None, dtype="float32", options=None, outputs=None, **fields):
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, 1, code))
        results = [self.tensor(shape, dtype)] if outputs is None else outputs
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, results)
        if options:
            kind, value = f"{options}Options", getattr(schema, f"{options}OptionsT")(**fields)
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
                operator.builtinOptions = value
            else:
                operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
                operator.builtinOptions2 = value
        self.graph.operators.append(operator)
        return results[0] if results else None

    def dense(self, x, inputs, units, rows=1):
        weight = self.constant((units, inputs))
        return self.op("FULLY_CONNECTED", [x, weight, -1], [rows, units], options="FullyConnected")

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def size_of(self, x, axis):
        """Measure one dimension, as TensorFlow's converter does."""
        rank = len(self.graph.tensors[x].shape)
        shape = self.op("SHAPE", [x], [rank], "int32", options="Shape", outType=2)
        bounds = [self.integers([each]) for each in (axis, axis + 1, 1)]
        return self.op(
            "STRIDED_SLICE", [shape, *bounds], [], "int32", "StridedSlice", shrinkAxisMask=1
        )

    def pack(self, *sizes):
        count = len(sizes)
        return self.op("PACK", list(sizes), [count], "int32", "Pack", valuesCount=count)

    def returns(self, *outputs, signature=None):
        self.graph.outputs = list(outputs)
        if signature:
            ports = [
                [schema.TensorMapT(f"{kind}{i}", index) for i, index in enumerate(indices)]
                for kind, indices in (("arg", self.graph.inputs), ("result", outputs))
            ]
            index = len(self.model.subgraphs) - 1
            self.model.signatureDefs.append(schema.SignatureDefT(*ports, signature, index))
        return self

    def save(self, path="model.tflite"):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        Path(path).write_bytes(builder.Output())
        return Path(path)


def two_signatures():
    """Save a model with a dense layer of 12 MACs under `small`, and one of 30 under `large`."""
    b = Builder()
    b.returns(b.dense(b.input([1, 4]), 4, 3), signature="small")
    b.subgraph()
    return b.returns(b.dense(b.input([-1, 5], name="x"), 5, 6, -1), signature="large").save()


def flattening_network(pooled=False):
    """Conv, Flatten and Dense, as Keras converts them for a dynamic batch."""
    b, side = Builder(), 4 if pooled else 8
    operands = [b.input([-1, 8, 8, 3]), b.constant((4, 3, 3, 3)), b.constant((4,))]
    x = b.op("CONV_2D", operands, [-1, 8, 8, 4], options="Conv2D", strideH=1, strideW=1)
    target = b.pack(b.size_of(x, 0), b.integers(4 * side * side))
    if pooled:
        window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
        x = b.op("MAX_POOL_2D", [x], [-1, 4, 4, 4], options="Pool2D", **window)
    flat = b.op("RESHAPE", [x, target], [-1, 4 * side * side])
    return b.returns(b.dense(flat, 4 * side * side, 5, -1))
