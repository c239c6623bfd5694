"""Which devices a worker offers, and which units a device's name stands for in a lab."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.analysis.hardware.device_files import is_file_name, name_key, user_files
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import waiting_for
from profiler_cli.devices.driver import ConnectionOptions, DeviceInfo
from profiler_cli.devices.local.driver import is_local_name
from profiler_cli.devices.registry import discover_devices, find_devices
from profiler_cli.measure.lab.client import JobLostError, LabClient, Unit
from profiler_cli.measure.lab.messages import SLICE_S
from profiler_cli.measure.timing.lock import is_locked


def answers_to(info: DeviceInfo, name: str) -> bool:
    """Tell whether `--device` may call a device so."""
    return name_key(name) in map(name_key, (info.name, *info.aliases))


def scan_devices(wanted: Sequence[str], known: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """List the devices, and any of some names. One that is being timed is not spoken to."""
    busy = [info for info in known if is_locked(info)]
    found = {info.identity: info for info in (*discover_devices(busy), *busy)}
    # Nothing tells whether a board is attached, so a device file of one's own must.
    boards = (entry.name for entry in user_files() if entry.is_board)
    for name in wanted or boards:
        if is_file_name(name):
            raise InputError(f"--device {name} is a file. Put it among the device files instead.")
        if not is_local_name(name) and not any(answers_to(info, name) for info in found.values()):
            found |= {info.identity: info for info in _find(name)}
    return tuple(sorted(found.values(), key=lambda i: (not i.capabilities.is_host, i.kind, i.name)))


def offered(wanted: Sequence[str], found: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """Keep those of some names, or with no names all."""
    return tuple(i for i in found if not wanted or any(answers_to(i, name) for name in wanted))


def _find(name: str) -> list[DeviceInfo]:
    """Finding a device runs none of its programs, so it needs no trust."""
    try:
        (device,) = find_devices([name], ConnectionOptions(trust=True, wait_s=0))
    except DeviceError:
        return []
    with contextlib.closing(device):
        return [replace(device.info, name=name)]


#: How long to wait for a worker at the start, and for one to come back.
_ARRIVAL_S, _RETURN_S = 10.0, 60.0
#: A unit that fails a job rests so long. After so many in a row, it rests until it is offered anew.
REST_S, _MOST_FAILURES = 3.0, 5


class DeviceDiscovery:
    """Only units of one model share a name, so that their times are those of one device."""

    def __init__(self, lab: LabClient, name: str, connection: ConnectionOptions) -> None:
        if is_file_name(name):
            raise InputError(
                f"--device {name} is a file, and a worker reads only its own. Put it among that "
                "worker's device files, and give its name."
            )
        self._lab, self._connection, self.name = lab, connection, name.strip()
        self.device, _, self.host = self.name.partition("@")
        #: As they were last seen.
        self.units: list[Unit] = []
        self._likeness: object = None
        self._rests_until_s: dict[Unit, float] = {}
        self._failures: Counter[Unit] = Counter()
        self._has_worked, self._trouble, self._absence = False, "", ""

    def present(self) -> list[Unit]:
        """Return the units, once there are any. One wait is enough: later jobs fail at once."""
        wait_timeout_s = self._connection.wait_timeout_s(
            _RETURN_S if self._has_worked else _ARRIVAL_S
        )
        deadline = (time.monotonic() if self._likeness else self._lab.opened_s) + wait_timeout_s
        while not (units := self.look()):
            if self._absence or time.monotonic() >= deadline:
                self._absence = self._absence or self._why_absent(wait_timeout_s)
                raise DeviceError(self._absence)
            self._connection.notify(waiting_for(f"a worker that has {self.name}"), None)
            time.sleep(SLICE_S / 2)
        self._absence = ""
        return units

    def look(self) -> list[Unit]:
        """Return the units that can take a job now."""
        now_s, distinct = time.monotonic(), dict[object, Unit]()
        for unit in filter(self._is_named, _through_one_worker(self._lab.units())):
            if unit.info.state == "ready" and self._rests_until_s.get(unit, now_s) <= now_s:
                distinct.setdefault(unit.hardware, unit)
        if self._likeness is None and distinct:
            self._likeness = _one_likeness(self.name, list(distinct.values()))
        self.units = [u for u in distinct.values() if _likeness(u.info) == self._likeness]
        return self.units

    def note_success(self, unit: Unit) -> None:
        """Note that a unit has seen a job through."""
        self._has_worked, self._failures[unit] = True, 0

    def note_failure(self, unit: Unit, error: Exception) -> None:
        """Give a unit no jobs for a while. A worker that hangs stays on the scheduler's list."""
        self._failures[unit] += 1
        is_over = isinstance(error, JobLostError) and error.is_lasting
        is_over = is_over or self._failures[unit] >= _MOST_FAILURES
        self._rests_until_s[unit] = time.monotonic() + (math.inf if is_over else REST_S)
        self._trouble = str(error) if isinstance(error, JobLostError) else f"{unit}: {error}"
        self._connection.notify(self._trouble, None)

    def _is_named(self, unit: Unit) -> bool:
        is_there = not self.host or self.host.casefold() == unit.inventory.host.casefold()
        return is_there and answers_to(unit.info, self.device)

    def _why_absent(self, waited_s: float) -> str:
        if self._likeness:
            lack = f'No other worker offered "{self.name}" within {waited_s:g} s.'
            return f"{self._trouble} {lack}".strip()
        units = _through_one_worker(self._lab.units())
        there = (f"{u} ({u.info.model})" if u.info.serial else str(u) for u in units)
        offered = f"Offered: {listing(there, 12)}." if units else 'Start one with "mprof worker".'
        unready = (f"{unit} is {unit.info.state}." for unit in units if unit.info.state != "ready")
        lack = f'No worker offers "{self.name}".'
        return " ".join([lack, offered, *unready, *self._lab.version_mismatches])


def _through_one_worker(units: Sequence[Unit]) -> list[Unit]:
    """Workers share no lock, so every client takes a phone on Wi-Fi from the first that has it."""
    owners: dict[object, Unit] = {}
    return [
        u
        for u in units
        if not u.info.capabilities.is_standalone or owners.setdefault(u.hardware, u) is u
    ]


def _likeness(info: DeviceInfo) -> object:
    return info.kind, info.model, info.processor, info.cores, info.source


def _one_likeness(name: str, units: Sequence[Unit]) -> object:
    kinds = {_likeness(unit.info): unit for unit in units}
    if len(kinds) > 1:
        found = (
            f"{unit} ({unit.info.model or f'{unit.info.processor}, {unit.info.cores} cores'})"
            for unit in kinds.values()
        )
        raise InputError(f'"{name}" stands for different hardware: {listing(found)}. Name one.')
    return next(iter(kinds))
