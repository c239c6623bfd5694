"""The parts of a report about generating tokens, and about keeping up with audio."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from profiler_cli.core.record import DecoderCost, Generation, Result
from profiler_cli.report import cells, labels
from profiler_cli.report.document import Block, Cells, Column, Heading, Notes, Rank, Table

#: Each column's field. Its deviation and its interval have a word in place of the braces.
_MEASURED = {
    "First token, ms": "ttft{}_ms",
    "Prefill, tok/s": "prefill{}_tokens_per_s",
    "Decode, tok/s": "decode{}_tokens_per_s",
}
_CACHES = {
    "growing": "copied for each token",
    "shared": "updated in place",
    "fixed": "of a fixed size, copied for each token",
}


def cost_facts(result: Result, cost: DecoderCost) -> Iterator[tuple[str, str]]:
    """Yield what a generation costs, for a model's card."""
    static, mark = result.static, cells.mark(result.static)
    assert static is not None
    if cost.encoder:
        yield "Encoder", cost.encoder
    count = static.trainable_parameters
    bits = f", {cost.bits_per_weight:.2f} bits each" if cost.bits_per_weight else ""
    yield "Parameters", f"{cells.exact(count)} in {cells.size(static.weight_bytes)}{bits}"
    per_token = cells.size_and_bytes(static.kv_bytes_per_token)
    yield "Cache", f"{per_token} a token, {_CACHES[cost.cache]}"
    parts = (
        f"{cells.size(cost.weight_bytes)} of weights and {cells.size(cost.cache_bytes)} of cache"
    )
    limit = f" (limit: {cost.max_context:,})" if cost.max_context else ""
    yield "Context", f"{cost.context:,} tokens{limit}"
    yield "Memory", f"{cells.size(cost.memory_bytes)}: {parts}"
    prefill = f"for {cells.counted(cost.prompt_tokens, 'token')}"
    prefill += f" at depth {cost.depth:,}" if cost.depth else ""
    prefill += ", with the encoder" if cost.encoder else ""
    steps = (
        ("Prefill", cost.prefill_macs, cost.prefill_bytes, prefill),
        (
            "Decode",
            cost.decode_macs,
            cost.decode_bytes,
            f"with {cost.cached_tokens:,} in the cache",
        ),
    )
    for title, macs, traffic, when in steps:
        yield title, f"{cells.exact(macs)} MACs, {cells.size(traffic)} moved, {when}{mark}"


