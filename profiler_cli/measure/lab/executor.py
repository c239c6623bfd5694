"""Run jobs on a lab's devices: the client's proxy of a worker's device, and the executor.

A job goes to the first free unit of a device, and to another if that one is lost. Dask assigns a
task to a worker before its device is free, which would leave an identical unit idle. So a job
queues at every unit, and withdraws from the others once it has one.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from profiler_cli.analysis.hardware.device_files import name_key
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.locks import BusyError
from profiler_cli.core.progress import awaited, waiting_for
from profiler_cli.core.record import Conditions, Energy, Method, Target
from profiler_cli.devices import driver
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import DatasetScenario, Scenario, TurnScenario
from profiler_cli.measure.lab.client import JobLostError, LabClient, LabJob, Unit
from profiler_cli.measure.lab.discovery import DeviceDiscovery
from profiler_cli.measure.lab.file_cache import Bundle, packed
from profiler_cli.measure.lab.messages import SLICE_S, DeviceRequest, encode, machine_id
from profiler_cli.measure.lab.rpc_server import EXCHANGE, PIECE_BYTES
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.lock import YieldError, held_by_proxy, yielding

_T = TypeVar("_T")
#: A job that crashes its worker must not crash every worker in turn.
_MAX_LOSSES = 3
_MIXED_BUILDS = "The units run different builds of their system, which may differ in speed."


class LabDevice(driver.Device):
    """A worker's device. It can say how it would run a model, but must be leased to run one."""

    def __init__(self, info: driver.DeviceInfo, ask: Callable[..., Any]) -> None:
        """`ask` calls a method of the worker's device, and caches the answer."""
        self.info, self._ask = info, ask

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        backend: driver.ResolvedBackend = self._ask("place", runtime, requested)
        _, at, host = self.info.name.partition("@")
        return replace(backend, part=backend.part and backend.part + at + host)

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return bool(self._ask("runs_sets", backend))

    def takes_turns(self, backend: driver.ResolvedBackend) -> bool:
        return bool(self._ask("takes_turns", backend))

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        version: str | None = self._ask("runtime_version", runtime, backend)
        return version

    def open(self, workload: ModelWithInputs, backend: driver.ResolvedBackend) -> Any:
        raise DeviceError(f"{self.info.name} must be held before anything runs on it.")


class LeasedLabDevice(LabDevice):
    """A worker's device that one job has locked."""

    def __init__(self, info: driver.DeviceInfo, ask: Callable[..., Any], job: LabJob) -> None:
        super().__init__(info, ask)
        self._job = job

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        number, has_conditions = self._job.call("open", self._upload(workload), backend)
        try:
            yield _Session(self._job, number, has_conditions, workload)
        finally:
            with contextlib.suppress(JobLostError, DeviceError):
                self._job.call("close", number)

    def run_in_turns(
        self,
        sessions: Sequence[driver.Session],
        scenarios: Sequence[TurnScenario],
        on_progress: OnReport,
    ) -> list[RunReport]:
        numbers = [session.number for session in cast(Sequence[_Session], sessions)]
        return list(self._job.call("run_in_turns", numbers, scenarios, on_progress=on_progress))

    def free_memory_bytes(self) -> int | None:
        free: int | None = self._job.call("free_memory_bytes")
        return free

    def reconnect(self) -> None:
        self._job.call("reconnect")

    def energy(self, deployment: Deployment, method: Method, threads: int) -> Energy | None:
        """Have the worker run the energy pass."""
        remote = replace(deployment, workload=self._upload(deployment.workload))
        found: Energy | None = self._job.call("energy", remote, method, threads)
        return found

    def _upload(self, workload: ModelWithInputs) -> ModelWithInputs:
        """Send the files that the worker lacks, and return the workload with the worker's paths."""
        job, (moved, bundles) = self._job, packed(workload)
        for key in job.call("missing_bundles", list(bundles)):
            # Two devices of one worker may want the same model at the same moment.
            with job.lab.lock_for((job.unit.worker, key)):
                if job.call("missing_bundles", [key]):
                    _send(job, bundles[key], key)
                    job.call("keep", key)
        return moved


