"""A phone's fuel gauge, as a meter of energy."""

import contextlib
import re
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from profiler_cli.core.errors import DeviceError
from profiler_cli.devices import driver
from profiler_cli.devices.android.conditions import read_conditions
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import ADB_FOLDER, Transport

_LOG = f"{ADB_FOLDER}/gauge.log"
_BATTERY = "/sys/class/power_supply/battery"
# Each command prints microamperes and microvolts. SELinux blocks the files on many phones, and the
# battery service reports the current only since Android 15.
_READ_COMMANDS = (
    f"cat {_BATTERY}/current_now {_BATTERY}/voltage_now",
    "cmd battery get -f current_now; echo $(dumpsys battery | sed -n 's/^ *voltage: *//p')000",
)
# The logger ends when its log is removed, or after 10 minutes if the host has gone.
_LOGGER_SCRIPT = """n=0; while [ -e {log} ] && [ $((n += 1)) -le 1200 ]; do
read -r up rest </proc/uptime; echo "$up" $({read}); sleep 0.5; done"""
#: Some vendors report milliamperes, which gives a power outside this range.
_PLAUSIBLE_W = 0.05, 40.0


@dataclass
class _FuelGauge(driver.Meter):
    """A phone's fuel gauge, which shows the phone's power only while nothing charges it."""

    transport: Transport
    read: str
    source = "the battery's fuel gauge, the whole phone"
    window_s = 8.0  # a gauge averages over a second or more

    @contextlib.contextmanager
    def record(self) -> Iterator[list[driver.MeterReading]]:
        """Log on the phone itself, since the transport is busy with the runner meanwhile."""
        logger = shlex.quote(_LOGGER_SCRIPT.format(log=_LOG, read=self.read))
        readings: list[driver.MeterReading] = []
        try:
            # adbd's shell has a terminal, which sends SIGHUP to a child that has not yet detached.
            start = f"trap '' HUP; setsid sh -c {logger} >>{_LOG} 2>/dev/null &"
            start = f": >{_LOG}; {start} cat /proc/uptime"
            uptime = re.match(r"\d+\.\d+", shell.run(self.transport, start).text)
            if uptime is None:
                raise DeviceError("The phone does not report its uptime.")
            offset_s = time.monotonic() - float(uptime[0])
            yield readings
            readings += integrate_power(shell.run(self.transport, f"cat {_LOG}").text, offset_s)
            if read_conditions(self.transport, ()).charging is not False:
                raise DeviceError("The phone was plugged in during the measurement.")
        finally:
            with contextlib.suppress(DeviceError):
                shell.run(self.transport, f"rm -f {_LOG}")
            self.transport.release()


def find_gauge(transport: Transport) -> driver.Meter | None:
    """Return the fuel gauge, if it can be read and the phone is running on its battery."""
    if read_conditions(transport, ()).charging is not False:
        return None
    for command in _READ_COMMANDS:
        if re.fullmatch(r"-?\d+\n\d+", shell.run(transport, command).text):
            return _FuelGauge(transport, command)
    return None


def integrate_power(log: str, offset_s: float) -> list[driver.MeterReading]:
    """Integrate lines of uptime, current and voltage into energy. The current has either sign."""
    found = re.findall(r"(?m)^(\d+\.\d+) -?(\d+) (\d+)$", log)
    powers = [(float(up) + offset_s, int(ua) * int(uv) / 1e12) for up, ua, uv in found]
    peak_w = max((watts for _, watts in powers), default=0)
    if not _PLAUSIBLE_W[0] <= peak_w <= _PLAUSIBLE_W[1]:
        raise DeviceError(f"The fuel gauge reports an implausible peak of {peak_w:.2g} W.")
    readings = [driver.MeterReading(powers[0][0], 0.0)]
    for (start_s, start_w), (end_s, end_w) in pairwise(powers):
        joules = (end_s - start_s) * (start_w + end_w) / 2
        readings.append(driver.MeterReading(end_s, readings[-1].joules + joules))
    return readings
