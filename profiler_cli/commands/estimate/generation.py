"""Estimate a generation: its rates from the times of its phases, and the context that fits."""

from bisect import bisect_right
from collections.abc import Sequence

from profiler_cli.analysis.generation import Phase
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.options.shared import MAX_TOKENS
from profiler_cli.core.record import Estimate, Generation
from profiler_cli.core.units import format_bytes


def estimate_generation(
    loaded: LoadedModel,
    step: Estimate,
    phases: Sequence[tuple[Estimate, Phase]],
    device: str,
    ram_bytes: int | None,
    scale: float,
) -> tuple[Generation, list[str]]:
    """Return the section, and why the model would not fit. `scale` is that of `--precision`."""
    cost, decoder = loaded.result.decoder, loaded.decoder
    assert cost is not None
    assert decoder is not None
    ttft_ms, low_ms, high_ms = (
        sum(getattr(estimate, name) * phase.calls for estimate, phase in phases)
        for name in ("expected_ms", "low_ms", "high_ms")
    )
    fits = longest = None
    lacks = []
    if ram_bytes and decoder.cache and cost.weight_bytes is not None:
        cache, weights = decoder.cache, cost.weight_bytes
        # Unless the cache is updated in place, a step holds the old one and the new one.
        copies = 1 if cost.cache == "shared" else 2
        activations = max(_activation_bytes(phase) for _, phase in phases)

        def needed_bytes(tokens: int) -> int:
            return int(scale * (weights + copies * cache.bytes_at(tokens) + activations))

        contexts = range(1, (cost.max_context or MAX_TOKENS) + 1)
        longest = bisect_right(contexts, ram_bytes, key=needed_bytes)
        if not (fits := needed_bytes(cost.context) <= ram_bytes):
            lacks.append(
                f"It would not fit {device}: the weights, the activations and a cache for "
                f"{cost.context:,} tokens take {format_bytes(needed_bytes(cost.context))}, and its "
                f"memory has {format_bytes(ram_bytes)}."
            )
    return Generation(
        "estimated",
        cost.prompt_tokens,
        cost.new_tokens,
        cost.depth,
        ttft_ms,
        prefill_tokens_per_s=1000 * cost.prompt_tokens / ttft_ms,
        decode_tokens_per_s=1000 / step.expected_ms,
        encoder_ms=phases[0][0].expected_ms if cost.encoder else None,
        ttft_range_ms=(low_ms, high_ms),
        fits=fits,
        longest_context=longest,
    ), lacks


def _activation_bytes(phase: Phase) -> int:
    """Return a phase's arena without the cache, which is among its inputs and outputs."""
    graph = phase.model.graph
    caches = (t.nbytes or 0 for t in (*graph.inputs, *graph.outputs) if len(t.shape or ()) > 3)
    return max(0, (phase.static.arena_bytes or 0) - sum(caches))
