"""The models and devices of a config: found, checked against it, and identified by hash."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from profiler_cli.analysis.hardware.device_files import device_files, find_device_file, name_key
from profiler_cli.commands.pipeline.execute import profile_all
from profiler_cli.commands.pipeline.find_devices import Finder, open_finder
from profiler_cli.commands.pipeline.job import Job, jobs_for
from profiler_cli.commands.pipeline.load import open_sources
from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.commands.pipeline.request import Request, parse_request
from profiler_cli.commands.pipeline.static_result import environment
from profiler_cli.commands.sweep.axes import Axis, AxisValue, worded_for_config
from profiler_cli.commands.sweep.config import PointConfig, SweepConfig
from profiler_cli.commands.sweep.eval_configs import EvalCache
from profiler_cli.commands.sweep.journal import stamp
from profiler_cli.core.downloads.cache import digest, sha256_of
from profiler_cli.core.errors import (
    DeviceError,
    InputError,
    MprofError,
    UntrustedError,
    nearest,
    suggestion,
)
from profiler_cli.core.options.option import checked, pick
from profiler_cli.core.options.shared import DeviceArgs, ProfileArgs
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Conversion, ModelInfo, Original, Result, Status, Target
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_shape
from profiler_cli.devices.driver import (
    ConnectionOptions,
    MissingBackendError,
    RequestedBackend,
    UnsupportedOptionError,
    resolve_backend,
)
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format, Model
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.warnings import NOISY, with_noise_warning
from profiler_cli.transform.convert.cache import hash_files
from profiler_cli.transform.convert.options import ConversionOptions


@dataclass(frozen=True, slots=True)
class SweepModel:
    """One of a config's models."""

    file: ModelSource
    #: At its default shapes, under each signature that the sweep names. None if only its own
    #: framework can read it.
    readings: Sequence[Model]
    sha256: str

    def current_sha256(self) -> str:
        """Hash the model's files again."""
        return self.file.source.sha256

    def format_at(self, point: PointConfig) -> Format:
        """Return the format in which a point runs the model."""
        return _variant(point).format_for(self.file.kind)

    def runtime_at(self, point: PointConfig) -> str:
        """Return the runtime on which a point runs the model."""
        return _variant(point).runtime_for(self.file.kind)

    def undone_conversion(self, point: PointConfig) -> Conversion | None:
        """Say what a point that failed was to be converted to."""
        source, variant = self.file.source, _variant(point)
        if not variant.converts(source.kind):
            return None
        original = Original(as_text(source.name), source.kind, self.sha256, None)
        return Conversion(original, self.format_at(point), variant.quantize, {}, False, None)


def read_sweep_model(
    file: ModelSource, config: SweepConfig, trust: bool
) -> SweepModel | InputError:
    """Read a model, or return why it cannot be."""
    try:
        source = file.source
    except InputError as error:
        return error
    # The config may come from someone else, so a function that it names needs --trust.
    if source.kind == "function" and not trust:
        place = next(c.place for c in config.choices("models") if c.value == file.name)
        place.reject(f"{file.name} is code. If you trust it, add --trust.")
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
    """Reject a dimension, an input, a shape or a signature that suits no model."""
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
            axis.choices[0].place.reject(f'no model has the {kind} "{axis.name}". {advice}')
        for choice in axis.choices if axis.key == "shapes" else ():
            _check_rank(choice, axis.name, readings)
    signatures = {model.signature for model in readings}
    for choice in config.choices("signature"):
        if choice.value not in signatures:
            choice.place.reject(f'no model has the signature "{choice.text}".')


def _check_rank(choice: AxisValue, name: str | None, models: Sequence[Model]) -> None:
    shapes = [
        tensor.shape
        for model in models
        for tensor in model.graph.inputs
        if not name or name == tensor.name or name in model.aliases
    ]
    rank = len(choice.value) if isinstance(choice.value, tuple) else None
    if rank and shapes and all(shape is not None and len(shape) != rank for shape in shapes):
        choice.place.reject(
            f"no model takes a shape like {choice.text}. Write each in full, "
            f"as in {format_shape(shapes[0])}."
        )


