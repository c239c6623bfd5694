"""A model's layers as training sees them, and the kernels of their forward and backward passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.cost.weights import WeightCount, Weights, data_inputs
from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels
from profiler_cli.analysis.estimate.roofline import ELEMENT_BYTES
from profiler_cli.analysis.estimate.training.options import Optimizer
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import Model, Role, Tensor, operator_keys

#: The derivative of these operators is a function of their output.
_KEEP_OUTPUT = operator_keys(
    "Exp LogSoftmax Relu Sigmoid Softmax Sqrt Tanh",
    tflite="EXP LOGISTIC LOG_SOFTMAX RELU RELU6 SOFTMAX SQRT TANH",
)
#: These operators pass their output's gradient on unchanged.
_SUMS = operator_keys("Add Sub Sum", tflite="ADD ADD_N SUB")
#: The derivative of these operators is a constant.
_LINEAR = _SUMS | operator_keys(
    "AveragePool Cast GlobalAveragePool Neg ReduceMean ReduceSum Resize Upsample",
    tflite="AVERAGE_POOL_2D CAST MEAN NEG RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SUM",
)
_SCALINGS = operator_keys("Div Mul", tflite="DIV MUL")


@dataclass(frozen=True, slots=True)
class TrainedLayer:
    """A kernel of the forward pass, with what the backward pass needs to know of it."""

    kernel: Kernel
    #: The activations that the layer reads and writes.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    #: The inputs whose gradient is wanted, because some weight comes before them.
    grad_inputs: tuple[Tensor, ...]
    #: The weights that no earlier layer uses: the trained ones, and the size of the rest.
    parameters: int
    untrained_bytes: int
    #: True also where an earlier layer has counted them.
    has_weights: bool
    #: The tensors that are saved for the backward pass.
    kept: tuple[Tensor, ...]
    #: The `grad_inputs` that an earlier layer reads too, so that two gradients must be added.
    shared: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        """The name of the layer that does the main work."""
        return self.kernel.lead.name


def training_layers(model: Model) -> list[TrainedLayer]:
    """Follow the weights' influence through the forward pass."""
    weights = Weights(model.graph)
    needs_grad: set[Tensor] = set()
    seen: set[Tensor] = set()
    trained: set[Tensor] = set()
    # A subgraph's inputs are not linked to its node's, so they are taken to need gradients.
    needs_grad.update(t for body in model.graph.subgraphs() for t in body.inputs if is_float(t))
    layers = []
    for kernel in _unfused(model):
        nodes = [each.node for each in kernel.layers]
        claims = [weights.claim(node) for node in nodes if not node.bodies]
        parameters = sum(claim.trainable for claim in claims)
        constants = {t for node in nodes for _, t in data_inputs(node) if t.role is Role.CONSTANT}
        trained |= constants if parameters else set()
        is_tied = any(tensor.shape not in ((), (1,)) for tensor in constants & trained)
        has_weights = bool(parameters or is_tied or (kernel.macs and constants))
        inputs = _inputs(kernel)
        outputs = tuple(filter(None, nodes[-1].outputs))
        grad_inputs = tuple(tensor for tensor in inputs if tensor in needs_grad)
        has_gradient = (has_weights or bool(grad_inputs)) and any(map(is_float, outputs))
        if has_gradient or nodes[0].bodies:
            needs_grad.update(filter(is_float, outputs))
        grad_inputs = grad_inputs if has_gradient else ()
        layers.append(
            TrainedLayer(
                kernel=kernel,
                inputs=inputs,
                outputs=outputs,
                grad_inputs=grad_inputs,
                parameters=parameters,
                untrained_bytes=sum(map(_untrained_bytes, claims)),
                has_weights=has_weights,
                kept=_kept(kernel, inputs, outputs, has_weights) if has_gradient else (),
                shared=tuple(tensor for tensor in grad_inputs if tensor in seen),
            )
        )
        seen.update(grad_inputs)
    return layers


def _key(kernel: Kernel) -> tuple[str, str]:
    """Return a kernel's key in tables of operators."""
    return kernel.lead.node.domain, kernel.op


def is_float(tensor: Tensor) -> bool:
    """Return whether a tensor can have a gradient."""
    return "float" in (tensor.dtype or "float")


def _nbytes(tensors: Sequence[Tensor]) -> int:
    """Add up the bytes of the tensors whose size is known."""
    return sum(tensor.nbytes or 0 for tensor in tensors)


def _unfused(model: Model) -> Iterator[Kernel]:
    """Yield the kernels of a framework, which cannot fold a layer that it has to train.

    An operator that the exporter spelt out is still one, and so is a product with its bias.
    """
    whole: dict[object, Kernel] = {}
    for kernel in list_kernels(model):
        ops = [layer.node.op for layer in kernel.layers]
        if kernel.op != ops[0] or ops == ["MatMul", "Add"]:
            whole |= {layer.node: kernel for layer in kernel.layers}
    for kernel in list_kernels(model, fuse=False):
        group = whole.get(kernel.lead.node, kernel)
        if group.layers[-1].node is kernel.lead.node:
            yield group


