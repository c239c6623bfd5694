"""The parts of a report that show a memory plan, and what `fit` did to lower it."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from profiler_cli.core.record import Result
from profiler_cli.core.record.plans import (
    BuildArena,
    Fit,
    Memory,
    MicroArena,
    Needs,
    PlacedBuffer,
    SplitStage,
)
from profiler_cli.report import cells, costs, deployments, document, verdicts
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View

_MAX_TENSORS = 100
_MAX_AT_PEAK = 10
_SCRATCH = {"cmsis_nn": "CMSIS-NN on a Cortex-M4", "im2col": "a whole im2col matrix"}
_KERNELS = {
    "cmsis": "CMSIS-NN without DSP",
    "dsp": "CMSIS-NN with DSP",
    "helium": "CMSIS-NN with Helium",
}
_OTHER_RUNTIME = " For another runtime, use --runtime mprof or --activations."


def plan_blocks(result: Result, memory: Memory, view: View) -> Iterator[Block]:
    """Yield the buffers and the peak, and then the sizes that result."""
    yield from costs.card(result, with_totals=False)
    yield from costs.details(result, view._replace(layers=False), show_costliest=False)
    noun = "Tensor" if result.static else "Buffer"
    if len(memory.buffers) > _MAX_TENSORS and not view.layers:
        largest = heapq.nlargest(_MAX_AT_PEAK * 2, memory.buffers, key=lambda b: b.bytes)
        remark = f"the largest of {len(memory.buffers):,}; --layers shows all"
        yield from (Heading(f"{noun}s", remark), _table(noun, largest, memory))
    elif memory.buffers:
        yield from (Heading(f"{noun}s"), _table(noun, memory.buffers, memory))
    yield from _peak(noun, memory)
    yield from _plan(memory)
    if result.static:
        yield from _without_runtime(result, memory)
    if memory.tflm:
        yield from _micro(memory.tflm)
    if memory.exported_bytes:
        remark = "" if result.deployments else "the largest of any kind of kernels"
        yield Heading("mprof's C", remark)
        yield Facts([("RAM: arena", cells.size_and_bytes(memory.exported_bytes))])
    for found in result.deployments or ():
        yield from deployments.on_board(found)
    if result.error:
        yield Notes([f"FAILED: {result.error}"])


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
    yield Heading("Memory by step", "in the listed order" if memory.parallel else "")
    yield document.Chart(
        [step.step for step in memory.steps], [step.live_bytes for step in memory.steps]
    )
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
    yield Heading("Plan", ", ".join(filter(None, options)))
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


def _micro(micro: MicroArena) -> Iterator[Block]:
    rows = []
    if micro.arena_bytes is not None:
        rows.append(("RAM: arena", cells.size_and_bytes(micro.enough_bytes)))
        if not micro.builds:
            rows += [
                ("RAM: head", cells.size_and_bytes(micro.head_bytes)),
                ("RAM: tail", cells.size_and_bytes(micro.tail_bytes)),
            ]
        rows.append(("Flash: code", f"{cells.size(micro.code_bytes)} on a Cortex-M4 (estimated)"))
    rows.append((f"Register {len(micro.operators)}", ", ".join(micro.operators) or "none"))
    if micro.missing_operators:
        rows.append(("No kernel for", ", ".join(micro.missing_operators)))
    yield from (Heading("TFLite Micro"), Facts(rows))
    if micro.builds:
        columns: document.Cells[BuildArena] = {
            Column.text("Kernels"): lambda build: _KERNELS.get(build.kernels, build.kernels),
            Column.text("Target"): lambda build: f"{8 * build.pointer_bytes}-bit",
            Column("Arena"): lambda build: cells.exact(build.arena_bytes),
            Column("Head"): lambda build: cells.exact(build.head_bytes),
            Column("Tail"): lambda build: cells.exact(build.tail_bytes),
        }
        yield Heading("TFLite Micro's arena by build", "bytes")
        yield Table.of(micro.builds, columns, row_kind="metric")
    if micro.arena_bytes is not None:
        yield Notes([_micro_basis(micro)])


def _micro_basis(micro: MicroArena) -> str:
    if not micro.kernels:
        return "TFLite Micro's arena was measured on a 64-bit host, with reference kernels."
    if len(micro.kernels) > 1 or any(build.pointer_bytes > 4 for build in micro.counted_builds):
        return "TFLite Micro's arena is the largest of any build. --device gives a board's own."
    kernels = _KERNELS.get(micro.kernels[0], "reference kernels")
    return f"TFLite Micro's arena is computed for a 32-bit microcontroller, with {kernels}."


def fit_blocks(result: Result, fit: Fit, view: View) -> Iterator[Block]:
    """Yield what was done, what it gave, and the verdict."""
    yield from costs.details(result, view, show_costliest=False)
    outcome = f"written to {result.model.path}" if fit.written else "the best attempt"
    yield Heading(fit.source, outcome)
    yield _before_and_after(fit)
    notes = list(_changes(fit)) or ["No pad could be folded, and no better order was found."]
    if fit.after.tflm and fit.runtime != "mprof":
        notes.append(_micro_basis(fit.after.tflm))
    yield Notes(notes)
    if fit.stages:
        columns = [Column.text(title, 12) for title in ("From", "To")]
        columns += [Column("Layers"), Column("Tiles"), Column.text("By")]
        yield from (Heading("Split stages"), Table(columns, list(map(_stage, fit.stages))))
    if fit.alternatives:
        columns = [Column.text("Change"), *map(Column, ("Activations", "File", "Enough"))]
        rows = [
            [a.change, *map(cells.size, (a.arena_bytes, a.file_bytes)), "yes" if a.enough else "no"]
            for a in fit.alternatives
        ]
        yield from (Heading("With another network", "estimated"), Table(columns, rows))
    yield from (Heading(_title(result, fit)), Notes(list(_verdict(result, fit))))


def _before_and_after(fit: Fit) -> Table:
    def micro(field: str) -> Callable[[Needs], int | None]:
        return lambda needs: None if fit.runtime == "mprof" else getattr(needs.tflm, field, None)

    def row(title: str, read: Callable[[Needs], int | None]) -> list[str]:
        before, after = read(fit.before), read(fit.after)
        change = f"{after / before - 1:+.1%}" if before and after and before != after else "-"
        return [title, cells.exact(before), cells.exact(after), change]

    sizes: dict[str, Callable[[Needs], int | None]] = {
        "RAM: TFLite Micro's arena, bytes": micro("enough_bytes"),
        "RAM: arena of mprof's C, bytes": lambda needs: needs.exported_bytes,
        "Activations: planned, bytes": lambda needs: needs.arena_bytes,
        "Activations: TFLite Micro's head": micro("head_bytes"),
        "Flash: the file, bytes": lambda needs: needs.file_bytes,
        "Flash: TFLite Micro's code (estimated)": micro("code_bytes"),
    }
    rows = [row(title, read) for title, read in sizes.items() if read(fit.after) is not None]
    rows += row("MACs", lambda needs: needs.macs), row("Operators", lambda needs: needs.operators)
    columns = [Column.text("Metric"), *map(Column, ("Before", "After", "Change"))]
    return Table(columns, rows, row_kind="metric")


def _changes(fit: Fit) -> Iterator[str]:
    if fit.folded_pads:
        yield f"Folded {cells.counted(fit.folded_pads, 'pad')} into the next operator."
    if fit.reordered:
        yield "Reordered the operators."
    if fit.stages:
        yield f"Split {cells.counted(len(fit.stages), 'stage')} into tiles."
    if fit.offline_plan:
        yield f"Embedded the plan, for {_runtime(fit)}."


def _stage(stage: SplitStage) -> list[str]:
    tiles = "x".join(str(count) for count in stage.tiles if count > 1)
    by = stage.by + (", overlap reused" if stage.keeps_overlap else "")
    return [stage.first_layer, stage.last_layer, f"{stage.layers:,}", tiles, by]


def _title(result: Result, fit: Fit) -> str:
    ram = next((verdict for verdict in result.budgets or () if verdict.name == "ram"), None)
    room = fit.board or (ram and f"{cells.size(int(ram.limit))} of RAM")
    exceeded = {verdict.name for verdict in result.budgets or () if not verdict.passed}
    if exceeded == {"activations"}:
        return "The planned activations do not fit"
    if exceeded:
        return f"The model does not fit {room}, with {_runtime(fit)}"
    if failed := [check for check in fit.checks if not check.passed]:
        if all(check.against for check in failed):
            return "TFLite Micro's outputs differ from LiteRT's"
        return "The new model's outputs differ from the source's"
    if room:
        return f"The model fits {room}, with {_runtime(fit)}"
    return "The planned activations alone fit" if result.budgets else "Checks"


def _runtime(fit: Fit) -> str:
    return "mprof's C" if fit.runtime == "mprof" else "TFLite Micro"


def _verdict(result: Result, fit: Fit) -> Iterator[str]:
    for verdict in result.budgets or ():
        text = verdicts.budget_text(verdict)
        if verdict.name in ("ram", "flash"):
            text = f"{text.removesuffix('.')}, with {_runtime(fit)}."
        yield f"{verdicts.outcome(verdict.passed)}: {text}"
    yield from map(verdicts.check_text, fit.checks)
    if fit.obstacle:
        yield fit.obstacle
    if result.budgets:
        yield _what_counts(fit, any(verdict.name == "ram" for verdict in result.budgets))
    if not fit.written:
        advice = ""
        if verdicts.passes_budgets(result):
            is_rewrite = any(not (check.passed or check.against) for check in fit.checks)
            advice = " To keep it, raise --tolerance." if is_rewrite else _OTHER_RUNTIME
        yield f"{result.model.path} was not written.{advice}"


def _what_counts(fit: Fit, counts_ram: bool) -> str:
    if fit.board:
        ram = "TFLite Micro's arena"
        flash = "the file and an estimate of TFLite Micro's code"
        if fit.runtime == "mprof":
            ram, flash = (
                "the arena of mprof's C in a small firmware",
                "its weights and estimated code",
            )
        if fit.stack_bytes:
            ram += f", and {cells.size(fit.stack_bytes)} of stack"
        kept = {"RAM": fit.reserved_ram_bytes, "flash": fit.reserved_flash_bytes}
        sizes = " and ".join(f"{cells.size(n)} of {name}" for name, n in kept.items() if n)
        return f"RAM is {ram}. Flash is {flash}. --reserve keeps {sizes or 'nothing'}."
    if counts_ram:
        return f"RAM is the whole arena of {_runtime(fit)}, without the stack and the application."
    micro = fit.after.tflm
    if total := fit.after.exported_bytes or (micro and micro.enough_bytes):
        return f"{_runtime(fit)} needs {cells.size_and_bytes(total)} in all."
    return (
        "This verdict covers planned activations, not all RAM. A runtime needs more, and may "
        "not follow the plan."
    )
