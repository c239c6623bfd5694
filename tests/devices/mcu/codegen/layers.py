"""Seeded random layers. Many stand side by side in one model, since a build is what costs."""

import math
import random

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_models import Builder

QUANTIZED = ("int8", "uint8", "int16")
#: The scales that TFLite fixes, as the steps in 1 and the zero point for each type.
_FRACTIONS = {"int8": (256, -128), "uint8": (256, 0), "int16": (32768, 0)}
_SIGNED_FRACTIONS = {"int8": (128, 0), "uint8": (128, 128), "int16": (32768, 0)}
#: The operators for which TFLite Micro can sum products of int16 in 32 bits.
_NARROW_SUMS = ("CONV_2D", "FULLY_CONNECTED")


def random_values(rng, shape, dtype):
    """Floats and wide integers stay small, so that their results can be told apart."""
    if dtype == "float32":
        return (rng.normal(0, 2, shape)).astype(np.float32)
    if dtype in QUANTIZED:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
    low, high = {"bool": (0, 2), "uint32": (0, 999)}.get(dtype, (-999, 999))
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


class Layers(Builder):
    """Each public method adds a layer of `dtype` on inputs of its own, and returns its output."""

    def __init__(self, seed=0, dtype="int8"):
        super().__init__()
        self.rng = random.Random(seed)
        self.numbers = np.random.default_rng(self.rng.getrandbits(32))
        self.dtype = dtype

    def scaled(self, tensor, steps, zero=0, axis=0):
        steps = list(np.atleast_1d(steps))
        self.graph.tensors[tensor].quantization = schema.QuantizationParametersT(
            scale=steps, zeroPoint=[zero] * len(steps), quantizedDimension=axis
        )
        return tensor

    def source(self, shape, scale=None, dtype=None):
        dtype = dtype or self.dtype
        return self._with_scale(self.input(shape, dtype), scale or self._scale(dtype), dtype)

    def stored(self, shape, scale=None, dtype=None):
        dtype = dtype or self.dtype
        values = np.asarray(random_values(self.numbers, shape, dtype))
        return self._with_scale(self.constant(values), scale or self._scale(dtype), dtype)

    def result(self, shape, scale, dtype=None, **fields):
        dtype = dtype or self.dtype
        return self._with_scale(self.tensor(list(shape), dtype, **fields), scale, dtype)

    def layer(self, name, inputs, shape, scale, options=None, dtype=None, **fields):
        outputs = [self.result(shape, scale, dtype)]
        return self.op(name, inputs, options=options, outputs=outputs, **fields)

    def _with_scale(self, tensor, scale, dtype):
        return self.scaled(tensor, *scale) if dtype in QUANTIZED and scale else tensor

    def _scale(self, dtype=None):
        zero = self.rng.choice([-128, -128, 0, self.rng.randint(-128, 127)])
        step, dtype = math.exp(self.rng.uniform(-5, -1.5)), dtype or self.dtype
        return (step / 256, 0) if dtype == "int16" else (step, zero + 128 * (dtype == "uint8"))

    def _fraction(self, is_signed=False):
        steps, zero = (_SIGNED_FRACTIONS if is_signed else _FRACTIONS).get(self.dtype, (1, 0))
        return 1 / steps, zero

    def _dims(self, least=1, most=4):
        return [self.rng.choice([1, 2, 3, 5, 8]) for _ in range(self.rng.randint(least, most))]

    def _integers(self, values):
        return self.constant(np.array(values, np.int32))

    def _activation(self):
        if self.dtype == "int32":  # TFLite Micro's ADD then ignores it
            return {}
        return {"fusedActivationFunction": self.rng.choice([0, 0, 0, 1, 1, 2, 3])}

    def _window(self, depth, channels, dilations=(1, 1)):
        choice = self.rng.choice
        batch, sizes = choice([1, 1, 1, 2]), [choice([1, 2, 3, 5, 6, 9]) for _ in "hw"]
        kernel = choice([(1, 1), (3, 3), *([(choice([1, 2, 3, 5]), choice([1, 2, 4, 7]))] * 2)])
        strides = [choice([1, 1, 2, 3]) for _ in "hw"]
        extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        is_valid = self.rng.random() < 0.5 and all(map(int.__le__, extents, sizes))
        spans = zip(sizes, extents, strides, strict=True)
        out = [-(-(size - (e - 1) * is_valid) // stride) for size, e, stride in spans]
        fields = {"padding": int(is_valid), "strideH": strides[0], "strideW": strides[1]}
        return [batch, *sizes, depth], kernel, [batch, *out, channels], fields | self._activation()

    def _weighted(self, name, options, before, filters, axis, after, fields):
        """Scale the weights so that outputs spread over their type, and few are at a limit."""
        rng, channels, first, last = self.rng, filters[axis], self._scale(), self._scale()
        most = rng.choice([1, 127, 127, 127, 128])  # 1 needs a left shift, and 128 gives -128
        weights = self.numbers.integers(-most, min(most, 127) + 1, filters).astype(np.int8)
        spread = most * 60 * math.sqrt(weights.size / channels)
        steps = self.numbers.uniform(25, 70, rng.choice([1, channels, channels])) / spread
        if len(steps) > 1 and rng.random() < 0.3:  # a pruned channel
            steps[rng.randrange(channels)] = rng.choice([1e-7, 4e-10, 1e-12])
        steps *= last[0] / first[0]
        bias_type, zero = "int32", 0
        if self.dtype == "uint8":
            weights, steps, zero = weights.view(np.uint8) ^ 128, steps[:1], rng.randint(120, 136)
        elif self.dtype == "int16":
            bias_type = rng.choice(["int32", "int64"]) if name in _NARROW_SUMS else "int64"
        stored = self.scaled(self.constant(weights), steps, zero, axis)
        inputs = [
            self.source(before, first),
            self.stored(filters) if self.dtype == "float32" else stored,
        ]
        if self.dtype == "float32":
            inputs.append(self.stored([channels]))
        elif rng.random() < 0.8 or self.dtype != "int8":
            bias = self.numbers.normal(0, spread, channels).astype(bias_type)
            inputs.append(self.scaled(self.constant(bias), steps * first[0]))
        if name == "TRANSPOSE_CONV":
            inputs[:2] = self._integers(after), inputs[1], inputs[0]
        return self.layer(name, inputs, after, last, options, **fields)

    def _convolved(self, depth, channels):
        dilations = [self.rng.choice([1, 1, 1, 2, 3]) for _ in "hw"]
        *shapes, fields = self._window(depth, channels, dilations)
        return *shapes, fields | {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}

    def convolution(self):
        groups = self.rng.choice([1] * 9 + [1 if self.dtype == "uint8" else 2])
        depth, channels = self.rng.choice([1, 2, 3, 4, 7, 16, 21]), groups * self.rng.randint(1, 9)
        before, kernel, after, fields = self._convolved(depth * groups, channels)
        filters = channels, *kernel, depth
        return self._weighted("CONV_2D", "Conv2D", before, filters, 0, after, fields)

    def depthwise(self):
        depth, times = self.rng.choice([1, 2, 3, 5, 8, 12, 19]), self.rng.choice([1, 1, 1, 1, 2, 3])
        before, kernel, after, fields = self._convolved(depth, depth * times)
        shapes = before, (1, *kernel, depth * times), 3, after
        fields["depthMultiplier"] = times
        return self._weighted("DEPTHWISE_CONV_2D", "DepthwiseConv2D", *shapes, fields)

    def fully_connected(self):
        rows, depth = self.rng.choice([1, 1, 2, 4]), self.rng.choice([1, 6, 31, 64, 125, 1100])
        units = self.rng.randint(1, 13)
        shapes = [rows, depth], (units, depth), 0, [rows, units]
        return self._weighted("FULLY_CONNECTED", "FullyConnected", *shapes, self._activation())

    def pool(self, name):
        depth, scale = self.rng.choice([1, 3, 4, 7, 18]), self._scale()
        before, (height, width), after, fields = self._window(depth, depth)
        fields |= {"filterHeight": height, "filterWidth": width}
        return self.layer(name, [self.source(before, scale)], after, scale, "Pool2D", **fields)

    def reduction(self, name="MEAN"):
        dims, keeps, scale = self._dims(), self.rng.random() < 0.5, self._scale()
        axes = self.rng.sample(range(len(dims)), self.rng.randint(1, len(dims)))
        after = np.zeros(dims).sum(tuple(axes), keepdims=keeps).shape
        listed = self._integers([axis - self.rng.choice([0, len(dims)]) for axis in axes])
        last = self.rng.choice([scale, (scale[0] * self.rng.uniform(0.3, 2), scale[1])])
        inputs, last = [self.source(dims, scale), listed], scale if "REDUCE" in name else last
        return self.layer(name, inputs, after, last, "Reducer", keepDims=keeps)

    def softmax(self):
        dims, beta = [*self._dims(1, 2), self.rng.randint(1, 40)], self.rng.choice([1.0, 0.6, 9.0])
        inputs = [self.source(dims)]
        return self.layer("SOFTMAX", inputs, dims, self._fraction(), "Softmax", beta=beta)

    def _broadcast_shapes(self, count=2):
        dims = self._dims()
        shapes = [[self.rng.choice([size] * 3 + [1]) for size in dims] for _ in range(count)]
        shapes[1] = shapes[1][self.rng.choice([0, 0, len(dims) - 1]) :]
        return shapes

    def binary(self, name, shapes=None):
        rng, scales, shapes = (
            self.rng,
            [self._scale(), self._scale()],
            shapes or self._broadcast_shapes(),
        )
        is_choice = name in ("MAXIMUM", "MINIMUM")
        inputs = [self.source(shapes[0], scales[0])]
        inputs.append(
            (self.stored if rng.random() < 0.3 else self.source)(shapes[1], scales[not is_choice])
        )
        rng.shuffle(inputs)
        a, b, steps = scales[0][0], scales[1][0], 150 * (256 if self.dtype == "int16" else 1)
        step = {"MUL": a * b * steps, "SQUARED_DIFFERENCE": (a + b) ** 2 * steps}.get(name, a + b)
        last = scales[0] if is_choice else (step * rng.uniform(0.5, 2), self._scale()[1])
        options = (
            (name.title(), self._activation()) if name in ("ADD", "SUB", "MUL") else (None, {})
        )
        if self.dtype == "int16" and name in ("ADD", "SUB"):
            options[1]["potScaleInt16"] = False
        return self.layer(
            name, inputs, np.broadcast_shapes(*shapes), last, options[0], **options[1]
        )

    def curve(self, name):
        first, options, fields = self._scale(), None, {}
        last = first[0] * self.rng.uniform(0.4, 2), self._scale()[1]
        # TFLite Micro's RELU6 ignores its output's scale.
        last = {"LOGISTIC": self._fraction(), "TANH": self._fraction(True), "RELU6": first}.get(
            name, last
        )
        if name == "LEAKY_RELU":
            options, fields = "LeakyRelu", {"alpha": self.rng.uniform(-0.2, 1.2)}
        if name == "GELU":
            options, fields = "Gelu", {"approximate": self.rng.random() < 0.5}
        if name == "RSQRT":
            first, last = (
                (first[0], -128),
                (self.rng.uniform(0.001, 0.01) / first[0] ** 0.5, last[1]),
            )
        return self.layer(name, [self.source([3, 101], first)], [3, 101], last, options, **fields)

    def conversion(self, before, after):
        name = "DEQUANTIZE" if after == "float32" else "QUANTIZE"
        first, last = (self._scale(dtype) for dtype in (before, after))
        last = self.rng.choice([last, (1 / 16, last[1])])
        source = self.source([203], first, before)
        result = self.layer(name, [source], [203], last, dtype=after)
        for tensor, dtype, scale in ((source, before, first), (result, after, last)):
            if dtype == "int32":
                self.scaled(tensor, *scale)
        return result

    def _moved(self, name, dims, arguments, after, options=None, **fields):
        scale = self._scale()
        inputs = [self.source(dims, scale), *map(self._integers, arguments)]
        if name == "PADV2":
            inputs.append(self.stored([1], scale))
        return self.layer(name, inputs, after, scale, options, **fields)

    def pad(self, name):
        dims = self._dims()
        margins = [[self.rng.choice([0, 0, 1, 2]) for _ in "ab"] for _ in dims]
        return self._moved(name, dims, [margins], np.pad(np.zeros(dims), margins).shape)

    def transpose(self):
        dims = self._dims(2)
        order = self.rng.sample(range(len(dims)), len(dims))
        return self._moved("TRANSPOSE", dims, [order], [dims[axis] for axis in order])

    def slice(self):
        dims = self._dims()
        begins = [self.rng.randrange(size) for size in dims]
        after = [self.rng.randint(1, size - at) for size, at in zip(dims, begins, strict=True)]
        sizes = [
            -1 if at + n == size else n for at, n, size in zip(begins, after, dims, strict=True)
        ]
        return self._moved("SLICE", dims, [begins, sizes], after)

    def strided_slice(self):
        rng, dims, parts, after = self.rng, self._dims(), [], []
        masks = {"beginMask": 0, "endMask": 0, "shrinkAxisMask": 0}
        for axis, size in enumerate(dims):
            if rng.random() < 0.2:
                masks["shrinkAxisMask"] |= 1 << axis
                parts.append((at := rng.randrange(-size, size), at + 1, 1))
                continue
            kept = range(0)
            while not kept:
                ends = [rng.choice([None, rng.randint(-size, size + 1)]) for _ in "ab"]
                kept = range(size)[slice(*ends, stride := rng.choice([1, 1, 2, 3, -1, -2]))]
            masks["beginMask"] |= (ends[0] is None) << axis
            masks["endMask"] |= (ends[1] is None) << axis
            parts.append((ends[0] or 0, ends[1] or 0, stride))
            after.append(len(kept))
        arguments = zip(*parts, strict=True)
        return self._moved("STRIDED_SLICE", dims, arguments, after, "StridedSlice", **masks)

    def concatenation(self):
        dims, scale = self._dims(), self._scale()
        axis, sizes = self.rng.randrange(len(dims)), self._dims(2, 3)
        *shapes, after = ([*dims[:axis], n, *dims[axis + 1 :]] for n in (*sizes, sum(sizes)))
        inputs = [self.source(shape, scale) for shape in shapes]
        axis -= self.rng.choice([0, len(dims)])
        return self.layer("CONCATENATION", inputs, after, scale, "Concatenation", axis=axis)

    def views(self):
        """All three lie in their input's memory, which is read again afterwards."""
        scale = self._scale()
        x = self.source([6, 1, 5], scale)
        y = self.layer("SQUEEZE", [x], [6, 5], scale, "Squeeze", squeezeDims=[1])
        y = self.layer("EXPAND_DIMS", [y, self._integers([0])], [1, 6, 5], scale)
        y = self.layer("RESHAPE", [y, self._integers([6, 1, 5])], [6, 1, 5], scale)
        return self.layer("CONCATENATION", [x, y], [6, 2, 5], scale, "Concatenation", axis=1)


def tuned_layers(seed):
    """Save the kinds of layer that have tuned kernels, in more shapes than get a kernel each."""
    b = Layers(seed)
    outputs = [b.convolution() for _ in range(24)]
    outputs += (b.depthwise() for _ in range(14))
    outputs += (b.fully_connected() for _ in range(10))
    outputs += (b.pool(name) for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D") * 4)
    outputs += (b.binary(name) for name in ("ADD", "SUB") * 2)
    for shapes in ([[3, 7, 51]] * 2, [[3, 7, 51], [51]], [[3, 7, 51], [3, 7, 1]]):  # with tables
        outputs += (b.binary(name, shapes) for name in ("ADD", "SUB"))
    return b.returns(*outputs).save()


def extreme_layers():
    """Save dense layers on each side of what 24 bits hold, with sums that come close to that."""
    b, outputs = Layers(), []
    for rows in (1, 3):
        for depth, weight in ((516, 127), (517, 127), (516, -127), (517, -127), (64, -128)):
            weights = b.scaled(b.constant(np.full((2, depth), weight, np.int8)), 1 / (depth * 160))
            inputs = [b.source([rows, depth], (1, 0)), weights]
            outputs.append(b.layer("FULLY_CONNECTED", inputs, [rows, 2], (1, 0), "FullyConnected"))
    return b.returns(*outputs).save()
