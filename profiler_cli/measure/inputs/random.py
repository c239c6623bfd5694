"""Generate seeded inputs that are valid for a model.

The values that an integer input may take follow from how the graph uses it: as indices into a
table, as the length of a sequence, or as the condition of a branch.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiler_cli.graph.formats.constants import ConstantReader, UnreadableError
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dtypes import INDEX_TYPES

#: Operators that pass on the values of their first input, and then those that pass on any input's.
_PASS_FIRST = frozenset(
    ir.operator_keys(
        "Cast CastLike Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile "
        "Transpose Unsqueeze",
        tflite="BROADCAST_TO CAST EXPAND_DIMS GATHER PAD RESHAPE SLICE SPLIT_V SQUEEZE "
        "STRIDED_SLICE TILE TRANSPOSE UNPACK",
    )
)
_PASS_ANY = frozenset(
    ir.operator_keys(
        "Clip Concat Max Min Where", tflite="CONCATENATION PACK SELECT SELECT_V2 SPLIT"
    )
)
#: For each operator that looks up rows: the position of the indices, and that of their table.
_LOOKUPS: dict[tuple[str, str], dict[int, int]] = {
    key: tables
    for tables, keys in (
        ({1: 0}, ir.operator_keys("Gather GatherElements", "GatherBlockQuantized", "GATHER")),
        ({0: 1}, ir.operator_keys(tflite="EMBEDDING_LOOKUP")),
        ({0: 2, 1: 4}, ir.operator_keys(ort="QEmbedLayerNormalization")),
        ({0: 2, 1: 4, 8: 3}, ir.operator_keys(ort="EmbedLayerNormalization")),
        ({1: 2}, ir.operator_keys(ort="RotaryEmbedding")),
        ({3: 1}, ir.operator_keys("RotaryEmbedding")),
        ({2: 0}, ir.operator_keys("RoiAlign")),
    )
    for key in keys
}
_SMALLEST_SIDE = frozenset(
    ir.operator_keys("GatherND Scatter ScatterElements ScatterND", "GatherND", "GATHER_ND")
)
#: For an attention operand that counts the tokens in a buffer, the position of that buffer.
_SHARED_BUFFERS = {("Attention", 6): 4, ("MultiHeadAttention", 8): 6}
_BRANCHING = frozenset(ir.operator_keys("If", tflite="IF"))
_EQUALS = frozenset(ir.operator_keys("Equal", tflite="EQUAL"))
_RECURRENT = frozenset(ir.operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM"))
Array = NDArray[Any]
#: Returns a given number of elements. Large inputs are generated in pieces.
Sampler = Callable[[int], Array]
_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")


class TensorUses:
    """The nodes that read each tensor of a graph."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._readers: dict[ir.Tensor, list[tuple[ir.Node, int]]] = {}
        for node in model.graph.walk():
            for position, tensor in enumerate(node.inputs):
                if tensor:
                    self._readers.setdefault(tensor, []).append((node, position))

    def table_rows(self, tensor: ir.Tensor) -> int | None:
        """Return the size of the smallest table that a tensor's values index."""
        sizes = (_rows(node, position) for node, position in self._follow(tensor))
        return min(filter(None, sizes), default=None)

    def full_length(self, tensor: ir.Tensor) -> int | None:
        """Return the value that selects a whole sequence, if a tensor is a layer's length input."""
        for node, position in self._follow(tensor):
            if node.key in _RECURRENT and position == 4 and (shape := node.input(0).shape):
                return shape[node.integer("layout")]
            if node.op == "GroupQueryAttention" and position in (5, 6):
                total = _total_length(node)
                return total - 1 if total and position == 5 else total  # the last key's index
            if node.domain == ir.ORT and (buffer := _SHARED_BUFFERS.get((node.op, position))):
                with contextlib.suppress(ir.UnknownShapeError, IndexError):
                    return max(node.input(buffer).dims[-2] - node.input(0).dims[1], 0)
        return None

    def branch_choice(self, tensor: ir.Tensor) -> int | None:
        """Return the value that makes a condition take its first branch, or the only valid one."""
        if (wanted := self._wanted_condition(tensor)) is not None:
            return int(wanted)
        for node, position in self._follow(tensor):
            other = node.inputs[1 - position] if node.key in _EQUALS else None
            if not (other and other.role is ir.Role.CONSTANT and other.size == 1):
                continue
            if (wanted := self._wanted_condition(node.output())) is not None:
                with contextlib.suppress(UnreadableError):
                    value = int(ConstantReader(self._model).values(other).read(0, 1)[0])
                    return value if wanted else int(value != 1)
        return None

    def _wanted_condition(self, tensor: ir.Tensor) -> bool | None:
        for node, position in self._follow(tensor):
            if node.key in _BRANCHING and position == 0:
                return bool(node.integer("needs", 1))
        return None

    def _follow(self, start: ir.Tensor) -> Iterator[tuple[ir.Node, int]]:
        pending, seen = [start], {start}
        while pending:
            for node, position in self._readers.get(pending.pop(), ()):
                yield node, position
                if node.key in _PASS_ANY or (node.key in _PASS_FIRST and position == 0):
                    fresh = [tensor for tensor in node.outputs if tensor and tensor not in seen]
                    seen.update(fresh)
                    pending += fresh


