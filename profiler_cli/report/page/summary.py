"""The top of the page: its title, the failures, verdicts and warnings, and the headline metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from profiler_cli.core.record import Record, Result, Source
from profiler_cli.report import (
    cells,
    deployments,
    generation,
    layer_changes,
    optimization,
    placement,
    quality,
    sensitivity,
    timings,
    verdicts,
)
from profiler_cli.report.cells import counted, mark
from profiler_cli.report.document import Block, Heading, Notes, Section, View, sections
from profiler_cli.report.fit import fit_blocks
from profiler_cli.report.fused_names import with_short_names
from profiler_cli.report.labels import have_same_sizes, label, model_name, sized_name
from profiler_cli.report.outline import warnings
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import counted_models
from profiler_cli.report.ranking import RankedValue, by_latency, by_throughput, leaders, typical_ms

Tone = Literal["pass", "fail", "inconclusive", "plain", "warning"]
_MAX_NAMED = 2
_MAX_PER_KIND = 3


class Finding(NamedTuple):
    """A section that stands at the top of the page."""

    tone: Tone
    section: Section


class Headline(NamedTuple):
    """One metric in large type. A time has its source."""

    title: str
    value: str
    remarks: Sequence[str] = ()
    source: Source | None = None


def title(record: Record, names: Mapping[str, str]) -> tuple[str, str]:
    """Return the title, and the line under it."""
    results = record.results
    models = _listed((names[result.model.path] for result in results), "model")
    devices = _listed((result.target.device for result in results if result.target), "device")
    text = f"{models} on {devices}" if devices else models
    if record.calibrations:
        text = record.calibrations[0].device
    elif record.comparisons and len(record.comparisons) == 1:
        a, b = (results[place] for place in (record.comparisons[0].a, record.comparisons[0].b))
        if model_name(a, names) != model_name(b, names):
            text = f"{model_name(b, names)} against {model_name(a, names)}"
    elif record.optimization:
        text = f"{record.optimization.source} on {devices}"
    elif len(results) == 1 and results[0].fit:
        text = results[0].fit.source
    days = sorted({result.environment.time[:10] for result in results if result.environment})
    about = [_kind(record), counted(len(results), "result") if len(results) > 1 else ""]
    about.append(" to ".join(dict.fromkeys(days[:1] + days[-1:])))
    return text or "No results", " · ".join(filter(None, about))


def findings(record: Record, names: Mapping[str, str]) -> Iterator[Finding]:
    """Yield whatever decides the exit code, and the warnings."""
    if not (record.results or record.calibrations):
        yield _finding("plain", "Nothing to show", ["The record has no results."])
    if found := record.optimization:
        answer = sections(optimization.answer(record, found, names))[0]
        yield Finding("pass" if found.output else "fail", answer)
    for same in () if record.comparisons else deployments.by_model(record.results):
        if any(map(deployments.is_candidate, same)):
            answer, table = sections(deployments.blocks(same, names))
            yield Finding("pass" if deployments.suitable(same) else "fail", answer)
            yield Finding("plain", table)
    yield from _last("fail", timings.failures(record.results, View(shows_all=True), names))
    yield from _gates(record, names)
    has_failed = any(verdicts.budgets_verdict(result) == "fail" for result in record.results)
    tone: Tone = (
        "pass" if verdicts.budgets_pass(record) else "fail" if has_failed else "inconclusive"
    )
    yield from _last(tone, verdicts.blocks(record, names, shows_all=True))
    for result in record.results:
        if result.fit:
            tone = "pass" if result.fit.written else "fail"
            yield from _last(tone, fit_blocks(result, result.fit, View()))
    yield from _proofs(record.results, names)
    yield from _answers(record, names)
    if unmet := verdicts.unmet_goal(record):
        yield _finding("fail", "Goal", [unmet])
    if (sweep := record.sweep) and sweep.done < sweep.points:
        done = f"{sweep.done:,} of {sweep.points:,} points have run."
        yield _finding("inconclusive", "The sweep is not finished", [done])
    if items := list(warnings(record)):
        yield _finding("warning", "Warnings", items)


def _answers(record: Record, names: Mapping[str, str]) -> Iterator[Finding]:
    """Yield the tables that answer a command's question where a few metrics cannot."""
    results, found = record.results, []
    if len(record.comparisons or ()) == 1:
        (pair,) = record.comparisons or ()
        if pair.latency and not pair.gate:
            yield _finding("plain", "Latency", [verdicts.change_text(pair)])
        found.append(layer_changes.blocks(pair, record, View()))
    elif sum(bool(result.generation) for result in results) > _MAX_PER_KIND:
        found.append(generation.blocks(results, names))
    found.append(placement.blocks(results, View(), names))
    found += (sensitivity.blocks(r.sensitivity, View()) for r in results if r.sensitivity)
    for blocks in found:
        for section in sections(with_short_names(list(blocks), results))[:1]:
            yield Finding("plain", section)


