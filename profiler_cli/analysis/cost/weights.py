"""Which constants are a model's parameters, and which layer each belongs to.

The tables say what an operator's inputs are for. Any input that they do not list is data.
"""

import sys
from collections.abc import Container, Iterator, Set
from typing import NamedTuple

from profiler_cli.analysis.cost.rules import has_macs
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE, VIEWS


def _from(first: int) -> range:
    return range(first, sys.maxsize)


def _inputs(
    positions: Container[int], onnx: str = "", ort: str = "", tflite: str = "", ml: str = ""
) -> tuple[Container[int], Set[ir.OperatorKey]]:
    return positions, ir.operator_keys(onnx, ort, tflite, ml)


#: Shapes, axes, indices and settings, and tensors of which only the shape or type is read.
_ARGUMENTS = ir.operator_table(
    _inputs(
        _from(0),
        "BlackmanWindow ConstantOfShape EyeLike HammingWindow HannWindow If MelWeightMatrix "
        "RandomNormalLike RandomUniformLike Range SequenceLength Shape Size",
        ort="Range",
        tflite="BROADCAST_ARGS FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK SHAPE "
        "ZEROS_LIKE",
    ),
    _inputs(
        _from(1),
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
    _inputs(
        _from(2),
        "MaxUnpool NonMaxSuppression RoiAlign SequenceInsert TensorScatter",
        tflite="DYNAMIC_UPDATE_SLICE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 "
        "STABLEHLO_DYNAMIC_UPDATE_SLICE",
    ),
    _inputs((1,), ml="ArrayFeatureExtractor"),
    _inputs((0,), tflite="CONV_3D_TRANSPOSE EMBEDDING_LOOKUP IF SPLIT TRANSPOSE_CONV"),
    _inputs((0, 1), "Loop", tflite="SPARSE_TO_DENSE"),
    _inputs((0, 2), tflite="SCATTER_ND"),
    _inputs((1,), "Scatter ScatterElements ScatterND", "GatherBlockQuantized RotaryEmbedding"),
    _inputs((1, 3), "STFT"),
    _inputs((3,), "RotaryEmbedding"),
    _inputs((4,), "GRU LSTM RNN", ort="DynamicQuantizeLSTM MatMulNBits"),
    _inputs((5, 6, 9), ort="GroupQueryAttention"),
    _inputs((8,), ort="EmbedLayerNormalization"),
)

#: Weights that training does not set: quantization constants, statistics, tables, first states.
_UNTRAINED = ir.operator_table(
    _inputs(
        _from(1),
        "DequantizeLinear QuantizeLinear RotaryEmbedding STFT",
        ort="DequantizeLinear GatherBlockQuantized QLinearAveragePool QLinearGlobalAveragePool "
        "QLinearLeakyRelu QLinearReduceMean QLinearSigmoid QLinearSoftmax QuantizeLinear "
        "RotaryEmbedding",
    ),
    _inputs(_from(0), "Loop Scan Where", tflite="SELECT SELECT_V2 WHILE STABLEHLO_WHILE"),
    _inputs(_from(1), ml="Imputer Scaler"),
    _inputs(_from(2), "ConvInteger MatMulInteger", ort="MatMulBnb4"),
    _inputs(_from(3), "Attention BatchNormalization", "GroupQueryAttention QAttention"),
    _inputs(_from(7), ort="QEmbedLayerNormalization"),
    _inputs((1, 2, 4, 5, 6, 7), "QLinearConv QLinearMatMul", "QLinearAdd QLinearConv QLinearMul"),
    _inputs((1, 2, 4, 5, 7, 8), ort="QGemm"),
    _inputs((2, 3), ort="DynamicQuantizeMatMul MatMulNBits"),
    _inputs((2, 3, 4, 5), ort="MatMulIntegerToFloat"),
    _inputs((2, 3, 5, 6, 7, 8), ort="QLinearWhere"),
    _inputs((3, 4, 5), ort="GemmFloat8"),
    _inputs((5, 6, 8, 9, 10, 11), "GRU LSTM RNN", ort="DynamicQuantizeLSTM"),
)


#: Operators without MACs that have a weight for each channel, and so only one for one channel.
_WEIGHTED = ir.operator_keys(
    "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization PRelu "
    "RMSNormalization SimplifiedLayerNormalization",
    ort="BiasGelu FastGelu GroupNorm",
    tflite="PRELU",
)
_ADDS = ir.operator_keys("Add", ort="QLinearAdd", tflite="ADD")
#: What exporters and quantizers put between a product and the addition of its bias.
_BEFORE_BIAS = ir.operator_keys(
    "Cast DequantizeLinear Mul QuantizeLinear Reshape",
    ort="DequantizeLinear QuantizeLinear",
    tflite="DEQUANTIZE QUANTIZE RESHAPE",
)


def is_argument(node: ir.Node, position: int) -> bool:
    """Return whether an input steers the operator, as opposed to being computed with."""
    return position in _ARGUMENTS.get(node.key, ())


def data_inputs(node: ir.Node) -> Iterator[tuple[int, ir.Tensor]]:
    """Yield the inputs that are computed with, and their positions."""
    arguments = _ARGUMENTS.get(node.key, ())
    return ((i, tensor) for i, tensor in enumerate(node.inputs) if tensor and i not in arguments)


def _is_untrained(node: ir.Node, position: int) -> bool:
    """Return whether a constant in this position is one that training does not set."""
    if node.op == "QLinearConcat":  # the output's scale and zero, then each input with its own
        return position % 3 != 2
    return position in _UNTRAINED.get(node.key, ())


class WeightCount(NamedTuple):
    """Some weights, counted."""

    parameters: int = 0
    trainable: int = 0
    nbytes: int = 0
    #: The constants that those bytes belong to.
    tensors: tuple[ir.Tensor, ...] = ()


class Weights:
    """Follows each constant that a layer reads back to what the file stores, and counts it once."""

    def __init__(self, graph: ir.Graph) -> None:
        nodes = list(graph.walk())
        self._producers: dict[ir.Tensor, ir.Node] = {}
        self._stored_bytes: dict[ir.Tensor, int] = {}
        for node in nodes:
            if node.folded:
                self._note_folded(node)
        self._shape_arithmetic = _shape_arithmetic(nodes, graph)
        self._single_biases = _single_biases(nodes)
        self._dynamic_scales = {
            tensor for n in nodes if n.op == "DynamicQuantizeLinear" for tensor in n.outputs[1:2]
        }
        # The later trips of an unrolled loop have copies of the first one's constants.
        later_trips = (body for node in nodes for body in node.bodies if body.trip)
        self._repeated = {node for body in later_trips for node in body.graph.walk()}
        self._claimed: set[object] = set()

    def stored_bytes(self, tensor: ir.Tensor) -> int | None:
        """Return the bytes behind a tensor: for a dequantized weight, the quantized ones."""
        return self._stored_bytes.get(tensor, tensor.nbytes)

    def claim(self, node: ir.Node) -> WeightCount:
        """Count the weights of a node and its bodies that have not been counted yet."""
        inner = [each for body in node.bodies for each in body.graph.walk() if not each.folded]
        pending = [use for each in (node, *inner) for use in self._uses(each, trainable=True)]
        return self._count(pending) if pending else WeightCount()

    def claim_outputs(self, graph: ir.Graph) -> WeightCount:
        """Count the weights that no layer reads, but that a graph or its bodies return."""
        graphs = graph, *graph.subgraphs()
        returned = [t for each in graphs for t in each.outputs if t.role is ir.Role.CONSTANT]
        return self._count([(t, t.size, False) for t in returned if t.dtype not in INDEX_TYPES])

    def _note_folded(self, node: ir.Node) -> None:
        sources = [tensor for _, tensor in data_inputs(node)]
        if not sources:  # ConstantOfShape and its like make a weight out of arguments alone
            return
        behind = sum(self.stored_bytes(source) or 0 for source in sources)
        for output in filter(None, node.outputs):
            self._producers[output] = node
            self._stored_bytes[output] = min(behind, output.nbytes or behind)

    def _uses(self, node: ir.Node, trainable: bool) -> list[tuple[ir.Tensor, int, bool]]:
        """List a node's constants, each with its count of values and whether training sets it."""
        constants = [(i, t) for i, t in data_inputs(node) if t.role is ir.Role.CONSTANT]
        if not constants or node in self._shape_arithmetic or node in self._repeated:
            return []
        # Integer matrix products are followed by the product of their operands' two scales.
        if node.op == "Mul" and not self._dynamic_scales.isdisjoint(node.inputs):
            trainable = False
        uses = []
        for position, tensor in constants:
            is_trained = _can_be_trained(node, position) and not self._is_plain_scalar(node, tensor)
            uses.append((tensor, value_count(node, position), trainable and is_trained))
        return uses

    def _is_plain_scalar(self, node: ir.Node, tensor: ir.Tensor) -> bool:
        """Return whether a single value is a plain scalar, and not one channel's weight or bias."""
        if tensor.size != 1 or has_macs(node) or node.key in _WEIGHTED:
            return False
        if node.folded:  # while it stays one value, the layer that reads it has decided
            return any(output.size > 1 for output in node.outputs if output)
        return node not in self._single_biases

    def _count(self, pending: list[tuple[ir.Tensor, int, bool]]) -> WeightCount:
        parameters = trainable = nbytes = 0
        tensors = []
        while pending:
            tensor, values, is_trainable = pending.pop()
            identity = tensor if tensor.buffer is None else tensor.buffer
            if identity in self._claimed:
                continue
            self._claimed.add(identity)
            if producer := self._producers.get(tensor):
                uses = self._uses(producer, is_trainable)
                # Only the layer that reads a weight knows how many values a byte of it packs.
                is_view = producer.key in VIEWS and values > tensor.size
                pending += [(t, values if is_view else count, flag) for t, count, flag in uses]
                continue
            if tensor.stored_values is not None:
                values = tensor.stored_values
            parameters += values
            # A scalar is an epsilon, an exponent or a scale, and hardly ever a trained value.
            trainable += values if is_trainable and tensor.shape != () else 0
            nbytes += tensor.nbytes or 0
            tensors.append(tensor)
        return WeightCount(parameters, trainable, nbytes, tuple(tensors))


def _can_be_trained(node: ir.Node, position: int) -> bool:
    if _is_untrained(node, position):
        return False
    # A wide integer is a quantized bias where weights are used, and an index anywhere else.
    is_index = node.input(position).dtype in INDEX_TYPES
    return not is_index or has_macs(node) or node.folded


def value_count(node: ir.Node, position: int) -> int:
    """Count a weight's values, of which a few operators pack several into each stored byte."""
    tensor = node.input(position)
    if node.domain == ir.ORT and node.op in ("MatMulNBits", "MatMulBnb4") and position == 1:
        return node.integer("K") * node.integer("N")
    if node.op == "GatherBlockQuantized" and position == 0 and tensor.dtype == "uint8":
        return tensor.size * 8 // (node.integer("bits") or 4)
    return tensor.size


def _single_biases(nodes: list[ir.Node]) -> set[ir.Node]:
    """Find the nodes that add the bias to a convolution or a product with one output channel."""
    products: set[ir.Tensor | None] = set()
    for node in nodes:
        if has_macs(node):
            channels = slice(1, 2) if "Conv" in node.op else slice(-1, None)
            products.update(t for t in node.outputs if t and t.shape and t.shape[channels] == (1,))
        elif node.key in _BEFORE_BIAS and not products.isdisjoint(node.inputs):
            products.update(filter(None, node.outputs))
    return {node for node in nodes if node.key in _ADDS and not products.isdisjoint(node.inputs)}


def _shape_arithmetic(nodes: list[ir.Node], graph: ir.Graph) -> set[ir.Node]:
    """Find the nodes that only turn shapes and constants into other operators' arguments."""
    sizes: set[ir.Tensor | None] = set()
    candidates = []
    for node in nodes:
        if node.key in READS_ONLY_SHAPE or (
            not sizes.isdisjoint(node.inputs)
            and all(t is None or t in sizes or t.role is ir.Role.CONSTANT for t in node.inputs)
        ):
            sizes.update(filter(None, node.outputs))
            candidates.append(node)
    if not candidates:
        return set()
    found = set(candidates)
    data: set[ir.Tensor | None] = set(graph.outputs)
    for node in reversed(nodes):
        if node in found and data.isdisjoint(node.outputs):
            continue
        found.discard(node)
        data.update(tensor for _, tensor in data_inputs(node))
        data.update(*(body.graph.outputs for body in node.bodies))
    return found
