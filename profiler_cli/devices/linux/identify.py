"""What a Linux machine says of its hardware and its system."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import LINUX
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.units import MAX_DEFAULT_THREADS, format_cores, parse_cores
from profiler_cli.devices.clusters import (
    CLUSTERS_SCRIPT,
    CPU_FOLDER,
    fast_physical_cores,
    read_clusters,
)
from profiler_cli.devices.driver import Cluster, DeviceInfo
from profiler_cli.devices.remote.agent_build import LIBC_SCRIPT
from profiler_cli.devices.remote.device import CAPABILITIES
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import NotReadyError, Transport

#: A cluster is big from this share of the fastest one's clock.
_BIG_CLOCK = 0.9
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_ALLOWED = "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status"
#: Each fact is what its command prints. A command that the machine lacks prints nothing.
_COMMANDS = {
    "system": "uname -s",
    "kernel": "uname -r",
    "machine": "uname -m",
    "host": "uname -n",
    "bits": "getconf LONG_BIT",
    "libc": LIBC_SCRIPT,
    "glibc": "getconf GNU_LIBC_VERSION",
    "os": '. /etc/os-release && echo "$PRETTY_NAME"',
    "boot": f"cat {_BOOT_ID}",
    "board": "tr -d '\\000' </proc/device-tree/model || cat /sys/class/dmi/id/product_name",
    "serial": "tr -d '\\000' </proc/device-tree/serial-number",
    # An arm64 kernel gives only part numbers, for which lscpu has the names.
    "cpu": "{ lscpu || cat /proc/cpuinfo; } | sed -n 's/^ *[Mm]odel name[[:space:]]*: *//p'",
    # A process starts on the allowed cores. It can be pinned to isolated ones too.
    "allowed": _ALLOWED,
    "pinnable": f'taskset -c "$(cat /sys/devices/system/cpu/online)" {_ALLOWED}',
}
SCRIPT = "".join(
    f"({command}\n) 2>/dev/null | sed 's/^/{fact}=/'; echo\n" for fact, command in _COMMANDS.items()
)


@dataclass(frozen=True, slots=True)
class LinuxHost:
    """A machine that has answered."""

    info: DeviceInfo
    libc: str | None
    #: What stays the same over a reboot, and that a record relies on.
    machine: tuple[str | None, ...]


def identify(transport: Transport) -> LinuxHost:
    """Query a machine, or raise NotReadyError if it does not run Linux."""
    return parse_host(transport.serial, shell.run(transport, SCRIPT + CLUSTERS_SCRIPT).text)


def parse_host(name: str, text: str) -> LinuxHost:
    """Parse the scripts' output."""

    def fact(key: str) -> str | None:
        lines = (line.strip() for line in re.findall(rf"(?m)^{key}=(.*)$", text))
        return " + ".join(dict.fromkeys(line for line in lines if line.strip("-"))) or None

    if fact("system") != "Linux":
        cause, remedy = f"runs {fact('system')}", "mprof reaches only Linux over SSH."
        raise NotReadyError(name, "not Linux", cause, remedy)
    abi = fact("machine")
    if fact("bits") == "32":  # as Raspberry Pi OS does, with a 64-bit kernel
        abi = {"aarch64": "armv8l", "x86_64": "i686"}.get(abi or "", abi)
    usable = fact("pinnable") or fact("allowed")
    try:
        clusters = _usable(read_clusters(text, abi == "x86_64"), usable)
        cores = [core for cluster in clusters for core in cluster.cores]
        allowed = parse_cores(fact("allowed") or format_cores(cores))
    except ValueError as error:
        cause, remedy = "lists its cores in an unknown form", f"Check {CPU_FOLDER} on it."
        raise NotReadyError(name, "unusable", cause, remedy) from error
    info = DeviceInfo(
        name=name,
        kind=LINUX,
        # Boards that were flashed from one image share a host name, and containers a boot id.
        identity=f"linux-{digest([fact('boot') or name, fact('host')])[:12]}",
        runs_on="cpu" if fact("boot") == _own_boot_id() else None,
        processor=fact("cpu"),
        os=fact("os") or "Linux",
        cores=len(allowed),
        default_threads=min(
            fast_physical_cores(text, abi == "x86_64", allowed), MAX_DEFAULT_THREADS
        ),
        runtimes=CAPABILITIES.runtimes,
        capabilities=CAPABILITIES,
        model=fact("board"),
        serial=fact("serial"),
        abi=abi,
        os_build=", ".join(filter(None, (f"Linux {fact('kernel')}", fact("glibc")))),
        clusters=clusters,
    )
    machine = fact("host"), info.serial, info.processor, info.os, info.os_build
    return LinuxHost(info, fact("libc"), machine)


def _usable(clusters: Sequence[Cluster], listed: str | None) -> tuple[Cluster, ...]:
    """Drop the cores that are offline or out of reach, and call each of the fastest ones big.

    An RK3588 has two pairs of Cortex-A76, whose highest clocks differ with the chip.
    """
    if listed:
        usable = set(parse_cores(listed))
        clusters = [replace(c, cores=tuple(sorted(usable & {*c.cores}))) for c in clusters]
    big_hz = _BIG_CLOCK * (clusters[0].clock_hz or math.inf)
    return tuple(
        replace(c, name="big") if c.name == "mid" and (c.clock_hz or 0) >= big_hz else c
        for c in clusters
        if c.cores
    )


def _own_boot_id() -> str:
    path = Path(_BOOT_ID)
    return path.read_text().strip() if path.exists() else ""
