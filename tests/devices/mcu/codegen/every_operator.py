"""Random layers of every operator and type that the compiler takes, and who judges each."""

import numpy as np

from profiler_cli.devices.mcu.codegen.rules import ALL_TYPES, RULES
from tests.devices.mcu.codegen.layers import QUANTIZED, Layers


class MoreLayers(Layers):
    """Each method takes the operator's name, and returns an output or a list of them."""

    def transposed(self, name):
        depth, channels = self.rng.choice([1, 3, 4, 9]), self.rng.randint(1, 9)
        after, kernel, before, fields = self._window(channels, depth)
        if self.dtype == "float32":  # TFLite Micro leaves the limits of floats unset
            fields["fusedActivationFunction"] = 0
        return self._weighted(
            name, "TransposeConv", before, (channels, *kernel, depth), 0, after, fields
        )

    def matrix_product(self, name):
        rng, (rows, depth, units) = self.rng, self._dims(3, 3)
        batches = rng.choice(
            [([], []), ([2], []), ([2], [2]), ([2, 1], [3]), ([1], [3]), ([2, 3], [2, 3])]
        )
        flips = {"adjX": rng.random() < 0.3, "adjY": rng.random() < 0.5}
        left = [*batches[0], *[rows, 3 * depth][:: -1 if flips["adjX"] else 1]]
        right = [*batches[1], *[3 * depth, units][:: -1 if flips["adjY"] else 1]]
        a, b = self._scale(), rng.choice([self._scale(), (0.001, 0)])
        inputs = [
            self.source(left, a),
            rng.choice([self.source, self.source, self.stored])(right, b),
        ]
        last = a[0] * b[0] * (2**17 if self.dtype == "int16" else 900), self._scale()[1]
        after = [*np.broadcast_shapes(*batches), rows, units]
        return self.layer(name, inputs, after, last, "BatchMatMul", **flips)

    def _weights(self, shape, step, dtype="int8"):
        if self.dtype == "float32":
            return self.constant(self.numbers.normal(0, 0.3, shape).astype(np.float32))
        return self.stored(shape, (step * self.rng.uniform(0.5, 2), 0), dtype)

    def _biases(self, count, step, dtype="int32"):
        if self.dtype == "float32":
            return self.stored([count])
        return self.scaled(self.stored([count], None, dtype), step)

    def lstm(self, name):
        rng, (batch, steps), depth, units = (
            self.rng,
            self._dims(2, 2),
            self.rng.randint(1, 19),
            self.rng.randint(1, 11),
        )
        is_time_major, is_wide = rng.random() < 0.5, self.dtype == "int16"
        outer = [steps, batch] if is_time_major else [batch, steps]
        hidden = (2**-15, 0) if is_wide else (rng.uniform(0.004, 0.008), rng.randint(-9, 9))
        inputs = [
            self.source([*outer, depth], (2**-14, 0) if is_wide else (0.02, rng.randint(-50, 50)))
        ]
        inputs += (self._weights([units, size], 0.003) for size in (depth, units) for _ in range(4))
        inputs += [-1] * 3 + [
            self._biases(units, 1, "int64" if is_wide else "int32") for _ in range(4)
        ]
        cell = (2.0 ** rng.randint(-14, -10), 0), "int16" if self.dtype in QUANTIZED else None
        inputs += -1, -1, self.result([batch, units], hidden, isVariable=True)
        inputs += [self.result([batch, units], *cell, isVariable=True)] + [-1] * 4
        fields = {
            "timeMajor": is_time_major,
            "cellClip": rng.choice([0.0, 0.7]),
            "fusedActivationFunction": 4,
        }
        return self.layer(
            name, inputs, [*outer, units], hidden, "UnidirectionalSequenceLSTM", **fields
        )

    def svdf(self, name):
        (batch, rank, units), memory, depth = (
            self._dims(3, 3),
            self.rng.randint(1, 9),
            self.rng.randint(1, 19),
        )
        state_type = self.rng.choice(["int8", "int16"]) if self.dtype == "int8" else self.dtype
        wider = 256 if state_type == "int16" else 1
        state = 0.1 / wider, 0 if wider > 1 else self.rng.choice([0, 7])
        inputs = [self.source([batch, depth], (0.02, self.rng.randint(-50, 50)))]
        inputs += (
            self._weights([units * rank, depth], 0.005),
            self.stored([units * rank, memory], (0.001, 0), state_type),
        )
        inputs.append(self._biases(units, state[0] * 0.001))
        inputs.append(
            self.result([batch, memory * units * rank], state, state_type, isVariable=True)
        )
        fields = {"rank": rank, "fusedActivationFunction": self.rng.choice([0, 1])}
        return self.layer(name, inputs, [batch, units], (0.02 * wider, 5), "SVDF", **fields)

    def variable(self, name):
        """Returns what the call before was given."""
        dims, scale = self._dims(), self._scale()
        handle = self.op(
            "VAR_HANDLE", [], [], "resource", "VarHandle", sharedName=f"v{len(self.graph.tensors)}"
        )
        old = self.layer("READ_VARIABLE", [handle], dims, scale)
        self.op("ASSIGN_VARIABLE", [handle, self.source(dims, scale)], outputs=[])
        return old

    def position(self, name):
        dims = self._dims()
        axis, kind = self.rng.randrange(len(dims)), "int32"
        inputs = [self.source(dims), self._integers([axis - self.rng.choice([0, len(dims)])])]
        after = dims[:axis] + dims[axis + 1 :]
        return self.layer(
            name, inputs, after, None, name.title().replace("_", ""), kind, outputType=2
        )

    def running_sum(self, name):
        dims, scale = self._dims(), self._scale()
        inputs = [
            self.source(dims, scale),
            self._integers(self.rng.randrange(-len(dims), len(dims))),
        ]
        fields = {"exclusive": self.rng.random() < 0.5, "reverse": self.rng.random() < 0.5}
        return self.layer(
            name, inputs, dims, (scale[0] * self.rng.uniform(3, 9), -70), "Cumsum", **fields
        )

    def softmaxes(self, name):
        wide = (
            [
                self.layer(
                    name,
                    [self.source([4, 9])],
                    [4, 9],
                    (2**-16, -32768),
                    "Softmax",
                    "int16",
                    beta=1.0,
                )
            ]
            if self.dtype == "int8"
            else []
        )
        return [self.softmax(), *wide]

    def normalization(self, name):
        dims = [*self._dims(1, 2), self.rng.randint(1, 40)]
        scale, options = (
            ((1 / 16, 127), None) if name == "LOG_SOFTMAX" else ((1 / 128, 0), "L2Norm")
        )
        return self.layer(name, [self.source(dims)], dims, scale, options)

    def quotient(self, name):
        """A quotient under one step makes TFLite shift by over 31 bits, so there is none."""
        shapes, scales = self._broadcast_shapes(), [self._scale(), (self._scale()[0], 0)]
        divisors = self.numbers.integers(1, 32, shapes[1]) * self.numbers.choice([-1, 1], shapes[1])
        values = (divisors / 37 if self.dtype == "float32" else divisors).astype(self.dtype)
        inputs = [
            self.source(shapes[0], scales[0]),
            self._with_scale(self.constant(values), scales[1], self.dtype),
        ]
        last = scales[0][0] / scales[1][0] * self.rng.uniform(0.02, 0.06), self._scale()[1]
        options = ("Div", self._activation()) if name == "DIV" else (None, {})
        return self.layer(
            name, inputs, np.broadcast_shapes(*shapes), last, options[0], **options[1]
        )

    def prelu(self, name):
        dims, first, slopes = (
            self._dims(4, 4),
            self._scale(),
            "int8" if self.dtype == "int16" else self.dtype,
        )
        alpha = self.stored(
            [self.rng.choice([1, n]) for n in dims[1:]], (0.005, self._scale(slopes)[1]), slopes
        )
        last = first[0] * self.rng.uniform(0.8, 2), self._scale()[1]
        return self.layer(name, [self.source(dims, first), alpha], dims, last)

    def sum_of_all(self, name):
        dims, scale = self._dims(), (self._scale()[0], self.rng.choice([0, -9]))
        inputs = [self.source(dims, scale) for _ in range(self.rng.randint(2, 4))]
        return self.layer(name, inputs, dims, (scale[0] * self.rng.uniform(1.5, 4), 3))

    def comparison(self, name):
        shapes, scale = self._broadcast_shapes(), self._scale()
        x = self.source(shapes[0], scale)
        others = x, self.source(shapes[1], self.rng.choice([scale, self._scale()]))
        sizes = shapes[0], np.broadcast_shapes(*shapes)
        return [
            self.layer(name, [x, y], n, None, None, "bool")
            for y, n in zip(others, sizes, strict=True)
        ]

    def choice(self, name):
        shapes, scale = self._broadcast_shapes(3), self._scale()
        if name == "SELECT":
            shapes = [self.rng.choice([shapes[0], shapes[0][:1]]), shapes[0], shapes[0]]
        inputs = [
            self.source(shapes[0], None, "bool"),
            *(self.source(each, scale) for each in shapes[1:]),
        ]
        return self.layer(
            name, inputs, shapes[1] if name == "SELECT" else np.broadcast_shapes(*shapes), scale
        )

    def of_positive(self, name):
        if self.dtype != "float32":
            return self.curve(name)
        return self.layer(name, [self.curve("ABS")], [3, 101], None)

    def conversions(self, name):
        targets = {
            "uint8": "int8",
            "int32": "int8 int16",
            "int16": "int8 int16 int32",
            "float32": "int8 int16",
        }
        wanted = (
            "float32" if name == "DEQUANTIZE" else targets.get(self.dtype, "int8 uint8 int16 int32")
        )
        return [self.conversion(self.dtype, after) for after in wanted.split()]

    def casts(self, name):
        targets = ["int8", "int16", "int32", "float32"]
        if self.dtype in ("uint8", "int64"):
            targets += "uint8", "int64", "bool"
        return [self.layer(name, [self.source([37])], [37], None, None, after) for after in targets]

    def reversal(self, name):
        dims = self._dims()
        return self._moved(name, dims, [[self.rng.randrange(len(dims))]], dims)

    def broadcast(self, name):
        small, other = self._broadcast_shapes()
        after = np.broadcast_shapes(small, other)
        return self._moved(name, other, [after], after)

    def tile(self, name):
        dims = self._dims()
        times = [self.rng.randint(1, 3) for _ in dims]
        return self._moved(name, dims, [times], np.multiply(dims, times))

    def depth_move(self, name):
        (n, height, width, depth), block = self._dims(4, 4), self.rng.choice([2, 3])
        shapes = [n, height * block, width * block, depth], [n, height, width, depth * block**2]
        before, after = shapes[:: 1 if name == "SPACE_TO_DEPTH" else -1]
        return self._moved(name, before, [], after, name.title().replace("_", ""), blockSize=block)

    def batch_move(self, name):
        n, *counts, depth = self._dims(3, 4)
        blocks = [self.rng.randint(1, 3) for _ in counts]
        margins = [[self.rng.randrange(b), int(c > 1)] for b, c in zip(blocks, counts, strict=True)]
        sizes = np.multiply(blocks, counts) - np.sum(margins, 1)
        shapes = [n, *sizes, depth], [n * np.prod(blocks), *counts, depth]
        before, after = shapes[:: 1 if name == "SPACE_TO_BATCH_ND" else -1]
        return self._moved(name, before, [blocks, margins], after)

    def split(self, name):
        dims, scale, sizes = self._dims(), self._scale(), self._dims(2, 4)
        axis = self.rng.randrange(len(dims))
        sizes = {"SPLIT": sizes[:1] * len(sizes), "UNPACK": [1] * len(sizes)}.get(name, sizes)
        whole, *parts = ([*dims[:axis], n, *dims[axis + 1 :]] for n in (sum(sizes), *sizes))
        parts = [dims[:axis] + dims[axis + 1 :] if name == "UNPACK" else part for part in parts]
        x, outputs = self.source(whole, scale), [self.result(part, scale) for part in parts]
        axis -= self.rng.choice([0, len(dims)])
        inputs, fields = {
            "SPLIT": ([self._integers(axis), x], {"numSplits": len(sizes)}),
            "SPLIT_V": (
                [x, self._integers(sizes), self._integers(axis)],
                {"numSplits": len(sizes)},
            ),
            "UNPACK": ([x], {"num": len(sizes), "axis": axis}),
        }[name]
        self.op(name, inputs, options=name.title().replace("_", ""), outputs=outputs, **fields)
        return outputs

    def stack(self, name):
        dims, scale, count = self._dims(1, 3), self._scale(), self.rng.randint(1, 4)
        axis = self.rng.randint(0, len(dims))
        inputs, after = (
            [self.source(dims, scale) for _ in range(count)],
            [*dims[:axis], count, *dims[axis:]],
        )
        return self.layer(
            name,
            inputs,
            after,
            scale,
            "Pack",
            valuesCount=count,
            axis=axis - self.rng.choice([0, len(after)]),
        )

    def joins(self, name):
        if self.dtype != "uint8":
            return self.concatenation()
        return self.layer(
            name, [self.source([1, 99]) for _ in "ab"], [2, 99], self._scale(), "Concatenation"
        )

    def mirror(self, name):
        dims, mode = self._dims(), self.rng.randrange(2)
        margins = [[self.rng.randrange(size + mode) for _ in "ab"] for size in dims]
        return self._moved(name, dims, [margins], np.sum(margins, 1) + dims, "MirrorPad", mode=mode)

    def filled(self, name):
        dims, scale = self._dims(), (0.1, 0)
        if name == "ZEROS_LIKE":
            return self.layer(name, [self.source(dims, scale)], dims, scale)
        parts = [
            self.layer(name, [self._integers(dims), value([], scale)], dims, scale)
            for value in (self.source, self.stored)
        ]
        return self.layer("PACK", parts, [2, *dims], scale, "Pack", valuesCount=2)

    def shape(self, name):
        dims = self._dims()
        return self.layer(
            name,
            [self.source(dims)],
            [len(dims)],
            None,
            "Shape",
            outType={"int32": 2, "int64": 4}[self.dtype],
        )

    def common_shape(self, name):
        sizes = self.op("CAST", [self._indices([3], 1)], [3], self.dtype)
        sizes = self.op(
            "ADD", [sizes, self.constant(np.ones(1, self.dtype))], [3], self.dtype, "Add"
        )
        return self.layer(
            name, [self.constant(np.array([5, 1, 1, 2], self.dtype)), sizes], [4], None
        )

    def _indices(self, shape, limits):
        """Return indices that the model computes, from 0 up to `limits` along the last axis."""
        x = self.op("MAXIMUM", [self.input(shape, "int32"), self._integers(0)], shape, "int32")
        x = self.op("DIV", [x, self._integers(160)], shape, "int32", "Div")
        return self.op("MINIMUM", [x, self._integers(limits)], shape, "int32")

    def slices(self, name):
        dims, scale = self._dims(), self._scale()
        after = [self.rng.randint(1, size) for size in dims]
        corner, x = self._indices([len(dims)], np.subtract(dims, after)), self.source(dims, scale)
        if name == "DYNAMIC_UPDATE_SLICE":
            return self.layer(name, [x, self.source(after, scale), corner], dims, scale)
        return [self.slice(), self.layer(name, [x, corner, self._integers(after)], after, scale)]

    def gather(self, name):
        dims, scale, counts = self._dims(2), self._scale(), self._dims(1, 2)
        x = self.rng.choice([self.source, self.stored])(dims, scale)
        if name == "GATHER_ND":
            rank = self.rng.randint(1, len(dims))
            indices = self._indices([*counts, rank], np.subtract(dims[:rank], 1))
            return self.layer(name, [x, indices], [*counts, *dims[rank:]], scale)
        if name == "EMBEDDING_LOOKUP":
            inputs = [self._indices(counts[:1], dims[0] - 1), self.stored(dims, (0.1, 0))]
            types = {self.dtype: None, "float32": None}
            return [
                self.layer(name, inputs, [counts[0], *dims[1:]], (0.1, 0), None, t) for t in types
            ]
        axis = self.rng.randrange(len(dims))
        batches = self.rng.randint(0, min(axis, 1))
        inputs = [x, self._indices([*dims[:batches], *counts], dims[axis] - 1)]
        after = [*dims[:axis], *counts, *dims[axis + 1 :]]
        return self.layer(name, inputs, after, scale, "Gather", axis=axis, batchDims=batches)

    def resize(self, name):
        dims, sizes = self._dims(4, 4), [self.rng.randint(1, 13) for _ in "hw"]
        fields = self.rng.choice([{}, {"alignCorners": True}, {"halfPixelCenters": True}])
        options = name.title().replace("_", "")
        return self._moved(name, dims, [sizes], [dims[0], *sizes, dims[3]], options, **fields)


