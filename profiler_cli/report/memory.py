"""The parts of a report that show a memory plan."""

import heapq
from collections.abc import Iterator, Sequence

from profiler_cli.core.record import Result
from profiler_cli.core.record.plans import (
    BuildArena,
    Memory,
    MicroArena,
    PlacedBuffer,
)
from profiler_cli.report import cells, costs, deployments, document
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table, View

_MAX_TENSORS = 5
_MAX_AT_PEAK = 10
_SCRATCH = {"cmsis_nn": "CMSIS-NN on a Cortex-M4", "im2col": "a whole im2col matrix"}
_KERNELS = {
    "cmsis": "CMSIS-NN without DSP",
    "dsp": "CMSIS-NN with DSP",
    "helium": "CMSIS-NN with Helium",
}


def plan_blocks(result: Result, memory: Memory, view: View) -> Iterator[Block]:
    """Yield what a runtime needs, the plan, and then the buffers and the peak."""
    yield from costs.card(result, with_totals=False)
    yield from costs.details(result, view._replace(layers=False), show_costliest=False)
    noun = "Tensor" if result.static else "Buffer"
    is_for_runtime = view.is_brief and bool(memory.tflm or memory.exported_bytes)
    if not is_for_runtime:
        yield from _buffers(noun, memory, view)
        yield from _by_step(memory)
    yield from _peak(noun, memory)
    if is_for_runtime:
        yield Notes(["--all shows the memory by step, the largest tensors and the weights."])
    elif result.static:
        yield from _without_runtime(result, memory)
    if memory.tflm:
        yield from _micro(memory.tflm, view)
    if memory.exported_bytes:
        remark = "" if result.deployments else "the largest of any kind of kernels"
        yield Heading("mprof's C", remark, rank=Rank.ANSWER)
        yield Facts([("RAM: arena", cells.size_and_bytes(memory.exported_bytes))])
    for found in result.deployments or ():
        yield from deployments.on_board(found)
    yield from _plan(memory)
    if result.error:
        yield from (Heading("Failures", rank=Rank.VERDICT), Notes([f"FAILED: {result.error}"]))


def _buffers(noun: str, memory: Memory, view: View) -> Iterator[Block]:
    if len(memory.buffers) > _MAX_AT_PEAK and not view.layers:
        largest = heapq.nlargest(_MAX_TENSORS, memory.buffers, key=lambda b: b.bytes)
        remark = f"the largest of {len(memory.buffers):,}; --layers shows all"
        yield from (Heading(f"{noun}s", remark), _table(noun, largest, memory))
    elif memory.buffers:
        yield from (Heading(f"{noun}s"), _table(noun, memory.buffers, memory))


def _by_step(memory: Memory) -> Iterator[Block]:
    if steps := memory.steps:
        yield Heading("Memory by step", "in the listed order" if memory.parallel else "")
        yield document.Chart([step.step for step in steps], [step.live_bytes for step in steps])


def _table(noun: str, buffers: Sequence[PlacedBuffer], memory: Memory) -> Table:
    place = "Offset" if memory.blob_bytes is None else "Blob"
    columns: document.Cells[PlacedBuffer] = {
        Column.text(noun, 16): lambda buffer: buffer.name,
        Column("Bytes"): lambda buffer: cells.exact(buffer.bytes),
        Column("First"): lambda buffer: cells.exact(buffer.first),
        Column("Last"): lambda buffer: cells.exact(buffer.last),
        Column(place): lambda b: cells.exact(b.offset if b.blob is None else b.blob),
    }
    if any(buffer.reuses for buffer in buffers):
        columns[Column.text("Written over", 12)] = lambda buffer: buffer.reuses or "-"
    return Table.of(buffers, columns, row_kind="tensor")


def _peak(noun: str, memory: Memory) -> Iterator[Block]:
    peak = next((step for step in memory.steps if step.step == memory.peak_step), None)
    if peak is None:
        return
    alive = [buffer for buffer in memory.buffers if buffer.first <= peak.step <= buffer.last]
    shown = heapq.nlargest(_MAX_AT_PEAK, alive, key=lambda buffer: buffer.bytes)
    remark = f"step {peak.step:,}" + (f", {peak.op}" if peak.op else "")
    if len(alive) > len(shown):
        remark += f"; the largest of {len(alive):,}"
    yield from (Heading("Alive at the peak", remark), _table(noun, shown, memory))


