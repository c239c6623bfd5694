"""A phone's battery, temperature and clocks, as its shell reads them."""

import re
from collections.abc import Sequence

from profiler_cli.core.record import Conditions
from profiler_cli.devices.clusters import CLOCKS_SCRIPT, read_clocks
from profiler_cli.devices.driver import Cluster
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import Transport

_SKIN_SENSOR = 3
# The clocks come first, since dumpsys raises them. Before Android 14, the first cluster's limit
# cannot be read.
_CONDITIONS_SCRIPT = f"{CLOCKS_SCRIPT}; dumpsys battery; dumpsys thermalservice"


def read_conditions(transport: Transport, clusters: Sequence[Cluster]) -> Conditions:
    """Read a device's battery, temperature and clocks."""
    return parse_conditions(shell.run(transport, _CONDITIONS_SCRIPT).text, clusters)


def parse_conditions(text: str, clusters: Sequence[Cluster]) -> Conditions:
    """Parse the script's output. A value that has been frozen or overridden counts as unknown."""
    battery = "" if "UPDATES STOPPED" in text else text
    level, scale, tenths = (_number(battery, key) for key in ("level", "scale", "temperature"))
    supplies = re.findall(r"(?m)^ +\w+ powered: (true|false)", battery)
    # With no thermal HAL the status stays 0, and cached temperatures can be hours old.
    has_status = "HAL Ready: true" in text and "IsStatusOverride: true" not in text
    current = text.partition("Current temperatures from HAL:")[2]
    skins = re.findall(rf"Temperature\{{mValue=(-?\d+\.?\d*), mType={_SKIN_SENSOR},", current)
    return Conditions(
        battery_percent=100 * level / scale if level is not None and scale else None,
        charging="true" in supplies if supplies else None,
        battery_celsius=None if tenths is None else tenths / 10,
        skin_celsius=round(max(map(float, skins)), 1) if skins else None,
        thermal_status=_number(text, "Thermal Status") if has_status else None,
        clock_hz=read_clocks(text, clusters, "scaling_cur_freq"),
        clock_limit_hz=read_clocks(text, clusters, "scaling_max_freq"),
    )


def _number(text: str, key: str) -> int | None:
    match = re.search(rf"(?m)^ *{key}: ?(-?\d+)$", text)
    return int(match[1]) if match else None
