"""Random networks that each spend most of their time in one kind of kernel.

Every size is drawn from a wide range on a log scale, and none is taken from a real model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from profiler_cli.commands.calibrate.networks import Network

NetworkGenerator = Callable[["SizeSampler"], Network]
_MOST_TRIES = 2000
_WIDEST_POOL = 32
_SMALL_SHARE, _FEW_MACS, _LEAST_SHARE = 0.25, 1_000_000, 1 / 300
#: The MACs that take about as long as one element of a slow operator without any.
_MACS_AN_ELEMENT = 100


@dataclass(frozen=True, slots=True)
class SizeLimits:
    """The largest network that suits a device."""

    macs: int
    tensor_elements: int
    weights: int

    def admits(self, network: Network, least_share: float) -> bool:
        """Tell whether a network fits, and has at least some share of the most work."""
        work = network.macs + _MACS_AN_ELEMENT * sum(network.sizes) // 4
        fits = max(network.sizes) <= self.tensor_elements and network.weights <= self.weights
        return fits and least_share * self.macs <= work <= self.macs


class SizeSampler(Random):
    """Draws sizes."""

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
        """Return the turns of a block."""
        return range(self.size(2, 10))


def draw(theme: NetworkGenerator, dice: SizeSampler, reach: SizeLimits) -> Network | None:
    """Return a network of a theme within reach, if there seems to be any."""
    # Most are large enough to show the rates, and some so small that they show a call's cost.
    small = replace(reach, macs=max(int(reach.macs * _LEAST_SHARE), _FEW_MACS))
    choices = [(small, 0.0)] * (dice.random() < _SMALL_SHARE) + [(reach, _LEAST_SHARE)]
    choices.append((reach, 0.0))  # on a fast device, memory keeps some themes small
    for within, least_share in choices:
        for _ in range(_MOST_TRIES):
            if within.admits(network := theme(dice), least_share):
                return network
    return None


def _convolutions(
    dice: SizeSampler, window: int, widths: tuple[int, int], groups: int = 1
) -> Network:
    net = dice.image(widths[1])
    for turn in dice.repeats():
        stride = 2 if dice.random() < 0.15 else 1
        net.convolve(widths[turn % 2], window, stride, groups)
    return net


def _pointwise(dice: SizeSampler) -> Network:
    return _convolutions(dice, 1, (dice.channels(), dice.channels()))


def _convolution(dice: SizeSampler) -> Network:
    window = dice.choice((3, 3, 3, 3, 5, 7))
    return _convolutions(dice, window, (dice.channels(768), dice.channels(768)))


def _irregular(dice: SizeSampler) -> Network:
    groups = dice.choice((1, 2, 3, 4, 8))
    narrow, wide = (groups * (dice.size(8, 256, 4) + dice.choice((1, 2))) for _ in range(2))
    return _convolutions(dice, dice.choice((1, 1, 3)), (narrow, wide), groups)


def _stem(dice: SizeSampler) -> Network:
    side = dice.size(16, 384)
    net = Network((1, side, side, dice.choice((1, 3, 3, 4))))
    window = dice.choice((3, 3, 5, 7, 9))
    net.convolve(dice.channels(128), window, dice.choice((1, 2, 2, window // 2)))
    return net


def _depthwise(dice: SizeSampler) -> Network:
    channels, window = dice.channels(), dice.choice((3, 3, 3, 5))
    return _convolutions(dice, window, (channels, channels), channels)


def _padded(dice: SizeSampler) -> Network:
    net = dice.image(channels := dice.channels(512))
    for _ in dice.repeats():
        _, height, width, _ = net.last.shape
        net.then("pad", shape=(1, height + 2, width + 2, channels))
        net.convolve(channels, 3, groups=channels, pads=False)
    return net


def _dense(dice: SizeSampler, rows: int, widest: int) -> Network:
    widths = dice.size(16, widest, 8), dice.size(16, widest, 8)
    net = Network((1, rows, widths[1]) if rows > 1 else (1, widths[1]))
    for turn in dice.repeats():
        net.dense(widths[turn % 2])
    return net


def _wide_vector(dice: SizeSampler) -> Network:
    """Its weights are too large for any cache."""
    net = Network((1, dice.size(1024, 8192, 8)))
    for _ in range(2):
        net.dense(dice.size(1024, 6144, 8))
    return net


def _batched(dice: SizeSampler) -> Network:
    count, rows, depth = dice.size(1, 16), dice.size(16, 512, 8), dice.size(16, 128, 8)
    net = Network((count, rows, depth))
    values, keys = net.last, net.then("reshape", shape=(count, depth, rows))
    net.then("reshape", shape=values.shape)
    for _ in dice.repeats():
        net.multiply(keys)
        net.then("softmax")
        net.multiply(values)
    return net


def _pools(kind: str) -> NetworkGenerator:
    def theme(dice: SizeSampler) -> Network:
        net, window = dice.image(dice.channels()), dice.choice((2, 3, 3, 5))
        if dice.random() < 0.3 and (side := net.last.shape[1]) <= _WIDEST_POOL:
            net.pool(kind, side, 1, pads=False)
            return net
        for _ in dice.repeats():
            net.pool(kind, window, dice.choice((1, 1, 2)))
        return net

    return theme


def _means(dice: SizeSampler) -> Network:
    net = dice.image(channels := dice.channels())
    net.then("mean", shape=(1, 1, 1, channels))
    return net


def _on_images(*ops: str) -> NetworkGenerator:
    """Pooling comes first, so that they get their input in the layout that convolutions use."""

    def theme(dice: SizeSampler) -> Network:
        net = dice.image(dice.channels())
        earlier = net.pool("max", 2, 1)
        for _ in range(len(ops) * len(dice.repeats())):
            op, latest = dice.choice(ops), net.last
            net.then(op, *([earlier] if op == "add" else []))
            earlier = latest
        net.pool("max", 2, 2)
        return net

    return theme


def _on_rows(op: str) -> NetworkGenerator:
    def theme(dice: SizeSampler) -> Network:
        net = Network((1, dice.size(1, 2048), dice.size(8, 2048, 4)))
        for _ in dice.repeats():
            net.then(op)
        return net

    return theme


def _transposes(axes: tuple[int, ...]) -> NetworkGenerator:
    def theme(dice: SizeSampler) -> Network:
        shape = (1, dice.size(2, 256), dice.size(2, 64), dice.size(8, 2048, 4))[: len(axes)]
        net = Network(shape if len(axes) == 4 else (1, dice.size(8, 4096), dice.size(3, 512)))
        for _ in dice.repeats():
            before = net.last.shape
            net.then("transpose", shape=[before[axis] for axis in axes], axes=axes)
            net.then("reshape", shape=before)  # or else the next one would cancel it
        return net

    return theme


def _joins(dice: SizeSampler) -> Network:
    net = dice.image(dice.channels(512))
    part = net.pool("max", 2, 1)
    for _ in dice.repeats():
        net.then("join", part, shape=(*part.shape[:-1], net.last.shape[-1] + part.shape[-1]))
    net.pool("max", 2, 2)
    return net


def _resizes(dice: SizeSampler) -> Network:
    net = dice.image(channels := dice.channels(256))
    for _ in range(2):
        net.then("resize", shape=(1, *(2 * side for side in net.last.shape[1:3]), channels))
    return net


#: Each theme, and how many turns it gets in a round. Most of a real model's time is in the first.
GENERATORS: dict[str, tuple[NetworkGenerator, int]] = {
    "pointwise": (_pointwise, 4),
    "convolution": (_convolution, 4),
    "depthwise": (_depthwise, 3),
    "stem": (_stem, 2),
    "vector": (lambda dice: _dense(dice, 1, 2048), 2),
    "matrix": (lambda dice: _dense(dice, dice.size(2, 512), 3072), 3),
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
