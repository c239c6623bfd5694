"""This machine's CPU, memory and environment, and what `mprof doctor` checks on it."""

import math
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from profiler_cli.devices.driver import HealthCheck

_BUSY_PERCENT = 20
_CGROUPS = Path("/sys/fs/cgroup")


def check_machine() -> list[HealthCheck]:
    """Check that each runtime imports, and look for what would disturb timings."""
    return [
        _check_import("onnx", "onnx"),
        _check_import("onnxruntime", "onnxruntime"),
        _check_import("ai-edge-litert", "ai_edge_litert.interpreter"),
        _check_scratch_folder(),
        _check_load(),
        *_check_power(),
    ]


def _check_import(package: str, module: str) -> HealthCheck:
    """Import a module in a separate process, where a build for another CPU can crash safely."""
    code = f"import {module}; print({module.partition('.')[0]}.__version__)"
    finished = subprocess.run(
        [sys.executable, "-P", "-c", code],
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if finished.returncode == 0:
        return HealthCheck(package, True, finished.stdout.strip())
    reason = finished.stderr.strip().rpartition("\n")[2] or "it crashes when imported"
    return HealthCheck(package, False, reason, f'Run "pip install --force-reinstall {package}".')


def _check_scratch_folder() -> HealthCheck:
    try:
        with tempfile.TemporaryDirectory(prefix="mprof-") as folder:
            return HealthCheck("scratch folder", True, str(Path(folder).parent))
    except OSError as error:
        return HealthCheck("scratch folder", False, str(error), "Set TMPDIR to a writable folder.")


def _check_load() -> HealthCheck:
    import psutil

    percent = psutil.cpu_percent(interval=0.3)
    remedy = (
        ("Timings will be noisy. Close other programs first.") if percent > _BUSY_PERCENT else None
    )
    return HealthCheck("CPU load", True, f"{percent:.0f}% busy", remedy)


def _check_power() -> list[HealthCheck]:
    import psutil

    battery = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
    if battery is None or battery.power_plugged:
        return []
    remedy = "The CPU may be slowed down. Plug the machine in."
    return [HealthCheck("power", True, "on battery", remedy)]


def os_name() -> str:
    """Return the operating system, its release and the architecture."""
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def cpu_model() -> str | None:
    """Return the CPU's marketing name."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    fields = {}
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    # Arm kernels name the board or the SoC in place of the CPU.
    names = (fields.get(key) for key in ("model name", "Model", "Hardware"))
    return next(filter(None, names), None) or platform.processor() or None


def usable_cores() -> tuple[int, int]:
    """Count the logical and the physical cores that affinity and a container's quota allow."""
    import psutil

    process, installed = psutil.Process(), os.cpu_count() or 1
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(installed)
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    siblings = {_read(Path(topology.format(cpu))) for cpu in allowed}
    physical = len(siblings)
    if "" in siblings:
        installed_physical = psutil.cpu_count(logical=False) or installed
        physical = math.ceil(len(allowed) * installed_physical / installed)
    quota = max(1, min(_cpu_quotas(), default=len(allowed)))
    return min(len(allowed), quota), min(physical, quota)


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


def runner_environment() -> dict[str, str]:
    """Return the environment variables for a program in `runners`."""
    # NumPy's BLAS would start threads that the runner has no use for.
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONSAFEPATH", None)  # it would keep Python from looking in its folder
    return environment
