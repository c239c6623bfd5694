"""The parts of a report that show what `fit` did."""

from collections.abc import Callable, Iterator

from profiler_cli.core.record import OtherRuntime, Result
from profiler_cli.core.record.plans import (
    Fit,
    Needs,
    SplitStage,
)
from profiler_cli.report import cells, costs, verdicts
from profiler_cli.report.deployments import RUNTIME_NAMES
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table, View
from profiler_cli.report.memory import micro_basis

_OTHER_RUNTIME = " For another runtime, use --runtime mprof or --activations."
#: The core on which each kind of kernels was counted.
_CORES = {"dsp": "Cortex-M4", "helium": "Cortex-M55", "portable": "RV32"}
_UNLINKED_FLASH = 'an upper estimate, and "mprof profile --emulate" gives the linked size'


def fit_blocks(result: Result, fit: Fit, view: View) -> Iterator[Block]:
    """Yield what was done, what it gave, and the verdict."""
    yield from costs.details(result, view, show_costliest=False)
    outcome = f"written to {result.model.path}" if fit.written else "the best attempt"
    yield Heading(fit.source, outcome)
    yield _before_and_after(fit, any(v.name == "activations" for v in result.budgets or ()))
    notes = list(_changes(fit)) or ["No pad could be folded, and no better order was found."]
    if fit.after.tflm and fit.runtime != "mprof":
        notes.append(micro_basis(fit.after.tflm))
    yield Notes([*_time_cost(fit), *notes])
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
    yield from (Heading(_title(result, fit), rank=Rank.VERDICT), Notes(list(_verdict(result, fit))))


def _before_and_after(fit: Fit, limits_activations: bool) -> Table:
    def micro(field: str) -> Callable[[Needs], int | None]:
        return lambda needs: None if fit.runtime == "mprof" else getattr(needs.tflm, field, None)

    def row(title: str, read: Callable[[Needs], int | None]) -> list[str]:
        before, after = read(fit.before), read(fit.after)
        change = _change(before, after) if before and after and before != after else "-"
        return [title, cells.exact(before), cells.exact(after), change]

    sizes: dict[str, Callable[[Needs], int | None]] = {
        "RAM: TFLite Micro's arena, bytes": micro("enough_bytes"),
        "RAM: arena of mprof's C, bytes": lambda needs: needs.exported_bytes,
        "Activations: planned, bytes": lambda needs: needs.arena_bytes,
        "Activations: TFLite Micro's head": micro("head_bytes"),
        "The file, bytes" if fit.runtime == "mprof" else "Flash: the file, bytes": lambda needs: (
            needs.file_bytes
        ),
        "Flash: TFLite Micro's code (estimated)": micro("code_bytes"),
    }
    if fit.runtime == "mprof" and not limits_activations:  # the C follows a plan of its own
        del sizes["Activations: planned, bytes"]
    rows = [row(title, read) for title, read in sizes.items() if read(fit.after) is not None]
    rows += row("MACs", lambda needs: needs.macs), row("Operators", lambda needs: needs.operators)
    columns = [Column.text("Metric"), *map(Column, ("Before", "After", "Change"))]
    return Table(columns, rows, row_kind="metric")


def _change(before: int, after: int) -> str:
    return f"{round(after / before - 1, 3) or 0:+.1%}"


def _time_cost(fit: Fit) -> Iterator[str]:
    before, after = fit.before.instructions or {}, fit.after.instructions or {}
    changes = [
        f"{_change(before[kind], after[kind])} on {'an' if kind == 'portable' else 'a'} {core}"
        for kind, core in _CORES.items()
        if before.get(kind) and kind in after
    ]
    if changes and fit.stages:
        other = " TFLite Micro's time is not estimated." if fit.runtime == "tflm" else ""
        cost = f"{', '.join(changes)} (estimated instructions)"
        yield f"Splitting costs time in mprof's C: {cost}.{other}"


def _changes(fit: Fit) -> Iterator[str]:
    if fit.folded_pads:
        yield f"Folded {cells.counted(fit.folded_pads, 'pad')} into the next operator."
    if fit.reordered:
        yield "Reordered the operators."
    if fit.stages:
        yield f"Split {cells.counted(len(fit.stages), 'stage')} into tiles."
    if fit.offline_plan:
        yield "Embedded the plan, for TFLite Micro."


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


def _other_runtime(fit: Fit, other: OtherRuntime, fits: bool) -> Iterator[str]:
    name, size = _runtime(other), cells.size(other.ram_bytes)
    needs = f"{name} needs {size} of RAM" if other.ram_bytes else f"{name} cannot run it"
    if fits and not other.fits:
        yield f"Only {_runtime(fit)} fits with this file: {needs}."
    elif not fits and other.fits:
        yield f"Only {name} fits, in {size} of RAM. Use --runtime {other.runtime}."
    elif not fits:
        yield f"Neither runtime fits: {needs}."


def _runtime(fit: Fit | OtherRuntime) -> str:
    return RUNTIME_NAMES["mprof" if fit.runtime == "mprof" else "tflm"]


def _verdict(result: Result, fit: Fit) -> Iterator[str]:
    for verdict in result.budgets or ():
        text = verdicts.budget_line(verdict)
        if verdict.name in ("ram", "flash"):
            text = f"{text.removesuffix('.')}, with {_runtime(fit)}."
        yield text
    yield from map(verdicts.check_text, fit.checks)
    if fit.obstacle:
        yield fit.obstacle
    if fit.other_runtime:
        yield from _other_runtime(fit, fit.other_runtime, verdicts.passes_budgets(result))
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
                "that firmware as it links" if fit.is_linked else _UNLINKED_FLASH,
            )
        if fit.stack_bytes:
            ram += f", and {cells.size(fit.stack_bytes)} of stack"
        kept = {"RAM": fit.reserved_ram_bytes, "flash": fit.reserved_flash_bytes}
        sizes = " and ".join(f"{cells.size(n)} of {name}" for name, n in kept.items() if n)
        reserved = (
            f"--reserve keeps {sizes}."
            if sizes
            else "To keep room for your application, add --reserve."
        )
        return f"RAM is {ram}. Flash is {flash}. {reserved}"
    if counts_ram and fit.stack_bytes:
        stack = cells.size(fit.stack_bytes)
        return f"RAM is the arena of mprof's C in a small firmware, and {stack} of stack."
    if counts_ram:
        return f"RAM is the whole arena of {_runtime(fit)}, without the stack and the application."
    micro = fit.after.tflm
    if total := fit.after.exported_bytes or (micro and micro.enough_bytes):
        return f"{_runtime(fit)} needs {cells.size_and_bytes(total)} in all."
    return (
        "This verdict covers planned activations, not all RAM. A runtime needs more, and may "
        "not follow the plan."
    )
