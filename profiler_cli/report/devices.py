"""The parts of a report about the device: accelerators, energy, a phone's state and boards."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Conditions, Export, Footprint, Latency, ProcessSummary, Result
from profiler_cli.core.units import format_hertz
from profiler_cli.report import cells, deployments
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table
from profiler_cli.report.labels import label, titled, without
from profiler_cli.report.operators import cycle_parts

_RESULT = Column.text("Result", 30)
_THERMAL_STATUSES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")


def accelerator_blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the nodes that each provider took, and the accelerator's peak memory."""
    rows = []
    for result in results:
        providers = (result.target and result.target.providers) or {}
        held = result.footprint.peak_device_bytes if result.footprint else None
        # The main table already shows how one accelerator and the CPU split the nodes.
        if held or len(providers) > 2:
            nodes = ", ".join(f"{name} {count:,}" for name, count in providers.items())
            rows.append([label(result, names), nodes or cells.UNKNOWN, cells.size(held)])
    if rows:
        yield Heading("On the accelerator")
        yield Table([_RESULT, Column.text("Nodes"), Column("Peak memory")], rows)


def energy_blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the energy of one inference, for each result that has it."""
    rows, sources = [], []
    for result in results:
        if (used := result.energy) and result.target:
            mj, *watts = map(cells.number, (used.inference_mj, used.idle_w, used.busy_w))
            rows.append([label(result, names), mj, cells.span(used.ci95_mj), *watts])
            sources.append(f"{result.target.device}: {used.source}")
    if rows:
        yield Heading("Energy of one inference", "measured, minus idle power")
        yield Table([_RESULT, *map(Column, ("mJ", "95% CI", "Idle, W", "Busy, W"))], rows)
        yield Notes(list(dict.fromkeys(sources)))


def ran_on_board(result: Result) -> bool:
    """Return whether a result has a microcontroller's timings, or an image for one."""
    latency, image = result.latency, result.footprint
    return bool((latency and latency.basis) or (image and image.flash_bytes))


def board_blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the instructions, the cycles, the memory and the output error on microcontrollers."""
    on_boards = (
        without(result, "threads") if result.target and result.target.threads == 1 else result
        for result in filter(ran_on_board, results)
    )
    if not (named := titled(on_boards, names)):
        return
    timed = [result for _, result in named if result.latency]
    counted = [k for k in ("instructions", "cycles") if any(getattr(r.latency, k) for r in timed)]
    has_required = any(r.footprint and r.footprint.required_ram_bytes for _, r in named)
    rows, notes = [], []
    for title, result in named:
        image = result.footprint or Footprint()
        required = [image.required_ram_bytes] if has_required else []
        sizes = image.flash_bytes, *required, image.ram_bytes, image.stack_bytes
        counts = (getattr(result.latency, key, None) for key in counted)
        rows.append([title, *map(cells.exact, counts), *map(cells.size, sizes)])
        whose = f" of {title}" if len(named) > 1 else ""
        if result.latency and result.latency.range_ms:
            notes.append(_expected_on_board(result.latency, whose))
        if result.latency and result.target:
            lsb = result.target.output_error_steps
            error = "unknown" if lsb is None else f"{lsb:,} LSB against LiteRT's reference kernels"
            notes.append(f"Largest output error{whose}: {error}")
    notes += (f"{r.target.device}: {r.latency.basis}" for r in timed if r.target and r.latency)
    if has_required:
        notes.append(
            "RAM is what mprof's C needs, with room for the stack. Static RAM is the linked "
            "image's, and Stack is the high-water mark."
        )
    memories = ("Flash", "RAM") if has_required else ("Flash",)
    columns = map(Column, (*map(str.title, counted), *memories, "Static RAM", "Stack"))
    table = Table([Column.text("Model", 18), *columns], rows)
    yield Heading("On the board", rank=Rank.ANSWER)
    yield table.without_shared_name() if len(results) == 1 else table
    yield Notes(list(dict.fromkeys(notes)))


def _expected_on_board(latency: Latency, whose: str) -> str:
    text = f"Time{whose} on a real board: {cells.span(latency.range_ms)} ms expected"
    if not (parts := cycle_parts(latency)) or not latency.cycles:
        return text
    shares = (f"{count / latency.cycles:.0%} {name.lower()}" for name, count in parts.items())
    return f"{text}. The cycles are {', '.join(shares)}"


def exported(result: Result, export: Export) -> Iterator[Block]:
    """Yield what `export` wrote, or would have written for a larger board."""
    title = f"Written to {export.folder}" if export.files else f"The C does not fit {export.board}"
    code = f"about {cells.size(export.code_bytes)} of code" if export.code_bytes else "the code"
    yield Heading(title, f"{export.kernels} kernels", rank=Rank.ANSWER)
    facts = [
        ("Files", ", ".join(export.files) or "none were written"),
        ("Arena", f"{cells.size(export.arena_bytes)}, the static RAM of mprof's C"),
    ]
    if export.state_bytes:
        prefix = next((name[:-2] for name in export.files if name.endswith(".c")), "model")
        kept = f"{cells.size(export.state_bytes)} of the arena is kept between runs"
        facts.append(("State", f"{kept}. {prefix}_reset() clears it"))
    weights = cells.size(export.weight_bytes)
    facts.append(("Weights", weights if export.is_linked else f"{weights}, and {code} (estimated)"))
    yield Facts(facts)
    for found in result.deployments or ():
        yield from deployments.on_board(found)
    if export.board and not result.deployments:  # a record from before that section
        notes = ["The board's budgets also count a stack and a small firmware."]
        if [verdict.name for verdict in result.budgets or () if not verdict.passed] == ["ram"]:
            notes.append('For less RAM, run "mprof fit" with this --device and --runtime mprof.')
        yield Notes(notes)


def state_during(results: Sequence[Result]) -> str:
    """Sum up a device's battery and heat over its results, or say nothing if they are unknown."""
    processes = [
        process for result in results if result.latency for process in result.latency.processes
    ]
    readings = [
        reading for process in processes for reading in (process.before, process.after) if reading
    ]
    charges = [r.battery_percent for r in readings if r.battery_percent is not None]
    degrees = [celsius for celsius in map(_celsius, readings) if celsius is not None]
    levels = [r.thermal_status for r in readings if r.thermal_status is not None]
    governors = dict.fromkeys(reading.governor for reading in readings if reading.governor)
    parts = [
        f"battery {_span(charges, 0)}%" if charges else "",
        "charging" if any(reading.charging for reading in readings) else "",
        f"{_span(degrees, 1)} °C" if degrees else "",
        f"thermal status {_status(max(levels))}" if levels else "",
        f"governor {' then '.join(governors)}" if governors else "",
    ]
    return ", ".join(filter(None, parts))


