"""A model as the kernels that a runtime launches, with layers fused as runtimes fuse them.

Every estimate starts from these kernels.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.cost.layers import CostCounter, LayerCost, total
from profiler_cli.analysis.cost.rules import RULES, has_macs
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE, VIEWS, weight_position
from profiler_cli.graph.ir.model import (
    TFLITE,
    Graph,
    Model,
    Node,
    Role,
    Tensor,
    is_complete,
    tensor_writers,
)

_CONVOLUTIONS = ("Conv", "ConvTranspose", "CONV_2D", "DEPTHWISE_CONV_2D")
_PRODUCTS = ("Gemm", "MatMul", "FULLY_CONNECTED")
_AFFINE = ("BatchNormalization", "Mul", "Add", "Sub", "Div")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "RELU", "RELU6")
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
#: What exporters write where an opset lacks the operator, with the family of that.
_DECOMPOSED = (
    ("LayerNormalization", "normalisation", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
    ("RMSNormalization", "normalisation", "Pow ReduceMean Add Sqrt Div Mul Mul"),
    ("Gelu", "elementwise", "Div Erf Add Mul Mul"),
    ("Gelu", "elementwise", "Mul Erf Add Mul Mul"),
    ("Swish", "elementwise", "Sigmoid Mul"),
)
#: llama.cpp multiplies its quantized types, such as `q4_0`, in 8-bit integers.
_INTEGER_WEIGHTS = re.compile(r"u?int8|[it]?q\d\w*|mxfp4")
_MAX_RANK = 8


@dataclass(frozen=True, slots=True)
class FusedLayers:
    """Layers in a row, of which only the last one's output is written."""

    layers: tuple[LayerCost, ...]
    #: The layers that are folded into the weights before the model runs.
    folded: tuple[LayerCost, ...] = ()
    #: What the later layers read besides, such as a residual.
    also_reads: tuple[Tensor, ...] = ()
    #: Each of these is set where it differs from the first layer's.
    op: str | None = None
    family: str | None = None
    stored_as: str | None = None


def _fused_groups(graph: Graph, layers: Sequence[LayerCost]) -> list[FusedLayers]:
    """Put each layer in one group."""
    finder = _FusionFinder(graph, layers)
    groups = []
    for layer in layers:
        if layer.node not in finder.taken:
            groups.append(finder.decomposed(layer) or finder.with_epilogue(layer))
            finder.taken.update(each.node for each in groups[-1].layers)
    # A kernel that takes integers needs no DequantizeLinear before it.
    on_integers = {group.layers[0].node for group in groups if group.stored_as}
    return [
        replace(group, family="view") if finder.only_feeds(group.layers[0], on_integers) else group
        for group in groups
    ]


