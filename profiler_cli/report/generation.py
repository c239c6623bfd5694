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
    sizes = ["Prompt", "Depth", "Context"]
    counts = [(cost.prompt_tokens, cost.depth, cost.context) for _, cost, _ in counted]
    remark = "memory is the weights and the cache"
    if len(set(counts)) == 1:  # what all rows share is said once
        shared = (f"{size.lower()} {n:,}" for size, n in zip(sizes, counts[0], strict=True) if n)
        remark, sizes = f"{', '.join(shared)}; {remark}", []
    titles = *sizes, "Params", "Bits/weight", "Cache/token", "Memory"
    columns = [Column.text("Model", 14), *map(Column, titles)]
    columns += (Column("Prefill MACs", starts_group=True), Column("Decode MACs"))
    columns.append(Column("Decode traffic"))
    body = [
        [
            labels.model_name(result, names),
            *map(cells.exact, tokens[: len(sizes)]),
            cells.count(static.trainable_parameters),
            cells.number(cost.bits_per_weight),
            *map(cells.size, (static.kv_bytes_per_token, cost.memory_bytes)),
            *(
                cells.count(macs) + cells.mark(static)
                for macs in (cost.prefill_macs, cost.decode_macs)
            ),
            cells.size(cost.decode_bytes),
        ]
        for (result, cost, static), tokens in zip(counted, counts, strict=True)
    ]
    yield Heading("Cost of generating", remark)
    yield Table(columns, body, keys=1 + len(sizes))


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield a table of the generations, and one of the real-time factors."""
    generated = [(result, result.generation) for result in results if result.generation]
    for source, rows in labels.grouped(generated, lambda row: row[1].source).items():
        work = {labels.token_counts(r.decoder) for r, _ in rows if r.decoder}
        remark = ", ".join((source, *(work if len(work) == 1 else ())))
        columns = _keys([result for result, _ in rows], names)
        keys = len(columns)
        if source == "estimated":
            columns |= _estimated_cells()
        else:
            has_intervals = all(generation.ttft_ci95_ms for _, generation in rows)
            columns |= _measured_cells(rows, has_intervals)
            remark += "; mean and 95% CI" if has_intervals else "; mean ± SD"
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
    columns: Cells[_Row] = {Column.text("Model", 18): lambda row: titles[id(row[0])]}
    counts: dict[str, Callable[[Generation], int]] = {
        "prompt": lambda each: each.prompt_tokens,
        "generate": lambda each: each.new_tokens,
    }
    for name, count in counts.items():  # a model's limit can lower a default
        is_axis = any(name in labels.other_axes(result) for result in results)
        if not is_axis and len({count(r.generation) for r in results if r.generation}) > 1:
            columns[Column(name.title())] = lambda row, count=count: cells.exact(count(row[1]))  # type: ignore[misc]
    return columns


def _measured_cells(rows: Sequence[_Row], has_intervals: bool) -> Cells[_Row]:
    columns: Cells[_Row] = {}
    for title, field in _MEASURED.items():
        columns[Column(title)] = partial(
            _with_interval if has_intervals else _with_deviation, field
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
        Column("Decode range", starts_group=True): _decode_range,
        Column.text("Fits"): lambda row: fits[row[1].fits],
        Column("Longest context"): lambda row: cells.exact(row[1].longest_context),
    }


def _decode_range(row: _Row) -> str:
    """Turn the range of one token's time into that of the rate."""
    estimate = row[0].estimate
    if not (estimate and estimate.low_ms and estimate.high_ms) or estimate.partial:
        return cells.UNKNOWN
    return cells.span((1000 / estimate.high_ms, 1000 / estimate.low_ms))


def _with_interval(field: str, row: _Row) -> str:
    mean, interval = (getattr(row[1], field.format(part)) for part in ("", "_ci95"))
    return f"{cells.number(mean)} ({cells.margin(mean, interval)})"


def _with_deviation(field: str, row: _Row) -> str:
    mean, std = (getattr(row[1], field.format(part)) for part in ("", "_std"))
    return cells.number(mean) if std is None else f"{cells.number(mean)} ± {cells.number(std)}"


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
