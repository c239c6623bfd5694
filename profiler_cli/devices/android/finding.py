"""List the attached phones, and find the one that a name stands for."""

import difflib
import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.hardware import device_files
from profiler_cli.analysis.hardware.device_files import DeviceFile, name_key
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import waiting_for
from profiler_cli.core.units import parse_address
from profiler_cli.devices.clusters import CLUSTERS_SCRIPT, phone_threads, read_clusters
from profiler_cli.devices.driver import (
    ConnectionOptions,
    DeviceInfo,
    DisconnectedError,
)
from profiler_cli.devices.remote.agent_build import LIBC_SCRIPT
from profiler_cli.devices.remote.device import CAPABILITIES
from profiler_cli.devices.spec_only import estimate_command
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import (
    ABSENT,
    BUSY,
    OFFLINE,
    UNAUTHORISED,
    AdbBackend,
    NotReadyError,
    Transport,
    is_address,
)

_CAVEAT = (
    "Android schedules a shell process differently from a foreground app, so your app's timings "
    "may differ."
)
_VIRTUAL_HARDWARE = ("goldfish", "ranchu", "cutf_cvm")
# A Linux board has no getprop, so the script prints equivalent facts in getprop's format.
_SCRIPT = f"""getprop
echo "[machine]: [$(uname -m)]"
echo "[kernel]: [$(uname -sr)]"
echo "[host]: [$(uname -n)]"
echo "[boot]: [$(cat /proc/sys/kernel/random/boot_id)]"
echo "[libc]: [$({LIBC_SCRIPT})]"
{CLUSTERS_SCRIPT}"""
ANY_PHONE = "android"
_AUTHORISE_TIMEOUT_S = 60.0


@dataclass(frozen=True, slots=True)
class Phone:
    """An attached phone. One that is not ready has an `error`, and only its serial is known."""

    transport: Transport
    info: DeviceInfo
    manufacturer: str = ""
    #: `bionic` or `glibc`.
    libc: str | None = None
    error: NotReadyError | None = None

    def __str__(self) -> str:
        if self.error:
            return f"{self.transport.serial} ({self.error.state})"
        return f"{self.info.model} ({self.transport.serial})"


def read_phone(transport: Transport) -> Phone:
    """Query a phone. Its name is the serial that ADB lists, until the user names it otherwise."""
    text = shell.run(transport, _SCRIPT).text
    properties = dict(re.findall(r"(?m)^\[(\S+)\]: \[(.+)\]$", text))
    clusters = read_clusters(text)
    serial = properties.get("ro.serialno")
    release = properties.get("ro.build.version.release")
    soc = " ".join(filter(None, map(properties.get, ("ro.soc.manufacturer", "ro.soc.model"))))
    is_qemu = "1" in map(properties.get, ("ro.boot.qemu", "ro.kernel.qemu"))
    is_virtual = is_qemu or properties.get("ro.hardware") in _VIRTUAL_HARDWARE
    # Emulators and cheap boards share serials, but not boot ids.
    boot_id = properties.get("boot", transport.serial)[:8]
    info = DeviceInfo(
        name=transport.serial,
        kind="android",
        identity=f"android-{serial or properties.get('host')}-{boot_id}",
        processor=soc or properties.get("ro.board.platform"),
        os=f"Android {release}" if release else properties.get("kernel"),
        cores=sum(len(cluster.cores) for cluster in clusters),
        default_threads=phone_threads(clusters),
        runtimes=CAPABILITIES.runtimes,
        capabilities=CAPABILITIES,
        source="emulated" if is_virtual else "measured",
        model=properties.get("ro.product.model") or properties.get("host"),
        serial=serial or transport.serial,
        abi=properties.get("ro.product.cpu.abi") or properties.get("machine"),
        os_build=properties.get("ro.build.fingerprint"),
        clusters=clusters,
        caveat=_CAVEAT if release else None,
    )
    manufacturer = properties.get("ro.product.manufacturer", "")
    return Phone(transport, info, manufacturer, properties.get("libc"))


def attached_phones(adb: AdbBackend, skipped: Collection[str] = ()) -> list[Phone]:
    """List the phones that ADB sees, and those that answer at a known address."""
    known = [entry.address for entry in device_files.user_files()]
    addresses = filter(is_address, filter(None, (*known, os.environ.get("ANDROID_SERIAL"))))
    serials = [*adb.serials(), *addresses]
    phones: dict[str, Phone] = {}
    # A phone on both USB and Wi-Fi is listed once, by USB.
    for serial in sorted(dict.fromkeys(s for s in serials if s not in skipped), key=is_address):
        phone = _query(adb.transport(serial))
        if phone.info.state != ABSENT:
            phones.setdefault(phone.info.identity, phone)
    return list(phones.values())


def phone_aliases(phone: Phone) -> tuple[str, ...]:
    """Return every name under which `find_phone` would find a phone."""
    info = phone.info
    files = (entry for entry in device_files.device_files() if entry.kind == "android")
    full_model = info.model and f"{phone.manufacturer} {info.model}"
    aliases = [ANY_PHONE, info.serial, info.model, full_model]
    entries = {name: None for name in aliases if name} | {entry.name: entry for entry in files}
    serial = phone.transport.serial
    names = [
        name
        for name, entry in entries.items()
        if _matches(phone, name, entry) and _address(name, entry) in (None, serial)
    ]
    return (*names, f"adb:{serial}") if is_address(serial) else tuple(names)


