"""What the commands that check a model against a board share."""

from dataclasses import replace

from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.record import BoardDeployment, BudgetVerdict
from profiler_cli.core.text import command_line
from profiler_cli.core.units import format_shape
from profiler_cli.devices.mcu.capacity import Capacity, size_verdict


def with_fit_command(
    found: BoardDeployment, loaded: LoadedModel, board: Capacity
) -> BoardDeployment:
    """Add the `fit` command, where RAM or the way that the file is stored is all that blocks."""
    # `fit` takes a TFLite file, and a converted model has none that the user can name.
    if found.fits or found.flash_over_bytes or found.ram_bytes is None or loaded.converted:
        return found
    model, info = loaded.model, loaded.result.model
    words = ["mprof", "fit", info.path, "--device", board.spec.argument, "--runtime", found.runtime]
    if loaded.request.signature:
        words += "--signature", loaded.request.signature
    if model.resized or loaded.request.shapes or loaded.request.dims:
        for tensor in info.inputs:
            words += "--shape", f"{tensor.name}={format_shape(tensor.shape)}"
    output = "smaller.tflite" if model.path.name == "small.tflite" else "small.tflite"
    return replace(found, fit_command=command_line([*words, "-o", output]))


def board_budgets(found: BoardDeployment) -> tuple[BudgetVerdict, ...] | None:
    """Return the verdicts on RAM and flash as a result's budgets, if the runtime runs the model."""
    if found.unsupported or found.ram_bytes is None or found.flash_bytes is None:
        return None
    return (
        size_verdict("ram", found.ram_bytes, found.board_ram_bytes),
        size_verdict("flash", found.flash_bytes, found.board_flash_bytes),
    )
