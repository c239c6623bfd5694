"""Operators by how their output's elements depend on their inputs'."""

from profiler_cli.graph.ir.model import TFLITE, operator_keys, operator_table

#: The domain of TFLite's custom operators.
CUSTOM = f"{TFLITE}.custom"

_RANDOM = ("bernoulli", "multinomial", "random", "stablehlo_rng")
_WITH_STATE = ("ASSIGN_VARIABLE", "CALL_ONCE", "HASHTABLE", "READ_VARIABLE", "VAR_HANDLE")

#: A TFLite bitcast to the same type is a plain copy, which no delegate takes.
COPYING_OPERATOR = "BITCAST"

#: The output does not depend on the input's elements.
READS_ONLY_SHAPE = operator_keys("SequenceLength Shape Size", tflite="RANK SHAPE")

#: The output is the first input's bytes, in another shape.
VIEWS = operator_keys(
    "Flatten Identity Reshape Squeeze Unsqueeze",
    ort="ExpandDims",
    tflite="BITCAST EXPAND_DIMS RESHAPE SQUEEZE STABLEHLO_RESHAPE",
)

#: Each element comes from the same place in the inputs, which broadcast as in NumPy.
BROADCASTING = operator_keys(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
    "BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater "
    "GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log "
    "Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid "
    "Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor",
    ort="BiasGelu FastGelu Gelu QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid QuickGelu",
    tflite="ABS ADD ADD_N ATAN2 CAST CEIL COS DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU "
    "GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT "
    "LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH "
    "QUANTIZE DEQUANTIZE",
)

#: Each element comes from the same place in the first input, and from constants of its channel.
BY_CHANNEL = operator_keys(
    "BatchNormalization DequantizeLinear Dropout QuantizeLinear",
    ort="DequantizeLinear QuantizeLinear",
)
#: The operands that hold past keys and values, each with the output that extends it.
CACHE_OPERANDS = operator_table(
    ({4: 1, 5: 2}, operator_keys("Attention")),
    ({4: 1}, operator_keys(ort="Attention")),
    ({8: 1}, operator_keys(ort="QAttention")),
    ({3: 1, 4: 2}, operator_keys(ort="GroupQueryAttention")),
    ({6: 1, 7: 2}, operator_keys(ort="MultiHeadAttention")),
)


def weight_position(op: str) -> int:
    """Return which input of a convolution or a product is the weight, or the second factor."""
    return 3 if op in ("QGemm", "QLinearConv", "QLinearMatMul") else 1


def is_random(op: str) -> bool:
    """Return whether an operator of either format draws random numbers."""
    return op.lower().startswith(_RANDOM)


def keeps_state(op: str) -> bool:
    """Return whether a TFLite operator works on a variable or a table."""
    return op.startswith(_WITH_STATE)


def is_repeatable(op: str) -> bool:
    """Return whether a standard operator's outputs follow from its inputs alone."""
    return not is_random(op) and not keeps_state(op)