class _FusionFinder:
    """Finds the layers to fuse, from the readers and the writer of each tensor."""

    def __init__(self, graph: Graph, layers: Sequence[LayerCost]) -> None:
        self.taken: set[Node] = set()
        self._places = {layer.node: place for place, layer in enumerate(layers)}
        self._writers = tensor_writers(layer.node for layer in layers)
        self._readers: dict[Tensor, list[LayerCost]] = {}
        for layer in layers:
            for tensor in dict.fromkeys(filter(None, (*layer.node.inputs, *layer.node.captures))):
                self._readers.setdefault(tensor, []).append(layer)
        self._returned = {tensor for each in (graph, *graph.subgraphs()) for tensor in each.outputs}

    def decomposed(self, first: LayerCost) -> FusedLayers | None:
        """Return the run of layers from here that spells out one operator, if there is one."""
        for op, family, spelling in _DECOMPOSED:
            steps = spelling.split()
            run = [first] if first.node.op == steps[0] else []
            for step in steps[1:] if run else ():
                following = [x for x in self._readers_of(run[-1]) if x.node.op == step]
                if not following or following[0].node in self.taken:
                    break
                run.append(following[0])
            inner = (reader for layer in run[:-1] for reader in self._readers_of(layer))
            if len(run) == len(steps) and all(reader in run for reader in inner):
                return FusedLayers(tuple(run), op=op, family=family)
        return None

    def with_epilogue(self, lead: LayerCost) -> FusedLayers:
        """Add to a convolution or a product its scaling, residual, activation and rounding."""
        node, group = lead.node, FusedLayers((lead,))
        if node.op not in (*_CONVOLUTIONS, *_PRODUCTS):
            return group
        has_weights = node.has_input(1) and node.input(1).role is Role.CONSTANT
        while (
            has_weights and (step := self._next(group, _AFFINE)) and not self._others(step, group)
        ):
            group = replace(group, layers=(*group.layers, step), folded=(*group.folded, step))
        if node.op == "Conv" and (step := self._next(group, ("Add", "Sum"))):
            others = self._others(step, group)
            if len(others) == 1 and others[0].shape == node.output().shape:
                # It is fused with whichever of its two inputs is made last.
                other = self._writers.get(others[0])
                if other is None or self._places[other] < self._places[node]:
                    group = replace(group, layers=(*group.layers, step), also_reads=tuple(others))
        if step := self._next(group, _ACTIVATIONS):
            group = replace(group, layers=(*group.layers, step))
        source = self._writers.get(node.input(0)) if node.domain != TFLITE else None
        if source and source.op == _DEQUANTIZE and (step := self._next(group, (_QUANTIZE,))):
            group = replace(group, layers=(*group.layers, step), stored_as="int8")
        return group

    def only_feeds(self, layer: LayerCost, nodes: set[Node]) -> bool:
        """Return whether a layer dequantizes for those nodes alone."""
        readers = self._readers_of(layer) if layer.node.op == _DEQUANTIZE else []
        return bool(readers) and all(reader.node in nodes for reader in readers)

    def _readers_of(self, layer: LayerCost) -> list[LayerCost]:
        outputs = [tensor for tensor in layer.node.outputs if tensor]
        if len(outputs) != 1 or outputs[0] in self._returned:
            return []
        return self._readers.get(outputs[0], [])

    def _next(self, group: FusedLayers, ops: Sequence[str]) -> LayerCost | None:
        """Return the one layer that reads a group's output, if it is of these and still free."""
        match self._readers_of(group.layers[-1]):
            case [reader] if reader.node.op in ops and reader.node not in self.taken:
                return reader
        return None

    def _others(self, step: LayerCost, group: FusedLayers) -> list[Tensor]:
        fused = group.layers[-1].node.outputs
        return [t for t in step.node.inputs if t and t not in fused and t.role is not Role.CONSTANT]


@dataclass(frozen=True, slots=True)
class Product:
    """Multiply-accumulates as `count` matrix products of `rows` x `depth` by `depth` x `columns`.

    A convolution has one for each group: a row is an output pixel, and a column a channel.
    """

    count: int
    rows: int
    depth: int
    columns: int
    #: A convolution's kernel and strides. Both are empty for a matrix product.
    window: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @property
    def channels(self) -> int:
        """The input channels of one group."""
        return self.depth // math.prod(self.window)


