"""Write the inputs of a generation: its prompt, and whatever its encoder takes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.devices.protocol import DecoderLoop, Feed, InputFile, ModelPart, ModelWithInputs
from profiler_cli.graph.decoders.decoder import Decoder
from profiler_cli.graph.decoders.ports import DecoderPort, token_input
from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.inputs.random import Array, TensorUses
from profiler_cli.measure.inputs.workload import make_workload, write_input

#: The name of the decoder's own tokens among the input files. An encoder may have `input_ids` too.
_PROMPT = "mprof.prompt"


def make_generation_workload(
    model: Model, decoder: Decoder, arrays: Mapping[str, Array], seed: int, folder: Path
) -> ModelWithInputs:
    """Return what a runner needs to generate. `model` is the decode step."""
    plan, ports = decoder.plan, decoder.ports
    loop = DecoderLoop(plan.prompt, plan.generate, plan.depth, plan.context)
    workload = ModelWithInputs(FORMATS[model.format].runtime, model.path, (), model.external_files)
    if ports is None:
        return replace(workload, decoder=loop)
    files = (
        list(encoder_workload(decoder, arrays, seed, folder).input_files) if decoder.encoder else []
    )

    def add(name: str, dtype: str, array: Array) -> None:
        files.append(InputFile(name, dtype, array.shape, folder / f"input_{len(files)}.bin"))
        write_input(files[-1], iter([array]))

    add(_PROMPT, ports.tokens.dtype, _tokens(model, decoder, arrays, seed))
    for port in ports.ports:
        if port.role == "fixed" and all(file.name != port.source for file in files):
            add(port.source, port.dtype, np.ones(port.shape))  # keep the last token's logits
    others = {"encoder": decoder.encoder, "first-decoder": decoder.first}
    loop = replace(
        loop,
        feeds=tuple(_feed(port, plan.context) for port in ports.ports),
        logits=ports.logits,
        is_stepwise=ports.is_stepwise,
        parts=tuple(ModelPart(flag, m.path, m.external_files) for flag, m in others.items() if m),
    )
    return replace(workload, input_files=tuple(files), decoder=loop)


def encoder_workload(
    decoder: Decoder, arrays: Mapping[str, Array], seed: int, folder: Path
) -> ModelWithInputs:
    """Return the encoder with its inputs, as a model of its own."""
    assert decoder.encoder is not None
    if (tokens := token_input(decoder.encoder)) and tokens.name in arrays:
        rows = TensorUses(decoder.encoder).table_rows(tokens)
        arrays = {**arrays, tokens.name: _checked(arrays[tokens.name], rows).reshape(tokens.dims)}
    return make_workload(decoder.encoder, arrays, seed, folder)


def _feed(port: DecoderPort, context: int) -> Feed:
    """Describe an input as it is when a sequence starts."""
    shape = port.at(context if port.role == "shared" or port.length == "context" else 0)
    source = _PROMPT if port.role == "tokens" else port.source
    return Feed(port.name, port.dtype, shape, port.role, source)


def _tokens(model: Model, decoder: Decoder, arrays: Mapping[str, Array], seed: int) -> Array:
    """Return the tokens that fill the cache to its depth, and then the prompt."""
    plan, tensor = decoder.plan, token_input(model)
    rows = (tensor and TensorUses(model).table_rows(tensor)) or decoder.vocabulary
    rng = np.random.default_rng(seed)
    tokens = rng.integers(0, min(rows, decoder.vocabulary), plan.depth + plan.prompt)
    if decoder.prompt_name:
        tokens[plan.depth :] = _checked(arrays[decoder.prompt_name], rows).ravel()
    elif decoder.encoder:
        tokens[0] = decoder.config.start_token or 0
    return tokens


def _checked(prompt: Array, rows: int | None) -> Array:
    if prompt.dtype.kind not in "iuf" or (prompt % 1 != 0).any():
        raise InputError(f"--input gives {prompt.dtype} values as its prompt. Give token ids.")
    if prompt.min() < 0 or (rows and prompt.max() >= rows):
        wrong = int(prompt.min() if prompt.min() < 0 else prompt.max())
        known = f", and its ids go from 0 to {rows - 1:,}" if rows else ""
        raise InputError(f"--input has the token id {wrong:,}{known}. Use the model's tokenizer.")
    return prompt