def drift(result: Result, label: str) -> Iterator[Block]:
    """Yield a row for each process of a sustained run."""
    processes = result.latency.processes if result.latency else ()
    if not (processes and result.method and result.method.duration_s is not None):
        return
    has_medians = all(process.median_ms is not None for process in processes)
    times = [(p.median_ms or 0) if has_medians else p.mean_ms for p in processes]
    columns = [Column("From (s)"), Column("Median" if has_medians else "Mean"), Column("Change")]
    rows = [
        [f"{process.started_s or 0:,.0f}", cells.number(time), _change(time, times[0])]
        for process, time in zip(processes, times, strict=True)
    ]
    if any(process.after for process in processes):
        columns += [Column("°C"), Column.text("Thermal status"), Column("Top clock")]
        rows = [row + _heat(process) for row, process in zip(rows, processes, strict=True)]
    yield from (Heading("Drift in ms", label), Table(columns, rows))


def _change(time: float, first: float) -> str:
    return f"{time / first - 1:+.1%}" if first else cells.UNKNOWN


def _heat(process: ProcessSummary) -> list[str]:
    after = process.after or Conditions()
    celsius, limit_hz = _celsius(after), next(iter(after.clock_limit_hz), None)
    status = cells.UNKNOWN if after.thermal_status is None else _status(after.thermal_status)
    if after.throttle_causes is not None or after.throttle_counts:
        causes = after.throttle_causes or after.throttled_since(process.before)
        status = ", ".join(causes) or "none"
    return [
        cells.UNKNOWN if celsius is None else f"{celsius:.1f}",
        status,
        format_hertz(limit_hz) if limit_hz else cells.UNKNOWN,
    ]


def _celsius(reading: Conditions) -> float | None:
    known = (reading.skin_celsius, reading.battery_celsius, reading.cpu_celsius)
    return next((celsius for celsius in known if celsius is not None), None)


def _status(level: int) -> str:
    return _THERMAL_STATUSES[level] if 0 <= level < len(_THERMAL_STATUSES) else str(level)


def _span(values: Sequence[float], places: int) -> str:
    return " to ".join(dict.fromkeys(f"{value:.{places}f}" for value in (min(values), max(values))))