@dataclass(frozen=True, slots=True)
class Kernel:
    """One layer, or several that run as one. Values cover all repeats, and are None if unknown."""

    #: The layer that does the main work comes first.
    layers: tuple[LayerCost, ...]
    #: One of the data sheet's FAMILIES, `unknown`, or `view` for whatever takes no time.
    family: str
    #: The lead's operator, or the one that a run of layers spells out, such as `Gelu`.
    op: str
    #: The type that the kernel computes in: `float32`, `float16`, `bfloat16`, `float64` or `int8`.
    dtype: str
    macs: int | None
    flops: int | None
    bytes_read: int | None
    bytes_written: int | None
    #: The part of `bytes_read` that is weights.
    weight_bytes: int
    repeats: int
    product: Product | None
    #: The indices of its layers among all the model's layers.
    places: tuple[int, ...] = ()

    @property
    def lead(self) -> LayerCost:
        """The layer that the kernel is named for."""
        return self.layers[0]

    @property
    def input_dtype(self) -> str | None:
        """The type of the first activation that the kernel reads, which `dtype` may generalise."""
        return _input_dtype(self.lead.node)

    @property
    def is_known(self) -> bool:
        """Whether the kernel's work can be counted."""
        return None not in (self.macs, self.flops, self.bytes_read, self.bytes_written)

    @property
    def traffic_bytes(self) -> int:
        """The bytes read and written, as far as they are known."""
        return (self.bytes_read or 0) + (self.bytes_written or 0)


def list_kernels(model: Model, fuse: bool = True) -> list[Kernel]:
    """Return a model's kernels in the order in which they run. Each layer is in exactly one."""
    weights = Weights(model.graph)
    layers = CostCounter(weights).count(model.graph)
    groups = _fused_groups(model.graph, layers) if fuse else [FusedLayers((x,)) for x in layers]
    places = {id(layer): place for place, layer in enumerate(layers)}
    return [
        replace(_kernel(group, weights), places=tuple(places[id(each)] for each in group.layers))
        for group in groups
    ]


def retyped(kernel: Kernel, dtype: str) -> Kernel:
    """Return a kernel with its floats in another type. Integers and narrower weights stay."""
    if kernel.dtype in ("int8", dtype) or not kernel.is_known:
        return kernel
    ratio = BITS[dtype] / BITS[kernel.dtype]
    inputs = [tensor for tensor in kernel.lead.node.inputs if tensor]
    constants = [tensor for tensor in inputs if tensor.role is Role.CONSTANT]

    def scaled(nbytes: int, tensors: Iterable[Tensor | None]) -> int:
        is_retyped = any(t and t.dtype == kernel.dtype for t in tensors)
        return round(nbytes * ratio) if is_retyped else nbytes

    # A table is read only in part, and a weight behind a Cast is stored in fewer bytes than it has.
    whole = kernel.repeats * sum(tensor.nbytes or 0 for tensor in constants)
    if kernel.family == "movement":
        weights = scaled(kernel.weight_bytes, constants)
    else:
        weights = min(scaled(whole, constants), round(kernel.weight_bytes * max(1, ratio)))
    others = (kernel.bytes_read or 0) - kernel.weight_bytes
    return replace(
        kernel,
        dtype=dtype,
        weight_bytes=weights,
        bytes_read=weights + scaled(others, set(inputs) - set(constants)),
        bytes_written=scaled(kernel.bytes_written or 0, kernel.layers[-1].node.outputs),
    )


def main_dtype(kernels: Sequence[Kernel]) -> str:
    """Return the type of most of the arithmetic."""
    flops: Counter[str] = Counter()
    for kernel in kernels:
        flops[kernel.dtype] += kernel.flops or 0
    return max(flops, key=flops.__getitem__, default="float32")


def has_channels_last(node: Node) -> bool:
    """Return whether a convolution's tensors have their channels last."""
    is_marked = node.op.startswith("Nhwc") or node.integer("channels_last")
    return node.domain == TFLITE or bool(is_marked)


