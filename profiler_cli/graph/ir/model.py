"""The format-neutral graph that every analysis reads, and the limits on its size.

Nodes keep their format's operator names and operand positions. Reports then use the names that
people see in their own tools, and one rule can list the operators of both formats.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Literal, TypeVar

from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.dimensions import Resolution
from profiler_cli.graph.ir.dtypes import packed_bytes

MAX_NODES = 1_000_000
MAX_DEPTH = 64
#: Far beyond any real model, and far enough within a float for every sum and ratio.
_MAX_MAGNITUDE = 10**100
Shape = tuple[int | None, ...] | None
Attribute = int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]
Format = Literal["onnx", "tflite", "ort", "gguf"]
#: An operator's domain and name.
OperatorKey = tuple[str, str]
_T = TypeVar("_T")
#: Operator domains. Standard ONNX has the empty one, and a custom operator any other.
ORT = "com.microsoft"
ML = "ai.onnx.ml"
TFLITE = "tflite"
#: The domain of the operators that a rewrite adds, or that a GGUF file implies and ONNX lacks.
MPROF = "mprof"
#: The key in a file's metadata which says that generated inputs set its int8 ranges.
RANDOM_RANGES_KEY = "mprof.random_calibration"


def check_nodes(count: int) -> None:
    """Reject a graph that has too many nodes, counting each call of a function or subgraph."""
    if count > MAX_NODES:
        raise InputError(f"it has more than {MAX_NODES:,} nodes, the limit. Split the model.")


def check_depth(depth: int) -> None:
    """Reject subgraphs that nest too deeply, such as a subgraph that calls itself."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"its subgraphs nest more than {MAX_DEPTH} deep, the limit. Flatten the control flow."
        )


def check_magnitude(kind: str, name: str, count: int) -> None:
    """Reject a tensor or a layer whose sizes and trip counts multiply to an absurd number."""
    if count > _MAX_MAGNITUDE:
        raise InputError(
            f'its {kind} "{name}" is too large to count, at over 1e100. Check its shapes and loops.'
        )


class UnknownShapeError(Exception):
    """A formula needs a shape that is not known before the model runs."""


class OperandError(Exception):
    """A shape rule finds that a node cannot take its inputs. The message is a clause."""


