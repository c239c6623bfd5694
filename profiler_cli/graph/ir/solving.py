"""Solve the dynamic dimensions that no flag sets, where the graph leaves them only one size.

A constraint is two sizes that an operator needs to be equal, such as the channels of its input and
of its weights.

Both formats' shape rules run only forward, and on numbers. So the graph is read again at trial
sizes, with one dimension moved at a time, to see which one fixes a broken constraint. One solver
then serves both formats, and no operator needs a symbolic rule.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir import dimensions
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.families import BROADCASTING, CACHE_OPERANDS, weight_position

#: Reads the model at some shapes. ShapeClashError is raised only if the user chose them.
ReadAtShapes = Callable[[dimensions.Resolution], ir.Model]
_Sizes = Mapping[dimensions.Slot, int]
#: A size of 1 broadcasts, and is too small for most kernels, so it hides constraints that this
#: size shows. Multiples of 32 halve evenly through a CNN's skip connections.
_TRIAL_SIZE = 160
_STEP = 32
#: The search ends after so many reads, or so many nodes in all.
_MAX_READS, _MAX_NODES = 64, 300_000


class Constraint(NamedTuple):
    """Two sizes that a node needs to be equal."""

    left: int
    right: int
    #: Whether the node also takes a 1 on either side.
    broadcasts: bool = False

    @property
    def difference(self) -> int:
        """The left size minus the right size."""
        return self.left - self.right

    @property
    def is_broken(self) -> bool:
        """Whether the node cannot take these sizes."""
        return self.left != self.right and not (self.broadcasts and 1 in (self.left, self.right))


#: Names one constraint of one node, at any input shapes.
ConstraintKey = tuple[str, ...]
_RULES = ir.OperatorRules[Callable[[ir.Node], Iterable[Constraint]]]()

_CONCATENATIONS = ir.operator_keys("Concat", tflite="CONCATENATION")


def find_constraints(graph: ir.Graph) -> dict[ConstraintKey, Constraint]:
    """Return the constraints of the nodes whose inputs have their shapes, in the graph's order."""
    found: dict[ConstraintKey, Constraint] = {}
    for node in graph.nodes:
        for number, constraint in enumerate(_constraints(node)):
            found[node.name, node.op, str(number)] = constraint
        bodies = [find_constraints(body.graph) for body in node.bodies if body.repeats != 0]
        # Where data chooses the branch, only what every branch needs is needed.
        others = [set(body.values()) for body in bodies[1:]] if node.branches else []
        for key, each in bodies[0].items() if bodies else ():
            if all(each in other for other in others):
                found[node.name, *key] = each
    return found


def cache_axes(graph: ir.Graph) -> Iterator[tuple[ir.Tensor, int]]:
    """Yield the tensors that hold a key-value cache, each with the axis along which it grows."""
    nodes = list(graph.walk())
    returned = {tensor for each in (graph, *graph.subgraphs()) for tensor in each.outputs}
    read = {tensor for node in nodes for tensor in node.inputs}
    for node in nodes:
        yield from ((past, -2) for past in node.given(CACHE_OPERANDS.get(node.key, ())))
        # A cache is extended by the new tokens, attended to, and returned for the next call.
        is_kept = node.key in _CONCATENATIONS and not returned.isdisjoint(node.outputs)
        if is_kept and node.has_input(0) and not read.isdisjoint(node.outputs):
            yield node.input(0), node.integer("axis")


def _constraints(node: ir.Node) -> Iterator[Constraint]:
    rule = _broadcast if node.key in BROADCASTING else _RULES.get(node.key)
    try:
        yield from rule(node) if rule else ()
    except (ir.UnknownShapeError, LookupError, ValueError, ZeroDivisionError):
        return  # a node with too few operands or axes constrains nothing


def _broadcast(node: ir.Node) -> Iterator[Constraint]:
    if "broadcast" in node.attributes:  # before opset 7, an attribute aligned the axes
        return
    first, *others = (tensor.dims[::-1] for tensor in node.inputs if tensor)
    for other in others:
        yield from (Constraint(a, b, True) for a, b in zip(first, other, strict=False))
        first = tuple(b if a == 1 else a for a, b in zip_longest(first, other, fillvalue=1))


