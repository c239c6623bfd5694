"""What a calibrated estimate counts of each kernel. Its time is a rate for each of these terms.

call         a launch of the kernel
mac          a multiply-accumulate
wide_mac     the same, with the output channels rounded up to 16
deep_mac     the same, with the input channels rounded up to 8
tap          an input element in a window, or in a row of a product
output       an output element
row          an output pixel, a row along the last axis, or a run that a transposition keeps whole
weight       a byte of weights
cold_weight  a byte of weights, or of a decoder's keys and values, that the cache no longer holds
spilled      a byte of activations that the cache cannot hold
repacked     an element that is moved into or out of blocks of channels
inference    a call into the runtime
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from profiler_cli.analysis.estimate.kernels import Kernel, Product
from profiler_cli.analysis.memory.lifetimes import aligned
from profiler_cli.graph.ir.model import TFLITE, Node, Role, Tensor, is_complete

_PRODUCT = ("call", "mac", "wide_mac", "tap", "output", "weight")
#: Each kind of kernel, and the terms for which it has a rate of its own.
KINDS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("pointwise", "convolution", "matrix"), _PRODUCT),
    "irregular": ("call", "mac", "wide_mac", "tap", "output"),
    "stem": ("mac", "wide_mac", "deep_mac", "tap", "output"),
    "depthwise": ("call", "mac", "output", "row"),
    "vector": ("call", "mac", "output", "cold_weight"),
    "batched": ("call", "mac"),
    **dict.fromkeys(("max_pool", "average_pool"), ("call", "tap", "output")),
    "reduction": ("call", "tap"),
    **dict.fromkeys(("softmax", "layer_norm", "shuffle"), ("call", "output", "row")),
    **dict.fromkeys(("elementwise", "scaling", "curve", "transpose", "copy"), ("call", "output")),
    **dict.fromkeys(("local_response", "pad", "resize"), ("output",)),
}
#: The terms whose rate is the same for every kind that has none of its own.
SHARED = ("inference", "cold_weight", "spilled", "repacked")

_BLOCK = 8
_LANES = 16
_CURVES = "sigmoid logistic tanh gelu erf exp log swish mish elu softplus pow sin cos sqrt"
_ALWAYS_PACKED = ("stem", "pointwise", "convolution", "depthwise")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_KEEP_PACKING = ("BatchNormalization", "Mul", "Relu", "Sigmoid", "Tanh", "Concat", "Resize")


@dataclass(frozen=True, slots=True)
class Caches:
    """The sizes beyond which weights and activations come from slower memory."""

    weights_bytes: int
    activations_bytes: int


@dataclass(frozen=True, slots=True)
class Counts:
    """One kernel's amount of each term that does not depend on the caches."""

    kernel: Kernel
    kind: str
    #: False if the kernel only resembles that kind.
    is_typical: bool
    amounts: Mapping[str, float]
    #: The bytes that a whole inference touches before it comes to this kernel again.
    footprint_bytes: int

    @property
    def work(self) -> float:
        """The size of one call: its MACs, or else its elements."""
        amounts = self.amounts
        return (amounts["mac"] or amounts["tap"] or amounts["output"]) / amounts["call"]

    def with_caches(self, caches: Caches) -> dict[str, float]:
        """Return all the amounts. A cache is taken to hold a random part of what is in use."""
        kernel = self.kernel
        moved, kept = kernel.traffic_bytes - kernel.weight_bytes, _kept_bytes(kernel)
        cold = max(0, 1 - caches.weights_bytes / max(1, self.footprint_bytes))
        # In the other kinds, arithmetic hides the wait for memory.
        waits = not self.amounts["mac"] or self.kind in ("depthwise", "pointwise")
        spilled = max(0, moved - kernel.repeats * caches.activations_bytes) if waits else 0
        return {**self.amounts, "cold_weight": cold * kept, "spilled": spilled}


