"""Random networks that each spend most of their time in one kind of kernel.

Every size is drawn from a wide range on a log scale, and none is taken from a real model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, NamedTuple

Shape = tuple[int, ...]
_MAX_TRIES = 2000
_MAX_POOL_WIDTH = 32
_SMALL_FRACTION, _FEW_MACS, _MIN_FRACTION = 0.25, 1_000_000, 1 / 300
#: The MACs that take about as long as one element of a slow operator without any.
_MACS_PER_ELEMENT = 100


class NetworkTensor(NamedTuple):
    """A tensor: the number of the step that makes it, or -1 for the input."""

    step: int
    shape: Shape


@dataclass(frozen=True, slots=True)
class NetworkOp:
    """One operator. Each writer has a function of the name `op`, which takes the `settings`."""

    op: str
    inputs: tuple[NetworkTensor, ...]
    shape: Shape
    settings: dict[str, Any]


@dataclass(slots=True)
class Network:
    """Steps from one input. The last one's result is the output."""

    input_shape: Shape
    steps: list[NetworkOp] = field(default_factory=list)
    macs: int = 0
    weights: int = 0

    @property
    def last(self) -> NetworkTensor:
        """The latest tensor."""
        shape = self.steps[-1].shape if self.steps else self.input_shape
        return NetworkTensor(len(self.steps) - 1, shape)

    @property
    def sizes(self) -> list[int]:
        """The elements of each tensor."""
        return [math.prod(shape) for shape in (self.input_shape, *(s.shape for s in self.steps))]

    def then(
        self, op: str, *others: NetworkTensor, shape: Sequence[int] = (), **settings: Any
    ) -> NetworkTensor:
        """Apply an operator to the latest tensor. By default the shape stays the same."""
        inputs = (self.last, *others)
        self.steps.append(NetworkOp(op, inputs, tuple(shape) or self.last.shape, settings))
        return self.last

    def convolve(
        self, channels: int, window: int, stride: int = 1, groups: int = 1, pads: bool = True
    ) -> NetworkTensor:
        """Add a convolution with a bias and a ReLU."""
        shape = (*self._map_after(1 if pads else window, stride), channels)
        depth = window * window * self.last.shape[-1] // groups
        self.macs += math.prod(shape) * depth
        self.weights += channels * depth
        settings = {"window": window, "stride": stride, "groups": groups, "pads": pads}
        return self.then("convolve", shape=shape, **settings)

    def pool(self, kind: str, window: int, stride: int, pads: bool = True) -> NetworkTensor:
        """Add pooling of the kind `max` or `average`."""
        shape = (*self._map_after(1 if pads else window, stride), self.last.shape[-1])
        return self.then("pool", shape=shape, kind=kind, window=window, stride=stride, pads=pads)

    def dense(self, units: int) -> NetworkTensor:
        """Add a product with weights, and a bias."""
        self.macs += math.prod(self.last.shape) * units
        self.weights += self.last.shape[-1] * units
        return self.then("dense", shape=(*self.last.shape[:-1], units))

    def multiply(self, other: NetworkTensor) -> NetworkTensor:
        """Add a product of two stacks of matrices."""
        self.macs += math.prod(self.last.shape) * other.shape[-1]
        return self.then("multiply", other, shape=(*self.last.shape[:-1], other.shape[-1]))

    def _map_after(self, window: int, stride: int) -> Shape:
        batch, *sides, _ = self.last.shape
        return batch, *(max(0, side - window) // stride + 1 for side in sides)


NetworkGenerator = Callable[["SizeSampler"], Network]


@dataclass(frozen=True, slots=True)
class SizeLimits:
    """The largest network that suits a device."""

    macs: int
    tensor_elements: int
    weights: int

    def admits(self, network: Network, min_fraction: float) -> bool:
        """Return whether a network fits, and has at least some fraction of the maximum work."""
        work = network.macs + _MACS_PER_ELEMENT * sum(network.sizes) // 4
        fits = max(network.sizes) <= self.tensor_elements and network.weights <= self.weights
        return fits and min_fraction * self.macs <= work <= self.macs


class SizeSampler(Random):
    """A random generator of layer sizes."""

    def size(self, low: int, high: int, multiple: int = 1) -> int:
        """Return a size that is as likely to be in any one octave as in another."""
        drawn = math.exp(self.uniform(math.log(low), math.log(high)))
        return multiple * max(1, round(drawn / multiple))

    def channels(self, high: int = 1536) -> int:
        """Return a count of channels. People choose multiples of 8, and mostly of 16."""
        return self.size(8, high, self.choice((8, 16, 16)))

    def image(self, channels: int) -> Network:
        """Start a network on a square image."""
        side = self.size(4, 256)
        return Network((1, side, side, channels))

    def repeats(self) -> range:
        """Return a range over the repeats of a block."""
        return range(self.size(2, 10))


def draw(generator: NetworkGenerator, sampler: SizeSampler, limits: SizeLimits) -> Network | None:
    """Draw a network within the size limits, or return None if the generator finds none."""
    # Most are large enough to show the rates, and some so small that they show a call's cost.
    small = replace(limits, macs=max(int(limits.macs * _MIN_FRACTION), _FEW_MACS))
    choices = [(limits, _MIN_FRACTION), (limits, 0.0)]  # on a fast device, memory keeps some small
    if sampler.random() < _SMALL_FRACTION:
        choices.insert(0, (small, 0.0))
    for within, min_fraction in choices:
        for _ in range(_MAX_TRIES):
            if within.admits(network := generator(sampler), min_fraction):
                return network
    return None


def _convolutions(
    sampler: SizeSampler, window: int, widths: tuple[int, int], groups: int = 1
) -> Network:
    net = sampler.image(widths[1])
    for turn in sampler.repeats():
        stride = 2 if sampler.random() < 0.15 else 1
        net.convolve(widths[turn % 2], window, stride, groups)
    return net


def _pointwise(sampler: SizeSampler) -> Network:
    return _convolutions(sampler, 1, (sampler.channels(), sampler.channels()))


def _convolution(sampler: SizeSampler) -> Network:
    window = sampler.choice((3, 3, 3, 3, 5, 7))
    return _convolutions(sampler, window, (sampler.channels(768), sampler.channels(768)))


def _irregular(sampler: SizeSampler) -> Network:
    groups = sampler.choice((1, 2, 3, 4, 8))
    narrow, wide = (groups * (sampler.size(8, 256, 4) + sampler.choice((1, 2))) for _ in range(2))
    return _convolutions(sampler, sampler.choice((1, 1, 3)), (narrow, wide), groups)


def _stem(sampler: SizeSampler) -> Network:
    side = sampler.size(16, 384)
    net = Network((1, side, side, sampler.choice((1, 3, 3, 4))))
    window = sampler.choice((3, 3, 5, 7, 9))
    net.convolve(sampler.channels(128), window, sampler.choice((1, 2, 2, window // 2)))
    return net


def _depthwise(sampler: SizeSampler) -> Network:
    channels, window = sampler.channels(), sampler.choice((3, 3, 3, 5))
    return _convolutions(sampler, window, (channels, channels), channels)


def _padded(sampler: SizeSampler) -> Network:
    net = sampler.image(channels := sampler.channels(512))
    for _ in sampler.repeats():
        _, height, width, _ = net.last.shape
        net.then("pad", shape=(1, height + 2, width + 2, channels))
        net.convolve(channels, 3, groups=channels, pads=False)
    return net


def _dense(sampler: SizeSampler, rows: int, max_width: int) -> Network:
    widths = sampler.size(16, max_width, 8), sampler.size(16, max_width, 8)
    net = Network((1, rows, widths[1]) if rows > 1 else (1, widths[1]))
    for turn in sampler.repeats():
        net.dense(widths[turn % 2])
    return net


def _wide_vector(sampler: SizeSampler) -> Network:
    """Return dense layers whose weights are too large for any cache."""
    net = Network((1, sampler.size(1024, 8192, 8)))
    for _ in range(2):
        net.dense(sampler.size(1024, 6144, 8))
    return net


def _batched(sampler: SizeSampler) -> Network:
    count, rows, depth = sampler.size(1, 16), sampler.size(16, 512, 8), sampler.size(16, 128, 8)
    net = Network((count, rows, depth))
    values, keys = net.last, net.then("reshape", shape=(count, depth, rows))
    net.then("reshape", shape=values.shape)
    for _ in sampler.repeats():
        net.multiply(keys)
        net.then("softmax")
        net.multiply(values)
    return net


def _pools(kind: str) -> NetworkGenerator:
    def generator(sampler: SizeSampler) -> Network:
        net, window = sampler.image(sampler.channels()), sampler.choice((2, 3, 3, 5))
        if sampler.random() < 0.3 and (side := net.last.shape[1]) <= _MAX_POOL_WIDTH:
            net.pool(kind, side, 1, pads=False)
            return net
        for _ in sampler.repeats():
            net.pool(kind, window, sampler.choice((1, 1, 2)))
        return net

    return generator


def _means(sampler: SizeSampler) -> Network:
    net = sampler.image(channels := sampler.channels())
    net.then("mean", shape=(1, 1, 1, channels))
    return net


def _on_images(*ops: str) -> NetworkGenerator:
    """Chain some operators after a pool, which gives them the layout that convolutions use."""

    def generator(sampler: SizeSampler) -> Network:
        net = sampler.image(sampler.channels())
        earlier = net.pool("max", 2, 1)
        for _ in range(len(ops) * len(sampler.repeats())):
            op, latest = sampler.choice(ops), net.last
            net.then(op, *([earlier] if op == "add" else []))
            earlier = latest
        net.pool("max", 2, 2)
        return net

    return generator


def _on_rows(op: str) -> NetworkGenerator:
    def generator(sampler: SizeSampler) -> Network:
        net = Network((1, sampler.size(1, 2048), sampler.size(8, 2048, 4)))
        for _ in sampler.repeats():
            net.then(op)
        return net

    return generator


def _transposes(axes: tuple[int, ...]) -> NetworkGenerator:
    def generator(sampler: SizeSampler) -> Network:
        shape = (1, sampler.size(2, 256), sampler.size(2, 64), sampler.size(8, 2048, 4))
        net = Network(shape if len(axes) == 4 else (1, sampler.size(8, 4096), sampler.size(3, 512)))
        for _ in sampler.repeats():
            before = net.last.shape
            net.then("transpose", shape=[before[axis] for axis in axes], axes=axes)
            net.then("reshape", shape=before)  # or else the next one would cancel it
        return net

    return generator


def _joins(sampler: SizeSampler) -> Network:
    net = sampler.image(sampler.channels(512))
    part = net.pool("max", 2, 1)
    for _ in sampler.repeats():
        net.then("join", part, shape=(*part.shape[:-1], net.last.shape[-1] + part.shape[-1]))
    net.pool("max", 2, 2)
    return net


def _resizes(sampler: SizeSampler) -> Network:
    net = sampler.image(channels := sampler.channels(256))
    for _ in range(2):
        net.then("resize", shape=(1, *(2 * side for side in net.last.shape[1:3]), channels))
    return net


#: Each generator, and its turns in a round. Most of a real model's time is in the first few.
GENERATORS: dict[str, tuple[NetworkGenerator, int]] = {
    "pointwise": (_pointwise, 4),
    "convolution": (_convolution, 4),
    "depthwise": (_depthwise, 3),
    "stem": (_stem, 2),
    "vector": (lambda sampler: _dense(sampler, 1, 2048), 2),
    "matrix": (lambda sampler: _dense(sampler, sampler.size(2, 512), 3072), 3),
    "max_pool": (_pools("max"), 2),
    "average_pool": (_pools("average"), 2),
    "reduction": (_means, 1),
    "elementwise": (_on_images("add", "relu"), 1),
    "scaling": (_on_images("normalise", "scale", "shift", "relu"), 2),
    "softmax": (_on_rows("softmax"), 1),
    "copy": (_joins, 1),
    "wide_vector": (_wide_vector, 1),
    "irregular": (_irregular, 2),
    "local_response": (_on_images("local_response"), 1),
    "curve": (_on_rows("curve"), 1),
    "layer_norm": (_on_rows("layer_norm"), 1),
    "batched": (_batched, 1),
    "transpose": (_transposes((0, 2, 1)), 1),
    "shuffle": (_transposes((0, 2, 1, 3)), 1),
    "pad": (_padded, 1),
    "resize": (_resizes, 1),
}
