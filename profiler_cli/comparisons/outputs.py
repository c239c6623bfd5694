"""How far two models' outputs differ on the same inputs."""

from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.comparisons.sides import Fresh
from profiler_cli.devices.driver import Setup
from profiler_cli.errors import DeviceError
from profiler_cli.evaluation import ports
from profiler_cli.evaluation.agreement import difference
from profiler_cli.evaluation.outputs import read_feeds, run_once
from profiler_cli.evaluation.ports import Port
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import this_machine
from profiler_cli.record import OutputDifference


def compare_outputs(a: Fresh, b: Fresh) -> tuple[tuple[OutputDifference, ...], list[str]]:
    """Return the differences, and what kept any from being found."""
    models = [side.point.subject.model for side in (a, b)]
    order = _order(*map(ports.inputs_of, models))
    if order is None:
        return (), ["They take different inputs, so their outputs are not compared."]
    try:
        inputs = _shared_inputs(a, b, order)
        expected, found = (_outputs(side, own) for side, own in zip((a, b), inputs, strict=True))
    except (DeviceError, ValueError) as error:
        return (), [f"Their outputs are not compared. {error}"]
    first, second = (
        [port._replace(shape=x.shape) for port, x in zip(ports.outputs_of(model), own, strict=True)]
        for model, own in zip(models, (expected, found), strict=True)
    )
    order = _order(first, second)
    if order is None:
        return (), ["Their outputs have different shapes, so they are not compared."]
    differences = []
    for port, x, i in zip(first, expected, order, strict=True):
        real = _as_for(port, second[i], found[i])
        differences.append(difference(port.names[-1], port.scaled_like(second[i]).real(x), real))
    if any(model.has_random_ranges for model in models) and not a.point.subject.recipe.arrays:
        differences = [replace(each, top1_agreement=None) for each in differences]
    return tuple(differences), []


def _order(first: Sequence[Port], second: Sequence[Port]) -> list[int] | None:
    return ports.counterparts(first, second) if len(first) == len(second) else None


def _as_for(taker: Port, giver: Port, array: Array) -> Array:
    """Return the real values of one port's array, in the other's layout."""
    layout = next(ports.layouts(giver.shape, taker.shape))
    return giver.scaled_like(taker).real(ports.moved(array, layout))


def _shared_inputs(a: Fresh, b: Fresh, order: Sequence[int]) -> list[list[Array]]:
    """Give both the same real values, taken from the side whose type holds fewer of them."""
    sides = [ports.inputs_of(side.point.subject.model) for side in (a, b)]
    inputs = [read_feeds(side.task.workload) for side in (a, b)]
    for places in enumerate(order):
        pair = [side[i] for side, i in zip(sides, places, strict=True)]
        arrays = [own[i] for own, i in zip(inputs, places, strict=True)]
        giver = int(arrays[1].itemsize < arrays[0].itemsize)
        taker = 1 - giver
        is_real = [x.dtype.kind == "f" or bool(p.scale) for p, x in zip(pair, arrays, strict=True)]
        if any(is_real) and not all(is_real) and pair[0].dtype != pair[1].dtype:
            raise ValueError(f"One takes {pair[0].dtype} and the other {pair[1].dtype}.")
        real = _as_for(pair[taker], pair[giver], arrays[giver])
        inputs[taker][places[taker]] = pair[taker].scaled_like(pair[giver]).stored(real)
    return inputs


def _outputs(side: Fresh, inputs: Sequence[Array]) -> list[Array]:
    operator, placement = side.point.operator, side.point.placement
    if placement.runner not in (None, "agent"):  # a maker's program returns no outputs
        operator = this_machine(operator.access.notify)
        placement = operator.device.place(side.task.workload.runtime, Setup())
    return run_once(operator, side.task.workload, placement, inputs)
