"""Load the models that a user names: convert them if asked, read their graphs, and count them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.analysis.static import analyse, describe
from profiler_cli.commands.pipeline.locate import locate_model
from profiler_cli.commands.pipeline.loops import Loops, request_for_file, with_loops
from profiler_cli.commands.pipeline.static_result import (
    static_result,
    totals_warnings,
    unmatched_flags,
)
from profiler_cli.core.atomic_write import file_around
from profiler_cli.core.errors import InputError, listing, system_cause
from profiler_cli.core.git import commit_in
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.record import Result, Rewrite
from profiler_cli.core.text import as_text, shell_word
from profiler_cli.devices.driver import DeviceInfo, UnsupportedOptionError
from profiler_cli.graph import examples
from profiler_cli.graph.decoders.decoder import Decoder
from profiler_cli.graph.decoders.ports import ONE_CALL
from profiler_cli.graph.formats.registry import NO_MODEL_IN_ZIP, read_model
from profiler_cli.graph.ir.batch_axes import fixed_batch
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.detect import BUNDLE, HUB, PRETRAINED, detect_kind
from profiler_cli.transform.convert.options import GRAPHS, ConversionOptions, reject_unused

if TYPE_CHECKING:
    from profiler_cli.devices.protocol import ModelWithInputs
    from profiler_cli.transform.convert.result import ConvertedModel
    from profiler_cli.transform.convert.source import SourceModel
    from profiler_cli.transform.reshape.resize import Resizer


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


class ModelSource:
    """A model that the user named. An example, a bundle's models and any copies go into a
    scratch folder."""

    def __init__(
        self, name: str, new_folder: Callable[[], Path], notify: Notify, path: Path | None = None
    ) -> None:
        self.name = name
        self.path = path or _as_path(name)
        self._new_folder, self._notify = new_folder, notify
        self._resizers: dict[Path, Resizer] = {}
        #: The models of a bundle, by their names in it.
        self._bundled: dict[str, Path] = {}
        #: For a model of a bundle that was named as a whole, the bundle's size.
        self.bundle_bytes: int | None = None
        #: For a model from the Hub, the commit of its repository.
        self.revision: str | None = None
        with about(name):
            if path:
                return
            if name.startswith(examples.PREFIX):
                self.path = examples.write_example(name, self._folder)
            elif name.startswith(HUB) or self.path.is_dir():
                self.path, self.revision = locate_model(name, self.path, notify)
            elif bundle := file_around(self.path):
                self._open_within(bundle)

    @functools.cached_property
    def _folder(self) -> Path:
        """The scratch folder. Most models need none, and its lock would slow a plain `inspect`."""
        return self._new_folder()

    @functools.cached_property
    def _commit(self) -> str | None:
        """The commit of the folder that holds the model or its bundle. An example has none."""
        named = _as_path(self.name)
        file = named if named.exists() else file_around(named)
        return commit_in(file if file.is_dir() else file.parent) if file else None

    def _open_within(self, bundle: Path) -> None:
        """Resolve a name such as `bundle.task/model.tflite` to one or more of its models."""
        if detect_kind(bundle) != BUNDLE:
            raise InputError(
                f"{as_text(str(bundle))} is neither a folder nor a bundle. Check the path."
            )
        from profiler_cli.graph.formats.bundles import unpack_models

        member = self.path.relative_to(bundle).as_posix()
        found = unpack_models(bundle, self._folder, member)
        if not found:
            known = listing(unpack_models(bundle, self._folder))
            raise InputError(f"the bundle has no such model. Its models: {known}.")
        if member in found:
            self.path = found[member]
        else:
            self._bundled = {name.removeprefix(f"{member}/"): path for name, path in found.items()}

    @functools.cached_property
    def _kind(self) -> str:
        with about(self.name):
            return BUNDLE if self._bundled else detect_kind(self.path)

    @functools.cached_property
    def members(self) -> "list[ModelSource]":
        """The models that the name stands for: this one, or each of a bundle."""
        if self._kind != BUNDLE:
            return [self]
        from profiler_cli.graph.formats.bundles import unpack_models

        with about(self.name):
            found = self._bundled or unpack_models(self.path, self._folder)
            if not found:
                raise InputError(NO_MODEL_IN_ZIP)
        members = [
            ModelSource(f"{self.name}/{name}", self._new_folder, self._notify, path)
            for name, path in found.items()
        ]
        for member in () if self._bundled else members:
            member.bundle_bytes = self.path.stat().st_size
        return members

    @property
    def kind(self) -> str:
        """The kind of source, such as `onnx` or `keras`. A whole bundle is an InputError."""
        if self._kind == BUNDLE:
            names = listing(as_text(member.name) for member in self.members)
            raise InputError(f"{as_text(self.name)} is a bundle. Name one of its models: {names}.")
        return self._kind

    @functools.cached_property
    def source(self) -> "SourceModel":
        """The model as the source of a conversion."""
        from profiler_cli.transform.convert.source import SourceModel

        kind = self.kind
        with about(self.name):
            return SourceModel.at(self.name, self.path, kind)

    @contextlib.contextmanager
    def at(
        self, request: ShapeRequest, variant: ConversionOptions, *, needs_weights: bool = True
    ) -> Iterator[LoadedModel]:
        """Load one variant of the model, at some shapes. Its files last until the block ends."""
        load = self._exported_at if self.kind == PRETRAINED else self._graph_at
        with contextlib.ExitStack() as stack:
            loaded = load(request, variant, needs_weights, stack)
            bundle_bytes = None if loaded.converted else self.bundle_bytes
            info = replace(loaded.result.model, bundle_bytes=bundle_bytes, commit=self._commit)
            info = replace(info, revision=self.revision)
            yield replace(loaded, result=replace(loaded.result, model=info))

    def _graph_at(
        self,
        request: ShapeRequest,
        variant: ConversionOptions,
        needs_weights: bool,
        stack: contextlib.ExitStack,
    ) -> LoadedModel:
        with about(self.name):
            sized = request_for_file(self.path, self.kind, request)
        # A prompt is no data for one call, which is what a conversion is verified on.
        verified = (
            variant if sized.data_shapes == request.data_shapes else replace(variant, arrays={})
        )
        converted = self._convert(sized, verified) if variant.converts(self.kind) else None

        def prepare(part: Path) -> Path:
            if not converted:
                return part
            source = ModelSource(part.name, self._new_folder, self._notify, part)
            return source._convert(ShapeRequest(), replace(variant, arrays={})).path

        with about(self.name):
            path = converted.path if converted else self.path
            shapes = converted.request_like(sized) if converted else sized
            model, rewrite = self._read(path, shapes, stack)
            if model.resolution.presumed_batch and model.has_layers and not rewrite:
                from profiler_cli.graph.formats.batch_check import with_batch_checked

                model = with_batch_checked(model, shapes)
            model, loops = with_loops(model, self.path, request, prepare, must_run=needs_weights)
            for each in (model, *loops.other_models) if needs_weights else ():
                each.require_weights()
            result = loops.counted(static_result(self.name, path, model, rewrite, converted))
        return LoadedModel(model, result, self, request, variant, converted, loops)

    def _exported_at(
        self,
        request: ShapeRequest,
        variant: ConversionOptions,
        needs_weights: bool,
        stack: contextlib.ExitStack,
    ) -> LoadedModel:
        """Export weights to ONNX, and load that. Any further conversion starts from the export."""
        from profiler_cli.transform.convert.pretrained import export_pretrained

        source = self.source
        with about(self.name):
            exported = export_pretrained(source, variant, self._notify)
        graph = ModelSource(self.name, self._new_folder, self._notify, exported.path)
        rest = replace(variant, quantize=None) if exported.conversion.quantize else variant
        loaded = graph._graph_at(request, rest, needs_weights, stack)
        warnings = (*exported.warnings, *loaded.result.warnings)
        conversion = exported.followed_by(loaded.result.conversion)
        result = replace(loaded.result, warnings=warnings, conversion=conversion)
        return replace(loaded, result=result, file=self, variant=variant)

    def _convert(self, request: ShapeRequest, variant: ConversionOptions) -> "ConvertedModel":
        from profiler_cli.transform.convert.pipeline import ConversionPipeline

        # Where a model is only quantized, one result serves every batch.
        is_reused = variant.many_batches or variant.format_for(self.kind) == self.kind
        is_rebatched = bool(is_reused and request.batch and not request.data_shapes)
        request = replace(request, batch=None) if is_rebatched else request
        source = self.source
        with about(self.name), contextlib.ExitStack() as stack:

            def open_graph() -> Model:
                return self._read(self.path, request, stack)[0]

            converted = ConversionPipeline(source, variant, request, open_graph, self._notify).run()
        return converted.for_another_batch() if is_rebatched else converted

    def _read(
        self, path: Path, request: ShapeRequest, stack: contextlib.ExitStack
    ) -> tuple[Model, Rewrite | None]:
        if not (request.batch or request.shapes):
            return read_model(path, request), None
        # Importing it would take a tenth of a plain `inspect`.
        from profiler_cli.transform.reshape.resize import Resizer

        resizer = self._resizers.setdefault(path, Resizer(path, self._folder, self._notify))
        return stack.enter_context(resizer.open(request))


def _as_path(name: str) -> Path:
    return Path(name).expanduser() if name.startswith("~/") else Path(name)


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


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Put a model's name before the errors that concern it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), option=error.option, model=as_text(name)) from error
    except OSError as error:
        raise InputError(as_text(system_cause(error)), model=as_text(name)) from error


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
