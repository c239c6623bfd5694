"""Find the layers that each kernel of an optimised graph stands for.

Operators are compared by family, since each format and runtime has its own names for them. Names
that survived optimisation match most kernels. A kernel without one is matched where the graph
around it leaves one choice. The remaining layers were fused into a neighbour or removed, and join a
kernel only if it reads all that they read. An ambiguous kernel gets no layer.
"""

import functools
import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from profiler_cli.graph.ir.families import BROADCASTING, BY_CHANNEL, READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import Graph, Node, Role, Tensor, is_complete, tensor_writers

#: A convolution or a matrix product. Runtimes turn either into the other.
PRODUCT = "product"
RECURRENT = "recurrent"
VIEW, PAD, CONTROL = "view", "pad", "control"

_PATTERNS = {
    PRODUCT: r".*(conv(?!ert)|gemm|matmul|matrixmultiply|fullyconnected|einsum).*",
    RECURRENT: r".*(lstm|rnn|svdf).*|gru.*",
    CONTROL: r"if|loop|scan|while|tensoriterator|beamsearch|greedysearch|sampling",
    "pool": r".*pool.*|(reduce)?mean",
    VIEW: r".*reshape|flatten|(un)?squeeze|expanddims|identity|dropout|copy|memcpy.*",
    "transpose": r"transpose|permute|reorder.*",
    "cast": r"cast|convert|(de|fake)?quantize(linear)?",
    PAD: r"(constant)?pad(v2)?",
    "clamp": r"clamp|clip|relu(6|n1to1|0to1)?",
    "add": r"add|sum",
    "mul": r"mul(tiply)?",
    "sub": r"sub(tract)?",
    "div": r"div(ide)?",
    "concat": r"concat.*",
    "sigmoid": r"sigmoid|logistic",
    "resize": r"resize.*|upsample|interpolate",
}
#: The families that compute nothing, and that runtimes insert by themselves.
_MOVERS = (VIEW, "transpose", "cast")
_Item = TypeVar("_Item")


@functools.cache
def family(op: str) -> str:
    """Return one word for the names that formats and runtimes give to the same work."""
    word = re.sub(r"^(qlinear|nhwc|static)|[^a-z0-9]", "", op.lower())
    return next((key for key, pattern in _PATTERNS.items() if re.fullmatch(pattern, word)), word)


def is_heavy(op: str) -> bool:
    """Tell whether an operator has MACs. Runtimes fuse other operators into such a one."""
    return family(op) in (PRODUCT, RECURRENT) or "attention" in op.lower()


def is_mover(op: str) -> bool:
    """Tell whether an operator only changes a tensor's shape, layout, type or location."""
    return family(op) in _MOVERS


def is_epilogue(node: Node) -> bool:
    """Tell whether a kernel can apply a layer to each element as it writes it."""
    return node.key in BROADCASTING or node.key in BY_CHANNEL


def is_light(op: str) -> bool:
    """Tell whether runtimes may fuse an operator into a neighbour, split it off, or remove it."""
    return family(op) in _light_families()


@functools.cache
def _light_families() -> frozenset[str]:
    return frozenset((*_MOVERS, PAD, *(family(op) for _, op in BROADCASTING | BY_CHANNEL)))


@dataclass(frozen=True, slots=True, eq=False)
class RuntimeKernel:
    """A node of the runtime's optimised graph, with whatever shows where it came from."""

    name: str
    op: str
    #: The kernel's edges, by the runtime's names. Constants are left out.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    #: The model's tensors that the kernel ends with, and those that it computes on the way. A name
    #: that the model does not have is ignored.
    results: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    #: The shape of its first output, and the elements of its largest constant.
    shape: tuple[int, ...] | None = None
    weights: int | None = None


class RuntimeGraph:
    """The edges between kernels. None stands for the outside of their graph."""

    def __init__(self, kernels: Sequence[RuntimeKernel]) -> None:
        writers = {edge: kernel for kernel in kernels for edge in kernel.outputs}
        self.before = {k: list(dict.fromkeys(map(writers.get, k.inputs))) for k in kernels}
        self.after: dict[RuntimeKernel | None, list[RuntimeKernel | None]] = defaultdict(list)
        for kernel in kernels:
            for source in self.before[kernel]:
                self.after[source].append(kernel)
        for kernel in kernels:
            self.after[kernel] = self.after[kernel] or [None]


