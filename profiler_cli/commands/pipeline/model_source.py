"""One model that a user names: find its file, convert it if asked, read it and count it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.locate import locate_model
from profiler_cli.commands.pipeline.loops import request_for_file, with_loops
from profiler_cli.commands.pipeline.static_result import static_result
from profiler_cli.core.atomic_write import file_around
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.git import commit_in
from profiler_cli.core.paths import expand_home
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Rewrite
from profiler_cli.core.text import as_text
from profiler_cli.graph import examples
from profiler_cli.graph.formats.registry import NO_MODEL_IN_ZIP, read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.detect import BUNDLE, HUB, PRETRAINED, detect_kind
from profiler_cli.transform.convert.options import ConversionOptions

if TYPE_CHECKING:
    from profiler_cli.transform.convert.result import ConvertedModel
    from profiler_cli.transform.convert.source import SourceModel
    from profiler_cli.transform.reshape.resize import Resizer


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
    return expand_home(name) if name.startswith("~/") else Path(name)
