"""The parts of a report that show what Vela expects on an Ethos-U."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import EthosUEstimate, LayerEstimate, Result
from profiler_cli.core.units import format_hertz
from profiler_cli.report import cells, labels
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table, View
from profiler_cli.report.operators import COSTLIEST


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the cycles, the memory and the assumptions, and then the layers left to the CPU."""
    titled = labels.titled([result for result in results if result.ethos_u], names)
    found = [(title, result.ethos_u, result) for title, result in titled if result.ethos_u]
    if not found:
        return
    key = Column.text("Result", 18)
    cycles = [[title, *_cycles(section, result)] for title, section, result in found]
    table = Table([key, *map(Column, ("Total", "NPU", "CPU", "Layers on the CPU"))], cycles)
    yield Heading("Cycles on the Ethos-U", "estimated", rank=Rank.ANSWER)
    yield table.without_shared_name() if len(results) == 1 else table
    by_system = labels.grouped(found, lambda each: _system(each[1]))
    yield Notes(
        [
            f"{', '.join(dict.fromkeys(labels.target_of(r).device for _, _, r in same))}: {system}"
            for system, same in by_system.items()
        ]
    )
    memory = [[title, *row] for title, section, _ in found for row in _memory(section)]
    table = Table([key, Column.text("For"), *map(Column, ("SRAM", "DRAM", "Flash"))], memory, 2)
    yield Heading("Memory on the Ethos-U", rank=Rank.ANSWER)
    yield table.without_shared_name() if len(results) == 1 else table
    for title, _, result in found:
        yield from _cpu_layers(title, _on_cpu(result), view.layers)


def _on_cpu(result: Result) -> list[LayerEstimate]:
    layers = result.estimate.layers if result.estimate else ()
    return [row for row in layers if row.processor == "cpu"]


def _cycles(section: EthosUEstimate, result: Result) -> list[str]:
    mark = ">" if labels.is_partly_estimated(result) else ""
    npu, cpu = section.npu_cycles, section.cpu_cycles
    on_cpu = f"{len(_on_cpu(result)):,} of {cells.exact(labels.target_of(result).nodes)}"
    return [mark + cells.exact(npu + cpu), cells.exact(npu), mark + cells.exact(cpu), on_cpu]


def _system(section: EthosUEstimate) -> str:
    return (
        f"this assumes the NPU at {format_hertz(section.clock_hz)}, a Cortex-M55 at "
        f"{format_hertz(section.cpu_clock_hz)}, the system {section.system_config} and the memory "
        f"mode {section.memory_mode}. Vela {section.vela_version} optimised for {section.optimise}."
    )


def _memory(section: EthosUEstimate) -> Iterator[list[str]]:
    planned = section.sram_bytes, section.dram_bytes, section.flash_bytes
    whole = section.required_sram_bytes, section.required_dram_bytes, section.required_flash_bytes
    for what, sizes in (("Vela's plan", planned), ("all, with TFLite Micro", whole)):
        yield [what, *("-" if size == 0 else cells.size(size) for size in sizes)]


def _cpu_layers(title: str, rows: Sequence[LayerEstimate], in_full: bool) -> Iterator[Block]:
    if not rows:
        return
    # An unknown time may be the longest.
    costliest = sorted(rows, key=lambda row: (row.expected_ms is not None, -(row.expected_ms or 0)))
    shown = rows if in_full else costliest[:COSTLIEST]
    reasons = list(dict.fromkeys(row.cpu_reason for row in shown))
    table = [
        [row.name, row.op, cells.number(row.expected_ms), str(reasons.index(row.cpu_reason) + 1)]
        for row in shown
    ]
    columns = [Column.text("Layer", 14), Column.text("Op", 10), Column("ms"), Column("Reason")]
    yield Heading(f"Layers left to the CPU of {title}", "estimated")
    yield Table(columns, table, row_kind="layer")
    notes = [f"{number}: {reason}" for number, reason in enumerate(reasons, 1)]
    if len(shown) < len(rows):
        notes.append(f"These are the costliest of {len(rows):,}. --layers shows all.")
    yield Notes(notes)
