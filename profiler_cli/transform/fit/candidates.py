"""Build candidates for the rewritten model, and check them against a memory target.

Each candidate is written, read back, planned, and sized for TFLite Micro or compiled to C. So `fit`
reports on the written file, and never on its draft. Estimates only steer the search.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.analysis.memory.planner import GraphPlan, PlanOptions, plan_graph
from profiler_cli.analysis.tflm.needs import micro_needs
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import BudgetVerdict, MicroArena, OtherRuntime
from profiler_cli.core.validation import device_names
from profiler_cli.devices.mcu.capacity import (
    STACK_ROOM_BYTES,
    Capacity,
    MemoryDemand,
    firmware_demand,
    micro_demand,
    size_verdict,
)
from profiler_cli.devices.mcu.codegen.program import KERNELS, CProgram, generate
from profiler_cli.devices.mcu.firmware import linked_demand
from profiler_cli.graph.formats.registry import FORMATS, read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Graph, Model
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents
from profiler_cli.transform.fit.tiling_cost import Split

_MAX_PLANNING_S = 5.0


@dataclass(frozen=True, slots=True)
class Candidate:
    """A rewritten model on disk, and the memory that it needs."""

    #: The graph that it was written from, which shares its unsplit tensors with the source's.
    draft: Graph
    model: Model
    plan: GraphPlan
    micro: MicroArena | None = None
    splits: Sequence[Split] = ()
    has_offline_plan: bool = False
    fixes_shapes: bool = False
    #: Its C for each kind of kernels that counts, if the runtime is mprof's.
    programs: Sequence[CProgram] = ()
    #: What its firmware needs on the board, once that has been linked.
    linked: MemoryDemand | None = None

    @property
    def runtime_bytes(self) -> int:
        """The whole arena of its runtime: the largest of its C programs', or TFLite Micro's."""
        if self.programs:
            return max(program.arena_bytes for program in self.programs)
        assert self.micro
        assert self.micro.enough_bytes
        return self.micro.enough_bytes

    @property
    def arena_bytes(self) -> int:
        """The activations. TFLite Micro's head has its reference kernels' scratch too."""
        return max(self.plan.layout.plan.arena_bytes, (self.micro and self.micro.head_bytes) or 0)

    @property
    def file_bytes(self) -> int:
        """The size on disk."""
        return sum(path.stat().st_size for path in (self.model.path, *self.model.external_files))


def compiled(candidate: Candidate, kernels: Sequence[str]) -> Candidate:
    """Add the C that `export` would write for each kind of kernels, or raise InputError."""
    return replace(candidate, programs=[generate(candidate.model, kind) for kind in kernels])


class CandidateBuilder:
    """Builds the candidates for one model, in a scratch folder."""

    def __init__(
        self,
        source: Model,
        folder: Path,
        target: "MemoryTarget",
        has_micro: bool,
        notify: Notify,
    ) -> None:
        """Candidates are compiled to C, or else sized for TFLite Micro if that runs the source."""
        self._source, self._target, self._has_micro = source, target, has_micro
        self._notify = notify
        self._paths = (folder / f"candidate{n}.{source.format}" for n in count())
        self.contents = FORMATS[source.format].open_contents(source)

    def make(
        self, draft: Graph, splits: Sequence[Split], enough_bytes: int, deadline: float
    ) -> Candidate:
        """Return the better of a model with its plan embedded, and one without."""
        path = next(self._paths)
        fixes_shapes = self.contents.write(draft, path)
        model = self._read(path)
        # mprof's C has a plan of its own.
        needs_plan = bool(self._target.activation_bytes) or not self._target.kernels
        seconds = min(_MAX_PLANNING_S, max(0, deadline - time.monotonic())) if needs_plan else 0
        plan = plan_graph(model.graph, PlanOptions(time_limit_s=seconds, enough_bytes=enough_bytes))
        plain = Candidate(draft, model, plan, splits=splits, fixes_shapes=fixes_shapes)
        contents = TfliteContents(model) if model.format == "tflite" else None
        if contents is None or not (contents.is_first_subgraph and needs_plan):
            return self._measured(plain) if contents else plain
        offsets = dict(zip(plan.schedule.tensors, plan.layout.plan.offsets, strict=True))
        contents.write(model.graph, path := next(self._paths), offsets)
        planned = replace(plain, model=replace(model, path=path), has_offline_plan=True)
        planned = self._measured(planned)
        if self._target.kernels or (splits and planned.arena_bytes <= plan.layout.plan.arena_bytes):
            return planned
        # With scratch to place or an unread input, TFLite Micro's own plan may be better.
        return min(planned, self._measured(plain), key=self._rank)

    def _rank(self, candidate: Candidate) -> tuple[int, int]:
        head_bytes = candidate.micro and candidate.micro.head_bytes
        return self._target.ram_excess(candidate), head_bytes or 0

    def _read(self, path: Path) -> Model:
        source = self._source
        names = source.aliases or [tensor.name for tensor in source.graph.inputs]
        shapes = {name: t.dims for name, t in zip(names, source.graph.inputs, strict=True)}
        request = ShapeRequest(shapes=shapes, signature=source.signature)
        return replace(read_model(path, request), resolution=source.resolution)

    def _measured(self, candidate: Candidate) -> Candidate:
        if not self._has_micro:
            found = compiled(candidate, self._target.kernels)
            is_in_doubt = self._target.lacks_flash(found) and self._target.ram_excess(found) <= 0
            return self._target.with_link(found, self._notify) if is_in_doubt else found
        needs = micro_needs(candidate.model, self._target.tflm_kernels)
        if needs.error:
            raise DeviceError(f"The rewritten model does not load. {needs.error}")
        return replace(candidate, micro=needs.arena)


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
                'it takes a TFLite model. Run "mprof convert --to tflite --quantize int8 '
                '--calibration DATA" first, or use --activations.'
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

    @property
    def tflm_kernels(self) -> tuple[str, ...] | None:
        """The kinds of kernels with which TFLite Micro must fit. None stands for any build."""
        return self.board.tflm_kernels if self.board else None

    @property
    def stack_bytes(self) -> int:
        """The room for the stack that a verdict counts."""
        if self.board:
            return self.board.stack_bytes
        return STACK_ROOM_BYTES if self.ram_bytes and self.runtime == "mprof" else 0

    def with_link(self, candidate: Candidate, notify: Notify) -> Candidate:
        """Link the C for the board. That takes seconds, so the search goes by estimates."""
        if not self.board or len(candidate.programs) != 1 or candidate.linked:
            return candidate
        return replace(candidate, linked=linked_demand(candidate.programs[0], self.board, notify))

    def verdicts(self, candidate: Candidate) -> tuple[BudgetVerdict, ...]:
        """Check a candidate against each limit."""
        found = []
        if self.activation_bytes:
            found.append(size_verdict("activations", candidate.arena_bytes, self.activation_bytes))
        if self.board:
            ram, flash = self.board.verdicts(self._demand(candidate))
            if self.ram_bytes and self.ram_bytes < ram.limit:
                ram = size_verdict("ram", int(ram.value or 0), self.ram_bytes)
            found += ram, flash
        elif self.ram_bytes:
            needed_bytes = self._demand(candidate).ram_bytes + self.stack_bytes
            found.append(size_verdict("ram", needed_bytes, self.ram_bytes))
        return tuple(found)

    def is_met(self, candidate: Candidate) -> bool:
        """Return whether a candidate is within every limit."""
        return all(verdict.passed for verdict in self.verdicts(candidate))

    def judged(self, candidate: Candidate) -> OtherRuntime:
        """Sum up the verdicts of a target that counts all of a runtime's RAM."""
        (ram,) = (verdict for verdict in self.verdicts(candidate) if verdict.name == "ram")
        return OtherRuntime(self.runtime or "", self.is_met(candidate), int(ram.value or 0))

    def ram_excess(self, candidate: Candidate) -> int:
        """Return by how many bytes a candidate exceeds the RAM limit, or a negative margin."""
        verdicts = [verdict for verdict in self.verdicts(candidate) if verdict.name != "flash"]
        return max((int((v.value or 0) - v.limit) for v in verdicts), default=0)

    def lacks_flash(self, candidate: Candidate) -> bool:
        """Return whether a candidate is too large to store."""
        return any(v.name == "flash" and not v.passed for v in self.verdicts(candidate))

    def _demand(self, candidate: Candidate) -> MemoryDemand:
        if candidate.linked:
            return candidate.linked
        if self.runtime == "mprof":
            demands = list(map(firmware_demand, candidate.programs))
            return MemoryDemand(
                max(d.ram_bytes for d in demands), max(d.flash_bytes for d in demands)
            )
        assert candidate.micro
        return micro_demand(candidate.micro, candidate.file_bytes)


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
