"""What a client can ask of a device, on the worker that has it."""

import contextlib
import functools
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from profiler_cli.core.downloads.eviction import Lease
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Conditions, Energy, Method
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import (
    ConnectionOptions,
    DeviceInfo,
    RequestedBackend,
    ResolvedBackend,
    Session,
)
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.registry import find_devices
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.measure.lab import file_cache
from profiler_cli.measure.lab.messages import DeviceRequest
from profiler_cli.measure.timing.energy import measure_energy
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.lock import device_lock

PIECE_BYTES = 8 << 20
#: The folder in a job's scratch space that stands for those of a `Scenario`.
EXCHANGE = "exchange"


class DeviceService:
    """One job. A client calls its methods by name, and their annotations decode the arguments."""

    def __init__(
        self, request: DeviceRequest, notify: Notify, on_progress: Callable[[RunReport], None]
    ) -> None:
        self._request, self._on_progress = request, on_progress
        serial = request.offered.name if request.offered.aliases else None
        self._connection = ConnectionOptions(
            request.trust, request.wait_s, notify, request.may_flash, serial
        )
        self._stack = contextlib.ExitStack()
        self._lease = self._stack.enter_context(contextlib.closing(Lease(cache_folder())))
        self._sessions: list[tuple[Session, contextlib.ExitStack]] = []

    def begin(self) -> DeviceInfo:
        """Take the lock that this machine's own commands take, and find the device."""
        if self._request.is_exclusive:
            self._stack.enter_context(device_lock(self._request.offered, self._connection.notify))
        (device,) = find_devices([self._request.name], self._connection)
        self._device = self._stack.enter_context(contextlib.closing(device))
        return device.info

    def end(self) -> None:
        """Let go of everything."""
        self._stack.close()

    def place(self, runtime: str, requested: RequestedBackend) -> ResolvedBackend:
        """As `Device` has it, like those that follow."""
        return self._device.place(runtime, requested)

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        return self._device.runs_sets(backend)

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        return self._device.runtime_version(runtime, backend)

    def free_memory_bytes(self) -> int | None:
        return self._device.free_memory_bytes()

    def reconnect(self) -> None:
        self._device.reconnect()

    def open(self, workload: ModelWithInputs, backend: ResolvedBackend) -> tuple[int, bool]:
        """Return a session's number, and whether it has conditions to tell."""
        stack = self._stack.enter_context(contextlib.ExitStack())
        with waiting_at_most(self._request.wait_s):
            session = stack.enter_context(self._device.open(file_cache.unpacked(workload), backend))
        self._sessions.append((session, stack))
        return len(self._sessions) - 1, type(session).conditions is not Session.conditions

    def close(self, session: int) -> None:
        self._sessions[session][1].close()

    def conditions(self, session: int) -> Conditions | None:
        return self._sessions[session][0].conditions()

    def run(self, session: int, scenario: Scenario) -> tuple[RunReport, dict[str, int]]:
        """Return the report, and the size of each file that the process has left."""
        if not scenario.folder:
            return self._sessions[session][0].run(scenario, self._on_progress), {}
        folder = self._scratch / EXCHANGE
        folder.mkdir(exist_ok=True)
        given = file_cache.files_in(folder)
        here = msgspec.structs.replace(scenario, folder=folder)
        report = self._sessions[session][0].run(here, self._on_progress)
        left = file_cache.files_in(folder)
        return report, {name: left[name].stat().st_size for name in left.keys() - given.keys()}

    def energy(self, deployment: Deployment, method: Method, threads: int) -> Energy | None:
        """The meter and the runner must be read by one clock, so all of it is done here."""
        deployment = replace(deployment, workload=file_cache.unpacked(deployment.workload))
        return measure_energy(
            DeviceExecutor(self._device, self._connection), deployment, method, threads
        )

    def lacking(self, keys: list[str]) -> list[str]:
        """Return the bundles that must be sent. All stay in the cache until the job ends."""
        file_cache.store_folder().mkdir(parents=True, exist_ok=True)
        for key in keys:
            self._lease.add(file_cache.store_folder() / key)
        return [key for key in keys if not file_cache.is_stored(key)]

    def put(self, name: str, piece: bytes) -> None:
        """Add to a file in the scratch space."""
        path = self._scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece)

    def get(self, name: str, offset: int) -> bytes:
        """Read a piece of one."""
        with (self._scratch / name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def keep(self, key: str) -> None:
        """Store the bundle that has been put under its key."""
        file_cache.store(self._scratch / key, key)

    def clear(self) -> None:
        """Remove the files of the last process."""
        shutil.rmtree(self._scratch / EXCHANGE, ignore_errors=True)

    @functools.cached_property
    def _scratch(self) -> Path:
        """It is beside the store, so that a bundle moves there at once."""
        file_cache.store_folder().mkdir(parents=True, exist_ok=True)
        return self._stack.enter_context(scratch_folder(file_cache.store_folder()))


@functools.cache
def method_types(method: str) -> tuple[object, object]:
    """Return the types of a method's arguments, as a tuple's, and of its value."""
    *arguments, value = getattr(DeviceService, method).__annotations__.values()
    return tuple[*arguments], value  # type: ignore[valid-type]
