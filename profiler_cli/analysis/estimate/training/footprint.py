"""The memory that a training step needs on each device."""

from collections.abc import Sequence

from profiler_cli.analysis.estimate.training.layers import TrainedLayer, is_float
from profiler_cli.analysis.estimate.training.options import Optimizer
from profiler_cli.analysis.estimate.training.passes import Precision
from profiler_cli.analysis.estimate.training.placement import LayerHost
from profiler_cli.core.record.estimates import TrainingMemory
from profiler_cli.graph.ir.model import Tensor, is_complete


def bytes_in(tensor: Tensor, precision: Precision) -> int:
    """Return a tensor's size in the step's type, or 0 if it depends on data."""
    if is_float(tensor) and is_complete(tensor.shape):
        return tensor.size * precision.size
    return tensor.nbytes or 0


def kept_bytes(
    layers: Sequence[TrainedLayer], places: Sequence[LayerHost], precision: Precision
) -> list[int]:
    """Return what each layer keeps. A device holds a tensor once, under all its shapes."""
    originals: dict[Tensor, Tensor] = {}
    held: set[tuple[Tensor, LayerHost]] = set()
    sizes = []
    for layer, place in zip(layers, places, strict=True):
        if layer.kernel.family == "view" and layer.inputs and not layer.kernel.lead.node.bodies:
            source = originals.get(layer.inputs[0], layer.inputs[0])
            originals |= dict.fromkeys(layer.outputs[:1], source)
        new = {(originals.get(tensor, tensor), place) for tensor in layer.kept} - held
        held |= new
        sizes.append(layer.kernel.repeats * sum(bytes_in(tensor, precision) for tensor, _ in new))
    return sizes


def memory_of(
    place: LayerHost,
    layers: Sequence[TrainedLayer],
    activation_bytes: int,
    batch: int,
    optimizer: Optimizer,
    precision: Precision,
) -> TrainingMemory:
    """Add up the layers of one device. Activations grow in step with the batch."""
    parameters = sum(layer.parameters for layer in layers)
    weight_bytes = parameters * precision.weight_size + sum(x.untrained_bytes for x in layers)
    gradient_bytes = parameters * precision.size
    optimizer_bytes = parameters * optimizer.states * precision.state_size
    working_bytes = max(_working_bytes(layer, precision) for layer in layers)
    fixed, growing = (
        weight_bytes + gradient_bytes + optimizer_bytes,
        activation_bytes + working_bytes,
    )
    largest_batch = None
    if place.capacity_bytes and growing and all(layer.kernel.is_known for layer in layers):
        largest_batch = max(0, (place.capacity_bytes - fixed) * batch // growing)
    return TrainingMemory(
        device=place.name,
        weight_bytes=weight_bytes,
        gradient_bytes=gradient_bytes,
        optimizer_bytes=optimizer_bytes,
        activation_bytes=activation_bytes,
        working_bytes=working_bytes,
        total_bytes=fixed + growing,
        capacity_bytes=place.capacity_bytes,
        largest_batch=largest_batch,
    )


def _working_bytes(layer: TrainedLayer, precision: Precision) -> int:
    if layer.kernel.family == "view":
        return 0
    return sum(bytes_in(tensor, precision) for tensor in layer.outputs + layer.varied)