def _total_length(attention: ir.Node) -> int | None:
    """Return the tokens that grouped-query attention sees: as given, or else past + new."""
    given = (
        attention.integer("total_length") or max(attention.integers("last_keys"), default=-1) + 1
    )
    query, past = attention.input(0), attention.inputs[3]
    if given or not all(ir.is_complete(tensor.shape) for tensor in (query, past) if tensor):
        return given or None
    return query.dims[1] + (past.dims[2] if past else 0)


def _rows(node: ir.Node, position: int) -> int | None:
    if node.key in _SMALLEST_SIDE and position == 1:
        return min((size or 1 for size in node.input(0).shape or ()), default=1)
    table = _LOOKUPS.get(node.key, {}).get(position)
    if table is None or not node.has_input(table):
        return None
    shape, axis = node.input(table).shape or (), node.integer("axis") or node.integer("gather_axis")
    return (shape[axis] if -len(shape) <= axis < len(shape) else None) or 1


def choose_sampler(
    tensor: ir.Tensor,
    name: str,
    inputs: Sequence[ir.Tensor],
    uses: TensorUses,
    rng: np.random.Generator,
) -> Sampler:
    """Choose an input's values by its type, then its use in the graph, and then its name."""
    dtype, name = tensor.dtype or "", f"{tensor.name} {name}".lower()
    if dtype == "string":
        return lambda count: rng.choice(_WORDS, count)
    rows = uses.table_rows(tensor)
    is_switch = dtype in INDEX_TYPES and tensor.size == 1 and not rows
    if is_switch and (choice := uses.branch_choice(tensor)) is not None:
        return partial(np.full, fill_value=choice)
    if dtype == "bool" or ("mask" in name and rows != 1):
        return np.ones
    if rows:
        limit = np.iinfo(dtype).max + 1 if "int" in dtype else 256
        return lambda count: rng.integers(0, min(rows, limit), count)
    if dtype in INDEX_TYPES:
        length = uses.full_length(tensor)
        if length is None:  # 1 is safe as a divisor, a size or a count
            length = ("len" in name and _described_length(tensor, inputs)) or 1
        return partial(np.full, fill_value=length)
    if "int" in dtype:  # quantized values and pixels take their whole range
        limits = np.iinfo(dtype)
        return lambda count: rng.integers(limits.min, limits.max, count, endpoint=True)
    # No negative values, so that a logarithm or a root gives no NaN.
    return lambda count: rng.random(count, np.float32)


def _described_length(lengths: ir.Tensor, inputs: Sequence[ir.Tensor]) -> int | None:
    """Guess a `lengths` input's value from the first sequence input with the same batch."""
    if len(lengths.dims) != 1:
        return None
    sequences = [t for t in inputs if len(t.dims) > 1 and t.dims[0] == lengths.dims[0]]
    return sequences[0].dims[1] if sequences else None
