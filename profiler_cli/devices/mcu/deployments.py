"""What a model needs on a board with each runtime, as every command reports it."""

from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.analysis.tflm.needs import MicroNeeds, micro_needs
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import BoardDeployment, BoardRuntime
from profiler_cli.devices.mcu.capacity import Capacity, MemoryDemand, micro_demand
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import CProgram, generate
from profiler_cli.devices.mcu.firmware import linked_demand
from profiler_cli.graph.ir.model import Model


def deployment_of(board: Capacity, runtime: BoardRuntime, demand: MemoryDemand) -> BoardDeployment:
    """Check a runtime's demand against a board."""
    ram, flash = board.verdicts(demand)
    ram_bytes, flash_bytes = int(ram.value or 0), int(flash.value or 0)
    return replace(
        _unsized(board, runtime),
        fits=ram.passed and flash.passed,
        ram_bytes=ram_bytes,
        flash_bytes=flash_bytes,
        ram_over_bytes=None if ram.passed else ram_bytes - int(ram.limit),
        flash_over_bytes=None if flash.passed else flash_bytes - int(flash.limit),
        is_linked=demand.is_linked,
    )


def _unsized(board: Capacity, runtime: BoardRuntime, why: str | None = None) -> BoardDeployment:
    room = board.ram_bytes, board.flash_bytes, board.stack_bytes
    return BoardDeployment(board.name, runtime, False, None, None, *room, unsupported=why)


class ModelSizer:
    """Sizes one TFLite model for many boards. Each kind of kernels is worked out once."""

    def __init__(self, model: Model, notify: Notify) -> None:
        self._model, self._notify = model, notify
        self._programs: dict[str, CProgram | UnsupportedModelError] = {}
        self._needs: dict[tuple[str, ...] | None, MicroNeeds] = {}

    def programs(self, kernels: Sequence[str]) -> list[CProgram]:
        """Return the model's C with each kind of kernels, or raise UnsupportedModelError."""
        found = []
        for kind in kernels:
            if kind not in self._programs:
                self._notify("Compiling the model to C", None)
                try:
                    self._programs[kind] = generate(self._model, kind)
                except UnsupportedModelError as error:
                    self._programs[kind] = error
            if isinstance(program := self._programs[kind], UnsupportedModelError):
                raise program
            found.append(program)
        return found

    def micro_needs(self, board: Capacity | None) -> MicroNeeds:
        """Return what TFLite Micro needs on a board, or with no board in any of its builds."""
        kernels = board.tflm_kernels if board else None
        if kernels not in self._needs:
            self._needs[kernels] = micro_needs(self._model, kernels)
        return self._needs[kernels]

    def deployment(self, board: Capacity, runtime: BoardRuntime) -> BoardDeployment:
        """Return whether the model fits a board with a runtime, or what is in the way."""
        return self._in_c(board) if runtime == "mprof" else self._in_micro(board)

    def _in_c(self, board: Capacity) -> BoardDeployment:
        try:
            programs = self.programs(board.kernels)
        except UnsupportedModelError as error:
            return _unsized(board, "mprof", compiler_rejection(error))
        # A core that is not known must have room for any kind of kernels.
        ram, flash, is_linked = zip(
            *(linked_demand(program, board, self._notify) for program in programs), strict=True
        )
        return deployment_of(board, "mprof", MemoryDemand(max(ram), max(flash), all(is_linked)))

    def _in_micro(self, board: Capacity) -> BoardDeployment:
        needs = self.micro_needs(board)
        if needs.error:
            unsized = _unsized(board, "tflm", needs.error)
            return replace(unsized, fits=None) if needs.is_unknown else unsized
        demand = micro_demand(needs.arena, self._model.path.stat().st_size)
        found = deployment_of(board, "tflm", demand)
        if needs.rewritten_because:
            # The rewritten file's size is not known, but its weights are those of this one.
            flash_bytes = found.flash_bytes if found.flash_over_bytes else None
            found = replace(found, flash_bytes=flash_bytes, unsupported=needs.rewritten_because)
            return replace(found, fits=False)
        return found


def compiler_rejection(error: UnsupportedModelError) -> str:
    """Return the compiler's reason as a sentence that names the runtime."""
    return f"mprof's C cannot run the model: {error}"
