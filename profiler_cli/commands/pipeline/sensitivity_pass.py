"""Rank the layers of a model that a command has quantized."""

from dataclasses import replace

from profiler_cli.commands.pipeline.load import LoadedModel, about
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import LayerSensitivity
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.transform.convert.options import ConversionOptions


def sensitivity_of(
    loaded: LoadedModel, data: ConversionOptions, notify: Notify
) -> tuple[LayerSensitivity, ...]:
    """Compare the model with its last float form, on the samples that `data` names."""
    from profiler_cli.transform.convert.sensitivity import rank_layers

    converted = loaded.converted
    with about(loaded.file.name):
        if converted is None:
            raise InputError(
                "its exporter quantizes it, so there is no float graph to compare. Export it first."
            )
        shapes = converted.request_like(replace(loaded.request, tokens=None))
        model = read_model(converted.float_path, replace(shapes, batch=None))
        return rank_layers(model, converted.path, data, notify)
