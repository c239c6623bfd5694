"""Find how a model is called in a loop: to generate tokens, or with its state fed back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.analysis.generation import Phase, count_phases, decoder_cost, with_other_phases
from profiler_cli.commands.pipeline.static_result import totals_warnings
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Result
from profiler_cli.graph.decoders import files
from profiler_cli.graph.decoders.decoder import (
    Decoder,
    one_call_cache,
    open_decoder,
    wants_generation,
)
from profiler_cli.graph.decoders.ports import TOKENS_NAME, NoGenerationError, is_decoder
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.carry import Carry, inferred_carries, named_carries, port_names
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model

_NO_DECODER = "generates no tokens: it is no ONNX or GGUF decoder with a key-value cache."


@dataclass(frozen=True, slots=True)
class Loops:
    """How a model's calls depend on each other. By default they do not."""

    decoder: Decoder | None = None
    #: What runs before a decoder's first token.
    phases: tuple[Phase, ...] = ()
    #: The user's file, or an export's, which has the tokenizer beside it.
    source: Path | None = None
    carries: tuple[Carry, ...] = ()
    carry_names: tuple[tuple[str, str], ...] = ()
    #: For a decoder that is taken as one call.
    kv_bytes_per_token: int | None = None

    @property
    def other_models(self) -> list[Model]:
        """The files that a decoder loads beside its own."""
        return (
            list(filter(None, (self.decoder.encoder, self.decoder.first))) if self.decoder else []
        )

    def counted(self, result: Result) -> Result:
        """Add the loop to the result of one call."""
        info, static = replace(result.model, carry=dict(self.carry_names)), result.static
        if static is None or self.decoder is None:
            static = static and replace(static, kv_bytes_per_token=self.kv_bytes_per_token)
            return replace(result, model=info, static=static)
        paths = [
            path for model in self.other_models for path in (model.path, *model.external_files)
        ]
        if info.file_bytes is not None:
            sizes = sum(path.stat().st_size for path in paths if path.exists())
            is_whole = all(map(Path.exists, paths))
            info = replace(info, file_bytes=info.file_bytes + sizes if is_whole else None)
        static = with_other_phases(static, self.decoder, list(self.phases))
        encoder = (
            files.encoder_name(self.source.name) if self.decoder.encoder and self.source else None
        )
        cost = decoder_cost(self.decoder, static, list(self.phases), encoder)
        warnings = tuple(dict.fromkeys((*result.warnings, *totals_warnings(static))))
        return replace(result, warnings=warnings, model=info, static=static, decoder=cost)


def request_for_file(path: Path, kind: str, request: ShapeRequest) -> ShapeRequest:
    """Return the shapes at which a file is converted and first read.

    A prompt is no shape of a decoder's file: it may be one row, be fed a token at a time, or go
    to an encoder.
    """
    if kind == "gguf" and ((request.batch or 1) > 1 or request.shapes or request.data_shapes):
        raise InputError(
            "llama.cpp runs one sequence of its own random tokens. Leave --batch, --shape and "
            "--input out."
        )
    plain = replace(
        request, tokens=None, carry=None, batch=None if kind == "gguf" else request.batch
    )
    has_prompt = any(TOKENS_NAME.fullmatch(name.lower()) for name in request.data_shapes)
    has_prompt |= bool(request.data_shapes and files.encoder_name(path.name))
    may_generate = kind == "onnx" and request.tokens and (has_prompt or request.tokens.given)
    if may_generate and plain != ShapeRequest() and wants_generation(read_model(path), request):
        return ShapeRequest(dims=request.dims)
    return plain


def with_loops(
    model: Model,
    source: Path,
    request: ShapeRequest,
    prepare: Callable[[Path], Path],
    must_run: bool,
) -> tuple[Model, Loops]:
    """Return the model as it is counted, and its loops. `open_decoder` explains the arguments."""
    given = request.tokens.given if request.tokens else {}
    if wants_generation(model, request):
        try:
            decoder = open_decoder(model, source, request, prepare)
            step, phases = decoder.read_decode(), tuple(count_phases(decoder))
            return _as_loaded(step, model, decoder, request), Loops(decoder, phases, source)
        except NoGenerationError as error:
            if must_run or given:
                raise
            warning = f"This is the count of a single call, because {error}"
            model = replace(model, warnings=(*model.warnings, warning))
    unmatched = {f"--{name}": _NO_DECODER for name in given}
    inputs, outputs = port_names(model)
    if request.carry is not None:
        carries, unknown = named_carries(model, request.carry)
        unmatched |= unknown
    else:  # data that holds the state for each item needs none fed back
        found = [] if is_decoder(model) else inferred_carries(model)
        carries = [carry for carry in found if inputs[carry.input] not in request.item_shapes]
    cache = one_call_cache(model, request.carry)
    return _with_unmatched(model, {**model.resolution.unmatched, **unmatched}), Loops(
        carries=tuple(carries),
        carry_names=tuple((outputs[carry.output], inputs[carry.input]) for carry in carries),
        kv_bytes_per_token=cache.bytes_per_token if cache else None,
    )


def _as_loaded(step: Model, model: Model, decoder: Decoder, request: ShapeRequest) -> Model:
    """Give a decode step the guesses and the unused flags of the whole model."""
    unmatched = dict(model.resolution.unmatched)
    names = {tensor.name for tensor in model.graph.inputs}
    for flag, shapes in (("--shape", request.shapes), ("--input", request.data_shapes)):
        for name in shapes.keys() - {decoder.prompt_name}:
            cause = (
                "takes only its prompt when it generates."
                if name in names
                else "has no such input."
            )
            unmatched.setdefault(f"{flag} {name}".strip(), cause)
    sources = {(port.source, port.name) for port in decoder.ports.ports} if decoder.ports else set()
    for pair in (request.carry or {}).items() - sources:
        unmatched["--carry {}={}".format(*pair)] = "has no such cache."
    step = _with_unmatched(step, unmatched)
    if decoder.encoder is None:
        return step
    other = decoder.encoder.resolution
    resolution = replace(
        step.resolution,
        unmatched={
            flag: cause
            for flag, cause in unmatched.items()
            if flag in other.unmatched or flag.startswith("--carry")
        },
        guessed=other.guessed,
        defaulted=other.defaulted,
        warnings=other.warnings,
    )
    return replace(step, resolution=resolution)


def _with_unmatched(model: Model, unmatched: Mapping[str, str]) -> Model:
    return replace(model, resolution=replace(model.resolution, unmatched=unmatched))
