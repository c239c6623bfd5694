"""The units that a device's name stands for in a lab, and getting a job onto one of them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from profiler_cli.devices.driver import Access, DeviceInfo, UnsuitedError
from profiler_cli.devices.files import is_file_name, name_key
from profiler_cli.errors import DeviceError, InputError, listing, nearest
from profiler_cli.fleet.client import Fleet, Job, LostError, Unit
from profiler_cli.fleet.messages import SLICE_S, Request, Traits, encode, machine_id
from profiler_cli.fleet.offers import answers_to
from profiler_cli.fleet.remote import DistantDevice, HeldDevice
from profiler_cli.measure.lock import held_by_proxy
from profiler_cli.measure.processes import Operator

_Outcome = TypeVar("_Outcome")
#: How long to wait for a worker at the start, and for one to come back.
_ARRIVAL_S, _RETURN_S = 10.0, 60.0
#: A job that takes its worker down must not take them all.
_MOST_LOSSES = 3
#: A worker that has hung stays on the scheduler's list for a while.
_SHUNNED_S = 60.0


class Pool(Operator):
    """Only units of one model share a name's jobs. Dask gives each job the first that is free."""

    def __init__(self, fleet: Fleet, name: str, access: Access) -> None:
        if is_file_name(name):
            raise InputError(
                f"--device {name} is a file, and a worker reads only its own. Put it among that "
                "worker's device files, and give its name."
            )
        self.access, self._fleet, self._name = access, fleet, name.strip()
        self._wanted, _, self._host = self._name.partition("@")
        self._likeness: object = None
        self._shunned: dict[Unit, float] = {}
        self._held: set[Unit] = set()
        self._answers: dict[object, object] = {}
        self._absence: DeviceError | None = None
        self._trouble = ""
        unit, traits = self._on_a_unit(lambda job, traits: (job.unit, traits), False)
        info = replace(self._info(unit, traits), serial=None, host=None, runs_on=None)
        info = replace(info, identity=f"lab/{name_key(info.name)}")
        super().__init__(DistantDevice(traits, info, partial(self._ask, None)), access)

    def hold(self, work: Callable[[Operator], _Outcome], serial: str | None = None) -> _Outcome:
        """Do some work on one unit, and all of it again on another if that one is lost."""

        def on(job: Job, traits: Traits) -> _Outcome:
            unit, info = job.unit, self._info(job.unit, traits)
            operator = Operator(HeldDevice(traits, info, partial(self._ask, job), job), self.access)
            with contextlib.ExitStack() as stack:
                stack.enter_context(held_by_proxy(info))
                if unit.offer.machine == machine_id():  # a reference model may need the same CPU
                    stack.enter_context(held_by_proxy(unit.info))
                outcome = work(operator)
            if operator.is_gone and len(self._units()) > 1:
                raise LostError(f"{unit} was disconnected.")
            return outcome

        return self._on_a_unit(on, True, serial)

    def _on_a_unit(
        self, work: Callable[[Job, Traits], _Outcome], is_exclusive: bool, serial: str | None = None
    ) -> _Outcome:
        losses: list[str] = []
        while len(losses) < _MOST_LOSSES:
            with self._job(is_exclusive, serial) as (job, traits):
                try:
                    return work(job, traits)
                except LostError as error:
                    losses.append(str(error))
                    self._shun(job.unit, error)
        raise DeviceError(f"It was tried {len(losses)} times. {' '.join(dict.fromkeys(losses))}")

    @contextlib.contextmanager
    def _job(self, is_exclusive: bool, serial: str | None) -> Iterator[tuple[Job, Traits]]:
        """Queue at each unit, and withdraw from the others when one is free."""
        queued: dict[Unit, Job] = {}
        try:
            job, traits = self._first_to_begin(queued, is_exclusive, serial)
            self._held |= {job.unit} if is_exclusive else set()
            for unit in queued.keys() - {job.unit}:
                queued.pop(unit).end()
            try:
                yield job, traits
            finally:
                self._held -= {job.unit} if is_exclusive else set()
        finally:
            for each in queued.values():
                each.end()

    def _first_to_begin(
        self, queued: dict[Unit, Job], is_exclusive: bool, serial: str | None
    ) -> tuple[Job, Traits]:
        access, started_s, checked_s = self.access, time.monotonic(), 0.0
        while True:
            if not queued or time.monotonic() > checked_s + SLICE_S:
                units, checked_s = self._present(), time.monotonic()
                units = [unit for unit in units if serial and unit.info.serial == serial] or units
                units = [unit for unit in units if unit not in self._held] or units
                units = units if is_exclusive else units[:1]
                for unit in queued.keys() - units:
                    queued.pop(unit).end()
                for unit in (unit for unit in units if unit not in queued):
                    how = is_exclusive, access.trust, access.wait_s, access.may_flash
                    request = Request(self._wanted, unit.info, *how)
                    queued[unit] = Job(self._fleet, unit, request, access.notify)
                if checked_s > started_s + 4 * SLICE_S:
                    access.notify(f"Waiting for {self._name}, which another job is using", None)
            wait([job.answer for job in queued.values()], SLICE_S, FIRST_COMPLETED)
            for unit, job in list(queued.items()):
                try:
                    if traits := job.begun():
                        return job, traits
                except (LostError, DeviceError) as error:
                    queued.pop(unit).end()
                    self._shun(unit, error)

    def _present(self) -> list[Unit]:
        """Return the units, once there are any. One wait is enough: later jobs fail at once."""
        patience_s = self.access.patience_s(_RETURN_S if self._likeness else _ARRIVAL_S)
        deadline = time.monotonic() + (0 if self._absence else patience_s)
        while not (units := self._units()):
            if time.monotonic() >= deadline:
                self._absence = self._absence or self._why_absent(patience_s)
                raise DeviceError(str(self._absence))
            self.access.notify(f"Waiting for a worker that has {self._name}", None)
            time.sleep(SLICE_S / 2)
        self._absence = None
        return units

    def _units(self) -> list[Unit]:
        now_s, distinct = time.monotonic(), dict[object, Unit]()
        for unit in filter(self._is_named, self._fleet.units()):
            if unit.info.state == "ready" and self._shunned.get(unit, now_s) <= now_s:
                distinct.setdefault(unit.hardware, unit)
        units = list(distinct.values())
        if self._likeness is None and units:
            self._likeness = _one_likeness(self._name, units)
        units = [unit for unit in units if _likeness(unit.info) == self._likeness]
        self.width = len(units) or 1
        is_here = (u.offer.machine == machine_id() and u.info.kind != "android" for u in units)
        self.uses_this_cpu = any(is_here)
        return units

    def _is_named(self, unit: Unit) -> bool:
        is_there = not self._host or self._host.casefold() == unit.offer.host.casefold()
        return is_there and answers_to(unit.info, self._wanted)

    def _shun(self, unit: Unit, error: Exception) -> None:
        self._shunned[unit], self._trouble = time.monotonic() + _SHUNNED_S, str(error)
        self.access.notify(self._trouble, None)

    def _why_absent(self, waited_s: float) -> DeviceError:
        units = self._fleet.units()
        if self._likeness:
            lack = f'No other worker offered "{self._name}" within {waited_s:g} s.'
            return DeviceError(f"{self._trouble} {lack}".strip())
        there = listing((f"{unit.info.name}@{unit.offer.host}" for unit in units), 12)
        names = {name for unit in units for name in (unit.info.name, *unit.info.aliases)}
        meant = nearest(self._wanted, names - {self._wanted})
        advice = [f"{unit} is {unit.info.state}." for unit in units if unit.info.state != "ready"]
        advice += [*self._fleet.strangers, *[f'Did you mean "{meant}"?'] * bool(meant)]
        offered = f"Offered: {there}." if units else 'Start one with "mprof worker".'
        return DeviceError(" ".join([f'No worker offers "{self._name}".', offered, *advice]))

    def _info(self, unit: Unit, traits: Traits) -> DeviceInfo:
        name = traits.info.name + f"@{unit.offer.host}" * bool(self._host)
        own = "/".join(("lab", *unit.hardware))
        return replace(traits.info, name=name, identity=own, runs_on=None, host=unit.offer.host)

    def _ask(self, job: Job | None, method: str, *arguments: object) -> Any:
        """Ask a job's unit, or else any. Neither an answer nor a refusal changes in one command."""
        key = job and job.unit, method, encode(arguments)
        if key not in self._answers:
            try:
                self._answers[key] = (
                    job.call(method, *arguments)
                    if job
                    else self._on_a_unit(lambda own, _: own.call(method, *arguments), False)
                )
            except UnsuitedError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], Exception):
            raise answer
        return answer


def _likeness(info: DeviceInfo) -> object:
    return info.kind, info.model, info.processor, info.cores, info.source


def _one_likeness(name: str, units: Sequence[Unit]) -> object:
    """Times from different hardware must not pass for those of one device."""
    kinds = {_likeness(unit.info): unit for unit in units}
    if len(kinds) > 1:
        found = (
            f"{unit} ({unit.info.model or f'{unit.info.processor}, {unit.info.cores} cores'})"
            for unit in kinds.values()
        )
        raise InputError(f'"{name}" stands for different hardware: {listing(found)}. Name one.')
    return next(iter(kinds))
