"""A device's clusters of cores, and a data sheet carried over to other clocks and counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from profiler_cli.devices.figures import Range
from profiler_cli.devices.sheets import Cores, Sheet


@dataclass(frozen=True, slots=True)
class CoreGroup:
    """Cores of one design and clock."""

    core: str
    count: int
    clock_hz: int


def designs_of(groups: Sequence[CoreGroup]) -> list[str]:
    """Return the clusters' cores in one spelling and one order."""
    return sorted(map(_design, groups))


def reclocked(
    sheet: Sheet, old: Sequence[CoreGroup], new: Sequence[CoreGroup], is_mcu: bool
) -> Sheet:
    """Scale a CPU's sheet from its own clusters, the fastest first, to others of those designs.

    Only on a microcontroller does the memory run on the core's clock.
    """
    if sheet.processor != "cpu":
        return sheet
    speeds = [cluster.speed for cluster in sheet.clusters for _ in range(cluster.count)]
    speed_a_hertz, first_core = {}, 0
    for group in old:
        speed_a_hertz[_design(group)] = speeds[first_core] / group.clock_hz
        first_core += group.count
    clusters = [Cores(g.count, speed_a_hertz[_design(g)] * g.clock_hz) for g in new]
    clusters.sort(key=lambda cluster: -cluster.speed)
    gain = sum(cluster.count * cluster.speed for cluster in clusters) / sum(speeds)
    fastest, launch = clusters[0].speed, sheet.launch_s
    return replace(
        sheet,
        peaks={
            dtype: {family: rate * gain for family, rate in rates.items()}
            for dtype, rates in sheet.peaks.items()
        },
        clusters=tuple(Cores(cluster.count, cluster.speed / fastest) for cluster in clusters),
        bandwidth_bytes_per_s=sheet.bandwidth_bytes_per_s * (fastest if is_mcu else 1),
        launch_s=Range(launch.low / fastest, launch.expected / fastest, launch.high / fastest),
    )


def _design(group: CoreGroup) -> str:
    """Make `Cortex-M4`, `Arm Cortex M4` and `cortex-m4f` the same."""
    return re.sub(r"[\s_-]+", "", group.core).casefold().removeprefix("arm").removesuffix("f")
