"""This machine's CPU, memory and environment."""

import functools
import math
import os
import platform
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from profiler_cli.devices.clusters import CPU_FILES, CPU_FOLDER, fast_physical_cores

_CGROUPS, _CPUS = Path("/sys/fs/cgroup"), Path(CPU_FOLDER)
_RELATION_PROCESSOR_CORE = 0


def os_name() -> str:
    """Return the operating system, its release and the architecture."""
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def cpu_model() -> str | None:
    """Return the CPU's marketing name."""
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    fields = {}
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    # Arm kernels name the board or the SoC in place of the CPU.
    names = (fields.get(key) for key in ("model name", "Model", "Hardware"))
    return next(filter(None, names), None) or platform.processor() or None


def usable_cores() -> tuple[int, int]:
    """Count the logical cores, and the fast physical ones, that affinity and a quota allow."""
    import psutil

    process, installed = psutil.Process(), os.cpu_count() or 1
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(installed)
    if sys.platform == "linux":
        paths = (path for pattern in CPU_FILES for path in _CPUS.glob(pattern))
        text = "\n".join(f"{path.relative_to(_CPUS)}:{_read(path)}" for path in paths)
        fast = fast_physical_cores(text, platform.machine() == "x86_64", allowed)
    else:
        physical = psutil.cpu_count(logical=False) or installed
        fast = min(_performance_cores() or physical, math.ceil(len(allowed) * physical / installed))
    quota = max(1, min(_cpu_quotas(), default=len(allowed)))
    return min(len(allowed), quota), min(fast, quota)


def _performance_cores() -> int | None:
    """Count the physical cores of the fastest design, on macOS or Windows."""
    if sys.platform == "darwin":
        return int(_sysctl("hw.perflevel0.physicalcpu") or 0) or None
    if sys.platform == "win32":
        import ctypes

        query, size = ctypes.windll.kernel32.GetLogicalProcessorInformationEx, ctypes.c_ulong()
        query(_RELATION_PROCESSOR_CORE, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        if query(_RELATION_PROCESSOR_CORE, records, ctypes.byref(size)):
            return count_fastest_cores(records.raw)
    return None


def count_fastest_cores(records: bytes) -> int:
    """Count the cores of the highest EfficiencyClass in SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX."""
    classes, start = [], 0
    while start < len(records):
        _relationship, size, _flags, efficiency_class = struct.unpack_from("<IIBB", records, start)
        classes.append(efficiency_class)
        start += size
    return classes.count(max(classes, default=0))


def _sysctl(name: str) -> str | None:
    import subprocess  # only here, since every `inspect` loads this module

    command = ["/usr/sbin/sysctl", "-n", name]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def memory_bytes() -> int:
    """Return the physical memory, or a container's limit if that is lower."""
    import psutil

    limits = [*_cgroup_values("memory.max"), _read(_CGROUPS / "memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(t) for t in limits if t.isdecimal())])


def free_memory_bytes() -> int:
    """Return the memory that can be had without swapping, within a container's limit."""
    import psutil

    cgroup_v1 = [_read(_CGROUPS / f"memory/memory.{name}") for name in ("limit_in_bytes", "stat")]
    cgroups_v2 = zip(_cgroup_values("memory.max"), _cgroup_values("memory.stat"), strict=True)
    free = [psutil.virtual_memory().available]
    for limit, counters in (*cgroups_v2, cgroup_v1):
        # A cgroup's usage also counts cached files, which the kernel frees on demand.
        used = re.findall(r"(?m)^(?:anon|shmem|total_rss|total_shmem) (\d+)$", counters)
        if limit.isdecimal():
            free.append(int(limit) - sum(map(int, used)))
    return max(0, min(free))


def _cpu_quotas() -> Iterator[int]:
    cgroup_v1 = [_read(_CGROUPS / f"cpu/cpu.cfs_{part}_us") for part in ("quota", "period")]
    for words in (*(text.split() for text in _cgroup_values("cpu.max")), cgroup_v1):
        if len(words) == 2 and all(word.isdecimal() for word in words):
            yield int(words[0]) // int(words[1])


def _cgroup_values(name: str) -> list[str]:
    """Read a limit of this process's control group (version 2), and of each one above it."""
    lines = _read(Path("/proc/self/cgroup")).splitlines()
    group = Path(next((line[3:] for line in lines if line.startswith("0::")), "/").lstrip("/"))
    return [_read(_CGROUPS / folder / name) for folder in (group, *group.parents)]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


@functools.cache
def installed_version(module: str) -> str | None:
    """Return the version of each installed package that provides a module."""
    from importlib import metadata  # only here, since every `inspect` loads this module

    packages = metadata.packages_distributions().get(module, ())
    return " ".join(map(metadata.version, packages)) or None


def runner_environment() -> dict[str, str]:
    """Return the environment variables for a program in `runners`."""
    # NumPy's BLAS would start threads that the runner has no use for.
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONSAFEPATH", None)  # it would keep Python from looking in its folder
    return environment