def cost_table(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Put the costs of several generations side by side."""
    rows = [(result, result.decoder, result.static) for result in results]
    counted = [(result, cost, static) for result, cost, static in rows if cost and static]
    titles = "Prompt", "Depth", "Context", "Params", "Bits", "Cache/token", "Memory"
    columns = [Column.text("Model", 14), *map(Column, titles)]
    columns += (Column("Prefill MACs", starts_group=True), Column("Decode MACs"), Column("Moved"))
    body = [
        [
            labels.model_name(result, names),
            *map(cells.exact, (cost.prompt_tokens, cost.depth, cost.context)),
            cells.count(static.trainable_parameters),
            cells.number(cost.bits_per_weight),
            *map(cells.size, (static.kv_bytes_per_token, cost.memory_bytes)),
            *(
                cells.count(macs) + cells.mark(static)
                for macs in (cost.prefill_macs, cost.decode_macs)
            ),
            cells.size(cost.decode_bytes),
        ]
        for result, cost, static in counted
    ]
    yield Heading("Cost of generating", "memory is the weights and the cache")
    yield Table(columns, body, keys=4)


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table of the generations, and one of the real-time factors."""
    generated = [(result, result.generation) for result in results if result.generation]
    for source, rows in labels.grouped(generated, lambda row: row[1].source).items():
        work = {labels.token_counts(r.decoder) for r, _ in rows if r.decoder}
        remark = ", ".join((source, *(work if len(work) == 1 else ())))
        columns = _keys([result for result, _ in rows], names)
        keys = len(columns)
        columns |= _estimated_cells() if source == "estimated" else _measured_cells(rows)
        remark += "" if source == "estimated" else "; mean ± SD, and 95% CI"
        yield from (Heading("Generation", remark, rank=Rank.ANSWER), Table.of(rows, columns, keys))
    yield from _real_time(results, names)


_Row = tuple[Result, Generation]


def _keys(results: Sequence[Result], names: Mapping[str, str]) -> Cells[_Row]:
    """Name the rows by their model, and by whatever else differs between them."""
    parts = [[text for _, text in labels.label_parts(result, names)] for result in results]
    shared = set(parts[0][1:]).intersection(*parts)
    titles = {
        id(result): ", ".join(text for text in own if text not in shared)
        for result, own in zip(results, parts, strict=True)
    }
    columns: Cells[_Row] = {Column.text("Model", 26): lambda row: titles[id(row[0])]}
    counts: dict[str, Callable[[Generation], int]] = {
        "prompt": lambda each: each.prompt_tokens,
        "generate": lambda each: each.new_tokens,
    }
    for name, count in counts.items():  # a model's limit can lower a default
        is_axis = any(name in labels.other_axes(result) for result in results)
        if not is_axis and len({count(r.generation) for r in results if r.generation}) > 1:
            columns[Column(name.title())] = lambda row, count=count: cells.exact(count(row[1]))  # type: ignore[misc]
    return columns


def _measured_cells(rows: Sequence[_Row]) -> Cells[_Row]:
    columns: Cells[_Row] = {}
    for title, field in _MEASURED.items():
        columns[Column(title)] = partial(_measured, field)
    columns[Column("Peak RSS", starts_group=True)] = lambda row: cells.size(
        row[0].footprint.peak_rss_bytes if row[0].footprint else None
    )
    if any(generation.encoder_ms for _, generation in rows):
        columns[Column("Encoder, ms")] = lambda row: cells.number(row[1].encoder_ms)
    if any(result.energy for result, _ in rows):
        columns[Column("mJ/token")] = lambda row: cells.number(
            row[0].energy.inference_mj if row[0].energy else None
        )
    return columns


def _estimated_cells() -> Cells[_Row]:
    fits = {True: "yes", False: "no", None: cells.UNKNOWN}
    return {
        Column("First token, ms"): lambda row: cells.number(row[1].ttft_ms),
        Column("Prefill, tok/s"): lambda row: cells.number(row[1].prefill_tokens_per_s),
        Column("Decode, tok/s"): lambda row: cells.number(row[1].decode_tokens_per_s),
        Column.text("Fits"): lambda row: fits[row[1].fits],
        Column("Longest context"): lambda row: cells.exact(row[1].longest_context),
    }


def _measured(field: str, row: _Row) -> str:
    mean, std, interval = (getattr(row[1], field.format(part)) for part in ("", "_std", "_ci95"))
    text = cells.number(mean) if std is None else f"{cells.number(mean)} ± {cells.number(std)}"
    return f"{text} ({cells.margin(mean, interval)})" if interval else text


def _real_time(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    rows = [
        [
            labels.label(result, names),
            cells.number(latency.audio_ms),
            cells.number(latency.real_time_factor),
            cells.margin(latency.real_time_factor, latency.real_time_factor_ci95),
            latency.source,
        ]
        for result in results
        if (latency := result.latency) and latency.real_time_factor is not None
    ]
    if rows:
        columns = [Column.text("Result", 26), *map(Column, ("Audio, ms", "Factor", "95% CI"))]
        yield Heading("Real-time factor", "time over audio: under 1 keeps up", rank=Rank.ANSWER)
        yield Table([*columns, Column.text("Source")], rows)
        if any(
            result.generation and result.latency and result.latency.audio_ms for result in results
        ):
            yield Notes(["For a model that generates, the time is that of all its new tokens."])


def by_phase(result: Result) -> Iterator[tuple[str, Result]]:
    """Yield each phase's name, and a result whose `latency` has that phase's operators."""
    generation, latency = result.generation, result.latency
    if generation is None or latency is None:
        yield "", result
        return
    encoder_ms = generation.encoder_ms or 0
    for phase in generation.phases:
        mean_ms = encoder_ms if phase.phase == "encoder" else generation.ttft_ms - encoder_ms
        timed = replace(
            latency, mean_ms=mean_ms, layers=phase.layers, operator_pass=phase.operator_pass
        )
        yield phase.phase, replace(result, latency=timed, static=None)
    yield "decode", result