def _variant(point: PointConfig) -> ConversionOptions:
    wanted = ConversionOptions.for_runtime(point.options.get("runtime"))
    return replace(wanted, quantize=point.options.get("quantize"))


@contextlib.contextmanager
def resolve_sweep(
    config: SweepConfig, connection: ConnectionOptions, python: str | None
) -> Iterator["ResolvedSweep"]:
    """Find everything that a config names, or raise an error with the line at fault."""
    names = list(dict.fromkeys(point.model for point in config.points))
    with open_sources(names, connection.notify) as files, open_finder(connection) as find:
        models = {file.name: read_sweep_model(file, config, connection.trust) for file in files}
        used = {point.device for point in config.points}
        devices = {
            str(choice.value): _find(choice, find, is_here=connection.scheduler is None)
            for choice in config.choices("devices")
            if choice.value in used
        }
        eval_configs = EvalCache(config, connection.trust)
        flags = {"trust": connection.trust, "python": python}
        resolved = ResolvedSweep(models, devices, eval_configs, flags)
        resolved.check(config)
        yield resolved


class ResolvedSweep:
    """A config's models and devices. One that is unreadable or missing fails only its points."""

    def __init__(
        self,
        models: Mapping[str, SweepModel | InputError],
        devices: Mapping[str, DeviceExecutor | DeviceError],
        eval_configs: EvalCache,
        flags: Mapping[str, Any],
    ) -> None:
        """`flags` are the options that come from the command, and not from the config."""
        self._models, self._devices, self._flags = models, devices, flags
        self._eval_configs, self._stamps = eval_configs, dict[object, str]()
        # Two files with the same bytes are still two models.
        seen: Counter[str] = Counter()
        self._identities = {}
        for name, model in models.items():
            identity = model.sha256 if isinstance(model, SweepModel) else name
            seen[identity] += 1
            self._identities[name] = identity, seen[identity]

    @property
    def problems(self) -> list[str]:
        """Why some points will fail."""
        found = (*self._models.values(), *self._devices.values())
        return [str(each) for each in found if isinstance(each, Exception)]

    def check(self, config: SweepConfig) -> None:
        """Reject a value that suits no model or no device, since that is a mistake."""
        models = [each for each in self._models.values() if isinstance(each, SweepModel)]
        if not models:
            config.choices("models")[0].place.reject(self.problems[0])
        check_names(config, models)
        runtimes = {m.runtime_at(point) for m in models for point in _one_for_each_runtime(config)}
        self._check_backends(config, runtimes)
        # The config may come from someone else, so a library that it names needs --trust.
        for axis in config.axes if not self._flags["trust"] else ():
            if axis.key == "delegate" or (axis.key == "provider_options" and _names_code(axis)):
                choice = axis.choices[0]
                choice.place.reject(f"{choice.text} may be code. If you trust it, add --trust.")

    def queue(self, point: PointConfig) -> str:
        """Name the hardware that a point runs on. Devices that share a lock share a queue."""
        executor = self._devices[point.device]
        info = executor.device.info if isinstance(executor, DeviceExecutor) else None
        return info.runs_on or info.identity if info else ""

    def concurrency(self, point: PointConfig) -> int:
        """Count the units that share the points of a point's device."""
        executor = self._devices[point.device]
        return executor.concurrency if isinstance(executor, DeviceExecutor) else 1

    def shares_cpu(self, points: Iterable[PointConfig]) -> bool:
        """Return whether one queue may time this CPU while another works, given a point of each."""
        found = self._devices.values()
        is_timed = any(isinstance(each, DeviceExecutor) and each.uses_this_cpu for each in found)
        return is_timed and sum(map(self.concurrency, points)) > 1

    def key(self, point: PointConfig) -> str:
        """Hash what a point asks for."""
        options = dict(point.options) | self._eval_configs.hashes(point)
        files = options.get("inputs", {})
        options["inputs"] = {name: sha256_of(Path(path)) for name, path in files.items()}
        for key in options.keys() & {"calibration", "weights", "delegate"}:
            options[key] = hash_files([Path(options[key])])
        return digest([self._identities[point.model], name_key(Path(point.device).name), options])

    def stamp(self, point: PointConfig) -> str | None:
        """Hash what a point would run on. It is unknown while its device is away."""
        model, executor = self._models[point.model], self._devices[point.device]
        if not (isinstance(model, SweepModel) and isinstance(executor, DeviceExecutor)):
            return None
        runtime, backend = model.runtime_at(point), _requested_backend(point)
        if (point.device, runtime, backend) not in self._stamps:
            self._stamps[point.device, runtime, backend] = stamp(executor.device, runtime, backend)
        return self._stamps[point.device, runtime, backend]

    def is_device_unchanged(self, point: PointConfig, result: Result) -> bool:
        """Return whether the lab's unit that gave a result is unchanged, or is away."""
        executor, target = self._devices[point.device], result.target
        if isinstance(executor, DeviceError) or target is None:
            return True
        return not executor.has_changed_since(target)

    def is_code_unchanged(self, point: PointConfig, result: Result) -> bool:
        """Return whether a function's code is unchanged. Only converting it shows what it uses."""
        model = self._models[point.model]
        if isinstance(model, InputError) or model.file.kind != "function" or not result.conversion:
            return True
        request = self._request(point)
        with (
            contextlib.suppress(MprofError),
            model.file.at(request.shape_request, *request.variants) as now,
        ):
            fresh = now.result.conversion
            return fresh is not None and fresh.source.sha256 == result.conversion.source.sha256
        return False

    def run(
        self,
        point: PointConfig,
        key: str,
        preparing: contextlib.AbstractContextManager[None],
        report: OnProgress,
    ) -> list[Result]:
        """Measure a point. Whatever goes wrong with it becomes its result."""
        model, executor = self._models[point.model], self._devices[point.device]
        if isinstance(model, InputError):
            return [self._failed(point, "failed", model)]
        if isinstance(executor, DeviceError):
            return [self._failed(point, "failed", executor)]
        try:
            with self._job(point, model, executor, preparing) as (job, request):
                if job.rejection:
                    unsuited = job.unmeasured(request.method)
                    return [replace(unsuited, status="unsupported", error=str(job.rejection))]
                found = profile_all([job], request, report, self._eval_configs.scores)
                # With one wording for all points, a report gives the warning once.
                results = [with_noise_warning(result, NOISY) for _, result in found]
            if model.current_sha256() != model.sha256 or self.key(point) != key:
                raise DeviceError("The model or its input has changed since the sweep began.")
            return [replace(r, model=replace(r.model, sha256=model.sha256)) for r in results]
        except InputError as error:
            cause = error.message if error.model == as_text(point.model) else str(error)
            exists = all(map(Path.exists, model.file.source.files))
            status: Status = "unsupported" if exists else "failed"
            return [self._failed(point, status, cause[:1].upper() + cause[1:])]
        except (DeviceError, OSError) as error:
            return [self._failed(point, "failed", error)]

    @contextlib.contextmanager
    def open_job(self, point: PointConfig) -> Iterator[tuple[Job, Request]]:
        """Load a point that has run once more, or raise MprofError or OSError."""
        model, executor = self._models[point.model], self._devices[point.device]
        if isinstance(model, InputError):
            raise model
        if isinstance(executor, DeviceError):
            raise executor
        if model.current_sha256() != model.sha256:
            raise DeviceError("The model has changed since the sweep began.")
        with self._job(point, model, executor, contextlib.nullcontext()) as opened:
            yield opened

    @contextlib.contextmanager
    def _job(
        self,
        point: PointConfig,
        model: SweepModel,
        executor: DeviceExecutor,
        preparing: contextlib.AbstractContextManager[None],
    ) -> Iterator[tuple[Job, Request]]:
        with contextlib.ExitStack() as stack:
            with preparing:
                request = self._request(point)
                loading = model.file.at(request.shape_request, *request.variants)
                loaded = stack.enter_context(loading)
            (job,) = jobs_for(loaded, executor, request.backends[0], request.threads)
            yield job, request

    def _request(self, point: PointConfig) -> Request:
        options = checked({**point.options, **self._flags}, ProfileArgs)
        return parse_request(options, self._eval_configs.of(point))

    def _failed(self, point: PointConfig, status: Status, error: object) -> Result:
        model, executor = self._models[point.model], self._devices[point.device]
        backend = _requested_backend(point)
        model_format = model.format_at(point) if isinstance(model, SweepModel) else "unknown"
        batch, threads = point.options.get("batch"), point.options.get("threads")
        name = executor.device.info.name if isinstance(executor, DeviceExecutor) else point.device
        batch = batch if isinstance(batch, int) else None
        return Result(
            status,
            str(error),
            (),
            ModelInfo(as_text(point.model), model_format, None, (), ()),
            target=Target(name, None, backend.accelerator, threads, batch, runner=backend.runner),
            environment=environment(),
            conversion=model.undone_conversion(point) if isinstance(model, SweepModel) else None,
        )

    def _check_backends(self, config: SweepConfig, runtimes: set[str]) -> None:
        executors = [each for each in self._devices.values() if isinstance(each, DeviceExecutor)]
        if len(executors) < len(self._devices):
            return  # the value may be for the device that is away
        rejections: dict[RequestedBackend, list[UnsupportedOptionError | None]] = {}
        backends = dict.fromkeys(map(_requested_backend, config.points))
        for backend, executor, runtime in product(backends, reversed(executors), sorted(runtimes)):
            try:
                with contextlib.suppress(MissingBackendError):  # another machine may have it
                    resolve_backend(executor.device, runtime, backend)
                rejections.setdefault(backend, []).append(None)
            except UnsupportedOptionError as error:
                rejections.setdefault(backend, []).append(error)
        for key in ("runner", "accelerator", "cores"):
            for choice in config.choices(key):
                users = (each for each in backends if getattr(each, key) == choice.value)
                errors = [error for each in users for error in rejections[each]]
                blamed = [error for error in errors if error and error.option == f"--{key}"]
                if blamed and all(errors):
                    choice.place.reject(worded_for_config(blamed[0]))


