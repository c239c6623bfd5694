"""The table of boards and runtimes, and the answer that it gives."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from profiler_cli.core.record import BoardDeployment, DeploymentTime, Result
from profiler_cli.report import cells, labels
from profiler_cli.report.document import (
    Block,
    Cells,
    Column,
    Facts,
    Heading,
    Notes,
    Rank,
    ShellCommand,
    Table,
)

RUNTIME_NAMES = {"tflm": "TFLite Micro", "mprof": "mprof's C"}
_KIB = 1024
_MAX_RIVALS_NAMED = 2
_ABOUT_AS_MUCH = 1.25
_EMULATED = (
    "Each time is the cycle model's, and the range is its expected error. For a board's cycles and "
    "layers, name that board."
)


def is_candidate(result: Result) -> bool:
    """Return whether a result is that of one of the boards of `--device boards`."""
    return any(each.is_candidate for each in result.deployments or ())


def by_model(results: Iterable[Result]) -> list[list[Result]]:
    """Group the estimates for boards by their model and its shapes."""
    estimated = (result for result in results if result.deployments and result.target)
    return list(labels.grouped(estimated, labels.model_identity).values())


def fastest_first(results: Iterable[Result]) -> list[BoardDeployment]:
    """Return each board with each runtime. Those with no time come last."""
    found = dict.fromkeys(each for result in results for each in result.deployments or ())
    return sorted(found, key=lambda d: (d.time.expected_ms if d.time else math.inf, not d.fits))


def suitable(results: Iterable[Result]) -> list[BoardDeployment]:
    """Return the candidates that fit and pass the budgets, fastest first."""
    passing = [r for r in results if all(verdict.passed for verdict in r.budgets or ())]
    # A budget on time is checked for mprof's C alone.
    is_timed = any(v.unit in ("ms", "per_s") for r in passing for v in r.budgets or ())
    return [
        each
        for each in fastest_first(passing)
        if each.is_candidate and each.fits and not (is_timed and each.runtime != "mprof")
    ]


def lack_room(rows: Sequence[BoardDeployment]) -> bool:
    """Return whether no board and runtime fits, and one is known to have too little memory."""
    return any(each.is_over for each in rows) and not any(each.fits for each in rows)


def unplaced(results: Iterable[Result]) -> list[list[Result]]:
    """Return the results of each model that suits none of `--device boards`."""
    return [same for same in by_model(filter(is_candidate, results)) if not suitable(same)]


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one table for each model, after its answer if boards were searched."""
    for same in by_model(results):
        rows = fastest_first(same)
        if any(map(is_candidate, same)):
            yield from answer(same, names)
        elif lack_room(rows):
            verb = "is not known to" if any(each.fits is None for each in rows) else "does not"
            boards = " or ".join(dict.fromkeys(each.board for each in rows))
            model = labels.sized_name(same[0], names)
            yield Heading(f"{model} {verb} fit {boards}", rank=Rank.VERDICT)
            yield Notes(["The table of boards shows what is in the way."])
        title = f"Boards for {labels.sized_name(same[0], names)}"
        yield Heading(title, f"sizes in KiB; times in ms, {_source(same)}", rank=Rank.ANSWER)
        yield Table.of(rows, _COLUMNS, keys=2)
        yield Notes([*_notes(rows), *([_EMULATED] if _source(same) == "emulated" else [])])
        yield from fit_advice(rows)


def _source(results: Sequence[Result]) -> str:
    return "emulated" if any(result.method for result in results) else "estimated"