@dataclass
class _Session(driver.Session):
    job: LabJob
    number: int
    has_conditions: bool
    workload: ModelWithInputs

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        job, folder = self.job, scenario.folder
        if folder:
            job.call("clear")
        if isinstance(scenario, DatasetScenario):
            names = (file.path.name for file in self.workload.input_files)
            _send(job, {name: scenario.folder / name for name in names}, EXCHANGE)
        answer = job.call("run", self.number, scenario, on_progress=on_progress)
        report: RunReport = answer[0]
        for name, size in answer[1].items():
            assert folder
            _fetch(job, name, size, folder)
        on_progress(report)
        return report

    def conditions(self) -> Conditions | None:
        return self.job.call("conditions", self.number) if self.has_conditions else None


def _send(job: LabJob, files: Bundle, folder: str) -> None:
    total, sent = sum(path.stat().st_size for path in files.values()), 0
    for name, path in files.items():
        with path.open("rb") as file:
            for _ in range(0, path.stat().st_size or 1, PIECE_BYTES):
                if total > PIECE_BYTES:
                    job.notify(f"Sending files to {job.unit.host}", sent / total)
                job.call("put", f"{folder}/{name}", piece := file.read(PIECE_BYTES))
                sent += len(piece)


def _fetch(job: LabJob, name: str, size: int, folder: Path) -> None:
    with (folder / Path(name).name).open("wb") as file:
        for offset in range(0, size, PIECE_BYTES):
            file.write(job.call("get", f"{EXCHANGE}/{name}", offset))