class Role(Enum):
    """What kind of memory a tensor needs."""

    ACTIVATION = auto()
    CONSTANT = auto()  # stored in the file, or computed from constants alone
    STATE = auto()  # kept from one inference to the next


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """An edge of the graph. Tensors compare by identity, since names need not be unique."""

    name: str
    dtype: str | None
    shape: Shape
    role: Role = Role.ACTIVATION
    #: The size in the file, where shape and type do not give it (sparse data, strings).
    stored_bytes: int | None = None
    #: Constants with the same number here share their data.
    buffer: int | None = None
    #: Where a constant's data lies, in terms that only its format's storage class understands.
    origin: object = field(default=None, repr=False)
    #: How many of a sparse tensor's elements the file lists.
    stored_values: int | None = None
    _size: int | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sizes = [size for size in self.shape or () if size]
        if sizes and min(sizes) < 0:
            raise InputError(f'its tensor "{self.name}" has a negative size. Export it again.')
        check_magnitude("tensor", self.name, math.prod(sizes))
        object.__setattr__(self, "_size", math.prod(self.dims) if is_complete(self.shape) else None)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, for a formula that needs all of it."""
        if not is_complete(self.shape):
            raise UnknownShapeError(self.name)
        return self.shape  # type: ignore[return-value]

    @property
    def size(self) -> int:
        """The number of elements."""
        if self._size is None:
            raise UnknownShapeError(self.name)
        return self._size

    @property
    def nbytes(self) -> int | None:
        """The size in bytes, or None when it depends on data."""
        if self.stored_bytes is not None:
            return self.stored_bytes
        return None if self._size is None else packed_bytes(self._size, self.dtype)


@dataclass(frozen=True, slots=True)
class Gap:
    """Why a node cannot be counted exactly."""

    reason: str
    #: Whether the shapes and trip counts in the graph are a maximum that the file declares.
    bounded: bool = False
    #: How the node rejects its inputs, worded to follow its name. Its cost is then unknown.
    rejection: str | None = None
    #: Whether the values of the inputs decide the work, so that other data takes another time.
    by_data: bool = False


BRANCH_BY_DATA = Gap(
    "its branch depends on data, so the costlier one is counted", bounded=True, by_data=True
)
ONE_BRANCH_FITS = Gap(
    "its branch depends on data, and only the one that is counted can take these shapes",
    bounded=True,
    by_data=True,
)
CHANGING_SHAPE = Gap("a value that it carries changes shape from trip to trip")
SHAPE_BY_DATA = Gap("its output shape depends on data", by_data=True)


@dataclass(frozen=True, slots=True)
class Body:
    """A subgraph, and how often its node runs it (None when that depends on data)."""

    graph: "Graph"
    repeats: int | None = 1
    #: Which trip this is, in a loop that has a body for each because their shapes differ.
    trip: int | None = None
    #: The subgraph's number in a TFLite file.
    subgraph: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An operator. Operands keep their format's positions, with None for an absent one."""

    name: str
    op: str
    domain: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    bodies: tuple[Body, ...] = ()
    #: Whether only one of the bodies runs.
    branches: bool = False
    #: Tensors of the enclosing graphs that the bodies read.
    captures: tuple[Tensor, ...] = ()
    gap: Gap | None = None

    @property
    def key(self) -> OperatorKey:
        """The node's key in tables of operators."""
        return self.domain, self.op

    @property
    def folded(self) -> bool:
        """Whether the node only prepares weights, which a runtime does once, before inference."""
        for output in self.outputs:
            if output is not None:
                return output.role is Role.CONSTANT
        return False

    @property
    def is_convolution(self) -> bool:
        """Whether the node is a convolution of any kind, in any domain."""
        return "conv" in self.op.lower() and "convert" not in self.op.lower()

    def has_input(self, position: int) -> bool:
        """Return whether an optional input is given."""
        return position < len(self.inputs) and self.inputs[position] is not None

    def input(self, position: int) -> Tensor:
        """Return a required input, or raise IndexError."""
        return _required(self.inputs, position)

    def given(self, positions: Iterable[int]) -> list[Tensor]:
        """Return the inputs at these positions, without the absent ones."""
        return [self.input(position) for position in positions if self.has_input(position)]

    def output(self, position: int = 0) -> Tensor:
        """Return a required output, or raise IndexError."""
        return _required(self.outputs, position)

    def integer(self, name: str, default: int = 0) -> int:
        """Return an integer attribute."""
        value = self.attributes.get(name)
        return value if isinstance(value, int) else default

    def integers(self, name: str) -> tuple[int, ...]:
        """Return an attribute that lists integers, empty when it is absent."""
        value = self.attributes.get(name)
        return tuple(map(int, value)) if isinstance(value, tuple) else ()

    def text(self, name: str, default: str = "") -> str:
        """Return a string attribute."""
        value = self.attributes.get(name)
        return value if isinstance(value, str) else default


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    """Nodes in the order in which they run."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def walk(self) -> Iterator[Node]:
        """Yield every node, those of a body before the node that runs it."""
        for node in self.nodes:
            for body in node.bodies:
                yield from body.graph.walk()
            yield node

    def subgraphs(self) -> list["Graph"]:
        """List the bodies of all nodes, at any depth."""
        return [body.graph for node in self.walk() for body in node.bodies]

    def running(self, steps: Iterable[Node]) -> "Graph":
        """Return the graph with other steps. Each weight is prepared just before its first use."""
        steps = list(steps)
        folded = [node for node in (*self.nodes, *steps) if node.folded]
        places = {node: place for place, node in enumerate(folded)}
        writers = tensor_writers(folded)
        nodes: dict[Node, None] = {}

        def prepare(tensors: Iterable[Tensor | None]) -> None:
            found, waiting = set(), list(tensors)
            while waiting:
                tensor = waiting.pop()
                if tensor and (node := writers.pop(tensor, None)) and node not in nodes:
                    found.add(node)
                    waiting += node.inputs + node.captures
            nodes.update(dict.fromkeys(sorted(found, key=places.__getitem__)))

        for node in steps:
            if not node.folded:
                prepare(node.inputs + node.captures)
                nodes[node] = None
        prepare(self.outputs)
        return replace(self, nodes=tuple(nodes))

    def time_major_batch(self) -> int | None:
        """Return the second dimension of an input that a recurrent layer reads step by step."""
        for node in self.nodes:
            is_recurrent = not node.domain and node.op in ("LSTM", "GRU", "RNN")
            if is_recurrent and not node.integer("layout") and node.inputs[0] in self.inputs:
                shape = node.input(0).shape or ()
                return shape[1] if len(shape) == 3 else None
        return None

    def is_convolved(self, tensor: Tensor) -> bool:
        """Return whether a tensor reaches a convolution with its shape unchanged."""
        same = {tensor}
        for node in self.nodes:
            if not same.isdisjoint(node.inputs):
                if node.is_convolution:
                    return True
                same.update(t for t in node.outputs if t and t.shape == tensor.shape)
        return False


@dataclass(frozen=True, slots=True)
class Model:
    """A model file, read at definite input shapes."""

    path: Path
    format: Format
    graph: Graph
    resolution: Resolution
    state: tuple[Tensor, ...] = ()
    #: The files of external weights. Counting needs none of them, so they may be missing.
    external_files: tuple[Path, ...] = ()
    #: The files that end before their weights do. Counting needs only their headers.
    cut_files: tuple[Path, ...] = ()
    signature: str | None = None
    #: The names that the signature gives the inputs, and the outputs.
    aliases: tuple[str, ...] = ()
    output_aliases: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Those of the warnings that say what mprof had to guess, apart from a dimension's size.
    guesses: tuple[str, ...] = ()
    #: False when only the inputs and outputs could be read, so that nothing can be counted.
    has_layers: bool = True
    #: Whether an input's shape differs from the one that a TFLite file stores.
    resized: bool = False
    #: The scale and zero point of each input and output of a TFLite model that is quantized.
    quantization: Mapping[Tensor, tuple[float, int]] = field(default_factory=dict)
    #: What Model Explorer calls those nodes of the main graph that it does not know by name.
    node_aliases: Mapping[Node, str] = field(default_factory=dict)
    #: The inputs of an ONNX model that are declared with a dynamic dimension.
    dynamic_inputs: frozenset[str] = frozenset()
    #: Whether the file's metadata has RANDOM_RANGES_KEY.
    has_random_ranges: bool = False

    @property
    def missing_files(self) -> list[Path]:
        """The external weight files that do not exist."""
        return [file for file in self.external_files if not file.exists()]

    def require_weights(self) -> None:
        """Raise InputError if a file of weights is missing or cut short."""
        if self.cut_files:
            raise InputError(f'"{self.cut_files[0].name}" is cut short. Download it again.')
        if missing := self.missing_files:
            raise missing_data(missing[0], self.path)


def missing_data(file: Path, model_path: Path) -> InputError:
    """Return the error for a missing weight file, which names the folder to put it in."""
    name = file.relative_to(model_path.parent).as_posix()
    return InputError(
        f'its external data file "{name}" is missing. Put it in {model_path.parent}{os.sep}'
    )


def tensor_writers(nodes: Iterable[Node]) -> dict[Tensor, Node]:
    """Return the node that writes each tensor, in the nodes' order."""
    return {tensor: node for node in nodes for tensor in node.outputs if tensor}


