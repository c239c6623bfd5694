"""A small model of each operator that TFLite Micro has, in any type, suitable or not."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.support.tflite_models import Builder

IMAGE = [1, 4, 6, 8]
_WINDOW = {"strideH": 1, "strideW": 1}


class Operators(Builder):
    """Adds operators whose activations have one type. Those in 8 or 16 bits are quantized."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.is_quantized = dtype, dtype in ("int8", "uint8", "int16")

    def scaled(self, index, scale=1 / 128, zero=0, channels=1, axis=0):
        self.graph.tensors[index].quantization = schema.QuantizationParametersT(
            scale=[scale] * channels, zeroPoint=[zero] * channels, quantizedDimension=axis
        )
        return index

    def typed(self, index, *scale):
        small = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)
        return self.scaled(index, *scale) if self.graph.tensors[index].type in small else index

    def x(self, shape=IMAGE, dtype=None):
        return self.typed(self.input(shape, dtype or self.dtype))

    def y(self, shape=IMAGE, dtype=None, scale=(), **fields):
        return self.typed(self.tensor(shape, dtype or self.dtype, **fields), *scale)

    def ones(self, shape, dtype=None):
        return self.typed(self.constant(np.ones(shape, dtype or self.dtype)))

    def weights(self, shape, channels=1, axis=0, dtype=None):
        stored = "int8" if dtype or self.dtype == "int16" else self.dtype
        index = self.constant(np.ones(shape, stored), dtype=dtype)
        return self.scaled(index, 1 / 128, 0, channels, axis) if "int" in stored else index

    def bias(self, size, channels=1):
        if not self.is_quantized:
            return self.ones([size])
        values = np.ones(size, "int64" if self.dtype == "int16" else "int32")
        return self.scaled(self.constant(values), 1 / 128**2, 0, channels)

    def add(self, op, inputs, shape=IMAGE, options=None, dtype=None, scale=(), count=1, **fields):
        outputs = [self.y(shape, dtype, scale) for _ in range(count)]
        self.op(op, inputs, options=options, outputs=outputs, **fields)
        self.graph.outputs = outputs
        return outputs[0] if outputs else None

    def moved(self, op, arguments, shape, options=None, before=IMAGE, **fields):
        self.add(op, [self.x(before), *map(self.integers, arguments)], shape, options, **fields)

    def convolution(self, op, dtype=None):
        shape, axis = ([8, 3, 3, 8], 0) if op == "CONV_2D" else ([1, 3, 3, 8], 3)
        inputs = [self.x(), self.weights(shape, 8, axis, dtype), self.bias(8, 8)]
        if op == "CONV_2D":
            self.add(op, inputs, IMAGE, "Conv2D", **_WINDOW)
        else:
            self.add(op, inputs, IMAGE, "DepthwiseConv2D", depthMultiplier=1, **_WINDOW)

    def transposed(self, op, depth=8):
        inputs = [self.integers([1, 8, 12, 5]), self.weights([5, 3, 3, depth], 5)]
        inputs += self.x([1, 4, 6, depth]), self.bias(5, 5)
        self.add(op, inputs, [1, 8, 12, 5], "TransposeConv", strideH=2, strideW=2)

    def dense_layer(self, op, rows=(1,), channels=1, dtype=None):
        inputs = [self.x([*rows, 8]), self.weights([90, 8], channels, 0, dtype)]
        inputs.append(self.bias(90, channels))
        self.add(op, inputs, [*rows, 90], "FullyConnected", keepNumDims=True)

    def probabilities(self, op):
        scale = {"int8": (1 / 256, -128), "int16": (2**-15,)}.get(self.dtype, ())
        options = {"options": "Softmax", "beta": 1.0} if op == "SOFTMAX" else {}
        x = self.typed(self.input(IMAGE, self.dtype), 2**-12 if self.dtype == "int16" else 0.1)
        if op == "TANH" and self.dtype == "int8":
            scale = ()
        self.add(op, [x], scale=(1 / 16, 127) if op == "LOG_SOFTMAX" else scale, **options)

    def svdf(self, op):
        wide = "int16" if self.dtype == "int8" else None
        inputs = [self.x([2, 5]), self.weights([12, 5]), self.ones([12, 7], wide), self.bias(6)]
        self.add(op, [*inputs, self.y([2, 84], wide, isVariable=True)], [2, 6], "SVDF", rank=2)

    def lstm(self, op):
        inputs = [self.x([2, 3, 5]), *(self.weights([9, n]) for n in [5] * 4 + [9] * 4), -1, -1, -1]
        inputs += *(self.bias(9) for _ in range(4)), -1, -1, self.y([2, 9], isVariable=True)
        cell = self.y([2, 9], "int16" if self.is_quantized else None, [2**-11], isVariable=True)
        options = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": 4}
        self.add(op, [*inputs, cell, -1, -1, -1, -1], [2, 3, 9], **options)

    def branch(self, op):
        inputs = [self.x([1], "bool"), self.x()]
        self.add(op, inputs, options="If", thenSubgraphIndex=1, elseSubgraphIndex=2)
        for count in (1, 3):
            self.subgraph()
            x = self.x()
            for _ in range(count):
                x = self.add("RESHAPE", [x, self.integers(IMAGE)])

    def loop(self, op):
        counted = [self.y([1], "int32"), self.y()]
        options = {"options": "While", "condSubgraphIndex": 1, "bodySubgraphIndex": 2}
        self.op(op, [self.integers([0]), self.x()], outputs=counted, **options)
        self.returns(*counted).subgraph()
        count, _ = self.x([1], "int32"), self.x()
        self.add("LESS", [count, self.integers([3])], [1], dtype="bool")
        self.subgraph()
        count = self.add("ADD", [self.x([1], "int32"), self.integers([1])], [1], "Add", "int32")
        self.returns(count, self.add("RESHAPE", [self.x(), self.integers(IMAGE)]))

    def variables(self, op):
        def handle(name):
            return self.add("VAR_HANDLE", [], [], "VarHandle", "resource", sharedName=name)

        self.add("CALL_ONCE", [], options="CallOnce", count=0, initSubgraphIndex=1)
        handles = handle("a"), handle("b")
        old = [self.add("READ_VARIABLE", [each]) for each in handles]
        for each in handles:
            self.add("ASSIGN_VARIABLE", [each, self.x()], count=0)
        self.returns(*old).subgraph()
        for name in "ab":
            self.add("ASSIGN_VARIABLE", [handle(name), self.ones(IMAGE)], count=0)

    def detection(self, op):
        inputs = [self.x([1, 30, 4]), self.x([1, 30, 3]), self.ones([30, 4], "float32")]
        outputs = [self.tensor(shape) for shape in ([1, 5, 4], [1, 5], [1, 5], [1])]
        self.op(op, inputs, outputs=outputs)
        options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}
        options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
        options |= {f"{axis}_scale": 5.0 for axis in "xyhw"}
        self.graph.operators[-1].customOptions = list(flexbuffers.Dumps(options))
        self.returns(*outputs)


