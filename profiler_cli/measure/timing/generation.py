"""The statistics of whole generations, which are the `generation` section."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from profiler_cli.core.record import DecoderCost, Generation, Latency
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.timing.statistics import interval_95

_Times = Sequence[Sequence[float]]


class _Spread(NamedTuple):
    std: float | None
    ci95: tuple[float, float] | None
    samples: tuple[tuple[float, ...], ...]


def summarise_generations(
    reports: Sequence[RunReport], cost: DecoderCost, latency: Latency
) -> Generation:
    """Pool the generations of several processes. A rate is all the tokens over all their time."""
    steps, prompt = cost.new_tokens - 1, cost.prompt_tokens
    ttfts_ms = [[max(sum(pair), 1) / 1e6 for pair in report.prefills_ns] for report in reports]
    by_token = [np.reshape(report.samples_ns, (-1, steps)) / 1e6 for report in reports]
    decodes_ms = [
        [total / 1e6 for total in report.decodes_ns] or tokens.sum(axis=1).tolist()
        for report, tokens in zip(reports, by_token, strict=True)
    ]
    ttft_ms, every = fmean(ms for times in ttfts_ms for ms in times), np.concatenate(by_token)
    ttft = _spread(ttfts_ms, lambda ms: ms)
    prefill = _spread(ttfts_ms, lambda ms: 1000 * prompt / ms)
    decode = _spread(decodes_ms, lambda ms: 1000 * steps / ms)
    encoders_ms = [encoder / 1e6 for report in reports for encoder, _ in report.prefills_ns]
    return Generation(
        source=latency.source,
        prompt_tokens=prompt,
        new_tokens=cost.new_tokens,
        depth=cost.depth,
        ttft_ms=ttft_ms,
        prefill_tokens_per_s=1000 * prompt / ttft_ms,
        decode_tokens_per_s=1000 / latency.mean_ms,
        tokens=tuple(reports[0].tokens) or None,
        ttft_std_ms=ttft.std,
        ttft_ci95_ms=ttft.ci95,
        ttft_samples_ms=ttft.samples,
        prefill_std_tokens_per_s=prefill.std,
        prefill_ci95_tokens_per_s=prefill.ci95,
        prefill_samples_tokens_per_s=prefill.samples,
        decode_std_tokens_per_s=decode.std,
        decode_ci95_tokens_per_s=decode.ci95,
        decode_samples_tokens_per_s=decode.samples,
        token_ms=tuple(np.median(every, axis=0).tolist()) if len(every) else None,
        encoder_ms=fmean(encoders_ms) if cost.encoder else None,
    )


def has_whole_generations(report: RunReport, cost: DecoderCost) -> bool:
    """Return whether a report has the times of one or more generations, and of no part of one."""
    steps = cost.new_tokens - 1
    decoded = len(report.decodes_ns) or len(report.samples_ns) / steps
    if not decoded == len(report.prefills_ns) > 0:
        return False
    # A generation that took no time at all was not timed.
    return bool(np.reshape(report.samples_ns, (-1, steps)).any(axis=1).all())


def _spread(by_process: _Times, convert: Callable[[float], float]) -> _Spread:
    samples = tuple(tuple(map(convert, times)) for times in by_process)
    pooled = [sample for each in samples for sample in each]
    interval = interval_95([convert(fmean(times)) for times in by_process])
    return _Spread(stdev(pooled) if len(pooled) > 1 else None, interval, samples)
