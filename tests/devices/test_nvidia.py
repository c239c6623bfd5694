"""CUDA's driver and NVML, through stand-ins for their libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

from profiler_cli.devices.driver import Adapter
from profiler_cli.devices.local.accelerators import probe
from profiler_cli.devices.local.driver import LocalDriver
from tests.support.command import refusal
from tests.support.onnx_models import tiny
from tests.support.public import ROOT

TURING = "GPU-00000000-0000-0000-0000-000000000000"
HOPPER = "GPU-01010101-0101-0101-0101-010101010101"


def printed(code):
    """The loader reads LD_LIBRARY_PATH only when a process starts."""
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()


def test_cards_are_listed_in_cudas_order_with_the_uuid_that_nvml_knows(nvidia):
    assert probe("cuda").adapters == (
        Adapter("Turing card", "NVIDIA 580.65", index=0, nvidia_uuid=TURING),
        Adapter("Hopper card", "NVIDIA 580.65", index=1, nvidia_uuid=HOPPER),
    )


@pytest.mark.parametrize(
    ("device", "words"),
    [("cuda:1", 'pip install "onnxruntime-gpu'), ("cuda:2", "only 0 (Turing card), 1 (Hopper")],
)
def test_what_keeps_a_card_from_being_used_is_named(nvidia, device, words):
    assert words in refusal("profile", tiny(), "--device", device, code=3)


#: What onnxruntime-gpu 1.30 prints when it is installed without its extras.
NO_CUBLAS = (
    "Failed to load libcublasLt.so.13: libcublasLt.so.13: cannot open shared object file: "
    "No such file or directory"
)
OLD_DRIVER = "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version"
SIGNATURE = (
    "std::conditional_t<THRW, void, onnxruntime::common::Status> onnxruntime::CudaCall(ERRTYPE, "
    "const char*, const char*, SUCCTYPE, const char*, const char*, int) [with ERRTYPE = cudaError; "
    "bool THRW = true; SUCCTYPE = cudaError; std::conditional_t<THRW, void, common::Status> = void]"
)
#: What it raises when the driver is too old for it.
OLD_DRIVER_ERROR = (
    f"/src/cuda_call.cc:154 {SIGNATURE} /src/cuda_call.cc:147 {SIGNATURE} {OLD_DRIVER} ; GPU=-1 ; "
    "hostname=vm ; file=/src/cuda_execution_provider.cc ; line=352 ; "
    "expr=cudaSetDevice(info_.device_id); \n"
)
GPU_BUILD = """
__version__ = "1.30.0"
get_ep_devices = list
register_execution_provider_library = slice
def preload_dlls(): print({printed!r})
def get_available_providers(): return ["CUDAExecutionProvider"]
class InferenceSession:
    def __init__(self, model, providers, enable_fallback): pass
    def get_providers(self): return ["{provider}ExecutionProvider"]
    def run(self, names, inputs): {run}
"""


def doctors_check(monkeypatch, printed="", provider="CUDA", run="pass"):
    Path("onnxruntime.py").write_text(GPU_BUILD.format(printed=printed, provider=provider, run=run))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    (check,) = (c for c in LocalDriver().diagnose() if c.name == "GPU for onnxruntime")
    return check


def test_doctor_passes_cuda_if_an_inference_runs(nvidia, monkeypatch):
    check = doctors_check(monkeypatch, printed="Failed to load libcufft.so.12")
    assert (check.ok, check.detail) == (True, "cuda, Turing card, NVIDIA 580.65")


def test_doctor_names_the_library_that_keeps_cuda_from_starting(nvidia, monkeypatch):
    check = doctors_check(monkeypatch, printed=f"{NO_CUBLAS}\nPlease follow", provider="CPU")
    assert (check.ok, check.detail) == (False, f"cuda, Turing card, NVIDIA 580.65: {NO_CUBLAS}")
    assert "onnxruntime-gpu[cuda,cudnn]" in check.remedy


def test_doctor_says_in_one_line_that_the_driver_is_too_old(nvidia, monkeypatch):
    check = doctors_check(monkeypatch, run=f"raise RuntimeError({OLD_DRIVER_ERROR!r})")
    assert (check.ok, check.detail) == (False, f"cuda, Turing card, NVIDIA 580.65: {OLD_DRIVER}")
    assert check.remedy.startswith("Update NVIDIA's driver")


def test_tf32_came_with_ampere(nvidia):
    assert printed("from runners.host.nvidia import *; print(has_tf32(0), has_tf32(1))") == [
        "False",
        "True",
    ]


@pytest.mark.parametrize(("uuid", "mebibytes"), [(HOPPER, 256), (TURING, 300), ("GPU-x", None)])
def test_device_memory_is_the_processs_own_or_else_the_cards_growth(nvidia, uuid, mebibytes):
    code = f"from runners.host.nvidia import *; m = DeviceMemory('{uuid}'); m.note()"
    assert printed(f"{code}; print(m.peak_bytes)") == [str(mebibytes and mebibytes << 20)]


def test_nvml_counts_millijoules_on_a_card_that_has_the_counter(nvidia):
    code = f"""
import time
from profiler_cli.devices.driver import Adapter, ResolvedBackend
from profiler_cli.devices.local.meters import find_meter
old, new = (
    find_meter(ResolvedBackend(None, "cuda", None, 1, adapter=Adapter(nvidia_uuid=uuid)))
    for uuid in ("{TURING}", "{HOPPER}")
)
with new.record() as readings:
    while len(readings) < 2:
        time.sleep(0.01)
print(old, readings[0].joules, readings[1].joules)
"""
    assert printed(code) == ["None", "7.0", "14.0"]
