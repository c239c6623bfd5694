"""An operator as a kernel's Prepare sees it, and what that asks of the arena."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profiler_cli.graph.formats.tflite.flatbuffer import StoredModel, StoredOperator, StoredTensor
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.model import Attribute

#: TFLite Micro gives a byte to each int4 element. It has no size for a type that is not here.
ELEMENT_BYTES = {
    **{dtype: bits // 8 for dtype, bits in BITS.items() if bits >= 8 and "float8" not in dtype},
    "int4": 1,
    "resource": 4,
}


class MicroTensor(NamedTuple):
    """A tensor as the file stores it."""

    shape: tuple[int, ...]
    dtype: str | None
    #: The number of its scales, which is 0 unless it is quantized.
    scales: int = 0
    is_constant: bool = False
    #: It is 0 unless one scale serves the whole tensor.
    zero_point: int = 0

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that TFLite Micro counts."""
        return self.size * ELEMENT_BYTES[self.dtype or ""]


class MicroCall(NamedTuple):
    """One operator with its operands. An absent operand is None."""

    op: str
    inputs: Sequence[MicroTensor | None]
    outputs: Sequence[MicroTensor | None]
    options: Mapping[str, Attribute]

    def input(self, position: int = 0) -> MicroTensor:
        """Return an input, or raise IndexError."""
        return _present(self.inputs[position])

    @property
    def output(self) -> MicroTensor:
        """The first output. IndexError is raised if there is none."""
        return _present(self.outputs[0])

    def option(self, name: str, default: int = 0) -> int:
        """Return an integer option."""
        value = self.options.get(name, default)
        return value if isinstance(value, int) else default

    def operands(self, letters: str) -> list[MicroTensor]:
        """Return those present of: an input for a digit, all for `*`, the first output for `o`."""
        found: list[MicroTensor | None] = []
        for letter in letters:
            if letter == "*":
                found += self.inputs
            elif letter == "o":
                found += self.outputs[:1]
            else:
                found += self.inputs[int(letter) : int(letter) + 1]
        return [tensor for tensor in found if tensor is not None]


class ArenaRequests(NamedTuple):
    """The sizes that one operator asks for in Prepare, in order."""

    #: Buffers in the tail, which last for good.
    persistent: Sequence[int] = ()
    #: Buffers in the head, which last while the operator runs.
    scratch: Sequence[int] = ()
    #: The operands that it opens for these types only, beyond those in its kernel's row.
    also_opens: str = ""


class MicroGraph(NamedTuple):
    """A subgraph's tensors and operators, in the order of the file."""

    tensors: Sequence[MicroTensor]
    calls: Sequence[MicroCall]


def micro_graphs(stored: StoredModel) -> list[MicroGraph]:
    """Describe every subgraph, since TFLite Micro prepares even those that never run."""
    graphs = []
    for graph in stored.graphs:
        tensors = list(map(_tensor, graph.tensors))
        graphs.append(MicroGraph(tensors, [_call(each, tensors) for each in graph.operators]))
    return graphs


def _tensor(stored: StoredTensor) -> MicroTensor:
    found, scales = stored.entry.quantization, 0
    if found and found.scale is not None and found.zeroPoint is not None and len(found.zeroPoint):
        scales = len(found.scale)
    _, zero_point = stored.quantization or (None, 0)
    return MicroTensor(stored.shape, stored.dtype, scales, bool(stored.data), zero_point)


def _call(operator: StoredOperator, tensors: Sequence[MicroTensor]) -> MicroCall:
    inputs, outputs = (
        [tensors[index] if index >= 0 else None for index in side]
        for side in (operator.inputs, operator.outputs)
    )
    return MicroCall(operator.op, inputs, outputs, operator.options)


def _present(tensor: MicroTensor | None) -> MicroTensor:
    if tensor is None:
        raise IndexError("the operand is absent")
    return tensor
