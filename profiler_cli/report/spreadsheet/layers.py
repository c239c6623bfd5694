"""A row for each layer, or for each type of operator."""

from collections.abc import Iterator

from profiler_cli.record import LayerTime, Record, Result
from profiler_cli.report import cells, estimates, training, weights
from profiler_cli.report.document import View
from profiler_cli.report.labels import form, label, model_name
from profiler_cli.report.operators import joined_rows, times_by_op
from profiler_cli.report.spreadsheet.rows import COST, ESTIMATED, Row, pick

_TIME = ("mean_ms", "instructions", "cycles")
_RATES = ("share", "gflops_per_s", "gb_per_s")


def detail_rows(record: Record, view: View) -> list[Row]:
    """Return the costs, beside the times where there are any."""
    return [row for result in _detailed(record) for row in _detail_rows(result, view)]


def estimated_rows(result: Result, view: View) -> Iterator[Row]:
    """Yield the rows of an estimate, or of a step of training."""
    own: Row = {"model": result.model.path, "source": "estimated"}
    own |= pick(result.target, ("device", "accelerator", "threads", "batch", "precision"))
    own |= _sizes(result)
    if result.training:
        yield from (own | row for row in training.rows(result.training, view))
    elif result.estimate and view.by_op:
        totals = estimates.by_operator(result.estimate)
        yield from (own | total._asdict() for total in totals)
    elif result.estimate:
        names = "name", "op", "expected_ms", *ESTIMATED, "algorithm", "extrapolated", "measured_ms"
        tail = pick(result.estimate, ("measured_source",))
        yield from (own | pick(layer, names) | tail for layer in result.estimate.layers)
    elif result.error:
        yield own | pick(result, ("status", "error"))


def _sizes(result: Result) -> Row:
    return {f"axis.{name}": size for name, size in result.model.varied_sizes.items()}


def _detailed(record: Record) -> list[Result]:
    """Keep one result for each model, but every one that has its own times by operator."""
    models: dict[object, list[Result]] = {}
    for result in record.results:
        model = result.model
        models.setdefault((model.path, form(result), model.inputs), []).append(result)
    return [r for same in models.values() for r in list(filter(joined_rows, same)) or same[-1:]]


def _detail_rows(result: Result, view: View) -> Iterator[Row]:
    names = {result.model.path: result.model.path}
    model: Row = {"model": model_name(result, names)}
    timed: Row = {}
    if joined_rows(result):
        timed = pick(result.latency, ("source",)) | {"result": label(result, names)}
    for row in _op_rows(result) if view.by_op else _layer_rows(result):
        yield model | row | timed | _sizes(result)


def _op_rows(result: Result) -> Iterator[Row]:
    static, times = result.static, times_by_op(joined_rows(result))
    is_timed, read = bool(times), weights.by_operator(weights.layers_of(result))
    for total in static.operators if static else ():
        row = pick(total, ("op", "layers", *COST, "live_bytes")) | pick(static, ("totals",))
        row |= pick(times.pop(total.op, None), ("mean_ms", *_RATES)) if is_timed else {}
        yield row | weights.csv_cells(read.get(total.op))
    yield from (pick(time, ("op", "mean_ms", *_RATES)) for time in times.values())


def _layer_rows(result: Result) -> Iterator[Row]:
    """A group's time stands once, beside the layer that it is named after, so that sums hold."""
    static, times = result.static, joined_rows(result)
    groups = {position: time for time in times for position in time.members or ()}
    shown: set[int] = set()
    read = dict(enumerate(weights.layers_of(result)))
    for position, layer in enumerate(static.layers if static else ()):
        row = pick(layer, ("name", "op"))
        row |= {"output_shapes": cells.shapes(layer.outputs), "dtype": cells.dtypes(layer.outputs)}
        row |= pick(layer, (*COST, "live_bytes", "repeats")) | pick(static, ("totals",))
        group = groups.get(position)
        if group and (group.name, group.op) == (layer.name, layer.op) and id(group) not in shown:
            shown.add(id(group))
            row |= _time_cells(group, group.name)
        elif times:
            row |= _time_cells(None, group.name if group else None)
        yield row | weights.csv_cells(read.get(position))
    for time in times:
        if id(time) not in shown:
            yield pick(time, ("name", "op")) | _time_cells(time, None)


def _time_cells(time: LayerTime | None, group: str | None) -> Row:
    kernels = "; ".join(time.kernels) if time else None
    return pick(time, (*_TIME, *_RATES)) | {"group": group, "kernels": kernels}
