"""A Linux machine's governor, temperature, clocks and throttling."""

import re
from collections.abc import Sequence

from profiler_cli.core.record import UNDER_VOLTAGE, Conditions
from profiler_cli.devices.clusters import CLOCKS_SCRIPT, read_clocks
from profiler_cli.devices.driver import Cluster
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import Transport

# A Raspberry Pi's firmware lowers the clock behind the kernel's back, so only it can say so.
SCRIPT = f"""vcgencmd get_throttled 2>/dev/null ||
echo "throttled=0x$(cat /sys/devices/platform/soc*/soc*:firmware/get_throttled 2>/dev/null)"
{CLOCKS_SCRIPT} cpu[0-9]*/cpufreq/scaling_governor cpu[0-9]*/thermal_throttle/*_throttle_count
cd /sys/class && grep -sH . thermal/thermal_zone*/type hwmon/hwmon*/name |
while IFS=: read -r file name; do sensor=${{file%/*}}
case $name in *[Cc][Pp][Uu]* | *[Ss][Oo][Cc]* | *core* | x86_pkg_temp | k10temp)
echo "millidegrees=$(cat $sensor/temp 2>/dev/null || cat $sensor/temp1_input)";; esac; done"""
#: The low bits of `get_throttled`, which are set now. Those from 16 on have been set since boot.
_PI_CAUSES = (UNDER_VOLTAGE, "capped clock", "throttled", "soft temperature limit")
_PI_SINCE_BOOT = 16


def read_conditions(transport: Transport, clusters: Sequence[Cluster]) -> Conditions:
    """Read a machine's state."""
    return parse_conditions(shell.run(transport, SCRIPT).text, clusters)


def parse_conditions(text: str, clusters: Sequence[Cluster]) -> Conditions:
    """Parse the script's output."""
    governors = re.findall(r"(?m)/scaling_governor:(\S+)$", text)
    millidegrees = re.findall(r"(?m)^millidegrees=(-?\d{1,9})$", text)
    causes, counts = None, {}
    if pi := re.search(r"(?m)^throttled=0x([\da-f]+)$", text):
        bits = int(pi[1], 16)
        causes = tuple(cause for n, cause in enumerate(_PI_CAUSES) if bits >> n & 1)
        counts = {cause: bits >> n & 1 for n, cause in enumerate(_PI_CAUSES, _PI_SINCE_BOOT)}
    if intel := re.findall(r"(?m)_throttle_count:(\d{1,20})$", text):
        counts = {"heat": sum(map(int, intel))}
    return Conditions(
        clock_hz=read_clocks(text, clusters, "scaling_cur_freq"),
        clock_limit_hz=read_clocks(text, clusters, "scaling_max_freq"),
        cpu_celsius=round(max(map(int, millidegrees)) / 1000, 1) if millidegrees else None,
        governor="+".join(sorted(set(governors))) or None,
        throttle_causes=causes,
        throttle_counts=counts,
    )