def find_phone(
    adb: AdbBackend, name: str, entry: DeviceFile | None, connection: ConnectionOptions
) -> Phone | None:
    """Return the phone, or None if no phone is attached and the name may be of another device."""
    address = connection.only or _address(name, entry)
    phones = [_query(adb.transport(address))] if address else attached_phones(adb)
    matches = [phone for phone in phones if _matches(phone, name, entry)]
    # A phone that is not ready does not report its model, so it may still match.
    any_may_match = not matches and (address or not (entry and entry.serial))
    if any_may_match or (len(matches) == 1 and matches[0].error):
        phones = [_wait_for(p, connection) if p in (matches or phones) else p for p in phones]
        matches = [phone for phone in phones if _matches(phone, name, entry)]
    if len(matches) > 1:
        names = listing(map(str, matches))
        raise DeviceError(f'{len(matches)} phones match "{name}": {names}. Name one by its serial.')
    if matches and matches[0].error:
        raise matches[0].error
    if matches:
        return matches[0]
    if not (advice := _advice(adb, name, entry, phones)) and not phones:
        return None
    attached = listing(map(str, attached_phones(adb) if address else phones))
    problem = f'No attached device matches "{name}". Attached: {attached}.'
    raise DeviceError(" ".join([problem, *advice]))


def _advice(
    adb: AdbBackend, name: str, entry: DeviceFile | None, phones: Sequence[Phone]
) -> list[str]:
    """Say what to try when no phone matches. The list is empty if the name suggests no phone."""
    remedy, hints = adb.check().remedy, _hints(name, entry)
    advice = [*(str(phone.error) for phone in phones if phone.error), *hints]
    if not phones and (entry or remedy or hints or name_key(name) == ANY_PHONE):
        advice.append(remedy or "Plug the phone in, and turn on USB debugging.")
    if entry and entry.sheets:
        advice.append(f"Without the phone, try: {estimate_command(name)}")
    return advice


def _hints(name: str, entry: DeviceFile | None) -> list[str]:
    """Say what a name stood for, or suggest a correction of it."""
    if entry:
        wanted = {"model": listing(entry.models, 3) if entry.models else None}
        wanted |= {"serial": entry.serial, "address": entry.address}
        terms = " and ".join(f"the {key} {value}" for key, value in wanted.items() if value)
        return [f"Its device file asks for {terms}."] if terms else []
    if name_key(name) == ANY_PHONE and (serial := os.environ.get("ANDROID_SERIAL")):
        return [f"ANDROID_SERIAL asks for {serial}."]
    if "," in name:
        return ["For several devices, repeat --device."]
    names = ["cpu", ANY_PHONE, *(file.name for file in device_files.device_files())]
    # A model with no device file, such as "Pixel 5", is not a misspelling of "Pixel 6".
    key = name_key(name)
    similar = [other for other in names if _digits(other) == _digits(name) and other != key]
    return [f'Did you mean "{match}"?' for match in difflib.get_close_matches(key, similar, n=1)]


def _digits(name: str) -> str:
    return "".join(filter(str.isdecimal, name))


def _address(name: str, entry: DeviceFile | None) -> str | None:
    if entry:
        return entry.address
    try:
        return parse_address(name[4:]) if name.lower().startswith("adb:") else None
    except ValueError as error:
        raise InputError(f"--device {name}: {error}") from error


def _query(transport: Transport, authorise_s: float = 0) -> Phone:
    try:
        transport.connect(authorise_s)
        return read_phone(transport)
    except DisconnectedError as cause:
        serial = transport.serial
        error = cause if isinstance(cause, NotReadyError) else NotReadyError(serial, OFFLINE)
        info = DeviceInfo(serial, "android", serial, state=error.state, remedy=error.remedy)
        return Phone(transport, replace(info, capabilities=CAPABILITIES), error=error)
    finally:
        transport.release()


def _wait_for(phone: Phone, connection: ConnectionOptions) -> Phone:
    """Wait while a phone is busy or asks its user to allow debugging, and query it again."""
    deadline = time.monotonic() + connection.wait_timeout_s(_AUTHORISE_TIMEOUT_S)
    while phone.info.state in (UNAUTHORISED, BUSY) and time.monotonic() < deadline:
        serial = phone.transport.serial
        if phone.info.state == BUSY:
            connection.notify(waiting_for(f"{serial}, which another program is using"), None)
        else:
            connection.notify(f'Accept "Allow USB debugging?" on {serial}', None)
        time.sleep(0.2)
        phone = _query(phone.transport, deadline - time.monotonic())
    return phone


def _matches(phone: Phone, name: str, entry: DeviceFile | None) -> bool:
    serials, models = [phone.transport.serial], []
    if not phone.error:
        serials.append(phone.info.serial or "")
        models = [phone.info.model or "", f"{phone.manufacturer} {phone.info.model}"]
    if entry and entry.address and not models:
        return True
    if entry and (entry.models or entry.serial or entry.address):
        right_serial = entry.serial is None or _any_equal([entry.serial], serials)
        if entry.serial and not models:
            return right_serial
        return right_serial and (not entry.models or _any_equal(entry.models, models))
    name = entry.name if entry else name
    if name_key(name) == ANY_PHONE:
        preferred = os.environ.get("ANDROID_SERIAL")
        return not preferred or _any_equal([preferred], serials)
    return name.lower().startswith("adb:") or _any_equal([name], [*serials, *models])


def _any_equal(wanted: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether two lists share a name, ignoring case and punctuation."""
    return not set(map(name_key, wanted)).isdisjoint(map(name_key, names))
