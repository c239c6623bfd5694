"""The layers that runtimes run as one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.cost.layers import LayerCost
from profiler_cli.graph.ir.model import TFLITE, Graph, Node, Role, Tensor

_CONVOLUTIONS = ("Conv", "ConvTranspose", "CONV_2D", "DEPTHWISE_CONV_2D")
_PRODUCTS = ("Gemm", "MatMul", "FULLY_CONNECTED")
_AFFINE = ("BatchNormalization", "Mul", "Add", "Sub", "Div")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "RELU", "RELU6")
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
#: What exporters write where an opset lacks the operator, with the family of that.
_SPELT_OUT = (
    ("LayerNormalization", "normalisation", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
    ("RMSNormalization", "normalisation", "Pow ReduceMean Add Sqrt Div Mul Mul"),
    ("Gelu", "elementwise", "Div Erf Add Mul Mul"),
    ("Gelu", "elementwise", "Mul Erf Add Mul Mul"),
    ("Swish", "elementwise", "Sigmoid Mul"),
)


@dataclass(frozen=True, slots=True)
class FusedLayers:
    """Layers in a row, of which only the last one's output is written."""

    layers: tuple[LayerCost, ...]
    #: Those that go into the weights before the model runs.
    folded: tuple[LayerCost, ...] = ()
    #: What the later layers read besides, such as a residual.
    also_reads: tuple[Tensor, ...] = ()
    #: Each is set where it is not the first layer's own.
    op: str | None = None
    family: str | None = None
    stored_as: str | None = None


def fused_groups(graph: Graph, layers: Sequence[LayerCost]) -> list[FusedLayers]:
    """Put each layer in one group."""
    flow = _Flow(graph, layers)
    groups = []
    for layer in layers:
        if layer.node not in flow.taken:
            groups.append(flow.spelt_out(layer) or flow.with_epilogue(layer))
            flow.taken.update(each.node for each in groups[-1].layers)
    # A kernel that takes integers needs no DequantizeLinear before it.
    on_integers = {group.layers[0].node for group in groups if group.stored_as}
    return [
        replace(group, family="view") if flow.only_feeds(group.layers[0], on_integers) else group
        for group in groups
    ]


class _Flow:
    """Who reads and writes each tensor."""

    def __init__(self, graph: Graph, layers: Sequence[LayerCost]) -> None:
        self.taken: set[Node] = set()
        self._places = {layer.node: place for place, layer in enumerate(layers)}
        self._writers = {t: x.node for x in layers for t in x.node.outputs if t}
        self._readers: dict[Tensor, list[LayerCost]] = {}
        for layer in layers:
            for tensor in dict.fromkeys(filter(None, (*layer.node.inputs, *layer.node.captures))):
                self._readers.setdefault(tensor, []).append(layer)
        bodies = (body.graph for node in graph.walk() for body in node.bodies)
        self._returned = {tensor for each in (graph, *bodies) for tensor in each.outputs}

    def spelt_out(self, first: LayerCost) -> FusedLayers | None:
        """Return the run of layers from here that spells out one operator, if there is one."""
        for op, family, spelling in _SPELT_OUT:
            steps = spelling.split()
            run = [first] if first.node.op == steps[0] else []
            for step in steps[1:] if run else ():
                following = [x for x in self._readers_of(run[-1]) if x.node.op == step]
                if not following or following[0].node in self.taken:
                    break
                run.append(following[0])
            inner = (reader for layer in run[:-1] for reader in self._readers_of(layer))
            if len(run) == len(steps) and all(reader in run for reader in inner):
                return FusedLayers(tuple(run), op=op, family=family)
        return None

    def with_epilogue(self, lead: LayerCost) -> FusedLayers:
        """Add to a convolution or a product its scaling, residual, activation and rounding."""
        node, group = lead.node, FusedLayers((lead,))
        if node.op not in (*_CONVOLUTIONS, *_PRODUCTS):
            return group
        has_weights = node.has_input(1) and node.input(1).role is Role.CONSTANT
        while (
            has_weights and (step := self._next(group, _AFFINE)) and not self._others(step, group)
        ):
            group = replace(group, layers=(*group.layers, step), folded=(*group.folded, step))
        if node.op == "Conv" and (step := self._next(group, ("Add", "Sum"))):
            others = self._others(step, group)
            if len(others) == 1 and others[0].shape == node.output().shape:
                # It is fused with whichever of its two inputs is made last.
                other = self._writers.get(others[0])
                if other is None or self._places[other] < self._places[node]:
                    group = replace(group, layers=(*group.layers, step), also_reads=tuple(others))
        if step := self._next(group, _ACTIVATIONS):
            group = replace(group, layers=(*group.layers, step))
        source = self._writers.get(node.input(0)) if node.domain != TFLITE else None
        if source and source.op == _DEQUANTIZE and (step := self._next(group, (_QUANTIZE,))):
            group = replace(group, layers=(*group.layers, step), stored_as="int8")
        return group

    def only_feeds(self, layer: LayerCost, nodes: set[Node]) -> bool:
        """Tell whether a layer dequantizes for those nodes alone."""
        readers = self._readers_of(layer) if layer.node.op == _DEQUANTIZE else []
        return bool(readers) and all(reader.node in nodes for reader in readers)

    def _readers_of(self, layer: LayerCost) -> list[LayerCost]:
        outputs = [tensor for tensor in layer.node.outputs if tensor]
        if len(outputs) != 1 or outputs[0] in self._returned:
            return []
        return self._readers.get(outputs[0], [])

    def _next(self, group: FusedLayers, ops: Sequence[str]) -> LayerCost | None:
        """Return the one layer that reads a group's output, if it is of these and still free."""
        match self._readers_of(group.layers[-1]):
            case [reader] if reader.node.op in ops and reader.node not in self.taken:
                return reader
        return None

    def _others(self, step: LayerCost, group: FusedLayers) -> list[Tensor]:
        own = group.layers[-1].node.outputs
        return [t for t in step.node.inputs if t and t not in own and t.role is not Role.CONSTANT]
