"""The parts of a report that show how fast models ran."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from profiler_cli.core.record import Latency, Result, Target
from profiler_cli.core.runtimes import OPTIONAL_RUNTIMES
from profiler_cli.report import cells, devices
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.labels import (
    SETTINGS,
    axis_value,
    form,
    interval,
    label,
    model_name,
    other_axes,
    setting,
    unit,
)
from profiler_cli.report.ranking import by_throughput, leaders

_SPEED = tuple(map(Column, ("Mean ± SD", "95% CI", "Median", "p90", "Items/s")))
_START = (Column("Load", starts_group=True), *map(Column, ("First", "Peak RSS", "Samples")))


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one table of all timings, what they were taken on, and the failures."""
    offloaded = any(_target(result).accelerator != "cpu" for result in results)
    names_runtime = any(_target(result).runtime in OPTIONAL_RUNTIMES for result in results)
    # What all rows share is said once, in the heading, and what differs gets a column.
    traits: dict[str, Callable[[Result], str]] = {
        "Device": lambda result: _target(result).device,
        "Unit": unit,
        **{title: partial(setting, title) for title in SETTINGS},
        **{key: partial(axis_value, key) for result in results for key in other_axes(result)},
        "Batch": lambda result: str(_target(result).batch or ""),
        "Interval": interval,
        "Source": lambda result: result.latency.source if result.latency else "",
        "Reused": lambda result: "yes" if result.point and result.point.reused else "no",
    }
    if len({(_target(r).device, unit(r)) for r in results}) == len(
        {_target(r).device for r in results}
    ):
        del traits["Unit"]
    traits["Copies"] = lambda result: _target(result).copies or ""
    if names_runtime:
        traits["Runtime"] = lambda result: _target(result).runtime or ""
    if all(_target(result).accelerator == _target(result).device for result in results):
        del traits["Accel."]
    values = {title: {trait(r) for r in results} - {""} for title, trait in traits.items()}
    differing = [title for title in traits if len(values[title]) > 1]
    shared = {title: min(found) for title, found in values.items() if len(found) == 1}
    remarks = [shared.get("Source"), f"batch {shared['Batch']}" if "Batch" in shared else None]
    remarks += (
        wording.format(shared[title])
        for title, (usual, wording) in SETTINGS.items()
        if shared.get(title, usual) != usual
    )
    if shared.get("Interval", "none") != "none":
        remarks.append(f"one inference every {shared['Interval']}")
    place = f" on {shared['Device']}" if "Device" in shared else ""
    yield Heading(f"Latency in ms{place}", ", ".join(filter(None, remarks)))

    keys = [
        Column("Model", False, shortest=26 if any(map(form, results)) else 14),
        *(Column(title, False) for title in differing),
        Column("Threads"),
    ]
    extra: dict[str, Callable[[Result], str]] = {"On CPU": _left_on_cpu} if offloaded else {}
    if (offloaded or names_runtime) and any(_target(result).precision for result in results):
        extra["Precision"] = _precision
    rows = [
        [
            model_name(result, names),
            *(traits[title](result) for title in differing),
            cells.exact(_target(result).threads),
            *_figures(result),
            *(write(result) for write in extra.values()),
        ]
        for result in results
    ]
    columns = (*keys, *_SPEED, *_START, *map(Column, extra))
    if all(map(devices.has_run_on_one, results)):  # they load nothing, and have no RSS
        columns, rows = (*keys, *_SPEED), [row[: len(keys) + len(_SPEED)] for row in rows]
    yield Table(columns, rows, keys=len(keys))
    yield Notes(list(_engines(results)))
    yield from devices.accelerator_blocks(results, names)
    for result in results:
        yield from devices.drift(result, label(result, names))
    yield from devices.board_blocks(results, names)
    yield from _searches(results, names)
    yield from failures(results, names)


