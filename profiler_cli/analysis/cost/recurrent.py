"""Recurrent cells. A step is one time step of one batch item."""

import math

from profiler_cli.analysis.cost.rules import Work, rule
from profiler_cli.graph.ir.model import TFLITE, Node

# For one unit and step: the gates' bias and activation, then the update of the state.
_CELL_OPERATIONS = {"LSTM": 22, "GRU": 18, "RNN": 2}
# From lstm_shared.h and bidirectional_sequence_*.cc in LiteRT's kernels.
_WEIGHT_POSITIONS = {
    ("LSTM", False): (*range(1, 9), 16),
    ("LSTM", True): (*range(1, 9), 16, *range(18, 26), 33, *range(40, 48)),
    ("RNN", False): (1, 2),
    ("RNN", True): (1, 2, 5, 6, 10, 11),
}
# One weight a direction that is never absent, and has a row for each unit.
_GATE_POSITIONS = {
    ("LSTM", False): (4,),
    ("LSTM", True): (4, 21),
    ("RNN", False): (1,),
    ("RNN", True): (1, 5),
}


@rule("LSTM GRU RNN", ort="DynamicQuantizeLSTM", macs=True)
def recurrent(node: Node) -> Work:
    """MACs: steps x directions x gates x units x (inputs + units), with 4 gates for LSTM, 3 for
    GRU and 1 for RNN. Other, for each unit and step: 22, 18 and 2."""
    kind = node.op.removeprefix("DynamicQuantize")
    steps, recurrence = _steps(node), node.input(2)
    units = recurrence.dims[0] * min(recurrence.dims[1:])
    macs = steps * (node.input(1).size + recurrence.size)
    return Work(macs, steps * units * _CELL_OPERATIONS[kind])


@rule(
    tflite="LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM "
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN",
    macs=True,
)
def recurrent_by_gate(node: Node) -> Work:
    """MACs: steps x the elements of its weight matrices, a projection's included. Other, for each
    unit and step: 22 for LSTM and 2 for RNN."""
    kind, matrices = node.op.rpartition("_")[2], node.given(matrix_positions(node))
    if _is_basic(node):
        units = node.input(2).dims[0] // 4
    else:
        both_ways = node.op.startswith("BIDIRECTIONAL")
        units = sum(matrix.dims[0] for matrix in node.given(_GATE_POSITIONS[kind, both_ways]))
    steps = _steps(node)
    return Work(steps * sum(m.size for m in matrices), steps * units * _CELL_OPERATIONS[kind])


@rule(tflite="SVDF", macs=True)
def svdf(node: Node) -> Work:
    """MACs: batch x filters x (inputs + memory). Other: 1 a filter for the sum over the rank and
    the bias."""
    steps, features = _steps(node), node.input(1)
    return Work(steps * (features.size + node.input(2).size), steps * features.dims[0])


def matrix_positions(node: Node) -> tuple[int, ...]:
    """Return the inputs of a recurrent cell of which each element is multiplied once a step."""
    if node.domain != TFLITE or node.op == "SVDF":
        return 1, 2
    if _is_basic(node):
        return (2,)
    return _WEIGHT_POSITIONS[node.op.rpartition("_")[2], node.op.startswith("BIDIRECTIONAL")]


def sequence_length(node: Node) -> int:
    """Return how many time steps follow one another. The items of a batch run side by side."""
    dims = node.input(0).dims
    if len(dims) < 3:
        return 1
    is_time_major = (
        node.integer("time_major") if node.domain == TFLITE else not node.integer("layout")
    )
    length = dims[0 if is_time_major else 1]
    return min(length, max(node.integers("lengths") or (length,)))


def _is_basic(node: Node) -> bool:
    """TFLite's basic LSTM kernel has all gates in one matrix."""
    return node.op.endswith("LSTM") and len(node.inputs) == 5


def _steps(node: Node) -> int:
    """A batch runs for as long as its longest item."""
    steps, lengths = math.prod(node.input(0).dims[:-1]), node.integers("lengths")
    return min(steps, len(lengths) * max(0, *lengths)) if lengths else steps
