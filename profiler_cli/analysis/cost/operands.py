"""What an operator's inputs are for. Any input that is not listed here is data."""

import sys
from collections.abc import Container, Iterator

from profiler_cli.graph.ir.model import Node, Tensor, operator_keys

_Table = dict[tuple[str, str], Container[int]]


def _table(*rows: tuple[Container[int], list[tuple[str, str]]]) -> _Table:
    return {key: positions for positions, keys in rows for key in keys}


def _from(first: int) -> range:
    return range(first, sys.maxsize)


#: Shapes, axes, indices and settings, and tensors of which only the shape or type is read.
_ARGUMENTS = _table(
    (
        _from(0),
        operator_keys(
            "BlackmanWindow ConstantOfShape EyeLike HammingWindow HannWindow If MelWeightMatrix "
            "RandomNormalLike RandomUniformLike Range SequenceLength Shape Size",
            ort="Range",
            tflite="BROADCAST_ARGS FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK SHAPE "
            "ZEROS_LIKE",
        ),
    ),
    (
        _from(1),
        operator_keys(
            "AffineGrid CastLike CenterCropPad Clip Col2Im Compress CumProd CumSum DFT Dropout "
            "Expand Gather GatherElements GatherND LogCumSumExp OneHot Pad ReduceL1 ReduceL2 "
            "ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
            "ReduceSumSquare Reshape Resize ReverseSequence SequenceAt SequenceErase Slice Split "
            "SplitToSequence Squeeze Tile TopK Trilu Unpack Unsqueeze Upsample",
            ort="ExpandDims GatherND Pad Trilu",
            tflite="ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CUMSUM DILATE EXPAND_DIMS "
            "GATHER GATHER_ND MEAN MIRROR_PAD MULTINOMIAL ONE_HOT PAD PADV2 REDUCE_ALL REDUCE_ANY "
            "REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
            "REVERSE_SEQUENCE REVERSE_V2 RFFT2D SEGMENT_SUM SLICE SPACE_TO_BATCH_ND SPLIT_V "
            "STRIDED_SLICE SUM TILE TOPK_V2 TRANSPOSE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN "
            "UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM STABLEHLO_DYNAMIC_SLICE STABLEHLO_GATHER "
            "STABLEHLO_PAD",
        ),
    ),
    (
        _from(2),
        operator_keys(
            "MaxUnpool NonMaxSuppression RoiAlign SequenceInsert TensorScatter",
            tflite="DYNAMIC_UPDATE_SLICE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 "
            "STABLEHLO_DYNAMIC_UPDATE_SLICE",
        ),
    ),
    ((1,), operator_keys(ml="ArrayFeatureExtractor")),
    ((0,), operator_keys(tflite="CONV_3D_TRANSPOSE EMBEDDING_LOOKUP IF SPLIT TRANSPOSE_CONV")),
    ((0, 1), operator_keys("Loop", tflite="SPARSE_TO_DENSE")),
    ((0, 2), operator_keys(tflite="SCATTER_ND")),
    (
        (1,),
        operator_keys("Scatter ScatterElements ScatterND", "GatherBlockQuantized RotaryEmbedding"),
    ),
    ((1, 3), operator_keys("STFT")),
    ((3,), operator_keys("RotaryEmbedding")),
    ((4,), operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM MatMulNBits")),
    ((5, 6, 9), operator_keys(ort="GroupQueryAttention")),
    ((8,), operator_keys(ort="EmbedLayerNormalization")),
)

#: Weights that training does not set: quantization constants, statistics, tables, first states.
_UNTRAINED = _table(
    (
        _from(1),
        operator_keys(
            "DequantizeLinear QuantizeLinear RotaryEmbedding STFT",
            ort="DequantizeLinear GatherBlockQuantized QLinearAveragePool QLinearGlobalAveragePool "
            "QLinearLeakyRelu QLinearReduceMean QLinearSigmoid QLinearSoftmax QuantizeLinear "
            "RotaryEmbedding",
        ),
    ),
    (_from(0), operator_keys("Loop Scan Where", tflite="SELECT SELECT_V2 WHILE STABLEHLO_WHILE")),
    (_from(1), operator_keys(ml="Imputer Scaler")),
    (_from(2), operator_keys("ConvInteger MatMulInteger", ort="MatMulBnb4")),
    (_from(3), operator_keys("Attention BatchNormalization", "GroupQueryAttention QAttention")),
    (_from(7), operator_keys(ort="QEmbedLayerNormalization")),
    (
        (1, 2, 4, 5, 6, 7),
        operator_keys("QLinearConv QLinearMatMul", "QLinearAdd QLinearConv QLinearMul"),
    ),
    ((1, 2, 4, 5, 7, 8), operator_keys(ort="QGemm")),
    ((2, 3), operator_keys(ort="DynamicQuantizeMatMul MatMulNBits")),
    ((2, 3, 4, 5), operator_keys(ort="MatMulIntegerToFloat")),
    ((2, 3, 5, 6, 7, 8), operator_keys(ort="QLinearWhere")),
    ((3, 4, 5), operator_keys(ort="GemmFloat8")),
    ((5, 6, 8, 9, 10, 11), operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM")),
)


def is_argument(node: Node, position: int) -> bool:
    """Tell whether an input steers the operator, as opposed to being computed with."""
    return position in _ARGUMENTS.get(node.key, ())


def data_inputs(node: Node) -> Iterator[tuple[int, Tensor]]:
    """Yield the inputs that are computed with, and their positions."""
    arguments = _ARGUMENTS.get(node.key, ())
    return ((i, tensor) for i, tensor in enumerate(node.inputs) if tensor and i not in arguments)


def is_untrained(node: Node, position: int) -> bool:
    """Tell whether a constant in this position is one that training does not set."""
    if node.op == "QLinearConcat":  # the output's scale and zero, then each input with its own
        return position % 3 != 2
    return position in _UNTRAINED.get(node.key, ())