def is_complete(shape: Shape) -> bool:
    """Return whether the rank and every dimension are known."""
    return shape is not None and None not in shape


def operator_keys(
    onnx: str = "", ort: str = "", tflite: str = "", ml: str = ""
) -> Set[OperatorKey]:
    """Turn operator names, separated by spaces, into an ordered set of `Node.key` values."""
    groups = (("", onnx), (ORT, ort), (TFLITE, tflite), (ML, ml))
    return {(domain, op): None for domain, names in groups for op in names.split()}.keys()


def operator_table(*rows: tuple[_T, Set[OperatorKey]]) -> dict[OperatorKey, _T]:
    """Build a table from rows that each have a value and the operators that share it."""
    return {key: value for value, keys in rows for key in keys}


class OperatorRules(dict[OperatorKey, _T]):
    """A table with a function for each operator."""

    def add(
        self, onnx: str = "", ort: str = "", tflite: str = "", ml: str = ""
    ) -> Callable[[_T], _T]:
        """Return a decorator that registers a function for the named operators."""

        def register(rule: _T) -> _T:
            self.update(dict.fromkeys(operator_keys(onnx, ort, tflite, ml), rule))
            return rule

        return register


def _required(operands: tuple[Tensor | None, ...], position: int) -> Tensor:
    tensor = operands[position]
    if tensor is None:
        raise IndexError(f"operand {position} is absent")
    return tensor