def _plan(memory: Memory) -> Iterator[Block]:
    options = [
        f"{memory.alignment:,}-byte aligned",
        "in place" if memory.in_place else None,
        "safe in parallel" if memory.parallel else None,
        f"{len(memory.kept):,} kept" if memory.kept else None,
    ]
    sizes = memory.lower_bound_bytes, memory.arena_bytes, memory.no_reuse_bytes
    columns = [Column.text(""), *map(Column, ("Lower bound", "Plan", "No reuse"))]
    rows = [["Size", *map(cells.size, sizes)], ["Bytes", *map(cells.exact, sizes)]]
    yield Heading("Plan", ", ".join(filter(None, options)), rank=Rank.ANSWER)
    yield Table(columns, rows, row_kind="metric")
    notes = [_optimality(memory)]
    if (blobs := memory.blob_bytes) is not None:
        listed = ", ".join(map(cells.size, sorted(blobs, reverse=True)[:_MAX_AT_PEAK]))
        more = ", and smaller ones" if len(blobs) > _MAX_AT_PEAK else ""
        notes.append(f"The plan uses {len(blobs):,} shared buffers: {listed or 'none'}{more}.")
    if order := memory.reordering:
        proof = "No order is better." if order.optimal else "A better order may exist."
        if order.file_peak_bytes > memory.lower_bound_bytes:
            size = cells.size(order.file_peak_bytes)
            notes.append(f'The file\'s order needs {size}. "mprof fit" writes a new one. {proof}')
        else:
            notes.append(f"The file's order is the best that was found. {proof}")
    yield Notes(notes)


def _optimality(memory: Memory) -> str:
    how = f"The {memory.method} took {cells.number(1000 * (memory.planning_s or 0))} ms."
    gap = memory.arena_bytes - memory.lower_bound_bytes
    if not gap:
        return f"The plan is optimal, since it meets the lower bound. {how}"
    over = f"{gap / max(memory.lower_bound_bytes, 1):.2%} over the lower bound"
    if memory.optimal:
        return f"The plan is proven optimal, though it is {over}. {how}"
    return f"The plan is {over}, and is not proven optimal. {how}"


def _without_runtime(result: Result, memory: Memory) -> Iterator[Block]:
    static = result.static
    assert static
    scratch = "none"
    if memory.scratch_bytes and memory.scratch_method:
        method = _SCRATCH[memory.scratch_method]
        scratch = f"{cells.size(memory.scratch_bytes)}, for {method}, in {memory.scratch_layer}"
    weights, file = map(cells.size, (static.weight_bytes, result.model.file_bytes))
    bound = " (upper bound)" if static.totals == "upper_bound" else ""
    yield Heading("The model alone", "not counting a runtime")
    yield Facts(
        [
            ("Weights", f"{weights}, in a file of {file}"),
            ("Activations", cells.size(memory.arena_bytes) + bound),
            ("State", cells.size(static.state_bytes)),
            ("Scratch", f"{scratch} (estimated)"),
        ]
    )
    if result.model.format == "tflite" and not (
        memory.tflm or memory.exported_bytes or result.error
    ):
        yield Notes(["For the RAM and flash of a runtime on a board, add --device BOARD."])


def _micro(micro: MicroArena, view: View) -> Iterator[Block]:
    rows = []
    if micro.arena_bytes is not None:
        rows.append(("RAM: arena", cells.size_and_bytes(micro.enough_bytes)))
        if not micro.builds:
            rows += [
                ("RAM: head", cells.size_and_bytes(micro.head_bytes)),
                ("RAM: tail", cells.size_and_bytes(micro.tail_bytes)),
            ]
        rows.append(("Flash: code", f"{cells.size(micro.code_bytes)} on a Cortex-M4 (estimated)"))
    rows.append((f"Operators ({len(micro.operators)})", ", ".join(micro.operators) or "none"))
    if micro.missing_operators:
        rows.append(("No kernel for", ", ".join(micro.missing_operators)))
    yield from (Heading("TFLite Micro", rank=Rank.ANSWER), Facts(rows))
    if micro.arena_bytes is not None:
        yield Notes([micro_basis(micro)])
    if micro.builds and view.is_brief:
        yield Notes(["--all shows the arena of each build."])
    elif micro.builds:
        columns: document.Cells[BuildArena] = {
            Column.text("Kernels"): lambda build: _KERNELS.get(build.kernels, build.kernels),
            Column.text("Target"): lambda build: f"{8 * build.pointer_bytes}-bit",
            Column("Arena"): lambda build: cells.exact(build.arena_bytes),
            Column("Head"): lambda build: cells.exact(build.head_bytes),
            Column("Tail"): lambda build: cells.exact(build.tail_bytes),
        }
        yield Heading("TFLite Micro's arena by build", "bytes")
        yield Table.of(micro.builds, columns, row_kind="metric")


def micro_basis(micro: MicroArena) -> str:
    """Say which builds of TFLite Micro an arena is for."""
    if not micro.kernels:
        return "TFLite Micro's arena was measured on a 64-bit host, with reference kernels."
    if len(micro.counted_builds) > 1:
        return "TFLite Micro's arena is the largest of any build. --device gives a board's own."
    kernels = _KERNELS.get(micro.kernels[0], "reference kernels")
    return f"TFLite Micro's arena is computed for a 32-bit microcontroller, with {kernels}."
