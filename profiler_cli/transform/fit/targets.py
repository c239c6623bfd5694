"""What a model has to fit into: a size of RAM or of activations, or a whole board."""

from dataclasses import dataclass, replace

from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.record import BudgetVerdict
from profiler_cli.core.validation import device_names
from profiler_cli.devices.mcu.capacity import Capacity, MemoryDemand, firmware_demand, size_verdict
from profiler_cli.devices.mcu.codegen.program import KERNELS
from profiler_cli.transform.fit.candidates import Candidate


@dataclass(frozen=True, slots=True)
class MemoryTarget:
    """The limits that `fit` must meet. Any of them may be absent."""

    activation_bytes: int | None = None
    #: The limit on all the RAM of the runtime.
    ram_bytes: int | None = None
    board: Capacity | None = None
    #: `tflm` or `mprof`. None until `for_format` has chosen, and for ONNX.
    runtime: str | None = None

    def for_format(self, model_format: str) -> "MemoryTarget":
        """Choose the runtime, or raise InputError. No runtime follows an ONNX model's plan."""
        if model_format == "tflite":
            return replace(self, runtime=self.runtime or "tflm")
        if self.board or self.runtime:
            raise InputError(
                f"{'--device' if self.board else '--runtime'} counts a microcontroller's needs, so "
                'it takes a TFLite model. Run "mprof convert --to tflite --quantize int8" first, '
                "or use --activations."
            )
        return MemoryTarget(
            min(filter(None, (self.activation_bytes, self.ram_bytes)), default=None)
        )

    @property
    def counts_runtime(self) -> bool:
        """Whether a limit is on all that the runtime needs."""
        return bool(self.ram_bytes or self.board)

    @property
    def needs_micro(self) -> bool:
        """Whether a verdict is about TFLite Micro."""
        return self.counts_runtime and self.runtime == "tflm"

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kinds of kernels with which the C must fit. With no board, that is every kind."""
        if self.runtime != "mprof":
            return ()
        return self.board.kernels if self.board else KERNELS

    def verdicts(self, candidate: Candidate) -> tuple[BudgetVerdict, ...]:
        """Check a candidate against each limit."""
        found = []
        if self.activation_bytes:
            found.append(size_verdict("activations", candidate.arena_bytes, self.activation_bytes))
        if self.board:
            ram, flash = self.board.verdicts(self._demand(candidate, self.board))
            if self.ram_bytes and self.ram_bytes < ram.limit:
                ram = size_verdict("ram", int(ram.value or 0), self.ram_bytes)
            found += ram, flash
        elif self.ram_bytes:
            found.append(size_verdict("ram", candidate.runtime_bytes, self.ram_bytes))
        return tuple(found)

    def ram_excess(self, candidate: Candidate) -> int:
        """Return by how many bytes a candidate exceeds the RAM limit, or a negative margin."""
        verdicts = [verdict for verdict in self.verdicts(candidate) if verdict.name != "flash"]
        return max((int((v.value or 0) - v.limit) for v in verdicts), default=0)

    def lacks_flash(self, candidate: Candidate) -> bool:
        """Return whether a candidate is too large to store."""
        return any(v.name == "flash" and not v.passed for v in self.verdicts(candidate))

    def _demand(self, candidate: Candidate, board: Capacity) -> MemoryDemand:
        if self.runtime == "mprof":
            demands = list(map(firmware_demand, candidate.programs))
            return MemoryDemand(
                max(d.ram_bytes for d in demands), max(d.flash_bytes for d in demands)
            )
        micro = candidate.micro
        assert micro
        # On a board, TFLite Micro runs CMSIS-NN's kernels, which take scratch of their own.
        scratch_bytes = max(
            micro.helium_scratch_bytes if kind == "helium" else micro.dsp_scratch_bytes
            for kind in board.kernels
        )
        code_bytes = micro.code_bytes or 0
        return MemoryDemand(
            candidate.runtime_bytes + scratch_bytes, candidate.file_bytes + code_bytes
        )


def parse_target(options: FitArgs) -> MemoryTarget:
    """Return the target that some checked options set, or raise InputError."""
    reserved = options.get("reserve_ram_bytes", 0), options.get("reserve_flash_bytes", 0)
    capacity = None
    if (device := options.get("device")) is not None:
        capacity = Capacity.of(find_board_file(device_names([device])[0]), *reserved)
    elif any(reserved):
        raise InputError("--reserve keeps part of a board. Add --device, or lower --ram.")
    limits = options.get("activation_bytes"), options.get("ram_bytes")
    return MemoryTarget(*limits, capacity, options.get("runtime"))
