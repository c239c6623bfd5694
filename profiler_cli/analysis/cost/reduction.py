"""Pooling, reductions and selection."""

import math

from profiler_cli.analysis.cost.rules import Work, custom_rule, finishing, rule
from profiler_cli.graph.ir.model import Node


@custom_rule("MaxPoolingWithArgmax2D")
@rule(
    "AveragePool MaxPool LpPool",
    ort="NhwcMaxPool QLinearAveragePool MaxpoolWithMask",
    tflite="AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
)
def pooling(node: Node) -> Work:
    """out x window area, twice that for a norm, and finishing."""
    tflite_window = node.integer("filter_height"), node.integer("filter_width")
    window = node.integers("kernel_shape") or tflite_window
    passes = 2 if node.op in ("LpPool", "L2_POOL_2D") else 1
    return Work(other=passes * math.prod(window) * node.output().size + finishing(node))


@rule(
    "ArgMax ArgMin CumProd CumSum GlobalAveragePool GlobalMaxPool Hardmax NonZero ReduceLogSum "
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Unique Multinomial",
    ort="QLinearGlobalAveragePool QLinearReduceMean ReduceSumInteger",
    tflite="ARG_MAX ARG_MIN BUCKETIZE CUMSUM MEAN MULTINOMIAL REDUCE_ALL REDUCE_ANY REDUCE_MAX "
    "REDUCE_MIN REDUCE_PROD SEGMENT_SUM SUM UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN "
    "UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE",
)
def one_pass(node: Node) -> Work:
    """in."""
    return Work(other=node.input(0).size)


@rule("GlobalLpPool LogCumSumExp ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare")
def mapped_pass(node: Node) -> Work:
    """2 x in."""
    return Work(other=2 * node.input(0).size)


@rule("TopK", tflite="TOPK_V2")
def top_k(node: Node) -> Work:
    """in x log2(k + 1), rounded up: the comparisons of a heap."""
    k = node.output().dims[node.integer("axis", -1)]
    return Work(other=node.input(0).size * k.bit_length())


@rule("NonMaxSuppression")
def suppression(node: Node) -> Work:
    """At most 12 x boxes x selected boxes, for the overlap of each pair."""
    return Work(other=12 * node.input(0).dims[1] * node.output().dims[0])


@rule(tflite="NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def single_class_suppression(node: Node) -> Work:
    """As NonMaxSuppression."""
    return Work(other=12 * node.input(1).size * node.output().size)


@custom_rule("TFLite_Detection_PostProcess")
def detection(node: Node) -> Work:
    """20 a box to decode it, 1 a score, and 12 x boxes x selected boxes for their overlaps. Every
    place in its outputs is assumed to be filled."""
    boxes, selected = node.input(0).dims[1], node.integer("max_detections")
    if node.integer("use_regular_nms"):  # it selects for each class apart
        selected = node.integer("num_classes") * node.integer("detections_per_class", 100)
    return Work(other=(20 + 12 * min(selected, node.input(1).size)) * boxes + node.input(1).size)
