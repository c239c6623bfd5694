"""Put one operator at a time to the interpreter's kernels, as a model of its own.

The interpreter alone stops at the first shape that a graph computes. Given such a shape as a
constant, each kernel tells its output shapes without running, and without its weights.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.formats.tflite.flatbuffer import StoredOperator, StoredTensor, packed
from profiler_cli.graph.formats.tflite.probe import Prober, ProbeReply, ProbeRequest

_SCHEMA_VERSION = 3
_MOST_SIZE = 2**31 - 1


class KernelOperand(NamedTuple):
    """An input as a kernel is to see it. One with a value is a constant."""

    shape: tuple[int, ...]
    value: bytes | None = None


class KernelProber:
    """Asks each question once."""

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self._answers: dict[object, ProbeReply] = {}

    def ask(
        self,
        operator: StoredOperator,
        entries: Sequence[StoredTensor],
        operands: Sequence[KernelOperand | None],
        evaluates: bool,
    ) -> ProbeReply:
        """Return what is found of the outputs, each under (0, its position)."""
        key = operator, tuple(operands), evaluates
        if key not in self._answers:
            if any(size > _MOST_SIZE for each in operands if each for size in each.shape):
                return ProbeReply(error="TFLite cannot hold a dimension of that size")
            outputs = [(0, position) for position in range(len(operator.outputs))]
            model = _model_of(operator, entries, operands)
            self._answers[key] = self.prober.ask(ProbeRequest(model, outputs, evaluates=evaluates))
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
