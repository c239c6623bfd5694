"""The messages between clients and workers.

They travel as MessagePack, since a pickled path does not load under another Python or system.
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
from profiler_cli.devices import driver
from profiler_cli.devices.protocol import RunReport

#: The key in the scheduler's metadata under which each worker's address has its inventory.
INVENTORIES = "mprof-offers"
#: The longest that a worker keeps a client waiting for a reply.
SLICE_S = 0.5
#: How long either side waits to hear from the other. A piece of a model may take long to send.
IDLE_TIMEOUT_S = 60.0
#: The limit on jobs, and on waiting clients, on one worker at a time.
MAX_JOBS = 256
#: The name that an error gets if it is a fault of the worker itself, and not of the job.
FAULT = "fault"
#: The errors that keep their class on the way to the client, each listed before its bases.
_ERRORS = (
    driver.MissingBackendError,
    driver.UnsupportedOptionError,
    UnconfirmedError,
    InputError,
    driver.DisconnectedError,
    DeviceError,
)


@dataclass(frozen=True, slots=True)
class Inventory:
    """A worker's devices."""

    host: str
    machine: str
    #: The version of mprof.
    version: str
    #: Unique to each publication, so that a device that has come back is tried again.
    edition: str
    devices: tuple[driver.DeviceInfo, ...]


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    """The device that a job is for, and what may be done to reach it."""

    #: The device as the user named it, and as the worker lists it.
    name: str
    info: driver.DeviceInfo
    #: Whether the job locks the device. If not, it only makes queries, and blocks no other job.
    is_exclusive: bool
    trust: bool
    wait_s: float | None
    may_flash: bool


@dataclass(frozen=True, slots=True)
class ProgressSnapshot:
    """A runner's progress. Its samples stay on the worker until it ends."""

    load_ns: int | None
    first_ns: int | None
    samples: int
    mean_ns: int
    outputs: int

    @classmethod
    def of(cls, report: RunReport) -> Self:
        """Summarise a report."""
        count, last = len(report.samples_ns), report.samples_ns[-100:] or [0]
        mean_ns = sum(last) // len(last)
        return cls(report.load_ns, report.first_ns, count, mean_ns, len(report.outputs))

    def as_report(self) -> RunReport:
        """Return a report with placeholder samples, which is good only for showing progress."""
        report = RunReport(load_ns=self.load_ns, first_ns=self.first_ns)
        report.samples_ns, report.outputs = [self.mean_ns] * self.samples, [("", ())] * self.outputs
        return report


@dataclass(frozen=True, slots=True)
class Reply:
    """The state of a call. The call has ended once there is a value or an error."""

    #: Whether the job is running. It may still be queued, or have ended.
    is_running: bool = True
    value: bytes | None = None
    #: The error's class name, its message, and the option at fault.
    error: tuple[str, str, str | None] | None = None
    #: A label, the fraction that is done, and what the job is waiting for, if anything.
    notice: tuple[str, float | None, str | None] | None = None
    progress: ProgressSnapshot | None = None


def resource_name(info: driver.DeviceInfo) -> str:
    """Return the name of the Dask resource that stands for a device."""
    return f"mprof:{info.identity}"


def encode(value: object) -> bytes:
    """Pack dataclasses, paths and plain values."""
    return msgspec.msgpack.encode(value, enc_hook=PurePath.as_posix)


def decode(data: bytes, kind: Any) -> Any:
    """Unpack a value of the type `kind`."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, text: Path(text))


def pack_error(error: Exception) -> tuple[str, str, str | None]:
    """Convert an error for `Reply.error`."""
    kind = next((known for known in _ERRORS if isinstance(error, known)), None)
    if kind is None or not isinstance(error, MprofError):
        return FAULT, f"{type(error).__name__}: {error}", None
    message = error.cause if isinstance(error, UnconfirmedError) else str(error)
    return kind.__name__, message, error.option


def unpack_error(name: str, message: str, option: str | None) -> MprofError:
    """Rebuild the error that `pack_error` converted."""
    error = next(known for known in _ERRORS if known.__name__ == name)(message)
    error.option = option
    return error


@functools.cache
def machine_id() -> str:
    """Return a unique id of this machine. Boards that share an image also share a host name."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if os.access(boot, os.R_OK):
        return boot.read_text().strip()
    return f"{socket.gethostname()}-{uuid.getnode():x}"
