"""A model that generates, in ONNX or GGUF, read at the token counts of one generation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import CacheKind
from profiler_cli.graph.decoders import files
from profiler_cli.graph.decoders.cache import CacheSize
from profiler_cli.graph.decoders.ports import (
    ONE_CALL,
    DecoderPorts,
    NoGenerationError,
    find_ports,
    is_decoder,
    needs_encoder,
    token_input,
)
from profiler_cli.graph.decoders.steps import graph_limit, read_step
from profiler_cli.graph.decoders.tokens import DEFAULT_PROMPT, TokenPlan, plan_tokens
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest, TokenRequest
from profiler_cli.graph.ir.model import Model


@dataclass(frozen=True, slots=True)
class Decoder:
    """A decoder, the files that go with it, and what one generation does."""

    plan: TokenPlan
    #: The prompt's tokens, which a text encoder takes in the decoder's place.
    prompt_tokens: int
    limit: int | None
    vocabulary: int
    #: None if some layer keeps a kind of cache that cannot be counted.
    cache: CacheSize | None
    #: Reads the graph of a call on so many new tokens, with so many in the cache.
    read_call: Callable[[int, int], Model]
    #: The rest is for ONNX alone.
    ports: DecoderPorts | None = None
    encoder: Model | None = None
    #: The file that takes the first call, where the model itself takes only the later ones.
    first: Model | None = None
    config: files.ExportConfig = field(default_factory=files.ExportConfig)
    #: The name under which `--input` gives the decoder's own prompt.
    prompt_name: str | None = None

    @property
    def is_stepwise(self) -> bool:
        """Whether a call takes one token only."""
        return bool(self.ports and self.ports.is_stepwise)

    @property
    def cache_kind(self) -> CacheKind:
        """How the cache is kept."""
        caches = self.ports.caches if self.ports else []
        if all(port.role == "shared" for port in caches):
            return "shared"
        return "growing" if any(port.length == "tokens" for port in caches) else "fixed"

    def read_decode(self) -> Model:
        """Read the decode step that has the mean cost."""
        return self.read_call(1, self.plan.middle)

    def read_prefill(self) -> tuple[Model, int]:
        """Read a call of the prefill, and count those calls."""
        plan = self.plan
        if self.is_stepwise:
            return self.read_call(1, plan.depth + plan.prompt // 2), plan.prompt
        return self.read_call(plan.prompt, plan.depth), 1


def wants_generation(model: Model, request: ShapeRequest) -> bool:
    """Return whether a model is a decoder that no flag turns into a single call."""
    if request.tokens is None or not (model.format == "gguf" or is_decoder(model)):
        return False
    if request.tokens.given or model.format == "gguf":
        return True
    inputs, tokens = {tensor.name for tensor in model.graph.inputs}, token_input(model)
    given = {
        *request.shapes,
        *(name for name in request.data_shapes if tokens and name != tokens.name),
    }
    is_sized = given & inputs or request.dims.keys() & model.resolution.dims.keys()
    return not (is_sized or request.batch)


def open_decoder(
    model: Model, source: Path, request: ShapeRequest, prepare: Callable[[Path], Path]
) -> Decoder:
    """Plan a generation, or raise InputError.

    `source` is the user's file, which has the configs and the other parts beside it. `prepare`
    gives the path of such a part in the model's own variant.
    """
    assert request.tokens is not None
    if (request.batch or 1) != 1:
        raise InputError(
            "it generates one sequence at a time. Leave --batch out.", option="--batch"
        )
    if model.format == "gguf":
        return _open_gguf(model.path, request, request.tokens)
    first_path = _part(source, files.first_decoder_name(source.name))
    first = read_model(prepare(first_path), ShapeRequest(dims=request.dims)) if first_path else None
    encoder_path = _encoder_path(model, source, prepare)
    encoder, prompt_tokens = _read_encoder(encoder_path, request) if encoder_path else (None, None)
    ports = find_ports(model, first, encoder, request.carry or {})
    config = files.read_config(source, ports.vocabulary)
    tokens = _decoder_tokens(request, request.tokens, ports, encoder, prompt_tokens)
    _reject_step_sizes(model, ports, request)
    limits = (ports.buffer_tokens, config.limit or graph_limit(model, ports))
    limit = min(filter(None, limits), default=None)
    if prompt_tokens and config.limit and prompt_tokens > config.limit:
        raise InputError(
            f"a prompt of {prompt_tokens:,} tokens is beyond its limit of {config.limit:,}. "
            "Lower --prompt."
        )
    plan = plan_tokens(tokens, limit)
    plan = replace(plan, context=ports.buffer_tokens or plan.context)
    is_given = prompt_tokens is None and ports.tokens.name in request.data_shapes
    return Decoder(
        plan,
        prompt_tokens or plan.prompt,
        limit,
        ports.vocabulary,
        ports.cache_size(),
        partial(_read_call, model, first, ports, plan.context),
        ports,
        encoder,
        first,
        config,
        ports.tokens.name if is_given else None,
    )


def one_call_cache(model: Model, carry: Mapping[str, str] | None) -> CacheSize | None:
    """Return the size of the cache of a decoder that is taken as one call, if it is one."""
    if not is_decoder(model) or needs_encoder(model):
        return None
    try:
        return find_ports(model, None, None, carry or {}).cache_size()
    except NoGenerationError:
        return None


def _open_gguf(path: Path, request: ShapeRequest, tokens: TokenRequest) -> Decoder:
    from profiler_cli.graph.formats.gguf.model import GgufDecoder

    file = GgufDecoder(path, request)
    if not file.generates:
        raise NoGenerationError(
            f"it is a {file.header.architecture} model that generates no tokens, so it has no time."
        )
    plan, vocabulary = plan_tokens(tokens, file.limit), file.header.tensors["token_embd.weight"]
    return Decoder(
        plan, plan.prompt, file.limit, vocabulary.shape[0], file.cache_size(), file.read_step
    )


def _read_call(
    model: Model, first: Model | None, ports: DecoderPorts, context: int, new: int, past: int
) -> Model:
    return read_step(first if first and not past else model, ports, new, past, context)


def _part(source: Path, name: str | None) -> Path | None:
    return source.with_name(name) if name and source.with_name(name).is_file() else None


def _encoder_path(model: Model, source: Path, prepare: Callable[[Path], Path]) -> Path | None:
    if not needs_encoder(model):
        return None
    name = files.encoder_name(source.name)
    if path := _part(source, name):
        return prepare(path)
    advice = f"Put it beside the decoder, as {name}." if name else (
        "Name the files decoder.onnx and encoder.onnx."
    )  # fmt: skip
    raise NoGenerationError(f"it attends to an encoder, whose file is missing. {advice} {ONE_CALL}")


def _read_encoder(path: Path, request: ShapeRequest) -> tuple[Model, int | None]:
    """Read an encoder at the user's shapes. If it takes the prompt, count its tokens too."""
    assert request.tokens is not None
    sized = ShapeRequest(dims=request.dims, shapes=request.shapes, data_shapes=request.data_shapes)
    unsized = read_model(path)
    if (tokens := token_input(unsized)) is None:
        return read_model(path, sized), None
    length = _prompt_length(request, request.tokens, tokens.name)
    declared = {item.name: item.dims or () for item in unsized.resolution.declared}
    if isinstance(fixed := declared[tokens.name][-1], int):
        length = length or fixed
    length = length or DEFAULT_PROMPT
    alike = {
        name: (*tokens.dims[:-1], length)
        for name in declared
        if declared[name] == declared[tokens.name]
    }
    given = {name: alike.get(name, shape) for name, shape in request.data_shapes.items()}
    encoder = read_model(
        path, replace(sized, shapes={**alike, **request.shapes}, data_shapes=given)
    )
    if encoder.resolution.shapes != encoder.resolution.wanted:
        raise InputError(f"its encoder takes exactly {fixed} tokens. Leave --prompt out.")
    return encoder, length