class LayerGraph:
    """The data flow between a graph's layers, without the shape arithmetic that runtimes fold."""

    def __init__(self, graph: Graph) -> None:
        self.layers = [node for node in graph.nodes if not node.folded]
        self.order = {node: position for position, node in enumerate(self.layers)}
        self.named = _unambiguous((node.name, node) for node in self.layers)
        writers = tensor_writers(self.layers)
        self.writers_by_name = _unambiguous((tensor.name, node) for tensor, node in writers.items())
        #: The layers that each one reads, with None for the outside of the graph.
        self.before: dict[Node, list[Node | None]] = {}
        #: The layers that read each one, or the outside, with None where the outside does.
        self.after: dict[Node | None, list[Node | None]] = defaultdict(list)

        sizes: set[Tensor | None] = set()
        for node in self.layers:
            given = [t for t in (*node.inputs, *node.captures) if t and t.role is Role.ACTIVATION]
            data = [tensor for tensor in given if tensor not in sizes]
            if node.key in READS_ONLY_SHAPE or (given and not data):
                sizes.update(node.outputs)
                data = []
            self.before[node] = list(dict.fromkeys(map(writers.get, data)))
            for source in self.before[node]:
                self.after[source].append(node)
        self._last = list(dict.fromkeys(map(writers.get, graph.outputs)))
        for node in filter(None, self._last):
            self.after[node].append(None)

    def read_by(self, reader: Node | None) -> list[Node | None]:
        """Return the layers that a layer reads, or that the outside does."""
        return self.before[reader] if reader else self._last


def _with_branches_taken(graph: Graph, kept: Container[str]) -> Graph:
    """Inline the branch of each If whose condition is known, unless an output's name is `kept`.

    A runtime does the same. The If becomes an Identity for each of its results.
    """
    nodes: list[Node] = []
    for node in graph.nodes:
        is_kept = any(tensor and tensor.name in kept for tensor in node.outputs)
        if node.branches and len(node.bodies) == 1 and not is_kept:
            body = node.bodies[0].graph
            nodes += _with_branches_taken(body, kept).nodes
            for source, result in zip(body.outputs, node.outputs, strict=False):
                nodes.append(Node("", "Identity", "", (source,), (result,)))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _unambiguous(pairs: Iterable[tuple[str, _Item]]) -> dict[str, _Item]:
    """Index items by name, and leave out a name that several have."""
    listed = list(pairs)
    counts = Counter(name for name, _ in listed)
    return {name: item for name, item in listed if name and counts[name] == 1}


_Links = Mapping[Any, list[RuntimeKernel | None]]


def match(graph: Graph, kernels: Sequence[RuntimeKernel]) -> dict[RuntimeKernel, list[Node]]:
    """Return each kernel's layers. Kernels that share a layer did its work together."""
    branches = {
        name for k in kernels if family(k.op) == CONTROL for name in (*k.results, *k.passes)
    }
    matcher = _Matcher(LayerGraph(_with_branches_taken(graph, branches)), kernels)
    matcher.match_by_name()
    matcher.match_by_structure()
    matcher.add_epilogues()
    matcher.add_prologues()
    # A convolution's time without the convolution would make a light layer look slow.
    return {k: matcher.members[k] if matcher.has_main_op(k) else [] for k in kernels}


