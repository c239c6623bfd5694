"""The parts of a report that show a memory plan."""

import heapq
from collections.abc import Iterator, Sequence

from profiler_cli.core.record import Memory, MicroArena, PlacedBuffer, Result
from profiler_cli.report import cells, costs
from profiler_cli.report.document import Block, Chart, Column, Facts, Heading, Notes, Table, View

_MOST_TENSORS = 100
_MOST_AT_PEAK = 10
_SCRATCH = {"cmsis_nn": "CMSIS-NN on a Cortex-M4", "im2col": "a whole im2col matrix"}


def blocks(result: Result, memory: Memory, view: View) -> Iterator[Block]:
    """Yield the details, and then what they come to."""
    yield from costs.card(result, with_totals=False)
    yield from costs.details(result, view._replace(layers=False), show_costliest=False)
    noun = "Tensor" if result.static else "Buffer"
    most = len(memory.buffers) if view.layers else _MOST_TENSORS
    if len(memory.buffers) > most:
        largest = heapq.nlargest(_MOST_AT_PEAK * 2, memory.buffers, key=lambda b: b.bytes)
        remark = f"the largest of {len(memory.buffers):,}; --layers shows all"
        yield from (Heading(f"{noun}s", remark), _table(noun, largest, memory))
    elif memory.buffers:
        yield from (Heading(f"{noun}s"), _table(noun, memory.buffers, memory))
    yield from _peak(noun, memory)
    yield from _plan(memory)
    if result.static:
        yield from _split(result, memory)
    if memory.tflm:
        yield from _micro(memory.tflm)
    if result.error:
        yield Notes([f"FAILED: {result.error}"])


def in_full(nbytes: int | None) -> str:
    """Write a size, and again in bytes, as a linker script wants it."""
    return cells.size(nbytes) + (f" ({nbytes:,} bytes)" if nbytes and nbytes >= 1024 else "")


def _table(noun: str, buffers: Sequence[PlacedBuffer], memory: Memory) -> Table:
    place = "Offset" if memory.blob_bytes is None else "Blob"
    columns = [Column(noun, False, shortest=16), *map(Column, ("Bytes", "First", "Last", place))]
    rows = [
        [
            b.name,
            *map(cells.exact, (b.bytes, b.first, b.last, b.offset if b.blob is None else b.blob)),
        ]
        for b in buffers
    ]
    if any(buffer.reuses for buffer in buffers):
        columns.append(Column("Written over", False, shortest=12))
        rows = [[*row, buffer.reuses or "-"] for row, buffer in zip(rows, buffers, strict=True)]
    return Table(columns, rows)


def _peak(noun: str, memory: Memory) -> Iterator[Block]:
    peak = next((step for step in memory.steps if step.step == memory.peak_step), None)
    if peak is None:
        return
    yield Heading("Memory by step", "in the listed order" * memory.parallel)
    yield Chart([step.step for step in memory.steps], [step.live_bytes for step in memory.steps])
    alive = [buffer for buffer in memory.buffers if buffer.first <= peak.step <= buffer.last]
    shown = heapq.nlargest(_MOST_AT_PEAK, alive, key=lambda buffer: buffer.bytes)
    remark = f"step {peak.step:,}" + (f", {peak.op}" if peak.op else "")
    remark += f"; the largest of {len(alive):,}" * (len(alive) > len(shown))
    yield from (Heading("Alive at the peak", remark), _table(noun, shown, memory))


def _plan(memory: Memory) -> Iterator[Block]:
    options = ["in place"] * memory.in_place + ["safe in parallel"] * memory.parallel
    options += [f"{len(memory.kept):,} kept"] * bool(memory.kept)
    sizes = memory.lower_bound_bytes, memory.arena_bytes, memory.no_reuse_bytes
    yield Heading("Plan", ", ".join([f"{memory.alignment:,}-byte aligned", *options]))
    yield Table(
        [Column("", False), *map(Column, ("Lower bound", "Plan", "No reuse"))],
        [["Size", *map(cells.size, sizes)], ["Bytes", *map(cells.exact, sizes)]],
    )
    notes = [_standing(memory)]
    if (blobs := memory.blob_bytes) is not None:
        listed = ", ".join(map(cells.size, sorted(blobs, reverse=True)[:_MOST_AT_PEAK]))
        more = ", and smaller ones" * (len(blobs) > _MOST_AT_PEAK)
        notes.append(f"It takes {len(blobs):,} shared buffers: {listed or 'none'}{more}.")
    if order := memory.reordering:
        proof = "No order is better." if order.optimal else "A better order may exist."
        if order.file_peak_bytes > memory.lower_bound_bytes:
            was = cells.size(order.file_peak_bytes)
            notes.append(
                f'The file\'s order needs {was}, and "mprof fit" writes a new one. {proof}'
            )
        else:
            notes.append(f"The file's order is the best that was found. {proof}")
    yield Notes(notes)


def _standing(memory: Memory) -> str:
    how = f"The {memory.method} took {cells.figure(1000 * (memory.planning_s or 0))} ms."
    gap = memory.arena_bytes - memory.lower_bound_bytes
    if not gap:
        return f"The plan is optimal, since it meets the lower bound. {how}"
    over = f"{gap / max(memory.lower_bound_bytes, 1):.2%} over the lower bound"
    if memory.optimal:
        return f"The plan is proven optimal, though it is {over}. {how}"
    return f"The plan is {over}, and is not proven optimal. {how}"


def _split(result: Result, memory: Memory) -> Iterator[Block]:
    static = result.static
    assert static
    scratch = "none"
    if memory.scratch_bytes and memory.scratch_method:
        method = _SCRATCH[memory.scratch_method]
        scratch = f"{cells.size(memory.scratch_bytes)}, for {method}, in {memory.scratch_layer}"
    weights, file = map(cells.size, (static.weight_bytes, result.model.file_bytes))
    bound = " (upper bound)" * (static.totals == "upper_bound")
    yield Heading("Flash and RAM", "without a runtime's own")
    yield Facts(
        [
            ("Flash: weights", f"{weights}, in a file of {file}"),
            ("RAM: activations", cells.size(memory.arena_bytes) + bound),
            ("RAM: state", cells.size(static.state_bytes)),
            ("RAM: scratch", f"{scratch} (estimated)"),
        ]
    )


def _micro(micro: MicroArena) -> Iterator[Block]:
    rows = []
    if micro.arena_bytes is not None:
        dsp, helium = map(cells.size, (micro.dsp_scratch_bytes, micro.helium_scratch_bytes))
        rows += [
            ("Smallest arena", in_full(micro.arena_bytes)),
            ("Head", f"{in_full(micro.head_bytes)} of activations and scratch"),
            ("Tail", f"{in_full(micro.tail_bytes)} of state and bookkeeping"),
            ("CMSIS-NN", f"up to {dsp} more scratch, or {helium} with Helium (estimated)"),
            ("Code", f"{cells.size(micro.code_bytes)} of flash on a Cortex-M4 (estimated)"),
        ]
    rows.append((f"Register {len(micro.operators)}", ", ".join(micro.operators) or "none"))
    if micro.missing_operators:
        rows.append(("It lacks", ", ".join(micro.missing_operators)))
    remark = "measured on this 64-bit host, with reference kernels" * bool(micro.arena_bytes)
    yield from (Heading("TFLite Micro", remark), Facts(rows))
