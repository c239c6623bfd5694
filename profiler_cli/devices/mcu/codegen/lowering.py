"""Turn a model into one list of kernel calls, with loops unrolled and dead calls dropped."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from profiler_cli.analysis.memory.precedence import has_effects
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.text import short_layer_name
from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import KernelCall, LayerError, require
from profiler_cli.devices.mcu.codegen.operators import binary, copies
from profiler_cli.devices.mcu.codegen.pruning import without_dead_channels
from profiler_cli.devices.mcu.codegen.rules import RULES, lower
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import TFLITE, Graph, Model, Node, Role, Tensor, is_complete

#: The layer of the calls that give the state its first values.
RESET = -1
#: The operators that have no calls of their own.
CONTROL = ("CALL_ONCE", "IF", "VAR_HANDLE", "WHILE")
MAX_CALLS = 200_000


class UnsupportedModelError(InputError):
    """A model has operators or types that the kernels lack. The message calls the model "it"."""


class LayerCall(NamedTuple):
    """A call, and the number of the layer that it counts toward."""

    layer: int
    call: KernelCall


def lower_model(
    model: Model, stored: StoredTensors, kernels: str, prunes: bool = True
) -> list[LayerCall]:
    """Return the calls of a reset and then those of a run, or raise UnsupportedModelError."""
    lowering, graph, layer = _Lowering(stored, kernels), model.graph, 0
    steps = [
        LayerCall(RESET, call) for each in stored.initializers for call in lowering.graph(each)
    ]
    assigned = {step.call.output.tensor for step in steps}
    for node in graph.nodes:
        steps += (LayerCall(layer, call) for call in lowering.node(node))
        layer += not node.folded
    steps = _needed(steps, graph.outputs)
    lowering.reject_blockers([step.call for step in steps])
    if prunes:
        calls = without_dead_channels([step.call for step in steps], graph.outputs, kernels)
        steps = [step._replace(call=call) for step, call in zip(steps, calls, strict=True)]
    used = {t: None for _, call in steps for t in (*call.reads, *call.writes)}
    cleared = (t for t in used if t.role is Role.STATE and t not in assigned)
    return [*(LayerCall(RESET, call) for t in cleared for call in _clear(t, stored)), *steps]


def _clear(state: Tensor, stored: StoredTensors) -> list[KernelCall]:
    return copies.fill(
        state, copies.zero_of(stored.variable_values.get(state, state), stored), stored
    )


def _needed(steps: Sequence[LayerCall], outputs: Sequence[Tensor]) -> list[LayerCall]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if step.call.output.tensor in needed or step.call.output.tensor.role is Role.STATE:
            needed.update(step.call.reads)
            kept.append(step)
    return kept[::-1]


class _Lowering:
    """Lowers graphs. A layer that fails leaves stand-ins, which show whether an output needs it."""

    def __init__(self, stored: StoredTensors, kernels: str) -> None:
        self._stored, self._kernels = stored, kernels
        self._blockers: dict[base.CFunction, tuple[Node, str]] = {}

    def graph(self, graph: Graph) -> list[KernelCall]:
        return [call for node in graph.nodes for call in self.node(node)]

    def node(self, node: Node) -> list[KernelCall]:
        results = list(filter(None, node.outputs))
        if results and all(map(self._stored.is_known, results)):
            return []
        try:
            if node.domain != TFLITE or node.op not in CONTROL:
                return lower(node, self._stored, self._kernels)
            if not node.bodies:
                return []
            return self._loop(node) if node.op == "WHILE" else self._branches(node)
        except LayerError as error:
            return list(self._stand_ins(node, str(error)))

    def reject_blockers(self, calls: Sequence[KernelCall]) -> None:
        """Name each kind of layer that fails once, but none that only lacks another's shapes."""
        failed = [self._blockers[call.kernel] for call in calls if call.kernel in self._blockers]
        causes = [
            (node, reason)
            for node, reason in failed
            if node.op not in RULES or all(is_complete(t.shape) for t in node.inputs if t)
        ]
        first: dict[str, Node] = {}
        for node, reason in causes or failed:
            kind = f"the custom operator {node.op}" if node.domain == CUSTOM else node.op
            first.setdefault(f"{kind} {reason}".strip(), node)
        if first:
            kinds = (
                f'{kind} (first at "{short_layer_name(node.name)}")' for kind, node in first.items()
            )
            raise UnsupportedModelError(
                f"it has layers that cannot be compiled to C: {listing(kinds, 20)}. Export it "
                "without them. The manual's page on kernels lists the operators and their types."
            )

    def _stand_ins(self, node: Node, reason: str) -> Iterator[KernelCall]:
        kernel = base.CFunction(f"blocker {len(self._blockers)}", "", "")
        self._blockers[kernel] = node, reason
        link = Tensor("", None, None, Role.STATE if has_effects(node) else Role.ACTIVATION)
        yield base.call_of(kernel, {}, link)
        yield from (base.call_of(kernel, {}, link, source) for source in node.inputs if source)
        yield from (base.call_of(kernel, {}, result, link) for result in node.outputs if result)

    def _loop(self, node: Node) -> list[KernelCall]:
        """Each trip gets tensors of its own, so that what it carries is never copied."""
        bodies = node.bodies[1::2]
        is_counted = not node.gap and all(body.repeats is not None for body in bodies)
        require(is_counted, "whose trips or shapes depend on data")
        firsts, calls = list(filter(None, node.inputs)), list[KernelCall]()
        carried = list(firsts)
        for n, first in enumerate(firsts if bodies else ()):
            if self._stored.is_known(first) and bodies[0].graph.outputs[n] is not first:
                carried[n] = base.temporary(first.dtype, *first.dims)  # zeros then take no flash
                calls += copies.assign(first, carried[n], self._stored)
        for body in bodies:
            step, trip = body.graph, self.graph(body.graph)
            count = len(calls) + len(trip) * (body.repeats or 0)
            require(
                max(count, body.repeats or 0) <= MAX_CALLS, f"that makes over {MAX_CALLS:,} calls"
            )
            changing = [n for n, first in enumerate(firsts) if step.outputs[n] is not first]
            require(len(changing) == len(step.inputs), "that swaps the values which it carries")
            for _ in range(body.repeats or 0):
                names = dict(zip(step.inputs, (carried[n] for n in changing), strict=True))
                calls += base.renamed(trip, names, lambda t: t.role is not Role.STATE)
                carried = [names.get(tensor, tensor) for tensor in step.outputs]
        return calls + self._returned(node, carried)

    def _branches(self, node: Node) -> list[KernelCall]:
        """Where the data decides, both branches run, and each output is chosen afterwards."""
        graphs = [body.graph for body in node.bodies]
        calls = [call for graph in graphs for call in self.graph(graph)]
        if not node.gap:
            return calls + self._returned(node, graphs[0].outputs)
        has_shapes = len(graphs) == 2 and all(t and is_complete(t.shape) for t in node.outputs)
        require(has_shapes, "whose branches differ in their shapes")
        has_state = any(call.output.tensor.role is Role.STATE for call in calls)
        require(not has_state, "that changes a variable in a branch")
        calls += copies.copy(node.input(0), condition := base.temporary("bool"))
        for number, results in enumerate(zip(*(graph.outputs for graph in graphs), strict=True)):
            calls += binary.choose(condition, *results, node.output(number))
        return calls

    def _returned(self, node: Node, values: Sequence[Tensor]) -> list[KernelCall]:
        pairs = zip(values, node.outputs, strict=True)
        wanted = [
            (value, result) for value, result in pairs if result and self._stored.is_read(result)
        ]
        require(
            all(is_complete(t.shape) for pair in wanted for t in pair),
            "with a shape that depends on data",
        )
        return [call for value, result in wanted for call in copies.copy(value, result)]
