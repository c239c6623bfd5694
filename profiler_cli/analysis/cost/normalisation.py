"""Normalisation. Statistics that are worked out once a row or channel are left out."""

from profiler_cli.analysis.cost.rules import Work, rule
from profiler_cli.graph.ir.model import Node


@rule("BatchNormalization")
def batch_normalisation(node: Node) -> Work:
    """2 x out for the scale and shift, or 7 x out in training mode."""
    return Work(other=(7 if node.integer("training_mode") else 2) * node.output().size)


@rule("LayerNormalization InstanceNormalization GroupNormalization MeanVarianceNormalization")
def standardisation(node: Node) -> Work:
    """5 x out for mean, variance and division, and 1 more an output for each of scale and bias."""
    return _steps(node, 5, optional=(1, 2))


@rule(ort="GroupNorm SkipGroupNorm")
def group_normalisation(node: Node) -> Work:
    """7 x out, 1 more an output for each of skip and bias, and 4 more for a fused SiLU."""
    return _steps(node, 11 if node.integer("activation") else 7, optional=(3, 4))


@rule(ort="SkipLayerNormalization")
def residual_standardisation(node: Node) -> Work:
    """7 x out with the skip and the scale, and 1 more an output for each of its two biases."""
    return _steps(node, 7, optional=(3, 4))


@rule(ort="EmbedLayerNormalization QEmbedLayerNormalization")
def embedding_standardisation(node: Node) -> Work:
    """8 x out, and 1 more an output for a segment embedding."""
    return _steps(node, 8, optional=(4,))


@rule(
    "RMSNormalization SimplifiedLayerNormalization LpNormalization",
    ort="SkipSimplifiedLayerNormalization",
    tflite="L2_NORMALIZATION",
)
def scaling_by_norm(node: Node) -> Work:
    """3 x out for square, sum and division, and 1 more an output for each of scale, skip, bias."""
    return _steps(node, 3, optional=(1, 2, 3))


@rule("LRN", tflite="LOCAL_RESPONSE_NORMALIZATION")
def local_response(node: Node) -> Work:
    """(window + 4) x out."""
    return _steps(node, (node.integer("size") or 2 * node.integer("radius") + 1) + 4)


@rule("Softmax LogSoftmax", ort="QLinearSoftmax BiasSoftmax", tflite="SOFTMAX LOG_SOFTMAX")
def softmax(node: Node) -> Work:
    """5 x out for maximum, subtraction, exp, sum and division, and 1 more an output for a bias."""
    return _steps(node, 6 if node.op == "BiasSoftmax" else 5)


def _steps(node: Node, always: int, optional: tuple[int, ...] = ()) -> Work:
    return Work(other=(always + sum(map(node.has_input, optional))) * node.output().size)
