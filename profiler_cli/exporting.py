"""Write a model as the C that mprof's firmware runs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.checks import choice
from profiler_cli.codegen.program import KERNELS, generate
from profiler_cli.devices.files import find_board_file
from profiler_cli.devices.mcu.capacity import Capacity, firmware_demand
from profiler_cli.devices.mcu.spec import Spec
from profiler_cli.errors import InputError
from profiler_cli.folders import RUNNERS
from profiler_cli.planning import require_set_sizes
from profiler_cli.record import Export, Result
from profiler_cli.report.files import check_writable, write_atomically
from profiler_cli.subjects import Subject, about
from profiler_cli.text_file import as_text

_PREFIX = re.compile(r"(?!mprof)[a-z]\w{0,39}", re.ASCII | re.IGNORECASE)
_RUNNER_HEADER = RUNNERS / "firmware" / "mprof_runner.h"


class Order(NamedTuple):
    """What to write, and where."""

    folder: Path
    kernels: str
    prefix: str
    with_runner: bool
    #: The board that the C must fit.
    board: Capacity | None = None


def order_of(
    folder: Path, device: str | None, kernels: str | None, prefix: str, with_runner: bool
) -> Order:
    """Check the options, or raise InputError."""
    if device is not None and kernels is not None:
        raise InputError("--device picks the kernels, and so does --kernels. Choose one.")
    if not _PREFIX.fullmatch(prefix):
        raise InputError(f'--name "{prefix}" cannot start C names. Use one such as wake_word.')
    if folder.exists() and not folder.is_dir():
        raise InputError(f"-o {folder} is a file. Name a folder.")
    if device is not None:
        entry = find_board_file(device)
        return Order(folder, Spec.of(entry).kernels, prefix, with_runner, Capacity.of(entry))
    return Order(folder, choice("--kernels", kernels or "portable", KERNELS), prefix, with_runner)


def export_subject(subject: Subject, order: Order) -> Result:
    """Write the files, unless they do not fit the board. Others in the folder are left alone."""
    with about(subject.file.name):
        require_set_sizes(subject)
        program = generate(subject.model, order.kernels, order.prefix)
    sizes = program.arena_bytes, program.weight_bytes, program.code_bytes
    export = Export(as_text(str(order.folder)), order.kernels, (), *sizes)
    result = subject.result
    if board := order.board:
        verdicts = board.verdicts(firmware_demand(program))
        result, export = replace(result, budgets=verdicts), replace(export, board=board.name)
        if not all(verdict.passed for verdict in verdicts):
            return replace(result, export=export)
    files = dict(program.files)
    if order.with_runner:
        files[_RUNNER_HEADER.name] = _RUNNER_HEADER.read_text("utf-8")
    order.folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        check_writable(order.folder / name, subject.file.source.files)
    for name, text in files.items():
        write_atomically(order.folder / name, text)
    return replace(result, export=replace(export, files=tuple(files)))
