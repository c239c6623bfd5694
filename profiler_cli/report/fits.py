"""The parts of a report that show how a model was rewritten to need less RAM."""

from collections.abc import Callable, Iterator

from profiler_cli.record import Fit, Needs, Result, SplitStage
from profiler_cli.report import cells, costs, verdicts
from profiler_cli.report.document import Block, Column, Heading, Notes, Table, View
from profiler_cli.report.plans import in_full


def blocks(result: Result, fit: Fit, view: View) -> Iterator[Block]:
    """Yield what was done, what it gave, and the verdict."""
    yield from costs.details(result, view, show_costliest=False)
    outcome = f"written to {result.model.path}" if fit.written else "the best attempt"
    yield Heading(fit.source, outcome)
    yield _figures(fit)
    notes = list(_changes(fit)) or ["No pad could be folded, and no better order was found."]
    if fit.after.tflm:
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
        return lambda needs: getattr(needs.tflm, field, None)

    figures: list[tuple[str, Callable[[Needs], int | None]]] = [
        ("RAM: activations, bytes", lambda needs: needs.arena_bytes),
        ("RAM: TFLite Micro's head", micro("head_bytes")),
        ("RAM: TFLite Micro's total", micro("arena_bytes")),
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
        yield "Embedded the plan, which TFLite Micro follows."


def _stage(stage: SplitStage) -> list[str]:
    tiles = "x".join(str(count) for count in stage.tiles if count > 1)
    by = stage.by + ", rows handed on" * stage.keeps_overlap
    return [stage.first_layer, stage.last_layer, f"{stage.layers:,}", tiles, by]


def _title(result: Result, fit: Fit) -> str:
    if not verdicts.keeps_budgets(result):
        return f"It does not fit {fit.board}" if fit.board else "The activations do not fit"
    if not fit.written:
        return "The new model computes something else"
    if fit.board:
        return f"It fits {fit.board}, with TFLite Micro"
    return "The activations alone fit" if result.budgets else "Checks"


def _verdict(result: Result, fit: Fit) -> Iterator[str]:
    for verdict in result.budgets or ():
        yield f"{'Passed' if verdict.passed else 'FAILED'}: {verdicts.budget_text(verdict)}"
    yield from map(verdicts.check_text, fit.checks)
    if fit.obstacle:
        yield fit.obstacle
    if fit.board:
        ram, flash = map(cells.size, (fit.reserved_ram_bytes, fit.reserved_flash_bytes))
        yield (
            "RAM is TFLite Micro's total and CMSIS-NN's scratch, and flash the file and the code. "
            f"--reserve keeps {ram} and {flash} for the stack, drivers and application."
        )
    elif fit.after.tflm and result.budgets:
        yield f"TFLite Micro needs {in_full(fit.after.tflm.arena_bytes)} in all."
    elif result.budgets:
        yield "A runtime needs RAM of its own too, and must keep to the file's order and this plan."
    if not fit.written:
        is_checked = bool(fit.checks) and verdicts.keeps_budgets(result)
        yield (
            f"{result.model.path} was not written." + " To keep it, raise --tolerance." * is_checked
        )
