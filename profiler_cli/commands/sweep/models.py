"""The models of a config, as far as they can be known before any is converted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from profiler_cli.commands.pipeline.load import ModelSource, about
from profiler_cli.commands.sweep.axes import AxisValue
from profiler_cli.commands.sweep.config import PointConfig, SweepConfig
from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.record import Conversion, Original
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format, Model
from profiler_cli.transform.convert.options import ConversionOptions


@dataclass(frozen=True, slots=True)
class SweepModel:
    """One model."""

    file: ModelSource
    #: At its default shapes, under each signature that the sweep names. None if only its own
    #: framework can read it.
    readings: Sequence[Model]
    sha256: str

    def current_sha256(self) -> str:
        """Hash it again."""
        return self.file.source.sha256

    def format_at(self, point: PointConfig) -> Format:
        """Return the format in which a point runs it."""
        return _variant(point).format_for(self.file.kind)

    def runtime_at(self, point: PointConfig) -> str:
        """Return the runtime on which a point runs it."""
        return _variant(point).runtime_for(self.file.kind)

    def undone_conversion(self, point: PointConfig) -> Conversion | None:
        """Say what a point that failed was to be converted to."""
        source, variant = self.file.source, _variant(point)
        if not variant.converts(source.kind):
            return None
        original = Original(as_text(source.name), source.kind, self.sha256, None)
        return Conversion(original, self.format_at(point), variant.quantize, {}, False, None)


def enter(file: ModelSource, config: SweepConfig, trust: bool) -> SweepModel | InputError:
    """Read a model, or return why it cannot be."""
    try:
        source = file.source
    except InputError as error:
        return error
    # A config travels between people, and its reader may not have seen the function's name.
    if source.kind == "function" and not trust:
        place = next(c.place for c in config.choices("models") if c.value == file.name)
        place.refuse(f"{file.name} is code. If you trust it, add --trust.")
    with about(file.name):
        source.check(ConversionOptions(trust=trust))
    signatures = [str(choice.value) for choice in config.choices("signature")]
    readings, errors = [], []
    for signature in (*signatures, None) if source.is_graph else ():
        try:
            with about(file.name):
                readings.append(read_model(file.path, ShapeRequest(signature=signature)))
        except InputError as error:
            errors.append(error)
    return errors[0] if errors and not readings else SweepModel(file, readings, source.sha256)


def check_names(config: SweepConfig, models: Sequence[SweepModel]) -> None:
    """Refuse a dimension, an input, a shape or a signature that suits no model."""
    if not all(model.readings for model in models):
        return
    readings = [reading for model in models for reading in model.readings]
    dims = {name for model in readings for name in model.resolution.dims}
    inputs = {tensor.name for model in readings for tensor in model.graph.inputs}
    inputs.update(alias for model in readings for alias in model.aliases)
    for axis in config.axes:
        known, kind = (dims, "dimension") if axis.key == "dims" else (inputs, "input")
        if axis.name and axis.name not in known and axis.key != "provider_options":
            advice = suggestion(axis.name, sorted(known)) if known else "They have no named one."
            axis.choices[0].place.refuse(f'no model has the {kind} "{axis.name}". {advice}')
        for choice in axis.choices if axis.key == "shapes" else ():
            _check_rank(choice, axis.name, readings)
    signatures = {model.signature for model in readings}
    for choice in config.choices("signature"):
        if choice.value not in signatures:
            choice.place.refuse(f'no model has the signature "{choice.text}".')


def _check_rank(choice: AxisValue, name: str | None, models: Sequence[Model]) -> None:
    shapes = [
        tensor.shape
        for model in models
        for tensor in model.graph.inputs
        if not name or name == tensor.name or name in model.aliases
    ]
    rank = len(choice.value) if isinstance(choice.value, tuple) else None
    if rank and shapes and all(shape is not None and len(shape) != rank for shape in shapes):
        choice.place.refuse(
            f"no model takes a shape like {choice.text}. Write each in full, "
            f"as in {format_shape(shapes[0])}."
        )


def _variant(point: PointConfig) -> ConversionOptions:
    wanted = ConversionOptions.for_runtime(point.options.get("runtime"))
    return replace(wanted, quantize=point.options.get("quantize"))
