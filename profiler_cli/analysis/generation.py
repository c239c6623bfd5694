"""What a generation costs: the `decoder` section of the record."""

from dataclasses import replace
from typing import Literal, NamedTuple

from profiler_cli.analysis.cost.layers import total
from profiler_cli.analysis.static import analyse
from profiler_cli.core.record import DecoderCost, Static
from profiler_cli.graph.decoders.decoder import Decoder
from profiler_cli.graph.ir.model import Model


class Phase(NamedTuple):
    """A graph that runs before the first token."""

    name: Literal["encoder", "prefill"]
    model: Model
    calls: int
    static: Static


def count_phases(decoder: Decoder) -> list[Phase]:
    """Count the encoder, if there is one, and the prefill."""
    prefill, calls = decoder.read_prefill()
    phases = [Phase("prefill", prefill, calls, analyse(prefill))]
    if decoder.encoder:
        phases.insert(0, Phase("encoder", decoder.encoder, 1, analyse(decoder.encoder)))
    return phases


def with_other_phases(step: Static, decoder: Decoder, phases: list[Phase]) -> Static:
    """Give a decode step's counts the cache, the whole model's weights, and every phase's gaps."""
    # The first call may have weights that later ones lack: those for the encoder's keys and values.
    owners = [max((step, phases[-1].static), key=lambda static: static.parameters or 0)]
    owners += (phase.static for phase in phases[:-1])
    partial = [phase.static for phase in phases if phase.static.totals == "partial"]
    if partial and step.totals != "partial":
        step = replace(step, exact=False, totals="partial", inexact_nodes=partial[0].inexact_nodes)
    return replace(
        step,
        parameters=total(static.parameters for static in owners),
        trainable_parameters=total(static.trainable_parameters for static in owners),
        weight_bytes=total(static.weight_bytes for static in owners),
        kv_bytes_per_token=decoder.cache.bytes_per_token if decoder.cache else None,
    )


def decoder_cost(
    decoder: Decoder, static: Static, phases: list[Phase], encoder_name: str | None
) -> DecoderCost:
    """Return the section. `static` is what `with_other_phases` gave."""
    plan, weights, trainable = decoder.plan, static.weight_bytes, static.trainable_parameters
    bits = 8 * weights / trainable if weights and trainable else None
    if decoder.first:  # two files hold the decoder's weights, and both are loaded
        weights = total([weights, analyse(decoder.read_decode()).weight_bytes])
    cache_bytes = decoder.cache.bytes_at(plan.context) if decoder.cache else None
    return DecoderCost(
        prompt_tokens=decoder.prompt_tokens,
        new_tokens=plan.generate,
        depth=plan.depth,
        context=plan.context,
        max_context=decoder.limit,
        cache=decoder.cache_kind,
        cached_tokens=plan.middle,
        weight_bytes=weights,
        bits_per_weight=bits,
        cache_bytes=cache_bytes,
        memory_bytes=total([weights, cache_bytes]),
        prefill_macs=total(_times(phase.static.macs, phase.calls) for phase in phases),
        prefill_bytes=total(_times(_traffic(phase.static), phase.calls) for phase in phases),
        decode_macs=static.macs,
        decode_bytes=_traffic(static),
        encoder=encoder_name,
    )


def _traffic(static: Static) -> int | None:
    return total([static.bytes_read, static.bytes_written])


def _times(count: int | None, calls: int) -> int | None:
    return None if count is None else count * calls
