"""The interface that each kind of device implements.

Locks, retries, statistics and reports are built on top of it, so a driver needs none of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from profiler_cli.core.errors import DeviceError, ExitCode, InputError
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.record import Conditions, Source
from profiler_cli.core.runtimes import DEFAULT_RUNTIMES, LLAMA_CPP
from profiler_cli.core.scheduler_address import Scheduler

if TYPE_CHECKING:
    from profiler_cli.devices.protocol import ModelWithInputs, RunReport
    from profiler_cli.devices.scenarios import Scenario, TurnScenario


class DisconnectedError(DeviceError):
    """The connection to a device broke. The device may come back."""


class UnsupportedOptionError(InputError):
    """A device or a runner cannot do what a flag asks for, though another one might."""


class MissingBackendError(UnsupportedOptionError, DeviceError):
    """A flag asks for an accelerator or a runtime that this machine lacks."""

    exit_code = ExitCode.DEVICE_FAILED


@dataclass(frozen=True, slots=True)
class Cluster:
    """A group of CPU cores that share a clock."""

    #: `big`, `mid` or `little`.
    name: str
    cores: tuple[int, ...]
    clock_hz: int | None


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What the code above the drivers may know about a kind of device."""

    #: The runtimes that `Device.place` may be asked about.
    runtimes: tuple[str, ...] = DEFAULT_RUNTIMES
    #: The types that `calibrate` covers by default, and `doctor` tests.
    dtypes: tuple[str, ...] = ("float32", "int8")
    #: Whether the device times each layer itself, or can run a ProfileScenario.
    times_layers: bool = False
    writes_profiles: bool = False
    #: Whether mprof's own runner there can generate, and feed outputs back.
    runs_loops: bool = False
    #: Whether files stay on the device between commands, for `Device.clean` to remove.
    keeps_files: bool = False
    #: Whether the device is a processor of the machine that the driver runs on.
    is_host: bool = False
    #: Whether the device has no operating system, so no process to watch and no background load.
    is_bare_metal: bool = False
    #: Whether the device needs no host, and has the same identity from whichever host reaches it.
    is_standalone: bool = False
    #: Whether the device's times mean anything. If not, it only places nodes and gives outputs.
    is_timed: bool = True


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    """What is known of a device before anything runs on it."""

    name: str
    kind: str
    #: The same for every name of one piece of hardware, so that it is locked once.
    identity: str
    processor: str | None = None
    os: str | None = None
    #: The logical cores that a runner may use. Like most fields, this is unknown unless `ready`.
    cores: int | None = None
    default_threads: int | None = None
    runtimes: tuple[str, ...] = ()
    source: Source = "measured"
    #: `ready`, or why the device cannot be used. `remedy` then says how to fix that.
    state: str = "ready"
    remedy: str | None = None
    model: str | None = None
    serial: str | None = None
    abi: str | None = None
    os_build: str | None = None
    clusters: tuple[Cluster, ...] = ()
    #: A note on the device's timings, which a report shows once.
    caveat: str | None = None
    #: The identity of other hardware that the device keeps busy, such as an emulator's host CPU.
    runs_on: str | None = None
    #: The device's other names. Only a listing fills them in.
    aliases: tuple[str, ...] = ()
    #: In a lab, the name of the worker that has the device.
    host: str | None = None
    capabilities: Capabilities = Capabilities()


@dataclass(frozen=True, slots=True)
class ConnectionOptions:
    """What a driver may do to reach a device."""

    #: Whether programs that a device file names may run without the user's agreement.
    trust: bool = False
    #: The longest wait for a device to be authorised, to come back or to cool. None uses defaults.
    wait_s: float | None = None
    notify: Notify = ignore
    #: Whether a board's firmware may be erased.
    may_flash: bool = False
    #: The serial of the only phone that may be contacted, since others may be in a measurement.
    only: str | None = None
    #: The lab in which devices are looked for, in place of this machine.
    scheduler: Scheduler | None = None
    #: Whether the simulator stands in for each physical board.
    emulate: bool = False

    def wait_timeout_s(self, default_s: float) -> float:
        """Return the user's limit on waiting, or else the default for this kind of wait."""
        return default_s if self.wait_s is None else self.wait_s


@dataclass(frozen=True, slots=True)
class AcceleratorOptions:
    """The user's options for an accelerator."""

    key_values: tuple[tuple[str, str], ...] = ()
    #: Whether the timings include the copies to and from the accelerator.
    transfer: bool = True
    #: The path of an external delegate for LiteRT.
    delegate: str | None = None
    allow_software: bool = False


@dataclass(frozen=True, slots=True)
class Adapter:
    """A GPU or an NPU of this machine. Unknown fields are None."""

    name: str | None = None
    driver: str | None = None
    #: `discrete`, `integrated`, `software` or `other`.
    kind: str = "other"
    #: The adapter's index within its API, and the API's name where a runtime has several.
    index: int = 0
    api: str | None = None
    nvidia_uuid: str | None = None
    compute_capability: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class RequestedBackend:
    """How the user wants a model run. None leaves the choice to the device."""

    runner: str | None = None
    accelerator: str = "cpu"
    cores: str | None = None
    #: Whether the user named the accelerator. If not, the device `gpu` takes its best.
    names_accelerator: bool = False
    options: AcceleratorOptions = AcceleratorOptions()


