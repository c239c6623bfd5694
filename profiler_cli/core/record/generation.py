"""The sections of the record about a model that generates tokens."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.record.operators import LayerTime, OperatorPass
from profiler_cli.core.record.timings import Source

CacheKind = Literal["growing", "shared", "fixed"]


@dataclass(frozen=True, slots=True)
class DecoderCost:
    """What a generation costs, counted from the files. `static` is its middle decode step."""

    prompt_tokens: int
    """The tokens in the prompt. With a text encoder, those that the encoder takes."""
    new_tokens: int
    """The tokens that are generated, the first one included."""
    depth: int
    """The tokens in the cache before the prompt."""
    context: int
    """The tokens that the cache can hold."""
    max_context: int | None
    """The model's own limit on tokens. Null if it has none, or if its files do not say."""
    cache: CacheKind
    """A `growing` cache is copied for each token, a `shared` buffer is updated in place, and a
    `fixed` one is copied whole."""
    cached_tokens: int
    """The tokens in the cache at the decode step that `static` counts."""
    weight_bytes: int | None
    """The weights of all the files that are loaded."""
    bits_per_weight: float | None
    """Their bits, scales included, for each trainable parameter."""
    cache_bytes: int | None
    """The cache at `context`, with an encoder's keys and values. Null if its kind is not known."""
    memory_bytes: int | None
    """The weights and that cache. The runtime and the activations come on top."""
    prefill_macs: int | None
    """The MACs up to the first token, an encoder's included."""
    prefill_bytes: int | None
    """The bytes that those layers read and write."""
    decode_macs: int | None
    """The MACs of one decode step."""
    decode_bytes: int | None
    """The bytes that its layers read and write."""
    encoder: str | None = None
    """The name of the encoder's file."""


@dataclass(frozen=True, slots=True)
class PhaseOperators:
    """Under `--per-op`, the operators of a phase before the first token."""

    phase: Literal["encoder", "prefill"]
    """The phase. `latency.layers` has a decode step's operators."""
    layers: tuple[LayerTime, ...]
    """Each operator's time. These are not the layers of `static`, so `members` is null."""
    operator_pass: OperatorPass
    """How the times were taken."""


@dataclass(frozen=True, slots=True)
class Generation:
    """How fast a model generates. `latency` holds the time of one decoded token."""

    source: Source
    """How the times came about."""
    prompt_tokens: int
    """As in `decoder`."""
    new_tokens: int
    """As in `decoder`."""
    depth: int
    """As in `decoder`."""
    ttft_ms: float
    """The mean time to the first token: the encoder, the prefill and the choice of the token."""
    prefill_tokens_per_s: float
    """The prompt's tokens over `ttft_ms`."""
    decode_tokens_per_s: float
    """One over the mean time of a decoded token."""
    tokens: tuple[int, ...] | None = None
    """The ids that greedy decoding gave, the first one included. llama-bench gives none."""
    ttft_std_ms: float | None = None
    """The sample standard deviation over all generations. Null for one."""
    ttft_ci95_ms: tuple[float, float] | None = None
    """The 95% interval of the mean, by Student's t over process means. Null for one process."""
    ttft_samples_ms: tuple[tuple[float, ...], ...] | None = None
    """Each generation's time to the first token, in one list a process."""
    prefill_std_tokens_per_s: float | None = None
    """As `ttft_std_ms`, for the prefill rate."""
    prefill_ci95_tokens_per_s: tuple[float, float] | None = None
    """As `ttft_ci95_ms`, for the prefill rate."""
    prefill_samples_tokens_per_s: tuple[tuple[float, ...], ...] | None = None
    """Each generation's prefill rate, in one list a process."""
    decode_std_tokens_per_s: float | None = None
    """As `ttft_std_ms`, for the decode rate."""
    decode_ci95_tokens_per_s: tuple[float, float] | None = None
    """As `ttft_ci95_ms`, for the decode rate."""
    decode_samples_tokens_per_s: tuple[tuple[float, ...], ...] | None = None
    """Each generation's decode rate, in one list a process."""
    token_ms: tuple[float, ...] | None = None
    """The median time of each token after the first, in order. llama-bench gives none."""
    encoder_ms: float | None = None
    """The encoder's part of `ttft_ms`."""
    phases: tuple[PhaseOperators, ...] = ()
    """Under `--per-op`, the operators of the encoder and of the prefill."""
    ttft_range_ms: tuple[float, float] | None = None
    """In an estimate, the range of `ttft_ms`. `estimate` has that of a decoded token."""
    fits: bool | None = None
    """In an estimate, whether the weights, the cache and the activations fit the memory."""
    longest_context: int | None = None
    """In an estimate, the longest context that fits, up to the model's limit. 0 if none does."""
