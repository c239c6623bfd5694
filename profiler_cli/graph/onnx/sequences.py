"""ONNX's sequences of tensors, whose items differ in shape where ONNX's inference needs one."""

import math
from collections.abc import Mapping, Sequence

from profiler_cli.graph.model import Attribute, is_complete
from profiler_cli.graph.onnx.types import CONTAINER, DTYPES, TensorType, integer
from profiler_cli.graph.onnx.values import Value, content, scalar

SEQUENCE_OPERATORS = frozenset(
    {
        "SequenceEmpty",
        "SequenceConstruct",
        "SplitToSequence",
        "SequenceInsert",
        "SequenceErase",
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
    }
)

_Dims = tuple[int, ...]
_MOST_ITEMS = 100_000
#: Each insertion or erasure copies the list, so a run of them is quadratic.
_MOST_EDITED = 10_000


def infer_sequence(
    op: str, inputs: Sequence[Value | None], attributes: Mapping[str, Attribute]
) -> TensorType:
    """Return the type of a sequence operator's output."""
    given = [value for value in inputs if value]
    if op == "SequenceEmpty":
        return _sequence(DTYPES.get(integer(attributes, "dtype", 1)), [])
    if op == "SequenceLength":
        return TensorType("int64", ())
    dtype = given[0].tensor.dtype
    if not all(is_complete(value.tensor.shape) for value in given):
        return TensorType(None if dtype == CONTAINER else dtype)
    if op == "SequenceConstruct":
        return _sequence(dtype, [value.tensor.dims for value in given])
    if op == "SplitToSequence":
        return _sequence(dtype, _split(given, attributes))
    items = given[0].items or ()
    if op == "ConcatFromSequence":
        return TensorType(dtype, _concatenated(items, attributes))

    positions = given[2:] if op == "SequenceInsert" else given[1:]
    position = scalar(positions[0]) if positions else len(items) - (op == "SequenceErase")
    if op == "SequenceInsert":
        if position is None or len(items) >= _MOST_EDITED:
            return TensorType(dtype)
        new, size = given[1].tensor.dims, given[0].tensor.size + given[1].tensor.size
        return TensorType(dtype, (size,), (*items[:position], new, *items[position:]))
    if position is None and len(set(items)) == 1:
        position = 0
    if position is None or not -len(items) <= position < len(items):
        return TensorType(dtype)
    if op == "SequenceAt":
        return TensorType(dtype, items[position])
    if len(items) > _MOST_EDITED:
        return TensorType(dtype)
    size = given[0].tensor.size - math.prod(items[position])
    return TensorType(dtype, (size,), items[:position] + items[position:][1:])


def _sequence(dtype: str | None, items: list[_Dims] | None) -> TensorType:
    if items is None:
        return TensorType(dtype)
    return TensorType(dtype, (sum(map(math.prod, items)),), tuple(items))


def _split(inputs: list[Value], attributes: Mapping[str, Attribute]) -> list[_Dims] | None:
    dims = inputs[0].tensor.dims
    axis = integer(attributes, "axis", 0) % len(dims)
    before, length, after = dims[:axis], dims[axis], dims[axis + 1 :]
    if length > _MOST_ITEMS:
        return None
    if len(inputs) == 1:
        kept = (1,) if integer(attributes, "keepdims", 1) else ()
        return [before + kept + after] * length
    sizes = content(inputs[1])
    if sizes and inputs[1].tensor.shape == ():
        sizes = tuple(min(sizes[0], length - start) for start in range(0, length, sizes[0]))
    return None if sizes is None else [(*before, size, *after) for size in sizes]


def _concatenated(items: Sequence[_Dims], attributes: Mapping[str, Attribute]) -> _Dims | None:
    if not items:
        return None
    first, stacks = items[0], integer(attributes, "new_axis", 0)
    axis = integer(attributes, "axis", 0) % (len(first) + stacks)
    if stacks:
        return (*first[:axis], len(items), *first[axis:])
    return (*first[:axis], sum(item[axis] for item in items), *first[axis + 1 :])