def _kind(record: Record) -> str:
    """Name the command behind a record, or those behind the records that it was made from."""
    whole = {"Calibration": record.calibrations, "Comparison": record.comparisons}
    searches = {"Sweep": record.sweep, "Optimization": record.optimization}
    kinds = [kind for kind, part in {**whole, **searches}.items() if part][:1]
    kinds = kinds or list(dict.fromkeys(filter(None, map(_result_kind, record.results))))
    return ", ".join([*kinds[:1], *(kind[0].lower() + kind[1:] for kind in kinds[1:])]) or "Report"


def _result_kind(result: Result) -> str | None:
    parts = {
        "Fit": result.fit,
        "Export to C": result.export,
        "Memory plan": result.memory,
        "Estimate of training": result.training,
        "Estimate": result.estimate or result.deployments,
        "Profile": result.latency or result.method,
        "Evaluation": result.evaluation,
        "Conversion": result.conversion,
        "Static analysis": result.static and not result.target,
    }
    return next((kind for kind, part in parts.items() if part), None)


def _listed(items: Iterable[str], noun: str) -> str:
    distinct = list(dict.fromkeys(items))
    return " and ".join(distinct) if len(distinct) <= _MAX_NAMED else counted(len(distinct), noun)


def _finding(tone: Tone, heading: str, items: list[str], remark: str = "") -> Finding:
    return Finding(tone, Section(Heading(heading, remark), [Notes(items)] if items else []))


def _last(tone: Tone, blocks: Iterable[Block]) -> list[Finding]:
    """Take the last section of some blocks, which is where the outline puts a verdict."""
    return [Finding(tone, section) for section in sections(blocks)[-1:]]


def _gates(record: Record, names: Mapping[str, str]) -> Iterator[Finding]:
    gated = [(c, c.gate.verdict) for c in record.comparisons or () if c.gate and c.latency]
    if not gated:
        return
    counts = Counter(verdict for _, verdict in gated)
    tone: Tone = "fail" if counts["fail"] else "inconclusive" if counts["inconclusive"] else "pass"
    if len(gated) == 1:
        yield _finding(tone, "Gate", [verdicts.gate_text(gated[0][0])])
        return
    items = [
        f"{label(record.results[pair.b], names)}: {verdicts.gate_text(pair)}"
        for pair, verdict in gated
        if verdict != "pass"
    ]
    yield _finding(tone, "Gate", items, f"{counts['pass']:,} of {len(gated):,} passed")


def _proofs(results: Iterable[Result], names: Mapping[str, str]) -> Iterator[Finding]:
    passed_by_text = {
        f"{model_name(result, names)}: {verdicts.proof_text(proof)}": proof.passed
        for result in results
        if result.conversion and (proof := result.conversion.proof) and proof.passed is not None
    }
    if passed_by_text:
        items = sorted(passed_by_text, key=passed_by_text.__getitem__)
        yield _finding(
            "pass" if all(passed_by_text.values()) else "fail", "Against the source", items
        )


