"""The parts of a report that show accuracy, beside latency and memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from profiler_cli.core.metrics import read_field
from profiler_cli.core.record import Metric, Result
from profiler_cli.core.record.quality import IDENTICAL_DB
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Heading, Notes, Rank, Table
from profiler_cli.report.labels import grouped, have_same_sizes, label, model_name, without
from profiler_cli.report.ranking import by_latency, by_value, pareto_front


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table of quality, latency and memory for each set of items."""
    scored = (result for result in results if result.quality and result.evaluation)
    groups = grouped(scored, describe_data)
    for (data, items), group in groups.items():
        places = set(map(_place, group))
        place = min(places) if len(places) == 1 else ""
        is_generated = any(result.evaluation and result.evaluation.is_generated for result in group)
        yield Heading(
            f"{'Agreement' if is_generated else 'Quality'} on {data}",
            items + place,
            rank=Rank.ANSWER,
        )
        yield from _table(group, names)
    if sum(bool(g[0].evaluation and g[0].evaluation.rule) for g in groups.values()) > 1:
        yield Notes(["These tables count different tokens, so their scores cannot be compared."])


def _place(result: Result) -> str:
    verb = "emulated" if result.evaluation and result.evaluation.emulated else "run"
    return f", {verb} on {result.target.device}" if result.target else ""


def describe_data(result: Result) -> tuple[str, str]:
    """Return the name of the data, and how many items were scored against which reference."""
    evaluation = result.evaluation
    assert evaluation is not None
    items = cells.counted(evaluation.available_items, "token" if evaluation.rule else "item")
    if evaluation.items < evaluation.available_items:
        items = f"{evaluation.items:,} of {items}"
    if evaluation.rule:
        items += f": {evaluation.rule}"
    if evaluation.reference:
        items += f", against {evaluation.reference}"
    return evaluation.data or (
        "generated inputs" if evaluation.is_generated else "the arrays given"
    ), items


def measured_on(result: Result, name: str) -> str:
    """Say what one score was measured on, for a place that shows it alone."""
    evaluation = result.evaluation
    assert evaluation is not None
    noun = "token" if evaluation.rule else "generated input" if evaluation.is_generated else "item"
    items = cells.counted(evaluation.items, noun)
    parts = [f"on {items} of {evaluation.data}" if evaluation.data else f"on {items}"]
    if evaluation.reference and name in ("agreement", "cosine", "snr_db", "kl"):
        parts.append(f"against {evaluation.reference}")
    parts += (f'in "{m.output}"' for m in evaluation.metrics if m.name == name and m.output)
    return ", ".join(parts)


def is_only_scored(result: Result) -> bool:
    """Return whether a result is from `evaluate`, which does not time the model."""
    return result.evaluation is not None and result.method is None


def score_metrics(results: Sequence[Result]) -> list[Metric]:
    """Return each metric that any result has, with the main one first."""
    found: dict[str, Metric] = {}
    for metric in (m for r in results if r.evaluation for m in r.evaluation.metrics):
        found.setdefault(metric.name, metric)
    return list(found.values())


def why_incomparable(a: Result, b: Result) -> str | None:
    """Say why two results' scores cannot be compared, if they cannot."""
    if a.status == b.status == "ok" and bool(a.quality) != bool(b.quality):
        return f"Only {'A' if a.quality else 'B'} has scores. Give both the same --data."
    rules = [result.evaluation.rule for result in (a, b) if result.quality and result.evaluation]
    if len(set(rules)) > 1 and all(rules):
        return f"The perplexities cannot be compared. A's rule is: {rules[0]}. B's is: {rules[1]}."
    if a.quality and b.quality and _items(a) != _items(b):
        return "A and B were scored on different items, or against different references."
    return None


def have_same_items(results: Iterable[Result]) -> bool:
    """Return whether all scores come from the same items, without which they cannot be ranked."""
    return len({_items(result) for result in results if result.evaluation}) <= 1


def main_metric(results: Sequence[Result]) -> Metric | None:
    """Return the metric that results are ranked by."""
    return next(iter(score_metrics(results)), None)


def format_score(metric: Metric, value: float | None) -> str:
    """Write a score in the record's own unit, so that a budget can be copied from it."""
    if value is None:
        return "-"
    if metric.unit == "db" and value == IDENTICAL_DB:
        return "identical"
    return {"fraction": f"{value:.4f}", "db": f"{value:.1f} dB"}.get(metric.unit, f"{value:.4g}")


