"""Operands whose values say how much of a buffer an operator works on.

Cost rules see only shapes and attributes, so each of these that is known becomes an attribute.
"""

from collections.abc import Sequence

from profiler_cli.graph.model import Attribute, operator_keys
from profiler_cli.graph.onnx.values import Value, content

#: For each operator, the position of each such operand by the name of its attribute.
_OPERANDS: dict[tuple[str, str], dict[str, int]] = {
    key: operands
    for operands, keys in (
        ({"last_keys": 5, "total_length": 6}, operator_keys(ort="GroupQueryAttention")),
        ({"past_length": 8}, operator_keys(ort="MultiHeadAttention")),
        ({"past_length": 6}, operator_keys(ort="Attention")),
        ({"lengths": 4}, operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM")),
    )
    for key in keys
}


def known_lengths(key: tuple[str, str], inputs: Sequence[Value | None]) -> dict[str, Attribute]:
    """Return those of a node's lengths that are known before the model runs."""
    found: dict[str, Attribute] = {}
    for name, position in _OPERANDS.get(key, {}).items():
        value = inputs[position] if position < len(inputs) else None
        if value and not value.bounded and (elements := content(value)):
            found[name] = tuple(elements) if name.endswith("s") else elements[0]
    return found
