"""The one way to run anything on a device: it takes the lock, opens sessions, reconnects and cools.

Timing, accuracy, energy and per-operator time are passes over a `DeviceExecutor`.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import TypeVar

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify, waiting_for
from profiler_cli.core.record import UNDER_VOLTAGE, Conditions, Target
from profiler_cli.devices import driver
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.registry import find_device
from profiler_cli.devices.scenarios import DatasetScenario, Scenario, TurnScenario
from profiler_cli.measure.timing.lock import device_lock

_T = TypeVar("_T")
_MAX_RETRIES = 2
_MAX_RECONNECTIONS = 3
_RECONNECT_S = 30.0
_COOLING_TIMEOUT_S = 180.0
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

    @property
    def mean_ms(self) -> float:
        """The mean time of its inferences."""
        summary = self.report.summary
        return summary.mean_ms if summary else fmean(self.report.samples_ns) / 1e6


@dataclass(frozen=True, slots=True)
class Deployment:
    """A workload and the back end that runs it. Each one gets its own session."""

    workload: ModelWithInputs
    backend: driver.ResolvedBackend


class DeviceExecutor:
    """Runs processes on one device, for as long as one command lasts."""

    def __init__(self, device: driver.Device, connection: driver.ConnectionOptions) -> None:
        self.device, self.connection = device, connection
        self.is_gone = False

    @property
    def concurrency(self) -> int:
        """The number of jobs that can run side by side."""
        return 1

    @property
    def uses_this_cpu(self) -> bool:
        """Whether the device's timings need the CPU that this command runs on."""
        return "cpu" in (self.device.info.identity, self.device.info.runs_on)

    def has_changed_since(self, target: Target) -> bool:
        """Tell whether a result is outdated in a way that the device's own facts do not show."""
        return False

    def hold(self, work: Callable[["DeviceExecutor"], _T], like: Target | None = None) -> _T:
        """Do some work on one physical unit. A lab prefers the unit that produced `like`."""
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
        """Run one process. Its failure is in the report, but a device's raises DeviceError."""
        with self.lease() as lease:
            return lease.run(deployment, scenario, on_progress).report

    def note_contact(self) -> None:
        """Note that the device answers, so that it is waited for when it next drops out."""
        self.is_gone = False

    def reconnect(self, cause: driver.DisconnectedError, activity: str, may_wait: bool) -> None:
        """Wait for the device to come back, or raise DeviceError."""
        name, timeout_s = self.device.info.name, self.connection.wait_timeout_s(_RECONNECT_S)
        if self.is_gone:  # one wait is enough: the results after it fail at once
            raise DeviceError(f"{name} is still disconnected.") from cause
        lost = f"{name} was disconnected while {activity}"
        if not may_wait:
            message = f"{lost}, and keeps dropping out. Check its cable or its network."
            raise DeviceError(message) from cause
        deadline = time.monotonic() + timeout_s
        while True:
            self.connection.notify(waiting_for(f"{name} to come back"), None)
            try:
                return self.device.reconnect()
            except driver.DisconnectedError as error:
                if time.monotonic() >= deadline:
                    self.is_gone = True
                    message = f"{lost}, and did not come back in {timeout_s:g} s: {error}"
                    raise DeviceError(message) from error
            time.sleep(_POLL_S)


def this_machine(notify: Notify) -> DeviceExecutor:
    """Return an executor for the CPU that mprof runs on."""
    connection = driver.ConnectionOptions(notify=notify)
    device = find_device("cpu", connection)
    return DeviceExecutor(device, connection)


