"""From a name to the one attached phone that it means."""

import difflib
import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from profiler_cli.analysis.hardware.device_files import (
    DeviceFile,
    device_files,
    name_key,
    user_files,
)
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import waiting_for
from profiler_cli.core.units import parse_address
from profiler_cli.devices.driver import (
    Capabilities,
    ConnectionOptions,
    DeviceInfo,
    DisconnectedError,
)
from profiler_cli.devices.remote import hardware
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

_CAPABILITIES = Capabilities(writes_profiles=True, keeps_files=True, is_standalone=True)
_CAVEAT = (
    "Android schedules a shell process differently from a foreground app, so your app's timings "
    "may differ."
)
_VIRTUAL_HARDWARE = ("goldfish", "ranchu", "cutf_cvm")
# A Linux board has no getprop. What stands in for its properties is printed in the same form.
_SCRIPT = f"""getprop
echo "[machine]: [$(uname -m)]"
echo "[kernel]: [$(uname -sr)]"
echo "[host]: [$(uname -n)]"
echo "[boot]: [$(cat /proc/sys/kernel/random/boot_id)]"
if [ -e /system/bin/linker64 ] || [ -e /system/bin/linker ]; then echo "[libc]: [bionic]"
elif ls /lib*/ld-linux* 2>/dev/null | grep -q .; then echo "[libc]: [glibc]"; fi
{hardware.CLUSTERS_SCRIPT}"""


@dataclass(frozen=True, slots=True)
class PhoneProperties:
    """A phone's description, and what else tells it from others and picks its programs."""

    info: DeviceInfo
    manufacturer: str
    #: `bionic` or `glibc`.
    libc: str | None


def read_properties(transport: Transport) -> PhoneProperties:
    """Ask a phone. Until the user names it, it goes by the serial that ADB lists."""
    text = shell.run(transport, _SCRIPT).text
    found = dict(re.findall(r"(?m)^\[(\S+)\]: \[(.+)\]$", text))
    clusters = hardware.read_clusters(text)
    serial = found.get("ro.serialno")
    release = found.get("ro.build.version.release")
    soc = " ".join(filter(None, map(found.get, ("ro.soc.manufacturer", "ro.soc.model"))))
    virtual = "1" in map(found.get, ("ro.boot.qemu", "ro.kernel.qemu"))
    info = DeviceInfo(
        name=transport.serial,
        kind="android",
        # Emulators and cheap boards share serials, but not the number of their boot.
        identity=f"android-{serial or found.get('host')}-{found.get('boot', transport.serial)[:8]}",
        processor=soc or found.get("ro.board.platform"),
        os=f"Android {release}" if release else found.get("kernel"),
        cores=sum(len(cluster.cores) for cluster in clusters),
        default_threads=hardware.performance_cores(clusters),
        runtimes=_CAPABILITIES.runtimes,
        capabilities=_CAPABILITIES,
        source="emulated"
        if virtual or found.get("ro.hardware") in _VIRTUAL_HARDWARE
        else "measured",
        model=found.get("ro.product.model") or found.get("host"),
        serial=serial or transport.serial,
        abi=found.get("ro.product.cpu.abi") or found.get("machine"),
        os_build=found.get("ro.build.fingerprint"),
        clusters=clusters,
        caveat=_CAVEAT if release else None,
    )
    return PhoneProperties(info, found.get("ro.product.manufacturer", ""), found.get("libc"))


ANY_PHONE = "android"
_AUTHORISE_S = 60.0


@dataclass(frozen=True, slots=True)
class AttachedPhone:
    """A phone that is there, with its facts or the reason why it gives none."""

    transport: Transport
    found: PhoneProperties | NotReadyError

    @property
    def info(self) -> DeviceInfo:
        """Its line in `mprof devices`."""
        if isinstance(self.found, PhoneProperties):
            return self.found.info
        serial, state = self.transport.serial, self.found.state
        return DeviceInfo(
            serial,
            "android",
            serial,
            state=state,
            remedy=self.found.remedy,
            capabilities=_CAPABILITIES,
        )

    def __str__(self) -> str:
        if isinstance(self.found, PhoneProperties):
            return f"{self.found.info.model} ({self.transport.serial})"
        return f"{self.transport.serial} ({self.found.state})"


def attached_phones(adb: AdbBackend, spared: Collection[str] = ()) -> list[AttachedPhone]:
    """List the phones that the bridge sees, and those that answer at a known address."""
    known = [entry.address for entry in user_files()] + [os.environ.get("ANDROID_SERIAL")]
    serials = [*adb.serials(), *(each for each in known if each and is_address(each))]
    phones: dict[str, AttachedPhone] = {}
    # A phone on both USB and Wi-Fi is listed once, by USB.
    for serial in sorted(dict.fromkeys(s for s in serials if s not in spared), key=is_address):
        phone = _visit(adb.transport(serial))
        if phone.info.state != ABSENT:
            phones.setdefault(phone.info.identity, phone)
    return list(phones.values())


def phone_aliases(phone: AttachedPhone) -> tuple[str, ...]:
    """Return each name under which `find_phone` would take a phone."""
    info, files = phone.info, (entry for entry in device_files() if entry.kind == "android")
    vendor = phone.found.manufacturer if isinstance(phone.found, PhoneProperties) else ""
    own = [ANY_PHONE, info.serial, info.model, info.model and f"{vendor} {info.model}"]
    entries = {name: None for name in own if name} | {entry.name: entry for entry in files}
    serial = phone.transport.serial
    names = [
        name
        for name, entry in entries.items()
        if _matches(phone, name, entry) and _address(name, entry) in (None, serial)
    ]
    return (*names, *[f"adb:{serial}"] * is_address(serial))


