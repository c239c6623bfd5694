"""A Linux or Android device's CPU clusters, from the kernel's files about its cores."""

import re
from collections.abc import Collection, Sequence

from profiler_cli.core.units import MAX_DEFAULT_THREADS, format_cores, parse_cores
from profiler_cli.devices.driver import Cluster, UnsupportedOptionError

CPU_FOLDER = "/sys/devices/system/cpu"
_INTEL_EFFICIENCY_CORES = "../../cpu_atom/cpus"
#: The files in that folder that this module's functions take, as text with FILE:CONTENT lines.
CPU_FILES = (
    "present",
    "cpu[0-9]*/cpu_capacity",
    "cpu[0-9]*/cpufreq/related_cpus",
    "cpu[0-9]*/cpufreq/cpuinfo_max_freq",
    "cpu[0-9]*/topology/thread_siblings_list",
    _INTEL_EFFICIENCY_CORES,
)
CLUSTERS_SCRIPT = f"cd {CPU_FOLDER} && grep -sH . {' '.join(CPU_FILES)}"
#: Prints what `read_clocks` needs.
CLOCKS_SCRIPT = (
    f"cd {CPU_FOLDER} && grep -sH . cpu[0-9]*/cpufreq/scaling_cur_freq "
    "cpu[0-9]*/cpufreq/scaling_max_freq"
)
#: The slowest cluster is little if it has less than this fraction of the fastest one's capacity.
_LITTLE_CAPACITY = 2 / 3


def read_clusters(text: str, is_x86: bool = False) -> tuple[Cluster, ...]:
    """Group the cores by their speed, fastest first."""
    files = _files(text)
    # An offline core has no files of its own, but the others of its cluster still list it.
    speeds = dict.fromkeys(parse_cores(files.get("present", "0")), (0, 0))
    for core in list(speeds):
        capacity = _number(files.get(f"cpu{core}/cpu_capacity", ""))
        clock_hz = 1000 * _number(files.get(f"cpu{core}/cpufreq/cpuinfo_max_freq", ""))
        for peer in parse_cores(files.get(f"cpu{core}/cpufreq/related_cpus", str(core))):
            speeds[peer] = max(speeds.get(peer, (0, 0)), (capacity, clock_hz))
    if is_x86:
        return _x86_clusters(speeds, files.get(_INTEL_EFFICIENCY_CORES))
    # A cluster that is entirely offline reports no speed, and nothing can run on it.
    ranks = sorted(set(speeds.values()) - {(0, 0)}, reverse=True) or [(0, 0)]
    highest, lowest = ranks[0][0], ranks[-1][0]
    has_little = not highest or lowest < _LITTLE_CAPACITY * highest
    names = {ranks[-1]: "little" if has_little else "mid"} | {ranks[0]: "big"}
    return tuple(
        Cluster(
            name=names.get(rank, "mid"),
            cores=tuple(sorted(core for core, speed in speeds.items() if speed == rank)),
            clock_hz=rank[1] or None,
        )
        for rank in ranks
    )


def _x86_clusters(speeds: dict[int, tuple[int, int]], efficient: str | None) -> tuple[Cluster, ...]:
    """Go by the cores' design, since x86 cores of one design differ in their highest clocks."""
    little = speeds.keys() & parse_cores(efficient) if efficient else set()
    return tuple(
        Cluster(name, tuple(sorted(cores)), max(speeds[core][1] for core in cores) or None)
        for name, cores in (("big", speeds.keys() - little), ("little", little))
        if cores
    )


def phone_threads(clusters: Sequence[Cluster]) -> int:
    """Count the cores that are not little ones. If all are equal, count at most 4."""
    count = len(_fast_cores(clusters))
    return count if len(clusters) > 1 else min(count, MAX_DEFAULT_THREADS)


def fast_physical_cores(text: str, is_x86: bool, allowed: Collection[int]) -> int:
    """Count the physical cores among `allowed`, without the little ones if there are others."""
    files, cores = _files(text), _fast_cores(read_clusters(text, is_x86)).intersection(allowed)
    siblings = "cpu{}/topology/thread_siblings_list"
    return len({files.get(siblings.format(core), core) for core in cores or allowed})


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


def read_clocks(text: str, clusters: Sequence[Cluster], file: str) -> tuple[int | None, ...]:
    """Return each cluster's lowest value of a cpufreq file, in hertz."""
    files = _files(text)
    texts = ([files.get(f"cpu{core}/cpufreq/{file}", "") for core in c.cores] for c in clusters)
    clocks_hz = ([1000 * _number(text) for text in each] for each in texts)
    return tuple(min(filter(None, each), default=None) for each in clocks_hz)


def _number(text: str) -> int:
    """Return the number in one of the kernel's files, or 0 if it holds none."""
    return int(text) if re.fullmatch(r"\d{1,10} *", text) else 0


def _fast_cores(clusters: Sequence[Cluster]) -> set[int]:
    return {core for cluster in clusters if cluster.name != "little" for core in cluster.cores}


def _files(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(present|cpu\d+/\S+|\.\./\S+):(\d[\d ,-]*)$", text))