def _prompt_length(request: ShapeRequest, tokens: TokenRequest, name: str) -> int | None:
    """Return the length that `--input` or `--prompt` gives the prompt, if either does."""
    if name not in request.data_shapes:
        return tokens.prompt
    *rows, length = request.data_shapes[name] or (0,)
    if not length or any(size != 1 for size in rows):
        raise InputError(f'--input must give "{name}" one row of token ids.', option="--input")
    if tokens.prompt not in (None, length):
        raise InputError(
            f"--input gives a prompt of {length:,} tokens, and --prompt one of {tokens.prompt:,}. "
            "Drop one of them."
        )
    return length


def _decoder_tokens(
    request: ShapeRequest,
    tokens: TokenRequest,
    ports: DecoderPorts,
    encoder: Model | None,
    encoder_tokens: int | None,
) -> TokenRequest:
    """Return the counts for the decoder itself. After an encoder it starts from one token."""
    if encoder and tokens.depth:
        raise InputError("it has an encoder, so its cache starts empty. Leave --depth out.")
    prompt = 1 if encoder_tokens else _prompt_length(request, tokens, ports.tokens.name)
    return replace(tokens, prompt=prompt or (1 if encoder else None))


def _reject_step_sizes(model: Model, ports: DecoderPorts, request: ShapeRequest) -> None:
    """Reject a flag for a size that changes with each token."""
    declared = {item.name: item.dims or () for item in model.resolution.declared}
    looped = [
        p for p in ports.ports if p.name in declared and p.role not in ("fixed", "encoded", "cross")
    ]
    moving = {
        dim for p in looped for dim in declared[p.name][-1 if p.axis is None else p.axis :][:1]
    }
    flags = [f"--dim {name}" for name in request.dims if name in moving]
    flags += (f"--shape {p.name}" for p in looped if p.name in request.shapes)
    flags += (
        f"--input {p.name}" for p in looped if p.name in request.data_shapes and p.role != "tokens"
    )
    if flags:
        raise InputError(
            f"{flags[0]} is for a single call, and a generation sets that for each token. "
            "Use --prompt and --depth alone."
        )
