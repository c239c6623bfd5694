"""A model's layers as training sees them: which gradients each computes, and what it keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from profiler_cli.analysis.cost.operands import data_inputs
from profiler_cli.analysis.cost.weights import WeightCount, Weights
from profiler_cli.analysis.estimate.kernels import Kernel, kernels_of
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import Model, Role, Tensor, operator_keys

#: Their derivative is a function of their output.
_KEEP_OUTPUT = frozenset(
    operator_keys(
        "Exp LogSoftmax Relu Sigmoid Softmax Sqrt Tanh",
        tflite="EXP LOGISTIC LOG_SOFTMAX RELU RELU6 SOFTMAX SQRT TANH",
    )
)
#: Their gradient is their output's, handed on.
SUMS = frozenset(operator_keys("Add Sub Sum", tflite="ADD ADD_N SUB"))
#: Their derivative is a constant.
_LINEAR = SUMS.union(
    operator_keys(
        "AveragePool Cast GlobalAveragePool Neg ReduceMean ReduceSum Resize Upsample",
        tflite="AVERAGE_POOL_2D CAST MEAN NEG RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SUM",
    )
)
_SCALINGS = frozenset(operator_keys("Div Mul", tflite="DIV MUL"))


@dataclass(frozen=True, slots=True)
class TrainedLayer:
    """A kernel of the forward pass, with what the backward pass needs to know of it."""

    kernel: Kernel
    #: The activations that it reads and writes.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    #: The inputs whose gradient is wanted, because some weight comes before them.
    varied: tuple[Tensor, ...]
    #: The weights that no earlier layer uses: the trained ones, and the size of the rest.
    parameters: int
    untrained_bytes: int
    #: True also where an earlier layer has counted them.
    has_weights: bool
    #: What its gradients are computed from.
    kept: tuple[Tensor, ...]
    #: The varied inputs that an earlier layer reads too, so that two gradients must be added.
    shared: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        """That of the layer that does the main work."""
        return self.kernel.lead.name


def training_layers(model: Model) -> list[TrainedLayer]:
    """Follow the weights' influence through the forward pass."""
    weights = Weights(model.graph)
    influenced: set[Tensor] = set()
    seen: set[Tensor] = set()
    trained: set[Tensor] = set()
    # A subgraph's inputs are not linked to its node's, so they are taken to need gradients.
    bodies = (body.graph for node in model.graph.walk() for body in node.bodies)
    influenced.update(tensor for body in bodies for tensor in body.inputs if is_float(tensor))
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
        varied = tuple(tensor for tensor in inputs if tensor in influenced)
        has_gradient = (has_weights or bool(varied)) and any(map(is_float, outputs))
        if has_gradient or nodes[0].bodies:
            influenced.update(filter(is_float, outputs))
        varied = varied if has_gradient else ()
        layers.append(
            TrainedLayer(
                kernel=kernel,
                inputs=inputs,
                outputs=outputs,
                varied=varied,
                parameters=parameters,
                untrained_bytes=sum(map(_untrained_bytes, claims)),
                has_weights=has_weights,
                kept=_kept(kernel, inputs, outputs, has_weights) if has_gradient else (),
                shared=tuple(tensor for tensor in varied if tensor in seen),
            )
        )
        seen.update(varied)
    return layers


def key_of(kernel: Kernel) -> tuple[str, str]:
    """Return what tables of operators know a kernel by."""
    return kernel.lead.node.domain, kernel.op


def is_float(tensor: Tensor) -> bool:
    """Tell whether a tensor can have a gradient."""
    return "float" in (tensor.dtype or "float")


def size_of(tensors: Sequence[Tensor]) -> int:
    """Add up the bytes of those whose size is known."""
    return sum(tensor.nbytes or 0 for tensor in tensors)


def _unfused(model: Model) -> Iterator[Kernel]:
    """Yield the kernels of a framework, which cannot fold a layer that it has to train.

    An operator that the exporter spelt out is still one, and so is a product with its bias.
    """
    whole: dict[object, Kernel] = {}
    for kernel in kernels_of(model):
        ops = [layer.node.op for layer in kernel.layers]
        if kernel.op != ops[0] or ops == ["MatMul", "Add"]:
            whole |= {layer.node: kernel for layer in kernel.layers}
    for kernel in kernels_of(model, fuse=False):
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
    key = key_of(kernel)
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
