"""One row for each of TFLite Micro's kernels: the types that it takes, and its memory.

The rows follow the source of TFLite Micro 90b983c2b. Each size is a `sizeof` there: for 32-bit Arm
with 4-byte enums, and for x86-64 with support for compression, as in the wheel. Bare-metal GCC for
Arm packs enums, and so needs a little less. The wheel is newer in two rows, which follow it: the
options of FULLY_CONNECTED have two more fields, and CAST can give bool.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from profiler_cli.analysis.tflm import cmsis_nn, reference
from profiler_cli.analysis.tflm.builds import MicroBuild, StructSize
from profiler_cli.analysis.tflm.operands import ArenaRequests, MicroCall

_Prepare = Callable[[MicroCall, MicroBuild], ArenaRequests]


@dataclass(frozen=True, slots=True)
class MicroKernel:
    """What one kernel takes. Operands are named in the letters of `MicroCall.operands`."""

    #: The types of the `typed` operands: one for all, or one each, joined by commas. Empty for any.
    types: str
    typed: str = "0o"
    #: The parsed options.
    options: StructSize | int = 0
    #: The data that it keeps for each operator.
    data: StructSize | int = 0
    #: The operands for which Prepare makes a temporary `TfLiteTensor`, as often as it does.
    opens: str = "*o"
    prepare: _Prepare = reference.nothing
    #: The inputs that must be constants.
    constants: str = ""
    #: The limits on the first input's rank, and on the number of inputs.
    max_rank: int | None = None
    max_inputs: int | None = None


def _for_int8(data: StructSize | int) -> _Prepare:
    return lambda call, build: ArenaRequests(
        [build.size(data)] if call.output.dtype == "int8" else ()
    )


_K, _S = MicroKernel, StructSize
_F = "float32"
_F8 = "float32 int8"
_F16 = "float32 int8 int16"
_F32 = "float32 int8 int16 int32"
_F64 = "float32 int8 int16 int32 int64"
_INT8_WEIGHTS = "float32 int8 int16,int8,int16"
_WEIGHTED = f"{_INT8_WEIGHTS} int8,int4,int8"
_REQUANTIZED = (
    "float32,int8 float32,int16 int32,int8 int32,int16 int16,int8 int16 int16,int32 int8 "
    "int8,uint8 int8,int16 int8,int32 uint8,int8"
)
_NUMBERS = ("float32", "int8", "int16", "int32", "uint32")
_CASTS = " ".join(f"{old},{new}" for old in (*_NUMBERS, "bool") for new in (*_NUMBERS, "bool"))
_COMPARED = "float32 int8 int32 int64"
_SHAPED = reference.output_shape

#: By operator. Several operators with one row are separated by spaces.
_ROWS = {
    "ABS RSQRT": _K(_F16, data=28),
    "ADD": _K(_F32, "01o", 8, 60),
    "ADD_N": _K(_F8, prepare=reference.add_n),
    "ARG_MAX ARG_MIN": _K("float32,int32,int32 int8,int32,int32", "01o", 4, opens=""),
    "ASSIGN_VARIABLE": _K("", data=_S(0, 4), opens="1"),
    "AVERAGE_POOL_2D MAX_POOL_2D": _K(_F16, "0o", 40, 32),
    "BATCH_MATMUL": _K(_F16, "01o", 3, _S(16, 32), prepare=reference.batch_matmul, max_rank=5),
    "BATCH_TO_SPACE_ND": _K(_F8, opens="0o"),
    "BROADCAST_ARGS": _K("int32 int64"),
    "BROADCAST_TO": _K("", constants="1", max_rank=5),
    "CALL_ONCE": _K("", options=4, data=8),
    "CAST": _K(_CASTS, options=8),
    "CEIL COS EXP LOG ROUND SIN SQRT SQUARE": _K(_F),
    "CONCATENATION": _K(f"{_F64} bool", "*o", 8, _S(24, 80), "0o*", max_inputs=10),
    "CONV_2D": _K(_WEIGHTED, "01o", 28, _S(56, 80), "o01*o", reference.convolution),
    "CUMSUM": _K(_F8, options=2, prepare=_for_int8(36)),
    "DEPTHWISE_CONV_2D": _K(_WEIGHTED, "01o", 28, _S(56, 80), "o01*o", reference.depthwise),
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": _K(_F8, options=4, prepare=_SHAPED),
    "DEQUANTIZE": _K("int8,float32 int16,float32 uint8,float32", data=32),
    "DIV": _K("float32 int8 int32", "01o", 4, 28),
    "DYNAMIC_UPDATE_SLICE": _K(_F32),
    "ELU": _K(_F8, data=256),
    "EMBEDDING_LOOKUP": _K(f"{_F8} int8,float32", "1o", prepare=reference.embedding_lookup),
    "EQUAL NOT_EQUAL": _K(f"{_COMPARED} bool", "01", data=32, opens="01"),
    "EXPAND_DIMS": _K(_F16, constants="1"),
    "FILL": _K("float32 int8 int32", "1o", constants="0"),
    "FLOOR NEG": _K(_F, opens=""),
    "FLOOR_DIV FLOOR_MOD": _K(_F),
    "FULLY_CONNECTED": _K(
        _WEIGHTED, "01o", _S(24, 32), _S(48, 72), prepare=reference.fully_connected
    ),
    "GATHER": _K("float32,int32 int8,int32", "01", 8, prepare=_SHAPED),
    "GATHER_ND": _K("float32,int32 int8,int32", "01", prepare=_SHAPED),
    "GREATER": _K(f"{_COMPARED} int16", "01", data=32, opens="01"),
    "GREATER_EQUAL LESS LESS_EQUAL": _K(_COMPARED, "01", data=32, opens="01"),
    "HARD_SWISH": _K(_F8, data=20),
    "IF": _K("bool", "0", 8, 8, "0"),
    "L2_NORMALIZATION": _K(_F8, "0o", 4, 4),
    "L2_POOL_2D": _K(_F, options=40, prepare=_SHAPED),
    "LEAKY_RELU": _K(_F16, "0o", 4, 24),
    "LOGICAL_AND LOGICAL_OR": _K("bool", opens=""),
    "LOGICAL_NOT": _K("bool"),
    "LOGISTIC": _K(_F16, data=16),
    "LOG_SOFTMAX": _K(_F8, prepare=_for_int8(_S(28, 40))),
    "MAXIMUM MINIMUM": _K(_F64, opens=""),
    "MEAN SUM": _K(_F16, "0o", 1, 44, "0o101", reference.summation),
    "MIRROR_PAD": _K(_F8, "0o", 4, 20, prepare=reference.mirror_pad),
    "MUL": _K(_F32, "01o", 4, 36),
    "PACK": _K(_F64, options=8, opens=""),
    "PAD PADV2": _K(_F32, data=56, constants="1", max_rank=5),
    "PRELU": _K(_INT8_WEIGHTS, "01o", data=28),
    "QUANTIZE": _K(_REQUANTIZED, data=32),
    "READ_VARIABLE": _K("", opens="0"),
    "REDUCE_ALL": _K("bool", "0o", 1, 44, "0o101", reference.extreme),
    "REDUCE_MAX REDUCE_MIN": _K(_F8, "0o", 1, 44, "0o101", reference.extreme),
    "RELU": _K(_F16, data=28),
    "RELU6": _K(_F16, data=8, opens="0"),
    "RESHAPE": _K("", options=36, opens="0o"),
    "RESIZE_BILINEAR": _K(_F8, options=2, constants="1"),
    "RESIZE_NEAREST_NEIGHBOR": _K(_F16, options=2, constants="1"),
    "REVERSE_V2": _K(f"{_F64} uint8 bool"),
    "SELECT_V2": _K(_F16, "12o", data=1),
    "SHAPE": _K("int32", "o", 4, opens=""),
    "SLICE": _K(f"{_F32} bool", max_rank=5),
    "SOFTMAX": _K(f"{_F16} int8,int16", "0o", 4, _S(56, 80), prepare=reference.softmax),
    "SPACE_TO_BATCH_ND": _K(_F8, data=4, opens="0o"),
    "SPLIT": _K(_F32, "1o", 4, opens="0", constants="0"),
    "SPLIT_V": _K(_F32, "0o", 4, opens="2", constants="2"),
    "SQUARED_DIFFERENCE": _K(_F32, data=112),
    "SQUEEZE": _K("", options=36),
    "STRIDED_SLICE": _K(f"{_F32} bool", "0o", 24, 84, constants="123", max_rank=4),
    "SUB": _K(_F32, "01o", 8, 52),
    "SVDF": _K(_F8, "01o", 12, 36, prepare=reference.svdf),
    "TANH": _K(_F16, data=16, opens="00o"),
    "TRANSPOSE": _K(_F16, constants="1", max_rank=5),
    "TRANSPOSE_CONV": _K(
        _INT8_WEIGHTS, "21o", 20, _S(72, 88), "o21", reference.transposed_convolution
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _K(_INT8_WEIGHTS, "02o", 16, 688, prepare=reference.lstm),
    "UNPACK": _K(_F32, options=8, opens=""),
    "VAR_HANDLE": _K("", options=_S(8, 16), data=4, opens=""),
    "WHILE": _K("", options=8, data=8, opens=""),
    "ZEROS_LIKE": _K("float32 int8 int32 int64"),
    # Custom operators. The needs of the others that TFLite Micro has are not known here.
    "CIRCULAR_BUFFER": _K("int8", data=8),
    "TFLite_Detection_PostProcess": _K(_F, "01", data=112, opens="*", prepare=reference.detection),
    "ethos-u": _K("", data=12, opens="0", prepare=reference.ethos_u),
}  # fmt: skip
REFERENCE_KERNELS = {op: row for ops, row in _ROWS.items() for op in ops.split()}

#: The data and the Prepare of each kernel that CMSIS-NN replaces with one of other needs.
_CMSIS_NN_ROWS: dict[str, tuple[StructSize | int, _Prepare]] = {
    "AVERAGE_POOL_2D": (36, cmsis_nn.average_pool),
    "BATCH_MATMUL": (_S(36, 56), cmsis_nn.batch_matmul),
    "CONV_2D": (_S(60, 80), cmsis_nn.convolution),
    "DEPTHWISE_CONV_2D": (_S(60, 80), cmsis_nn.depthwise),
    "FULLY_CONNECTED": (_S(72, 96), cmsis_nn.fully_connected),
    "MAX_POOL_2D": (36, reference.nothing),
    "SOFTMAX": (_S(64, 88), reference.softmax),
    "SVDF": (_S(40, 48), cmsis_nn.svdf),
    "TRANSPOSE_CONV": (_S(76, 88), cmsis_nn.transposed_convolution),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (_S(912, 1008), cmsis_nn.lstm),
}
_CMSIS_NN_KERNELS = REFERENCE_KERNELS | {
    op: replace(REFERENCE_KERNELS[op], data=data, prepare=prepare)
    for op, (data, prepare) in _CMSIS_NN_ROWS.items()
}


def micro_kernel(call: MicroCall, build: MicroBuild) -> MicroKernel:
    """Return the kernel that a build has for an operator, or raise KeyError."""
    return (REFERENCE_KERNELS if build.kernels == "reference" else _CMSIS_NN_KERNELS)[call.op]
