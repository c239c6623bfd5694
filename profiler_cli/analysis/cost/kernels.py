"""The weights in which zeros matter: the operands of MACs, and the tables of lookups."""

import math
from typing import NamedTuple

from profiler_cli.analysis.cost.recurrent import matrix_positions
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.analysis.cost.weights import value_count
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.model import Node, Role, UnknownShapeError, operator_keys

_TABLES = {
    key: positions
    for positions, keys in (
        ((0,), operator_keys("Gather", "GatherBlockQuantized", "GATHER")),
        ((1,), operator_keys(tflite="EMBEDDING_LOOKUP")),
        ((2, 3, 4), operator_keys(ort="EmbedLayerNormalization QEmbedLayerNormalization")),
    )
    for key in keys
}
_SECOND_FACTOR_AT_3 = ("QLinearConv", "QLinearMatMul", "QGemm")
_PROJECTING = frozenset(operator_keys(ort="Attention QAttention"))


class WeightOperands(NamedTuple):
    """Some constant inputs of a node."""

    positions: tuple[int, ...]
    #: The MACs that each of their values takes part in, if that is one number.
    uses: int | None


def kernels_of(node: Node) -> WeightOperands:
    """Find a node's kernels or tables. A bias is neither."""
    if node.key in _TABLES:
        found = _constant(node, _TABLES[node.key])
        return WeightOperands(tuple(i for i in found if node.input(i).dtype not in INDEX_TYPES), 0)
    rule = RULES.get(node.key)
    if rule is None or not rule.has_macs:
        return WeightOperands((), 0)
    found = _constant(node, _factors(node))
    try:
        return WeightOperands(found, _uses(node, found) if found else 0)
    except (UnknownShapeError, LookupError, ValueError, ArithmeticError):
        return WeightOperands(found, None)


def _constant(node: Node, positions: tuple[int, ...]) -> tuple[int, ...]:
    given = ((i, node.input(i)) for i in positions if node.has_input(i))
    return tuple(i for i, tensor in given if tensor.role is Role.CONSTANT and tensor.size)


def _is_recurrent(node: Node) -> bool:
    return node.op.endswith(("LSTM", "GRU", "RNN", "SVDF"))


def _factors(node: Node) -> tuple[int, ...]:
    if _is_recurrent(node):
        return matrix_positions(node)
    if node.key in _PROJECTING:
        return (1,)
    if node.op.endswith("Attention"):
        return 0, 1, 2
    if node.op == "Einsum":
        return tuple(range(len(node.inputs)))
    second = 3 if node.op in _SECOND_FACTOR_AT_3 else 1
    return (second,) if "conv" in node.op.lower() else (0, second)


def _uses(node: Node, found: tuple[int, ...]) -> int | None:
    work = RULES[node.key].formula(node)
    if not work.macs:
        return 0
    if _is_recurrent(node) or node.key in _PROJECTING:
        return math.prod(node.input(0).dims[:-1])
    # With two constant factors, what is skipped depends on where their zeros lie.
    if len(found) > 1 or node.op.endswith("Attention") or node.op == "GroupedMatMul":
        return None
    if node.op == "Einsum":
        terms = node.text("equation").partition("->")[0].replace(".", "").split(",")
        letters = terms[found[0]].replace(" ", "")
        if len(terms) != 2 or work.other or len(set(letters)) < len(letters):
            return None
    uses, rest = divmod(work.macs, value_count(node, found[0]))
    return None if rest else uses
