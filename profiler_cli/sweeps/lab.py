"""The models and devices of a config: found, checked against it, and told apart by hash."""

import contextlib
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from profiler_cli.arguments import settings_of
from profiler_cli.devices.driver import Access, Setup, UnsuitedError
from profiler_cli.devices.files import device_files, find_device_file, name_key
from profiler_cli.devices.registry import find_devices
from profiler_cli.errors import DeviceError, InputError, UntrustedError, nearest, suggestion
from profiler_cli.graph.dimensions import ShapeRequest
from profiler_cli.graph.model import Model
from profiler_cli.graph.read import read_model
from profiler_cli.measure.processes import Operator
from profiler_cli.measure.workload import RUNTIMES
from profiler_cli.profiling.grid import profile_all
from profiler_cli.profiling.points import OnProgress, place
from profiler_cli.record import ModelInfo, Result, Status, Target
from profiler_cli.subjects import ModelFile, about, environment, open_files
from profiler_cli.sweeps.axes import Choice
from profiler_cli.sweeps.config import Config, Point
from profiler_cli.text_file import as_text
from profiler_cli.toolbox.cache import sha256_of
from profiler_cli.units import format_shape
from profiler_cli.version import __version__


@dataclass(frozen=True, slots=True)
class _Model:
    file: ModelFile
    #: At its default shapes, under each signature that the sweep names.
    readings: Sequence[Model]
    sha256: str

    def current_sha256(self) -> str:
        return _hash_files(self.file.path, self.readings[0].external_files)


@contextlib.contextmanager
def open_lab(config: Config, access: Access) -> Iterator["Lab"]:
    """Find everything that a config names, or raise an error with the line at fault."""
    names = list(dict.fromkeys(point.model for point in config.points))
    with open_files(names, access.notify) as files, contextlib.ExitStack() as stack:
        models = {file.name: _read(file, config) for file in files}
        used = {point.device for point in config.points}
        devices = {
            str(choice.value): _find(choice, access, stack)
            for choice in config.choices("devices")
            if choice.value in used
        }
        lab = Lab(models, devices)
        lab.check(config)
        yield lab