@dataclass(frozen=True, slots=True)
class ResolvedBackend:
    """How one device will run a model, given a RequestedBackend."""

    runner: str | None
    accelerator: str
    #: The cores that the process is pinned to, if any.
    cores: tuple[int, ...] | None
    default_threads: int
    #: Those of the requested options that apply to this device.
    options: AcceleratorOptions = AcceleratorOptions()
    #: On this machine, the `--device` name of the processor that does the work, such as `cuda:1`.
    part: str | None = None
    adapter: Adapter | None = None


class MeterReading(NamedTuple):
    """The energy that a meter had counted at a time given by `time.monotonic`."""

    time_s: float
    joules: float


class Meter(ABC):
    """A counter of the energy that a device uses."""

    #: The meter's name, and which hardware it covers.
    source: str
    #: How long the meter must be read to give a reliable mean.
    window_s = 2.0

    @abstractmethod
    def record(self) -> AbstractContextManager[list[MeterReading]]:
        """Collect readings during a `with` block. The list is complete once the block has ended."""


@dataclass(frozen=True, slots=True)
class HealthCheck:
    """The result of one check of `mprof doctor`."""

    name: str
    ok: bool
    detail: str
    remedy: str | None = None


class Session(ABC):
    """A device that is ready to run one workload. Any call may raise DisconnectedError."""

    @abstractmethod
    def run(self, scenario: "Scenario", on_progress: Callable[["RunReport"], None]) -> "RunReport":
        """Run one fresh process to its end. A failure is returned in the report, not raised."""

    def conditions(self) -> Conditions | None:
        """Read the battery, temperature and clocks, if the device reports them."""
        return None


class Device(ABC):
    """One device that can run models."""

    info: DeviceInfo

    def place(self, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
        """Resolve the requested back end before anything runs, or raise UnsupportedOptionError."""
        chosen = {"--runner": requested.runner, "--cores": requested.cores}
        chosen["--accelerator"] = None if requested.accelerator == "cpu" else requested.accelerator
        for flag, value in chosen.items():
            if value is not None:
                raise UnsupportedOptionError(
                    f"{flag} {value} does not apply to {self.info.name}. It is for phones and SSH.",
                    option=flag,
                )
        return ResolvedBackend(None, "cpu", None, self.info.default_threads or 1)

    @abstractmethod
    def open(
        self, workload: "ModelWithInputs", backend: ResolvedBackend
    ) -> AbstractContextManager[Session]:
        """Get a workload onto the device (push, build or flash), or raise DeviceError."""

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        """Tell whether the sessions accept a DatasetScenario, which accuracy evaluation needs."""
        return False

    def takes_turns(self, backend: ResolvedBackend) -> bool:
        """Tell whether `run_in_turns` accepts a session with this back end."""
        return False

    def run_in_turns(
        self,
        sessions: Sequence[Session],
        scenarios: "Sequence[TurnScenario]",
        on_progress: Callable[["RunReport"], None],
    ) -> "list[RunReport]":
        """Load a fresh process in each session, and give them turns until all have enough samples.

        Each round has a turn for each, in random order, and the others are paused meanwhile. A
        failure ends them all, and leaves the others' reports with no status.
        """
        raise NotImplementedError

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        """Return the version that would run, so that a sweep reuses no result of another one."""
        return None

    def free_memory_bytes(self) -> int | None:
        """Return the memory that a runner could use now, if the device reports it."""
        return None

    def meter(self, backend: ResolvedBackend) -> Meter | None:
        """Return a counter of energy, if one can be read now."""
        return None

    def reconnect(self) -> None:
        """Try once to reach the device again, or raise DisconnectedError."""
        raise DisconnectedError(f"{self.info.name} cannot be reconnected.")

    def private_names(self) -> list[str]:
        """Return the serials, addresses, users and folders that a bug report must leave out."""
        return [self.info.serial] if self.info.serial else []

    def clean(self) -> int:
        """Remove mprof's files from the device, and return their size in bytes."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Release whatever has been held since the device was found."""


def no_times(info: DeviceInfo, what: str) -> str:
    """Say that a command or a flag does not work on a device without the capability `is_timed`."""
    return f"{info.name} is an emulator that gives no times, and {what} needs them."


def require_times(info: DeviceInfo, what: str) -> None:
    """Raise UnsupportedOptionError if a device gives no times."""
    if not info.capabilities.is_timed:
        advice = 'Use a real device. Here, plain "mprof profile" and "mprof evaluate" work.'
        raise UnsupportedOptionError(f"{no_times(info, what)} {advice}")


def resolve_backend(device: Device, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
    """Return how a device will run a model, or raise UnsupportedOptionError."""
    if runtime == LLAMA_CPP and runtime not in device.info.capabilities.runtimes:
        raise UnsupportedOptionError(f"{device.info.name} cannot run a GGUF file.")
    if runtime not in device.info.capabilities.runtimes:
        raise UnsupportedOptionError(
            f"--runtime {runtime} is for this machine only, not for {device.info.name}."
        )
    return device.place(runtime, requested)


class Driver(ABC):
    """A kind of device. The entry-point group `mprof.drivers` adds more."""

    @abstractmethod
    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Return the device that `--device` names, if it is of this kind."""

    @abstractmethod
    def discover(self) -> Sequence[DeviceInfo]:
        """List the devices that are available now."""

    def discover_besides(self, busy: Sequence[DeviceInfo]) -> Sequence[DeviceInfo]:
        """List the devices without disturbing the `busy` ones, which may be left out."""
        return self.discover()

    def diagnose(self) -> Sequence[HealthCheck]:
        """Check what this kind of device needs, for `mprof doctor`."""
        return []