def _kernel(group: FusedLayers, weights: Weights) -> Kernel:
    lead, last = group.layers[0], group.layers[-1]
    node, repeats = lead.node, lead.passes or 1
    family, product = group.family or _family(node), _product(lead)
    family = "view" if lead.passes == 0 else family  # in a loop of no trips
    if family == "convolution" and product and product.count > 1 and product.channels == 1:
        family = "depthwise"
    constants = {t for t in node.inputs if t and t.role is Role.CONSTANT}
    weight_bytes = repeats * sum(weights.stored_bytes(tensor) or 0 for tensor in constants)
    read = total([lead.bytes_read, *(t.nbytes and t.nbytes * repeats for t in group.also_reads)])
    if group.stored_as and read is not None:  # it reads what the DequantizeLinear before it reads
        read = weight_bytes + max(0, read - weight_bytes) // 4
    is_free = family == "view"
    return Kernel(
        layers=group.layers,
        family=family,
        op=group.op or node.op,
        dtype=group.stored_as or _dtype(node, constants),
        macs=total(each.macs for each in group.layers),
        flops=0 if is_free else total(x.flops for x in group.layers if x not in group.folded),
        bytes_read=0 if is_free else read,
        bytes_written=0 if is_free else last.bytes_written,
        weight_bytes=0 if is_free else min(weight_bytes, read or 0),
        repeats=repeats,
        product=product,
    )


def _family(node: Node) -> str:
    if node.key in VIEWS or node.key in READS_ONLY_SHAPE or node.op == "Dropout" or node.bodies:
        return "view"
    if node.outputs and all(map(_is_shape, (*node.inputs, *node.outputs))):
        return "view"
    if node.key not in RULES:
        return "unknown"
    formula = RULES[node.key].formula
    # The cost rules lie in one module a family.
    is_pooling = "pool" in node.op.lower()
    return "pooling" if is_pooling else formula.__module__.rpartition(".")[2]


def _is_shape(tensor: Tensor | None) -> bool:
    if tensor is None:
        return True
    is_index = tensor.dtype in ("int32", "int64", "bool")
    return is_index and is_complete(tensor.shape) and tensor.size <= _MAX_RANK


def _input_dtype(node: Node) -> str | None:
    return next((t.dtype for t in node.inputs if t and t.role is not Role.CONSTANT), None)


def _dtype(node: Node, constants: set[Tensor]) -> str:
    dtype = _input_dtype(node)
    has_integer_weights = any(
        _INTEGER_WEIGHTS.fullmatch(t.dtype or "") and len(t.shape or ()) > 1 for t in constants
    )
    if dtype in ("int8", "uint8", "int16") or (has_macs(node) and has_integer_weights):
        return "int8"
    return dtype if dtype in ("float16", "bfloat16", "float64") and dtype else "float32"


def _product(layer: LayerCost) -> Product | None:
    node, macs = layer.node, (layer.macs or 0) // (layer.passes or 1)
    kind = _family(node)
    if not macs or kind not in ("convolution", "matrix"):
        return None
    if not all(is_complete(t.shape) for t in (*node.inputs, *node.outputs) if t):
        return None
    output = node.output()
    if kind == "convolution":
        return None if "transpose" in node.op.lower() else _convolution(node, macs // output.size)
    columns = output.dims[-1] if output.dims else 1
    # With weights, all the leading dimensions are rows of one product.
    has_weights = any(t and t.role is Role.CONSTANT and len(t.dims) == 2 for t in node.inputs)
    count = 1 if has_weights else math.prod(output.dims[:-2])
    return Product(count, output.size // columns // count, max(1, macs // output.size), columns)


def _convolution(node: Node, depth: int) -> Product | None:
    axis = -1 if has_channels_last(node) else 1
    weight = node.input(weight_position(node.op)).dims
    window: Sequence[int] = weight[2:]
    if node.domain == TFLITE or node.op == "NhwcConv":
        window = weight[:3] if node.op == "CONV_3D" else weight[1:-1]
    channels = depth // math.prod(window)
    if not (window and channels):
        return None
    groups, output = max(1, node.input(0).dims[axis] // channels), node.output()
    strides = node.integers("strides") or tuple(
        node.integer(f"stride_{name}", 1) for name in "dhw"[-len(window) :]
    )
    rows, columns = output.size // output.dims[axis], output.dims[axis] // groups
    return Product(groups, rows, depth, max(1, columns), tuple(window), strides)
