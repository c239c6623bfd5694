"""The worker's side of a job: a Dask task that holds a device, and runs its client's calls."""

import asyncio
import contextlib
import functools
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec

from profiler_cli.core.downloads.eviction import Lease
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify, awaited
from profiler_cli.core.record import Conditions, Energy, Method
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.units import format_duration
from profiler_cli.devices import driver
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.registry import find_device
from profiler_cli.devices.scenarios import Scenario, TurnScenario
from profiler_cli.measure.lab import file_cache, messages
from profiler_cli.measure.lab.dask_settings import Worker, distributed
from profiler_cli.measure.lab.messages import DeviceRequest
from profiler_cli.measure.timing.energy import measure_energy
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.lock import device_lock

PIECE_BYTES = 8 << 20
#: The folder in a job's scratch space that replaces the client's `Scenario.folder`.
EXCHANGE = "exchange"
_EXTENSION = "mprof"
_CHECK_EVERY_S = 0.05
#: A method's name, and its arguments.
Call = tuple[str, bytes]


class DeviceService:
    """One job. A client calls its methods by name, and their annotations decode the arguments."""

    def __init__(self, request: DeviceRequest, notify: Notify, on_progress: OnReport) -> None:
        self._request, self._on_progress = request, on_progress
        serial = request.info.name if request.info.aliases else None
        self._connection = driver.ConnectionOptions(
            request.trust, request.wait_s, notify, request.may_flash, serial
        )
        self._stack = contextlib.ExitStack()
        self._lease = self._stack.enter_context(contextlib.closing(Lease(cache_folder())))
        self._sessions: list[tuple[driver.Session, contextlib.ExitStack]] = []

    def begin(self) -> driver.DeviceInfo:
        """Take the lock that this machine's own commands take, and find the device."""
        if self._request.is_exclusive:
            self._stack.enter_context(device_lock(self._request.info, self._connection.notify))
        device = find_device(self._request.name, self._connection)
        self._device = self._stack.enter_context(contextlib.closing(device))
        return device.info

    def end(self) -> None:
        """Close the sessions and release the device."""
        self._stack.close()

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        """Forward to the device, as do the next five methods."""
        return self._device.place(runtime, requested)

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return self._device.runs_sets(backend)

    def takes_turns(self, backend: driver.ResolvedBackend) -> bool:
        return self._device.takes_turns(backend)

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        return self._device.runtime_version(runtime, backend)

    def free_memory_bytes(self) -> int | None:
        return self._device.free_memory_bytes()

    def reconnect(self) -> None:
        self._device.reconnect()

    def open(self, workload: ModelWithInputs, backend: driver.ResolvedBackend) -> tuple[int, bool]:
        """Open a session. Return its number, and whether it can report conditions."""
        stack = self._stack.enter_context(contextlib.ExitStack())
        with waiting_at_most(self._request.wait_s):
            session = stack.enter_context(self._device.open(file_cache.unpacked(workload), backend))
        self._sessions.append((session, stack))
        return len(self._sessions) - 1, type(session).conditions is not driver.Session.conditions

    def close(self, session: int) -> None:
        self._sessions[session][1].close()

    def conditions(self, session: int) -> Conditions | None:
        return self._sessions[session][0].conditions()

    def run(self, session: int, scenario: Scenario) -> tuple[RunReport, dict[str, int]]:
        """Return the report, and the size of each file that the process wrote."""
        if not scenario.folder:
            return self._sessions[session][0].run(scenario, self._on_progress), {}
        folder = self._scratch / EXCHANGE
        folder.mkdir(exist_ok=True)
        before = file_cache.files_in(folder)
        here = msgspec.structs.replace(scenario, folder=folder)
        report = self._sessions[session][0].run(here, self._on_progress)
        after = file_cache.files_in(folder)
        return report, {name: after[name].stat().st_size for name in after.keys() - before.keys()}

    def run_in_turns(self, sessions: list[int], scenarios: list[TurnScenario]) -> list[RunReport]:
        """Give the turns here, where no network lies between them."""
        own = [self._sessions[number][0] for number in sessions]
        return self._device.run_in_turns(own, scenarios, self._on_progress)

    def energy(self, deployment: Deployment, method: Method, threads: int) -> Energy | None:
        """Run the whole energy pass here, since the meter and the runner must share a clock."""
        deployment = replace(deployment, workload=file_cache.unpacked(deployment.workload))
        executor = DeviceExecutor(self._device, self._connection)
        return measure_energy(executor, deployment, method, threads)

    def missing_bundles(self, keys: list[str]) -> list[str]:
        """Return the bundles that must be sent. All stay in the cache until the job ends."""
        file_cache.store_folder().mkdir(parents=True, exist_ok=True)
        for key in keys:
            self._lease.add(file_cache.store_folder() / key)
        return [key for key in keys if not file_cache.is_stored(key)]

    def put(self, name: str, piece: bytes) -> None:
        """Append a piece to a file in the scratch space."""
        path = self._scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece)

    def get(self, name: str, offset: int) -> bytes:
        """Read a piece of a file in the scratch space."""
        with (self._scratch / name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def keep(self, key: str) -> None:
        """Move a bundle that has arrived through `put` into the cache."""
        file_cache.store(self._scratch / key, key)

    def clear(self) -> None:
        """Remove the files of the last process."""
        shutil.rmtree(self._scratch / EXCHANGE, ignore_errors=True)

    @functools.cached_property
    def _scratch(self) -> Path:
        """The job's scratch folder. It is inside the cache, so a bundle moves there atomically."""
        file_cache.store_folder().mkdir(parents=True, exist_ok=True)
        return self._stack.enter_context(scratch_folder(file_cache.store_folder()))


@functools.cache
def method_types(method: str) -> tuple[object, object]:
    """Return the types of a method's arguments, as one tuple type, and of its result."""
    *arguments, value = getattr(DeviceService, method).__annotations__.values()
    return tuple[*arguments], value  # type: ignore[valid-type]


def job(key: bytes, request: bytes) -> None:
    """Run as the Dask task: serve one client's job to its end."""
    server: RpcServer = distributed.get_worker().extensions[_EXTENSION]
    server.serve(key.decode(), messages.decode(request, DeviceRequest))


async def exchange(key: str, number: int, call: Call | None, dask_worker: Worker) -> bytes:
    """Give a job its next call, if there is one, and return that call's state."""
    server: RpcServer = dask_worker.extensions[_EXTENSION]
    loop = asyncio.get_running_loop()
    reply = await loop.run_in_executor(server.waiters, server.exchange, key, number, call)
    return messages.encode(reply)


def keep_alive(key: str, dask_worker: Worker) -> None:
    """Report that a job's client is alive, even if it has no call to make."""
    dask_worker.extensions[_EXTENSION].keep_alive(key)


class _Abandoned(BaseException):
    """Raised from a progress call, so that a runner ends as on Ctrl-C."""


class RpcServer:
    """The jobs that are running on one worker."""

    def __init__(self, worker: Worker, log: Callable[[str], None]) -> None:
        worker.extensions[_EXTENSION] = self
        self._worker, self._log, self._is_open = worker, log, True
        self._changed, self._jobs = threading.Condition(), dict[str, _Job]()
        self.waiters = ThreadPoolExecutor(messages.MAX_JOBS)

    def serve(self, key: str, request: DeviceRequest) -> None:
        """Serve a client until it ends the job, or is gone."""

        def is_wanted() -> bool:
            # The scheduler cancels the tasks of a client that has died, but cannot stop them.
            task = self._worker.state.tasks.get(key)
            is_heard = time.monotonic() < served.last_heard_s + messages.IDLE_TIMEOUT_S
            return self._is_open and is_heard and task is not None and task.state == "executing"

        served: _Job = _Job(request, is_wanted)
        with self._changed:
            self._jobs[key] = served
            self._changed.notify_all()
        try:
            served.serve()
        finally:
            with self._changed:
                del self._jobs[key]
                self._changed.notify_all()
        if served.working_since_s:
            took = format_duration(time.monotonic() - served.working_since_s)
            self._log(f"A job on {request.info.name} took {took}")

    def exchange(self, key: str, number: int, call: Call | None) -> messages.Reply:
        """Wait briefly for a job to start, and for its call to end."""
        with self._changed:
            timeout_s = messages.SLICE_S if number == 0 else 0
            found = self._changed.wait_for(lambda: self._jobs.get(key), timeout_s)
        return found.exchange(number, call) if found else messages.Reply(is_running=False)

    def keep_alive(self, key: str) -> None:
        """Note that a job's client is alive. Dask would call a method named `heartbeat` itself."""
        if found := self._jobs.get(key):
            found.last_heard_s = time.monotonic()

    def close(self) -> None:
        """Stop every job, and wait for its runner to end."""
        self._is_open = False
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs, 30)