def headlines(record: Record, names: Mapping[str, str]) -> Iterator[Headline]:
    """Yield the metrics that answer the command's question, the most important first."""
    results = record.results
    labels = figures.brief_labels(results, names) if len(results) > 1 else [""] * len(results)
    named = list(zip(labels, results, strict=True))
    for fit in (record.calibrations or ())[:_MAX_PER_KIND]:
        remarks = [f"{fit.runtime}, {fit.dtype}", f"on {fit.networks:,} held-out networks"]
        yield Headline("Median error", f"{fit.median_error:.1%}", remarks, fit.source)
    yield from _change(record)
    if record.sweep and record.sweep.chosen is not None:
        yield _goal(record.sweep.goal or "", *named[record.sweep.chosen])
    yield from _quality(named)
    is_mixed = bool(record.sweep and (len(record.sweep.rankings) > 1 or record.sweep.unranked))
    # Of `--device boards`, the quickest may not fit. The findings have that answer.
    timed = [pair for pair in named if pair[1].latency and not deployments.is_candidate(pair[1])]
    if sum(bool(result.generation) for result in results) <= _MAX_PER_KIND:
        for name, result in named:
            yield from _generation(name, result)
    yield from _timings([pair for pair in timed if not pair[1].generation], is_mixed)
    for name, result in named[:_MAX_PER_KIND]:
        yield from _real_time(name, result)
        yield from _training(name, result)
        yield from _memory(name, result)
    if len(results) == 1:
        yield from _footprint(results[0])
        yield from _weights(results[0])
    yield from _costs(results, names)


def _change(record: Record) -> Iterator[Headline]:
    if not record.comparisons or len(record.comparisons) > 1:
        return
    (comparison,) = record.comparisons
    timed = record.results[comparison.b].latency
    if (latency := comparison.latency) and timed:
        remark = "no interval from one process"
        if latency.interval:
            span = cells.ratio_span(latency.interval, lambda bound: f"{bound - 1:+.1%}")
            remark = f"{verdicts.confidence(latency.confidence)} CI: {span}"
        yield Headline("Change in latency", f"{latency.ratio - 1:+.1%}", [remark], timed.source)
    for title, field in (("latency", "expected_ms"), ("training step", "step_ms")):
        if (ratio := comparison.ratios.get(field)) is not None:
            yield Headline(f"Change in {title}", f"{ratio - 1:+.1%}", ["B against A"], "estimated")
    for title, field in (("file size", "file_bytes"), ("MACs", "macs")):
        if (ratio := comparison.ratios.get(field)) is not None:
            yield Headline(f"Change in {title}", f"{ratio - 1:+.1%}", ["B against A"])


def _quality(named: Sequence[tuple[str, Result]]) -> Iterator[Headline]:
    metric = quality.main_metric([result for _, result in named])
    if metric is None:
        return
    scored = [
        (score, name, quality.measured_on(result, metric.name))
        for name, result in named
        if result.evaluation
        and (score := quality.score_with_interval(result, metric)[0]) is not None
    ]
    title = metric.name
    results = [result for _, result in named]
    is_comparable = quality.have_same_items(results) and have_same_sizes(results, per_item=True)
    if len(scored) > _MAX_PER_KIND and is_comparable:
        choose = max if metric.better == "higher" else min
        title, scored = f"Best {title}", [choose(scored, key=lambda entry: entry[0])]
    for score, name, basis in scored[:_MAX_PER_KIND]:
        yield Headline(title, quality.format_score(metric, score), [name, basis])


def _timings(timed: Sequence[tuple[str, Result]], is_mixed: bool) -> Iterator[Headline]:
    """Yield the latency of each of a few results, or the best of many that did the same work."""
    results = [result for _, result in timed]
    is_ranked = len(timed) > _MAX_PER_KIND and have_same_sizes(results) and not is_mixed
    if not is_ranked:
        yield from (_latency("", name, result) for name, result in timed[:_MAX_PER_KIND])
    if is_mixed or not have_same_sizes(results, per_item=True):
        return
    for source in figures.time_sources(results):
        alike = [(name, r) for name, r in timed if r.latency and r.latency.source == source]
        if is_ranked:
            yield _latency("Lowest latency", *_leader(alike, by_latency))
        name, result = _leader(alike, by_throughput)
        has_batches = len({r.target.batch for _, r in alike if r.target}) > 1
        has_rate = result.latency and result.latency.throughput_per_s
        if has_rate and not figures.partial_mark(result) and (has_batches or len(timed) == 1):
            yield _throughput("Highest throughput" if has_batches else "Throughput", name, result)