def answer(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield how many boards a model fits, and which is the fastest if the ranges tell."""
    yield Heading(answer_title(results, names), rank=Rank.VERDICT)
    if found := suitable(results):
        smallest = min(found, key=lambda each: each.ram_bytes or 0)
        ram = f"{cells.size(smallest.ram_bytes)}, with {RUNTIME_NAMES[smallest.runtime]}"
        yield Notes([*_fastest(found), f"The least RAM is {ram}."])
    else:
        yield Notes(["The table shows what is in the way on each board."])


def answer_title(results: Sequence[Result], names: Mapping[str, str]) -> str:
    """Say how many of the candidates suit a model."""
    boards = {each.board for each in fastest_first(results) if each.is_candidate}
    count = len({each.board for each in suitable(results)})
    within = ", within the budgets" if any(result.budgets for result in results) else ""
    model = labels.sized_name(results[0], names)
    if not count and any(each.fits is None for each in fastest_first(results)):
        return f"{model} is not known to fit any of {cells.counted(len(boards), 'board')}{within}"
    return f"{model} fits {count or 'none'} of {cells.counted(len(boards), 'board')}{within}"


def _fastest(found: Sequence[BoardDeployment]) -> Iterator[str]:
    best, *others = found
    if (time := best.time) is None:
        return
    # A board with no time at all might be faster too.
    timed = {each.board for each in found if each.time}
    rivals = [
        each
        for each in others
        if (each.time.low_ms <= time.high_ms if each.time else each.board not in timed)
    ]
    boards = list(dict.fromkeys(each.board for each in rivals if each.board != best.board))
    span = f"{_rough(time.expected_ms)} ms ({time.source}, {_range(time)})"
    text = f"{best.board} with {RUNTIME_NAMES[best.runtime]}, {span}."
    is_proven = others and not rivals and all(each.time for each in others)
    yield f"{'Fastest' if is_proven else 'Lowest time'}: {text}"
    if boards:
        named = " or ".join(boards)
        if len(boards) > _MAX_RIVALS_NAMED:
            named = f"{len(boards)} other boards"
        yield f"The ranges cannot tell it from {named}."


def _kib(size_bytes: int | None) -> str:
    if size_bytes is None:
        return cells.UNKNOWN
    kib = size_bytes / _KIB
    return f"{kib:.1f}" if kib < 100 else f"{kib:.0f}"


def _rough(time_ms: float) -> str:
    """Write two digits, since no estimate is good for more."""
    rounded = float(f"{time_ms:.2g}")
    return f"{rounded:.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def _range(time: DeploymentTime | None) -> str:
    return f"{_rough(time.low_ms)}-{_rough(time.high_ms)}" if time else cells.UNKNOWN


def _verdict(found: BoardDeployment) -> str:
    excesses = {"RAM": found.ram_over_bytes, "flash": found.flash_over_bytes}
    if over := [f"{name} +{max(round(n / _KIB), 1)}" for name, n in excesses.items() if n]:
        return " ".join(over)
    if found.fits is None:
        return "unknown"
    if found.unsupported:
        return "unsupported" if found.ram_bytes is None else "needs a rewrite"
    return "fits"


_COLUMNS: Cells[BoardDeployment] = {
    Column.text("Board", 13): lambda d: d.board,
    Column.text("Runtime"): lambda d: d.runtime,
    Column("RAM"): lambda d: _kib(d.ram_bytes),
    Column("Flash"): lambda d: _kib(d.flash_bytes),
    Column("Time"): lambda d: _rough(d.time.expected_ms) if d.time else cells.UNKNOWN,
    Column("Range"): lambda d: _range(d.time),
    Column.text("Verdict"): _verdict,
}


def _notes(rows: Sequence[BoardDeployment]) -> Iterator[str]:
    micro_is = ", and tflm is TFLite Micro" if any(d.runtime == "tflm" for d in rows) else ""
    yield (
        f'mprof is the C that "mprof export" writes{micro_is}. RAM includes '
        f"{cells.size(rows[0].stack_bytes)} of stack."
    )
    if any(each.is_over for each in rows):
        yield 'A verdict such as "RAM +8" means that the board has 8 KiB too little.'
    yield from dict.fromkeys(each.unsupported for each in rows if each.unsupported)
    sized = [each for each in rows if each.flash_bytes is not None]
    if linked := [each for each in sized if each.is_linked]:
        unlinked = [each for each in sized if each.runtime == "mprof" and each not in linked]
        word, named = ("except", unlinked) if len(unlinked) < len(linked) else ("but only", linked)
        where = f", {word} on {', '.join(each.board for each in named)}" if unlinked else ""
        rest = " Other flash has an estimate of the code." if len(linked) < len(sized) else ""
        yield f"mprof's flash is a linked image's{where}.{rest}"
    elif sized:
        yield "Flash includes an estimate of the code."
    micro = [each for each in sized if each.runtime == "tflm"]
    if any(each.time for each in micro):
        yield "tflm's time is scaled from mprof's, by CMSIS-NN's cycles on a Cortex-M4."
    if not all(each.time for each in sized if each.fits or micro):
        yield "A time of ? means that mprof has no basis for one."


def fit_advice(rows: Sequence[BoardDeployment]) -> Iterator[Block]:
    """Yield a `fit` command: the first of `rows` among those with about the least RAM to save."""
    fitting = {each.board for each in rows if each.fits}
    options = [each for each in rows if each.fit_command]
    # A board that the model already fits with the other runtime needs the advice least.
    options = [each for each in options if each.board not in fitting] or options
    least_bytes = min((each.ram_over_bytes or 0 for each in options), default=0)
    for each in options:
        if each.fit_command and (each.ram_over_bytes or 0) <= _ABOUT_AS_MUCH * least_bytes:
            cause = "Where only RAM is short" if each.ram_over_bytes else "For TFLite Micro"
            yield Notes([f"{cause}, a rewritten model may fit. Try:"])
            yield ShellCommand(each.fit_command)
            return


def on_board(found: BoardDeployment) -> Iterator[Block]:
    """Yield the exact RAM and flash of one runtime on one board."""
    if found.ram_bytes is None:
        return
    held = "the arena, a small firmware" if found.runtime == "mprof" else "the arena"
    flash = "a linked firmware" if found.is_linked else "estimated"
    ram = f"{held} and {cells.size(found.stack_bytes)} of stack"
    sizes = (
        ("RAM", found.ram_bytes, found.board_ram_bytes, ram),
        ("Flash", found.flash_bytes, found.board_flash_bytes, flash),
    )
    yield Heading(f"On {found.board}, with {RUNTIME_NAMES[found.runtime]}", rank=Rank.ANSWER)
    yield Facts(
        [
            (memory, f"{cells.size_and_bytes(needed)} of {cells.size(room)}: {what}")
            for memory, needed, room, what in sizes
        ]
    )
    yield from fit_advice([found])
