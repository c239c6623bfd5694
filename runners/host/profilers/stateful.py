"""Get a model with state past the loader of LiteRT's C library.

The loader rejects variable tensors, but the interpreter that it then builds reads the same bytes
afresh, and runs them. runners/agent/stateful.c does the same on a phone.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

# The numbers of fields in TFLite's schema.fbs.
_TENSOR_IS_VARIABLE, _TENSOR_VARIANT_TENSORS = 5, 9
_OPERATOR_MUTATING_INPUTS, _OPERATOR_INTERMEDIATES = 7, 8


@contextlib.contextmanager
def hide_state(model: bytearray) -> Iterator[None]:
    """Clear the fields that mark state, until the block ends."""
    hidden = [(position, model[position]) for position in _state_offsets(model)]
    for position, _ in hidden:
        model[position] = 0
    try:
        yield
    finally:
        for position, byte in hidden:
            model[position] = byte


def _state_offsets(data: bytearray) -> Iterator[int]:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(data)
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            if offset := _offset(tensor._tab, _TENSOR_IS_VARIABLE):
                yield tensor._tab.Pos + offset
            yield from _length(tensor._tab, _TENSOR_VARIANT_TENSORS)
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            yield from _length(operator._tab, _OPERATOR_MUTATING_INPUTS)
            yield from _length(operator._tab, _OPERATOR_INTERMEDIATES)


def _offset(table: Any, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _length(table: Any, field: int) -> range:
    """Return the places of the four bytes that hold a vector's length."""
    offset = _offset(table, field)
    return range(table.Vector(offset) - 4, table.Vector(offset)) if offset else range(0)
