"""The kernels of each pass of a layer, at any batch."""

from dataclasses import dataclass, replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.estimate.roofline import ELEMENT_BYTES
from profiler_cli.analysis.estimate.training.layers import SUMS, TrainedLayer, key_of, size_of
from profiler_cli.analysis.estimate.training.options import Optimizer


@dataclass(frozen=True, slots=True)
class Passes:
    """What a layer launches in one step, before the update."""

    forward: tuple[Kernel, ...] = ()
    data: tuple[Kernel, ...] = ()
    weights: tuple[Kernel, ...] = ()

    def scaled(self, factor: float) -> "Passes":
        """Return them for a batch that is so many times as large."""
        passes = (self.forward, self.data, self.weights)
        return Passes(*(tuple(_scaled(kernel, factor) for kernel in each) for each in passes))


@dataclass(frozen=True, slots=True)
class Precision:
    """The types of a step. A 16-bit type is too coarse to update, so it has float32 originals."""

    dtype: str

    @property
    def size(self) -> int:
        """The bytes of an activation, a gradient, or a weight as the layers read it."""
        return ELEMENT_BYTES[self.dtype]

    @property
    def update_dtype(self) -> str:
        """The type that the optimizer works in."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def state_size(self) -> int:
        """The bytes of one value of the optimizer's."""
        return ELEMENT_BYTES[self.update_dtype]

    @property
    def weight_size(self) -> int:
        """The bytes of a weight in all its copies."""
        return self.size + self.state_size * (self.dtype != self.update_dtype)


def passes_of(layer: TrainedLayer) -> Passes:
    """Return the forward kernel of a layer whose work is known, and those of its gradients."""
    kernel = layer.kernel
    # Where a tensor has two readers, the two gradients that come back are added.
    sums = tuple(
        _stream(kernel, t.size, read=2 * size_of([t]), written=size_of([t]))
        for t in layer.shared
        if t.nbytes
    )
    if kernel.family == "view":
        return Passes(data=sums)
    if kernel.macs:
        # Each operand's gradient is a product of the same size, which moves the same three tensors.
        count = min(len(layer.varied), 1 if layer.has_weights else 2)
        if kernel.family == "recurrent":  # the state's gradient is needed even in a first layer
            count = 1
        elif kernel.family == "attention" and layer.varied and not layer.has_weights:
            count = 2
        return Passes((kernel,), (kernel,) * count + sums, (kernel,) * layer.has_weights)
    return Passes(_forward(layer), _data_gradient(layer) + sums, _weight_gradient(layer))


def update_of(
    layer: TrainedLayer, optimizer: Optimizer, precision: Precision
) -> tuple[Kernel, ...]:
    """Return the kernel that reads a gradient, and reads and writes the weight and its state."""
    if not layer.parameters:
        return ()
    states = optimizer.states * precision.state_size
    read = layer.parameters * (precision.size + precision.state_size + states)
    written = layer.parameters * (precision.weight_size + states)
    once = replace(layer.kernel, repeats=1, dtype=precision.update_dtype)
    return (_stream(once, layer.parameters * optimizer.flops, read, written),)


def _forward(layer: TrainedLayer) -> tuple[Kernel, ...]:
    kernel = layer.kernel
    if kernel.op != "BatchNormalization":
        return (kernel,)
    # In training it first goes over its input for the batch's mean and variance.
    tensor = layer.inputs[0]
    return _stream(kernel, 3 * tensor.size, read=size_of([tensor]), written=0), kernel


def _data_gradient(layer: TrainedLayer) -> tuple[Kernel, ...]:
    kernel, output_bytes = layer.kernel, size_of(layer.outputs)
    varied = [t for t in layer.varied if key_of(kernel) not in SUMS or t.nbytes != output_bytes]
    if not varied:
        return ()
    flops = (kernel.flops or 0) // kernel.repeats
    return (_stream(kernel, flops, output_bytes + size_of(layer.kept), size_of(varied)),)


def _weight_gradient(layer: TrainedLayer) -> tuple[Kernel, ...]:
    """Sum the output's gradient, times the input where a weight scales it, over the batch."""
    if not layer.has_weights:
        return ()
    kernel, read = layer.kernel, size_of(layer.outputs + layer.kept)
    written = layer.parameters * ELEMENT_BYTES[kernel.dtype]
    gradient = _stream(kernel, read // ELEMENT_BYTES[kernel.dtype], read, written)
    return (replace(gradient, weight_bytes=written * kernel.repeats),)


def _stream(like: Kernel, flops: int, read: int, written: int) -> Kernel:
    """Make a kernel without products, from the figures of one repeat."""
    return replace(
        like,
        family="elementwise",
        macs=0,
        flops=flops * like.repeats,
        bytes_read=read * like.repeats,
        bytes_written=written * like.repeats,
        weight_bytes=0,
        product=None,
    )


def _scaled(kernel: Kernel, factor: float) -> Kernel:
    """Scale all but the weights. The roofline takes reads and writes together, as one sum."""
    if factor == 1:
        return kernel
    moved = (kernel.bytes_read or 0) + (kernel.bytes_written or 0)
    # A table's rows are looked up for each sample.
    fixed = 0 if kernel.family == "movement" else kernel.weight_bytes
    product = kernel.product
    return replace(
        kernel,
        macs=round((kernel.macs or 0) * factor),
        flops=round((kernel.flops or 0) * factor),
        bytes_read=fixed + round((moved - fixed) * factor),
        bytes_written=0,
        product=product and replace(product, rows=max(1, round(product.rows * factor))),
    )