def failures(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield what went wrong."""
    if items := [f"{label(r, names)}: {r.error}" for r in results if r.status != "ok"]:
        yield from (Heading("Failures"), Notes(items))


def mean_and_deviation(result: Result) -> str:
    """Write a result's time, or else its status."""
    latency = result.latency
    if latency is None:
        return result.status.replace("_", " ") if result.target else "-"
    return f"{cells.figure(latency.mean_ms)} ± {_deviation(latency)}"


def _searches(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    searches = {
        (label(replace(r, target=replace(_target(r), batch=None)), names), r.batch_search): None
        for r in results
        if r.batch_search
    }
    for title, search in searches:
        within = f"within {cells.size(search.max_memory_bytes)}; trials: {len(search.trials)}"
        largest = f"{search.largest or 'None'}. {search.limited_by}"
        yield Heading(f"Batches of {title}", within)
        own = (r for r in results if r.batch_search == search and r.latency)
        best = leaders({_target(r).batch or 0: by_throughput(r) for r in own})
        fastest = cells.exact(search.fastest)
        if len(best) > 1:
            fastest = "a tie of " + " and ".join(map(cells.exact, sorted(best)))
        yield Facts([("Largest", largest), ("Most items/s", fastest)])


def _target(result: Result) -> Target:
    assert result.target is not None
    return result.target


def _precision(result: Result) -> str:
    return (_target(result).precision or cells.UNKNOWN) if result.latency else "-"


def _left_on_cpu(result: Result) -> str:
    target = _target(result)
    if target.nodes_on_cpu is not None:
        return f"{target.nodes_on_cpu:,}" + (f"/{target.nodes:,}" if target.nodes else "")
    opposites = {"all": "none", "some": "some", "none": "all", None: cells.UNKNOWN}
    return "all" if target.accelerator == "cpu" else opposites[target.accelerated]


def _figures(result: Result) -> list[str]:
    latency = result.latency
    if latency is None:
        return [mean_and_deviation(result), *["-"] * (len(_SPEED) + len(_START) - 1)]
    counts = [p.count or 0 for p in latency.processes] or [len(s) for s in latency.samples_ms or ()]
    return [
        mean_and_deviation(result),
        _margin(latency),
        *map(cells.figure, (latency.median_ms, latency.p90_ms, latency.throughput_per_s)),
        *map(cells.figure, (latency.load_ms, latency.first_ms)),
        cells.size(result.footprint.peak_rss_bytes if result.footprint else None),
        cells.exact(sum(counts) or None),
    ]


def _deviation(latency: Latency) -> str:
    """Write the deviation to as many places as the mean, or more where that would show 0."""
    if not latency.std_ms:
        return cells.figure(latency.std_ms)
    places = len(cells.figure(latency.mean_ms).partition(".")[2])
    while not round(latency.std_ms, places):
        places += 1
    return f"{latency.std_ms:,.{places}f}"


def _margin(latency: Latency) -> str:
    if latency.ci95_ms is None or not latency.mean_ms:
        return cells.UNKNOWN
    low, high = latency.ci95_ms
    return f"±{(high - low) / 2 / latency.mean_ms:.1%}"


def _engines(results: Sequence[Result]) -> Iterator[str]:
    """Say what ran on what and in what state, once for each device."""
    by_device: dict[str, list[Result]] = {}
    for result in results:
        target = _target(result)
        parts = (target.device_model, target.processor, target.device_model and target.os)
        if target.adapter:
            parts = (target.adapter, target.driver, None)
        elif target.device.partition(":")[0] in ("gpu", "npu", "cuda"):
            parts = (None, None, None)
        about = ", ".join(filter(None, (*parts, unit(result) and f"at {unit(result)}")))
        by_device.setdefault(target.device + (f" ({about})" if about else ""), []).append(result)
    for device, own in by_device.items():
        engines = [(t.runtime or "", t.runtime_version or "") for t in map(_target, own)]
        versioned = [engine for engine in engines if engine[1]] or engines
        names = ", ".join(dict.fromkeys(" ".join(engine).strip() for engine in versioned))
        yield f"{device}: {'; '.join(filter(None, (names, devices.state_during(own))))}"
