"""Solve the dynamic dimensions that no flag sets, where the graph leaves them only one size.

Both formats' shape rules run only forward, and on numbers. So the graph is read again at trial
sizes, with one dimension moved at a time, to see which one fixes a broken constraint. One solver
then serves both formats, and no operator needs a symbolic rule.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.constraints import (
    Constraint,
    ConstraintKey,
    cache_axes,
    find_constraints,
)
from profiler_cli.graph.ir.dimensions import (
    DeclaredInput,
    Resolution,
    ShapeClashError,
    ShapeRequest,
    Shapes,
    Slot,
    resolve,
)
from profiler_cli.graph.ir.model import Graph, Model

#: Reads the model at some shapes. ShapeClashError is raised only if the user chose them.
ReadAtShapes = Callable[[Resolution], Model]
_Sizes = Mapping[Slot, int]

#: A size of 1 broadcasts, and is too small for most kernels, so it hides constraints that this
#: size shows. Multiples of 32 halve evenly through a CNN's skip connections.
_TRIAL_SIZE = 160
_STEP = 32
#: The search ends after so many reads, or so many nodes in all.
_MAX_READS, _MAX_NODES = 64, 300_000


def read_solved(
    inputs: Sequence[DeclaredInput], request: ShapeRequest, read: ReadAtShapes
) -> Model:
    """Read a model at the requested shapes, with the sizes that follow from them and the graph."""
    resolution = resolve(inputs, request)
    try:
        model = read(resolution)
    except ShapeClashError:
        if not resolution.unset or not (solved := _Solver(inputs, request, read).solve()):
            raise
        return read(resolve(inputs, request, solved))
    if not _unconfirmed(resolution):
        return model
    caches = _cache_slots(inputs, model)
    solved = _Solver(inputs, request, read, caches, model).solve()
    final = resolve(inputs, request, solved, caches)
    return model if final == resolution else read(final)


def _unconfirmed(resolution: Resolution) -> list[Slot]:
    """Return the dimensions that may be wrong even though every node takes them."""
    unset = resolution.unset.items()
    return [
        slot for slot, each in unset if not each.is_batch and (each.is_default or each.size == 1)
    ]


def _cache_slots(inputs: Sequence[DeclaredInput], model: Model) -> set[Slot]:
    slots: set[Slot] = set()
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
    signs: Mapping[Slot, int]

    def at(self, sizes: _Sizes) -> int:
        return self.constant + sum(sign * sizes[slot] for slot, sign in self.signs.items())


class _Solver:
    """Finds a formula for each dimension that has one, by reading the graph again and again."""

    def __init__(
        self,
        inputs: Sequence[DeclaredInput],
        request: ShapeRequest,
        read: ReadAtShapes,
        caches: Collection[Slot] = (),
        known: Model | None = None,
    ) -> None:
        self._inputs, self._request, self._read, self._caches = inputs, request, read, caches
        self._start = resolve(inputs, request, None, caches)
        self._unset = self._start.unset
        self._defaults = {slot: each.size for slot, each in self._unset.items()}
        self._formulas: dict[Slot, _Formula] = {}
        self._seen: dict[Shapes, Mapping[ConstraintKey, Constraint]] = {}
        self._nodes_read = 0
        if known:
            self._seen[known.resolution.shapes] = find_constraints(known.graph)

    def solve(self) -> dict[Slot, int]:
        """Return the sizes that the graph decides."""
        self._fix_broken(self._defaults)
        if unconfirmed := [
            slot for slot in _unconfirmed(self._start) if slot not in self._formulas
        ]:
            trial = {slot: _TRIAL_SIZE for slot in unconfirmed if self._unset[slot].is_default}
            named = resolve(self._inputs, self._request, trial, self._caches).unset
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

    def _likeliest_first(self, changes: Mapping[Slot, int]) -> list[Slot]:
        """In past + new = total, solve for the total. If that is set, solve for the past."""
        has_total = len({change > 0 for change in changes.values()}) > 1

        def rank(slot: Slot) -> tuple[bool, bool, bool]:
            unset = self._unset[slot]
            return not unset.is_batch, not unset.is_default, unset.is_cache != has_total

        return sorted(changes, key=rank)[::-1]

    def _is_only_solution(
        self, key: ConstraintKey, slot: Slot, formula: _Formula, sizes: _Sizes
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

    def _completed(self, sizes: _Sizes) -> dict[Slot, int]:
        """Apply the formulas. An earlier one may use a dimension that a later one gives."""
        completed = dict(sizes)
        for slot, formula in reversed(self._formulas.items()):
            completed[slot] = formula.at(completed)
        return completed

    def _constraints(self, sizes: _Sizes) -> Mapping[ConstraintKey, Constraint]:
        resolution = resolve(self._inputs, self._request, self._completed(sizes), self._caches)
        if resolution.shapes not in self._seen and self._has_reads_left:
            try:
                graph = self._read(replace(resolution, chosen=False)).graph
            except InputError:  # a trial size may be negative, or over a limit
                graph = Graph((), (), ())
            self._nodes_read += sum(1 for _ in graph.walk())
            self._seen[resolution.shapes] = find_constraints(graph)
        return self._seen.get(resolution.shapes, {})
