"""The contents of small tensors that are known before a model runs, and the kernels that give them.

The interpreter alone stops at the first shape that a graph computes. So it gets one operator at a
time, as a model with no weights and with such shapes as constants. Each kernel then reports its
output shapes, and computes small outputs when a shape, a branch or a trip count needs them.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from profiler_cli.graph.formats.tflite import probe, schema
from profiler_cli.graph.formats.tflite.flatbuffer import StoredOperator, StoredTensor, packed
from profiler_cli.graph.ir.dtypes import INDEX_TYPES, numpy_type
from profiler_cli.graph.ir.loops import Scalar, is_counter
from profiler_cli.graph.ir.model import Tensor

_SCHEMA_VERSION = 3
_MAX_SIZE = 2**31 - 1
_PLAIN_TYPES = INDEX_TYPES | {"int8", "uint8", "int16", "uint16", "float32", "float64"}


class KernelOperand(NamedTuple):
    """An input as a kernel is to see it. One with a value is a constant."""

    shape: tuple[int, ...]
    value: bytes | None = None


class KernelProber(probe.Prober):
    """Runs single operators in the interpreter, and caches the replies."""

    def __init__(self) -> None:
        super().__init__()
        self._answers: dict[object, probe.ProbeReply] = {}

    def ask_kernel(
        self,
        operator: StoredOperator,
        entries: Sequence[StoredTensor],
        operands: Sequence[KernelOperand | None],
        evaluates: bool,
    ) -> probe.ProbeReply:
        """Return the shapes and values of the outputs, each under the key (0, its position)."""
        key = operator, tuple(operands), evaluates
        if key not in self._answers:
            if any(size > _MAX_SIZE for each in operands if each for size in each.shape):
                return probe.ProbeReply(error="TFLite cannot hold a dimension of that size")
            outputs = [(0, position) for position in range(len(operator.outputs))]
            model = _model_of(operator, entries, operands)
            self._answers[key] = self.ask(probe.ProbeRequest(model, outputs, evaluates=evaluates))
        return self._answers[key]


def _model_of(
    operator: StoredOperator,
    entries: Sequence[StoredTensor],
    operands: Sequence[KernelOperand | None],
) -> bytes:
    graph, buffers = schema.SubGraphT([], [], [], []), [schema.BufferT()]

    def add(index: int, operand: KernelOperand | None = None) -> int:
        entry = copy.copy(entries[index].entry)
        entry.name = entry.shapeSignature = entry.sparsity = None
        entry.buffer = 0
        if operand:
            entry.shape = list(operand.shape)
        else:  # some kernels take an unmarked shape for the right one
            entry.shapeSignature = [-1] * len(entries[index].shape)
        if operand and operand.value:
            entry.buffer = len(buffers)
            buffers.append(schema.BufferT(np.frombuffer(operand.value, np.uint8)))
        graph.tensors.append(entry)
        return len(graph.tensors) - 1

    def add_block_scales(entry: Any) -> None:
        entry.quantization = copy.copy(entry.quantization)
        details = entry.quantization.details = copy.copy(entry.quantization.details)
        for name in ("scales", "zeroPoints"):
            if 0 <= (index := getattr(details, name, -1)) < len(entries):
                setattr(details, name, add(index))
                graph.inputs.append(getattr(details, name))

    alone = copy.copy(operator.entry)
    alone.opcodeIndex = 0
    alone.outputs = graph.outputs = [add(index) for index in operator.outputs]
    pairs = zip(operator.inputs, operands, strict=True)
    alone.inputs = [add(index, operand) if operand else -1 for index, operand in pairs]
    alone.intermediates = [add(index) for index in operator.intermediates]
    for index in (index for index in alone.inputs if index >= 0):
        entry = graph.tensors[index]
        if not entry.buffer and not entry.isVariable:
            graph.inputs.append(index)
        if entry.quantization and entry.quantization.details:
            add_block_scales(entry)
    graph.operators = [alone]
    return packed(schema.ModelT(_SCHEMA_VERSION, [operator.code], [graph], None, buffers))


class BoundOperator(NamedTuple):
    """An operator, with the tensors that it gets in one reading of its subgraph."""

    operator: StoredOperator
    #: The entries of the subgraph's tensors.
    entries: Sequence[StoredTensor]
    inputs: Sequence[Tensor | None]


class _Computation(NamedTuple):
    call: BoundOperator
    position: int


class KnownValues:
    """The values of one model's tensors, as the bytes that the interpreter holds."""

    def __init__(self, kernels: KernelProber) -> None:
        self._kernels = kernels
        self._sources: dict[Tensor, bytes | memoryview | Tensor | _Computation | None] = {}

    def set(self, tensor: Tensor, data: bytes | memoryview) -> None:
        """Give a tensor a value, unless that is not of its size, as a sparse one is not."""
        if len(data) == tensor.nbytes:
            self._sources[tensor] = data

    def set_elements(self, tensor: Tensor, elements: Sequence[float]) -> None:
        """Give a tensor numbers as its value, if its type holds them."""
        if tensor.dtype in _PLAIN_TYPES:
            with np.errstate(all="ignore"):
                typed = np.array(elements).astype(numpy_type(tensor.dtype))
            if typed.dtype.kind == "f" or typed.tolist() == list(elements):
                self.set(tensor, typed.tobytes())

    def set_same(self, tensor: Tensor, source: Tensor) -> None:
        """Give a tensor the value of another, as when it is handed to a subgraph."""
        if self.may_know(source) and (tensor.dtype, tensor.shape) == (source.dtype, source.shape):
            self._sources[tensor] = source

    def set_computed(self, call: BoundOperator, outputs: Sequence[Tensor | None]) -> None:
        """Note that a repeatable operator's outputs can be computed, if its operands allow it."""
        if self.may_compute(call) and all(t and is_small(t) for t in outputs):
            for position, tensor in enumerate(filter(None, outputs)):
                self._sources[tensor] = _Computation(call, position)

    def may_know(self, tensor: Tensor) -> bool:
        """Return whether a tensor has a value or can get one, without computing it."""
        return self._sources.get(tensor) is not None

    def may_compute(self, call: BoundOperator) -> bool:
        """Return whether all of an operator's inputs are small, and may be known."""
        return all(self.may_know(t) and is_small(t) for t in call.inputs if t)

    def peek(self, tensor: Tensor) -> bytes | None:
        """Return a value if it is ready, without computing it."""
        source = self._sources.get(tensor)
        return bytes(source) if isinstance(source, (bytes, memoryview)) else None

    def get(self, tensor: Tensor) -> bytes | None:
        """Return a value, if it is known before the model runs."""
        # A stack in place of recursion, since a chain of shape arithmetic can be of any length.
        pending = [tensor]
        while pending:
            top, source = pending[-1], self._sources.get(pending[-1])
            if unready := [each for each in _needs(source) if self._is_unready(each)]:
                pending += unready
                continue
            if isinstance(source, Tensor):
                self._sources[top] = self._sources[source]
            elif isinstance(source, _Computation):
                self._sources[top] = None
                if (data := self._run(source)) is not None:
                    self.set(top, data)
            pending.pop()
        return self.peek(tensor)

    def integers(self, tensor: Tensor) -> tuple[int, ...] | None:
        """Return the integers or flags in a tensor, if they are known."""
        data = self.get(tensor) if tensor.dtype in INDEX_TYPES else None
        if data is None:
            return None
        return tuple(np.frombuffer(data, numpy_type(tensor.dtype or "")).tolist())

    def scalar(self, tensor: Tensor) -> Scalar:
        """Return the one integer or flag in a tensor, if it is known."""
        found = self.integers(tensor) if is_counter(tensor) else None
        return found[0] if found else None

    def _is_unready(self, tensor: Tensor) -> bool:
        return isinstance(self._sources.get(tensor), (Tensor, _Computation))

    def _run(self, computation: _Computation) -> bytes | None:
        operator, entries, inputs = computation.call
        operands = [KernelOperand(t.dims, self.peek(t)) if t else None for t in inputs]
        if any(operand.value is None for operand in operands if operand):
            return None
        found = self._kernels.ask_kernel(operator, entries, operands, evaluates=True)
        return found.values.get((0, computation.position))


def is_small(tensor: Tensor) -> bool:
    """Return whether a tensor's value is worth following."""
    return (size := tensor.nbytes) is not None and size <= probe.MAX_VALUE_BYTES


def _needs(source: object) -> list[Tensor]:
    if isinstance(source, _Computation):
        return [tensor for tensor in source.call.inputs if tensor]
    return [source] if isinstance(source, Tensor) else []
