"""The rule and the types of each operator. docs/reference/kernels.md is made from this table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen.base import KernelCall, LayerError, require
from profiler_cli.devices.mcu.codegen.operators import (
    binary,
    convolutions,
    indexing,
    movement,
    normalizing,
    recurrent,
    reductions,
    resizing,
    unary,
)
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import TFLITE, Node, UnknownShapeError

ALL_TYPES = "int8 uint8 int16 float32 int32 uint32 int64 bool"
_REALS = "int8 uint8 int16 float32"
_SIGNED = "int8 int16 float32"
_NUMBERS = f"{_REALS} int32 int64"
#: Kernels index with 32 bits.
_MAX_TENSOR_BYTES = 2**30


class LoweringRule(NamedTuple):
    """How some operators are compiled. Names and types are separated by spaces."""

    operators: str
    lower: Callable[[Node, StoredTensors, str], list[KernelCall]]
    types: str
    note: str = ""
    #: The position of the input whose type counts. None stands for the output.
    position: int | None = 0
    #: The types of the output, where it need not have the input's.
    results: str = ""


TABLE = (
    LoweringRule(
        "CONV_2D DEPTHWISE_CONV_2D",
        convolutions.convolve,
        _REALS,
        "any stride, dilation, groups and depth multiplier",
    ),
    LoweringRule("TRANSPOSE_CONV", convolutions.convolve_transposed, _REALS, position=2),
    LoweringRule(
        "FULLY_CONNECTED", convolutions.dense, _REALS, "the model may compute the weights"
    ),
    LoweringRule("BATCH_MATMUL", convolutions.multiply_matrices, _SIGNED),
    LoweringRule(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        recurrent.lstm,
        _SIGNED,
        "with no peepholes, projection or normalisation",
    ),
    LoweringRule("SVDF", recurrent.svdf, "int8 float32"),
    LoweringRule("READ_VARIABLE", movement.access_variable, ALL_TYPES, position=None),
    LoweringRule("ASSIGN_VARIABLE", movement.access_variable, ALL_TYPES, position=1),
    LoweringRule(
        "AVERAGE_POOL_2D MAX_POOL_2D", reductions.pool, _REALS, "input and output share a scale"
    ),
    LoweringRule("L2_POOL_2D", reductions.pool, "float32"),
    LoweringRule("MEAN", reductions.reduce, _REALS),
    LoweringRule("SUM", reductions.reduce, f"{_REALS} int32"),
    LoweringRule(
        "REDUCE_MAX REDUCE_MIN",
        reductions.reduce,
        f"{_REALS} int32",
        "input and output share a scale",
    ),
    LoweringRule("REDUCE_PROD", reductions.reduce, "float32"),
    LoweringRule("REDUCE_ALL REDUCE_ANY", reductions.reduce, "bool"),
    LoweringRule(
        "ARG_MAX ARG_MIN", reductions.reduce, "int8 uint8 float32 int32", results="int32 int64"
    ),
    LoweringRule("CUMSUM", reductions.accumulate, "int8 float32 int32"),
    LoweringRule(
        "SOFTMAX", normalizing.normalize, _REALS, "also from int8 to int16", results=_REALS
    ),
    LoweringRule("LOG_SOFTMAX L2_NORMALIZATION", normalizing.normalize, "int8 float32"),
    LoweringRule("ADD SUB MUL MAXIMUM MINIMUM", binary.combine, _NUMBERS),
    LoweringRule("DIV", binary.combine, "int8 float32 int32"),
    LoweringRule("FLOOR_DIV FLOOR_MOD", binary.combine, "float32 int32"),
    LoweringRule("SQUARED_DIFFERENCE", binary.combine, f"{_SIGNED} int32"),
    LoweringRule("PRELU", binary.combine, _REALS),
    LoweringRule("ADD_N", binary.add_all, "int8 float32 int32"),
    LoweringRule("EQUAL NOT_EQUAL", binary.combine, f"{_NUMBERS} bool", results="bool"),
    LoweringRule("LESS LESS_EQUAL GREATER GREATER_EQUAL", binary.combine, _NUMBERS, results="bool"),
    LoweringRule("LOGICAL_AND LOGICAL_OR", binary.combine, "bool"),
    LoweringRule("LOGICAL_NOT", unary.apply, "bool"),
    LoweringRule("SELECT SELECT_V2", binary.select, ALL_TYPES, position=1),
    LoweringRule("RELU RELU6 LEAKY_RELU LOGISTIC TANH", unary.apply, _REALS),
    LoweringRule("HARD_SWISH RELU_N1_TO_1 RELU_0_TO_1", unary.apply, "int8 uint8 float32"),
    LoweringRule("ABS GELU EXP", unary.apply, _SIGNED),
    LoweringRule("ELU RSQRT", unary.apply, "int8 float32"),
    LoweringRule("LOG SQRT SQUARE SIN COS FLOOR CEIL ROUND", unary.apply, "float32"),
    LoweringRule("NEG", unary.apply, "float32 int32"),
    LoweringRule("QUANTIZE", unary.apply, f"{_REALS} int32", results="int8 uint8 int16 int32"),
    LoweringRule("DEQUANTIZE", unary.apply, "int8 uint8 int16", results="float32"),
    LoweringRule("CAST", unary.cast, ALL_TYPES, results=ALL_TYPES),
    LoweringRule("RESHAPE SQUEEZE EXPAND_DIMS", movement.view, ALL_TYPES, "free"),
    LoweringRule("TRANSPOSE", movement.transpose, ALL_TYPES),
    LoweringRule("REVERSE_V2", movement.reverse, ALL_TYPES),
    LoweringRule("BROADCAST_TO", movement.broadcast, ALL_TYPES),
    LoweringRule("TILE", movement.tile, ALL_TYPES),
    LoweringRule("SPACE_TO_DEPTH", movement.space_to_depth, ALL_TYPES),
    LoweringRule("DEPTH_TO_SPACE", movement.depth_to_space, ALL_TYPES),
    LoweringRule(
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", movement.between_space_and_batch, ALL_TYPES
    ),
    LoweringRule("SPLIT_V UNPACK", movement.split, ALL_TYPES),
    LoweringRule("SPLIT", movement.split, ALL_TYPES, position=1),
    LoweringRule("PACK", movement.join, ALL_TYPES),
    LoweringRule(
        "CONCATENATION", movement.join, ALL_TYPES, "the parts share a scale, unless they are uint8"
    ),
    LoweringRule("PAD PADV2", movement.pad, ALL_TYPES),
    LoweringRule("MIRROR_PAD", movement.mirror_pad, ALL_TYPES),
    LoweringRule("FILL ZEROS_LIKE", movement.filled, ALL_TYPES, position=None),
    LoweringRule("BROADCAST_ARGS", binary.broadcast_shapes, "int32 int64"),
    LoweringRule("SHAPE", movement.measure, "int32 int64", position=None),
    LoweringRule("SLICE", indexing.plain_slice, ALL_TYPES, "the model may compute the position"),
    LoweringRule(
        "STRIDED_SLICE", indexing.strided_slice, ALL_TYPES, "the model may compute the position"
    ),
    LoweringRule(
        "DYNAMIC_UPDATE_SLICE",
        indexing.update_slice,
        ALL_TYPES,
        "the model may compute the position",
    ),
    LoweringRule("GATHER", indexing.gather, ALL_TYPES),
    LoweringRule("GATHER_ND", indexing.gather_nd, ALL_TYPES),
    LoweringRule(
        "EMBEDDING_LOOKUP",
        indexing.embed,
        "int8 float32",
        "also from int8 to float32",
        1,
        "int8 float32",
    ),
    LoweringRule("RESIZE_NEAREST_NEIGHBOR", resizing.resize, ALL_TYPES),
    LoweringRule("RESIZE_BILINEAR", resizing.resize, _REALS),
)
RULES = {operator: rule for rule in TABLE for operator in rule.operators.split()}


def lower(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Return a layer's calls, or raise LayerError."""
    require(node.domain == TFLITE and node.op in RULES, "")
    rule, results = RULES[node.op], list(filter(None, node.outputs))
    try:
        dtype = (results[0] if rule.position is None else node.input(rule.position)).dtype
        require(dtype in rule.types.split(), f"on {dtype}")
        for result in results:
            is_allowed = result.dtype in (rule.results or str(dtype)).split()
            require(is_allowed, f"from {dtype} to {result.dtype}")
        operands = filter(None, (*node.inputs, *results))
        require(all((t.nbytes or 0) < _MAX_TENSOR_BYTES for t in operands), "on 1 GiB or more")
        if results and not any(result.size for result in results):
            return []
        calls = rule.lower(node, stored, kernels)
        for tensor in {t for call in calls for t in call.reads if stored.is_known(t)}:
            require(stored.values(tensor).nbytes == np.dtype(tensor.dtype).itemsize * tensor.size)
    except UnknownShapeError as error:
        raise LayerError("with a shape that depends on data") from error
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise LayerError("with operands that do not fit it") from error
    return calls
