"""Rank the layers of a model that a command has quantized."""

from dataclasses import replace

from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import LayerSensitivity
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.options import ConversionOptions


def sensitivity_of(
    loaded: LoadedModel, data: ConversionOptions, notify: Notify
) -> tuple[LayerSensitivity, ...]:
    """Compare the model with its last float form, on the samples that `data` names."""
    from profiler_cli.transform.convert.sensitivity import rank_layers

    with about(loaded.file.name):
        model = float_model(loaded)
        assert loaded.converted
        return rank_layers(model, loaded.converted.path, data, notify)


def float_model(loaded: LoadedModel) -> Model:
    """Read a quantized model's last float form, at one item of the same shapes."""
    if loaded.converted is None:
        raise InputError(
            "its exporter quantizes it, so there is no float graph to compare. Export it first."
        )
    shapes = loaded.converted.request_like(replace(loaded.request, tokens=None))
    return read_model(loaded.converted.float_path, replace(shapes, batch=None))