def count_terms(kernels: Sequence[Kernel]) -> list[Counts]:
    """Count the kernels that take time, and whose work is known."""
    timed = [kernel for kernel in kernels if kernel.is_known and kernel.family != "view"]
    largest = max(((each.bytes_written or 0) // each.repeats for each in timed), default=0)
    footprint = 2 * largest + sum(_kept_bytes(each) // each.repeats for each in timed)
    counts: list[Counts] = []
    layouts, pending = _Layouts(), 0
    for kernel in kernels:
        kind, is_typical = _kind(kernel) if kernel.is_known else ("copy", False)
        pending += layouts.repacked(kernel, kind)
        if kernel.is_known and kernel.family != "view":
            pending += layouts.returned(kernel) if kernel is timed[-1] else 0
            amounts = _amounts(kernel) | {"repacked": pending, "inference": not counts}
            counts.append(Counts(kernel, kind, is_typical, amounts, footprint))
            pending = 0
    return counts


def _decodes(kernel: Kernel) -> bool:
    """Return whether a kernel is attention for one token, which reads its whole cache once."""
    shape = kernel.lead.node.input(0).shape if kernel.family == "attention" else None
    return shape is not None and shape[-2:-1] == (1,)


def _kept_bytes(kernel: Kernel) -> int:
    """Return the bytes that a kernel reads which stay from one inference to the next."""
    return (kernel.bytes_read or 0) if _decodes(kernel) else kernel.weight_bytes


def _kind(kernel: Kernel) -> tuple[str, bool]:
    node, op, family = kernel.lead.node, kernel.op.lower(), kernel.family
    if kernel.product:
        is_mixed = kernel.dtype == "int8" and node.input(0).dtype == "float32"
        is_plain = len(kernel.product.window) in (0, 2) and not is_mixed
        return _kind_of_product(kernel, kernel.product), is_plain
    if kernel.macs:
        return "vector" if family == "recurrent" or _decodes(kernel) else "matrix", False
    if family in ("pooling", "reduction"):
        is_whole = family == "reduction" or "global" in op
        is_plain = any(word in op for word in ("pool", "mean", "sum", "reducemax"))
        return "reduction" if is_whole else "max_pool" if "max" in op else "average_pool", is_plain
    if family == "normalisation":
        named = {"softmax": "softmax", "lrn": "local_response", "local": "local_response"}
        named["batch"] = "scaling"
        return next((kind for word, kind in named.items() if word in op), "layer_norm"), True
    if family == "elementwise":
        if "relu" not in op and any(word in op for word in _CURVES.split()):
            return "curve", True
        has_constant = any(t and t.role is Role.CONSTANT for t in node.inputs)
        return "scaling" if has_constant else "elementwise", True
    if family == "sampling":
        return "resize", "resize" in op or "upsample" in op
    if op == "transpose":
        return "shuffle" if _unmoved(node) > 1 else "transpose", True
    return "pad" if op.startswith("pad") else "copy", True


def _kind_of_product(kernel: Kernel, product: Product) -> str:
    if kernel.family == "depthwise":
        return "depthwise"
    if not product.window:
        has_weights = kernel.weight_bytes > 0
        return "batched" if not has_weights else "vector" if product.rows == 1 else "matrix"
    if product.count == 1 and product.channels < _BLOCK:
        return "stem"
    # Runtimes have their fast kernels for whole blocks of channels.
    by_group = product.count > 1 and (product.channels % _BLOCK or product.columns % _BLOCK)
    if by_group or product.channels % 4:
        return "irregular"
    return "pointwise" if product.depth == product.channels else "convolution"


def _unmoved(node: Node) -> int:
    """Return the elements on the last axes that a transposition leaves where they are."""
    before, after = node.input(0).shape or (), node.output().shape or ()
    order, elements = node.integers("perm"), 1
    for axis in reversed(range(min(len(before), len(after)))):
        # TFLite has the order in a tensor, so only the shapes tell.
        if order[axis] != axis if order else before[axis] != after[axis]:
            break
        elements *= before[axis] or 1
    return elements


def _amounts(kernel: Kernel) -> dict[str, float]:
    output, product = _result(kernel), kernel.product
    elements = kernel.repeats * _size(output)
    width = output.shape[-1] if output and output.shape else 1
    if kernel.op.lower() == "transpose":
        width = _unmoved(kernel.lead.node)
    amounts: dict[str, float] = {"call": kernel.repeats}
    amounts |= dict.fromkeys(("mac", "wide_mac", "deep_mac"), kernel.macs or 0)
    amounts |= {"output": elements, "row": elements / (width or 1), "weight": kernel.weight_bytes}
    amounts["tap"] = (kernel.flops or 0) if kernel.family in ("pooling", "reduction") else 0
    if product:
        amounts["tap"] = kernel.repeats * product.count * product.rows * product.depth
        amounts["wide_mac"] = amounts["tap"] * aligned(product.columns, _LANES)
        amounts["deep_mac"] = amounts["mac"] * aligned(product.channels, _BLOCK) / product.channels
        amounts["row"] = kernel.repeats * product.rows
    return amounts


def _result(kernel: Kernel) -> Tensor | None:
    return next(filter(None, kernel.layers[-1].node.outputs), None)


def _size(tensor: Tensor | None) -> int:
    return math.prod(tensor.dims) if tensor and is_complete(tensor.shape) else 0


class _Layouts:
    """On CPUs, ONNX's runtimes keep images in blocks of channels for as long as the operators let
    them. Where a runtime does not, calibration finds a rate of 0."""

    def __init__(self) -> None:
        self._packed: set[Tensor] = set()
        self._in_both: set[Tensor] = set()

    def repacked(self, kernel: Kernel, kind: str) -> int:
        """Return the elements that must change their layout before a kernel can run."""
        node = kernel.lead.node
        if node.domain == TFLITE:
            return 0
        inputs = [t for t in node.inputs if t and t.role is not Role.CONSTANT]
        packs = self._packs(node, kind, inputs)
        if packs and (result := _result(kernel)):
            self._packed.add(result)
        wants = packs and kind != "stem"
        moved = {t for t in inputs if (t in self._packed) != wants} - self._in_both
        self._in_both |= moved
        return sum(map(_size, moved))

    def returned(self, last: Kernel) -> int:
        """Return the elements that must change their layout to be the model's output."""
        return _size(_result(last)) if _result(last) in self._packed else 0

    def _packs(self, node: Node, kind: str, inputs: Sequence[Tensor]) -> bool:
        if not inputs or len(shape := inputs[0].shape or ()) != 4:
            return False
        if kind in _ALWAYS_PACKED or (node.op in _POOLS and not (shape[1] or 1) % _BLOCK):
            return True
        is_sum = node.op in ("Add", "Sum") and len(inputs) > 1
        return (is_sum or node.op in _KEEP_PACKING) and self._packed.issuperset(inputs)
