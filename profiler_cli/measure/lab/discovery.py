"""Find the devices that a worker offers, and the units that a device's name stands for in a lab."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.analysis.hardware.device_files import is_file_name, name_key, user_files
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import waiting_for
from profiler_cli.core.units import split_lab_name
from profiler_cli.devices.driver import ConnectionOptions, DeviceInfo
from profiler_cli.devices.local.driver import is_local_name
from profiler_cli.devices.registry import discover_devices, find_device
from profiler_cli.measure.lab.client import JobLostError, LabClient, Unit
from profiler_cli.measure.lab.messages import SLICE_S
from profiler_cli.measure.timing.lock import is_locked

#: How long to wait for a worker at the start, and for one to come back.
_ARRIVAL_TIMEOUT_S, _RETURN_TIMEOUT_S = 10.0, 60.0
#: A unit that fails a job gets none for this long. After so many failures in a row, it gets none
#: until its worker offers it again.
_BACKOFF_S, _MAX_FAILURES = 3.0, 5


def answers_to(info: DeviceInfo, name: str) -> bool:
    """Tell whether a `--device` name stands for a device."""
    return name_key(name) in map(name_key, (info.name, *info.aliases))


def scan_devices(wanted: Sequence[str], known: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """List the devices, including any `wanted` ones. Those in a measurement are not contacted."""
    busy = [info for info in known if is_locked(info)]
    found = {info.identity: info for info in (*discover_devices(busy), *busy)}
    # A board cannot be detected, so the user's device files say which ones are attached.
    boards = (entry.name for entry in user_files() if entry.is_board)
    for name in wanted or boards:
        if is_file_name(name):
            raise InputError(f"--device {name} is a file. Put it among the device files instead.")
        if not is_local_name(name) and not any(answers_to(info, name) for info in found.values()):
            found |= {info.identity: info for info in _find(name)}
    return tuple(sorted(found.values(), key=_listing_order))


def _listing_order(info: DeviceInfo) -> tuple[bool, bool, str, str]:
    """Put the worker's own processors first, and the devices that give no times last."""
    return not info.capabilities.is_timed, not info.capabilities.is_host, info.kind, info.name


def offered(wanted: Sequence[str], found: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """Keep the devices that have one of the `wanted` names, or all if there are no names."""
    return tuple(i for i in found if not wanted or any(answers_to(i, name) for name in wanted))


def _find(name: str) -> list[DeviceInfo]:
    """Look up a device by name. That runs none of its programs, so it needs no trust."""
    try:
        device = find_device(name, ConnectionOptions(trust=True, wait_s=0))
    except DeviceError:
        return []
    with contextlib.closing(device):
        return [replace(device.info, name=name)]


class DeviceDiscovery:
    """Tracks the units of one device name. All must be one model, so that their timings compare."""

    def __init__(self, lab: LabClient, name: str, connection: ConnectionOptions) -> None:
        if is_file_name(name):
            raise InputError(
                f"--device {name} is a file, and a worker reads only its own. Put it among that "
                "worker's device files, and give its name."
            )
        self._lab, self._connection, self.name = lab, connection, name.strip()
        self.device, self.host = split_lab_name(self.name)
        #: The units, as they were last seen.
        self.units: list[Unit] = []
        self._model: object = None
        self._backoff_until_s: dict[Unit, float] = {}
        self._failures: Counter[Unit] = Counter()
        self._has_worked, self._last_failure, self._absence_message = False, "", ""

    def present(self) -> list[Unit]:
        """Wait for a unit, and return them all. After one failed wait, later jobs fail at once."""
        default_s = _RETURN_TIMEOUT_S if self._has_worked else _ARRIVAL_TIMEOUT_S
        timeout_s = self._connection.wait_timeout_s(default_s)
        deadline = (time.monotonic() if self._model else self._lab.opened_s) + timeout_s
        while not (units := self.look()):
            if self._absence_message or time.monotonic() >= deadline:
                self._absence_message = self._absence_message or self._why_absent(timeout_s)
                raise DeviceError(self._absence_message)
            self._connection.notify(waiting_for(f"a worker that has {self.name}"), None)
            time.sleep(SLICE_S / 2)
        self._absence_message = ""
        return units

    def look(self) -> list[Unit]:
        """Return the units that can take a job now."""
        now_s, distinct = time.monotonic(), dict[object, Unit]()
        for unit in filter(self._is_named, _through_one_worker(self._lab.units())):
            if unit.info.state == "ready" and self._backoff_until_s.get(unit, now_s) <= now_s:
                distinct.setdefault(unit.hardware, unit)
        if self._model is None and distinct:
            self._model = _only_model(self.name, list(distinct.values()))
        self.units = [u for u in distinct.values() if _model(u.info) == self._model]
        return self.units

    def note_success(self, unit: Unit) -> None:
        """Note that a unit has finished a job."""
        self._has_worked, self._failures[unit] = True, 0

    def note_failure(self, unit: Unit, error: Exception) -> None:
        """Give a unit no jobs for a while. A worker that hangs stays on the scheduler's list."""
        self._failures[unit] += 1
        gives_up = isinstance(error, JobLostError) and error.is_permanent
        gives_up = gives_up or self._failures[unit] >= _MAX_FAILURES
        self._backoff_until_s[unit] = time.monotonic() + (math.inf if gives_up else _BACKOFF_S)
        self._last_failure = str(error) if isinstance(error, JobLostError) else f"{unit}: {error}"
        self._connection.notify(self._last_failure, None)

    def _is_named(self, unit: Unit) -> bool:
        is_on_host = not self.host or self.host.casefold() == unit.host.casefold()
        return is_on_host and answers_to(unit.info, self.device)

    def _why_absent(self, waited_s: float) -> str:
        if self._model:
            problem = f'No other worker offered "{self.name}" within {waited_s:g} s.'
            return f"{self._last_failure} {problem}".strip()
        units = _through_one_worker(self._lab.units())
        names = (f"{u} ({u.info.model})" if u.info.serial else str(u) for u in units)
        offered = f"Offered: {listing(names, 12)}." if units else 'Start one with "mprof worker".'
        unready = (f"{unit} is {unit.info.state}." for unit in units if unit.info.state != "ready")
        problem = f'No worker offers "{self.name}".'
        return " ".join([problem, offered, *unready, *self._lab.version_mismatches])


def _through_one_worker(units: Sequence[Unit]) -> list[Unit]:
    """Keep a phone on Wi-Fi only on the first worker that has it, since workers share no lock."""
    first = {unit.hardware: unit for unit in reversed(units)}
    return [u for u in units if not u.info.capabilities.is_standalone or first[u.hardware] is u]


def _model(info: DeviceInfo) -> object:
    return info.kind, info.model, info.processor, info.cores, info.source


def _only_model(name: str, units: Sequence[Unit]) -> object:
    kinds = {_model(unit.info): unit for unit in units}
    if len(kinds) > 1:
        found = (
            f"{unit} ({unit.info.model or f'{unit.info.processor}, {unit.info.cores} cores'})"
            for unit in kinds.values()
        )
        raise InputError(f'"{name}" stands for different hardware: {listing(found)}. Name one.')
    return next(iter(kinds))
