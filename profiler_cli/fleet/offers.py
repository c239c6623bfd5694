"""Which devices a worker offers, as they come and go."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from profiler_cli.devices.driver import Access, DeviceInfo
from profiler_cli.devices.files import is_file_name, name_key, user_files
from profiler_cli.devices.local.driver import is_part
from profiler_cli.devices.registry import discover_devices, find_devices
from profiler_cli.errors import DeviceError, InputError
from profiler_cli.measure.lock import is_locked


def answers_to(info: DeviceInfo, name: str) -> bool:
    """Tell whether `--device` may call a device so."""
    return name_key(name) in map(name_key, (info.name, *info.aliases))


def survey(wanted: Sequence[str], known: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """List the devices, and any of some names. One that is being timed is not spoken to."""
    busy = [info for info in known if is_locked(info)]
    found = {info.identity: info for info in (*discover_devices(busy), *busy)}
    # Nothing tells whether a board is attached, so a device file of one's own must.
    boards = (entry.name for entry in user_files() if entry.kind == "mcu")
    for name in wanted or boards:
        if is_file_name(name):
            raise InputError(f"--device {name} is a file. Put it among the device files instead.")
        if not is_part(name) and not any(answers_to(info, name) for info in found.values()):
            found |= {info.identity: info for info in _find(name)}
    return tuple(sorted(found.values(), key=lambda i: (i.kind != "local", i.kind, i.name)))


def offered(wanted: Sequence[str], found: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """Keep those of some names, or with no names all."""
    return tuple(i for i in found if not wanted or any(answers_to(i, name) for name in wanted))


def _find(name: str) -> list[DeviceInfo]:
    """Finding a device runs none of its programs, so it needs no trust."""
    try:
        (device,) = find_devices([name], Access(trust=True, wait_s=0))
    except DeviceError:
        return []
    with contextlib.closing(device):
        return [replace(device.info, name=name)]