def _leader(
    named: Sequence[tuple[str, Result]], standing: Callable[[Result], RankedValue]
) -> tuple[str, Result]:
    best, *tied = leaders({place: standing(result) for place, (_, result) in enumerate(named)})
    name, result = named[best]
    return name + (f", tied with {counted(len(tied), 'other')}" if tied else ""), result


def _goal(goal: str, name: str, result: Result) -> Headline:
    best = f"best {goal}" + (" within the budgets" if result.budgets else "")
    if goal == "throughput":
        return _throughput(best.capitalize(), name, result)
    return _latency(best.capitalize() if goal == "latency" else f"At the {best}", name, result)


def _throughput(title: str, name: str, result: Result) -> Headline:
    assert result.latency
    rate = f"{cells.number(result.latency.throughput_per_s)} items/s"
    return Headline(title, rate, [name, verdicts.budget_mark(result)], result.latency.source)


def _generation(name: str, result: Result) -> Iterator[Headline]:
    if rates := result.generation:
        first, rate = map(cells.number, (rates.ttft_ms, rates.decode_tokens_per_s))
        prompt, mark = counted(rates.prompt_tokens, "prompt token"), verdicts.budget_mark(result)
        yield Headline("First token", f"{first} ms", [name, prompt], rates.source)
        yield Headline("Decode", f"{rate} tokens/s", [name, mark], rates.source)


def _real_time(name: str, result: Result) -> Iterator[Headline]:
    if (latency := result.latency) and latency.real_time_factor is not None:
        factor = cells.number(latency.real_time_factor)
        yield Headline("Real-time factor", factor, [name], latency.source)


def _latency(title: str, name: str, result: Result) -> Headline:
    latency = result.latency
    assert latency
    statistic, spread = "mean", ""
    if result.estimate:
        statistic, interval = "expected", figures.mean_interval(result)
        spread = f"{cells.span(interval)} ms" if interval else "partial"
    elif latency.range_ms:
        statistic, spread = "", f"{cells.span(latency.range_ms)} ms on a real board"
    elif latency.median_ms:
        statistic = "median"
        spread = f"p90 {cells.number(latency.p90_ms)} ms" + (", noisy" if latency.noisy else "")
    remarks = [name, ", ".join(filter(None, (statistic, spread))), verdicts.budget_mark(result)]
    time = figures.time_text(result, typical_ms(result))
    return Headline(
        title or ("Each token" if result.decoder else "Latency"), time, remarks, latency.source
    )


def _training(name: str, result: Result) -> Iterator[Headline]:
    if (training := result.training) is None:
        return
    more, source = ">" if training.partial else "", training.source
    likely = "partial" if training.partial else f"{cells.span(training.range_ms)} ms"
    remarks = [name, f"batch {training.batch:,}, {likely}"]
    yield Headline("Training step", f"{more}{cells.number(training.step_ms)} ms", remarks, source)
    largest = f"largest batch {cells.exact(training.largest_batch)}"
    yield Headline("Memory", more + cells.size(training.peak_bytes), [name, largest], source)
    if possible := [point for point in training.points if point.fits is not False]:
        best = max(possible, key=lambda point: point.speedup)
        how = counted(best.workers, "worker") + (
            f", by {best.exchange}" if best.workers > 1 else ""
        )
        yield Headline("Best speed-up", f"{best.speedup:,.2f}x", [name, how], source)


def _memory(name: str, result: Result) -> Iterator[Headline]:
    if fit := result.fit:
        old, new = (
            needs.exported_bytes or (needs.tflm.arena_bytes if needs.tflm else None)
            for needs in (fit.before, fit.after)
        )
        if new:
            runtime = "in mprof's C" if fit.after.exported_bytes else "in TFLite Micro"
            yield Headline("RAM", cells.size(new), [name, runtime, f"from {cells.size(old)}"])
        for title, field, write in (
            ("Activations", "arena_bytes", cells.size),
            ("File", "file_bytes", cells.size),
            ("MACs", "macs", cells.count),
        ):
            before, after = (write(getattr(needs, field)) for needs in (fit.before, fit.after))
            yield Headline(title, after, [name, f"from {before}"])
    elif plan := result.memory:
        yield from _on_board(name, result)
        optimality = "proven optimal" if plan.optimal else "not proven optimal"
        optimality += mark(result.static)
        title = "Activations" if result.static else "Arena"
        yield Headline(title, cells.size(plan.arena_bytes), [name, optimality])
        peak = f"at step {plan.peak_step:,}"
        yield Headline("Lower bound", cells.size(plan.lower_bound_bytes), [name, peak])
        buffers = counted(len(plan.buffers), "tensor" if result.static else "buffer")
        yield Headline("With no reuse", cells.size(plan.no_reuse_bytes), [name, buffers])
    elif export := result.export:
        yield from _on_board(name, result)
        yield Headline("Arena", cells.size(export.arena_bytes), [name, "of mprof's C"])
        yield Headline("Weights", cells.size(export.weight_bytes), [name, "without code"])