class _Matcher:
    def __init__(self, graph: LayerGraph, kernels: Sequence[RuntimeKernel]) -> None:
        self._graph, self._kernels, self._flow = graph, kernels, RuntimeGraph(kernels)
        self.members: dict[RuntimeKernel, list[Node]] = {kernel: [] for kernel in kernels}
        self._owner: dict[Node, RuntimeKernel] = {}
        #: The kernels whose last layer is known.
        self._closed: set[RuntimeKernel] = set()

    def match_by_name(self) -> None:
        graph = self._graph
        for kernel in self._kernels:
            same_name = graph.named.get(kernel.name)
            if same_name and family(same_name.op) == family(kernel.op):
                self._claim(kernel, same_name)
            for name in (*kernel.passes, *kernel.results):
                layer = graph.writers_by_name.get(name)
                if layer and (worker := self._worker_for(kernel, layer)):
                    self._claim(worker, layer)
                    if name in kernel.results:
                        self._closed.add(worker)

    def match_by_structure(self) -> None:
        """Sweep back and forth, since each match narrows the choices of the kernel's neighbours."""
        pending = [kernel for kernel in self._kernels if not self._has_core(kernel)]
        idle_sweeps = 0
        while pending and idle_sweeps < 2:
            left = []
            for kernel in pending:
                if len(choices := self._choices(kernel)) == 1:
                    self._claim(kernel, *choices)
                else:
                    left.append(kernel)
            idle_sweeps = idle_sweeps + 1 if len(left) == len(pending) else 0
            pending = left[::-1]

    def add_epilogues(self) -> None:
        """Give a kernel the elementwise layers after it, such as a residual sum and a ReLU."""
        for layer in self._graph.layers:
            if layer in self._owner or not is_epilogue(layer):
                continue
            inputs = self._graph.before[layer]
            for source in filter(None, inputs):
                kernel = self._owner.get(source)
                may_continue = kernel and self._may_continue(kernel, source, layer)
                if kernel and may_continue and self._reads(kernel, inputs):
                    self._claim(kernel, layer)
                    break

    def add_prologues(self) -> None:
        """Give a kernel the layers before it that nothing else accounts for."""
        found = {kernel: list(self._prologue(kernel)) for kernel in self._kernels}
        for kernel, layers in found.items():
            for layer in layers:
                if layer not in self._owner:
                    self._claim(kernel, layer)

    def has_main_op(self, kernel: RuntimeKernel) -> bool:
        return not is_heavy(kernel.op) or any(is_heavy(item.op) for item in self.members[kernel])

    def _claim(self, kernel: RuntimeKernel, layer: Node) -> None:
        self._owner.setdefault(layer, kernel)
        if layer not in self.members[kernel]:
            self.members[kernel].append(layer)

    def _worker_for(self, kernel: RuntimeKernel | None, layer: Node) -> RuntimeKernel | None:
        """Return the kernel that computed a layer. A layout change after it may have its name."""
        if layer.bodies and kernel and family(kernel.op) != CONTROL:
            return None  # the runtime has unrolled it, and this is only the last part
        while kernel and is_mover(kernel.op) and not is_mover(layer.op):
            kernel = next(iter(self._flow.before[kernel]), None)
        return kernel

    def _has_core(self, kernel: RuntimeKernel) -> bool:
        """Tell whether a kernel has the layer that it is named after."""
        return any(family(layer.op) == family(kernel.op) for layer in self.members[kernel])

    def _neighbours(
        self, kernel: RuntimeKernel, links: _Links, is_transparent: Callable[[str], bool] = is_mover
    ) -> set[RuntimeKernel | None]:
        """Return the kernels on one side, looking through transparent ones that have no layer."""
        found: set[RuntimeKernel | None] = set()
        pending = list(links[kernel])
        while pending:
            if (other := pending.pop()) not in found:
                found.add(other)
                if other and is_transparent(other.op) and not self.members[other]:
                    pending += links[other]
        return found

    def _choices(self, kernel: RuntimeKernel) -> set[Node]:
        """Return the free layers that could be a kernel's core."""
        graph, known = self._graph, self.members[kernel]
        earlier = self._neighbours(kernel, self._flow.before, is_light)
        sources = self._member_layers(earlier)
        ahead = self._search(kernel, (n for source in sources for n in graph.after[source]), True)
        readers = known or self._member_layers(self._neighbours(kernel, self._flow.after, is_light))
        behind = self._search(kernel, (n for r in readers for n in graph.read_by(r)), False)
        if known:  # the core is before the known layers, and its sizes may be padded
            return behind if len(behind) < 2 else behind & ahead
        ahead, behind = ({n for n in side if _fits(kernel, n)} for side in (ahead, behind))
        choices = ahead & behind if ahead and behind else ahead | behind
        if len(choices) > 1 and all(self.members[k] or is_light(k.op) for k in earlier if k):
            return set(filter(self._is_ready, choices))
        return choices

    def _is_ready(self, layer: Node) -> bool:
        """Tell whether all that a layer needs has a kernel, or could have been fused into one."""
        return all(is_light(item.op) for item in self._free_before([layer], lambda _: True))

    def _free_before(
        self, layers: Iterable[Node], passes: Callable[[Node], bool]
    ) -> Iterator[Node]:
        """Yield the free layers of some kind that lead to some layers, nearest first."""
        seen: set[Node] = set()
        pending = deque(source for layer in layers for source in self._graph.before[layer])
        while pending:
            layer = pending.popleft()
            if layer and layer not in seen and layer not in self._owner and passes(layer):
                seen.add(layer)
                pending += self._graph.before[layer]
                yield layer

    def _member_layers(self, kernels: Iterable[RuntimeKernel | None]) -> list[Node | None]:
        return [layer for k in kernels for layer in (self.members[k] if k else [None])]

    def _search(
        self, kernel: RuntimeKernel, start: Iterable[Node | None], forward: bool
    ) -> set[Node]:
        """Return the nearest free layers of a kernel's family, past any that may have vanished."""
        found, seen, pending = set(), set(), list(start)
        while pending:
            layer = pending.pop()
            if layer is None or layer in seen or layer in self._owner:
                continue
            seen.add(layer)
            if family(layer.op) == family(kernel.op):
                found.add(layer)
            elif is_light(layer.op):
                pending += self._graph.after[layer] if forward else self._graph.before[layer]
        return found

    def _may_continue(self, kernel: RuntimeKernel, source: Node, layer: Node) -> bool:
        if kernel in self._closed or is_mover(kernel.op) or self._graph.after[source] != [layer]:
            return False
        # The layer may be the work of a later kernel that is not matched yet.
        later = filter(None, self._neighbours(kernel, self._flow.after))
        is_settled = all(self.members[other] or is_mover(other.op) for other in later)
        return is_settled and layer.op != "DequantizeLinear"

    def _reads(self, kernel: RuntimeKernel, layers: Iterable[Node | None]) -> bool:
        """Tell whether a kernel computes or is given the outputs of some layers."""
        available = {kernel, *self._neighbours(kernel, self._flow.before)}
        return all(
            None in available if layer is None else self._owner.get(layer) in available - {None}
            for layer in layers
        )

    def _prologue(self, kernel: RuntimeKernel) -> Iterator[Node]:
        """Yield the free layers that lead from a kernel's inputs to its members."""
        # A plain kernel does the work of one heavy layer at most. Attention does that of several.
        takes_heavy = not self._has_core(kernel) and not is_mover(kernel.op)
        free = self._free_before(
            self.members[kernel],
            lambda item: not item.bodies and (takes_heavy or not is_heavy(item.op)),
        )
        taken: set[Node] = set()
        for layer in sorted(free, key=self._graph.order.__getitem__):
            if self._reads(kernel, (n for n in self._graph.before[layer] if n not in taken)):
                taken.add(layer)
                yield layer


def _fits(kernel: RuntimeKernel, layer: Node) -> bool:
    """Tell whether a kernel's sizes agree with a layer's, where both are known."""
    output = next(filter(None, layer.outputs), None)
    if kernel.shape is None or output is None or not is_complete(output.shape):
        return not is_mover(kernel.op)
    if is_mover(kernel.op):  # every one that the runtime adds has the right number of elements
        return kernel.shape == output.shape
    constants = [t for t in layer.inputs if t and t.role is Role.CONSTANT and is_complete(t.shape)]
    weights = max((tensor.size for tensor in constants), default=None)
    if is_heavy(kernel.op) and kernel.weights and weights and kernel.weights != weights:
        return False
    return math.prod(kernel.shape) == output.size
