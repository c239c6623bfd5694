"""Load all the models of a command, and reject the flags that suit none of them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.core.text import as_text, shell_word
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.transform.convert.options import ConversionOptions, reject_unused


@contextlib.contextmanager
def open_sources(names: Sequence[str], notify: Notify = ignore) -> Iterator[list[ModelSource]]:
    """Open the named models. Their scratch folders last until the block ends."""
    with contextlib.ExitStack() as stack:

        def new_folder() -> Path:
            from profiler_cli.core.scratch import scratch_folder

            return stack.enter_context(scratch_folder())

        yield [ModelSource(name, new_folder, notify) for name in names]


@contextlib.contextmanager
def load_models(
    variants: Sequence[tuple[str, ConversionOptions]],
    shape_requests: Sequence[ShapeRequest],
    notify: Notify,
    needs_weights: bool = True,
) -> Iterator[list[LoadedModel]]:
    """Read and convert all models before any runs. A bundle stands for each of its models."""
    names = list(dict.fromkeys(name for name, _ in variants))
    with open_sources(names, notify) as opened, contextlib.ExitStack() as stack:
        files = {file.name: file.members for file in opened}
        reject_unused(variants[0][1], [file.kind for members in files.values() for file in members])
        models: list[LoadedModel] = []
        for name, variant in variants:
            for file in files[name]:
                opening = (
                    file.at(each, variant, needs_weights=needs_weights) for each in shape_requests
                )
                models += _distinct(list(map(stack.enter_context, opening)))
        reject_unmatched(models, shape_requests[0])
        yield models


def _distinct(models: Sequence[LoadedModel]) -> Iterator[LoadedModel]:
    """Drop repeats of one model at the same shapes, and note the sizes that vary."""
    distinct: dict[object, LoadedModel] = {}
    for loaded in models:  # a dimension that the model lacks changes nothing
        info = loaded.result.model
        distinct.setdefault((info.inputs, *info.dims.values(), loaded.result.decoder), loaded)
    asked = [
        {
            **(each.request.tokens.given if each.request.tokens else {}),
            **each.request.dims,
            **({"batch": each.request.batch} if each.request.batch else {}),
        }
        for each in distinct.values()
    ]
    for loaded, sizes in zip(distinct.values(), asked, strict=True):
        varied = {k: n for k, n in sizes.items() if any(other[k] != n for other in asked)}
        info = replace(loaded.result.model, varied_sizes=varied)
        yield replace(loaded, result=replace(loaded.result, model=info))


@contextlib.contextmanager
def load_graph_model(
    name: str, request: ShapeRequest, notify: Notify, needs_weights: bool = True
) -> Iterator[LoadedModel]:
    """Read one model for a command that converts nothing."""
    with open_sources([name], notify) as (file,):
        reject_uncountable([file])
        if file.kind == "gguf":
            raise InputError(f"{as_text(name)} is a GGUF file. This command takes ONNX or TFLite.")
        if file.kind not in GRAPHS:
            command = f"mprof convert {shell_word(as_text(name))} -o model.tflite"
            raise InputError(
                f'{as_text(name)} is not ONNX or TFLite. Run "{command}" first, and for int8 add '
                '"--quantize int8 --calibration DATA.npz".'
            )
        with file.at(request, ConversionOptions(), needs_weights=needs_weights) as loaded:
            reject_unmatched([loaded], request)
            yield loaded


def reject_uncountable(files: Iterable[ModelSource]) -> None:
    """Raise InputError for a model that can only be timed."""
    for file in files:
        if file.kind == "ort":
            raise InputError(
                "mprof cannot count an .ort file. Name the ONNX file behind it, or time this one "
                'with "mprof profile".',
                model=as_text(file.name),
            )


def reject_unmatched(models: Sequence[LoadedModel], request: ShapeRequest) -> None:
    """Raise InputError for a flag that applies to none of the models."""
    unmatched = [loaded.unmatched for loaded in models]
    for flag, cause in unmatched[0].items():
        if all(flag in flags for flags in unmatched):
            raise InputError(f"{flag}: {as_text(models[0].file.name)} {cause}")
    kinds = {loaded.file.kind for loaded in models}
    if request.signature is not None and kinds.isdisjoint(("tflite", "saved_model")):
        raise InputError("--signature is for TFLite models and SavedModels. Leave it out.")
