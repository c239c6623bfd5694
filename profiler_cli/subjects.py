"""From the models that a user names to their graphs and static results."""

import contextlib
import functools
import platform
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli import examples
from profiler_cli.devices.local import machine
from profiler_cli.errors import InputError
from profiler_cli.graph.dimensions import ShapeRequest, fixed_batch
from profiler_cli.graph.model import Model
from profiler_cli.graph.read import read_model
from profiler_cli.notices import Notify, ignore
from profiler_cli.record import Environment, ModelInfo, Result, Rewrite
from profiler_cli.static import analyse, describe
from profiler_cli.text_file import as_text
from profiler_cli.version import __version__

if TYPE_CHECKING:
    from profiler_cli.resizing import Resizer


@dataclass(frozen=True, slots=True)
class Subject:
    """A model that has been read at some shapes, and its result before anything has run."""

    model: Model
    result: Result
    file: "ModelFile"
    request: ShapeRequest

    @property
    def batch(self) -> int:
        """The items in one inference: 1 unless the inputs and outputs agree on another number."""
        graph = self.model.graph
        shapes = [tensor.shape for tensor in (*graph.inputs, *graph.outputs)]
        return self.model.resolution.batch or fixed_batch(shapes) or 1


class ModelFile:
    """A model that the user named. An example and any copies go into a scratch folder."""

    def __init__(self, name: str, folder: Path, notify: Notify) -> None:
        self.name = name
        self.path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        folder.mkdir()
        if name.startswith(examples.PREFIX):
            with about(name):
                self.path = examples.write_example(name, folder)
        self._folder, self._notify = folder, notify

    @contextlib.contextmanager
    def at(self, request: ShapeRequest) -> Iterator[Subject]:
        """Read the model at some shapes. It can be run until the block ends."""
        with contextlib.ExitStack() as stack:
            with about(self.name):
                if request.batch or request.shapes:
                    model, rewrite = stack.enter_context(self._resizer.open(request))
                else:
                    model, rewrite = read_model(self.path, request), None
                result = _static_result(self, model, rewrite)
            yield Subject(model, result, self, request)

    @functools.cached_property
    def _resizer(self) -> "Resizer":
        # Importing it would take a tenth of a plain `inspect`.
        from profiler_cli.resizing import Resizer

        return Resizer(self.path, self._folder, self._notify)


@contextlib.contextmanager
def open_files(names: Sequence[str], notify: Notify = ignore) -> Iterator[list[ModelFile]]:
    """Give each model a scratch folder, until the block ends."""
    with tempfile.TemporaryDirectory(prefix="mprof-") as scratch:
        yield [ModelFile(name, Path(scratch, str(n)), notify) for n, name in enumerate(names)]


@contextlib.contextmanager
def open_subjects(
    names: Sequence[str], request: ShapeRequest, notify: Notify = ignore
) -> Iterator[list[Subject]]:
    """Read all models before any runs."""
    with open_files(names, notify) as files, contextlib.ExitStack() as stack:
        subjects = [stack.enter_context(file.at(request)) for file in files]
        _refuse_unmatched(names, [subject.model for subject in subjects], request)
        yield subjects


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Put a model's name before the errors that concern it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{as_text(name)}: {error}") from error
    except OSError as error:
        where = f" ({as_text(str(error.filename))})" if error.filename else ""
        raise InputError(f"{as_text(name)}: {error.strerror}{where}.") from error


def environment() -> Environment:
    """Describe this machine, now."""
    return Environment(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        os=machine.os_name(),
        cpu=machine.cpu_model(),
        versions={"mprof": __version__, "python": platform.python_version()},
    )


def _refuse_unmatched(names: Sequence[str], models: Sequence[Model], request: ShapeRequest) -> None:
    """A flag may suit only some of the models, but one that suits none is a mistake."""
    for flag, complaint in models[0].resolution.unmatched.items():
        if all(flag in model.resolution.unmatched for model in models):
            raise InputError(f"{flag}: {as_text(names[0])} {complaint}")
    if request.signature is not None and all(model.signature is None for model in models):
        raise InputError("--signature is for TFLite models. Leave it out.")


def _static_result(file: ModelFile, model: Model, rewrite: Rewrite | None) -> Result:
    resolution = model.resolution
    static = analyse(model) if model.has_layers else None
    warnings = [*resolution.warnings, *model.warnings]
    warnings += [f"{flag} does not apply to this model." for flag in resolution.unmatched]
    if static and not static.exact:
        kind = "partial" if static.totals == "partial" else "an upper bound"
        first, count = static.inexact_nodes[0], len(static.inexact_nodes)
        others = f" and {count - 1:,} more" if count > 1 else ""
        warnings.append(f'The totals are {kind}, because of "{first.name}" ({first.op}){others}.')
    info = ModelInfo(
        path=as_text(file.name),
        format=model.format,
        file_bytes=sum(path.stat().st_size for path in (file.path, *model.external_files)),
        inputs=tuple(map(describe, model.graph.inputs)),
        outputs=tuple(map(describe, model.graph.outputs)),
        dims=dict(resolution.dims),
        defaulted_dims=resolution.defaulted,
        signature=model.signature,
        rewrite=rewrite,
    )
    return Result("ok", None, tuple(warnings), info, static, environment=environment())