class _Job:
    """Runs a client's numbered calls. A new call aborts the one before, as after a Ctrl-C."""

    def __init__(self, request: DeviceRequest, is_wanted: Callable[[], bool]) -> None:
        self._service = DeviceService(request, self._on_notice, self._on_progress)
        self._is_wanted, self._changed = is_wanted, threading.Condition()
        self._call: Call = "begin", messages.encode(())
        self._asked, self._running, self._reply = 0, -1, messages.Reply()
        self.last_heard_s, self.working_since_s = time.monotonic(), 0.0

    def serve(self) -> None:
        try:
            while (call := self._next_call()) and self._answer(*call):
                if call[0] == "open":
                    self.working_since_s = self.working_since_s or time.monotonic()
        finally:
            self._update_reply(is_running=False)
            with contextlib.suppress(Exception, _Abandoned):
                self._service.end()

    def exchange(self, number: int, call: Call | None) -> messages.Reply:
        self.last_heard_s = time.monotonic()
        with self._changed:
            if call:
                self._asked, self._call = number, call
                self._reply = messages.Reply(is_running=self._reply.is_running)
                self._changed.notify_all()
            self._changed.wait_for(self._has_ended, messages.SLICE_S)
            return self._reply

    def _has_ended(self) -> bool:
        reply = self._reply
        return reply.value is not None or bool(reply.error) or not reply.is_running

    def _next_call(self) -> Call | None:
        with self._changed:
            while self._is_wanted():
                if self._changed.wait_for(lambda: self._asked > self._running, _CHECK_EVERY_S):
                    self._running = self._asked
                    return self._call
        return None

    def _answer(self, method: str, arguments: bytes) -> bool:
        try:
            values = messages.decode(arguments, method_types(method)[0])
            self._update_reply(value=messages.encode(getattr(self._service, method)(*values)))
        except _Abandoned:
            pass
        except Exception as error:
            self._update_reply(error=messages.pack_error(error))
        return method != "end"

    def _update_reply(self, **reply: object) -> None:
        with self._changed:
            if self._running == self._asked or "is_running" in reply:
                self._reply = replace(self._reply, **reply)  # type: ignore[arg-type]
                self._changed.notify_all()

    def _on_notice(self, label: str, fraction: float | None) -> None:
        self._check()
        self._update_reply(notice=(str(label), fraction, awaited(label)))

    def _on_progress(self, report: RunReport) -> None:
        self._check()
        self._update_reply(progress=messages.ProgressSnapshot.of(report), notice=None)

    def _check(self) -> None:
        if self._running != self._asked or not self._is_wanted():
            raise _Abandoned