class DeviceLease:
    """One measurement's use of a device. It keeps each deployment's session open until `close`."""

    def __init__(self, executor: DeviceExecutor) -> None:
        self._executor, self._stack = executor, contextlib.ExitStack()
        self._thermal_guard = ThermalGuard(executor.device.info.name, executor.connection)
        self._sessions: dict[Deployment, driver.Session] = {}
        self._first_s: float | None = None
        self.reconnections = 0
        #: The running process's report so far, and when the process started.
        self._running = RunReport(), 0.0

    def run(self, deployment: Deployment, scenario: Scenario, on_progress: OnReport) -> Process:
        """Run one process, and again from its start if the connection drops meanwhile."""
        (process,) = self._run(
            [deployment], scenario, lambda own, note: [own[0].run(scenario, note)], on_progress
        )
        return process

    def run_in_turns(
        self,
        deployments: Sequence[Deployment],
        scenarios: Sequence[TurnScenario],
        on_progress: OnReport,
    ) -> list[Process]:
        """Run a process for each deployment, as `Device.run_in_turns` describes."""

        def start(sessions: Sequence[driver.Session], note: OnReport) -> list[RunReport]:
            return self._executor.device.run_in_turns(sessions, scenarios, note)

        return self._run(deployments, scenarios[0], start, on_progress)

    def reset_clock(self) -> None:
        """Count the times at which processes start from the next one."""
        self._first_s = None

    def _run(
        self,
        deployments: Sequence[Deployment],
        scenario: Scenario,
        start: Callable[[Sequence[driver.Session], OnReport], list[RunReport]],
        on_progress: OnReport,
    ) -> list[Process]:
        activity, self._running = "", (RunReport(), 0.0)

        def report_progress(report: RunReport) -> None:
            nonlocal activity
            activity = report.phase
            if report is not self._running[0]:
                self._running = report, time.monotonic()
            on_progress(report)

        while True:
            try:
                activity = "pushing files"
                with self._executor.lock():
                    sessions = list(map(self.open, deployments))
                    report_progress(RunReport())
                    run = partial(start, sessions, report_progress)
                    processes = self._thermal_guard.run(sessions[0], scenario, run)
                break
            except driver.DisconnectedError as error:
                self.close()
                self._executor.reconnect(error, activity, self.reconnections < _MAX_RECONNECTIONS)
                self.reconnections += 1
        started_s = processes[0].started_s or 0
        self._first_s = self._first_s or started_s
        return [replace(each, started_s=round(started_s - self._first_s, 3)) for each in processes]

    def unfinished(self) -> list[Process]:
        """Return the process that was cut short, if it had sent samples."""
        report, started_s = self._running
        # A lab's progress reports have no warm-up, and only placeholders for the samples.
        if report.warmup_runs is None or not report.samples_ns or report.error:
            return []
        since_s = round(started_s - (self._first_s or started_s), 3)
        return [Process(replace(report, status="ok"), since_s)]

    def open(self, deployment: Deployment) -> driver.Session:
        """Return a deployment's session, opening it on first use."""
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
    """Keeps thermal throttling out of one measurement, or flags it where that fails."""

    def __init__(self, name: str, connection: driver.ConnectionOptions) -> None:
        self._name, self._connection = name, connection
        self._may_wait = self._may_retry = True
        # Some phones always cap their clocks, so only a drop from the highest cap seen counts.
        self._highest_limits_hz: dict[int, int] = {}

    def run(
        self, session: driver.Session, scenario: Scenario, run: Callable[[], list[RunReport]]
    ) -> list[Process]:
        """Run some processes once the device is cool, and again if it was throttled meanwhile."""
        if isinstance(scenario, DatasetScenario):  # heat changes no output
            return list(map(Process, run()))
        retries = 0
        while True:
            before = self._wait_until_cool(session)
            was_throttled, started_s = self._is_throttled(before), time.monotonic()
            reports = run()
            after = session.conditions()
            throttled = self._is_throttled(after) or was_throttled
            if after and after.throttle_counts:
                throttled = bool(throttled or after.throttled_since(before))
            for report in reports:
                if report.status == "ok" and not (report.samples_ns or report.summary):
                    report.status, report.error = "failed", "The runner sent no timings."
            # A sustained run is meant to show heat, and a result that is flagged stays flagged.
            if scenario.duration_s or (throttled and retries == _MAX_RETRIES):
                self._may_wait = self._may_retry = False
            if not (throttled and self._may_retry and all(r.status == "ok" for r in reports)):
                return [Process(r, started_s, before, after, throttled, retries) for r in reports]
            retries += 1

    def _wait_until_cool(self, session: driver.Session) -> Conditions | None:
        deadline = time.monotonic() + self._connection.wait_timeout_s(_COOLING_TIMEOUT_S)
        while self._is_throttled(conditions := session.conditions()) and self._may_wait:
            lacks_power = conditions and UNDER_VOLTAGE in (conditions.throttle_causes or ())
            self._may_wait = not lacks_power and time.monotonic() < deadline
            if self._may_wait:
                self._connection.notify(waiting_for(f"{self._name} to cool"), None)
                time.sleep(_POLL_S)
        return conditions

    def _is_throttled(self, conditions: Conditions | None) -> bool | None:
        if conditions is None:
            return None
        signs = [] if conditions.thermal_status is None else [conditions.thermal_status > 0]
        if conditions.throttle_causes is not None:
            signs.append(bool(conditions.throttle_causes))
        for cluster, limit_hz in enumerate(conditions.clock_limit_hz):
            if limit_hz:
                highest = max(limit_hz, self._highest_limits_hz.get(cluster, 0))
                self._highest_limits_hz[cluster] = highest
                signs.append(limit_hz < highest)
        return any(signs) if signs else None
