"""How `--by` groups layers: by operator, or by the module that their names begin with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from profiler_cli.core.record import Result
from profiler_cli.report.document import Column, View

TOP_LEVEL = "(top level)"
#: A module with more of the work than this says nothing, so it is split into its parts.
_MAX_FRACTION = 0.9


class Named(Protocol):
    """Any row that stands for a layer."""

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...


class Grouping(NamedTuple):
    """A way to group layers."""

    #: The name of the groups' column in CSV.
    key: str
    noun: str
    group_of: Callable[[Named], str]

    @property
    def column(self) -> Column:
        """The groups' column in a table."""
        return Column.text(self.key.title(), 18)


BY_OP = Grouping("op", "operator", lambda layer: layer.op)


def grouping_for(result: Result, view: View) -> Grouping:
    """Return the grouping of `--by`. All of a result's tables get the same modules."""
    if view.by != "module":
        return BY_OP
    static, times = result.static, (result.latency and result.latency.layers) or ()
    if timed := [(row.name, row.mean_ms) for row in times if row.members != ()]:
        return by_module(timed, view.depth)
    layers = static.layers if static else ()
    is_counted = static and static.totals != "partial"
    return by_module([(x.name, (x.flops or 0) if is_counted else 1) for x in layers], view.depth)


def by_module(weights: Sequence[tuple[str, float]], depth: int | None) -> Grouping:
    """Group by so many parts of a name, or else by as few as set the layers' work apart."""
    separator = _separator([name for name, _ in weights])
    split: set[tuple[str, ...]] = {()}

    def module(name: str) -> tuple[str, ...]:
        parts = _module_parts(name, separator)
        if depth:
            return parts[:depth]
        return next((parts[:n] for n in range(len(parts)) if parts[:n] not in split), parts)

    has_work = any(weight > 0 for _, weight in weights)
    while weights and not depth:
        totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
        for name, weight in weights:
            totals[module(name)] += weight if has_work else 1
        largest = max(totals, key=totals.__getitem__)
        if largest in split or totals[largest] <= _MAX_FRACTION * sum(totals.values()):
            break
        split.add(largest)
    return Grouping("module", "module", lambda x: separator.join(module(x.name)) or TOP_LEVEL)


def _separator(names: Sequence[str]) -> str:
    """Exporters write paths with slashes, PyTorch with dots, and MXNet with underscores."""
    return next((each for each in "/." if _fraction_with(each, names) >= 0.25), "_")


def _fraction_with(separator: str, names: Iterable[str]) -> float:
    found = [separator in name.strip(separator) for name in names]
    return sum(found) / (len(found) or 1)


def _module_parts(name: str, separator: str) -> tuple[str, ...]:
    """Drop a name's last part, which is the operator. TFLite joins fused layers' names with `;`."""
    first = name.partition(";")[0]
    *modules, last = [part for part in first.split(separator) if part] or [""]
    # A name with no path, such as conv1, is a module of its own if all the names are like that.
    return tuple(modules) or ((last,) if separator == "_" else ())
