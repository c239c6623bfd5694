"""Which operands of a layer are its weights, and which layers have weights that cannot be counted.

Weights cannot be counted if they are inside a compiled blob, or are fed as inputs of the model.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from profiler_cli.analysis.cost.recurrent import matrix_positions
from profiler_cli.analysis.cost.rules import RULES, has_macs
from profiler_cli.analysis.cost.weights import data_inputs, value_count
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.families import weight_position

_TABLES = ir.operator_table(
    ((0,), ir.operator_keys("Gather", "GatherBlockQuantized", "GATHER")),
    ((1,), ir.operator_keys(tflite="EMBEDDING_LOOKUP")),
    ((2, 3, 4), ir.operator_keys(ort="EmbedLayerNormalization QEmbedLayerNormalization")),
)
_PROJECTING = ir.operator_keys(ort="Attention QAttention")
#: What the compilers for accelerators leave in place of the layers that they took.
_COMPILED = frozenset(
    {"DISPATCH_OP", "EPContext", "NeutronGraph", "edgetpu-custom-op", "ethos-u", "vsi-npu"}
)
#: The least that counts as a blob, and the most that describing one node takes in a file.
_BLOB_BYTES = 2048
#: The operators that always have a weight.
_WEIGHTED = ir.operator_keys(
    "BatchNormalization CausalConvWithState Conv ConvInteger ConvTranspose DeformConv "
    "GroupNormalization InstanceNormalization LayerNormalization PRelu QLinearConv "
    "RMSNormalization SimplifiedLayerNormalization",
    ort="Attention FusedConv MatMulBnb4 MatMulNBits NhwcConv NhwcFusedConv QAttention QLinearConv",
    tflite="CONV_2D CONV_3D CONV_3D_TRANSPOSE DEPTHWISE_CONV_2D PRELU STABLEHLO_CONVOLUTION "
    "TRANSPOSE_CONV",
)
#: The products, whose right operand may be a weight or an activation.
_PRODUCTS = ir.operator_keys(
    "Einsum Gemm MatMul MatMulInteger QLinearMatMul",
    ort="DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat QGemm",
    tflite="BATCH_MATMUL FULLY_CONNECTED STABLEHLO_DOT_GENERAL",
)
_LOOKUPS = ir.operator_table(
    (0, ir.operator_keys("Gather", tflite="GATHER")),
    (1, ir.operator_keys(tflite="EMBEDDING_LOOKUP")),
)
#: What exporters put between a weight and its layer.
_PREPARING = ir.operator_keys(
    "Cast Concat DequantizeLinear Identity QuantizeLinear Reshape Slice Split Squeeze Transpose "
    "Unsqueeze",
    ort="DequantizeLinear QuantizeLinear",
    tflite="CAST CONCATENATION DEQUANTIZE EXPAND_DIMS QUANTIZE RESHAPE SLICE SPLIT SQUEEZE "
    "STRIDED_SLICE TRANSPOSE",
)
_SCALING = ir.operator_keys("Add Mul", tflite="ADD MUL")
_SOFTMAX = ir.operator_keys("Softmax", tflite="SOFTMAX")
#: What exporters call a weight.
_WEIGHT_NAME = r"(?i)(weight|kernel)(?!s)|lora_|^onnx::MatMul"


class WeightOperands(NamedTuple):
    """Some constant inputs of a node."""

    positions: tuple[int, ...]
    #: The MACs that each of their values takes part in, if that is one number.
    uses: int | None


def weight_operands(node: ir.Node) -> WeightOperands:
    """Find the weights in which zeros matter: operands of MACs and lookup tables, but no bias."""
    if node.key in _TABLES:
        found = _constant(node, _TABLES[node.key])
        return WeightOperands(tuple(i for i in found if node.input(i).dtype not in INDEX_TYPES), 0)
    if not has_macs(node):
        return WeightOperands((), 0)
    found = _constant(node, _factors(node))
    try:
        return WeightOperands(found, _uses(node, found) if found else 0)
    except (ir.UnknownShapeError, LookupError, ValueError, ArithmeticError):
        return WeightOperands(found, None)


def _constant(node: ir.Node, positions: tuple[int, ...]) -> tuple[int, ...]:
    given = ((i, node.input(i)) for i in positions if node.has_input(i))
    return tuple(i for i, tensor in given if tensor.role is ir.Role.CONSTANT and tensor.size)


def _is_recurrent(node: ir.Node) -> bool:
    return node.op.endswith(("LSTM", "GRU", "RNN", "SVDF"))


def _factors(node: ir.Node) -> tuple[int, ...]:
    if _is_recurrent(node):
        return matrix_positions(node)
    if node.key in _PROJECTING:
        return (1,)
    if node.op.endswith("Attention"):
        return 0, 1, 2
    if node.op == "Einsum":
        return tuple(range(len(node.inputs)))
    second = weight_position(node.op)
    return (second,) if node.is_convolution else (0, second)


def _uses(node: ir.Node, found: tuple[int, ...]) -> int | None:
    work = RULES[node.key].formula(node)
    if not work.macs:
        return 0
    if _is_recurrent(node) or node.key in _PROJECTING:
        return math.prod(node.input(0).dims[:-1])
    # With two constant factors, what is skipped depends on where their zeros lie.
    if len(found) > 1 or node.op.endswith("Attention") or node.op == "GroupedMatMul":
        return None
    if node.op == "Einsum":
        terms = node.text("equation").partition("->")[0].replace(".", "").split(",")
        letters = terms[found[0]].replace(" ", "")
        if len(terms) != 2 or work.other or len(set(letters)) < len(letters):
            return None
    uses, rest = divmod(work.macs, value_count(node, found[0]))
    return None if rest else uses


def unknown_weights(model: ir.Model) -> dict[ir.Node, str]:
    """Return each layer whose weights cannot be counted, with the reason."""
    if model.format == "gguf":  # its header lists every weight, and the rest is a tokenizer
        return {}
    nodes = [node for node in model.graph.walk() if not node.folded]
    unreadable = "may hold weights in a form that mprof cannot read"
    found = dict.fromkeys(_compiled(model, nodes), unreadable)
    for node, source in _fed(model, nodes).items():
        found[node] = f'may take weights from the input "{source.name}"'
    return found


def _compiled(model: ir.Model, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """Find compiled blobs by their operator or operand, or by unexplained bytes in the file."""
    unruled = [node for node in nodes if node.key not in RULES]
    found = [node for node in unruled if node.op in _COMPILED or any(map(_is_blob, node.inputs))]
    custom = [node for node in unruled if node.domain not in ("", ir.TFLITE, ir.ORT)]
    if found or not custom:
        return found
    if not any(t.role is ir.Role.CONSTANT for node in nodes for _, t in data_inputs(node)):
        return custom
    everything = list(model.graph.walk())
    constants = {t for node in everything for t in node.inputs if t and t.role is ir.Role.CONSTANT}
    stored = sum(tensor.nbytes or 0 for tensor in constants)
    explained = stored + _BLOB_BYTES * (len(everything) + 1)
    return custom if model.path.stat().st_size > explained else []


def _is_blob(tensor: ir.Tensor | None) -> bool:
    if tensor is None or tensor.role is not ir.Role.CONSTANT or len(tensor.shape or ()) > 1:
        return False
    return tensor.dtype in ("uint8", "int8", "string") and (tensor.nbytes or 0) >= _BLOB_BYTES


def _fed(model: ir.Model, nodes: Sequence[ir.Node]) -> dict[ir.Node, ir.Tensor]:
    """Find the layers that read an input of the model where a weight belongs."""
    if len(model.graph.inputs) < 2:
        return {}
    sources = _prepared_inputs(model, nodes)
    readers = [node for node in nodes if not sources.keys().isdisjoint(node.inputs)]
    if not any(_weight_positions(n) or _either_positions(n) or n.key in _SCALING for n in readers):
        return {}
    stores_kernels = any(weight_operands(node).positions for node in nodes)
    stores_weights = stores_kernels or any(map(_reads_constant_floats, nodes))
    attention = _attention(nodes)
    found: dict[ir.Node, ir.Tensor] = {}
    for node in readers:
        for tensor in node.given(_weight_positions(node)):
            if tensor in sources:
                found.setdefault(node, sources[tensor])
        for position in _either_positions(node):
            operand = node.input(position)
            if (source := sources.get(operand)) is None or source is model.graph.inputs[0]:
                continue
            # A model that stores its kernels multiplies by an input for reasons of its own.
            is_matrix, is_right = len(operand.shape or ()) == 2, position > 0
            is_likely = (
                node not in attention
                and (is_right or node.key in _LOOKUPS)
                and (not stores_kernels or _has_bias(node, sources))
                and (is_matrix or _is_one_of_several(node, readers, attention))
            )
            if is_likely or (is_matrix and re.search(_WEIGHT_NAME, source.name)):
                found.setdefault(node, source)
        for tensor in _by_channel(node) if not stores_weights else ():
            if sources.get(tensor) not in (None, model.graph.inputs[0]):
                found.setdefault(node, sources[tensor])
    if found and not stores_kernels:  # then biases and tables are inputs too
        for node in readers:
            others = (sources[t] for _, t in data_inputs(node) if t in sources)
            source = next((t for t in others if t is not model.graph.inputs[0]), None)
            if source and source.dtype not in INDEX_TYPES and node.key not in _PREPARING:
                found.setdefault(node, source)
    return {node: found[node] for node in readers if node in found}


def _is_one_of_several(node: ir.Node, readers: Sequence[ir.Node], attention: set[ir.Node]) -> bool:
    """One batched product of inputs is a correlation, and several are a stack of layers."""
    return any(n is not node and n.key in _PRODUCTS and n not in attention for n in readers)


def _by_channel(node: ir.Node) -> list[ir.Tensor]:
    """Return the operands that scale or shift a tensor of a higher rank."""
    operands = [t for t in node.inputs if t and t.shape] if node.key in _SCALING else []
    rank = max((len(tensor.shape or ()) for tensor in operands), default=0)
    return [t for t in operands if len(t.shape or ()) < rank and _is_float_array(t)]


def _reads_constant_floats(node: ir.Node) -> bool:
    return any(t.role is ir.Role.CONSTANT and _is_float_array(t) for _, t in data_inputs(node))


def _is_float_array(tensor: ir.Tensor) -> bool:
    return "float" in (tensor.dtype or "") and any(size != 1 for size in tensor.shape or ())


def _prepared_inputs(model: ir.Model, nodes: Sequence[ir.Node]) -> dict[ir.Tensor, ir.Tensor]:
    """Map the inputs of a fixed shape, and what is only rearranged from them, to those inputs."""
    sources = {t: t for t in model.graph.inputs if t.name not in model.dynamic_inputs}
    for node in nodes:
        if node.key in _PREPARING and not sources.keys().isdisjoint(node.inputs):
            data = [t for _, t in data_inputs(node) if t.role is not ir.Role.CONSTANT]
            if data and all(tensor in sources for tensor in data):
                sources.update(dict.fromkeys(filter(None, node.outputs), sources[data[0]]))
    return sources


def _weight_positions(node: ir.Node) -> tuple[int, ...]:
    if node.key in RULES and _is_recurrent(node):
        return matrix_positions(node)
    return (weight_position(node.op),) if node.key in _WEIGHTED else ()


def _either_positions(node: ir.Node) -> list[int]:
    """Return the operands that are weights in some models and activations in others."""
    if node.key in _PRODUCTS:
        return list(filter(node.has_input, (0, weight_position(node.op))))
    return list(filter(node.has_input, [_LOOKUPS[node.key]] if node.key in _LOOKUPS else []))


def _has_bias(node: ir.Node, sources: dict[ir.Tensor, ir.Tensor]) -> bool:
    is_dense = node.op in ("Gemm", "FusedGemm", "FULLY_CONNECTED") and node.has_input(2)
    return is_dense and (node.op != "FULLY_CONNECTED" or node.input(2) in sources)


def _attention(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """Find each pair of products with a softmax between them."""
    scores: dict[ir.Tensor | None, ir.Node] = {}
    weights: dict[ir.Tensor | None, ir.Node] = {}
    found: set[ir.Node] = set()
    for node in nodes:
        if node.key in _PRODUCTS:
            if node.inputs and node.inputs[0] in weights:
                found |= {node, weights[node.inputs[0]]}
            scores.update(dict.fromkeys(filter(None, node.outputs), node))
        elif not has_macs(node):
            after = weights if node.key in _SOFTMAX else scores
            for before, into in ((scores, after), (weights, weights)):
                if product := next((before[t] for t in node.inputs if t in before), None):
                    into.update(dict.fromkeys(filter(None, node.outputs), product))
    return found
