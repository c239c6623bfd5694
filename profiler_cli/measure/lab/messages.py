"""What clients and workers tell each other.

It goes as MessagePack, since a pickled path does not load under another Python or system.
"""

import functools
import os
import socket
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

import msgspec

from profiler_cli.core.errors import DeviceError, InputError, MprofError, UnconfirmedError
from profiler_cli.devices.driver import (
    DeviceInfo,
    DisconnectedError,
    MissingBackendError,
    UnsupportedOptionError,
)
from profiler_cli.devices.protocol import RunReport

#: Where the scheduler's metadata has each worker's offer, by the worker's address.
INVENTORIES = "mprof-offers"
#: The longest that a worker keeps a client waiting for news.
SLICE_S = 0.5
#: How long either side waits for a word from the other. A piece of a model may be on a slow link.
IDLE_TIMEOUT_S = 60.0
#: Jobs, and waiting clients, on one worker at a time.
MAX_JOBS = 256
#: The kind of an error that is the worker's own, and not the job's.
FAULT = "fault"
#: The errors that a caller tells apart, each before its bases.
_ERRORS = (
    MissingBackendError,
    UnsupportedOptionError,
    UnconfirmedError,
    InputError,
    DisconnectedError,
    DeviceError,
)


@dataclass(frozen=True, slots=True)
class Inventory:
    """A worker's devices."""

    host: str
    machine: str
    #: Of mprof.
    version: str
    #: New each time, so that a device that has come back is tried again.
    edition: str
    devices: tuple[DeviceInfo, ...]


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    """The device that a job is for, and what may be done to reach it."""

    #: As the user named it, and as the worker offers it.
    name: str
    offered: DeviceInfo
    #: If not, the job only asks questions, and keeps no other job waiting.
    is_exclusive: bool
    trust: bool
    wait_s: float | None
    may_flash: bool


@dataclass(frozen=True, slots=True)
class ProgressSnapshot:
    """How far a runner is. Its samples stay behind until it ends."""

    load_ns: int | None
    first_ns: int | None
    samples: int
    mean_ns: int
    outputs: int

    @classmethod
    def of(cls, report: RunReport) -> Self:
        """Sum a report up."""
        count, last = len(report.samples_ns), report.samples_ns[-100:] or [0]
        mean_ns = sum(last) // len(last)
        return cls(report.load_ns, report.first_ns, count, mean_ns, len(report.outputs))

    def as_report(self) -> RunReport:
        """Return one that is good for showing progress."""
        report = RunReport(load_ns=self.load_ns, first_ns=self.first_ns)
        report.samples_ns, report.outputs = [self.mean_ns] * self.samples, [("", ())] * self.outputs
        return report


@dataclass(frozen=True, slots=True)
class Reply:
    """How a call stands. It has ended once it has a value or an error."""

    #: Whether the job is running. It may still be queued, or have ended.
    is_there: bool = True
    value: bytes | None = None
    #: The name of its class, its message, and the option at fault.
    error: tuple[str, str, str | None] | None = None
    #: A label, the fraction that is done, and what the job is waiting for, if anything.
    notice: tuple[str, float | None, str | None] | None = None
    progress: ProgressSnapshot | None = None


def resource_name(info: DeviceInfo) -> str:
    """Return Dask's name for a device."""
    return f"mprof:{info.identity}"


def encode(value: object) -> bytes:
    """Pack dataclasses, paths and plain values."""
    return msgspec.msgpack.encode(value, enc_hook=PurePath.as_posix)


def decode(data: bytes, kind: Any) -> Any:
    """Unpack a value of some type."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, text: Path(text))


def pack_error(error: Exception) -> tuple[str, str, str | None]:
    """Return an error as `Reply` has it."""
    kind = next((each for each in _ERRORS if isinstance(error, each)), None)
    if kind is None or not isinstance(error, MprofError):
        return FAULT, f"{type(error).__name__}: {error}", None
    message = error.cause if isinstance(error, UnconfirmedError) else str(error)
    return kind.__name__, message, error.option


def unpack_error(name: str, message: str, option: str | None) -> MprofError:
    """Undo `pack_error`."""
    error = next(each for each in _ERRORS if each.__name__ == name)(message)
    error.option = option
    return error


@functools.cache
def machine_id() -> str:
    """Tell this machine from any other, though boards that share an image share a name."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if os.access(boot, os.R_OK):
        return boot.read_text().strip()
    return f"{socket.gethostname()}-{uuid.getnode():x}"
