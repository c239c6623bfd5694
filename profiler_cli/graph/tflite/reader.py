"""From the subgraphs in a TFLite file to the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from profiler_cli.errors import InputError
from profiler_cli.graph.dtypes import BITS
from profiler_cli.graph.families import is_repeatable
from profiler_cli.graph.loops import Scalar
from profiler_cli.graph.model import (
    TFLITE,
    Gap,
    Graph,
    Node,
    Role,
    Shape,
    Tensor,
    is_complete,
)
from profiler_cli.graph.tflite.control import Subgraphs, read_control
from profiler_cli.graph.tflite.flatbuffer import StoredModel, StoredOperator, StoredTensor

_SIZED_BY_DATA = ("WHERE", "UNIQUE", "SEGMENT_SUM")

_Operands = Sequence[Tensor | None]


class GraphReader:
    """Reads the subgraphs of one model, whose calls have passed `check_calls`."""

    def __init__(
        self,
        stored: StoredModel,
        shapes: Mapping[tuple[int, int], tuple[int, ...]],
        resized: bool,
        unknown_shape: Gap,
    ) -> None:
        """`shapes` overrule the file's, which are stale when the inputs have been `resized`."""
        self._stored = stored
        self._shapes = shapes
        self._resized = resized
        self._unknown_shape = unknown_shape
        self._scalars: dict[Tensor, Scalar] = {}
        self._variables: dict[Tensor, str] = {}
        self._state: dict[object, Tensor] = {}

    @property
    def state(self) -> tuple[Tensor, ...]:
        """The variables that the subgraphs read so far keep between inferences."""
        return tuple(self._state.values())

    def read(self, index: int, inputs: Sequence[Tensor | Shape]) -> Graph:
        """Read a subgraph, given its inputs: each a tensor from outside, or a new one's shape."""
        stored = self._stored.graphs[index]
        tensors: dict[int, Tensor] = {}
        own_inputs = []
        for position, given in zip(stored.inputs, inputs, strict=True):
            if not isinstance(given, Tensor):
                given = Tensor(stored.tensors[position].name, stored.tensors[position].dtype, given)
                own_inputs.append(given)
            tensors[position] = given
        written = {position for operator in stored.operators for position in operator.outputs}

        def operand(position: int) -> Tensor:
            if position not in tensors:
                entry = stored.tensors[position]
                if position in written and not entry.is_variable:
                    raise InputError(
                        f'its graph reads "{entry.name}" before it is written: it has a cycle, or '
                        "its operators are out of order. Export the model again."
                    )
                tensors[position] = self._stored_tensor(entry, (index, position))
            return tensors[position]

        nodes = []
        for operator in stored.operators:
            operands = [operand(i) if i >= 0 else None for i in operator.inputs]
            node = self._read_node(index, operator, operands)
            tensors.update((i, t) for i, t in zip(operator.outputs, node.outputs, strict=True) if t)
            self._track_variables(node)
            nodes.append(node)
        return Graph(tuple(nodes), tuple(own_inputs), tuple(map(operand, stored.outputs)))

    def _stored_tensor(self, entry: StoredTensor, key: tuple[int, int]) -> Tensor:
        if entry.is_variable:
            return self._state.setdefault(
                key, Tensor(entry.name, entry.dtype, entry.shape, Role.STATE)
            )
        if not entry.data_bytes:  # converters leave an empty tensor for an operand with no use
            return Tensor(entry.name, entry.dtype, (0,), Role.CONSTANT)
        tensor = Tensor(
            entry.name, entry.dtype, entry.shape, Role.CONSTANT, entry.data_bytes, entry.buffer, key
        )
        self._scalars[tensor] = entry.scalar
        return tensor

    def _read_node(self, graph: int, operator: StoredOperator, inputs: _Operands) -> Node:
        op, domain = operator.op, operator.domain
        subgraphs = Subgraphs(self._stored.graphs, self.read, self._scalars.get)
        bodies, gap, shapes = read_control(operator, inputs, subgraphs)
        shapes = shapes or [
            self._shape(graph, i, operator) if i >= 0 else () for i in operator.outputs
        ]

        given = [tensor for tensor in inputs if tensor]
        complete = all(map(is_complete, shapes))
        if op.startswith("NON_MAX_SUPPRESSION"):
            gap = Gap("it may select fewer boxes than its outputs hold", bounded=True)
        if not complete and all(is_complete(t.shape) for t in given) and (not gap or gap.bounded):
            gap = self._unknown_shape

        pure = domain == TFLITE and is_repeatable(op) and not bodies
        constant = bool(given) and all(tensor.role is Role.CONSTANT for tensor in given)
        role = Role.CONSTANT if pure and constant and complete else Role.ACTIVATION
        entries = self._stored.graphs[graph].tensors
        outputs = tuple(
            Tensor(entries[i].name, entries[i].dtype, shape, role) if i >= 0 else None
            for i, shape in zip(operator.outputs, shapes, strict=True)
        )
        return Node(
            next((tensor.name for tensor in outputs if tensor), op),
            op,
            domain,
            tuple(inputs),
            outputs,
            operator.options,
            bodies,
            branches=op in ("IF", "STABLEHLO_CASE"),
            gap=gap,
        )

    def _shape(self, graph: int, index: int, operator: StoredOperator) -> Shape:
        entry = self._stored.graphs[graph].tensors[index]
        if BITS.get(entry.dtype or "") == 0:
            return ()
        if (graph, index) in self._shapes:
            return self._shapes[graph, index]
        if entry.signature and None in entry.signature:
            return entry.signature
        if operator.op in _SIZED_BY_DATA and index == operator.outputs[0]:
            return (None, *entry.shape[1:])
        if not entry.has_rank and operator.domain != TFLITE:
            return None
        return (None,) * len(entry.shape) if self._resized else entry.shape

    def _track_variables(self, node: Node) -> None:
        """Find the size of each resource variable from the values that go in and out of it."""
        if node.key == (TFLITE, "VAR_HANDLE"):
            self._variables[node.output()] = f"{node.text('container')}/{node.text('shared_name')}"
        elif node.domain == TFLITE and node.op in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            value = node.output() if node.op == "READ_VARIABLE" else node.input(1)
            name = self._variables.get(node.input(0), node.input(0).name)
            if name not in self._state or not is_complete(self._state[name].shape):
                self._state[name] = replace(value, name=name, role=Role.STATE)
