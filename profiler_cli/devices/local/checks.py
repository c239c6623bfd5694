"""What `mprof doctor` checks on this machine."""

import subprocess
import sys
import tempfile
from pathlib import Path

from profiler_cli.core.runtimes import why_missing
from profiler_cli.devices.driver import HealthCheck
from profiler_cli.devices.local.machine import runner_environment

_BUSY_PERCENT = 20


def check_machine() -> list[HealthCheck]:
    """Check that each runtime imports, and look for what would disturb timings."""
    return [
        _check_import("onnx", "onnx"),
        _check_runtime("onnxruntime", "onnxruntime", "onnxruntime"),
        _check_runtime("litert", "ai-edge-litert", "ai_edge_litert.interpreter"),
        _check_scratch_folder(),
        _check_load(),
        *_check_power(),
    ]


def _check_runtime(name: str, package: str, module: str) -> HealthCheck:
    if reason := why_missing(name):
        return HealthCheck(package, False, "not installed", reason)
    return _check_import(package, module)


def _check_import(package: str, module: str) -> HealthCheck:
    """Import a module in a separate process, where a build for another CPU can crash safely."""
    code = f"import {module}; print({module.partition('.')[0]}.__version__)"
    finished = subprocess.run(
        [sys.executable, "-P", "-c", code],
        env=runner_environment(),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if finished.returncode == 0:
        return HealthCheck(package, True, finished.stdout.strip())
    reason = finished.stderr.strip().rpartition("\n")[2] or "it crashes when imported"
    remedy = f'Run "pip install --force-reinstall {package}".'
    if "GLIBC" in reason:  # LiteRT's wheels need a newer one than their names say
        remedy = (
            "This Linux's C libraries are too old for it. Use Debian 12, Ubuntu 22.04 or later."
        )
    elif "DLL load failed" in reason:
        remedy = "Install the latest Microsoft Visual C++ Redistributable."
    return HealthCheck(package, False, reason, remedy)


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
