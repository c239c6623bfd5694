"""Add to a board's estimate whether the model fits there, and its time, with each runtime."""

from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.commands.estimate.sources import NamedDeviceFile
from profiler_cli.commands.estimate.tflite_micro import micro_time
from profiler_cli.commands.memory import require_set_sizes
from profiler_cli.commands.pipeline.boards import with_fit_command
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import BoardDeployment, DeploymentTime, Result
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.mcu.capacity import Capacity
from profiler_cli.devices.mcu.codegen.program import CProgram
from profiler_cli.devices.mcu.deployments import ModelSizer


def require_deployable(loaded: LoadedModel) -> None:
    """Reject a model for which no board could get a verdict."""
    with about(loaded.file.name):
        if loaded.model.format != "tflite":
            raise InputError(
                '--device boards takes a TFLite model. Run "mprof convert --to tflite --quantize '
                'int8 --calibration DATA" first.'
            )
        require_set_sizes(loaded)


def is_compilable(loaded: LoadedModel, device: NamedDeviceFile) -> bool:
    """Return whether mprof's C is what a device would run, and the model's sizes are known."""
    is_sized = loaded.model.format == "tflite" and not loaded.result.model.guessed_dims
    return is_sized and device.entry.is_board


def is_deployable(loaded: LoadedModel, device: NamedDeviceFile) -> bool:
    """Return whether the needs of a model's runtimes on a device can be worked out."""
    return is_compilable(loaded, device) and device.entry.has_board_memories


def with_deployments(
    result: Result,
    loaded: LoadedModel,
    kernels: Sequence[Kernel],
    device: NamedDeviceFile,
    sizer: ModelSizer,
    program: CProgram | None,
) -> Result:
    """Add both runtimes to a result. Its estimate, if it has one, is that of mprof's C."""
    board, estimate = Capacity.of(device.entry), result.estimate
    with about(loaded.file.name):
        in_c, in_micro = sizer.deployment(board, "mprof"), sizer.deployment(board, "tflm")
    has_own_firmware = bool(board.spec.board.protocol)
    is_of_other_firmware = has_own_firmware and estimate and estimate.basis == "calibration"
    if estimate and not (estimate.partial or is_of_other_firmware or in_c.unsupported):
        time = DeploymentTime("estimated", estimate.expected_ms, estimate.low_ms, estimate.high_ms)
        in_c = replace(in_c, time=time)
        if in_micro.ram_bytes is not None and program:
            in_micro = replace(
                in_micro, time=micro_time(estimate, kernels, program, board.tflm_kernels)
            )
    # A user's firmware may hold either runtime.
    obstacle = None if has_own_firmware and in_micro.fits else _obstacle(in_c)
    found = (with_fit_command(each, loaded, board) for each in (in_c, in_micro))
    warnings = [obstacle] if obstacle and not device.is_candidate else []
    return replace(
        result,
        warnings=(*result.warnings, *warnings),
        estimate=estimate and replace(estimate, lack_of_room=obstacle),
        deployments=tuple(
            replace(each, board=device.name, is_candidate=device.is_candidate) for each in found
        ),
    )


def _obstacle(found: BoardDeployment) -> str | None:
    if found.fits or found.unsupported:
        return found.unsupported
    excesses = {"RAM": found.ram_over_bytes, "flash": found.flash_over_bytes}
    lacks = " and ".join(f"{format_bytes(n)} more {name}" for name, n in excesses.items() if n)
    return f"It would not fit {found.board}: mprof's C needs {lacks}."
