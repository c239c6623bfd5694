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
from profiler_cli.devices.protocol import OnReport, RunReport
from profiler_cli.measure.lab import dask_settings, messages, rpc_server
from profiler_cli.measure.lab.dask_settings import distributed
from profiler_cli.measure.lab.rpc_server import method_types

_T = TypeVar("_T")
_CONNECT_TIMEOUT_S = 10.0
#: How long to wait for a worker after Ctrl-C, and for the scheduler when closing.
_CLOSE_S = 3.0


class JobLostError(Exception):
    """A unit could not finish a job. Not a DeviceError, which would become the job's result."""

    def __init__(self, message: str, is_permanent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


@dataclass(frozen=True, slots=True)
class Unit:
    """One physical device on one worker."""

    worker: str
    inventory: messages.Inventory
    info: DeviceInfo

    @property
    def hardware(self) -> tuple[str, str]:
        """The device's identity in the whole lab. Several workers may see one phone on Wi-Fi."""
        machine = "" if self.info.capabilities.is_standalone else self.inventory.machine
        return machine, self.info.identity

    @property
    def host(self) -> str:
        """The name of the unit's worker."""
        return self.inventory.host

    @property
    def listed(self) -> DeviceInfo:
        """The unit's row in `mprof devices`."""
        return replace(self.info, host=self.host)

    def __str__(self) -> str:
        return f"{self.info.serial or self.info.name}@{self.host}"


@contextlib.contextmanager
def open_lab(scheduler: Scheduler) -> Iterator["LabClient"]:
    """Connect to a scheduler."""
    security = dask_settings.load_security(scheduler, "client")
    with dask_settings.quiet_dask():
        with dask_settings.event_loop() as run:
            run(dask_settings.ping(scheduler.address, security, "client"))
        try:
            with warnings.catch_warnings(action="ignore"):  # of harmless version differences
                client = distributed.Client(
                    scheduler.address,
                    security=security,
                    timeout=_CONNECT_TIMEOUT_S,
                    set_as_default=False,
                )
        except (OSError, RuntimeError) as error:
            raise dask_settings.UnreachableError(scheduler.address, error) from error
        try:
            yield LabClient(client, scheduler.address)
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=_CLOSE_S)


