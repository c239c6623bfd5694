"""Run A and B on the same inputs, and measure how far their outputs differ."""

from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.commands.compare.live_side import LiveSide
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import OutputDifference
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.measure.accuracy import io_matching
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.accuracy.output_kinds import holds_class_scores
from profiler_cli.measure.accuracy.outputs import difference, read_inputs, run_once
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import this_machine


def compare_outputs(a: LiveSide, b: LiveSide) -> tuple[tuple[OutputDifference, ...], list[str]]:
    """Return the differences between A's and B's outputs, or a warning if none are known."""
    if a.job.loaded.decoder or b.job.loaded.decoder:
        return (), []  # one other token changes all that follow, so --data and --reference compare
    models = [side.job.loaded.model for side in (a, b)]
    order = _order(*map(io_matching.input_ports, models))
    if order is None:
        return (), ["A and B take different inputs, so their outputs are not compared."]
    try:
        inputs = _shared_inputs(a, b, order)
        expected, found = _outputs(a, inputs[0]), _outputs(b, inputs[1])
    except (DeviceError, ValueError) as error:
        return (), [f"The outputs are not compared. {error}"]
    first, second = (
        [
            port._replace(shape=x.shape)
            for port, x in zip(io_matching.output_ports(model), arrays, strict=True)
        ]
        for model, arrays in zip(models, (expected, found), strict=True)
    )
    order = _order(first, second)
    if order is None:
        return (), ["The outputs have different shapes, so they are not compared."]
    differences = []
    for port, x, i in zip(first, expected, order, strict=True):
        real = _as_for(port, second[i], found[i])
        differences.append(difference(port.names[-1], port.scaled_like(second[i]).real(x), real))
    is_noise = any(model.has_random_ranges for model in models) and not a.job.loaded.variant.arrays
    for position, each in enumerate(differences):
        if is_noise or not holds_class_scores(models[0], position):
            each = replace(each, top1_agreement=None)
        differences[position] = replace(each, cosine=None) if is_noise else each
    return tuple(differences), []


def _order(first: Sequence[Port], second: Sequence[Port]) -> list[int] | None:
    return io_matching.counterparts(first, second) if len(first) == len(second) else None


def _as_for(target: Port, source: Port, array: Array) -> Array:
    """Return the real values of one port's array, in the other's layout."""
    layout = next(io_matching.layouts(source.shape, target.shape))
    return source.scaled_like(target).real(io_matching.moved(array, layout))


def _shared_inputs(a: LiveSide, b: LiveSide, order: Sequence[int]) -> list[list[Array]]:
    """Give both the same real values, taken from the side whose type holds fewer of them."""
    sides = [io_matching.input_ports(side.job.loaded.model) for side in (a, b)]
    inputs = [read_inputs(side.measurement.deployment.workload) for side in (a, b)]
    for places in enumerate(order):
        pair = [side[i] for side, i in zip(sides, places, strict=True)]
        arrays = [given[i] for given, i in zip(inputs, places, strict=True)]
        source = int(arrays[1].itemsize < arrays[0].itemsize)
        target = 1 - source
        is_real = [x.dtype.kind == "f" or bool(p.scale) for p, x in zip(pair, arrays, strict=True)]
        if any(is_real) and not all(is_real) and pair[0].dtype != pair[1].dtype:
            raise ValueError(f"One takes {pair[0].dtype} and the other {pair[1].dtype}.")
        real = _as_for(pair[target], pair[source], arrays[source])
        inputs[target][places[target]] = pair[target].scaled_like(pair[source]).stored(real)
    return inputs


def _outputs(side: LiveSide, inputs: Sequence[Array]) -> list[Array]:
    executor, backend = side.job.executor, side.job.backend
    workload = side.measurement.deployment.workload.as_one_call()
    if not side.uses_own_runner:  # a vendor's tool returns no outputs
        executor = this_machine(executor.connection.notify)
        backend = executor.device.place(workload.runtime, RequestedBackend())
    return run_once(executor, workload, backend, inputs)
