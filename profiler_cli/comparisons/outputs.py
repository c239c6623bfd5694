"""How far two models' outputs differ on the same inputs."""

from collections.abc import Sequence

import numpy as np

from profiler_cli.comparisons.sides import Fresh
from profiler_cli.devices.driver import Setup
from profiler_cli.errors import DeviceError
from profiler_cli.evaluate.agreement import difference
from profiler_cli.evaluate.outputs import outputs_of, read_feeds
from profiler_cli.graph.model import Model, Tensor
from profiler_cli.measure.arrays import numpy_type
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import this_machine
from profiler_cli.record import OutputDifference


def compare_outputs(a: Fresh, b: Fresh) -> tuple[tuple[OutputDifference, ...], list[str]]:
    """Return the differences, and what kept any from being found."""
    first, second = a.point.subject.model, b.point.subject.model
    order = _order(first.graph.inputs, second.graph.inputs)
    if order is None:
        return (), ["They take different inputs, so their outputs are not compared."]
    try:
        inputs = _shared_inputs(a, b, order)
        expected, found = (
            _real_outputs(side, own) for side, own in zip((a, b), inputs, strict=True)
        )
    except (DeviceError, ValueError) as error:
        return (), [f"Their outputs are not compared. {error}"]
    order = _order(first.graph.outputs, second.graph.outputs)
    if order is None or any(
        x.shape != found[i].shape for x, i in zip(expected, order, strict=True)
    ):
        return (), ["Their outputs have different shapes, so they are not compared."]
    triples = zip(first.graph.outputs, expected, order, strict=True)
    return tuple(difference(tensor.name, x, found[i]) for tensor, x, i in triples), []


def _order(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[int] | None:
    """Find each of A's tensors among B's: by name, or else by position, or else by shape."""
    names, shapes = [t.name for t in second], [t.shape for t in second]
    candidates = (
        [names.index(t.name) for t in first if t.name in names],
        list(range(len(first))),
        [shapes.index(t.shape) for t in first if t.shape in shapes],
    )
    for order in candidates:
        is_whole = len(order) == len(first) and sorted(order) == list(range(len(second)))
        if is_whole and [shapes[i] for i in order] == [t.shape for t in first]:
            return order
    return None


def _shared_inputs(a: Fresh, b: Fresh, order: Sequence[int]) -> list[list[Array]]:
    """Give both the same real values, taken from the side whose type holds fewer of them."""
    models = [side.point.subject.model for side in (a, b)]
    inputs = [read_feeds(side.task.workload) for side in (a, b)]
    for places in enumerate(order):
        tensors = [model.graph.inputs[i] for model, i in zip(models, places, strict=True)]
        arrays = [own[i] for own, i in zip(inputs, places, strict=True)]
        giver = int(arrays[1].itemsize < arrays[0].itemsize)
        taker = 1 - giver
        real = _real(models[giver], tensors[giver], arrays[giver])
        stored = _stored(models[taker], tensors[taker], real)
        if "f" in real.dtype.kind + stored.dtype.kind and not all(
            array.dtype.kind == "f" or tensor in model.quantization
            for model, tensor, array in zip(models, tensors, arrays, strict=True)
        ):
            raise ValueError(f"One takes {tensors[0].dtype} and the other {tensors[1].dtype}.")
        inputs[taker][places[taker]] = stored
    return inputs


def _real_outputs(side: Fresh, inputs: Sequence[Array]) -> list[Array]:
    operator, placement, model = side.point.operator, side.point.placement, side.point.subject.model
    if placement.runner not in (None, "agent"):  # a maker's program returns no outputs
        operator = this_machine(operator.access.notify)
        placement = operator.device.place(side.task.workload.runtime, Setup())
    outputs = outputs_of(operator, side.task.workload, placement, inputs)
    return [_real(model, *each) for each in zip(model.graph.outputs, outputs, strict=True)]


def _real(model: Model, tensor: Tensor, array: Array) -> Array:
    if tensor not in model.quantization or array.dtype.kind not in "iu":
        return array
    scale, zero_point = model.quantization[tensor]
    return (array.astype(np.float64) - zero_point) * scale


def _stored(model: Model, tensor: Tensor, real: Array) -> Array:
    if tensor.dtype == "string":
        return real
    dtype = numpy_type(tensor.dtype or "")
    if tensor in model.quantization and dtype.kind in "iu":
        (scale, zero_point), limits = model.quantization[tensor], np.iinfo(dtype.name)
        real = np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max)
    return real.astype(dtype)
