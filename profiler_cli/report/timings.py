"""The parts of a report that show how fast models ran."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from profiler_cli.core.record import Latency, Result
from profiler_cli.core.runtimes import OPTIONAL_RUNTIMES
from profiler_cli.report import cells, devices, labels
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table, View
from profiler_cli.report.labels import label, model_name, target_of, without
from profiler_cli.report.ranking import PAIRED_CONFIDENCE, by_latency, by_throughput, leaders

_MAX_REPEATS = 3
_SPEED = tuple(map(Column, ("Mean ± SD", "95% CI", "Median", "p90", "Items/s")))
_START = (Column("Load", starts_group=True), *map(Column, ("First", "Peak RSS", "Samples")))


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one table of all timings, what they were taken on, and the failures."""
    offloaded = any(target_of(result).accelerator != "cpu" for result in results)
    names_runtime = any(target_of(result).runtime in OPTIONAL_RUNTIMES for result in results)
    # What all rows share is said once, in the heading, and what differs gets a column.
    traits: dict[str, Callable[[Result], str]] = {
        "Device": lambda result: target_of(result).device,
        "Unit": labels.lab_unit,
        **{title: partial(labels.setting, title) for title in labels.SETTINGS},
        **{
            key: partial(labels.axis_value, key)
            for result in results
            for key in labels.other_axes(result)
        },
        "Batch": lambda result: str(target_of(result).batch or ""),
        "Interval": labels.interval,
        "Source": lambda result: result.latency.source if result.latency else "",
        "Reused": lambda result: "yes" if result.point and result.point.reused else "no",
    }
    units = {(target_of(result).device, labels.lab_unit(result)) for result in results}
    if len(units) == len({device for device, _ in units}):
        del traits["Unit"]
    traits["Copies"] = lambda result: target_of(result).copies or ""
    if names_runtime:
        traits["Runtime"] = lambda result: target_of(result).runtime or ""
    if all(target_of(result).accelerator == target_of(result).device for result in results):
        del traits["Accel."]
    values = {title: {trait(r) for r in results} - {""} for title, trait in traits.items()}
    differing = [title for title in traits if len(values[title]) > 1]
    shared = {title: min(found) for title, found in values.items() if len(found) == 1}
    remarks = [shared.get("Source"), f"batch {shared['Batch']}" if "Batch" in shared else None]
    remarks += (
        wording.format(shared[title])
        for title, (usual, wording) in labels.SETTINGS.items()
        if shared.get(title, usual) != usual
    )
    if shared.get("Interval", "none") != "none":
        remarks.append(f"one inference every {shared['Interval']}")
    place = f" on {shared['Device']}" if "Device" in shared else ""
    what = "Latency of a decoded token" if all(r.decoder for r in results) else "Latency"
    yield Heading(f"{what} in ms{place}", ", ".join(filter(None, remarks)), rank=Rank.ANSWER)

    keys = [
        Column.text("Model", 26 if any(map(labels.variant_name, results)) else 14),
        *(Column.text(title) for title in differing),
        Column("Threads"),
    ]
    extra: dict[str, Callable[[Result], str]] = {"On CPU": _left_on_cpu} if offloaded else {}
    if (offloaded or names_runtime) and any(target_of(result).precision for result in results):
        extra["Precision"] = _precision
    rows = [
        [
            model_name(result, names),
            *(traits[title](result) for title in differing),
            cells.exact(target_of(result).threads),
            *_timing_cells(result),
            *(write(result) for write in extra.values()),
        ]
        for result in results
    ]
    columns = (*keys, *_SPEED, *_START, *map(Column, extra))
    if all(map(devices.ran_on_board, results)):  # they load nothing, and have no RSS
        columns, rows = (*keys, *_SPEED), [row[: len(keys) + len(_SPEED)] for row in rows]
    if all(result.latency and result.latency.range_ms for result in results):
        # A cycle model gives the same time in each run, so its spread says nothing.
        columns = (*keys, *map(Column, ("Time", "On a real board", "Items/s")))
        rows = [[*row[: len(keys)], *_modelled(r)] for row, r in zip(rows, results, strict=True)]
    yield Table(columns, rows, keys=len(keys))
    yield Notes(list(_runtimes(results)))
    yield from _in_turns(results, names)
    yield from devices.accelerator_blocks(results, names)
    yield from devices.energy_blocks(results, names)
    for result in results:
        yield from devices.drift(result, label(result, names))
    yield from devices.board_blocks(results, names)
    yield from _searches(results, names)
    yield from failures(results, view, names)


