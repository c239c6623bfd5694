"""The parts of a report that show an estimate of training."""

from collections.abc import Iterator
from dataclasses import asdict

from profiler_cli.core.record import Result
from profiler_cli.core.record.estimates import ScalingPoint, Training, TrainingMemory
from profiler_cli.core.units import format_duration, format_rate
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View

_DAY_S = 86_400
_PASSES = ("forward_ms", "backward_data_ms", "backward_weights_ms", "update_ms")


def blocks(result: Result, training: Training, title: str, view: View) -> Iterator[Block]:
    """Yield the step, its memory, and how it scales."""
    label = "estimated, partial" if training.partial else "estimated"
    yield from (Heading(f"Training on {title}", label), Facts(list(_step(training))))
    if view.layers:
        yield from (Heading("Training by layer", f"{label}, in ms"), _layers(training))
    if view.by_op:
        yield from (Heading("Training by operator", f"{label}, in ms"), _operators(training))
    yield from (Heading("Training memory", label), _memory(training))
    if training.transfers:
        yield from (Heading("Transfers", f"{label}, there and back"), _transfers(training))
    if training.points:
        yield Heading(f"{training.scaling} scaling".capitalize(), label)
        yield _scaling(training)
        if any(point.fits is False for point in training.points):
            yield Notes(["A batch with * does not fit in a worker's memory."])


def rows(training: Training, view: View) -> list[dict[str, object]]:
    """Return a row for each layer, or else for each number of workers and exchange."""
    common = {"source": training.source, "dtype": training.dtype, "optimizer": training.optimizer}
    if view.layers:
        return [{**common, "batch": training.batch, **asdict(each)} for each in training.layers]
    if view.by_op:
        totals = _by_operator(training).items()
        return [{**common, "op": op, **dict(zip(_PASSES, ms, strict=True))} for op, ms in totals]
    whole = {
        "total_bytes": sum(each.total_bytes for each in training.memory),
        "largest_batch": training.largest_batch,
        "partial": training.partial,
    }
    if training.points:
        network = training.network and training.network.name
        setting = {**common, "scaling": training.scaling, "network": network}
        fits = {"largest_batch": training.largest_batch, "partial": training.partial}
        return [{**setting, **asdict(point), **fits} for point in training.points]
    names = "batch forward_ms backward_data_ms backward_weights_ms update_ms transfer_ms step_ms"
    step = {name: getattr(training, name) for name in names.split()}
    low_ms, high_ms = training.range_ms
    spread = {"low_ms": low_ms, "high_ms": high_ms, "ideal_ms": training.ideal_ms}
    pace = {"samples_per_s": training.samples_per_s, "epoch_s": training.epoch_s}
    return [{**common, **step, **spread, **pace, **whole}]


def _step(training: Training) -> Iterator[tuple[str, str]]:
    low, high = map(cells.figure, training.range_ms)
    data, weights = training.backward_data_ms, training.backward_weights_ms
    setting = f"batch {training.batch:,}, {training.dtype}, {training.optimizer}"
    if training.compute_share:
        setting += f", {_percent(training.compute_share)} of peak"
    yield "Setting", setting
    yield "Step", f"{_ms(training.step_ms)}, likely {low} to {high}"
    yield "Forward", _ms(training.forward_ms)
    yield "Backward", f"{_ms(data + weights)}: {_ms(data)} for data, {_ms(weights)} for weights"
    yield "Update", f"{_ms(training.update_ms)} for {cells.count(training.parameters)} parameters"
    if training.transfers:
        yield "Transfers", _ms(training.transfer_ms)
    yield "Ideal step", f"{_ms(training.ideal_ms)} at the peak rates"
    yield "Throughput", f"{cells.figure(training.samples_per_s)} samples/s"
    if training.epoch_s is not None:
        yield "Epoch", f"{_duration(training.epoch_s)} for {cells.exact(training.samples)} samples"
    if network := training.network:
        rate = format_rate(network.bytes_per_s, "B")
        yield "Network", f"{network.name}, at {_percent(network.share)} of {rate}"


