"""Synthetic networks, in terms that serve both formats. Images have their channels last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Shape = tuple[int, ...]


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
        return NetworkTensor(
            len(self.steps) - 1, self.steps[-1].shape if self.steps else self.input_shape
        )

    @property
    def sizes(self) -> list[int]:
        """The elements of each tensor."""
        return [math.prod(shape) for shape in (self.input_shape, *(s.shape for s in self.steps))]

    def then(
        self, op: str, *others: NetworkTensor, shape: Sequence[int] = (), **settings: Any
    ) -> NetworkTensor:
        """Apply an operator to the latest tensor. With no `shape`, it keeps that one's."""
        self.steps.append(
            NetworkOp(op, (self.last, *others), tuple(shape) or self.last.shape, settings)
        )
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
