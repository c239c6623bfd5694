"""The driver for Android phones, and for Linux boards that speak ADB."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.core.errors import MprofError
from profiler_cli.core.record import Conditions
from profiler_cli.devices import driver
from profiler_cli.devices.android import finding
from profiler_cli.devices.android.conditions import read_conditions
from profiler_cli.devices.android.fuel_gauge import find_gauge
from profiler_cli.devices.remote.device import RemoteDevice
from profiler_cli.devices.remote.programs import AGENT
from profiler_cli.devices.remote.session import PID_FILE
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_adb_backend

# Some builds of LiteRT's GPU accelerator call AHardwareBuffer's functions on Mali without linking
# to them, and crash. Android's linker finds such a function only in a library that was preloaded,
# not in one that dlopen has loaded or that a preloaded one depends on. Both are in Android 8.
_GPU_PRELOADS = "libandroid.so:libnativewindow.so"


class AndroidDriver(driver.Driver):
    """Finds every device that speaks ADB."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Return the phone that a device file, a model, a serial or an address stands for."""
        entry = find_device_file(name)
        if phone := finding.find_phone(choose_adb_backend(), name, entry, connection):
            info = replace(phone.info, name=entry.name if entry else name)
            return _Phone(info, phone.transport, phone.libc, entry, connection)
        return None

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List the attached phones, ready or not."""
        return self.discover_besides(())

    def discover_besides(self, busy: Sequence[driver.DeviceInfo]) -> Sequence[driver.DeviceInfo]:
        """List the attached phones without contacting the busy ones."""
        phones = finding.attached_phones(choose_adb_backend(), [info.name for info in busy])
        return [replace(phone.info, aliases=finding.phone_aliases(phone)) for phone in phones]

    def diagnose(self) -> Sequence[driver.HealthCheck]:
        """Check that ADB works, and the state of each phone."""
        try:
            adb = choose_adb_backend()
            checks, phones = [adb.check()], finding.attached_phones(adb)
        except MprofError as error:
            return [driver.HealthCheck("ADB", False, str(error))]
        return checks + [
            driver.HealthCheck("phone", phone.info.state == "ready", str(phone), phone.info.remedy)
            for phone in phones
        ]


class _Phone(RemoteDevice):
    def conditions(self) -> Conditions:
        return read_conditions(self.transport, self.info.clusters)

    def is_same_device(self) -> bool:
        return finding.read_phone(self.transport).info.serial == self.info.serial

    def logged_errors(self) -> list[str]:
        pid = f"$(cat {self.transport.folder}/{PID_FILE})"
        text = shell.run(self.transport, f"logcat -d -v tag --pid={pid} '*:E'").text
        errors = re.findall(r"(?m)^[EF]/.*?: (.+)$", text)
        # The crash handler's line comes after the reason, and says no more than the exit status.
        return [error for error in errors if not error.startswith("Fatal signal")][-1:]

    def runner_variables(self, backend: driver.ResolvedBackend) -> Mapping[str, str]:
        is_needed = (backend.runner, backend.accelerator, self._libc) == (AGENT, "gpu", "bionic")
        return {"LD_PRELOAD": _GPU_PRELOADS} if is_needed else {}

    def meter(self, backend: driver.ResolvedBackend) -> driver.Meter | None:
        with self.using_transport():
            return find_gauge(self.transport)
