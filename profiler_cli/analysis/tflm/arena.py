"""The smallest arena, by following TFLite Micro's allocator through `AllocateTensors`.

What lasts grows down from the end of the arena: the tail. The start holds temporary data while the
model loads, and then the planned tensors: the head. The arena must hold both at every moment.
"""

from collections.abc import Sequence

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT, aligned
from profiler_cli.analysis.tflm.builds import MicroBuild, StructSize
from profiler_cli.analysis.tflm.kernels import micro_kernel
from profiler_cli.analysis.tflm.operands import MicroGraph, MicroTensor
from profiler_cli.analysis.tflm.planner import MicroLifetimes, Place, head_bytes
from profiler_cli.analysis.tflm.reference import EVAL_TENSOR
from profiler_cli.core.record import BuildArena
from profiler_cli.graph.formats.tflite.flatbuffer import UNPLANNED, StoredGraph, StoredModel

# The arena's allocator, the planner, `MicroAllocator`, and the allocator of options. A board has
# the plain ones. With 64 bits they are the wheel's, which also record what they allocate.
_ALLOCATORS = StructSize(36 + 44 + 36, 104 + 72 + 272)
_OPTIONS_ALLOCATOR = StructSize(8, 16)
_SUBGRAPH = StructSize(8, 24)
_NODE = StructSize(32, 64)
_TENSOR = StructSize(40, 64)
_QUANTIZATION = StructSize(12, 24)
_VARIABLES, _VARIABLE = StructSize(12, 16), StructSize(20, 40)
_SCRATCH_REQUEST = StructSize(12, 16)
_ALLOCATION_INFO = StructSize(24, 32)
_PLANNER_ENTRY_BYTES = 40
#: The requests for scratch that there is always room for.
_SPARE_REQUESTS = 12


class _Allocator:
    """Counts the tail, and the most that it and temporary data have taken together."""

    def __init__(self, build: MicroBuild) -> None:
        self.build, self.tail_bytes, self.peak_bytes = build, 0, 0

    def keep(self, nbytes: int, alignment: int = ALIGNMENT) -> None:
        self.tail_bytes = aligned(self.tail_bytes + nbytes, alignment)

    def keep_structs(self, struct: StructSize | int, count: int = 1) -> None:
        self.keep(count * self.build.size(struct), self.build.pointer_bytes)

    def keep_options(self, struct: StructSize | int) -> None:
        if isinstance(struct, StructSize):
            self.keep_structs(struct)
        else:
            self.keep(struct, 4 if struct >= 4 else 1)  # the smaller ones hold only flags

    def hold(self, start_bytes: int) -> None:
        self.peak_bytes = max(self.peak_bytes, start_bytes + self.tail_bytes)

    def tensor_parts(self, tensor: MicroTensor) -> list[tuple[int, int]]:
        """Return the size and the alignment of a `TfLiteTensor`, and of its zero points."""
        size, pointer = self.build.size, self.build.pointer_bytes
        quantization = [(size(_QUANTIZATION), pointer), (4 + 4 * tensor.scales, 4)]
        return [(size(_TENSOR), pointer), *(quantization if tensor.scales else ())]

    def request_bytes(self, requests: int) -> int:
        return self.build.size(_SCRATCH_REQUEST) * (requests + _SPARE_REQUESTS)