class Lab:
    """A model that cannot be read, or a device that is not there, costs only its own points."""

    def __init__(
        self,
        models: Mapping[str, _Model | InputError],
        devices: Mapping[str, Operator | DeviceError],
    ) -> None:
        self._models, self._devices = models, devices
        self._stamps: dict[object, str] = {}
        # Two files with the same bytes are still two models.
        seen: Counter[str] = Counter()
        self._identities = {}
        for name, model in models.items():
            digest = model.sha256 if isinstance(model, _Model) else name
            seen[digest] += 1
            self._identities[name] = digest, seen[digest]

    @property
    def troubles(self) -> list[str]:
        """Why some points will fail."""
        found = (*self._models.values(), *self._devices.values())
        return [str(each) for each in found if isinstance(each, Exception)]

    def check(self, config: Config) -> None:
        """Refuse a value that suits no model or no device, since that is a mistake."""
        readings = [r for m in self._models.values() if isinstance(m, _Model) for r in m.readings]
        if not readings:
            config.choices("models")[0].place.refuse(self.troubles[0])
        dims = {name for model in readings for name in model.resolution.dims}
        inputs = {t.name for model in readings for t in model.graph.inputs}
        inputs.update(alias for model in readings for alias in model.aliases)
        for axis in config.axes:
            known, kind = (dims, "dimension") if axis.key == "dims" else (inputs, "input")
            if axis.name and axis.name not in known:
                advice = (
                    suggestion(axis.name, sorted(known)) if known else "They have no named one."
                )
                axis.choices[0].place.refuse(f'no model has the {kind} "{axis.name}". {advice}')
            for choice in axis.choices if axis.key == "shapes" else ():
                _check_rank(choice, axis.name, readings)
        signatures = {model.signature for model in readings}
        for choice in config.choices("signature"):
            if choice.value not in signatures:
                choice.place.refuse(f'no model has the signature "{choice.text}".')
        self._check_setups(config, {RUNTIMES[model.format] for model in readings})

    def lane(self, point: Point) -> str:
        """Name the hardware that a point runs on. Two names for one device share a lane."""
        operator = self._devices[point.device]
        return operator.device.info.identity if isinstance(operator, Operator) else ""

    def key(self, point: Point) -> str:
        """Hash what a point asks for."""
        options = dict(point.options)
        files = options.get("inputs", {})
        options["inputs"] = {name: sha256_of(Path(path)) for name, path in files.items()}
        return _hash([self._identities[point.model], name_key(Path(point.device).name), options])

    def stamp(self, point: Point) -> str | None:
        """Hash what a point would run on. It is unknown while its device is away."""
        model, operator = self._models[point.model], self._devices[point.device]
        if not (isinstance(model, _Model) and isinstance(operator, Operator)):
            return None
        runtime, setup = RUNTIMES[model.readings[0].format], _setup(point)
        if (point.device, runtime, setup) not in self._stamps:
            device, version = operator.device, None
            with contextlib.suppress(UnsuitedError, DeviceError):
                version = device.runtime_version(runtime, device.place(runtime, setup))
            info = device.info
            facts = (info.processor, info.os, info.model, info.serial, info.os_build, info.cores)
            self._stamps[point.device, runtime, setup] = _hash([*facts, version, __version__])
        return self._stamps[point.device, runtime, setup]

    def run(
        self,
        point: Point,
        key: str,
        preparing: contextlib.AbstractContextManager[None],
        report: OnProgress,
    ) -> list[Result]:
        """Measure a point. Whatever goes wrong with it becomes its result."""
        model, operator = self._models[point.model], self._devices[point.device]
        if isinstance(model, InputError):
            return [self._failed(point, "failed", model)]
        if isinstance(operator, DeviceError):
            return [self._failed(point, "failed", operator)]
        try:
            with contextlib.ExitStack() as stack:
                with preparing:
                    settings = settings_of(**point.options)
                    subject = stack.enter_context(model.file.at(settings.request))
                (placed,) = place(subject, operator, settings.setups[0], settings.threads)
                if placed.refusal:
                    unsuited = placed.unmeasured(settings.method)
                    return [replace(unsuited, status="unsupported", error=str(placed.refusal))]
                results = list(profile_all([subject], [operator], settings, report))
            if model.current_sha256() != model.sha256 or self.key(point) != key:
                raise DeviceError("The model or its input has changed since the sweep began.")
            return [replace(r, model=replace(r.model, sha256=model.sha256)) for r in results]
        except InputError as error:
            cause = str(error).removeprefix(f"{as_text(point.model)}: ")
            status: Status = "unsupported" if model.file.path.exists() else "failed"
            return [self._failed(point, status, cause[:1].upper() + cause[1:])]
        except (DeviceError, OSError) as error:
            return [self._failed(point, "failed", error)]

    def _failed(self, point: Point, status: Status, error: object) -> Result:
        model, operator, setup = (
            self._models[point.model],
            self._devices[point.device],
            _setup(point),
        )
        form = model.readings[0].format if isinstance(model, _Model) else "unknown"
        batch, threads = point.options.get("batch"), point.options.get("threads")
        name = operator.device.info.name if isinstance(operator, Operator) else point.device
        batch = batch if isinstance(batch, int) else None
        return Result(
            status,
            str(error),
            (),
            ModelInfo(as_text(point.model), form, None, (), ()),
            target=Target(name, None, setup.accelerator, threads, batch, runner=setup.runner),
            environment=environment(),
        )

    def _check_setups(self, config: Config, runtimes: set[str]) -> None:
        operators = [each for each in self._devices.values() if isinstance(each, Operator)]
        if len(operators) < len(self._devices):
            return  # the value may be for the device that is away
        refusals: dict[Setup, list[UnsuitedError | None]] = {}
        setups = dict.fromkeys(map(_setup, config.points))
        for setup, operator, runtime in product(setups, reversed(operators), sorted(runtimes)):
            try:
                operator.device.place(runtime, setup)
                refusals.setdefault(setup, []).append(None)
            except UnsuitedError as error:
                refusals.setdefault(setup, []).append(error)
        for key in ("runner", "accelerator", "cores"):
            for choice in config.choices(key):
                own = [e for s in setups if getattr(s, key) == choice.value for e in refusals[s]]
                blamed = [error for error in own if f"--{key}" in str(error)]
                if blamed and all(own):
                    choice.place.refuse(str(blamed[0]).removeprefix("--"))


def _check_rank(choice: Choice, name: str | None, models: Sequence[Model]) -> None:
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


def _read(file: ModelFile, config: Config) -> _Model | InputError:
    signatures = [str(choice.value) for choice in config.choices("signature")]
    readings, errors = [], []
    for signature in (*signatures, None):
        try:
            with about(file.name):
                readings.append(read_model(file.path, ShapeRequest(signature=signature)))
        except InputError as error:
            errors.append(error)
    if not readings:
        return errors[0]
    return _Model(file, readings, _hash_files(file.path, readings[0].external_files))


def _find(choice: Choice, access: Access, stack: contextlib.ExitStack) -> Operator | DeviceError:
    name = str(choice.value)
    try:
        (device,) = find_devices([name], access)
    except UntrustedError:
        raise
    except InputError as error:
        choice.place.refuse(str(error))
    except DeviceError as error:
        # A name that nothing knows may still be the serial of a phone that is unplugged.
        known = ["cpu", "android", *(entry.name for entry in device_files())]
        is_known = name_key(name) == "android" or find_device_file(name)
        digits = re.findall(r"\d", name)  # a Pixel 5 is no misspelt Pixel 6
        alike = [each for each in known if re.findall(r"\d", each) == digits]
        if not is_known and (meant := nearest(name_key(name), alike)):
            choice.place.refuse(f'no device matches "{name}". Did you mean "{meant}"?')
        return error
    return Operator(stack.enter_context(contextlib.closing(device)), access)


def _setup(point: Point) -> Setup:
    options = point.options
    return Setup(options.get("runner"), options.get("accelerator", "cpu"), options.get("cores"))


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _hash_files(path: Path, others: Sequence[Path]) -> str:
    return _hash([sha256_of(each) for each in (path, *others)]) if others else sha256_of(path)
