"""The client's side of a job: ask Dask for a device, and call the worker that has it."""

import asyncio
import contextlib
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify, waiting_for
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.lab import rpc_server
from profiler_cli.measure.lab.dask_settings import (
    UnreachableError,
    distributed,
    event_loop,
    load_security,
    ping,
    quiet_dask,
)
from profiler_cli.measure.lab.device_service import method_types
from profiler_cli.measure.lab.messages import (
    FAULT,
    IDLE_TIMEOUT_S,
    INVENTORIES,
    MAX_JOBS,
    SLICE_S,
    DeviceRequest,
    Inventory,
    Reply,
    decode,
    encode,
    resource_name,
    unpack_error,
)

_Outcome = TypeVar("_Outcome")
_CONNECT_S = 10.0
#: How long a worker is waited for after Ctrl-C, or the scheduler at the end.
_PARTING_S = 3.0


class JobLostError(Exception):
    """A unit could not see a job through. A DeviceError would pass for the job's result."""

    def __init__(self, message: str, is_lasting: bool = False) -> None:
        super().__init__(message)
        self.is_lasting = is_lasting


@dataclass(frozen=True, slots=True)
class Unit:
    """One piece of hardware, on one worker."""

    worker: str
    inventory: Inventory
    info: DeviceInfo

    @property
    def hardware(self) -> tuple[str, str]:
        """What it is, whichever worker offers it. A phone on Wi-Fi may be seen from several."""
        return (
            "" if self.info.capabilities.is_standalone else self.inventory.machine,
            self.info.identity,
        )

    @property
    def listed(self) -> DeviceInfo:
        """Its line in `mprof devices`."""
        return replace(self.info, host=self.inventory.host)

    def __str__(self) -> str:
        return f"{self.info.serial or self.info.name}@{self.inventory.host}"


@contextlib.contextmanager
def open_lab(scheduler: Scheduler) -> Iterator["LabClient"]:
    """Connect to a scheduler."""
    security = load_security(scheduler, "client")
    with quiet_dask():
        with event_loop() as run:
            run(ping(scheduler.address, security, "client"))
        try:
            with warnings.catch_warnings(action="ignore"):  # of versions that do not matter here
                client = distributed.Client(
                    scheduler.address, security=security, timeout=_CONNECT_S, set_as_default=False
                )
        except (OSError, RuntimeError) as error:
            raise UnreachableError(scheduler.address, error) from error
        try:
            yield LabClient(client, scheduler.address)
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=_PARTING_S)


