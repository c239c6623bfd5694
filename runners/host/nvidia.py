"""NVIDIA's GPUs, through the CUDA driver API (cuda.h) and NVML."""

import contextlib
import ctypes
import os
import sys
from uuid import UUID

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_AMPERE = (8, 0)
_NO_DEVICE = 100


def cuda_gpus() -> list[dict[str, object]]:
    """List the GPUs in CUDA's order, which is not NVML's, or raise OSError."""
    cuda, count, gpus = _driver(), ctypes.c_int(), []
    _check(cuda.cuDeviceGetCount(ctypes.byref(count)))
    for index in range(count.value):
        device = _device(cuda, index)
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        _check(cuda.cuDeviceGetName(name, len(name), device))
        # The second version distinguishes a MIG instance from its card, whose counters are shared.
        _check((getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid)(uuid, device))
        gpu: dict[str, object] = {"index": index, "name": name.value.decode(errors="replace")}
        gpu["compute_capability"] = _compute_capability(cuda, index)
        gpus.append(gpu | {"driver": _driver_version(), "nvidia_uuid": nvml_uuid(uuid.raw)})
    return gpus


def driver_cuda_major() -> int:
    """Return the latest major version of CUDA that the driver supports."""
    version = ctypes.c_int()
    _check(_driver().cuDriverGetVersion(ctypes.byref(version)))
    return version.value // 1000


def nvml_uuid(raw: bytes) -> str:
    """Write a card's UUID as NVML does."""
    return f"GPU-{UUID(bytes=raw)}"


def has_tf32(index: int) -> bool:
    """Tell whether a GPU has the tensor cores that round float32 to TF32."""
    return _compute_capability(_driver(), index) >= _AMPERE


class DeviceMemory:
    """The peak GPU memory that this process is seen to hold, if NVML reports it."""

    def __init__(self, uuid: str | None) -> None:
        self.peak_bytes: int | None = None
        self._card = None
        if uuid:
            import pynvml

            self._nvml = pynvml
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
                self._card, self._before = card, pynvml.nvmlDeviceGetMemoryInfo(card).used

    def note(self) -> None:
        """Sample the memory. Runtimes keep what they allocate, so once per phase is enough."""
        if self._card is None:
            return
        nvml, card, users = self._nvml, self._card, []
        for kind in ("Compute", "Graphics"):
            with contextlib.suppress(nvml.NVMLError):
                users += getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses")(card)
        with contextlib.suppress(nvml.NVMLError):
            sizes = [user.usedGpuMemory for user in users if user.pid == os.getpid()]
            # NVML sees a container's processes under other ids, and gets no sizes on Windows.
            held = max(filter(None, sizes), default=None)
            held = held or nvml.nvmlDeviceGetMemoryInfo(card).used - self._before
            if held > (self.peak_bytes or 0):
                self.peak_bytes = held


def _driver() -> ctypes.CDLL:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise OSError("NVIDIA's driver is not installed") from error
    _check(cuda.cuInit(0))
    return cuda


def _device(cuda: ctypes.CDLL, index: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _check(cuda.cuDeviceGet(ctypes.byref(device), index))
    return device


def _compute_capability(cuda: ctypes.CDLL, index: int) -> tuple[int, int]:
    device, major, minor = _device(cuda, index), ctypes.c_int(), ctypes.c_int()
    _check(cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device))
    _check(cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device))
    return major.value, minor.value


def _check(status: int) -> None:
    if status == _NO_DEVICE:
        raise OSError("NVIDIA's driver finds no GPU")
    if status:
        raise OSError(f"NVIDIA's driver answers with CUDA error {status}")


def _driver_version() -> str | None:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}"
    return None