def _find(choice: AxisValue, find: Finder, is_here: bool) -> DeviceExecutor | DeviceError:
    name = str(choice.value)
    try:
        return find(name)
    except UntrustedError:
        raise
    except InputError as error:
        choice.place.reject(str(error))
    except DeviceError as error:
        # A name that nothing knows may still be the serial of a phone that is unplugged.
        known = ["cpu", "gpu", "android", *(entry.name for entry in device_files())]
        is_known = name_key(name) == "android" or find_device_file(name)
        digits = re.findall(r"\d", name)  # a Pixel 5 is no misspelt Pixel 6
        alike = [each for each in known if re.findall(r"\d", each) == digits]
        if is_here and not is_known and (meant := nearest(name_key(name), alike)):
            choice.place.reject(f'no device matches "{name}". Did you mean "{meant}"?')
        return error


def _names_code(axis: Axis) -> bool:
    """Return whether a provider option may load code, as any path to a library or plug-in can."""
    is_path = any(
        re.search(r"[/\\]|\.(so|dll|dylib|xml)\b", choice.text) for choice in axis.choices
    )
    return is_path or bool(re.search("lib|path|file|dir", axis.name or "", re.I))


def _requested_backend(point: PointConfig) -> RequestedBackend:
    return parse_request(checked(pick(point.options, DeviceArgs), DeviceArgs)).backends[0]


def _one_for_each_runtime(config: SweepConfig) -> Iterable[PointConfig]:
    return {point.options.get("runtime"): point for point in config.points}.values()
