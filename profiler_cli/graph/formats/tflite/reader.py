"""Read the subgraphs of a TFLite file into the format-neutral graph.

A node that only computes a size folds away, and its output's `origin` holds the value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.tflite import shapes as tflite_shapes
from profiler_cli.graph.formats.tflite.control import Control, ControlReader, SubgraphTensor
from profiler_cli.graph.formats.tflite.flatbuffer import (
    StoredGraph,
    StoredModel,
    StoredOperator,
    StoredTensor,
)
from profiler_cli.graph.formats.tflite.probe import TensorKey
from profiler_cli.graph.formats.tflite.values import BoundOperator, KernelProber, KnownValues
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dtypes import BITS, INDEX_TYPES
from profiler_cli.graph.ir.families import CUSTOM, READS_ONLY_SHAPE, is_repeatable

_ALIGNMENT = 16
#: The name under which a rewritten file stores a size that its source computed.
COMPUTED_SIZE = "mprof/computed_size"
_FEWER_BOXES = ir.Gap("it may select fewer boxes than its outputs hold", bounded=True)


def _scratch_tensors(
    graph: StoredGraph, offsets: Mapping[int, int]
) -> dict[StoredOperator, dict[int, ir.Tensor]]:
    """Return each custom operator's scratch, by tensor index.

    Vela's plan lays the activations inside the scratch tensor. So that no byte counts twice, only
    the rest of it is scratch here.
    """
    if all(operator.domain != CUSTOM for operator in graph.operators):
        return {}
    first, last = dict.fromkeys(graph.inputs, 0), {}
    for step, operator in enumerate(graph.operators):
        first.update(dict.fromkeys(operator.outputs, step))
        last.update(dict.fromkeys((*operator.inputs, *operator.outputs), step))
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))

    def scratch_at(step: int, operator: StoredOperator) -> dict[int, ir.Tensor]:
        tensors = {}
        regions: set[range] = set()
        for index in dict.fromkeys(i for i in operator.inputs if i >= 0 and i not in first):
            entry = graph.tensors[index]
            if entry.data or entry.is_variable or not entry.shape:
                continue
            size = _nbytes(entry)
            if index in offsets:
                region = range(offsets[index], offsets[index] + size)
                if region in regions:  # older versions name it twice, as scratch and fast scratch
                    size = 0
                elif not regions:  # any other lies in a memory of its own
                    live = (i for i in first if first[i] <= step <= last.get(i, 0))
                    inside = (
                        _nbytes(graph.tensors[i]) for i in live if offsets.get(i, -1) in region
                    )
                    size = max(0, size - sum(-(-n // _ALIGNMENT) * _ALIGNMENT for n in inside))
                regions.add(region)
            tensors[index] = ir.Tensor(entry.name, entry.dtype, entry.shape, stored_bytes=size)
        return tensors

    steps = enumerate(graph.operators)
    return {each: scratch_at(step, each) for step, each in steps if each.domain == CUSTOM}


def _nbytes(entry: StoredTensor) -> int:
    return ir.Tensor(entry.name, entry.dtype, entry.shape).nbytes or 0


@dataclass(frozen=True, slots=True)
class Observed:
    """What one run left in the tensors, and how many trips each loop made."""

    shapes: Mapping[TensorKey, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[TensorKey, bytes] = field(default_factory=dict)
    trips: Mapping[StoredOperator, int] = field(default_factory=dict)


@dataclass(slots=True)
class TfliteScope:
    """The state of one reading of a subgraph."""

    index: int
    entries: list[StoredTensor]
    #: The operators that fold away once their shapes are known.
    shape_arithmetic: set[StoredOperator]
    scratch: Mapping[StoredOperator, Mapping[int, ir.Tensor]]
    #: The tensors that operators write.
    written: set[int]
    #: The shapes that the interpreter gave for the whole subgraph.
    prepared: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    tensors: dict[int, ir.Tensor] = field(default_factory=dict)
    inputs: list[ir.Tensor] = field(default_factory=list)


def folded_value(tensor: ir.Tensor) -> bytes | None:
    """Return the value of a constant that follows from the shapes of activations."""
    return tensor.origin if isinstance(tensor.origin, bytes) else None


def computes_size(node: ir.Node) -> bool:
    """Return whether a node has folded away because it only computes a size."""
    return any(folded_value(tensor) is not None for tensor in node.outputs if tensor)


class TfliteGraphReader:
    """Reads the subgraphs of one model, whose calls have passed `check_calls`."""

    def __init__(
        self, stored: StoredModel, kernels: KernelProber, observed: Observed | None = None
    ) -> None:
        """`observed` has the results of a run, which settle whatever depends on data."""
        self._stored, self._observed = stored, observed or Observed()
        self.values = KnownValues(kernels)
        self._finder = tflite_shapes.ShapeFinder(kernels, self.values)
        self._control = ControlReader(stored.graphs, self.values)
        #: The shapes that each input and output has had, over all readings of its subgraph.
        self.shapes: dict[TensorKey, set[ir.Shape]] = {}
        self._blank_scopes: dict[int, TfliteScope] = {}
        self._computed_shapes: set[ir.Tensor] = set()
        self._variables: dict[ir.Tensor, str] = {}
        self._state: dict[object, ir.Tensor] = {}

    @property
    def state(self) -> tuple[ir.Tensor, ...]:
        """The variables that the subgraphs read so far keep between inferences."""
        return tuple(self._state.values())

    def read(self, index: int, inputs: Sequence[ir.Tensor | SubgraphTensor]) -> ir.Graph:
        """Read a subgraph, given its inputs: each a tensor from outside, or a new one."""
        return self.read_rest(self.open(index, inputs))

    def open(self, index: int, inputs: Sequence[ir.Tensor | SubgraphTensor]) -> TfliteScope:
        """Begin to read a subgraph."""
        stored = self._stored.graphs[index]
        if index not in self._blank_scopes:
            written = {position for operator in stored.operators for position in operator.outputs}
            scratch = _scratch_tensors(stored, {} if index else self._stored.offsets)
            self._blank_scopes[index] = TfliteScope(
                index, [], tflite_shapes.shape_arithmetic(stored), scratch, written
            )
        blank = self._blank_scopes[index]
        scope = replace(blank, entries=list(stored.tensors), tensors={}, inputs=[])
        for position, given in zip(stored.inputs, inputs, strict=True):
            if isinstance(given, SubgraphTensor):
                given = self._new_input(given, stored.tensors[position])
                self._observe_value(given, (index, position))
                scope.inputs.append(given)
            self._note(scope, position, given)
        return scope

    def read_rest(self, scope: TfliteScope) -> ir.Graph:
        """Read all the operators of a subgraph that has been opened."""
        stored = self._stored.graphs[scope.index]
        nodes = tuple([self.read_node(scope, operator) for operator in stored.operators])
        outputs = tuple(self.operand(scope, index) for index in stored.outputs)
        return ir.Graph(nodes, tuple(scope.inputs), outputs)

    def define(self, scope: TfliteScope, index: int, entry: StoredTensor) -> None:
        """Add a constant to a subgraph, or replace a variable, for a model that is being edited."""
        scope.entries[index : index + 1] = [entry]
        self._state.pop((scope.index, index), None)
        scope.tensors[index] = self._stored_tensor(entry, (scope.index, index))
        self._computed_shapes.add(scope.tensors[index])

    def operand(self, scope: TfliteScope, index: int) -> ir.Tensor:
        """Return a tensor that has been written, or that the file stores."""
        if index not in scope.tensors:
            entry = scope.entries[index]
            if index in scope.written and not entry.is_variable:
                raise InputError(
                    f'its graph reads "{entry.name}" before it is written: it has a cycle, or '
                    "its operators are out of order. Export the model again."
                )
            scope.tensors[index] = self._stored_tensor(entry, (scope.index, index))
        return scope.tensors[index]

    def read_node(self, scope: TfliteScope, operator: StoredOperator) -> ir.Node:
        """Read one operator, and add its outputs to the scope."""
        scratch = scope.scratch.get(operator, {})
        inputs = [
            (scratch.get(i) or self.operand(scope, i)) if i >= 0 else None for i in operator.inputs
        ]
        call = BoundOperator(operator, scope.entries, inputs)
        control = self._control.read(call, self.read, self._observed.trips.get(operator))
        outcome = self._outcome(scope, call, control)
        outputs = self._outputs(scope, call, outcome.shapes, control)
        for index, tensor in zip(operator.outputs, outputs, strict=True):
            if tensor:
                self._note(scope, index, tensor)
                self._observe_value(tensor, (scope.index, index))
                if outcome.is_computed:
                    self._computed_shapes.add(tensor)
        node = ir.Node(
            next((tensor.name for tensor in outputs if tensor), operator.op),
            operator.op,
            operator.domain,
            tuple(inputs),
            outputs,
            {**operator.options, **control.attributes} if control else self._attributes(call),
            control.bodies if control else (),
            branches=operator.op in ("IF", "STABLEHLO_CASE"),
            gap=outcome.gap,
        )
        self._track_variables(node)
        return node

    def _attributes(self, call: BoundOperator) -> Mapping[str, ir.Attribute]:
        """Note the target of a reshape, from which a dimension may be solved."""
        operator, target = call.operator, next(iter(call.inputs[1:]), None)
        if operator.op == "RESHAPE" and target and self.values.peek(target):
            return {**operator.options, "shape": self.values.integers(target) or ()}
        return operator.options

    def _new_input(self, given: SubgraphTensor, entry: StoredTensor) -> ir.Tensor:
        tensor = ir.Tensor(entry.name, entry.dtype, given.shape)
        if given.source:
            self.values.set_same(tensor, given.source)
        elif given.elements is not None:
            self.values.set_elements(tensor, given.elements)
        return tensor

    def _note(self, scope: TfliteScope, index: int, tensor: ir.Tensor) -> None:
        scope.tensors[index] = tensor
        self.shapes.setdefault((scope.index, index), set()).add(tensor.shape)

    def _stored_tensor(self, entry: StoredTensor, key: TensorKey) -> ir.Tensor:
        if entry.is_variable:
            return self._state.setdefault(
                key, ir.Tensor(entry.name, entry.dtype, entry.shape, ir.Role.STATE)
            )
        if not entry.data:  # converters leave an empty tensor for an operand with no use
            tensor = ir.Tensor(entry.name, entry.dtype, (0,), ir.Role.CONSTANT, stored_bytes=0)
        else:
            size = len(entry.data) + entry.index_bytes
            origin = bytes(entry.data) if entry.name == COMPUTED_SIZE else key
            tensor = ir.Tensor(
                entry.name, entry.dtype, entry.shape, ir.Role.CONSTANT, size, entry.buffer, origin
            )
            if entry.index_bytes and (bits := BITS.get(entry.dtype or "")):
                tensor = replace(tensor, stored_values=8 * len(entry.data) // bits)
        self.values.set(tensor, entry.data)
        return tensor

    def _outcome(
        self, scope: TfliteScope, call: BoundOperator, control: Control | None
    ) -> tflite_shapes.OutputShapes:
        operator, may_be_stale = call.operator, not self._computed_shapes.isdisjoint(call.inputs)
        if control:
            if len(control.shapes) != len(operator.outputs):
                raise ValueError("a body with other outputs than its operator")
            outcome = tflite_shapes.OutputShapes(control.shapes, control.gap, may_be_stale)
        else:
            outcome = self._finder.outcome(call, may_be_stale, scope.prepared)
        shapes, gap = list(outcome.shapes), outcome.gap
        seen = [self._observed.shapes.get((scope.index, index)) for index in operator.outputs]
        if operator.op.startswith("NON_MAX_SUPPRESSION") and None in seen:
            gap = gap or _FEWER_BOXES
        for position, index in enumerate(operator.outputs):
            if index >= 0 and tflite_shapes.is_handle(scope.entries[index]):
                shapes[position] = ()
            elif seen[position] is not None and not ir.is_complete(shapes[position]):
                shapes[position], gap = seen[position], gap if control else None
        is_first = all(ir.is_complete(tensor.shape) for tensor in call.inputs if tensor)
        if is_first and not all(map(ir.is_complete, shapes)) and (not gap or gap.bounded):
            gap = ir.SHAPE_BY_DATA
        return tflite_shapes.OutputShapes(shapes, gap, outcome.is_computed)

    def _outputs(
        self,
        scope: TfliteScope,
        call: BoundOperator,
        shapes: Sequence[ir.Shape],
        control: Control | None,
    ) -> tuple[ir.Tensor | None, ...]:
        """Make an operator's tensors, with what is known of their values."""
        operator, given = call.operator, [tensor for tensor in call.inputs if tensor]
        outputs = tuple(
            ir.Tensor(scope.entries[i].name, scope.entries[i].dtype, shape) if i >= 0 else None
            for i, shape in zip(operator.outputs, shapes, strict=True)
        )
        if control:
            for tensor, source in zip(outputs, control.results, strict=False):
                if tensor and source:
                    self.values.set_same(tensor, source)
            return outputs
        is_pure = operator.domain == ir.TFLITE and is_repeatable(operator.op)
        if not (is_pure and given and all(map(ir.is_complete, shapes))):
            return outputs
        measures = (ir.TFLITE, operator.op) in READS_ONLY_SHAPE
        if not measures:
            self.values.set_computed(call, outputs)
        elif outputs and outputs[0] and ir.is_complete(given[0].shape):
            dims = given[0].dims
            self.values.set_elements(outputs[0], dims if operator.op == "SHAPE" else [len(dims)])

        is_constant = all(tensor.role is ir.Role.CONSTANT for tensor in given)
        if operator in scope.shape_arithmetic and (is_constant or measures):
            found = [self.values.get(tensor) if tensor else None for tensor in outputs]
            if None not in found:
                return tuple(map(self._as_constant, outputs, found))
        # What a runtime makes at each inference from a shape, such as a first state, is no weight.
        elif is_constant and all(folded_value(tensor) is None for tensor in given):
            return tuple(self._as_constant(tensor, None) for tensor in outputs)
        return outputs

    def _as_constant(self, tensor: ir.Tensor | None, value: bytes | None) -> ir.Tensor | None:
        if tensor is None:
            return None
        constant = replace(tensor, role=ir.Role.CONSTANT, origin=value)
        if value is None:
            self.values.set_same(constant, tensor)
        else:
            self.values.set(constant, value)
        return constant

    def _observe_value(self, tensor: ir.Tensor, key: TensorKey) -> None:
        # Real numbers matter only by way of the indices and flags that come of them.
        if key in self._observed.values and tensor.dtype in INDEX_TYPES:
            self.values.set(tensor, self._observed.values[key])

    def _track_variables(self, node: ir.Node) -> None:
        """Find the size of each resource variable from the values that go in and out of it."""
        if node.key == (ir.TFLITE, "VAR_HANDLE"):
            self._variables[node.output()] = f"{node.text('container')}/{node.text('shared_name')}"
        elif node.domain == ir.TFLITE and node.op in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            value = node.output() if node.op == "READ_VARIABLE" else node.input(1)
            name = self._variables.get(node.input(0), node.input(0).name)
            if name not in self._state or not ir.is_complete(self._state[name].shape):
                self._state[name] = replace(value, name=name, role=ir.Role.STATE)
