"""Run a worker, or the scheduler, until Ctrl-C."""

import asyncio
import socket
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from profiler_cli.core.downloads.eviction import evict
from profiler_cli.core.errors import DeviceError, InputError, MprofError, listing
from profiler_cli.core.scheduler_address import Scheduler, full_address, host_of
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.measure.lab import messages
from profiler_cli.measure.lab.dask_settings import (
    SchedulerServer,
    UnreachableError,
    Worker,
    distributed,
    event_loop,
    load_security,
    ping,
    private_scratch,
    quiet_dask,
)
from profiler_cli.measure.lab.discovery import answers_to, offered, scan_devices
from profiler_cli.measure.lab.rpc_server import RpcServer
from profiler_cli.measure.timing.lock import is_locked

Log = Callable[[str], None]
_JOIN_TIMEOUT_S, _TICK_S = 60.0, 0.5
#: The time between scans for devices: normally, and while this machine's CPU is being timed.
_SCAN_S, _BUSY_SCAN_S = 3.0, 60.0
_PRUNE_S = 3600.0
_CPU = DeviceInfo("cpu", "local", "cpu")


def run_scheduler(scheduler: Scheduler, log: Log) -> None:
    """Run a scheduler until Ctrl-C."""
    scheme, _, where = scheduler.address.partition("://")
    security = load_security(scheduler, "scheduler")

    async def start() -> SchedulerServer:
        server = SchedulerServer(host=scheduler.address, protocol=scheme, security=security)
        await server
        return server

    with quiet_dask(), private_scratch(), event_loop() as run:
        try:
            server = run(start())
        except (OSError, RuntimeError) as error:
            raise _cannot_listen(where, error) from error
        try:
            log(f"Listening at {scheme}://{host_of(scheduler.address)}:{server.port}")
            run(server.finished())  # type: ignore[no-untyped-call]
        finally:
            run(server.close())


@dataclass
class WorkerService:
    """A worker, which joins its scheduler again when that comes back."""

    scheduler: Scheduler
    #: The names of the devices to offer. If empty, all devices are offered.
    wanted: Sequence[str]
    name: str | None
    listen: str | None
    wait_s: float | None
    log: Log

    def run(self) -> None:
        """Serve until Ctrl-C, or until the scheduler has been away for too long."""
        security, where = (load_security(self.scheduler, "worker"), self._listen_address())
        devices = scan_devices(self.wanted, ())
        with quiet_dask(), private_scratch(), event_loop() as run:
            while True:
                worker, server = run(self._join(where, security))
                try:
                    self.log(f"Joined {self.scheduler.address} as {self._host}")
                    devices = self._serve(worker, devices, run)
                finally:
                    server.close()
                    run(worker.close(timeout=5, executor_wait=False))
                self.log("The scheduler is gone. Waiting for it to come back")

    @property
    def _host(self) -> str:
        return self.name or socket.gethostname()

    def _listen_address(self) -> str | None:
        """Return --listen as a full address."""
        if not self.listen:
            return None
        scheme = self.scheduler.address[:3]
        address = full_address(self.listen, scheme, self.scheduler.insecure, port=0)
        if not address.startswith(scheme):
            raise InputError(f"--listen {self.listen} must use {scheme}, as the scheduler does.")
        return address

    async def _join(
        self, where: str | None, security: distributed.Security
    ) -> tuple[Worker, RpcServer]:
        deadline = time.monotonic() + (_JOIN_TIMEOUT_S if self.wait_s is None else self.wait_s)
        while True:
            try:
                own_host = await ping(self.scheduler.address, security, "worker")
                break
            except UnreachableError as error:
                if time.monotonic() >= deadline or error.is_permanent:
                    raise
                await asyncio.sleep(_TICK_S)
        worker = Worker(
            self.scheduler.address,
            # Given no host, Dask listens on every interface, and keeps reporting the first IP
            # address that this process had.
            host=where or f"{self.scheduler.address[:3]}://{own_host}:0",
            nthreads=messages.MAX_JOBS,
            # Dask's own pool starts all its threads before it reuses one, and each wakes every
            # second.
            executor=ThreadPoolExecutor(messages.MAX_JOBS),
            memory_limit=0,
            death_timeout=30,
            security=security,
        )
        server = RpcServer(worker, self.log)
        try:
            await worker
        except TimeoutError as error:
            raise UnreachableError(self.scheduler.address, error) from error
        except (OSError, RuntimeError, ValueError) as error:
            raise _cannot_listen(self.listen or "a port", error) from error
        return worker, server

    def _serve(
        self, worker: Worker, devices: tuple[DeviceInfo, ...], run: Callable[..., Any]
    ) -> tuple[DeviceInfo, ...]:
        published, scanned_s, pruned_s, last_error = None, time.monotonic(), -_PRUNE_S, ""
        while worker.status.name == "running":
            if (available := offered(self.wanted, devices)) != published:
                try:
                    run(self._publish(worker, available))
                except OSError:
                    break
                absent = [n for n in self.wanted if not any(answers_to(i, n) for i in available)]
                line = f"Offering {listing(map(_describe, available), 50)}"
                if absent:
                    present = listing(map(_describe, devices), 50)
                    line += f". Waiting for {listing(absent)}. Here now: {present}"
                self.log(line)
                published = available
            time.sleep(_TICK_S)
            idle_s = time.monotonic() - scanned_s
            if idle_s < _SCAN_S or (idle_s < _BUSY_SCAN_S and is_locked(_CPU)):
                continue
            try:
                devices, last_error = scan_devices(self.wanted, devices), ""
            except MprofError as error:  # someone may be editing a device file
                if str(error) != last_error:
                    self.log(last_error := str(error))
            scanned_s = time.monotonic()
            if scanned_s > pruned_s + _PRUNE_S:
                evict()
                pruned_s = scanned_s
        return devices

    async def _publish(self, worker: Worker, devices: tuple[DeviceInfo, ...]) -> None:
        resources = dict.fromkeys(worker.state.total_resources, 0.0)
        resources |= {messages.resource_name(info): 1 for info in devices if info.state == "ready"}
        await worker.set_resources(**resources)
        machine, edition = messages.machine_id(), uuid.uuid4().hex
        inventory = messages.Inventory(self._host, machine, __version__, edition, devices)
        # The version goes first, for a client that could not read the rest.
        value = [self._host, __version__, messages.encode(inventory)]
        keys = [messages.INVENTORIES, worker.address]
        await worker.scheduler.set_metadata(keys=keys, value=value)


def _describe(info: DeviceInfo) -> str:
    remarks = ", ".join(filter(None, (info.model, None if info.state == "ready" else info.state)))
    is_plain = not remarks or info.capabilities.is_bare_metal
    return info.name if is_plain else f"{info.name} ({remarks})"


def _cannot_listen(where: str, error: BaseException) -> DeviceError:
    cause = error.__cause__ or error
    return DeviceError(f"Cannot listen at {where}: {getattr(cause, 'strerror', None) or cause}.")