def _untrained_bytes(claim: WeightCount) -> int:
    return claim.nbytes * (claim.parameters - claim.trainable) // max(1, claim.parameters)


def _inputs(kernel: Kernel) -> tuple[Tensor, ...]:
    nodes = [layer.node for layer in kernel.layers if layer.node.key not in READS_ONLY_SHAPE]
    inner = {tensor for node in nodes for tensor in node.outputs}
    read = (tensor for node in nodes for tensor in node.inputs if tensor and tensor not in inner)
    return tuple(dict.fromkeys(tensor for tensor in read if tensor.role is not Role.CONSTANT))


def _kept(
    kernel: Kernel, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], has_weights: bool
) -> tuple[Tensor, ...]:
    key = _key(kernel)
    if kernel.family == "view" or key in _LINEAR:
        return ()
    if kernel.family == "movement":  # the indices, if it has any
        return tuple(tensor for tensor in inputs if not is_float(tensor))
    if key in _SCALINGS and not has_weights:
        operands = kernel.lead.node.inputs
        return () if any(t and t.role is Role.CONSTANT for t in operands) else inputs
    if kernel.family in ("attention", "recurrent"):
        return inputs + outputs
    return outputs if key in _KEEP_OUTPUT else inputs


@dataclass(frozen=True, slots=True)
class Passes:
    """What a layer launches in one step, before the update."""

    forward: tuple[Kernel, ...] = ()
    data: tuple[Kernel, ...] = ()
    weights: tuple[Kernel, ...] = ()

    def scaled(self, factor: float) -> "Passes":
        """Return the passes for a batch that is `factor` times as large."""
        passes = (self.forward, self.data, self.weights)
        return Passes(*(tuple(_at_batch(kernel, factor) for kernel in each) for each in passes))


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
        return self.size if self.dtype == self.update_dtype else self.size + self.state_size


def layer_passes(layer: TrainedLayer) -> Passes:
    """Return the forward kernel of a layer whose work is known, and those of its gradients."""
    kernel = layer.kernel
    # Where a tensor has two readers, the two gradients that come back are added.
    sums = tuple(
        _stream(kernel, t.size, read=2 * _nbytes([t]), written=_nbytes([t]))
        for t in layer.shared
        if t.nbytes
    )
    if kernel.family == "view":
        return Passes(data=sums)
    if kernel.macs:
        # Each operand's gradient is a product of the same size, which moves the same three tensors.
        count = min(len(layer.grad_inputs), 1 if layer.has_weights else 2)
        if kernel.family == "recurrent":  # the state's gradient is needed even in a first layer
            count = 1
        elif kernel.family == "attention" and layer.grad_inputs and not layer.has_weights:
            count = 2
        return Passes((kernel,), (kernel,) * count + sums, (kernel,) if layer.has_weights else ())
    return Passes(_forward(layer), _data_gradient(layer) + sums, _weight_gradient(layer))


def update_kernels(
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
    return _stream(kernel, 3 * tensor.size, read=_nbytes([tensor]), written=0), kernel


def _data_gradient(layer: TrainedLayer) -> tuple[Kernel, ...]:
    kernel, output_bytes = layer.kernel, _nbytes(layer.outputs)
    needed = [t for t in layer.grad_inputs if _key(kernel) not in _SUMS or t.nbytes != output_bytes]
    if not needed:
        return ()
    flops = (kernel.flops or 0) // kernel.repeats
    return (_stream(kernel, flops, output_bytes + _nbytes(layer.kept), _nbytes(needed)),)


def _weight_gradient(layer: TrainedLayer) -> tuple[Kernel, ...]:
    """Sum the output's gradient, times the input where a weight scales it, over the batch."""
    if not layer.has_weights:
        return ()
    kernel, read = layer.kernel, _nbytes(layer.outputs + layer.kept)
    written = layer.parameters * ELEMENT_BYTES[kernel.dtype]
    gradient = _stream(kernel, read // ELEMENT_BYTES[kernel.dtype], read, written)
    return (replace(gradient, weight_bytes=written * kernel.repeats),)


def _stream(like: Kernel, flops: int, read: int, written: int) -> Kernel:
    """Make a kernel without products, from the cost of one repeat."""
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


def _at_batch(kernel: Kernel, factor: float) -> Kernel:
    """Scale all but the weights. The roofline takes reads and writes together, as one sum."""
    if factor == 1:
        return kernel
    # A table's rows are looked up for each sample.
    fixed = 0 if kernel.family == "movement" else kernel.weight_bytes
    product = kernel.product
    return replace(
        kernel,
        macs=round((kernel.macs or 0) * factor),
        flops=round((kernel.flops or 0) * factor),
        bytes_read=fixed + round((kernel.traffic_bytes - fixed) * factor),
        bytes_written=0,
        product=product and replace(product, rows=max(1, round(product.rows * factor))),
    )
