"""Operators that move data or steer other operators. Their cost is memory traffic."""

from profiler_cli.analysis.cost.rules import Work, custom_rule, rule
from profiler_cli.graph.ir.model import Node


@custom_rule("MaxUnpooling2D")
@rule(
    "BitCast Cast CastLike CenterCropPad Compress Concat ConcatFromSequence ConstantOfShape "
    "DepthToSpace Dropout Expand EyeLike Flatten Gather GatherElements GatherND Identity "
    "MaxUnpool OneHot Optional OptionalGetElement OptionalHasElement Pack Pad Reshape "
    "ReverseSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SequenceLength Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze TensorScatter "
    "Tile Transpose Trilu Unpack Unsqueeze",
    ort="ExpandDims GatherND Pad QLinearConcat Trilu UnfoldTensor",
    tflite="ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITCAST BROADCAST_ARGS BROADCAST_TO CAST "
    "CONCATENATION DENSIFY DEPTH_TO_SPACE DILATE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS "
    "FILL GATHER GATHER_ND HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP "
    "HASHTABLE_SIZE IMAG MATRIX_DIAG MATRIX_SET_DIAG MIRROR_PAD ONE_HOT PACK PAD PADV2 RANK "
    "READ_VARIABLE REAL RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SHAPE SLICE "
    "SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE "
    "TRANSPOSE UNPACK VAR_HANDLE ZEROS_LIKE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONCATENATE "
    "STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_GATHER "
    "STABLEHLO_IOTA STABLEHLO_PAD STABLEHLO_RESHAPE STABLEHLO_SLICE STABLEHLO_TRANSPOSE",
)
def copy(node: Node) -> Work:
    """0."""
    return Work()


@rule("Scatter ScatterElements ScatterND")
def scatter(node: Node) -> Work:
    """0, or 1 an update with a reduction."""
    return Work(other=node.input(2).size if node.text("reduction", "none") != "none" else 0)


@rule("Col2Im", tflite="SCATTER_ND")
def accumulate(node: Node) -> Work:
    """1 for each element that is added in."""
    return Work(other=node.input(0 if node.op == "Col2Im" else 1).size)


@rule("If Loop Scan", tflite="IF WHILE STABLEHLO_CASE STABLEHLO_COMPOSITE STABLEHLO_WHILE")
def control_flow(node: Node) -> Work:
    """0 itself. The layers of its body count once a trip; of branches, the costlier one counts."""
    if not node.bodies:
        raise ValueError("its body could not be read")
    return Work()


@rule(tflite="CALL_ONCE")
def initialisation(node: Node) -> Work:
    """0: its body runs before the first inference only."""
    return Work()
