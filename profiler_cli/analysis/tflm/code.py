"""The kernels that a file needs: how to register them, and the flash that they take."""

from collections.abc import Sequence

from profiler_cli.graph.formats.tflite.flatbuffer import StoredModel
from profiler_cli.graph.ir.families import CUSTOM

# Linked sizes for a Cortex-M4, by the method in docs/explanation/memory-planning.md: the
# interpreter with no operator, and what each one adds alone. Kernels share code, so a sum is high.
_INTERPRETER_BYTES = 28_548
_KERNEL_BYTES = {
    "ABS": 6004, "ADD": 16624, "ADD_N": 6844, "ARG_MAX": 2696, "ARG_MIN": 2696,
    "ASSIGN_VARIABLE": 1768, "AVERAGE_POOL_2D": 7344, "BATCH_MATMUL": 17716,
    "BATCH_TO_SPACE_ND": 2940, "BROADCAST_ARGS": 1920, "BROADCAST_TO": 2780, "CALL_ONCE": 780,
    "CAST": 2696, "CEIL": 1952, "CONCATENATION": 7172, "CONV_2D": 34152, "COS": 5676,
    "CUMSUM": 7092, "DEPTHWISE_CONV_2D": 24944, "DEPTH_TO_SPACE": 3392, "DEQUANTIZE": 3732,
    "DIV": 12220, "DYNAMIC_UPDATE_SLICE": 3936, "ELU": 3372, "EMBEDDING_LOOKUP": 3892,
    "EQUAL": 12548, "EXP": 2536, "EXPAND_DIMS": 2304, "FILL": 2240, "FLOOR": 1172,
    "FLOOR_DIV": 5888, "FLOOR_MOD": 3740, "FULLY_CONNECTED": 23504, "GATHER": 3432,
    "GATHER_ND": 2824, "GREATER": 14180, "GREATER_EQUAL": 11204, "HARD_SWISH": 5460, "IF": 2560,
    "L2_NORMALIZATION": 3632, "L2_POOL_2D": 4560, "LEAKY_RELU": 5524, "LESS": 11204,
    "LESS_EQUAL": 11204, "LOG": 2176, "LOGICAL_AND": 1972, "LOGICAL_NOT": 1532, "LOGICAL_OR": 1972,
    "LOGISTIC": 9168, "LOG_SOFTMAX": 10228, "MAXIMUM": 7848, "MAX_POOL_2D": 7472, "MEAN": 9892,
    "MINIMUM": 7848, "MIRROR_PAD": 1672, "MUL": 15952, "NEG": 944, "NOT_EQUAL": 12484, "PACK": 2168,
    "PAD": 6836, "PADV2": 6836, "PRELU": 8328, "QUANTIZE": 6860, "READ_VARIABLE": 948,
    "REDUCE_ALL": 6616, "REDUCE_MAX": 6924, "REDUCE_MIN": 6924, "RELU": 5392, "RELU6": 3008,
    "RESHAPE": 2496, "RESIZE_BILINEAR": 4740, "RESIZE_NEAREST_NEIGHBOR": 4620, "REVERSE_V2": 6376,
    "ROUND": 2048, "RSQRT": 7056, "SELECT_V2": 8352, "SHAPE": 1156, "SIN": 5676, "SLICE": 4728,
    "SOFTMAX": 12944, "SPACE_TO_BATCH_ND": 3164, "SPACE_TO_DEPTH": 3432, "SPLIT": 2632,
    "SPLIT_V": 3056, "SQRT": 1664, "SQUARE": 1532, "SQUARED_DIFFERENCE": 12140, "SQUEEZE": 1996,
    "STRIDED_SLICE": 14264, "SUB": 14600, "SUM": 10072, "SVDF": 17236, "TANH": 9632,
    "TRANSPOSE": 3712, "TRANSPOSE_CONV": 20436, "UNIDIRECTIONAL_SEQUENCE_LSTM": 23476,
    "UNPACK": 1980, "VAR_HANDLE": 952, "WHILE": 2876, "ZEROS_LIKE": 1196,
}  # fmt: skip
#: The reference kernels that are clearly smaller than CMSIS-NN's, which are above.
_REFERENCE_BYTES = {
    "BATCH_MATMUL": 15568, "CONV_2D": 16560, "DEPTHWISE_CONV_2D": 15132, "FULLY_CONNECTED": 12252,
    "SVDF": 13668, "TRANSPOSE_CONV": 15728,
}  # fmt: skip
#: The methods whose names do not follow from their operators'.
_SPELLINGS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_SIGNAL = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction "
    "FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"
)
_CUSTOM = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{f"Signal{name}": name for name in _SIGNAL.split()},
}


def resolver_methods(stored: StoredModel) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the op resolver's methods that a file needs, and the operators that have none."""
    methods = {op: _method(domain, op) for domain, op in _operators(stored)}
    present = sorted(f"Add{method}" for method in methods.values() if method)
    return tuple(present), tuple(sorted(op for op, method in methods.items() if not method))


def code_bytes(stored: StoredModel, kernels: Sequence[str]) -> int:
    """Estimate the flash that the runtime takes, at most, with any of some kinds of kernels.

    A custom kernel counts as an average one.
    """
    sizes = _KERNEL_BYTES | (_REFERENCE_BYTES if set(kernels) == {"reference"} else {})
    mean = sum(_KERNEL_BYTES.values()) // len(_KERNEL_BYTES)
    return _INTERPRETER_BYTES + sum(sizes.get(op, mean) for _, op in _operators(stored))


def _operators(stored: StoredModel) -> set[tuple[str, str]]:
    """Return the operators of all subgraphs, since TFLite Micro prepares even unused ones."""
    return {(node.domain, node.op) for graph in stored.graphs for node in graph.operators}


def _method(domain: str, op: str) -> str | None:
    if domain == CUSTOM:
        return _CUSTOM.get(op)
    return _SPELLINGS.get(op, op.title().replace("_", "")) if op in _KERNEL_BYTES else None
