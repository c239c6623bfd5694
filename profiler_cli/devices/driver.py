"""What a kind of device must provide. Locks, retries, statistics and reports sit above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from profiler_cli.core.errors import DeviceError, ExitCode, InputError
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.record import Conditions, Source
from profiler_cli.core.runtimes import DEFAULT_RUNTIMES
from profiler_cli.core.scheduler_address import Scheduler

if TYPE_CHECKING:
    from profiler_cli.devices.protocol import ModelWithInputs, RunReport
    from profiler_cli.devices.scenarios import Scenario


class DisconnectedError(DeviceError):
    """The link to a device broke. It may come back."""


class UnsupportedOptionError(InputError):
    """A device or a runner cannot do what a flag asks for, though another one might."""


class MissingBackendError(UnsupportedOptionError, DeviceError):
    """A flag asks for an accelerator or a runtime that this machine lacks."""

    exit_code = ExitCode.DEVICE_FAILED


@dataclass(frozen=True, slots=True)
class Cluster:
    """Cores that share a clock."""

    #: `big`, `mid` or `little`.
    name: str
    cores: tuple[int, ...]
    clock_hz: int | None


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What the code above the drivers may know about a kind of device."""

    #: The runtimes that `Device.place` may be asked about.
    runtimes: tuple[str, ...] = DEFAULT_RUNTIMES
    #: The types that `calibrate` covers by default.
    dtypes: tuple[str, ...] = ("float32", "int8")
    #: Whether it times each layer itself, or can run a ProfileScenario.
    times_layers: bool = False
    writes_profiles: bool = False
    #: Whether files stay on it between commands, for `Device.clean` to remove.
    keeps_files: bool = False
    #: Whether it is a processor of the machine that the driver runs on.
    is_host: bool = False
    #: Whether it has no operating system: no process to watch, and nothing to disturb a timing.
    is_bare_metal: bool = False
    #: Whether it works apart from any host, and has one identity whichever host reaches it.
    is_standalone: bool = False


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    """What is known of a device before anything runs on it."""

    name: str
    kind: str
    #: The same for every name of one piece of hardware, so that it is locked once.
    identity: str
    processor: str | None = None
    os: str | None = None
    #: The processors that a runner may use. Like most facts, it is unknown unless `ready`.
    cores: int | None = None
    default_threads: int | None = None
    runtimes: tuple[str, ...] = ()
    source: Source = "measured"
    #: `ready`, or what keeps it from being used, and then how to mend that.
    state: str = "ready"
    remedy: str | None = None
    model: str | None = None
    serial: str | None = None
    abi: str | None = None
    os_build: str | None = None
    clusters: tuple[Cluster, ...] = ()
    #: What a reader of its timings should be told, once.
    caveat: str | None = None
    #: The identity of other hardware that it keeps busy, as an emulator does this machine's CPU.
    runs_on: str | None = None
    #: The other names that it answers to, when it is listed.
    aliases: tuple[str, ...] = ()
    #: In a lab, the worker that has it.
    host: str | None = None
    capabilities: Capabilities = Capabilities()


@dataclass(frozen=True, slots=True)
class ConnectionOptions:
    """What a driver may do to reach a device."""

    #: Whether programs that a device file names may run without the user's agreement.
    trust: bool = False
    #: The longest wait for a device to be authorised, to come back or to cool. None is by kind.
    wait_s: float | None = None
    notify: Notify = ignore
    #: Whether a board's firmware may be erased.
    may_flash: bool = False
    #: The listed name of the only phone that may be spoken to, since others may be being timed.
    only: str | None = None
    #: The lab in which devices are looked for, in place of this machine.
    scheduler: Scheduler | None = None

    def wait_timeout_s(self, default_s: float) -> float:
        """Return how long to wait for something."""
        return default_s if self.wait_s is None else self.wait_s


@dataclass(frozen=True, slots=True)
class AcceleratorOptions:
    """What the user has to say to an accelerator."""

    key_values: tuple[tuple[str, str], ...] = ()
    #: Whether the clock includes the copies to and from it.
    transfer: bool = True
    #: The path of an external delegate for LiteRT.
    delegate: str | None = None
    allow_software: bool = False


@dataclass(frozen=True, slots=True)
class Adapter:
    """A GPU or an NPU of this machine. What nothing tells is None."""

    name: str | None = None
    driver: str | None = None
    #: `discrete`, `integrated`, `software` or `other`.
    kind: str = "other"
    #: Its number among those of one API, and the API where a runtime has several.
    index: int = 0
    api: str | None = None
    nvidia_uuid: str | None = None