class LabExecutor(DeviceExecutor):
    """The executor for one device name in a lab."""

    def __init__(self, lab: LabClient, name: str, connection: driver.ConnectionOptions) -> None:
        self.connection, self._lab = connection, lab
        self._pool = DeviceDiscovery(lab, name, connection)
        self._answers: dict[object, object] = {}
        unit, found = self._run_on_unit(lambda job, found: (job.unit, found), False)
        info, builds = self._info(unit, found), {_build(u.info) for u in self._pool.units}
        caveat = info.caveat
        if len(builds) > 1:
            caveat = f"{caveat or ''} {_MIXED_BUILDS}".strip()
        # Keep only what all the units have in common.
        info = replace(info, serial=None, host=None, os=None, os_build=None, caveat=caveat)
        info = replace(info, identity=f"lab/{name_key(info.name)}")
        super().__init__(LabDevice(info, partial(self._ask, None)), connection)

    @property
    def concurrency(self) -> int:
        """The number of units."""
        return len(self._pool.units) or 1

    @property
    def uses_this_cpu(self) -> bool:
        """Whether a worker on this machine offers a unit that is not a standalone device."""
        units = (unit for unit in self._pool.units if unit.inventory.machine == machine_id())
        return not all(unit.info.capabilities.is_standalone for unit in units)

    def has_changed_since(self, target: Target) -> bool:
        """Tell whether the unit that produced a result now runs another build of its system."""
        units = (unit for unit in self._pool.units if _measured_on(target, unit))
        return any(_build(unit.info) != (target.os, target.os_build) for unit in units)

    def hold(self, work: Callable[[DeviceExecutor], _T], like: Target | None = None) -> _T:
        """Do some work on one unit, and all of it again on another if that unit is lost."""

        def on(job: LabJob, found: driver.DeviceInfo) -> _T:
            unit, info = job.unit, self._info(job.unit, found)
            device = LeasedLabDevice(info, partial(self._ask, job), job)
            executor = DeviceExecutor(device, self.connection)
            with yielding(), held_by_proxy(info), contextlib.ExitStack() as stack:
                # A reference model may need the same CPU.
                if unit.inventory.machine == machine_id():
                    stack.enter_context(held_by_proxy(unit.info))
                outcome = work(executor)
            if executor.is_gone and any(u.hardware != unit.hardware for u in self._pool.look()):
                raise JobLostError(f"{unit} was disconnected.")
            return outcome

        return self._run_on_unit(on, True, like)

    def _run_on_unit(
        self,
        work: Callable[[LabJob, driver.DeviceInfo], _T],
        is_exclusive: bool,
        like: Target | None = None,
    ) -> _T:
        losses: list[str] = []
        while len(losses) < _MAX_LOSSES:
            with self._job(is_exclusive, like) as (job, found), contextlib.suppress(YieldError):
                try:
                    outcome = work(job, found)
                except JobLostError as error:
                    losses.append(str(error))
                    self._pool.note_failure(job.unit, error)
                else:
                    self._pool.note_success(job.unit)
                    return outcome
        raise DeviceError(f"It was tried {len(losses)} times. {' '.join(dict.fromkeys(losses))}")

    @contextlib.contextmanager
    def _job(
        self, is_exclusive: bool, like: Target | None
    ) -> Iterator[tuple[LabJob, driver.DeviceInfo]]:
        """Queue at each unit, and withdraw from the others when one is free."""
        queued: dict[Unit, LabJob] = {}
        try:
            job, found = self._first_to_begin(queued, is_exclusive, like)
            held, job.notify = {job.unit} if is_exclusive else set(), self.connection.notify
            self._lab.held |= held
            for unit in queued.keys() - {job.unit}:
                queued.pop(unit).end()
            try:
                yield job, found
            finally:
                self._lab.held -= held
        finally:
            for other in queued.values():
                other.end()

    def _first_to_begin(
        self, queued: dict[Unit, LabJob], is_exclusive: bool, like: Target | None
    ) -> tuple[LabJob, driver.DeviceInfo]:
        connection, started_s, checked_s = self.connection, time.monotonic(), 0.0
        terms = is_exclusive, connection.trust, connection.wait_s, connection.may_flash
        notices, waiting_since_s = dict[Unit, str](), started_s

        def note(unit: Unit, label: str, fraction: float | None) -> None:
            notices[unit] = label

        while True:
            if not queued or time.monotonic() > checked_s + SLICE_S:
                units, checked_s = self._pool.present(), time.monotonic()
                units = [unit for unit in units if like and _measured_on(like, unit)] or units
                units = [unit for unit in units if unit not in self._lab.held] or units
                units = units if is_exclusive else units[:1]
                for unit in queued.keys() - units:
                    queued.pop(unit).end()
                for unit in (unit for unit in units if unit not in queued):
                    request = DeviceRequest(self._pool.device, unit.info, *terms)
                    queued[unit] = LabJob(self._lab, unit, request, partial(note, unit))
                waits = [notices.get(unit, "") for unit in queued]
                is_blocked = bool(waits) and all(map(awaited, waits))
                # A command's jobs wait for each other without limit, as on one machine.
                if {u.worker for u in set(self._lab.held)} & {u.worker for u in queued}:
                    is_blocked, waiting_since_s = False, checked_s
                if is_blocked and checked_s > waiting_since_s + connection.wait_timeout_s(math.inf):
                    raise BusyError(waits[0], connection.wait_timeout_s(0))
                if checked_s > started_s + 4 * SLICE_S:
                    cause = f": {awaited(waits[0])}" if is_blocked else ""
                    connection.notify(waiting_for(f"{self._pool.name} to be free{cause}"), None)
            wait([job.answer for job in queued.values()], SLICE_S, FIRST_COMPLETED)
            for unit, job in list(queued.items()):
                try:
                    if found := job.begun():
                        return job, found
                except (JobLostError, DeviceError) as error:
                    queued.pop(unit).end()
                    self._pool.note_failure(unit, error)

    def _info(self, unit: Unit, found: driver.DeviceInfo) -> driver.DeviceInfo:
        host, identity = unit.host, "/".join(("lab", *unit.hardware))
        name = f"{found.name}@{host}" if self._pool.host else found.name
        return replace(found, name=name, identity=identity, runs_on=None, host=host)

    def _ask(self, job: LabJob | None, method: str, *arguments: object) -> Any:
        """Call a job's unit, or any unit. Answers and rejections are cached for the command."""
        key = job and job.unit, method, encode(arguments)
        if key not in self._answers:
            try:
                self._answers[key] = (
                    job.call(method, *arguments)
                    if job
                    else self._run_on_unit(lambda new, _: new.call(method, *arguments), False)
                )
            except driver.UnsupportedOptionError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], Exception):
            raise answer
        return answer


def _build(info: driver.DeviceInfo) -> tuple[str | None, str | None]:
    return info.os, info.os_build


def _measured_on(target: Target, unit: Unit) -> bool:
    return unit.info.serial == target.serial if target.serial else unit.host == target.host
