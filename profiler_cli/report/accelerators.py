"""The parts of a report that show what an accelerator took, and the energy that was used."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.record import Result
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Heading, Notes, Table
from profiler_cli.report.labels import label

_RESULT = Column("Result", False, shortest=30)


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield each of the two tables, if a result has something for it."""
    yield from _placement(results, names)
    yield from _energy(results, names)


def _placement(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    rows = []
    for result in results:
        providers = (result.target and result.target.providers) or {}
        held = result.footprint.peak_device_bytes if result.footprint else None
        # The main table has the share of one accelerator already.
        if held or len(providers) > 2:
            nodes = ", ".join(f"{name} {count:,}" for name, count in providers.items())
            rows.append([label(result, names), nodes or cells.UNKNOWN, cells.size(held)])
    if rows:
        yield Heading("On the accelerator")
        yield Table([_RESULT, Column("Nodes", False), Column("Peak memory")], rows)


def _energy(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    rows, sources = [], []
    for result in results:
        if (used := result.energy) and result.target:
            mj, *watts = map(cells.figure, (used.inference_mj, used.idle_w, used.busy_w))
            bounds = " to ".join(map(cells.figure, used.ci95_mj or ())) or cells.UNKNOWN
            rows.append([label(result, names), mj, bounds, *watts])
            sources.append(f"{result.target.device}: {used.source}")
    if rows:
        yield Heading("Energy of one inference", "measured, with idle power taken off")
        yield Table([_RESULT, *map(Column, ("mJ", "95% CI", "Idle, W", "Busy, W"))], rows)
        yield Notes(list(dict.fromkeys(sources)))
