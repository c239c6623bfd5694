"""Choose which layers to keep in float, from their harm and their cost, in few measurements."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from profiler_cli.core.record import Layer, LayerSensitivity

#: A float output is written, converted and often transposed. Each byte takes about as long as this
#: many MACs, which makes a network's early layers, with their large outputs, dear.
_MACS_PER_BYTE = 25
#: What any layer in float costs beyond its work, as a fraction of the model's.
_OVERHEAD = 0.003
#: A table takes no time in float, but is not to be kept there for nothing.
_SIZE_WEIGHT = 0.1
#: A prediction aims a little beyond the limit.
_SAFETY = 1.02
#: A saving of less than this fraction of the model's work is not worth a measurement.
_MIN_SAVING = 0.02


class LayerGroup(NamedTuple):
    """Layers that stay in float together."""

    names: tuple[str, ...]
    harm: float
    work_fraction: float
    parameters: int
    #: The fraction of the model's work or size, whichever the goal is.
    cost: float


def groups_of(
    layers: Sequence[LayerSensitivity], costs: Sequence[Layer], goal: str
) -> list[LayerGroup]:
    """Return a group for each layer, those that remove the most harm for their cost first."""
    works = {x.name: (x.macs or 0) + _MACS_PER_BYTE * (x.bytes_written or 0) for x in costs}
    parameters = {layer.name: layer.parameters or 0 for layer in costs}
    all_work, all_parameters, groups = sum(works.values()) or 1, sum(parameters.values()) or 1, []
    for layer in layers:
        names = layer.name, *layer.readers
        work = sum(works.get(name, 0) for name in names) / all_work
        count = sum(parameters.get(name, 0) for name in names)
        size = count / all_parameters
        cost = work + _SIZE_WEIGHT * size if goal == "latency" else size
        groups.append(LayerGroup(names, layer.harm, work, count, cost + _OVERHEAD))
    return sorted(groups, key=lambda group: -group.harm / group.cost)


class FloatLayers:
    """Proposes sets of groups. Independent errors add up, so each result predicts the others'.

    An excess is the factor by which the noise of a measured set is still too high.
    """

    def __init__(
        self,
        groups: Sequence[LayerGroup],
        is_affordable: Callable[[Sequence[LayerGroup]], bool],
        excess: float,
    ) -> None:
        """`excess` is that of the model with no layer in float."""
        self._groups, self._is_affordable = groups, is_affordable
        self._total = sum(group.harm for group in groups)
        self._excesses: dict[tuple[LayerGroup, ...], float] = {(): excess}

    def note(self, kept: tuple[LayerGroup, ...], excess: float) -> None:
        """Take in a measurement."""
        self._excesses[kept] = excess

    def next(self) -> tuple[LayerGroup, ...] | None:
        """Return the set to measure next, or None if no other is worth it."""
        passed = [kept for kept, excess in self._excesses.items() if excess <= 1]
        failed = max((kept for kept in self._excesses if kept not in passed), key=_harm)
        if not passed:
            # The floor ends a run of near misses.
            left = (self._total - _harm(failed)) / max(self._excesses[failed], 1.15)
            found = self._cheapest(self._total - left)
            return found if found not in self._excesses else None
        best = min(passed, key=_cost)
        low, high = _harm(failed), _harm(best)
        over, under = self._excesses[failed] - 1, 1 - self._excesses[best]
        found = self._cheapest(low + (high - low) * min(1, _SAFETY * over / (over + under)))
        is_cheaper = found not in self._excesses and _cost(found) < _cost(best) - _MIN_SAVING
        return found if is_cheaper else None

    def _cheapest(self, harm: float) -> tuple[LayerGroup, ...]:
        """Return a cheap set that removes so much harm, or else the most that can be afforded."""
        kept: list[LayerGroup] = []
        enough: list[tuple[LayerGroup, ...]] = []
        for group in self._groups:
            if self._is_affordable([*kept, group]):
                if _harm([*kept, group]) >= harm:
                    enough.append(_without_spare([*kept, group], harm))
                else:
                    kept.append(group)
        return min(enough, key=_cost, default=tuple(kept))


def _without_spare(groups: list[LayerGroup], harm: float) -> tuple[LayerGroup, ...]:
    for group in sorted(groups, key=lambda group: -group.cost):
        if _harm(groups) - group.harm >= harm:
            groups.remove(group)
    return tuple(groups)


def _harm(groups: Sequence[LayerGroup]) -> float:
    return sum(group.harm for group in groups)


def _cost(groups: Sequence[LayerGroup]) -> float:
    return sum(group.cost for group in groups)
