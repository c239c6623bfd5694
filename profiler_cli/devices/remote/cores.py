"""A phone's CPU clusters, and the cores that `--cores` means."""

import re
from collections.abc import Sequence

from profiler_cli.core.units import MAX_DEFAULT_THREADS, format_cores, parse_cores
from profiler_cli.devices.driver import Cluster, UnsupportedOptionError

CPU_FOLDER = "/sys/devices/system/cpu"
#: Prints what `read_clusters` needs, as FILE:CONTENT lines.
CLUSTERS_SCRIPT = (
    f"cd {CPU_FOLDER} && grep -sH . present cpu[0-9]*/cpu_capacity "
    "cpu[0-9]*/cpufreq/related_cpus cpu[0-9]*/cpufreq/cpuinfo_max_freq"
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
    # A cluster that is all offline tells nothing, and nothing can run on it.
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
    """Count the cores that are not little ones. Where all are equal, 4 at most count."""
    count = sum(len(cluster.cores) for cluster in clusters if cluster.name != "little")
    return count if len(clusters) > 1 else min(count, MAX_DEFAULT_THREADS)


def choose_cores(text: str, clusters: Sequence[Cluster], device: str) -> tuple[int, ...]:
    """Read cluster names and core numbers, with commas between them."""
    every = {core for cluster in clusters for core in cluster.cores}
    chosen: set[int] = set()
    for part in text.lower().strip(", ").split(","):
        cores = [core for each in clusters if each.name == part.strip() for core in each.cores]
        try:
            cores = cores or parse_cores(part)
        except ValueError:
            cores = []
        if not cores or not every.issuperset(cores):
            known = ", ".join(f"{each.name} ({format_cores(each.cores)})" for each in clusters)
            raise UnsupportedOptionError(
                f'--cores {text}: {device} has no "{part.strip()}". It has {known}.',
                option="--cores",
            )
        chosen.update(cores)
    return tuple(sorted(chosen))
