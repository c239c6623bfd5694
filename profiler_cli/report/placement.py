"""The report for a device that gives no times: what its NPU takes, and what falls to the CPU."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Result, Target
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table, View
from profiler_cli.report.labels import label, target_of, without

_MAX_NODES = 10


def is_untimed(result: Result) -> bool:
    """Return whether a result is from a device that gives no times."""
    return result.target is not None and not result.target.timed


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a row for each result, and then the nodes that each left to the CPU."""
    placed = [
        (label(without(result, "threads"), names), target_of(result))
        for result in results
        if is_untimed(result) and target_of(result).nodes is not None
    ]
    if not placed:
        return
    yield Heading("Nodes on the NPU", "emulated, so there are no times", rank=Rank.ANSWER)
    titles = ("On NPU", "On CPU", "Partitions", "Precision")
    rows = [[title, *_counts(target)] for title, target in placed]
    yield Table([Column.text("Result", 30), *map(Column, titles)], rows)
    yield Notes(list(dict.fromkeys(_software(target) for _, target in placed)))
    for title, target in placed:
        if target.cpu_nodes:
            yield from _fallbacks(title, target, view)


def _counts(target: Target) -> list[str]:
    on_cpu = target.nodes_on_cpu or 0
    counts = (target.nodes or 0) - on_cpu, on_cpu, target.partitions
    return [*map(cells.exact, counts), target.precision or cells.UNKNOWN]


def _software(target: Target) -> str:
    runtime = f"{target.runtime} {target.runtime_version}"
    return f"{target.device} ({target.adapter}, {target.driver}): {runtime}"


def _fallbacks(title: str, target: Target, view: View) -> Iterator[Block]:
    reasons = target.cpu_reasons or {}
    nodes = sorted(target.cpu_nodes or (), key=lambda node: node not in reasons)
    shown = nodes if view.layers else nodes[:_MAX_NODES]
    yield Heading(f"Left to the CPU by {title}", rank=Rank.ANSWER)
    yield Notes([f"{node}: {reasons.get(node, 'QNN gives no reason.')}" for node in shown])
    if len(shown) < len(nodes):
        yield Notes([f"These are {len(shown)} of {len(nodes):,}. --layers shows all."])
