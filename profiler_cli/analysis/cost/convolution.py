"""Convolutions. Taps on padding count, and dilation changes nothing."""

import math

from profiler_cli.analysis.cost.rules import Work, custom_rule, finishing, rule
from profiler_cli.graph.ir.model import Node


@rule("Conv", ort="FusedConv NhwcConv NhwcFusedConv", tflite="CONV_2D", macs=True)
def convolution(node: Node) -> Work:
    """MACs: out x kernel area x input channels per group. Other: finishing."""
    return Work(_dense(node, weight=1), finishing(node, 2, 3))


@rule("ConvInteger", macs=True)
def integer_convolution(node: Node) -> Work:
    """MACs: as Conv."""
    return Work(_dense(node, weight=1))


@rule("QLinearConv", ort="QLinearConv", macs=True)
def quantized_convolution(node: Node) -> Work:
    """MACs: as Conv. Other: finishing."""
    return Work(_dense(node, weight=3), finishing(node, 8))


@rule("DeformConv", macs=True)
def deformable_convolution(node: Node) -> Work:
    """MACs: as Conv. Other: 7 for each bilinear sample, 1 more with a mask, and finishing."""
    weight, output = node.input(1).dims, node.output().dims
    samples = output[0] * math.prod(output[2:]) * node.input(0).dims[1] * math.prod(weight[2:])
    per_sample = 8 if node.has_input(4) else 7
    return Work(_dense(node, weight=1), per_sample * samples + finishing(node, 3))


@rule("CausalConvWithState", ort="CausalConvWithState", macs=True)
def causal_convolution(node: Node) -> Work:
    """MACs: out x kernel length. Other: 1 an output for a bias."""
    return Work(_dense(node, weight=1), node.output().size if node.has_input(2) else 0)


@rule(tflite="DEPTHWISE_CONV_2D", macs=True)
def depthwise_convolution(node: Node) -> Work:
    """MACs: out x kernel area. Other: finishing."""
    _, height, width, _ = node.input(1).dims
    return Work(node.output().size * height * width, finishing(node, 2))


@rule(tflite="CONV_3D", macs=True)
def convolution_3d(node: Node) -> Work:
    """MACs: out x kernel volume x input channels. Other: finishing."""
    return Work(node.output().size * math.prod(node.input(1).dims[:-1]), finishing(node, 2))


@rule(tflite="STABLEHLO_CONVOLUTION", macs=True)
def general_convolution(node: Node) -> Work:
    """MACs: out x kernel elements per output channel."""
    weight = node.input(1)
    channels = weight.dims[node.integer("kernel_output_feature_dimension")]
    return Work(node.output().size * weight.size // channels)


@rule("ConvTranspose", macs=True)
def transposed_convolution(node: Node) -> Work:
    """MACs: in x kernel area x output channels per group. Other: finishing."""
    return Work(node.input(0).size * math.prod(node.input(1).dims[1:]), finishing(node, 2))


@rule(tflite="TRANSPOSE_CONV CONV_3D_TRANSPOSE", macs=True)
def transposed_convolution_channels_last(node: Node) -> Work:
    """MACs: in x kernel area x output channels. Other: finishing."""
    return Work(node.input(2).size * math.prod(node.input(1).dims[:-1]), finishing(node, 3))


@custom_rule("Convolution2DTransposeBias", macs=True)
def transposed_convolution_with_bias(node: Node) -> Work:
    """MACs: in x kernel area x output channels. Other: finishing."""
    return Work(node.input(0).size * math.prod(node.input(1).dims[:-1]), finishing(node, 2))


def _dense(node: Node, weight: int) -> int:
    """Count for a weight whose first dimension is the output channel."""
    return node.output().size * math.prod(node.input(weight).dims[1:])
