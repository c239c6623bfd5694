"""Write a rewritten graph, read it back, plan it, and ask its runtime what memory it needs.

So `fit` reports on the written file, and never on its draft. Estimates only steer the search.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from profiler_cli.analysis.memory.planner import GraphPlan, PlanOptions, plan_graph
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import MicroArena
from profiler_cli.devices.mcu.codegen.program import CProgram, generate
from profiler_cli.devices.mcu.tflite_micro import run_micro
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

    @property
    def runtime_bytes(self) -> int:
        """The whole arena of its runtime: the largest of its C programs', or TFLite Micro's."""
        if self.programs:
            return max(program.arena_bytes for program in self.programs)
        assert self.micro
        assert self.micro.arena_bytes
        return self.micro.arena_bytes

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
        has_micro: bool,
        kernels: Sequence[str],
        cost: Callable[[Candidate], int],
        notify: Notify,
    ) -> None:
        """Candidates are compiled if there are `kernels`. `cost` ranks them."""
        self._source, self._notify = source, notify
        self._has_micro, self._kernels, self._cost = has_micro and not kernels, kernels, cost
        self._paths = (folder / f"candidate{n}.{source.format}" for n in count())
        self.contents = FORMATS[source.format].open_contents(source)

    def make(
        self, draft: Graph, splits: Sequence[Split], enough_bytes: int, deadline: float
    ) -> Candidate:
        """Return the better of a model with its plan embedded, and one without."""
        path = next(self._paths)
        fixes_shapes = self.contents.write(draft, path)
        model = self._read(path)
        seconds = min(_MAX_PLANNING_S, max(0, deadline - time.monotonic()))
        plan = plan_graph(model.graph, PlanOptions(time_limit_s=seconds, enough_bytes=enough_bytes))
        plain = Candidate(draft, model, plan, splits=splits, fixes_shapes=fixes_shapes)
        contents = TfliteContents(model) if model.format == "tflite" else None
        if contents is None or not contents.is_first_subgraph:
            return self._measured(plain) if contents else plain
        offsets = dict(zip(plan.schedule.tensors, plan.layout.plan.offsets, strict=True))
        contents.write(model.graph, path := next(self._paths), offsets)
        planned = replace(plain, model=replace(model, path=path), has_offline_plan=True)
        planned = self._measured(planned)
        if self._kernels or (splits and planned.arena_bytes <= plan.layout.plan.arena_bytes):
            return planned
        # With scratch to place or an unread input, TFLite Micro's own plan may be better.
        return min(planned, self._measured(plain), key=self._rank)

    def _rank(self, candidate: Candidate) -> tuple[int, int]:
        return self._cost(candidate), (candidate.micro and candidate.micro.head_bytes) or 0

    def _read(self, path: Path) -> Model:
        source = self._source
        names = source.aliases or [tensor.name for tensor in source.graph.inputs]
        shapes = {name: t.dims for name, t in zip(names, source.graph.inputs, strict=True)}
        request = ShapeRequest(shapes=shapes, signature=source.signature)
        return replace(read_model(path, request), resolution=source.resolution)

    def _measured(self, candidate: Candidate) -> Candidate:
        if not self._has_micro:
            return compiled(candidate, self._kernels)
        found = run_micro(candidate.model, [], self._notify)
        if found.error:
            raise DeviceError(f"The rewritten model does not load. {found.error}")
        return replace(candidate, micro=found.arena)
