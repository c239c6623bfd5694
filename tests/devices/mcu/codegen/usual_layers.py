"""Seeded random layers of the sizes that networks and their tiles have, to fit costs to."""

import numpy as np

from tests.devices.mcu.codegen.every_operator import MoreLayers

_CURVES = {
    "int8": "TANH",
    "int16": "TANH LOGISTIC RELU",
    "float32": "TANH LOGISTIC RELU EXP GELU HARD_SWISH ABS",
}


class UsualLayers(MoreLayers):
    #: Floats take long on a core with no FPU.
    @property
    def _is_small(self):
        return self.dtype == "float32"

    def _channels(self):
        return self.rng.choice([4, 8, 10, 16, 24, 32] + [48, 64, 96, 144] * (not self._is_small))

    #: Whether the images are large enough for a layer of few channels to matter.
    has_large_images = False

    def _image(self):
        if self.has_large_images:
            return [1, self.rng.choice([9, 12, 16]), self.rng.choice([8, 12, 20])]
        heights, widths = [1, 1, 2, 3, 4, 8], [3, 4, 7, 12]
        if not self._is_small:
            heights, widths = [*heights, 14], [*widths, 24]
        return [1, self.rng.choice(heights), self.rng.choice(widths)]

    #: If set, all the layers with no weights have this shape, as a recurrent cell's do.
    fixed_rows = None
    #: Whether float layers have int8 weights.
    has_byte_weights = False

    def _rows(self):
        rows = self.rng.choice([1, 1, 1, 2, 5, 16, 49]), self.rng.choice([3, 10, 16, 32, 64])
        return list(self.fixed_rows or rows)

    def _activation(self):
        return {"fusedActivationFunction": self.rng.choice([0, 0, 1, 1, 1, 3])}

    def _scale(self, dtype=None):
        zero = self.rng.choice([-128, -128, -128, 3]) if (dtype or self.dtype) == "int8" else 0
        return self.rng.uniform(0.01, 0.02), zero

    def _sliding(self, kernel, depth, channels, dilation=1):
        (_, height, width), stride = self._image(), self.rng.choice([1, 1, 2])
        stride = stride if kernel != (1, 1) and dilation == 1 else 1
        height = 1 if kernel[0] < kernel[1] and kernel[0] == 1 else height
        spans = (height, kernel[0] - 1), (width, (kernel[1] - 1) * dilation)
        is_valid = all(size > span for size, span in spans) and self.rng.random() < 0.5
        sizes = (-(-(size - span * is_valid) // stride) for size, span in spans)
        fields = {"padding": int(is_valid), "strideH": stride, "strideW": stride}
        return [1, height, width, depth], [1, *sizes, channels], fields | self._activation()

    def plain_filter(self):
        choice = self.rng.choice
        kernel = choice([(1, 1), (1, 1), (3, 3), (3, 3), (1, 3), (1, 5), (5, 5), (8, 4)])
        depth = self._channels() if kernel == (1, 1) else choice([1, 3, 6, 8, 16, 32])
        depth = choice([1, 3, 4]) if kernel[0] > 3 else depth
        channels, dilation = self._channels(), choice([1, 1, 2]) if kernel[0] == 1 else 1
        before, after, fields = self._sliding(kernel, depth, channels, dilation)
        shapes = before, (channels, *kernel, depth), 0, after
        return self._weighted("CONV_2D", "Conv2D", *shapes, fields | {"dilationWFactor": dilation})

    def first_filter(self):
        """Add a convolution of an image, a spectrogram or a few sensors."""
        choice = self.rng.choice
        kernel = choice([(3, 3), (3, 3), (3, 3), (5, 5), (7, 3), (8, 4), (1, 3), (1, 7)])
        depth, channels = choice([1, 1, 1, 2, 3, 3, 4]), choice([4, 8, 16, 32])
        before, after, fields = self._sliding(kernel, depth, channels)
        return self._weighted(
            "CONV_2D", "Conv2D", before, (channels, *kernel, depth), 0, after, fields
        )

    def depthwise_filter(self):
        kernel, depth = self.rng.choice([(3, 3)] * 4 + [(5, 5), (1, 4)]), self._channels()
        before, after, fields = self._sliding(kernel, depth, depth)
        shapes = before, (1, *kernel, depth), 3, after
        return self._weighted("DEPTHWISE_CONV_2D", "DepthwiseConv2D", *shapes, fields)

    def dense_layer(self):
        depth, units = self._channels() * self.rng.choice([1, 1, 4, 12]), self._channels()
        rows = self.rng.choice([1, 1, 1, 2])
        shapes = [rows, depth], (units, depth), 0, [rows, units]
        return self._weighted("FULLY_CONNECTED", "FullyConnected", *shapes, self._activation())

    def shared_weights(self):
        """Add the steps of an unrolled layer, whose inputs have scales of their own."""
        depth, units = self._channels(), self._channels()
        weights = self.stored([units, depth], (0.002, 0), "int8")
        steps = ([self.source([1, depth]), weights] for _ in range(3))
        return [
            self.layer("FULLY_CONNECTED", x, [1, units], (0.1, 0), "FullyConnected") for x in steps
        ]

    def _weighted(self, name, options, before, filters, axis, after, fields):
        if not self.has_byte_weights:
            return super()._weighted(name, options, before, filters, axis, after, fields)
        weights = self.stored(filters, (0.01, 0), "int8")
        inputs = [self.source(before), weights, self.stored([filters[axis]])]
        return self.layer(name, inputs, after, None, options, **fields)

    def matrix_product(self, name):
        rows, depth, units = (self.rng.choice([1, 4, 8, 16, 25, 32]) for _ in range(3))
        inputs = [self.source([rows, depth]), self.source([units, depth])]
        last = 0.2 * (256 if self.dtype == "int16" else 1), 0
        return self.layer(name, inputs, [rows, units], last, "BatchMatMul", adjY=True)

    def _window(self, depth, channels, dilations=(1, 1)):
        kernel, depth = self.rng.choice([(2, 2), (2, 2), (3, 3), (1, 2), (3, 3)]), self._channels()
        before, after, fields = self._sliding(kernel, depth, depth)
        if self.rng.random() < 0.3:  # a global pool
            kernel, after, fields = before[1:3], [1, 1, 1, depth], fields | {"padding": 1}
        return before, kernel, after, fields

    def _dims(self, least=1, most=4):
        return [self.rng.choice([2, 4, 8, 16]) for _ in range(max(least, 2))] + [16] * (most > 3)

    def _broadcast_shapes(self, count=2):
        rows = self._rows()
        others = [rows] if self.fixed_rows else [rows, rows, rows, rows[1:], [rows[0], 1]]
        return [rows, self.rng.choice(others)]

    def cut(self):
        after = [*self._image(), self.rng.choice([1, 3, self._channels()])]
        if self.rng.random() < 0.25:
            return self._moved("TRANSPOSE", [1, after[3], *after[1:3]], [[0, 2, 3, 1]], after)
        before = np.add(after, self.rng.choice([[0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 8]])).tolist()
        return self._moved("SLICE", before, [[0] * 4, after], after)

    def function(self, name):
        rows = self._rows()
        last = {"LOGISTIC": self._fraction(), "TANH": self._fraction(True)}.get(name, self._scale())
        options = "Gelu" if name == "GELU" else None
        return self.layer(name, [self.source(rows)], rows, last, options)

    def converted(self, before, after):
        rows, name = self._rows(), "DEQUANTIZE" if after == "float32" else "QUANTIZE"
        source = self.source(rows, dtype=before)
        return self.layer(name, [source], rows, self._scale(after), dtype=after)

    def softmax(self):
        rows = self._rows()
        return self.layer("SOFTMAX", [self.source(rows)], rows, self._fraction(), "Softmax", beta=1)

    def large_sum(self):
        return self.binary("ADD", [[self.rng.choice([32, 56, 128]), 32]] * 2)

    def others(self):
        """Add one layer for each kernel of this type that has no weights."""
        names = "ADD SUB MUL MAXIMUM SQUARED_DIFFERENCE"
        outputs = [self.binary(name) for name in names.split()]
        outputs += map(self.function, _CURVES[self.dtype].split())
        outputs += map(self.pool, ("AVERAGE_POOL_2D", "MAX_POOL_2D"))
        outputs += map(self.reduction, ("MEAN", "REDUCE_MAX"))
        outputs += self.softmax(), self.cut(), self.pad("PAD"), self.prelu("PRELU")
        outputs += map(self.resize, ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"))
        if self.dtype == "float32":
            return [*outputs, self.quotient("DIV"), self.of_positive("RSQRT")]
        outputs += self.converted(self.dtype, "float32"), self.converted("float32", self.dtype)
        return [*outputs, self.large_sum()] if self.dtype == "int8" else outputs

    def prelu(self, name):
        rows = self._rows()
        alpha = self.stored(rows[1:], (0.005, 0), "int8" if self.dtype == "int16" else self.dtype)
        return self.layer(name, [self.source(rows), alpha], rows, self._scale())

    def resize(self, name):
        before = [*self._image(), self._channels()]
        sizes, options = [2 * before[1], 2 * before[2]], name.title().replace("_", "")
        return self._moved(name, before, [sizes], [1, *sizes, before[3]], options)

    def finished(self, outputs):
        """The last layer is a view, which shows what timing a layer costs."""
        self.dtype, scale = "int8", (1, 0)
        shape = self._integers([4])
        view = self.layer("RESHAPE", [self.source([2, 2], scale), shape], [4], scale)
        return self.returns(*outputs, view).save()


def filters(seed, dtype, has_byte_weights=False):
    b = UsualLayers(seed, dtype)
    b.has_byte_weights = has_byte_weights
    methods = [b.plain_filter] * 28 + [b.depthwise_filter] * 14 + [b.dense_layer] * 12
    return b.finished([method() for method in methods + [b.cut] * 8])


def few_filters(seed):
    """With so few, the small layers get their own copies of the kernels too."""
    b, outputs = UsualLayers(seed), []
    for b.dtype in ("int8", "int16", "float32"):
        outputs += b.dense_layer(), b.plain_filter(), b.plain_filter(), b.depthwise_filter()
        outputs += (
            b.cut(),
            b.matrix_product("BATCH_MATMUL"),
            b.svdf("SVDF") if b.dtype == "int8" else b.dense_layer(),
        )
    return b.finished(outputs)


def first_filters(seed, dtype, has_byte_weights=False):
    """Each of these has its own copy of the kernel, as a network's first layers do."""
    b = UsualLayers(seed, dtype)
    b.has_byte_weights = has_byte_weights
    outputs = [b.plain_filter() for _ in range(7)]
    b.has_large_images = True
    return b.finished([*outputs, *(b.first_filter() for _ in range(13)), b.cut(), b.cut()])


def large_cuts(seed):
    b = UsualLayers(seed)
    b.has_large_images = True
    return b.finished([b.cut() for _ in range(24)])


def others(seed, times, fixed_rows=None):
    """With one layer for each kernel, its copy knows the layer's shape."""
    b, outputs = UsualLayers(seed), []
    b.fixed_rows = fixed_rows
    for b.dtype in ("int8", "int16", "float32") * times:
        outputs += b.others()
    b.dtype = "int8"
    return b.finished([*outputs, *(x for _ in range(times) for x in b.shared_weights())])


def recurrent(seed):
    b, outputs = UsualLayers(seed), []
    for b.dtype in ("int8", "int8", "int16", "float32", "float32"):
        outputs.append(b.lstm("UNIDIRECTIONAL_SEQUENCE_LSTM"))
    return b.finished(outputs)


def models():
    """Save each model in turn, and yield its path."""
    for seed, dtype in enumerate(["int8"] * 6 + ["uint8", "int16", "float32"] * 2):
        yield filters(seed, dtype)
    yield filters(19, "float32", has_byte_weights=True)
    yield from (few_filters(seed) for seed in range(20, 28))
    yield from (others(seed, 1) for seed in range(30, 36))
    yield from (others(seed, 4) for seed in range(40, 42))
    yield from (others(size, 2, (1, size)) for size in (12, 24, 48))
    yield from (recurrent(seed) for seed in range(50, 53))
    for seed, dtype in enumerate(["int8", "int8", "int16", "int16", "uint8", "float32"], 60):
        yield first_filters(seed, dtype)
    yield from (first_filters(seed, "float32", has_byte_weights=True) for seed in (70, 71))
    yield from (large_cuts(seed) for seed in (80, 81))
    yield from (first_filters(seed, "int16") for seed in range(90, 94))
