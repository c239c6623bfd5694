"""The driver for devices that have only a data sheet, which says where to go instead."""

import shlex
from collections.abc import Sequence

from profiler_cli.analysis.hardware.device_files import DESCRIBED, find_device_file
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.driver import ConnectionOptions, Device, DeviceInfo, Driver


def estimate_command(device: str) -> str:
    """Spell the command that needs no device."""
    return f"mprof estimate model.onnx --device {shlex.quote(device)}"


class SpecOnlyDriver(Driver):
    """Keeps the name of a data sheet from being looked for among the phones."""

    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Refuse a name that stands for figures alone."""
        entry = find_device_file(name)
        if entry is None or entry.kind != DESCRIBED:
            return None
        has_gpu = any(sheet.processor == "gpu" for sheet in entry.sheets)
        own = "--device gpu or --device cpu" if has_gpu else "--device cpu"
        raise DeviceError(
            f'"{name}" only describes a device, and nothing can run on it. On such a machine, '
            f"use {own}. Without it, try: {estimate_command(name)}"
        )

    def discover(self) -> Sequence[DeviceInfo]:
        """List nothing, since none can be used now."""
        return ()
