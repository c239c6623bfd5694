"""`export`: write a model as the C that mprof's firmware runs."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.commands.memory import require_set_sizes
from profiler_cli.commands.pipeline.boards import with_fit_command
from profiler_cli.commands.pipeline.load import load_graph_model
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.request import parse_shapes
from profiler_cli.core.atomic_write import check_writable, write_together
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.options.commands import ExportArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import RUNNERS, PathLike, expand_home
from profiler_cli.core.progress import Notify, Progress, Reporter
from profiler_cli.core.record import Export, Record, Result
from profiler_cli.core.text import as_text
from profiler_cli.core.validation import choice, device_names, model_names, switch
from profiler_cli.devices.mcu.capacity import Capacity
from profiler_cli.devices.mcu.codegen.program import KERNELS, generate
from profiler_cli.devices.mcu.deployments import deployment_of
from profiler_cli.devices.mcu.firmware import linked_demand
from profiler_cli.devices.mcu.spec import BoardSpec

_PREFIX = re.compile(r"(?!mprof)[a-z]\w{0,39}", re.ASCII | re.IGNORECASE)
_RUNNER_HEADER = RUNNERS / "firmware" / "mprof_runner.h"


class ExportOptions(NamedTuple):
    """What to write, and where."""

    folder: Path
    kernels: str
    prefix: str
    with_runner: bool
    #: The board that the C must fit.
    board: Capacity | None = None


def _parse_export(folder: Path, options: ExportArgs) -> ExportOptions:
    device, kernels = options.get("device"), options.get("kernels")
    prefix, with_runner = options.get("name", "model"), options.get("runner_header", False)
    if device is not None and kernels is not None:
        raise InputError("--device picks the kernels, and so does --kernels. Choose one.")
    if not _PREFIX.fullmatch(prefix):
        raise InputError(f'--name "{prefix}" cannot start C names. Use one such as wake_word.')
    if folder.exists() and not folder.is_dir():
        raise InputError(f"-o {folder} is a file. Name a folder.")
    if device is None:
        kernels = choice("--kernels", kernels or "portable", KERNELS)
        return ExportOptions(folder, kernels, prefix, with_runner)
    entry = find_board_file(device_names([device])[0])
    kernels = BoardSpec.of(entry).kernels
    return ExportOptions(folder, kernels, prefix, with_runner, Capacity.of(entry))


def export_model(loaded: LoadedModel, options: ExportOptions, notify: Notify) -> Result:
    """Write the files, unless they do not fit the board. Others in the folder are left alone."""
    with about(loaded.file.name):
        require_set_sizes(loaded)
        program = generate(loaded.model, options.kernels, options.prefix)
    sizes = program.arena_bytes, program.weight_bytes, program.code_bytes
    export = Export(as_text(str(options.folder)), options.kernels, (), *sizes)
    export = replace(export, state_bytes=program.state_bytes)
    result = loaded.result
    if board := options.board:
        plain = program if options.prefix == "model" else generate(loaded.model, options.kernels)
        demand = linked_demand(plain, board, notify)
        found = with_fit_command(deployment_of(board, "mprof", demand), loaded, board)
        result = replace(result, budgets=board.verdicts(demand), deployments=(found,))
        export = replace(export, board=board.name, is_linked=demand.is_linked)
        if not found.fits:
            return replace(result, export=export)
    files = dict(program.files)
    if options.with_runner:
        files[_RUNNER_HEADER.name] = _RUNNER_HEADER.read_text("utf-8")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        check_writable(options.folder / name, loaded.file.source.files)
    write_together({options.folder / name: text for name, text in files.items()})
    return replace(result, export=replace(export, files=tuple(files)))


def export(
    model: PathLike,
    folder: PathLike,
    *,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[ExportArgs],
) -> Record:
    """Compile a TFLite model to the C that mprof times on a microcontroller.

    Args:
        model: The file, or `example:kws`.
        folder: Where the C goes. It is made if need be.
        force: Replace C files that mprof did not write.

    Returns:
        A record with one result, which has `export`. If the C does not fit `device`, nothing is
        written and one of the result's `budgets` fails.

    Raises:
        InputError: The model has an operator or a type that cannot be compiled, or a dimension
            with no size.
    """
    options = checked(options, ExportArgs)
    with guard_files(switch("force", force)):
        export_options = _parse_export(expand_home(folder), options)
        shapes, (source,) = parse_shapes(options).shape_request, model_names([model])
        notify = Reporter(on_progress).notify
        with load_graph_model(source, shapes, notify) as loaded:
            return Record(results=(export_model(loaded, export_options, notify),))
