"""The one way to run anything on a device: it takes the lock, opens sessions, reconnects and cools.

Timing, accuracy, energy and per-operator time are passes over a `DeviceExecutor`.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify, waiting_for
from profiler_cli.core.record import Conditions, Target
from profiler_cli.devices.driver import (
    ConnectionOptions,
    Device,
    DisconnectedError,
    ResolvedBackend,
    Session,
)
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.registry import find_devices
from profiler_cli.devices.scenarios import (
    DatasetScenario,
    LatencyScenario,
    Scenario,
)
from profiler_cli.measure.timing.lock import device_lock

OnReport = Callable[[RunReport], None]
_Outcome = TypeVar("_Outcome")
_RETRIES = 2
_RECONNECTIONS = 3
_RECONNECT_S = 30.0
_COOLING_S = 180.0
_POLL_S = 1.0


@dataclass(frozen=True, slots=True)
class Process:
    """A runner's report, and the circumstances in which it ran."""

    report: RunReport
    started_s: float | None = None
    before: Conditions | None = None
    after: Conditions | None = None
    throttled: bool | None = None
    retries: int = 0


@dataclass(frozen=True, slots=True)
class Deployment:
    """What a session is opened for."""

    workload: ModelWithInputs
    backend: ResolvedBackend


class RunsInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the processes that had taken samples by then."""

    def __init__(self, processes: Sequence[Process]) -> None:
        super().__init__()
        self.processes = processes


class DeviceExecutor:
    """Runs processes on one device, for as long as one command lasts."""

    def __init__(self, device: Device, connection: ConnectionOptions) -> None:
        self.device, self.connection = device, connection
        self.is_gone = False

    @property
    def concurrency(self) -> int:
        """The jobs that it can do side by side."""
        return 1

    @property
    def uses_this_cpu(self) -> bool:
        """Whether its timings take the CPU that this command runs on."""
        return "cpu" in (self.device.info.identity, self.device.info.runs_on)

    def has_changed_since(self, target: Target) -> bool:
        """Tell whether a result is outdated in a way that the device's own facts do not show."""
        return False

    def hold(
        self, work: Callable[["DeviceExecutor"], _Outcome], like: Target | None = None
    ) -> _Outcome:
        """Do some work on one physical unit. A lab may have several, and prefers a result's."""
        return work(self)

    def lock(self) -> AbstractContextManager[None]:
        """Keep other commands off the device. Every process takes this lock for itself too."""
        return device_lock(self.device.info, self.connection.notify)

    @contextlib.contextmanager
    def lease(self, exclusive: bool = True) -> Iterator["DeviceLease"]:
        """Keep sessions open over several processes, and if `exclusive`, hold the lock too."""
        lock = self.lock() if exclusive else contextlib.nullcontext()
        with lock, contextlib.closing(DeviceLease(self)) as lease:
            yield lease

    def run(
        self, deployment: Deployment, scenario: Scenario, on_progress: OnReport = lambda _: None
    ) -> RunReport:
        """Run one process. A failure of the process is a report; one of the device, DeviceError."""
        with self.lease() as lease:
            return lease.run(deployment, scenario, on_progress).report

    def run_all(
        self,
        deployment: Deployment,
        scenarios: Sequence[LatencyScenario],
        on_progress: Callable[[int, RunReport], None],
    ) -> list[Process]:
        """Run processes in turn, up to the first that fails. DeviceError ends them all."""
        done: list[Process] = []
        with self.lease() as lease:
            for scenario in scenarios:
                reconnections = lease.reconnections
                try:
                    process = lease.run(deployment, scenario, partial(on_progress, len(done)))
                except KeyboardInterrupt as interrupt:
                    raise RunsInterrupted([*done, *lease.unfinished()]) from interrupt
                if done and scenario.duration_s and lease.reconnections > reconnections:
                    gap = f"The link dropped after process {len(done)}, so the device had a rest."
                    done[-1].report.flaws.append(gap)
                done.append(process)
                if process.report.status != "ok":
                    break
        return done

    def note_contact(self) -> None:
        """Note that the device answers, so that it is waited for when it next drops out."""
        self.is_gone = False

    def reconnect(self, cause: DisconnectedError, doing: str, may_wait: bool) -> None:
        """Wait for the device to come back, or raise DeviceError."""
        name, wait_timeout_s = self.device.info.name, self.connection.wait_timeout_s(_RECONNECT_S)
        if self.is_gone:  # one wait is enough: the results after it fail at once
            raise DeviceError(f"{name} is still disconnected.") from cause
        lost = f"{name} was disconnected while {doing}"
        if not may_wait:
            raise DeviceError(f"{lost}, and keeps dropping out. Try another cable.") from cause
        deadline = time.monotonic() + wait_timeout_s
        while True:
            self.connection.notify(waiting_for(f"{name} to come back"), None)
            try:
                return self.device.reconnect()
            except DisconnectedError as error:
                if time.monotonic() >= deadline:
                    self.is_gone = True
                    raise DeviceError(
                        f"{lost}, and did not come back in {wait_timeout_s:g} s: {error}"
                    ) from error
            time.sleep(_POLL_S)


