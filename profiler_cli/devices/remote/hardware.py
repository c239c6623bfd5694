"""A remote device's CPU clusters, battery, temperature and clocks, as its shell reads them."""

import re
from collections.abc import Sequence

from profiler_cli.core.record import Conditions
from profiler_cli.core.units import MAX_DEFAULT_THREADS, format_cores, parse_cores
from profiler_cli.devices.driver import Cluster, UnsupportedOptionError
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import Transport

CPU_FOLDER = "/sys/devices/system/cpu"
#: Prints what `read_clusters` needs, as FILE:CONTENT lines.
CLUSTERS_SCRIPT = (
    f"cd {CPU_FOLDER} && grep -sH . present cpu[0-9]*/cpu_capacity "
    "cpu[0-9]*/cpufreq/related_cpus cpu[0-9]*/cpufreq/cpuinfo_max_freq"
)
_SKIN_SENSOR = 3
# The clocks come first, since dumpsys raises them. Before Android 14, the first cluster's limit
# cannot be read.
_CONDITIONS_SCRIPT = (
    f"cd {CPU_FOLDER} && grep -sH . cpu[0-9]*/cpufreq/scaling_cur_freq "
    "cpu[0-9]*/cpufreq/scaling_max_freq; dumpsys battery; dumpsys thermalservice"
)


def read_clusters(text: str) -> tuple[Cluster, ...]:
    """Group the cores by their speed, fastest first."""
    files = dict(re.findall(r"(?m)^(present|cpu\d+/\S+):(\d[\d ,-]*)$", text))
    # An offline core has no files of its own, but the others of its cluster still list it.
    speeds = dict.fromkeys(parse_cores(files.get("present", "0")), (0, 0))
    for core in list(speeds):
        capacity = int(files.get(f"cpu{core}/cpu_capacity", 0))
        clock_hz = 1000 * int(files.get(f"cpu{core}/cpufreq/cpuinfo_max_freq", 0))
        for peer in parse_cores(files.get(f"cpu{core}/cpufreq/related_cpus", str(core))):
            speeds[peer] = max(speeds.get(peer, (0, 0)), (capacity, clock_hz))
    # A cluster that is entirely offline reports no speed, and nothing can run on it.
    ranks = sorted(set(speeds.values()) - {(0, 0)}, reverse=True) or [(0, 0)]
    return tuple(
        Cluster(
            name="big" if rank == ranks[0] else "little" if rank == ranks[-1] else "mid",
            cores=tuple(sorted(core for core, speed in speeds.items() if speed == rank)),
            clock_hz=rank[1] or None,
        )
        for rank in ranks
    )


def performance_cores(clusters: Sequence[Cluster]) -> int:
    """Count the cores that are not little ones. If all are equal, count at most 4."""
    count = sum(len(cluster.cores) for cluster in clusters if cluster.name != "little")
    return count if len(clusters) > 1 else min(count, MAX_DEFAULT_THREADS)


def choose_cores(text: str, clusters: Sequence[Cluster], device: str) -> tuple[int, ...]:
    """Parse `--cores`: cluster names and core numbers, separated by commas."""
    available = {core for cluster in clusters for core in cluster.cores}
    chosen: set[int] = set()
    for part in text.lower().strip(", ").split(","):
        cores = [core for c in clusters if c.name == part.strip() for core in c.cores]
        try:
            cores = cores or parse_cores(part)
        except ValueError:
            cores = []
        if not cores or not available.issuperset(cores):
            known = ", ".join(f"{c.name} ({format_cores(c.cores)})" for c in clusters)
            raise UnsupportedOptionError(
                f'--cores {text}: {device} has no "{part.strip()}". It has {known}.',
                option="--cores",
            )
        chosen.update(cores)
    return tuple(sorted(chosen))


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
        clock_hz=tuple(_clock_hz(text, cluster, "scaling_cur_freq") for cluster in clusters),
        clock_limit_hz=tuple(_clock_hz(text, cluster, "scaling_max_freq") for cluster in clusters),
    )


def _number(text: str, key: str) -> int | None:
    match = re.search(rf"(?m)^ *{key}: ?(-?\d+)$", text)
    return int(match[1]) if match else None


def _clock_hz(text: str, cluster: Cluster, file: str) -> int | None:
    values = (_number(text, f"cpu{core}/cpufreq/{file}") for core in cluster.cores)
    return min((1000 * kilohertz for kilohertz in values if kilohertz), default=None)
