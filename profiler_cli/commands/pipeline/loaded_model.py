"""A model that has been read and counted, as the later steps of a command take it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from profiler_cli.analysis.static import analyse, describe
from profiler_cli.commands.pipeline.loops import Loops
from profiler_cli.commands.pipeline.static_result import totals_warnings, unmatched_flags
from profiler_cli.core.errors import InputError, system_cause
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Result
from profiler_cli.core.text import as_text
from profiler_cli.devices.driver import DeviceInfo, UnsupportedOptionError
from profiler_cli.graph.decoders.decoder import Decoder
from profiler_cli.graph.decoders.ports import ONE_CALL
from profiler_cli.graph.ir.batch_axes import fixed_batch
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.options import ConversionOptions

if TYPE_CHECKING:
    from profiler_cli.commands.pipeline.model_source import ModelSource
    from profiler_cli.devices.protocol import ModelWithInputs
    from profiler_cli.transform.convert.result import ConvertedModel


@dataclass(frozen=True, slots=True)
class LoadedModel:
    """A model that has been read at some shapes, and its result before anything has run."""

    model: Model
    result: Result
    file: "ModelSource"
    request: ShapeRequest
    variant: ConversionOptions
    converted: "ConvertedModel | None"
    loops: Loops
    #: The model with the shapes of a real run, for each set of inputs that it was observed on.
    observations: "dict[ModelWithInputs, LoadedModel]" = field(default_factory=dict, init=False)

    @property
    def decoder(self) -> Decoder | None:
        """How the model generates, if it does. `model` is then its middle decode step."""
        return self.loops.decoder

    @property
    def runtime(self) -> str:
        """The runtime that is to run the model."""
        return self.variant.runtime_for(self.file.kind)

    @property
    def batch(self) -> int:
        """The items in one inference: 1 unless the inputs and outputs agree on another number."""
        if self.decoder:
            return 1
        graph = self.model.graph
        shapes = [tensor.shape for tensor in (*graph.inputs, *graph.outputs)]
        leading = fixed_batch(shapes)
        if all((tensor.shape or ())[:1] != (leading,) for tensor in graph.inputs):
            leading = None  # the outputs alone may count what was found
        return self.model.resolution.batch or graph.time_major_batch() or leading or 1

    @property
    def unmatched(self) -> Mapping[str, str]:
        """The flags that name something which this model lacks, each with what it has instead."""
        return unmatched_flags(self.model, self.converted)

    def on_its_runtime(self, workload: "ModelWithInputs") -> "ModelWithInputs":
        """Give a workload this model's runtime, and its name unless it was converted."""
        source = None if self.result.conversion else self.result.model.path
        return replace(workload, runtime=self.runtime, source=source)

    def check_backend(self, info: DeviceInfo, runner: str | None) -> None:
        """Raise UnsupportedOptionError if the runner or the runtime cannot run this model."""
        if self.model.format == "ort" and (runner or self.runtime != "onnxruntime"):
            raise UnsupportedOptionError(
                f"An .ort file is timed by onnxruntime on a computer, and not by "
                f"{'a phone' if runner else self.runtime}. Name the ONNX file behind it."
            )
        if self.model.format == "gguf":
            return
        what = runner if info.capabilities.runs_loops else info.name
        if self.decoder and not (runs_loops(info, runner) and self.runtime == "onnxruntime"):
            raise UnsupportedOptionError(f"{what or self.runtime} cannot generate. {ONE_CALL}")
        if self.loops.carries and self.request.carry and not runs_loops(info, runner):
            raise UnsupportedOptionError(
                f"{what} cannot do --carry. Leave it out, and give the state as any other input.",
                option="--carry",
            )

    def observed(self, model: Model) -> "LoadedModel":
        """Return this model with the shapes that occurred in a run.

        The weights of a branch that the run did not take stay counted, since other data takes it.
        """
        before = self.result.static
        assert before is not None
        with about(self.file.name):
            static = replace(
                analyse(model, observed=True),
                parameters=before.parameters,
                trainable_parameters=before.trainable_parameters,
                weight_bytes=before.weight_bytes,
                data_dependent_layer=before.data_dependent_layer,
            )
        warnings = (each for each in self.result.warnings if each not in totals_warnings(before))
        result = replace(
            self.result,
            model=replace(self.result.model, outputs=tuple(map(describe, model.graph.outputs))),
            static=static,
            warnings=(*warnings, *totals_warnings(static)),
        )
        return replace(self, model=model, result=result)

    def with_weights(self, notify: Notify) -> Result:
        """Return the result with its `weights` section. Nothing else reads the weights' values."""
        from profiler_cli.analysis.cost.sparsity import read_weights

        if self.result.static is None:
            return self.result
        label = f"Reading the weights of {as_text(self.file.path.name)}"
        with about(self.file.name):
            weights = read_weights(self.model, notify, label)
            return replace(self.with_saturation(), weights=weights)

    def with_saturation(self) -> Result:
        """Return the result, with a warning if some CPUs would compute its int8 layers wrongly."""
        from profiler_cli.analysis.saturation import saturating_layers, saturation_warning

        layers = saturating_layers(self.model)
        found = [saturation_warning(layers, "on x86 without VNNI")] if layers else []
        return replace(self.result, warnings=(*self.result.warnings, *found))


def runs_loops(info: DeviceInfo, runner: str | None) -> bool:
    """Return whether a runner is mprof's own, on a device where it can feed outputs back."""
    return info.capabilities.runs_loops and runner in (None, "agent")


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Put a model's name before the errors that concern it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), option=error.option, model=as_text(name)) from error
    except OSError as error:
        raise InputError(as_text(system_cause(error)), model=as_text(name)) from error