@_RULES.add("Concat", tflite="CONCATENATION")
def _other_axes(node: ir.Node) -> Iterator[Constraint]:
    first, *others = (tensor.dims for tensor in node.inputs if tensor)
    joined = node.integer("axis") % len(first)
    for other in others:
        yield from (Constraint(first[i], other[i]) for i in range(len(first)) if i != joined)


@_RULES.add("Conv ConvInteger DeformConv QLinearConv", ort="FusedConv")
def _channels_first(node: ir.Node) -> Iterator[Constraint]:
    weight = node.input(weight_position(node.op))
    yield Constraint(node.input(0).dims[1], weight.dims[1] * node.integer("group", 1))


@_RULES.add("BatchNormalization ConvTranspose InstanceNormalization")
def _row_for_each_channel(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[1], node.input(1).dims[0])


@_RULES.add(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
    tflite="CONV_2D UNIDIRECTIONAL_SEQUENCE_RNN",
)
def _last_axes(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(1).dims[-1])


@_RULES.add(tflite="DEPTHWISE_CONV_2D")
def _multiplied_channels(node: ir.Node) -> Iterator[Constraint]:
    multiplier = node.integer("depth_multiplier") or 1
    yield Constraint(node.input(0).dims[-1] * multiplier, node.input(1).dims[-1])


@_RULES.add(tflite="CONV_3D")
def _channels_of_a_volume(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(1).dims[-2])


