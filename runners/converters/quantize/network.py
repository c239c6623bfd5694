"""A model of either format, as far as quantizing has to know it."""

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..job import Array

_CONVOLUTIONS = ("conv", "convtranspose", "conv2d", "conv3d", "depthwiseconv2d", "transposeconv")
_PRODUCTS = ("matmul", "gemm", "fullyconnected", "batchmatmul")
_RECURRENT = ("gru", "lstm", "rnn")


@dataclass(frozen=True, eq=False)
class Op:
    """An operator of the main graph."""

    name: str
    #: The operator as its format spells it.
    type: str
    #: The tensors that it reads and that depend on the model's inputs, and its other operands.
    inputs: tuple[str, ...]
    constants: tuple[str, ...]
    outputs: tuple[str, ...]
    #: For a lookup in a stored table of floats, the table's rows.
    table_rows: int = 0
    casts_to_float: bool = False

    @property
    def kind(self) -> str:
        """The operator in a spelling that both formats share, such as `batchmatmul`."""
        return self.type.lower().replace("_", "")

    @property
    def is_convolution(self) -> bool:
        """Whether it is a convolution of any kind."""
        return self.kind in _CONVOLUTIONS

    @property
    def is_product(self) -> bool:
        """Whether it multiplies matrices."""
        return self.kind in _PRODUCTS

    @property
    def is_recurrent(self) -> bool:
        """Whether it is a whole recurrent layer of ONNX."""
        return self.kind in _RECURRENT

    @property
    def has_weights(self) -> bool:
        """Whether it is a convolution, a dense layer, a recurrent layer or an embedding."""
        is_dense = self.is_product and len(self.inputs) == 1
        return self.is_convolution or is_dense or self.is_recurrent or bool(self.table_rows)


class Rounding(NamedTuple):
    """The integers in which a tensor is stored."""

    scale: float
    zero_point: int
    dtype: "np.dtype[np.integer]"

    def clipped(self, real: Array) -> Array:
        """Return values as near as the range allows. Within half a step of it they are rounded."""
        limits = np.iinfo(self.dtype)
        return np.clip(real, *self.real(np.array([limits.min - 0.5, limits.max + 0.5])))

    def stored(self, real: Array) -> Array:
        """Quantize values."""
        limits, steps = np.iinfo(self.dtype), np.rint(real / self.scale) + self.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), self.dtype)

    def real(self, stored: Array) -> Array:
        """Dequantize values."""
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale)


class Edit(NamedTuple):
    """A change to a tensor, as its readers see it."""

    values: Array
    #: Whether the values take the tensor's place. Otherwise they are added to it.
    replaces: bool


class Probe(ABC):
    """A loaded model whose inner tensors can be read and changed."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Array], wanted: Sequence[str], edits: Mapping[str, Edit]
    ) -> dict[str, Array]:
        """Return the wanted tensors, each as it was before its own edit."""


class Network(ABC):
    """A model's main graph."""

    ops: Sequence[Op]
    inputs: Sequence[str]
    outputs: Sequence[str]
    #: The inputs that hold floats.
    float_inputs: Collection[str]
    #: The constants that are stored in fewer bits than float32, or computed from such.
    narrow_constants: Collection[str]

    @abstractmethod
    def open(self, watched: Collection[str], edited: Mapping[str, Array]) -> Probe:
        """Load the model. `edited` has a typical value of each tensor that a run may change."""

    @abstractmethod
    def constant(self, name: str) -> Array | None:
        """Return a constant of floats that the file stores."""

    @abstractmethod
    def rounding(self, name: str) -> Rounding | None:
        """Return how a quantized activation is stored."""

    @abstractmethod
    def channel_axis(self, name: str, rank: int) -> int:
        """Return the axis of an activation's channels."""

    @abstractmethod
    def input_positions(self, names: Sequence[str]) -> list[int]:
        """Return where each input is among the arrays of a sample, which have those names."""

    @functools.cached_property
    def writers(self) -> dict[str, Op]:
        """The operator that writes each tensor."""
        return {name: op for op in self.ops for name in op.outputs}

    @functools.cached_property
    def uses(self) -> Counter[str]:
        """How many operators read each constant."""
        return Counter(name for op in self.ops for name in op.constants)

    def readers(self, name: str) -> Sequence[Op]:
        """Return the operators that read a tensor."""
        return self._readers.get(name, ())

    def upstream(self, name: str, stops: Collection[str]) -> Iterator[Op]:
        """Yield the operators behind a tensor, the nearest first, as far as some other tensors."""
        waiting, seen = [name], set[Op]()
        for tensor in waiting:
            if (op := self.writers.get(tensor)) and op not in seen:
                seen.add(op)
                waiting += (each for each in op.inputs if each not in stops)
                yield op

    @functools.cached_property
    def _readers(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                found.setdefault(name, []).append(op)
        return found


def read_network(path: str, kind: str) -> Network:
    """Read an ONNX or a TFLite file."""
    if kind == "onnx":
        from .onnx_network import OnnxNetwork

        return OnnxNetwork.read(path)
    from .tflite_network import TfliteNetwork

    return TfliteNetwork.read(path)


def is_float(value: object) -> bool:
    """Return whether a probe's value is a tensor of floats that has elements."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