def _on_board(name: str, result: Result) -> Iterator[Headline]:
    for found in result.deployments or ():
        remarks = [name, f"with {deployments.RUNTIME_NAMES[found.runtime]}", f"on {found.board}"]
        sizes = {"RAM": found.ram_bytes, "Flash": found.flash_bytes}
        yield from (Headline(title, cells.size(n), remarks) for title, n in sizes.items() if n)


def _footprint(result: Result) -> Iterator[Headline]:
    if result.conversion and not result.target:
        before = f"from {cells.size(result.conversion.source.file_bytes)}"
        yield Headline("Converted file", cells.size(result.model.file_bytes), [before])
    if used := result.footprint:
        if used.required_ram_bytes:
            yield Headline("RAM", cells.size(used.required_ram_bytes), ["with mprof's C"])
        sizes = {"Peak RSS": used.peak_rss_bytes, "Flash": used.flash_bytes}
        sizes["Static RAM"] = used.ram_bytes
        yield from (Headline(title, cells.size(size)) for title, size in sizes.items() if size)
    if npu := result.ethos_u:
        needs = {"RAM": npu.required_ram_bytes, "Flash": npu.required_flash_bytes}
        yield from (
            Headline(k, cells.size(n), ["with TFLite Micro"]) for k, n in needs.items() if n
        )
    if result.energy:
        used_mj = f"{cells.number(result.energy.inference_mj)} mJ"
        bounds = result.energy.ci95_mj
        remarks = ["per inference", f"95% CI: {cells.span(bounds)}" if bounds else ""]
        yield Headline("Energy", used_mj, remarks, "measured")


def _weights(result: Result) -> Iterator[Headline]:
    if weights := result.weights:
        if weights.values:
            zeros = cells.percent(weights.zeros, weights.values)
            yield Headline("Sparsity", zeros, ["of kernels and tables"])
        before = f"from {cells.size(weights.weight_bytes)}"
        yield Headline("Compressed weights", cells.size(weights.compressed_bytes), [before])


def _costs(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Headline]:
    if any(result.fit or result.memory or result.export for result in results):
        return
    models = [(r, r.static) for r in counted_models(results, names).values() if r.static]
    if len(models) == 1:
        ((result, static),) = models
        weights = f"in {cells.size(static.weight_bytes)}"
        yield Headline("Parameters", cells.count(static.parameters), [weights])
        flops = f"{cells.count(static.flops)} FLOPs{mark(static)}"
        yield Headline("MACs" + mark(static), cells.count(static.macs), [flops])
        if not result.target:
            peak = f"{cells.size(static.peak_live_bytes)} alive at the peak"
            yield Headline("Arena" + mark(static), cells.size(static.arena_bytes), [peak])
            kinds = f"of {counted(len(static.operators), 'kind')}" if static.operators else ""
            yield Headline("Layers", f"{len(static.layers):,}", [kinds])
    elif not any(result.target for result in results) and have_same_sizes(results):
        exact = [(sized_name(result, names), static) for result, static in models if static.exact]
        among = "of those with exact totals" if len(exact) < len(models) else ""
        for title, field, write in (
            ("Fewest MACs", "macs", cells.count),
            ("Smallest weights", "weight_bytes", cells.size),
            ("Smallest arena", "arena_bytes", cells.size),
        ):
            known = [(v, name) for name, s in exact if (v := getattr(s, field)) is not None]
            if known:
                yield Headline(title, write(min(known)[0]), [min(known)[1], among])
