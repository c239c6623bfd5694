"""The driver for `hexagon-v75` and its kin, which compute what the NPU does but give no times."""

import contextlib
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from profiler_cli.core.errors import InputError, listing
from profiler_cli.devices import driver
from profiler_cli.devices.hexagon.session import CHIPS, OWN_OPTIONS, Chip, HexagonSession
from profiler_cli.devices.local import machine
from profiler_cli.devices.local.accelerators import missing_extra
from profiler_cli.devices.protocol import ModelWithInputs

_ACCELERATOR = "qnn"
_NAMES = re.compile(r"hexagon(-?v?\d+)?")
_BY_NAME = {f"hexagon-v{chip.version}": chip for chip in CHIPS}


class HexagonDriver(driver.Driver):
    """Finds the emulator of each version of the NPU."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Return an emulated NPU. `place` checks that this machine has the emulator."""
        name = name.strip().lower()
        if name in _BY_NAME:
            return _Hexagon(_info(name), _BY_NAME[name])
        if _NAMES.fullmatch(name):
            raise InputError(f"There is no {name}. Name one of {listing(_BY_NAME, len(CHIPS))}.")
        return None

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List every version, if the emulator is installed."""
        return [] if _why_missing() else list(map(_info, _BY_NAME))


@dataclass
class _Hexagon(driver.Device):
    info: driver.DeviceInfo
    chip: Chip

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        name = self.info.name
        if reason := _why_missing():
            raise driver.MissingBackendError(f"{name} cannot be used, because {reason}.")
        if runtime != "onnxruntime":
            raise driver.UnsupportedOptionError(
                f"{name} runs only ONNX models. Add --runtime onnxruntime, which converts others."
            )
        is_named = requested.names_accelerator or requested.accelerator != "cpu"
        if is_named and requested.accelerator != _ACCELERATOR:
            raise driver.UnsupportedOptionError(
                f"--accelerator {requested.accelerator} does not apply to {name}. Leave it out.",
                option="--accelerator",
            )
        key_values = requested.options.key_values
        if own := [key for key, _ in key_values if key in OWN_OPTIONS]:
            raise driver.UnsupportedOptionError(
                f"{name} sets {own[0]} itself. Leave that --provider-option out.",
                option="--provider-option",
            )
        backend = super().place(runtime, replace(requested, accelerator="cpu"))
        return replace(
            backend,
            accelerator=_ACCELERATOR,
            options=driver.AcceleratorOptions(key_values),
            adapter=driver.Adapter(self.info.processor),
        )

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        yield HexagonSession(workload, backend, self.chip)

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        return True

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        versions = map(machine.installed_version, (runtime, "onnxruntime_qnn"))
        return " ".join(filter(None, versions)) or None

    def free_memory_bytes(self) -> int | None:
        return machine.free_memory_bytes()


def _why_missing() -> str | None:
    # Elsewhere the package is either absent, or drives a real NPU of whichever version is there.
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "Qualcomm's emulator needs Linux on x86-64. Run mprof on such a machine"
    if find_spec("onnxruntime_qnn") is None:
        return missing_extra("Qualcomm's emulator", "qnn")
    return None


def _info(name: str) -> driver.DeviceInfo:
    chip = _BY_NAME[name]
    return driver.DeviceInfo(
        name=name,
        kind="hexagon",
        identity=name,
        processor=f"emulated NPU of the {chip.name}",
        default_threads=1,
        runtimes=(f"onnxruntime ({_ACCELERATOR})",),
        source="emulated",
        runs_on="cpu",
        # Every runtime is asked about, so that `place` can say what to do about the others.
        capabilities=driver.Capabilities(
            ("onnxruntime", "litert", "openvino"),
            is_host=True,
            is_timed=False,
            dtypes=("float32", "int8") if chip.has_floats else ("int8",),
        ),
    )
