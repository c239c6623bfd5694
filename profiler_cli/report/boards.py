"""The parts of a report that only a microcontroller has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.record import Export, Footprint, Result
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.labels import label, numbered


def has_run_on_one(result: Result) -> bool:
    """Tell whether a result has a board's timings or an image for one."""
    latency, image = result.latency, result.footprint
    return bool((latency and latency.basis) or (image and image.flash_bytes))


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the counts and the memory."""
    on_boards = list(filter(has_run_on_one, results))
    titles = (label(_without_one_thread(result), names) for result in on_boards)
    own = dict(zip(numbered(list(titles)), on_boards, strict=True))
    if not own:
        return
    timed = {title: result.latency for title, result in own.items() if result.latency}
    counted = [
        key for key in ("instructions", "cycles") if any(getattr(t, key) for t in timed.values())
    ]
    columns = [*map(str.title, counted), "Flash", "Static RAM", "Stack", "LSB off"]
    rows = []
    for title, result in own.items():
        image = result.footprint or Footprint()
        steps = result.target.output_error_steps if result.target else None
        sizes = image.flash_bytes, image.ram_bytes, image.stack_bytes
        counts = (getattr(result.latency, key, None) for key in counted)
        rows.append([title, *map(cells.exact, counts), *map(cells.size, sizes), cells.exact(steps)])
    yield Heading("On the board", "LSB are against LiteRT's reference kernels")
    yield Table([Column("Model", False, shortest=18), *map(Column, columns)], rows)
    bases = (
        f"{r.target.device}: {r.latency.basis}" for r in own.values() if r.target and r.latency
    )
    yield Notes(list(dict.fromkeys(bases)))


def exported(result: Result, export: Export) -> Iterator[Block]:
    """Yield what `export` wrote, or would have written for a larger board."""
    title = f"Written to {export.folder}" if export.files else f"It does not fit {export.board}"
    code = f"about {cells.size(export.code_bytes)} of code" if export.code_bytes else "the code"
    yield Heading(title, f"{export.kernels} kernels")
    yield Facts(
        [
            ("Files", ", ".join(export.files) or "none were written"),
            ("RAM", f"{cells.size(export.arena_bytes)} in one static arena"),
            ("Flash", f"{cells.size(export.weight_bytes)} of weights, and {code}"),
        ]
    )
    if export.board:
        notes = ["The board's budgets also count a stack and a small firmware."]
        if [each.name for each in result.budgets or () if not each.passed] == ["ram"]:
            notes.append('For less RAM, run "mprof fit" with this --device and --runtime mprof.')
        yield Notes(notes)


def _without_one_thread(result: Result) -> Result:
    if result.target and result.target.threads == 1:
        return replace(result, target=replace(result.target, threads=None))
    return result
