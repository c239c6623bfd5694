"""Elementwise operators. A function such as exp or tanh counts as one operation."""

from profiler_cli.analysis.cost.rules import Work, finishing, rule
from profiler_cli.graph.ir.model import Node


@rule(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
    "BitwiseXor Ceil Cos Cosh Div Equal Erf Exp Expm1 Floor Greater GreaterOrEqual IsInf IsNaN "
    "Less LessOrEqual Log Log1p Mod Mul Neg Not Or Pow Reciprocal Relu Round Sign Sin Sinh Sqrt "
    "Sub Tan Tanh ThresholdedRelu Where Xor Bernoulli RandomNormal RandomNormalLike RandomUniform "
    "RandomUniformLike Range BlackmanWindow HammingWindow HannWindow",
    ort="QLinearAdd QLinearMul QLinearWhere MulInteger Range",
    tflite="ABS ADD ATAN2 BITWISE_XOR CEIL COS DIV EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GREATER "
    "GREATER_EQUAL LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM MUL NEG "
    "NOT_EQUAL POW RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RELU RIGHT_SHIFT ROUND RSQRT "
    "SELECT SELECT_V2 SIGN SIN SQRT SQUARE SUB TANH STABLEHLO_ABS STABLEHLO_ADD STABLEHLO_AND "
    "STABLEHLO_CBRT STABLEHLO_COMPARE STABLEHLO_COSINE STABLEHLO_DIVIDE STABLEHLO_EXPONENTIAL "
    "STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY "
    "STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT "
    "STABLEHLO_SELECT STABLEHLO_SHIFT_LEFT STABLEHLO_SUBTRACT STABLEHLO_TANH",
)
def one_step(node: Node) -> Work:
    """out, and as much again for a fused activation."""
    return Work(other=node.output().size + finishing(node))


@rule(
    "Clip LeakyRelu PRelu QuantizeLinear DequantizeLinear",
    ort="BiasAdd QLinearLeakyRelu QuantizeLinear DequantizeLinear GatherBlockQuantized",
    tflite="DEQUANTIZE LEAKY_RELU PRELU QUANTIZE RELU6 RELU_0_TO_1 RELU_N1_TO_1 "
    "SQUARED_DIFFERENCE STABLEHLO_CLAMP",
)
def two_steps(node: Node) -> Work:
    """2 x out."""
    return Work(other=2 * node.output().size)


@rule(
    "Elu Shrink Sigmoid Softplus Softsign RotaryEmbedding",
    ort="QLinearSigmoid RotaryEmbedding",
    tflite="ELU LOGISTIC STABLEHLO_LOGISTIC",
)
def three_steps(node: Node) -> Work:
    """3 x out."""
    return Work(other=3 * node.output().size)


@rule("Celu DynamicQuantizeLinear HardSigmoid Selu Swish", tflite="COMPLEX_ABS FAKE_QUANT")
def four_steps(node: Node) -> Work:
    """4 x out."""
    return Work(other=4 * node.output().size)


@rule(
    "Gelu HardSwish Mish SwiGLU",
    ort="BiasGelu FastGelu Gelu QuickGelu",
    tflite="GELU HARD_SWISH",
)
def five_steps(node: Node) -> Work:
    """5 x out, and 1 more an output for a bias."""
    has_bias = node.op in ("BiasGelu", "FastGelu") and node.has_input(1)
    return Work(other=(6 if has_bias else 5) * node.output().size)


@rule("GeGLU", ort="BiasSplitGelu")
def gated_gelu(node: Node) -> Work:
    """6 x out, and 2 more an output for a bias."""
    return Work(other=(8 if node.op == "BiasSplitGelu" else 6) * node.output().size)


@rule("Max Mean Min Sum", tflite="ADD_N")
def many_operands(node: Node) -> Work:
    """(operands - 1) x out, and 1 more an output for Mean."""
    return Work(other=(len(node.inputs) - (node.op != "Mean")) * node.output().size)
