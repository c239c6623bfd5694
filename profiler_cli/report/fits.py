"""The parts of a report that show how a model was rewritten to need less RAM."""

from collections.abc import Callable, Iterator

from profiler_cli.core.record import Fit, Needs, Result, SplitStage
from profiler_cli.report import cells, costs, verdicts
from profiler_cli.report.document import Block, Column, Heading, Notes, Table, View
from profiler_cli.report.plans import in_full

_OTHER_RUNTIME = " For another runtime, use --runtime mprof or --activations."


def blocks(result: Result, fit: Fit, view: View) -> Iterator[Block]:
    """Yield what was done, what it gave, and the verdict."""
    yield from costs.details(result, view, show_costliest=False)
    outcome = f"written to {result.model.path}" if fit.written else "the best attempt"
    yield Heading(fit.source, outcome)
    yield _figures(fit)
    notes = list(_changes(fit)) or ["No pad could be folded, and no better order was found."]
    if fit.after.tflm and fit.runtime != "mprof":
        notes.append("TFLite Micro is measured on this 64-bit host, with reference kernels.")
    yield Notes(notes)
    if fit.stages:
        columns = [Column(title, False, shortest=12) for title in ("From", "To")]
        columns += [Column("Layers"), Column("Tiles"), Column("By", False)]
        yield from (Heading("Split stages"), Table(columns, list(map(_stage, fit.stages))))
    if fit.alternatives:
        rows = [
            [
                each.change,
                *map(cells.size, (each.arena_bytes, each.file_bytes)),
                "yes" if each.enough else "no",
            ]
            for each in fit.alternatives
        ]
        yield Heading("With another network", "estimated")
        yield Table(
            [Column("Change", False), *map(Column, ("Activations", "File", "Enough"))], rows
        )
    yield from (Heading(_title(result, fit)), Notes(list(_verdict(result, fit))))


def _figures(fit: Fit) -> Table:
    def micro(field: str) -> Callable[[Needs], int | None]:
        return lambda needs: None if fit.runtime == "mprof" else getattr(needs.tflm, field, None)

    figures: list[tuple[str, Callable[[Needs], int | None]]] = [
        ("RAM: TFLite Micro's arena, bytes", micro("arena_bytes")),
        ("RAM: the C's arena, bytes", lambda needs: needs.exported_bytes),
        ("Activations: planned, bytes", lambda needs: needs.arena_bytes),
        ("Activations: TFLite Micro's head", micro("head_bytes")),
        ("Flash: the file, bytes", lambda needs: needs.file_bytes),
        ("Flash: its code, estimated", micro("code_bytes")),
        ("MACs", lambda needs: needs.macs),
        ("Operators", lambda needs: needs.operators),
    ]
    rows = []
    for title, read in figures:
        before, after = read(fit.before), read(fit.after)
        change = f"{after / before - 1:+.1%}" if before and after and before != after else "-"
        if after is not None or title == "MACs":
            rows.append([title, cells.exact(before), cells.exact(after), change])
    return Table([Column("Figure", False), *map(Column, ("Before", "After", "Change"))], rows)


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
    by = stage.by + ", rows handed on" * stage.keeps_overlap
    return [stage.first_layer, stage.last_layer, f"{stage.layers:,}", tiles, by]


def _title(result: Result, fit: Fit) -> str:
    ram = next((verdict for verdict in result.budgets or () if verdict.name == "ram"), None)
    room = fit.board or (ram and f"{cells.size(int(ram.limit))} of RAM")
    broken = {verdict.name for verdict in result.budgets or () if not verdict.passed}
    if broken == {"activations"}:
        return "The planned activations do not fit"
    if broken:
        return f"It does not fit {room}, with {_runtime(fit)}"
    if failed := [check for check in fit.checks if not check.passed]:
        if all(check.against for check in failed):
            return "TFLite Micro computes something else than LiteRT"
        return "The new model computes something else"
    if room:
        return f"It fits {room}, with {_runtime(fit)}"
    return "The planned activations alone fit" if result.budgets else "Checks"


def _runtime(fit: Fit) -> str:
    return "mprof's C" if fit.runtime == "mprof" else "TFLite Micro"


def _verdict(result: Result, fit: Fit) -> Iterator[str]:
    for verdict in result.budgets or ():
        yield f"{'Passed' if verdict.passed else 'FAILED'}: {verdicts.budget_text(verdict)}"
    yield from map(verdicts.check_text, fit.checks)
    if fit.obstacle:
        yield fit.obstacle
    if result.budgets:
        yield _what_counts(fit, any(verdict.name == "ram" for verdict in result.budgets))
    if not fit.written:
        advice = ""
        if verdicts.keeps_budgets(result):
            is_rewrite = any(not (check.passed or check.against) for check in fit.checks)
            advice = " To keep it, raise --tolerance." if is_rewrite else _OTHER_RUNTIME
        yield f"{result.model.path} was not written.{advice}"


def _what_counts(fit: Fit, counts_ram: bool) -> str:
    if fit.board:
        ram = "TFLite Micro's arena with CMSIS-NN's scratch"
        flash = "the file and an estimate of the code"
        if fit.runtime == "mprof":
            ram, flash = "the C's arena in a small firmware", "its weights and estimated code"
        if fit.stack_bytes:
            ram += f", and {cells.size(fit.stack_bytes)} of stack"
        kept = {"RAM": fit.reserved_ram_bytes, "flash": fit.reserved_flash_bytes}
        sizes = " and ".join(f"{cells.size(n)} of {name}" for name, n in kept.items() if n)
        return f"RAM is {ram}. Flash is {flash}. --reserve keeps {sizes or 'nothing'}."
    if counts_ram:
        return (
            f"RAM is the whole arena of {_runtime(fit)}. The stack and the application are extra."
        )
    micro = fit.after.tflm
    if total := fit.after.exported_bytes or (micro and micro.arena_bytes):
        return f"{_runtime(fit)} needs {in_full(total)} in all."
    return (
        "This verdict is of planned activations, and not of RAM. A runtime needs more, and may "
        "not follow the plan."
    )
