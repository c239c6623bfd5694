"""Which operands set the size of an output, and which operators only compute such operands."""

from collections.abc import Sequence

from profiler_cli.graph.families import READS_ONLY_SHAPE, is_repeatable
from profiler_cli.graph.model import TFLITE
from profiler_cli.graph.tflite.flatbuffer import StoredGraph, StoredOperator, StoredTensor

#: The inputs that hold sizes, bounds or axes.
_SIZE_OPERANDS = {
    op: positions
    for positions, names in (
        ((0,), "CONV_3D_TRANSPOSE FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM SPLIT TRANSPOSE_CONV"),
        (
            (1,),
            "ARG_MAX ARG_MIN BROADCAST_TO DILATE EXPAND_DIMS MEAN MIRROR_PAD MULTINOMIAL ONE_HOT "
            "PAD PADV2 REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE "
            "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RFFT2D SPARSE_TO_DENSE SUM TILE TOPK_V2 "
            "TRANSPOSE",
        ),
        (
            (2,),
            "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND UNSORTED_SEGMENT_MAX "
            "UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
        ),
        ((1, 2), "BATCH_TO_SPACE_ND SLICE SPACE_TO_BATCH_ND SPLIT_V"),
        ((0, 1, 2), "RANGE"),
        ((1, 2, 3), "STRIDED_SLICE"),
        ((2, 3, 4), "REDUCE_WINDOW"),
    )
    for op in names.split()
}
#: The inputs whose data sets the length of the first output.
_COUNTED_OPERANDS = {"SEGMENT_SUM": (1,), "UNIQUE": (0,), "WHERE": (0,)}


def size_operands(operator: StoredOperator) -> list[int]:
    """Return the positions of the inputs whose values an operator's output shapes depend on."""
    table = _COUNTED_OPERANDS if counts_data(operator) else _SIZE_OPERANDS
    positions = table.get(operator.op, ()) if operator.domain == TFLITE else ()
    return [p for p in positions if p < len(operator.inputs) and operator.inputs[p] >= 0]


def counts_data(operator: StoredOperator) -> bool:
    """Tell an operator whose first output has a row for each thing that it finds in its data."""
    return operator.domain == TFLITE and operator.op in _COUNTED_OPERANDS


def has_computed_size(operator: StoredOperator, entries: Sequence[StoredTensor]) -> bool:
    """Tell whether an output shape depends on a value that the file does not store."""
    operands = (entries[operator.inputs[position]] for position in size_operands(operator))
    return any(not entry.data and 0 not in entry.shape for entry in operands)


def shape_arithmetic(graph: StoredGraph) -> set[StoredOperator]:
    """Find the operators that turn shapes and constants into size operands, and nothing else."""
    measured: set[int] = set()
    constant = {index for index, entry in enumerate(graph.tensors) if entry.data} | {-1}
    found = set()
    for operator in graph.operators:
        if operator.domain != TFLITE or not is_repeatable(operator.op):
            continue
        if (TFLITE, operator.op) in READS_ONLY_SHAPE or (
            not measured.isdisjoint(operator.inputs)
            and all(index in measured or index in constant for index in operator.inputs)
        ):
            measured.update(operator.outputs)
            found.add(operator)
        elif constant.issuperset(operator.inputs):
            constant.update(operator.outputs)
    data = set(graph.outputs)
    for operator in reversed(graph.operators if found else ()):
        if operator not in found or not data.isdisjoint(operator.outputs):
            found.discard(operator)
            sizes = () if counts_data(operator) else size_operands(operator)
            data.update(i for position, i in enumerate(operator.inputs) if position not in sizes)
    return found
