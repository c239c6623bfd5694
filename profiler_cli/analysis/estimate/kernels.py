"""A model as the kernels that a runtime launches: what every estimate is made from."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.cost.layers import CostCounter, LayerCost
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.analysis.cost.traffic import total
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.analysis.estimate.fusion import FusedLayers, fused_groups
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE, VIEWS
from profiler_cli.graph.ir.model import TFLITE, Model, Node, Role, Tensor, is_complete

#: `view` is whatever takes no time: a change of shape, or arithmetic on shapes.
FAMILIES = (
    "convolution",
    "depthwise",
    "matrix",
    "attention",
    "recurrent",
    "pooling",
    "normalisation",
    "reduction",
    "elementwise",
    "sampling",
    "movement",
    "view",
    "unknown",
)
_LONGEST_SHAPE = 8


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
    """One layer, or several that run as one. Figures are over all repeats, and None if unknown."""

    #: The one that does the main work comes first.
    layers: tuple[LayerCost, ...]
    family: str
    #: The lead's operator, or the one that a run of layers spells out, such as `Gelu`.
    op: str
    #: The type that it computes in: `float32`, `float16`, `bfloat16`, `float64` or `int8`.
    dtype: str
    macs: int | None
    flops: int | None
    bytes_read: int | None
    bytes_written: int | None
    #: The part of `bytes_read` that is weights.
    weight_bytes: int
    repeats: int
    product: Product | None
    #: Where its layers stand among all of the model's.
    places: tuple[int, ...] = ()

    @property
    def lead(self) -> LayerCost:
        """The layer that it is named for."""
        return self.layers[0]

    @property
    def is_known(self) -> bool:
        """Whether its work can be counted."""
        return None not in (self.macs, self.flops, self.bytes_read, self.bytes_written)


def kernels_of(model: Model, fuse: bool = True) -> list[Kernel]:
    """Return a model's kernels in the order in which they run. Each layer is in exactly one."""
    weights = Weights(model.graph)
    layers = CostCounter(weights).count(model.graph)
    groups = (
        fused_groups(model.graph, layers) if fuse else [FusedLayers((each,)) for each in layers]
    )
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
        return (
            round(nbytes * ratio) if any(t and t.dtype == kernel.dtype for t in tensors) else nbytes
        )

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
    """Tell a convolution's layout."""
    is_marked = node.op.startswith("Nhwc") or node.integer("channels_last")
    return node.domain == TFLITE or bool(is_marked)


def _kernel(group: FusedLayers, weights: Weights) -> Kernel:
    lead, last = group.layers[0], group.layers[-1]
    node, repeats = lead.node, lead.repeats or 1
    family, product = group.family or _family(node), _product(lead)
    family = "view" if lead.repeats == 0 else family  # in a loop of no trips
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
    return is_index and is_complete(tensor.shape) and tensor.size <= _LONGEST_SHAPE


def _dtype(node: Node, constants: set[Tensor]) -> str:
    own = next((t.dtype for t in node.inputs if t and t.role is not Role.CONSTANT), None)
    has_integer_weights = any(
        t.dtype in ("int8", "uint8") and len(t.shape or ()) > 1 for t in constants
    )
    has_macs = node.key in RULES and RULES[node.key].has_macs
    if own in ("int8", "uint8", "int16") or (has_macs and has_integer_weights):
        return "int8"
    return own if own in ("float16", "bfloat16", "float64") and own else "float32"


def _product(layer: LayerCost) -> Product | None:
    node, macs = layer.node, (layer.macs or 0) // (layer.repeats or 1)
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
    weight = node.input(3 if node.op == "QLinearConv" else 1).dims
    window: Sequence[int] = weight[2:]
    if node.domain == TFLITE:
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