def this_machine(notify: Notify) -> DeviceExecutor:
    """Return an operator for the CPU that mprof runs on."""
    connection = ConnectionOptions(notify=notify)
    (device,) = find_devices(["cpu"], connection)
    return DeviceExecutor(device, connection)


class DeviceLease:
    """One measurement's stay on a device. It keeps a session open for each task, until `close`."""

    def __init__(self, executor: DeviceExecutor) -> None:
        self._executor, self._stack = executor, contextlib.ExitStack()
        self._thermal_guard = ThermalGuard(executor.device.info.name, executor.connection)
        self._sessions: dict[Deployment, Session] = {}
        self._first_s: float | None = None
        self.reconnections = 0
        #: What the running process has said, and when it started.
        self._running = RunReport(), 0.0

    def run(self, deployment: Deployment, scenario: Scenario, on_progress: OnReport) -> Process:
        """Run one process, and again from its start if the link drops meanwhile."""
        doing, self._running = "", (RunReport(), 0.0)

        def report_progress(report: RunReport) -> None:
            nonlocal doing
            doing = report.phase
            if report is not self._running[0]:
                self._running = report, time.monotonic()
            on_progress(report)

        while True:
            try:
                doing = "pushing files"
                with self._executor.lock():
                    session = self._open(deployment)
                    report_progress(RunReport())
                    process = self._thermal_guard.run(session, scenario, report_progress)
                break
            except DisconnectedError as error:
                self.close()
                self._executor.reconnect(error, doing, self.reconnections < _RECONNECTIONS)
                self.reconnections += 1
        self._first_s = self._first_s or process.started_s or 0
        return replace(process, started_s=round((process.started_s or 0) - self._first_s, 3))

    def unfinished(self) -> list[Process]:
        """Return the process that was cut short, if it had sent samples."""
        report, started_s = self._running
        # A lab's reports of progress have no warm-up, and only stand-ins for the samples.
        if report.warmup_runs is None or not report.samples_ns or report.error:
            return []
        since_s = round(started_s - (self._first_s or started_s), 3)
        return [Process(replace(report, status="ok"), since_s)]

    def _open(self, deployment: Deployment) -> Session:
        """Get a task's files to the device, unless they are there."""
        if deployment not in self._sessions:
            opening = self._executor.device.open(deployment.workload, deployment.backend)
            self._sessions[deployment] = self._stack.enter_context(opening)
            self._executor.note_contact()
        return self._sessions[deployment]

    def close(self) -> None:
        """End the sessions."""
        self._sessions.clear()
        self._stack.close()


class ThermalGuard:
    """Keeps heat out of one measurement where it can, and flags it where it cannot."""

    def __init__(self, name: str, connection: ConnectionOptions) -> None:
        self._name, self._connection = name, connection
        self._waits = self._retries = True
        # A limit under the hardware's proves nothing: some phones always have one.
        self._highest_limits_hz: dict[int, int] = {}

    def run(self, session: Session, scenario: Scenario, on_progress: OnReport) -> Process:
        """Run one process once the device is cool, and again if it was throttled meanwhile."""
        if isinstance(scenario, DatasetScenario):  # heat changes no output
            return Process(session.run(scenario, on_progress))
        retries = 0
        while True:
            before = self._when_cool(session)
            was_throttled, started_s = self._is_throttled(before), time.monotonic()
            report = session.run(scenario, on_progress)
            after = session.conditions()
            throttled = self._is_throttled(after) or was_throttled
            if report.status == "ok" and not (report.samples_ns or report.summary):
                report.status, report.error = "failed", "The runner sent no timings."
            # A sustained run is there to show heat, and a flagged result stays flagged.
            if scenario.duration_s or (throttled and retries == _RETRIES):
                self._waits = self._retries = False
            if not (throttled and self._retries and report.status == "ok"):
                return Process(report, started_s, before, after, throttled, retries)
            retries += 1

    def _when_cool(self, session: Session) -> Conditions | None:
        deadline = time.monotonic() + self._connection.wait_timeout_s(_COOLING_S)
        while self._is_throttled(conditions := session.conditions()) and self._waits:
            self._waits = time.monotonic() < deadline
            if self._waits:
                self._connection.notify(waiting_for(f"{self._name} to cool"), None)
                time.sleep(_POLL_S)
        return conditions

    def _is_throttled(self, conditions: Conditions | None) -> bool | None:
        if conditions is None:
            return None
        signs = [] if conditions.thermal_status is None else [conditions.thermal_status > 0]
        for cluster, limit_hz in enumerate(conditions.clock_limit_hz):
            if limit_hz:
                highest = max(limit_hz, self._highest_limits_hz.get(cluster, 0))
                self._highest_limits_hz[cluster] = highest
                signs.append(limit_hz < highest)
        return any(signs) if signs else None