def failures(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the error of each result that failed. Many with one error take one line."""
    items: list[str] = []
    for error, same in labels.grouped((r for r in results if r.status != "ok"), _error).items():
        named = [label(result, names) for result in same]
        if len(named) > _MAX_REPEATS and not view.shows_all:
            named = [f"{named[0]}, and {len(named) - 1:,} more (--all lists them)"]
        items += (f"{name}: {error}" for name in named)
    if items:
        yield from (Heading("Failures", rank=Rank.VERDICT), Notes(items))


def _error(result: Result) -> str | None:
    return result.error


def mean_and_deviation(result: Result) -> str:
    """Write a result's time, or else its status."""
    latency = result.latency
    if latency is None:
        return result.status.replace("_", " ") if result.target else "-"
    return f"{cells.number(latency.mean_ms)} ± {_deviation(latency)}"


def _in_turns(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the relative times of each group of results that took turns, the fastest first."""
    paired = (result for result in results if result.paired and result.latency)
    for group in labels.grouped(paired, lambda r: r.paired and r.paired.group).values():
        ranked = sorted(((by_latency(r), label(r, names)) for r in group), key=lambda x: x[0].value)
        (best, name), rows = ranked[0], []
        for standing, other in ranked[1:]:
            if ratio := best.ratio_of(standing):
                interval = cells.ratio_span(ratio.interval)
                verdict = "slower" if best.beats(standing) else "tie"
                rows.append([other, cells.ratio(ratio.value), interval, verdict])
        if rows:
            lead = "tie" if any(row[-1] == "tie" for row in rows) else "fastest"
            columns = [
                Column.text("Result", 30),
                Column("Ratio"),
                Column(f"{PAIRED_CONFIDENCE:.0%} CI"),
            ]
            columns += [Column.text("Rank")] if _can_be_ranked(group) else []
            rows = [row[: len(columns)] for row in ([name, "1.000", "-", lead], *rows)]
            again = " more" if group[0].point else ""
            yield Heading(
                "Relative latency",
                f"from {len(best.logs)}{again} processes each, in turns",
                rank=Rank.ANSWER,
            )
            yield Table(columns, rows)


def _can_be_ranked(results: Sequence[Result]) -> bool:
    """Return whether results have one batch and one kind of time, with no guess and no NaN."""
    kinds = {(target_of(result).batch, labels.time_source(result)) for result in results}
    return len(kinds) == 1 and not any(
        r.model.guessed_dims
        or r.model.other_guesses
        or (r.latency and r.latency.non_finite_outputs)
        for r in results
    )


def _searches(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    searches = {
        (label(without(r, "batch"), names), r.batch_search): None for r in results if r.batch_search
    }
    for title, search in searches:
        limit = f"{cells.size(search.max_memory_bytes)} of RAM"  # a GPU's own memory is apart
        within = f"within {limit}; trials: {len(search.trials)}"
        largest = f"{search.largest or 'None'}. {search.limited_by}"
        yield Heading(f"Batches of {title}", within, rank=Rank.VERDICT)
        timed = (r for r in results if r.batch_search == search and r.latency)
        best = leaders({target_of(r).batch or 0: by_throughput(r) for r in timed})
        fastest = cells.exact(search.fastest)
        if len(best) > 1:
            fastest = "a tie of " + " and ".join(map(cells.exact, sorted(best)))
        yield Facts([("Largest", largest), ("Most items/s", fastest)])


def _precision(result: Result) -> str:
    return (target_of(result).precision or cells.UNKNOWN) if result.latency else "-"


def _left_on_cpu(result: Result) -> str:
    target = target_of(result)
    if target.nodes_on_cpu is not None:
        return f"{target.nodes_on_cpu:,}" + (f"/{target.nodes:,}" if target.nodes else "")
    opposites = {"all": "none", "some": "some", "none": "all", None: cells.UNKNOWN}
    return "all" if target.accelerator == "cpu" else opposites[target.accelerated]


def _timing_cells(result: Result) -> list[str]:
    latency = result.latency
    if latency is None:
        return [mean_and_deviation(result), *["-"] * (len(_SPEED) + len(_START) - 1)]
    counts = [p.count or 0 for p in latency.processes] or [len(s) for s in latency.samples_ms or ()]
    return [
        mean_and_deviation(result),
        cells.margin(latency.mean_ms, latency.ci95_ms),
        *map(cells.number, (latency.median_ms, latency.p90_ms, latency.throughput_per_s)),
        *map(cells.number, (latency.load_ms, latency.first_ms)),
        cells.size(result.footprint.peak_rss_bytes if result.footprint else None),
        cells.exact(sum(counts) or None),
    ]


def _modelled(result: Result) -> list[str]:
    latency = result.latency
    assert latency
    time, rate = map(cells.number, (latency.mean_ms, latency.throughput_per_s))
    return [time, cells.span(latency.range_ms), rate]


def _deviation(latency: Latency) -> str:
    """Write the deviation to as many places as the mean, or more where that would show 0."""
    if not latency.std_ms:
        return cells.number(latency.std_ms)
    places = len(cells.number(latency.mean_ms).partition(".")[2])
    while not round(latency.std_ms, places):
        places += 1
    return f"{latency.std_ms:,.{places}f}"


def _runtimes(results: Sequence[Result]) -> Iterator[str]:
    """Say what ran on what and in what state, once for each device."""
    for device, group in labels.grouped(results, _describe_device).items():
        runtimes = [(t.runtime or "", t.runtime_version or "") for t in map(target_of, group)]
        versioned = [runtime for runtime in runtimes if runtime[1]] or runtimes
        names = ", ".join(dict.fromkeys(" ".join(runtime).strip() for runtime in versioned))
        yield f"{device}: {'; '.join(filter(None, (names, devices.state_during(group))))}"


def _describe_device(result: Result) -> str:
    target, unit = target_of(result), labels.lab_unit(result)
    parts = [target.device_model, target.processor, target.device_model and target.os]
    if target.adapter:
        parts = [target.adapter, target.driver]
    elif target.device.partition(":")[0] in ("gpu", "npu", "cuda"):
        parts = []  # the CPU's model would mislead
    about = ", ".join(filter(None, (*parts, unit and f"at {unit}")))
    return f"{target.device} ({about})" if about else target.device