class LabClient:
    """One command's connection to a scheduler. Any thread may use it."""

    def __init__(self, client: distributed.Client, address: str) -> None:
        self.client, self.address, self.opened_s = client, address, time.monotonic()
        self._is_gone = False
        #: A sentence about each worker that runs another version of mprof.
        self.version_mismatches: list[str] = []
        #: The units that this command's jobs have locked.
        self.held: set[Unit] = set()
        self._locks: dict[object, threading.Lock] = {}

    def units(self) -> list[Unit]:
        """List the devices that the live workers offer."""
        units, version_mismatches = list[Unit](), []
        for worker, (host, version, inventory) in self.inventories().items():
            if version == __version__:
                found: messages.Inventory = messages.decode(inventory, messages.Inventory)
                units += (Unit(worker, found, info) for info in found.devices)
            else:
                version_mismatches.append(f"{host} has mprof {version}, and this is {__version__}.")
        self.version_mismatches = version_mismatches
        return sorted(units, key=lambda unit: (unit.host, unit.worker))

    def inventories(self) -> dict[str, tuple[str, str, bytes]]:
        """Return the inventory that each live worker has published, or raise DeviceError."""

        async def ask() -> dict[str, Any]:
            scheduler: Any = self.client.scheduler
            alive = await scheduler.ncores()
            inventories = await scheduler.get_metadata(keys=[messages.INVENTORIES], default={})
            return {worker: inventories[worker] for worker in inventories if worker in alive}

        try:
            if self._is_gone or self.client.status != "running":
                raise OSError
            return self.start(ask()).result(messages.IDLE_TIMEOUT_S)
        except (OSError, RuntimeError, AttributeError) as error:
            self._is_gone = True
            raise DeviceError(f"The scheduler at {self.address} is gone.") from error

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        """Run a coroutine in Dask's own loop."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)

    def lock_for(self, key: object) -> threading.Lock:
        """Return the one lock that goes with a key."""
        return self._locks.setdefault(key, threading.Lock())


class LabJob:
    """A task on a worker. The job has begun once it holds the lock on its device."""

    def __init__(
        self, lab: LabClient, unit: Unit, request: messages.DeviceRequest, notify: Notify
    ) -> None:
        self.lab, self.unit, self.notify = lab, unit, notify
        self._key, self._number, self._is_lost = f"mprof-{uuid.uuid4().hex}", 0, False
        self._task = lab.client.submit(
            rpc_server.job,
            # Dask would take an argument that equals the key for the task's own result.
            self._key.encode(),
            messages.encode(request),
            key=self._key,
            workers=[unit.worker],
            # The device lock gives the exclusion, so a job takes only a sliver of the resource. A
            # worker's tasks wait for resources in one queue, so a task that needed all of a busy
            # device would hold up those for its other devices.
            resources={messages.resource_name(unit.info): 1 / messages.MAX_JOBS},
        )
        self._heartbeats = lab.start(self._send_heartbeats())
        self._ask(None)

    def begun(self) -> Any:
        """Return the device's description once the job holds it, and None until then."""
        if not self.answer.done():
            self._check_alive()
        elif (value := self._read_reply().value) is not None:
            return messages.decode(value, method_types("begin")[1])
        elif self._task.status == "pending":
            self._ask(None)
        else:
            raise self._lost("could not start a job. Is mprof installed beside the scheduler?")
        return None

    def call(self, method: str, *arguments: object, on_progress: OnReport | None = None) -> Any:
        """Call a method of the worker's `DeviceService`. An error there is raised here."""
        if self._is_lost:
            raise self._lost("is gone.")
        self._number += 1
        self._ask((method, messages.encode(arguments)))
        while True:
            if not wait([self.answer], 3 * messages.SLICE_S).done:
                self._check_alive()
                continue
            reply = self._read_reply()
            if reply.value is not None:
                return messages.decode(reply.value, method_types(method)[1])
            if not reply.is_running:
                raise self._lost("has ended the job.", is_permanent=False)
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
            self._heartbeats.cancel()
            self._task.release()

    async def _send_heartbeats(self) -> None:
        """Keep the job alive. If this process is suspended, the worker ends the job."""
        while True:
            await asyncio.sleep(messages.IDLE_TIMEOUT_S / 6)
            with contextlib.suppress(Exception):
                await self._run(rpc_server.keep_alive)

    async def _run(self, function: Callable[..., Any], *arguments: object) -> Any:
        worker, run = self.unit.worker, self.lab.client.run
        answers = await run(function, self._key, *arguments, workers=[worker], asynchronous=True)
        return answers[worker]

    def _ask(self, call: rpc_server.Call | None) -> None:
        self._asked_s = self._checked_s = time.monotonic()
        #: The reply that has been requested.
        self.answer = self.lab.start(self._run(rpc_server.exchange, self._number, call))

    def _read_reply(self) -> messages.Reply:
        try:
            reply: messages.Reply = messages.decode(self.answer.result(), messages.Reply)
        except Exception as error:  # Dask passes on whatever broke the connection
            is_listed = self._number == 0 and self.unit.worker in self.lab.inventories()
            blocked = f"cannot be reached from the scheduler at {self.unit.worker}. See --listen."
            raise self._lost(blocked if is_listed else "is gone.") from error
        if reply.error and reply.error[0] == messages.FAULT:
            raise JobLostError(f"The worker {self.unit.host} failed with {reply.error[1]}.")
        if reply.error:
            raise messages.unpack_error(*reply.error)
        if reply.notice and reply.value is None:
            label, fraction, blocker = reply.notice
            self.notify(waiting_for(blocker) if blocker else label, fraction)
        return reply

    def _check_alive(self) -> None:
        now_s = time.monotonic()
        if (
            now_s > self._checked_s + messages.IDLE_TIMEOUT_S / 2
        ):  # this process was suspended, so do not blame the worker
            self._asked_s = now_s
        is_interrupted = not isinstance(sys.exception(), Exception | None)
        if now_s > self._asked_s + (_CLOSE_S if is_interrupted else messages.IDLE_TIMEOUT_S):
            raise self._lost("does not answer.")
        if now_s > self._checked_s + 2 * messages.SLICE_S and not is_interrupted:
            self._checked_s = now_s
            if self.unit.worker not in self.lab.inventories():
                raise self._lost("is gone.")

    def _lost(self, how: str, is_permanent: bool = True) -> JobLostError:
        self._is_lost = True
        return JobLostError(f"The worker {self.unit.host} {how}", is_permanent)