def _nameless(method):
    return lambda b, name: method(b)


_MAKERS = {
    name: method
    for names, method in {
        "CONV_2D": _nameless(Layers.convolution),
        "DEPTHWISE_CONV_2D": _nameless(Layers.depthwise),
        "FULLY_CONNECTED": _nameless(Layers.fully_connected),
        "TRANSPOSE_CONV": MoreLayers.transposed,
        "BATCH_MATMUL": MoreLayers.matrix_product,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": MoreLayers.lstm,
        "SVDF": MoreLayers.svdf,
        "READ_VARIABLE ASSIGN_VARIABLE": MoreLayers.variable,
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": Layers.pool,
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ALL REDUCE_ANY": Layers.reduction,
        "ARG_MAX ARG_MIN": MoreLayers.position,
        "CUMSUM": MoreLayers.running_sum,
        "SOFTMAX": MoreLayers.softmaxes,
        "LOG_SOFTMAX L2_NORMALIZATION": MoreLayers.normalization,
        "ADD SUB MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE LOGICAL_AND LOGICAL_OR": Layers.binary,
        "DIV FLOOR_DIV FLOOR_MOD": MoreLayers.quotient,
        "PRELU": MoreLayers.prelu,
        "ADD_N": MoreLayers.sum_of_all,
        "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": MoreLayers.comparison,
        "SELECT SELECT_V2": MoreLayers.choice,
        "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU LOGISTIC TANH HARD_SWISH": Layers.curve,
        "ABS GELU EXP ELU SIN COS FLOOR CEIL ROUND NEG SQUARE LOGICAL_NOT": Layers.curve,
        "LOG SQRT RSQRT": MoreLayers.of_positive,
        "QUANTIZE DEQUANTIZE": MoreLayers.conversions,
        "CAST": MoreLayers.casts,
        "RESHAPE SQUEEZE EXPAND_DIMS": _nameless(Layers.views),
        "TRANSPOSE": _nameless(Layers.transpose),
        "REVERSE_V2": MoreLayers.reversal,
        "BROADCAST_TO": MoreLayers.broadcast,
        "TILE": MoreLayers.tile,
        "SPACE_TO_DEPTH DEPTH_TO_SPACE": MoreLayers.depth_move,
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": MoreLayers.batch_move,
        "SPLIT SPLIT_V UNPACK": MoreLayers.split,
        "PACK": MoreLayers.stack,
        "CONCATENATION": MoreLayers.joins,
        "PAD PADV2": Layers.pad,
        "MIRROR_PAD": MoreLayers.mirror,
        "FILL ZEROS_LIKE": MoreLayers.filled,
        "SHAPE": MoreLayers.shape,
        "BROADCAST_ARGS": MoreLayers.common_shape,
        "SLICE DYNAMIC_UPDATE_SLICE": MoreLayers.slices,
        "STRIDED_SLICE": _nameless(Layers.strided_slice),
        "GATHER GATHER_ND EMBEDDING_LOOKUP": MoreLayers.gather,
        "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR": MoreLayers.resize,
    }.items()
    for name in names.split()
}


