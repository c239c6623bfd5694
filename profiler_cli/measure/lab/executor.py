"""Get each job onto the first of a device's units that is free, and onto another if that fails."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from profiler_cli.analysis.hardware.device_files import name_key
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.locks import BusyError
from profiler_cli.core.progress import awaited, waiting_for
from profiler_cli.core.record import Target
from profiler_cli.devices.driver import ConnectionOptions, DeviceInfo, UnsupportedOptionError
from profiler_cli.measure.lab.client import LabClient, LabJob, LostError, Unit
from profiler_cli.measure.lab.device import LabDevice, LeasedLabDevice
from profiler_cli.measure.lab.discovery import DeviceDiscovery
from profiler_cli.measure.lab.messages import SLICE_S, DeviceRequest, encode, machine_id
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.lock import GiveWayError, giving_way, held_by_proxy

_Outcome = TypeVar("_Outcome")
#: A job that takes its worker down must not take them all.
_MOST_LOSSES = 3
_MIXED = "Its units run different builds of their system, which may differ in speed."


class LabExecutor(DeviceExecutor):
    """The operator for one name in a lab."""

    def __init__(self, fleet: LabClient, name: str, access: ConnectionOptions) -> None:
        self.access, self._fleet, self._roster = access, fleet, DeviceDiscovery(fleet, name, access)
        self._answers: dict[object, object] = {}
        unit, found = self._on_a_unit(lambda job, found: (job.unit, found), False)
        info, builds = self._info(unit, found), {_build(u.info) for u in self._roster.units}
        caveat = " ".join(filter(None, (info.caveat, _MIXED * (len(builds) > 1)))) or None
        # It has only what all its units have in common.
        info = replace(info, serial=None, host=None, os=None, os_build=None, caveat=caveat)
        info = replace(info, identity=f"lab/{name_key(info.name)}")
        super().__init__(LabDevice(info, partial(self._ask, None)), access)

    @property
    def width(self) -> int:
        """Its units."""
        return len(self._roster.units) or 1

    @property
    def uses_this_cpu(self) -> bool:
        """Whether a worker on this very machine times more than a phone for it."""
        units = (unit for unit in self._roster.units if unit.offer.machine == machine_id())
        return not all(unit.info.capabilities.is_standalone for unit in units)

    def has_changed_since(self, target: Target) -> bool:
        """Tell whether the unit that a result is from is there, with another system."""
        own = (unit for unit in self._roster.units if _is_unit_of(target, unit))
        return any(_build(unit.info) != (target.os, target.os_build) for unit in own)

    def hold(
        self, work: Callable[[DeviceExecutor], _Outcome], like: Target | None = None
    ) -> _Outcome:
        """Do some work on one unit, and all of it again on another if that one is lost."""

        def on(job: LabJob, found: DeviceInfo) -> _Outcome:
            unit, info = job.unit, self._info(job.unit, found)
            executor = DeviceExecutor(
                LeasedLabDevice(info, partial(self._ask, job), job), self.access
            )
            with giving_way(), held_by_proxy(info), contextlib.ExitStack() as stack:
                if unit.offer.machine == machine_id():  # a reference model may need the same CPU
                    stack.enter_context(held_by_proxy(unit.info))
                outcome = work(executor)
            if executor.is_gone and any(u.hardware != unit.hardware for u in self._roster.look()):
                raise LostError(f"{unit} was disconnected.")
            return outcome

        return self._on_a_unit(on, True, like)

    def _on_a_unit(
        self,
        work: Callable[[LabJob, DeviceInfo], _Outcome],
        is_exclusive: bool,
        like: Target | None = None,
    ) -> _Outcome:
        losses: list[str] = []
        while len(losses) < _MOST_LOSSES:
            with self._job(is_exclusive, like) as (job, found), contextlib.suppress(GiveWayError):
                try:
                    outcome = work(job, found)
                except LostError as error:
                    losses.append(str(error))
                    self._roster.note_failure(job.unit, error)
                else:
                    self._roster.note_success(job.unit)
                    return outcome
        raise DeviceError(f"It was tried {len(losses)} times. {' '.join(dict.fromkeys(losses))}")

    @contextlib.contextmanager
    def _job(self, is_exclusive: bool, like: Target | None) -> Iterator[tuple[LabJob, DeviceInfo]]:
        """Queue at each unit, and withdraw from the others when one is free."""
        queued: dict[Unit, LabJob] = {}
        try:
            job, found = self._first_to_begin(queued, is_exclusive, like)
            held, job.notify = {job.unit} if is_exclusive else set(), self.access.notify
            self._fleet.held |= held
            for unit in queued.keys() - {job.unit}:
                queued.pop(unit).end()
            try:
                yield job, found
            finally:
                self._fleet.held -= held
        finally:
            for each in queued.values():
                each.end()

    def _first_to_begin(
        self, queued: dict[Unit, LabJob], is_exclusive: bool, like: Target | None
    ) -> tuple[LabJob, DeviceInfo]:
        access, started_s, checked_s = self.access, time.monotonic(), 0.0
        how = is_exclusive, access.trust, access.wait_s, access.may_flash
        notices, waiting_since_s = dict[Unit, str](), started_s

        def note(unit: Unit, label: str, share: float | None) -> None:
            notices[unit] = label

        while True:
            if not queued or time.monotonic() > checked_s + SLICE_S:
                units, checked_s = self._roster.present(), time.monotonic()
                units = [unit for unit in units if like and _is_unit_of(like, unit)] or units
                units = [unit for unit in units if unit not in self._fleet.held] or units
                units = units if is_exclusive else units[:1]
                for unit in queued.keys() - units:
                    queued.pop(unit).end()
                for unit in (unit for unit in units if unit not in queued):
                    request = DeviceRequest(self._roster.device, unit.info, *how)
                    queued[unit] = LabJob(self._fleet, unit, request, partial(note, unit))
                waits = [notices.get(unit, "") for unit in queued]
                is_blocked = bool(waits) and all(map(awaited, waits))
                # A command's jobs wait for each other without limit, as on one machine.
                if {u.worker for u in set(self._fleet.held)} & {u.worker for u in queued}:
                    is_blocked, waiting_since_s = False, checked_s
                if is_blocked and checked_s > waiting_since_s + access.wait_timeout_s(math.inf):
                    raise BusyError(waits[0], access.wait_timeout_s(0))
                if checked_s > started_s + 4 * SLICE_S:
                    cause = f": {awaited(waits[0])}" if is_blocked else ""
                    access.notify(waiting_for(f"{self._roster.name} to be free{cause}"), None)
            wait([job.answer for job in queued.values()], SLICE_S, FIRST_COMPLETED)
            for unit, job in list(queued.items()):
                try:
                    if found := job.begun():
                        return job, found
                except (LostError, DeviceError) as error:
                    queued.pop(unit).end()
                    self._roster.note_failure(unit, error)

    def _info(self, unit: Unit, found: DeviceInfo) -> DeviceInfo:
        name = found.name + f"@{unit.offer.host}" * bool(self._roster.host)
        own = "/".join(("lab", *unit.hardware))
        return replace(found, name=name, identity=own, runs_on=None, host=unit.offer.host)

    def _ask(self, job: LabJob | None, method: str, *arguments: object) -> Any:
        """Ask a job's unit, or else any. Neither an answer nor a refusal changes in one command."""
        key = job and job.unit, method, encode(arguments)
        if key not in self._answers:
            try:
                self._answers[key] = (
                    job.call(method, *arguments)
                    if job
                    else self._on_a_unit(lambda own, _: own.call(method, *arguments), False)
                )
            except UnsupportedOptionError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], Exception):
            raise answer
        return answer


def _build(info: DeviceInfo) -> tuple[str | None, str | None]:
    return info.os, info.os_build


def _is_unit_of(target: Target, unit: Unit) -> bool:
    return unit.info.serial == target.serial if target.serial else unit.offer.host == target.host