@_RULES.add(tflite="TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _channels_of_a_transposed_convolution(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(2).dims[-1], node.input(1).dims[-1])


@_RULES.add(tflite="FULLY_CONNECTED")
def _features(node: ir.Node) -> Iterator[Constraint]:
    """Without `keep_num_dims` the kernel flattens its input, so the last axis need not match."""
    if len(node.input(0).dims) <= 2 or node.integer("keep_num_dims"):
        yield from _last_axes(node)


@_RULES.add(
    "Gemm MatMul MatMulInteger QLinearMatMul",
    ort="DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat QGemm",
    tflite="BATCH_MATMUL",
)
def _inner_sizes(node: ir.Node) -> Iterator[Constraint]:
    left = node.input(0).dims
    right = node.input(weight_position(node.op)).dims
    flags = ("adj_x", "adj_y") if node.domain == ir.TFLITE else ("transA", "transB")
    yield Constraint(
        left[-2 if node.integer(flags[0]) else -1],
        right[-1 if node.integer(flags[1]) or len(right) == 1 else -2],
    )


@_RULES.add(ort="MatMulBnb4 MatMulNBits")
def _packed_rows(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.integer("K"))


@_RULES.add("GRU LSTM RNN")
def _features_and_state(node: ir.Node) -> Iterator[Constraint]:
    yield from _last_axes(node)
    directions, _, units = node.input(2).dims
    layout = node.integer("layout")
    for state in (tensor.dims for tensor in node.given((5, 6))):
        yield Constraint(state[layout], directions)
        yield Constraint(state[1 - layout], node.input(0).dims[1 - layout])
        yield Constraint(state[2], units)


@_RULES.add(tflite="UNIDIRECTIONAL_SEQUENCE_LSTM")
def _features_of_a_gate(node: ir.Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(4).dims[-1])


@_RULES.add("Reshape", tflite="RESHAPE")
def _element_count(node: ir.Node) -> Iterator[Constraint]:
    """The reader notes the target of a Reshape that it rejects."""
    dims, target = node.input(0).dims, node.integers("shape")
    if not target:
        yield Constraint(math.prod(dims), node.output().size)
    elif -1 not in target:
        sizes = (size or dims[axis] for axis, size in enumerate(target))
        yield Constraint(math.prod(dims), math.prod(sizes))


@_RULES.add(ort="GroupQueryAttention")
def _grouped_cache(node: ir.Node) -> Iterator[Constraint]:
    """A cache that grows holds the total less the new tokens. A shared buffer may hold more."""
    _, new, width = node.input(0).dims
    heads, cache_heads = node.integer("num_heads"), node.integer("kv_num_heads")
    head_size = width // (heads if node.has_input(1) else heads + 2 * cache_heads)
    for past in (tensor.dims for tensor in node.given((3, 4))):
        yield Constraint(past[1], cache_heads)
        if not node.integer("kv_cache_bit_width"):
            yield Constraint(past[3], head_size)
    if total := node.integer("total_length"):
        yield Constraint(new + (node.input(3).dims[2] if node.has_input(3) else 0), total)


@_RULES.add("Attention", ort="MultiHeadAttention")
def _cache_of_each_head(node: ir.Node) -> Iterator[Constraint]:
    query, past = node.input(0).dims, node.input(min(CACHE_OPERANDS[node.key])).dims
    heads = node.integer("num_heads") or node.integer("q_num_heads")
    yield Constraint(past[3], query[2] // heads if len(query) == 3 else query[-1])


def read_solved(
    inputs: Sequence[dimensions.DeclaredInput], request: dimensions.ShapeRequest, read: ReadAtShapes
) -> ir.Model:
    """Read a model at the requested shapes, with the sizes that follow from them and the graph."""
    resolution = dimensions.resolve(inputs, request)
    try:
        model = read(resolution)
    except dimensions.ShapeClashError:
        if not resolution.unset or not (solved := _Solver(inputs, request, read).solve()):
            raise
        return read(dimensions.resolve(inputs, request, solved))
    if not _unconfirmed(resolution):
        return model
    caches = _cache_slots(inputs, model)
    solved = _Solver(inputs, request, read, caches, model).solve()
    final = dimensions.resolve(inputs, request, solved, caches)
    return model if final == resolution else read(final)


def _unconfirmed(resolution: dimensions.Resolution) -> list[dimensions.Slot]:
    """Return the dimensions that may be wrong even though every node takes them."""
    unset = resolution.unset.items()
    return [
        slot for slot, each in unset if not each.is_batch and (each.is_default or each.size == 1)
    ]


def _cache_slots(
    inputs: Sequence[dimensions.DeclaredInput], model: ir.Model
) -> set[dimensions.Slot]:
    slots: set[dimensions.Slot] = set()
    positions = {tensor: position for position, tensor in enumerate(model.graph.inputs)}
    for tensor, axis in cache_axes(model.graph):
        position = positions.get(tensor)
        if position is not None and (dims := inputs[position].dims):
            dim = dims[axis % len(dims)]
            slots.add(dim if isinstance(dim, str) else (position, axis % len(dims)))
    return slots


@dataclass(frozen=True, slots=True)
class _Formula:
    """A dimension as a constant plus or minus other dimensions."""

    constant: int
    signs: Mapping[dimensions.Slot, int]

    def at(self, sizes: _Sizes) -> int:
        return self.constant + sum(sign * sizes[slot] for slot, sign in self.signs.items())


class _Solver:
    """Finds a formula for each dimension that has one, by reading the graph again and again."""

    def __init__(
        self,
        inputs: Sequence[dimensions.DeclaredInput],
        request: dimensions.ShapeRequest,
        read: ReadAtShapes,
        caches: Collection[dimensions.Slot] = (),
        known: ir.Model | None = None,
    ) -> None:
        self._inputs, self._request, self._read, self._caches = inputs, request, read, caches
        self._start = dimensions.resolve(inputs, request, None, caches)
        self._unset = self._start.unset
        self._defaults = {slot: each.size for slot, each in self._unset.items()}
        self._formulas: dict[dimensions.Slot, _Formula] = {}
        self._seen: dict[dimensions.Shapes, Mapping[ConstraintKey, Constraint]] = {}
        self._nodes_read = 0
        if known:
            self._seen[known.resolution.shapes] = find_constraints(known.graph)

    def solve(self) -> dict[dimensions.Slot, int]:
        """Return the sizes that the graph decides."""
        self._fix_broken(self._defaults)
        if unconfirmed := [
            slot for slot in _unconfirmed(self._start) if slot not in self._formulas
        ]:
            trial = {slot: _TRIAL_SIZE for slot in unconfirmed if self._unset[slot].is_default}
            named = dimensions.resolve(self._inputs, self._request, trial, self._caches).unset
            following = {slot: each.size for slot, each in named.items() if each.size != 1}
            self._fix_broken(self._defaults | dict.fromkeys(unconfirmed, _TRIAL_SIZE) | following)
            self._fix_broken(self._defaults)
        sizes = self._completed(self._defaults)
        return {slot: sizes[slot] for slot in self._formulas}

    def _fix_broken(self, sizes: _Sizes) -> None:
        """Solve the constraints that some sizes break. Each solution may bring more into view."""
        tried: set[ConstraintKey] = set()
        while True:
            for key, constraint in self._constraints(sizes).items():
                if constraint.is_broken and key not in tried:
                    tried.add(key)
                    if self._solve(key, constraint.difference, sizes):
                        break
            else:
                return

    def _solve(self, key: ConstraintKey, difference: int, sizes: _Sizes) -> bool:
        changes = {}
        for slot in (slot for slot in sizes if slot not in self._formulas):
            moved = self._difference(key, {**sizes, slot: sizes[slot] + _STEP})
            if moved is not None and moved != difference:
                changes[slot] = moved - difference
        # Height x width has many solutions, and a batch must not grow to fill a dense layer.
        must_be_sum = len(changes) > 1 or any(self._unset[slot].is_batch for slot in changes)
        if must_be_sum and not self._is_sum(key, difference, sizes, changes):
            return False
        for slot in self._likeliest_first(changes):
            steps, rest = divmod(-difference * _STEP, changes[slot])
            signs = {other: -changes[other] // changes[slot] for other in changes if other != slot}
            # A size that names gave may itself rest on this one's default, which stays a guess.
            if self._unset[slot].is_default and not all(self._unset[s].is_default for s in signs):
                continue
            formula = _Formula(sizes[slot] + steps - _Formula(0, signs).at(sizes), signs)
            if not rest and self._is_only_solution(key, slot, formula, sizes):
                self._formulas[slot] = formula
                return True
        return False

    def _is_sum(self, key: ConstraintKey, difference: int, sizes: _Sizes, changes: _Sizes) -> bool:
        if any(abs(change) != _STEP for change in changes.values()):
            return False
        all_moved = {**sizes, **{slot: sizes[slot] + _STEP for slot in changes}}
        return self._difference(key, all_moved) == difference + sum(changes.values())

    def _likeliest_first(self, changes: Mapping[dimensions.Slot, int]) -> list[dimensions.Slot]:
        """In past + new = total, solve for the total. If that is set, solve for the past."""
        has_total = len({change > 0 for change in changes.values()}) > 1

        def rank(slot: dimensions.Slot) -> tuple[bool, bool, bool]:
            unset = self._unset[slot]
            return not unset.is_batch, not unset.is_default, unset.is_cache != has_total

        return sorted(changes, key=rank)[::-1]

    def _is_only_solution(
        self, key: ConstraintKey, slot: dimensions.Slot, formula: _Formula, sizes: _Sizes
    ) -> bool:
        size, final = formula.at(sizes), formula.at(self._completed(self._defaults))
        minimum = 0 if self._unset[slot].is_cache else 1
        if size < minimum:  # the trial sizes exceed a total that is set
            size, sizes = final, self._defaults
        if final < minimum or self._difference(key, {**sizes, slot: size}) != 0:
            return False
        # A stride or a slice gives several sizes the same result.
        near = (each for each in (size - 1, size + 1) if each >= minimum)
        if any(self._difference(key, {**sizes, slot: each}) == 0 for each in near):
            return False
        return not self._difference(key, {**self._defaults, slot: final}) and self._has_reads_left

    @property
    def _has_reads_left(self) -> bool:
        return len(self._seen) < _MAX_READS and self._nodes_read < _MAX_NODES

    def _difference(self, key: ConstraintKey, sizes: _Sizes) -> int | None:
        """Return how far a constraint is from holding, or None if the read stops short of it."""
        constraint = self._constraints(sizes).get(key)
        return None if constraint is None else constraint.difference

    def _completed(self, sizes: _Sizes) -> dict[dimensions.Slot, int]:
        """Apply the formulas. An earlier one may use a dimension that a later one gives."""
        completed = dict(sizes)
        for slot, formula in reversed(self._formulas.items()):
            completed[slot] = formula.at(completed)
        return completed

    def _constraints(self, sizes: _Sizes) -> Mapping[ConstraintKey, Constraint]:
        resolution = dimensions.resolve(
            self._inputs, self._request, self._completed(sizes), self._caches
        )
        if resolution.shapes not in self._seen and self._has_reads_left:
            try:
                graph = self._read(replace(resolution, chosen=False)).graph
            except InputError:  # a trial size may be negative, or over a limit
                graph = ir.Graph((), (), ())
            self._nodes_read += sum(1 for _ in graph.walk())
            self._seen[resolution.shapes] = find_constraints(graph)
        return self._seen.get(resolution.shapes, {})