class ArenaCalculator:
    """Computes the arena of one file, which TFLite Micro must be able to run, for any build."""

    def __init__(self, stored: StoredModel, graphs: Sequence[MicroGraph]) -> None:
        self._stored, self._graphs = stored, graphs
        self._lifetimes = MicroLifetimes(stored)
        self._tensor_buffers = self._lifetimes.tensor_buffers(graphs)

    def arena(self, build: MicroBuild) -> BuildArena:
        """Return the smallest arena that starts and ends at a multiple of 16 bytes."""
        allocator = _Allocator(build)
        self._start(allocator)
        scratch = self._lifetimes.scratch_buffers(self._prepare(allocator))
        self._plan(allocator, len(scratch))
        self._keep_ports(allocator)
        head, tail = head_bytes([*self._tensor_buffers, *scratch]), allocator.tail_bytes
        loading = allocator.peak_bytes
        return BuildArena(*build, aligned(max(loading, head + tail)), head, tail, loading)

    def _start(self, allocator: _Allocator) -> None:
        """Count the interpreter's tables, and each operator's options and data."""
        build, graphs = allocator.build, self._graphs
        allocator.keep_structs(_ALLOCATORS)
        if names := {name for graph in self._stored.graphs for name in _handles(graph).values()}:
            allocator.keep(build.size(_VARIABLES))
            allocator.keep(build.size(_VARIABLE) * len(names))
        allocator.keep_structs(_OPTIONS_ALLOCATOR)
        allocator.keep_structs(_SUBGRAPH, len(graphs))
        allocator.keep_structs(EVAL_TENSOR, sum(len(graph.tensors) for graph in graphs))
        kernels = [micro_kernel(call, build) for graph in graphs for call in graph.calls]
        allocator.keep_structs(_NODE, len(kernels))
        for kernel in kernels:
            allocator.keep_options(kernel.options)
        for kernel in kernels:
            if nbytes := build.size(kernel.data):
                allocator.keep(nbytes)

    def _prepare(self, allocator: _Allocator) -> dict[Place, Sequence[int]]:
        """Count each operator's Prepare, and return the scratch that it asks for."""
        scratch: dict[Place, Sequence[int]] = {}
        assigned, requests = set(), 0
        for number, stored in enumerate(self._stored.graphs):
            handles = _handles(stored)
            for position, call in enumerate(self._graphs[number].calls):
                kernel = micro_kernel(call, allocator.build)
                asked = kernel.prepare(call, allocator.build)
                for nbytes in asked.persistent:
                    allocator.keep(nbytes)
                if call.op == "ASSIGN_VARIABLE":
                    name = handles.get(stored.operators[position].inputs[0])
                    if name and name not in assigned:
                        assigned.add(name)
                        allocator.keep(call.input(1).nbytes)
                # Temporary tensors are freed only when the operator is done.
                start_bytes = allocator.request_bytes(requests)
                for tensor in call.operands(kernel.opens + asked.also_opens):
                    for nbytes, alignment in allocator.tensor_parts(tensor):
                        start_bytes = aligned(start_bytes, alignment) + nbytes
                allocator.hold(start_bytes)
                scratch[number, position] = asked.scratch
                requests += len(asked.scratch)
        return scratch

    def _plan(self, allocator: _Allocator, requests: int) -> None:
        """Count the scratch handles, the variable tensors, and the planner's own tables."""
        build, plan = allocator.build, self._stored.offline_plan
        allocator.keep_structs(build.pointer_bytes, requests)
        for stored, graph in zip(self._stored.graphs, self._graphs, strict=True):
            for index, tensor in enumerate(stored.tensors):
                # TFLite Micro reads the start of the plan for every subgraph here.
                if tensor.is_variable and (not plan or plan[index] == UNPLANNED):
                    allocator.keep(graph.tensors[index].nbytes)
        entries = sum(len(graph.tensors) for graph in self._graphs) + requests
        tables = allocator.request_bytes(requests) + build.pointer_bytes * len(self._graphs)
        tables += build.size(_ALLOCATION_INFO) * entries
        planner = _PLANNER_ENTRY_BYTES * (len(self._tensor_buffers) + requests)
        allocator.hold(aligned(tables) + aligned(planner))

    def _keep_ports(self, allocator: _Allocator) -> None:
        """Count the `TfLiteTensor` of each input and output."""
        main = self._stored.graphs[0]
        for indices in (main.inputs, main.outputs):
            allocator.keep(allocator.build.pointer_bytes * len(indices))
            for index in indices:
                for part in allocator.tensor_parts(self._graphs[0].tensors[index]):
                    allocator.keep(*part)


def _handles(graph: StoredGraph) -> dict[int, tuple[object, object]]:
    """Return the container and the name of the resource variable that each handle stands for."""
    return {
        index: (operator.options.get("container", ""), operator.options.get("shared_name"))
        for operator in graph.operators
        if operator.op == "VAR_HANDLE"
        for index in operator.outputs
    }
