"""What a Linux machine says of itself and of its state."""

from collections.abc import Iterator
from pathlib import Path

from fuzzing._runs import mutate_text
from profiler_cli.devices.linux.conditions import parse_conditions
from profiler_cli.devices.linux.identify import parse_host

mutate = mutate_text
_COMMON = """system=Linux
kernel=6.1.0
host=pi
glibc=glibc 2.36
allowed=0-2
pinnable=0-3
present:0-3
cpu0/cpufreq/related_cpus:0 1
cpu0/cpufreq/cpuinfo_max_freq:1800000
cpu0/cpufreq/scaling_cur_freq:600000
cpu0/cpufreq/scaling_governor:ondemand
cpu2/cpufreq/related_cpus:2-3
cpu2/cpufreq/cpuinfo_max_freq:2400000
cpu2/cpufreq/scaling_max_freq:2400000
millidegrees=45200
"""
_ARM = (
    "machine=aarch64\nbits=32\ncpu0/cpu_capacity:400\ncpu2/cpu_capacity:1024\nthrottled=0x50005\n"
)
_INTEL = """machine=x86_64
../../cpu_atom/cpus:0-1
cpu2/topology/thread_siblings_list:2,3
cpu2/thermal_throttle/core_throttle_count:4
"""


def seeds() -> Iterator[bytes]:
    """Yield an Arm board and an Intel machine."""
    return (f"{_COMMON}{own}".encode() for own in (_ARM, _INTEL))


def read(data: bytes, folder: Path) -> None:
    """Read it as the answer to both queries."""
    info = parse_host("pi", text := data.decode(errors="replace")).info
    assert info.default_threads
    parse_conditions(text, info.clusters)