def quality_front(results: Sequence[Result]) -> list[int]:
    """Return the positions of those that no other beats on both latency and the main metric.

    They come fastest first. Only one kind of time, and scores on the same items, are compared.
    """
    if not have_same_sizes(results):
        return []
    metric = main_metric(results)
    ranked = {}
    for position, result in enumerate(results):
        score, interval = score_with_interval(result, metric) if metric else (None, None)
        if metric and result.latency and score is not None:
            standing = by_value(score, metric.better == "higher", interval)
            ranked[position] = by_latency(result), standing
    kinds = {position: _kind(results[position]) for position in ranked}
    chosen = min(kinds.values(), key=lambda kind: kind[0] != "measured", default=None)
    return pareto_front({place: pair for place, pair in ranked.items() if kinds[place] == chosen})


def score_with_interval(
    result: Result, metric: Metric
) -> tuple[float | None, tuple[float, float] | None]:
    """Return a result's score for a metric, and the score's 95% interval."""
    metrics = result.evaluation.metrics if result.evaluation else ()
    interval = next((m.ci95 for m in metrics if m.name == metric.name), None)
    return (result.quality or {}).get(metric.name), interval


def _kind(result: Result) -> tuple[object, ...]:
    assert result.latency
    return result.latency.source, _items(result)


def _items(result: Result) -> object:
    evaluation = result.evaluation
    return evaluation and (
        evaluation.fingerprint,
        evaluation.items,
        evaluation.reference,
        evaluation.rule,
    )


def _table(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    metrics, front = score_metrics(results), quality_front(results)
    sources = {result.latency.source for result in results if result.latency}
    columns: dict[Column, list[str]] = {Column.text("Model", 26): _titles(results, names)}

    def add(column: Column, write: Callable[[Result], str | None]) -> None:
        if any(texts := list(map(write, results))):
            columns[column] = [text or "-" for text in texts]

    for metric in metrics:
        scores = [(result.quality or {}).get(metric.name) for result in results]
        columns[Column(metric.name)] = [format_score(metric, score) for score in scores]
        if metric is metrics[0]:
            add(Column("95% CI"), _interval)
    has_medians = all(r.latency.median_ms is not None for r in results if r.latency)
    title = "Median, ms" if has_medians else "Mean, ms"
    add(Column(title, starts_group=True), lambda result: _time(result, has_medians))
    if len(sources) > 1:
        add(Column.text("Source"), lambda r: r.latency.source if r.latency else None)
    if not sources and len(set(map(_place, results))) > 1:
        add(
            Column.text("Emulated"),
            lambda r: "yes" if r.evaluation and r.evaluation.emulated else None,
        )
    add(Column("Size"), lambda r: cells.size(r.model.file_bytes))
    add(Column("RAM"), lambda r: _size(r, "footprint.ram_bytes"))
    add(Column("Activations"), _activations)
    add(Column("Peak RSS"), lambda r: _size(r, "footprint.peak_rss_bytes"))
    notes = [f"The times are {min(sources)}."] if len(sources) == 1 else []
    if front and len(results) > 1:
        columns[Column.text("Pareto")] = ["yes" if n in front else "" for n in range(len(results))]
        notes.append(f"Pareto: no other is clearly faster and better on {metrics[0].name}.")
    yield Table(list(columns), list(zip(*columns.values(), strict=True)))
    yield Notes([*_outputs_scored(results), *([" ".join(notes)] if notes else [])])


def _outputs_scored(results: Sequence[Result]) -> Iterator[str]:
    """Say which output each score was measured on, in the order of the rows."""
    outputs: dict[str, list[str]] = {}
    for metric in (m for r in results if r.evaluation for m in r.evaluation.metrics if m.output):
        outputs.setdefault(metric.name, []).append(f'"{metric.output}"')
    for name, names in outputs.items():
        which = names[0] if len(set(names)) == 1 else f"{', '.join(names)}, by row"
        is_worst = name in ("cosine", "snr_db")
        yield f"{name} is for the {'worst output,' if is_worst else 'output'} {which}."


def _titles(results: Sequence[Result], names: Mapping[str, str]) -> list[str]:
    """Name each result with only as much detail as distinguishes it from the others."""
    plain = [model_name(result, names) for result in results]
    bare = (without(result, "threads") for result in results)
    for titles in (plain, [label(result, names) for result in bare]):
        if len(set(titles)) == len(titles):
            return titles
    return [label(result, names) for result in results]


def _interval(result: Result) -> str | None:
    metric = main_metric([result])
    ends = metric and metric.ci95
    return "{:.3f} to {:.3f}".format(*ends) if ends else None


def _time(result: Result, as_median: bool) -> str | None:
    latency = result.latency
    return cells.number(latency.median_ms if as_median else latency.mean_ms) if latency else None


def _size(result: Result, path: str) -> str | None:
    value = read_field(result, path)
    return cells.size(value) if value else None


def _activations(result: Result) -> str | None:
    static = None if is_only_scored(result) else result.static
    if static is None or static.totals == "partial":
        return None
    return cells.size(static.arena_bytes)
