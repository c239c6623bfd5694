"""The worker's side of a job: a Dask task that holds a device, and does as its client says."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from profiler_cli.core.progress import awaited
from profiler_cli.core.units import format_duration
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.lab.dask_settings import Worker, distributed
from profiler_cli.measure.lab.device_service import DeviceService, method_types
from profiler_cli.measure.lab.messages import (
    IDLE_TIMEOUT_S,
    MAX_JOBS,
    SLICE_S,
    DeviceRequest,
    ProgressSnapshot,
    Reply,
    decode,
    encode,
    pack_error,
)

_EXTENSION = "mprof"
_CHECK_EVERY_S = 0.05
#: A method's name, and its arguments.
Call = tuple[str, bytes]


def job(key: bytes, request: bytes) -> None:
    """The task."""
    distributed.get_worker().extensions[_EXTENSION].attend(
        key.decode(), decode(request, DeviceRequest)
    )


async def exchange(key: str, number: int, call: Call | None, dask_worker: Worker) -> bytes:
    """Give a job its next call, if there is one, and return the news of that call."""
    server: RpcServer = dask_worker.extensions[_EXTENSION]
    loop = asyncio.get_running_loop()
    return encode(await loop.run_in_executor(server.waiters, server.exchange, key, number, call))


def remind(key: str, dask_worker: Worker) -> None:
    """Tell a job that its client is awake, though it may have nothing to ask."""
    dask_worker.extensions[_EXTENSION].remind(key)


class _Abandoned(BaseException):
    """Raised from a progress call, so that a runner ends as on Ctrl-C."""


class RpcServer:
    """The jobs that are running on one worker."""

    def __init__(self, worker: Worker, log: Callable[[str], None]) -> None:
        worker.extensions[_EXTENSION] = self
        self._worker, self._log, self._is_open = worker, log, True
        self._changed, self._jobs = threading.Condition(), dict[str, _Job]()
        self.waiters = ThreadPoolExecutor(MAX_JOBS)

    def attend(self, key: str, request: DeviceRequest) -> None:
        """Serve a client until it ends the job, or is gone."""

        def is_wanted() -> bool:
            # The scheduler cancels the tasks of a client that has died, but cannot stop them.
            deployment = self._worker.state.tasks.get(key)
            is_heard = time.monotonic() < own.heard_s + IDLE_TIMEOUT_S
            return (
                self._is_open
                and is_heard
                and deployment is not None
                and deployment.state == "executing"
            )

        own: _Job = _Job(request, is_wanted)
        with self._changed:
            self._jobs[key] = own
            self._changed.notify_all()
        try:
            own.serve()
        finally:
            with self._changed:
                del self._jobs[key]
                self._changed.notify_all()
        if own.working_since_s:
            took = format_duration(time.monotonic() - own.working_since_s)
            self._log(f"A job on {request.offered.name} took {took}")

    def exchange(self, key: str, number: int, call: Call | None) -> Reply:
        """Wait a moment for a job to start, and for its call to end."""
        with self._changed:
            found = self._changed.wait_for(lambda: self._jobs.get(key), SLICE_S * (number == 0))
        return found.exchange(number, call) if found else Reply(is_there=False)

    def remind(self, key: str) -> None:
        """Keep a job going."""
        if found := self._jobs.get(key):
            found.heard_s = time.monotonic()

    def close(self) -> None:
        """Stop every job, and see its runner end."""
        self._is_open = False
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs, 30)


class _Job:
    """Calls are numbered. A new one cuts short the one before, as after the client's Ctrl-C."""

    def __init__(self, request: DeviceRequest, is_wanted: Callable[[], bool]) -> None:
        self._service = DeviceService(request, self._note, self._note_progress)
        self._is_wanted, self._changed = is_wanted, threading.Condition()
        self._call: Call = "begin", encode(())
        self._asked, self._running, self._reply = 0, -1, Reply()
        self.heard_s, self.working_since_s = time.monotonic(), 0.0

    def serve(self) -> None:
        try:
            while (call := self._next_call()) and self._answer(*call):
                if call[0] == "open":
                    self.working_since_s = self.working_since_s or time.monotonic()
        finally:
            self._tell(is_there=False)
            with contextlib.suppress(Exception, _Abandoned):
                self._service.end()

    def exchange(self, number: int, call: Call | None) -> Reply:
        self.heard_s = time.monotonic()
        with self._changed:
            if call:
                self._asked, self._call = number, call
                self._reply = Reply(is_there=self._reply.is_there)
                self._changed.notify_all()
            self._changed.wait_for(self._has_ended, SLICE_S)
            return self._reply

    def _has_ended(self) -> bool:
        return self._reply.value is not None or bool(self._reply.error) or not self._reply.is_there

    def _next_call(self) -> Call | None:
        with self._changed:
            while self._is_wanted():
                if self._changed.wait_for(lambda: self._asked > self._running, _CHECK_EVERY_S):
                    self._running = self._asked
                    return self._call
        return None

    def _answer(self, method: str, arguments: bytes) -> bool:
        try:
            values = decode(arguments, method_types(method)[0])
            self._tell(value=encode(getattr(self._service, method)(*values)))
        except _Abandoned:
            pass
        except Exception as error:
            self._tell(error=pack_error(error))
        return method != "end"

    def _tell(self, **reply: object) -> None:
        with self._changed:
            if self._running == self._asked or "is_there" in reply:
                self._reply = replace(self._reply, **reply)  # type: ignore[arg-type]
                self._changed.notify_all()

    def _note(self, label: str, fraction: float | None) -> None:
        self._check()
        self._tell(notice=(str(label), fraction, awaited(label)))

    def _note_progress(self, report: RunReport) -> None:
        self._check()
        self._tell(progress=ProgressSnapshot.of(report), notice=None)

    def _check(self) -> None:
        if self._running != self._asked or not self._is_wanted():
            raise _Abandoned
