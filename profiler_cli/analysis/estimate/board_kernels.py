"""A model's kernels as mprof's C runs them, where that differs from a runtime on a computer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.graph.ir.model import Role, Tensor

#: Integer weights with more readers than this are not packed for each, and run a general kernel.
_MAX_PACKED_READERS = 2
#: Quantized arithmetic on fewer elements than this gets no table, and rescales each element.
_MIN_TABLE_ELEMENTS = 1024
#: One operation for each operand's rescaling, one for the result's, and the arithmetic itself.
_RESCALED_OPERATIONS = 4


def as_on_a_board(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Give each kernel the type, family and operations by which a board's data sheet rates it."""
    readers = Counter(map(_weights, kernels))
    return [_adapted(kernel, readers[_weights(kernel)]) for kernel in kernels]


def _weights(kernel: Kernel) -> Tensor | None:
    node = kernel.lead.node
    has_weights = kernel.product and node.has_input(1) and node.input(1).role is Role.CONSTANT
    return node.input(1) if has_weights else None


def _adapted(kernel: Kernel, readers: int) -> Kernel:
    if kernel.dtype != "int8" or not kernel.is_known:
        return kernel
    if kernel.input_dtype == "float32":  # integer weights are widened as they are read
        return replace(kernel, dtype="float32")
    if _weights(kernel) and readers > _MAX_PACKED_READERS:  # the steps of an unrolled layer
        return replace(kernel, family="recurrent")
    if kernel.family != "elementwise":
        return kernel
    node = kernel.lead.node
    elements, is_unary = node.output().size, not node.has_input(1)
    if is_unary and kernel.input_dtype != "int16":  # any function of one byte is a table
        return replace(kernel, flops=min(kernel.flops or 0, kernel.repeats * elements))
    if not is_unary and elements < _MIN_TABLE_ELEMENTS:
        return replace(kernel, flops=kernel.repeats * elements * _RESCALED_OPERATIONS)
    return kernel