class LabClient:
    """One command's connection. Any thread may use it."""

    def __init__(self, client: distributed.Client, address: str) -> None:
        self.client, self.address, self.opened_s = client, address, time.monotonic()
        self._is_gone = False
        #: The workers that run another version of mprof, in words.
        self.version_mismatches: list[str] = []
        #: The units that this command's jobs have to themselves.
        self.held: set[Unit] = set()
        self._locks: dict[object, threading.Lock] = {}

    def units(self) -> list[Unit]:
        """List what the living workers offer."""
        units, version_mismatches = list[Unit](), []
        for worker, (host, version, inventory) in self.inventories().items():
            if version == __version__:
                found: Inventory = decode(inventory, Inventory)
                units += (Unit(worker, found, info) for info in found.devices)
            else:
                version_mismatches.append(f"{host} has mprof {version}, and this is {__version__}.")
        self.version_mismatches = version_mismatches
        return sorted(units, key=lambda unit: (unit.inventory.host, unit.worker))

    def inventories(self) -> dict[str, tuple[str, str, bytes]]:
        """Return what each living worker has published, or raise DeviceError."""

        async def ask() -> dict[str, Any]:
            scheduler: Any = self.client.scheduler
            living = await scheduler.ncores()
            inventories = await scheduler.get_metadata(keys=[INVENTORIES], default={})
            return {
                worker: inventory for worker, inventory in inventories.items() if worker in living
            }

        try:
            if self._is_gone or self.client.status != "running":
                raise OSError
            return self.start(ask()).result(IDLE_TIMEOUT_S)
        except (OSError, RuntimeError, AttributeError) as error:
            self._is_gone = True
            raise DeviceError(f"The scheduler at {self.address} is gone.") from error

    def start(self, work: Coroutine[Any, Any, _Outcome]) -> Future[_Outcome]:
        """Run a coroutine in Dask's own loop."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)

    def lock_for(self, key: object) -> threading.Lock:
        """Return the one lock that goes with a key."""
        return self._locks.setdefault(key, threading.Lock())


class LabJob:
    """A task on a worker. It has begun once it has the lock on its device."""

    def __init__(self, lab: LabClient, unit: Unit, request: DeviceRequest, notify: Notify) -> None:
        self.lab, self.unit, self.notify = lab, unit, notify
        self._key, self._number, self._is_lost = f"mprof-{uuid.uuid4().hex}", 0, False
        self._deployment = lab.client.submit(
            rpc_server.job,
            # Dask would take an argument that equals the key for the task's own result.
            self._key.encode(),
            encode(request),
            key=self._key,
            workers=[unit.worker],
            # The lock does the excluding. A worker's tasks wait for resources in a single line, so
            # one that needed all of a busy device would hold up those for its other devices.
            resources={resource_name(unit.info): 1 / MAX_JOBS},
        )
        self._reminders = lab.start(self._remind())
        self._ask(None)

    def begun(self) -> Any:
        """Return the device's description once the job has it, and None until then."""
        if not self.answer.done():
            self._check_alive()
        elif (value := self._take().value) is not None:
            return decode(value, method_types("begin")[1])
        elif self._deployment.status == "pending":
            self._ask(None)
        else:
            raise self._lost("could not start a job. Is mprof installed beside the scheduler?")
        return None

    def call(
        self,
        method: str,
        *arguments: object,
        on_progress: Callable[[RunReport], None] | None = None,
    ) -> Any:
        """Call a method of the worker's `Attendant`. Its error is raised here."""
        if self._is_lost:
            raise self._lost("is gone.")
        self._number += 1
        self._ask((method, encode(arguments)))
        while True:
            if not wait([self.answer], 3 * SLICE_S).done:
                self._check_alive()
                continue
            reply = self._take()
            if reply.value is not None:
                return decode(reply.value, method_types(method)[1])
            if not reply.is_there:
                raise self._lost("has ended the job.", is_lasting=False)
            if on_progress and not reply.notice:
                on_progress(reply.progress.as_report() if reply.progress else RunReport())
            self._ask(None)

    def end(self) -> None:
        """Free the device. A job that has not begun is only cancelled."""
        try:
            with contextlib.suppress(JobLostError, DeviceError):
                if self._number:
                    self.call("end")
        finally:
            self._reminders.cancel()
            self._deployment.release()

    async def _remind(self) -> None:
        """The reminders stop when this process is suspended, and the worker then ends the job."""
        while True:
            await asyncio.sleep(IDLE_TIMEOUT_S / 6)
            with contextlib.suppress(Exception):
                await self._run(rpc_server.remind)

    async def _run(self, function: Callable[..., Any], *arguments: object) -> Any:
        worker, client = self.unit.worker, self.lab.client
        answers = await client.run(
            function, self._key, *arguments, workers=[worker], asynchronous=True
        )
        return answers[worker]

    def _ask(self, call: rpc_server.Call | None) -> None:
        self._asked_s = self._checked_s = time.monotonic()
        #: The news that has been asked for.
        self.answer = self.lab.start(self._run(rpc_server.exchange, self._number, call))

    def _take(self) -> Reply:
        try:
            reply: Reply = decode(self.answer.result(), Reply)
        except Exception as error:  # Dask passes on whatever broke the connection
            is_listed = self._number == 0 and self.unit.worker in self.lab.inventories()
            blocked = f"cannot be reached from the scheduler at {self.unit.worker}. See --listen."
            raise self._lost(blocked if is_listed else "is gone.") from error
        if reply.error and reply.error[0] == FAULT:
            raise JobLostError(
                f"The worker {self.unit.inventory.host} failed with {reply.error[1]}."
            )
        if reply.error:
            raise unpack_error(*reply.error)
        if reply.notice and reply.value is None:
            label, fraction, what = reply.notice
            self.notify(waiting_for(what) if what else label, fraction)
        return reply

    def _check_alive(self) -> None:
        now_s = time.monotonic()
        if now_s > self._checked_s + IDLE_TIMEOUT_S / 2:  # this process was the silent one
            self._asked_s = now_s
        is_leaving = not isinstance(sys.exception(), Exception | None)
        if now_s > self._asked_s + (_PARTING_S if is_leaving else IDLE_TIMEOUT_S):
            raise self._lost("does not answer.")
        if now_s > self._checked_s + 2 * SLICE_S and not is_leaving:
            self._checked_s = now_s
            if self.unit.worker not in self.lab.inventories():
                raise self._lost("is gone.")

    def _lost(self, how: str, is_lasting: bool = True) -> JobLostError:
        self._is_lost = True
        return JobLostError(f"The worker {self.unit.inventory.host} {how}", is_lasting)
