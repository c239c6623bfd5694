"""The token counts of a generation: the user's, or defaults within the model's limit."""

from dataclasses import dataclass

from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.dimensions import TokenRequest

DEFAULT_PROMPT, DEFAULT_GENERATE = 512, 128
#: The first token comes from the prefill, so one more is needed for a decode time.
MIN_GENERATE = 2


@dataclass(frozen=True, slots=True)
class TokenPlan:
    """What one generation does."""

    #: The decoder's own prompt. After a text encoder, that is only its start token.
    prompt: int
    generate: int
    depth: int
    context: int

    @property
    def length(self) -> int:
        """The tokens of the whole sequence."""
        return self.depth + self.prompt + self.generate

    @property
    def middle(self) -> int:
        """The tokens in the cache at the middle decode step, which has the mean cost."""
        return self.depth + self.prompt + (self.generate - MIN_GENERATE) // 2


def plan_tokens(request: TokenRequest, limit: int | None) -> TokenPlan:
    """Fill in the defaults, or raise InputError if the counts do not fit."""
    if limit and request.context and request.context > limit:
        raise InputError(
            f"--context {request.context:,} is beyond its limit of {limit:,} tokens.",
            option="--context",
        )
    depth, size = request.depth or 0, request.context or limit
    room = size - depth if size else None
    generate, prompt = request.generate or DEFAULT_GENERATE, request.prompt or DEFAULT_PROMPT
    if room is not None and request.generate is None:
        share = room * DEFAULT_GENERATE // (DEFAULT_PROMPT + DEFAULT_GENERATE)
        generate = max(MIN_GENERATE, min(generate, room - prompt if request.prompt else share))
    if room is not None and request.prompt is None:
        prompt = max(1, min(prompt, room - generate))
    if room is not None and prompt + generate > room:
        parts = [f"a depth of {depth:,}"] if depth else []
        parts.append(f"a prompt of {prompt:,} and {generate:,} new tokens")
        what = "--context is" if request.context else "its limit is"
        flags = [f"--{name}" for name in request.given if name != "context"]
        advice = f"Lower {' or '.join(flags)}." if flags else "Raise --context."
        raise InputError(
            f"{', '.join(parts)} need {depth + prompt + generate:,} positions, and {what} "
            f"{size:,}. {advice}"
        )
    return TokenPlan(prompt, generate, depth, request.context or depth + prompt + generate)