def add_layer(b, name, dtype):
    """Add a random layer, and return its outputs."""
    b.dtype = dtype
    found = _MAKERS[name](b, name)
    return found if isinstance(found, list) else [found]


#: Beside uint8, what TFLite Micro has no kernel for, or gets wrong. A type of None stands for all.
_LITERT_ONLY = {
    None: "RELU_N1_TO_1 RELU_0_TO_1 REDUCE_PROD REDUCE_ANY SELECT TILE GELU SPACE_TO_BATCH_ND",
    "int8": "EXP",
    "int16": "EXP REDUCE_MAX REDUCE_MIN EQUAL NOT_EQUAL BATCH_TO_SPACE_ND "
    "MIRROR_PAD GATHER GATHER_ND RESIZE_BILINEAR FILL",
    "int32": "SUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN CUMSUM FLOOR_DIV FLOOR_MOD ADD_N NEG",
    "int64": "ADD SUB MUL CAST SHAPE BROADCAST_ARGS",
}
_NO_JUDGE = {
    "int16": "SPACE_TO_DEPTH DEPTH_TO_SPACE ZEROS_LIKE LESS LESS_EQUAL GREATER GREATER_EQUAL"
}
#: Moving an element is the same for any type of one width.
_MOVED_TYPES = ("int8", "int16", "float32")


def judge_of(name, dtype):
    if name in _NO_JUDGE.get(dtype, "").split():
        return None
    if RULES[name].types == ALL_TYPES and name != "CAST" and dtype not in _MOVED_TYPES:
        return "litert" if (name, dtype) == ("CONCATENATION", "uint8") else None
    is_lacking = name in f"{_LITERT_ONLY[None]} {_LITERT_ONLY.get(dtype, '')}".split()
    return "litert" if is_lacking or (dtype == "uint8" and "QUANTIZE" not in name) else "micro"


def every_layer(seed, judge, is_float):
    """Save one layer of each operator and type that a runtime judges."""
    b, outputs = MoreLayers(seed), []
    for name, rule in RULES.items():
        for dtype in rule.types.split():
            if judge_of(name, dtype) == judge and (dtype == "float32") == is_float:
                outputs += add_layer(b, name, dtype)
    return b.returns(*outputs).save()


def integer_layers(seed):
    return every_layer(seed, "micro", False)


def float_layers(seed):
    return every_layer(seed, "micro", True)