@dataclass(frozen=True, slots=True)
class RequestedBackend:
    """How the user wants a model run. None leaves the choice to the device."""

    runner: str | None = None
    accelerator: str = "cpu"
    cores: str | None = None
    #: Whether the user named the accelerator. If not, the device `gpu` takes its best.
    names_accelerator: bool = False
    options: AcceleratorOptions = field(default_factory=AcceleratorOptions)


@dataclass(frozen=True, slots=True)
class ResolvedBackend:
    """What a setup comes to on one device."""

    runner: str | None
    accelerator: str
    #: The cores that the process is held to, if any.
    cores: tuple[int, ...] | None
    default_threads: int
    #: As much of the setup's as applies.
    options: AcceleratorOptions = field(default_factory=AcceleratorOptions)
    #: On this machine, the part of it that does the work, as `--device` names that.
    part: str | None = None
    adapter: Adapter | None = None


class MeterReading(NamedTuple):
    """The energy that a meter had counted by some moment of `time.monotonic`."""

    time_s: float
    joules: float


class Meter(ABC):
    """A counter of the energy that a device uses."""

    #: Its name, and what it covers.
    source: str
    #: How long it must be watched for a fair mean.
    window_s = 2.0

    @abstractmethod
    def record(self) -> AbstractContextManager[list[MeterReading]]:
        """Watch it. The list is complete when the block has ended."""


@dataclass(frozen=True, slots=True)
class HealthCheck:
    """One thing that `mprof doctor` looked at."""

    name: str
    ok: bool
    detail: str
    remedy: str | None = None


class Session(ABC):
    """A device that is ready to run one workload. Any call may raise DisconnectedError."""

    @abstractmethod
    def run(self, scenario: "Scenario", on_progress: Callable[["RunReport"], None]) -> "RunReport":
        """Run one fresh process. Its failure is a report, and it never outlives this call."""

    def conditions(self) -> Conditions | None:
        """Read the battery, the heat and the clocks, on a device that tells them."""
        return None


class Device(ABC):
    """One device."""

    info: DeviceInfo

    def place(self, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
        """Check a setup before anything runs, or raise UnsupportedOptionError."""
        chosen = {"--runner": requested.runner, "--cores": requested.cores}
        chosen["--accelerator"] = None if requested.accelerator == "cpu" else requested.accelerator
        for flag, value in chosen.items():
            if value is not None:
                raise UnsupportedOptionError(
                    f"{flag} {value} does not apply to {self.info.name}. It is for phones.",
                    option=flag,
                )
        return ResolvedBackend(None, "cpu", None, self.info.default_threads or 1)

    @abstractmethod
    def open(
        self, workload: "ModelWithInputs", backend: ResolvedBackend
    ) -> AbstractContextManager[Session]:
        """Get a workload there (push, build, flash), or raise DeviceError."""

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        """Tell whether its sessions take a DatasetScenario, as scoring a model needs."""
        return False

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        """Name the version that would run, so that a sweep reuses no figure from another."""
        return None

    def free_memory_bytes(self) -> int | None:
        """Return the memory that a runner could have now, if the device tells."""
        return None

    def meter(self, backend: ResolvedBackend) -> Meter | None:
        """Return a counter of energy, if one can be read now."""
        return None

    def reconnect(self) -> None:
        """Try once to reach the device again, or raise DisconnectedError."""
        raise DisconnectedError(f"{self.info.name} cannot be reconnected.")

    def clean(self) -> int:
        """Remove mprof's files, and return their bytes."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Let go of whatever has been held since the device was found."""


def resolve_backend(device: Device, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
    """Return what a setup comes to on a device, or raise UnsupportedOptionError."""
    if runtime not in device.info.capabilities.runtimes:
        raise UnsupportedOptionError(
            f"--runtime {runtime} is for this machine, not {device.info.name}."
        )
    return device.place(runtime, requested)


class Driver(ABC):
    """A kind of device. The entry-point group `mprof.drivers` adds more."""

    @abstractmethod
    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Return the device that `--device` names, if it is of this kind."""

    @abstractmethod
    def discover(self) -> Sequence[DeviceInfo]:
        """List the devices that are there now."""

    def discover_besides(self, busy: Sequence[DeviceInfo]) -> Sequence[DeviceInfo]:
        """Do so without disturbing some that are being timed. They may be left out."""
        return self.discover()

    def diagnose(self) -> Sequence[HealthCheck]:
        """Check what this kind of device needs."""
        return []