def find_phone(
    adb: AdbBackend, name: str, entry: DeviceFile | None, connection: ConnectionOptions
) -> tuple[Transport, PhoneProperties] | None:
    """Return the phone, or None when none is attached and the name need not be a phone's."""
    address = connection.only or _address(name, entry)
    phones = [_visit(adb.transport(address))] if address else attached_phones(adb)
    matches = [phone for phone in phones if _matches(phone, name, entry)]
    # A phone that is not ready does not tell its model, so it may be the one.
    any_may_match = not matches and (address or not (entry and entry.serial))
    if any_may_match or (len(matches) == 1 and not isinstance(matches[0].found, PhoneProperties)):
        phones = [_wait_for(p, connection) if p in (matches or phones) else p for p in phones]
        matches = [phone for phone in phones if _matches(phone, name, entry)]
    if matches:
        return _the_only(matches, name)
    if not (advice := _advice(adb, name, entry, phones)) and not phones:
        return None
    there = listing(map(str, attached_phones(adb) if address else phones))
    raise DeviceError(
        " ".join([f'No attached device matches "{name}". Attached: {there}.', *advice])
    )


def _the_only(matches: Sequence[AttachedPhone], name: str) -> tuple[Transport, PhoneProperties]:
    if len(matches) > 1:
        raise DeviceError(
            f'{len(matches)} phones match "{name}": {listing(map(str, matches))}. '
            "Name one by its serial."
        )
    (phone,) = matches
    if isinstance(phone.found, NotReadyError):
        raise phone.found
    return phone.transport, phone.found


def _advice(
    adb: AdbBackend, name: str, entry: DeviceFile | None, phones: Sequence[AttachedPhone]
) -> list[str]:
    """Say what to try when no phone matches. A name that is no phone's may get nothing."""
    remedy, hints = adb.check().remedy, _hints(name, entry)
    advice = [str(phone.found) for phone in phones if isinstance(phone.found, NotReadyError)]
    advice += hints
    if not phones and (entry or remedy or hints or name_key(name) == ANY_PHONE):
        advice.append(remedy or "Plug the phone in, and turn on USB debugging.")
    if entry and entry.sheets:
        advice.append(f"Without the phone, try: {estimate_command(name)}")
    return advice


def _hints(name: str, entry: DeviceFile | None) -> list[str]:
    """Say what a name stood for, or what it may have been meant to be."""
    if entry:
        wanted = {"model": listing(entry.models, 3) if entry.models else None}
        wanted |= {"serial": entry.serial, "address": entry.address}
        terms = " and ".join(f"the {key} {value}" for key, value in wanted.items() if value)
        return [f"Its device file asks for {terms}."] if terms else []
    if name_key(name) == ANY_PHONE and (serial := os.environ.get("ANDROID_SERIAL")):
        return [f"ANDROID_SERIAL asks for {serial}."]
    if "," in name:
        return ["For several devices, repeat --device."]
    names = ["cpu", ANY_PHONE, *(each.name for each in device_files())]
    # A model that has no file, such as "Pixel 5", is no misspelling of one that has.
    others = [each for each in names if _digits(each) == _digits(name) and each != name_key(name)]
    return [
        f'Did you mean "{each}"?' for each in difflib.get_close_matches(name_key(name), others, n=1)
    ]


def _digits(name: str) -> str:
    return "".join(filter(str.isdecimal, name))


def _address(name: str, entry: DeviceFile | None) -> str | None:
    if entry:
        return entry.address
    try:
        return parse_address(name[4:]) if name.lower().startswith("adb:") else None
    except ValueError as error:
        raise InputError(f"--device {name}: {error}") from error


def _visit(transport: Transport, authorise_s: float = 0) -> AttachedPhone:
    try:
        transport.connect(authorise_s)
        return AttachedPhone(transport, read_properties(transport))
    except NotReadyError as error:
        return AttachedPhone(transport, error)
    except DisconnectedError:
        return AttachedPhone(transport, NotReadyError(transport.serial, OFFLINE))
    finally:
        transport.release()


def _wait_for(phone: AttachedPhone, connection: ConnectionOptions) -> AttachedPhone:
    deadline = time.monotonic() + connection.wait_timeout_s(_AUTHORISE_S)
    while phone.info.state in (UNAUTHORISED, BUSY) and time.monotonic() < deadline:
        serial = phone.transport.serial
        if phone.info.state == BUSY:
            connection.notify(waiting_for(f"{serial}, which another program is using"), None)
        else:
            connection.notify(f'Accept "Allow USB debugging?" on {serial}', None)
        time.sleep(0.2)
        phone = _visit(phone.transport, deadline - time.monotonic())
    return phone


def _matches(phone: AttachedPhone, name: str, entry: DeviceFile | None) -> bool:
    serials, models = [phone.transport.serial], []
    if isinstance(phone.found, PhoneProperties):
        info = phone.found.info
        serials.append(info.serial or "")
        models = [info.model or "", f"{phone.found.manufacturer} {info.model}"]
    if entry and entry.address and not models:
        return True
    if entry and (entry.models or entry.serial or entry.address):
        right_serial = entry.serial is None or _among([entry.serial], serials)
        if entry.serial and not models:
            return right_serial
        return right_serial and (not entry.models or _among(entry.models, models))
    name = entry.name if entry else name
    if name_key(name) == ANY_PHONE:
        preferred = os.environ.get("ANDROID_SERIAL")
        return not preferred or _among([preferred], serials)
    return name.lower().startswith("adb:") or _among([name], [*serials, *models])


def _among(wanted: Sequence[str], own: Sequence[str]) -> bool:
    return not set(map(name_key, wanted)).isdisjoint(map(name_key, own))
