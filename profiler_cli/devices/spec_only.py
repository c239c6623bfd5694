"""The driver for devices that have only a data sheet. It points the user to `mprof estimate`."""

from collections.abc import Sequence

from profiler_cli.analysis.hardware.device_files import DESCRIBED, find_device_file
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.text import shell_word
from profiler_cli.devices.driver import ConnectionOptions, Device, DeviceInfo, Driver


def estimate_command(device: str) -> str:
    """Return the command that estimates the latency without the device."""
    return f"mprof estimate model.onnx --device {shell_word(device)}"


class SpecOnlyDriver(Driver):
    """Keeps the name of a data sheet from being looked up among the phones."""

    def find(self, name: str, connection: ConnectionOptions) -> Device | None:
        """Raise DeviceError if the name is that of a data sheet."""
        entry = find_device_file(name)
        if entry is None or entry.kind != DESCRIBED:
            return None
        if entry.ethos_u:
            command = f"mprof estimate model.tflite --device {shell_word(name)}"
            raise DeviceError(f"mprof runs no model on an Ethos-U. For an estimate, try: {command}")
        has_gpu = any(sheet.processor == "gpu" for sheet in entry.sheets)
        local = "--device gpu or --device cpu" if has_gpu else "--device cpu"
        raise DeviceError(
            f'"{name}" is only a data sheet, so no model can run on it. If this machine is one, '
            f"use {local}. Otherwise, try: {estimate_command(name)}"
        )

    def discover(self) -> Sequence[DeviceInfo]:
        """List nothing, since a data sheet cannot run a model."""
        return ()