def _layers(training: Training) -> Table:
    has_devices = len(training.memory) > 1
    columns = [Column("Layer", False, shortest=12), Column("Operator", False, shortest=8)]
    columns += [Column("Device", False)] * has_devices
    columns += map(Column, ("Forward", "Data", "Weights", "Update", "Kept"))
    table = []
    for each in training.layers:
        times = (each.forward_ms, each.backward_data_ms, each.backward_weights_ms, each.update_ms)
        if set(times) == {0}:  # a change of shape
            continue
        figures = ["-" if time == 0 else cells.figure(time) for time in times]
        kept = cells.size(each.kept_bytes) if each.kept_bytes else "-"
        table.append([each.name, each.op, *[each.device] * has_devices, *figures, kept])
    return Table(columns, table)


def _by_operator(training: Training) -> dict[str, list[float]]:
    totals: dict[str, list[float]] = {}
    for layer in training.layers:
        sums = totals.setdefault(layer.op, [0.0] * len(_PASSES))
        for place, name in enumerate(_PASSES):
            sums[place] += getattr(layer, name) or 0
    return {op: ms for op, ms in sorted(totals.items(), key=lambda x: -sum(x[1])) if any(ms)}


def _operators(training: Training) -> Table:
    columns = [Column("Operator", False), *map(Column, ("Forward", "Data", "Weights", "Update"))]
    totals = _by_operator(training).items()
    return Table(columns, [[op, *(cells.figure(t) if t else "-" for t in ms)] for op, ms in totals])


def _memory(training: Training) -> Table:
    titles = ["Weights", "Gradients", "Optimizer state", "Kept activations", "Working gradients"]
    titles += ["Total", "Capacity", "Largest batch"]
    columns = [Column("Figure", False), *(Column(each.device) for each in training.memory)]
    return Table(columns, list(zip(titles, *map(_held, training.memory), strict=True)))


def _held(memory: TrainingMemory) -> list[str]:
    sizes = (
        memory.weight_bytes,
        memory.gradient_bytes,
        memory.optimizer_bytes,
        memory.activation_bytes,
        memory.working_bytes,
        memory.total_bytes,
        memory.capacity_bytes,
    )
    largest = "none fits" if memory.largest_batch == 0 else cells.exact(memory.largest_batch)
    return [*map(cells.size, sizes), largest]


def _transfers(training: Training) -> Table:
    columns = [Column("Tensor", False, shortest=12), Column("From", False), Column("To", False)]
    table = [
        [x.tensor, x.sender, x.receiver, cells.size(x.moved_bytes), cells.figure(x.time_ms)]
        for x in training.transfers
    ]
    return Table([*columns, Column("Size"), Column("ms")], table)


def _scaling(training: Training) -> Table:
    columns = [Column("Workers"), Column("Exchange", False)]
    columns += map(Column, ("Batch each", "Exchange ms", "Step ms", "Speed-up"))
    columns.append(Column("Epoch" if training.samples else "Samples/s"))
    # One worker exchanges nothing, so its rows are all alike.
    table = dict.fromkeys(map(_point, training.points))
    return Table(columns, list(table), keys=2)


def _point(point: ScalingPoint) -> tuple[str, ...]:
    is_alone = point.workers == 1
    return (
        f"{point.workers:,}",
        "-" if is_alone else point.exchange,
        f"{point.worker_batch:,}" + "*" * (point.fits is False),
        "-" if is_alone else cells.figure(point.exchange_ms),
        cells.figure(point.step_ms),
        f"{point.speedup:,.2f}x",
        cells.figure(point.samples_per_s) if point.epoch_s is None else _duration(point.epoch_s),
    )


def _ms(time_ms: float) -> str:
    return f"{cells.figure(time_ms)} ms"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _duration(seconds: float) -> str:
    if seconds > 3 * _DAY_S:
        return f"{cells.figure(seconds / _DAY_S)} days"
    if seconds < 90:
        return f"{cells.figure(seconds)} s"
    return f"{cells.figure(seconds / 60)} min" if seconds < 5400 else format_duration(seconds)