def _unary(options=None, **fields):
    return lambda b, op: b.add(op, [b.x()], options=options, **fields)


def _binary(options=None, **fields):
    return lambda b, op: b.add(op, [b.x(), b.x()], options=options, **fields)


def _moved(*arguments, **fields):
    return lambda b, op: b.moved(op, *arguments, **fields)


_MARGINS, _PADDED, _HALF = [[0, 0], [1, 1], [1, 0], [0, 0]], [1, 6, 7, 8], [1, 4, 3, 8]
_BLOCKS, _BATCHED = [[2, 2], [[0, 0], [0, 0]]], [4, 2, 3, 8]
_ROWS = {
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6": _unary(),
    "ROUND RSQRT SIN SQRT SQUARE ZEROS_LIKE": _unary(),
    "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE": _binary(),
    # These two kernels read any type as bool, without a check.
    "LOGICAL_AND LOGICAL_OR": lambda b, op: b.add(
        op, [b.x(dtype="bool"), b.x(dtype="bool")], dtype="bool"
    ),
    "ADD_N": lambda b, op: b.add(op, [b.x() for _ in range(5)]),
    "ADD SUB MUL DIV": lambda b, op: _binary(op.title())(b, op),
    "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL": _binary(dtype="bool"),
    "ARG_MAX": _moved([3], [1, 4, 6], "ArgMax", dtype="int32", outputType=2),
    "ARG_MIN": _moved([3], [1, 4, 6], "ArgMin", dtype="int32", outputType=2),
    "ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE": Operators.variables,
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": _unary(
        "Pool2D", filterHeight=2, filterWidth=2, **_WINDOW
    ),
    "BATCH_MATMUL": lambda b, op: b.add(
        op, [b.x([2, 5, 7]), b.x([2, 7, 30])], [2, 5, 30], "BatchMatMul"
    ),
    "BATCH_MATMUL:adjoint": lambda b, op: b.add(
        op, [b.x([7, 5]), b.x([3, 7])], [5, 3], "BatchMatMul", adjX=True, adjY=True
    ),
    "BATCH_TO_SPACE_ND": _moved(_BLOCKS, IMAGE, before=_BATCHED),
    "BROADCAST_ARGS": lambda b, op: b.add(op, [b.x([3]), b.x([3])], [3]),
    "BROADCAST_TO": _moved([[3, 4, 6, 8]], [3, 4, 6, 8]),
    "CAST": _unary(dtype="float32"),
    "CAST:from_float DEQUANTIZE:from_float QUANTIZE:from_float": lambda b, op: b.add(
        op, [b.x(dtype="float32")]
    ),
    "CIRCULAR_BUFFER": lambda b, op: b.add(op, [b.x([1, 1, 6, 8])], [1, 5, 6, 8]),
    "CONCATENATION": _binary("Concatenation", shape=[1, 8, 6, 8], axis=1),
    "CONCATENATION:many": lambda b, op: b.add(
        op, [b.x([2]) for _ in range(11)], [22], "Concatenation"
    ),
    "CONV_2D DEPTHWISE_CONV_2D": Operators.convolution,
    "CONV_2D:int4 DEPTHWISE_CONV_2D:int4": lambda b, op: b.convolution(op, "int4"),
    "CONV_2D:int8 DEPTHWISE_CONV_2D:int8": lambda b, op: b.convolution(op, "int8"),
    "CUMSUM": _moved([1], IMAGE, "Cumsum"),
    "DEPTH_TO_SPACE": _unary("DepthToSpace", shape=[1, 8, 12, 2], blockSize=2),
    "DEQUANTIZE": _unary(dtype="float32"),
    "DYNAMIC_UPDATE_SLICE": lambda b, op: b.add(op, [b.x(), b.x(_HALF), b.integers([0] * 4)]),
    "EMBEDDING_LOOKUP": lambda b, op: b.add(op, [b.x([3], "int32"), b.ones([5, 8])], [3, 8]),
    "EXPAND_DIMS": _moved([[0]], [1, *IMAGE]),
    "FILL": lambda b, op: b.add(op, [b.integers(IMAGE), b.x([])]),
    "FULLY_CONNECTED": Operators.dense_layer,
    "FULLY_CONNECTED:rows": lambda b, op: b.dense_layer(op, (2, 3)),
    "FULLY_CONNECTED:channels": lambda b, op: b.dense_layer(op, channels=90),
    "FULLY_CONNECTED:int4": lambda b, op: b.dense_layer(op, dtype="int4"),
    "GATHER": _moved([[0, 2, 5]], _HALF, "Gather", axis=2),
    "GATHER_ND": _moved([[[0, 1], [0, 3]]], [2, 6, 8]),
    "IF": Operators.branch,
    "L2_NORMALIZATION": _unary("L2Norm"),
    "LEAKY_RELU": _unary("LeakyRelu", alpha=0.1),
    "LOGISTIC LOG_SOFTMAX SOFTMAX TANH": Operators.probabilities,
    "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM": _moved([[1]], [1, 6, 8], "Reducer"),
    "MIRROR_PAD": _moved([_MARGINS], _PADDED, "MirrorPad"),
    "PACK": _binary("Pack", shape=[2, *IMAGE], valuesCount=2),
    "PAD": _moved([_MARGINS], _PADDED),
    "PADV2": lambda b, op: b.add(op, [b.x(), b.integers(_MARGINS), b.ones([1])], _PADDED),
    "PRELU": lambda b, op: b.add(op, [b.x(), b.weights([1, 1, 8])]),
    "QUANTIZE": _unary(dtype="int8"),
    "RESHAPE": _moved([[24, 8]], [24, 8]),
    "RESIZE_BILINEAR": _moved([[6, 7]], _PADDED, "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": _moved([[6, 7]], _PADDED, "ResizeNearestNeighbor"),
    "REVERSE_V2": _moved([[1]], IMAGE),
    "SELECT_V2": lambda b, op: b.add(op, [b.x(dtype="bool"), b.x(), b.x()]),
    "SHAPE": _unary("Shape", shape=[4], dtype="int32", outType=2),
    "SLICE": _moved([[0] * 4, _HALF], _HALF),
    "SPACE_TO_BATCH_ND": _moved(_BLOCKS, _BATCHED),
    "SPACE_TO_DEPTH": _unary("SpaceToDepth", shape=[1, 2, 3, 32], blockSize=2),
    "SPLIT": lambda b, op: b.add(op, [b.integers(2), b.x()], _HALF, "Split", count=2, numSplits=2),
    "SPLIT_V": _moved([[3, 3], 2], _HALF, "SplitV", count=2, numSplits=2),
    "SQUEEZE": _unary("Squeeze", shape=[4, 6, 8], squeezeDims=[0]),
    "STRIDED_SLICE": _moved([[0] * 4, _HALF, [1] * 4], _HALF, "StridedSlice"),
    "SVDF": Operators.svdf,
    "TFLite_Detection_PostProcess": Operators.detection,
    "TRANSPOSE": _moved([[0, 3, 1, 2]], [1, 8, 4, 6]),
    "TRANSPOSE_CONV": Operators.transposed,
    "TRANSPOSE_CONV:deep": lambda b, op: b.transposed(op, 21),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Operators.lstm,
    "UNPACK": _unary("Unpack", shape=[1, 6, 8], count=4, num=4, axis=1),
    "WHILE": Operators.loop,
}
#: By operator, with a variant after a colon.
CASES = {name: row for names, row in _ROWS.items() for name in names.split()}


def operator_model(name, dtype):
    b = Operators(dtype)
    CASES[name](b, name.partition(":")[0])
    return b.save(f"{name.replace(':', '-')}-{dtype}.tflite")
