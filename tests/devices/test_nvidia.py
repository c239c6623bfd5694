"""CUDA's driver and NVML, through stand-ins for their libraries."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from profiler_cli.devices.driver import Adapter, MissingBackendError
from profiler_cli.devices.local.accelerators import choose_accelerator, probe
from profiler_cli.devices.local.driver import LocalDriver
from runners.host import tensorrt_libraries
from runners.host.runtime import classify, describe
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
        Adapter(
            "Turing card", "NVIDIA 580.65", index=0, nvidia_uuid=TURING, compute_capability=(7, 5)
        ),
        Adapter(
            "Hopper card", "NVIDIA 580.65", index=1, nvidia_uuid=HOPPER, compute_capability=(9, 0)
        ),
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
__version__, cuda_version = "1.32.0", "{cuda}"
get_ep_devices = list
register_execution_provider_library = slice
def preload_dlls(): print({printed!r})
def get_available_providers(): return ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
class InferenceSession:
    def __init__(self, model, providers, enable_fallback): pass
    def get_providers(self): return ["{provider}ExecutionProvider"]
    def run(self, names, inputs): {run}
"""


def install_gpu_build(monkeypatch, printed="", provider="CUDA", run="pass", cuda="13.0"):
    Path("onnxruntime/capi").mkdir(parents=True)
    code = GPU_BUILD.format(printed=printed, provider=provider, run=run, cuda=cuda)
    Path("onnxruntime/__init__.py").write_text(code)
    linked = b"\0libcublas.so.13\0libnvinfer.so.10\0libnvonnxparser.so.10\0"
    Path("onnxruntime/capi/libonnxruntime_providers_tensorrt.so").write_bytes(linked)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))


def install_tensorrt(folder, major, libraries=("nvinfer", "nvonnxparser")):
    stand_in = Path(os.environ["LD_LIBRARY_PATH"], "libcuda.so.1")
    Path(folder).mkdir()
    Path(folder, "__init__.py").write_text("import os; os.environ['IMPORTED'] = 'yes'")
    for library in libraries:
        shutil.copy(stand_in, f"{folder}/lib{library}.so.{major}")


def chosen(accelerator):
    return choose_accelerator("onnxruntime", accelerator, None, allow_software=False)[1]


def doctors_check(monkeypatch, **build):
    install_gpu_build(monkeypatch, **build)
    (check,) = (c for c in LocalDriver().diagnose() if c.name == "GPU for onnxruntime")
    return check


def test_doctor_passes_cuda_if_an_inference_runs(nvidia, monkeypatch):
    check = doctors_check(monkeypatch, printed="Failed to load libcufft.so.12")
    assert (check.ok, check.detail) == (True, "cuda, Turing card, NVIDIA 580.65")


def test_doctor_names_the_library_that_keeps_cuda_from_starting(nvidia, monkeypatch):
    check = doctors_check(monkeypatch, printed=f"{NO_CUBLAS}\nPlease follow", provider="CPU")
    assert (check.ok, check.detail) == (False, f"cuda, Turing card, NVIDIA 580.65: {NO_CUBLAS}")
    assert "onnxruntime-gpu[cuda,cudnn]" in check.remedy


def test_a_failed_call_to_cuda_is_told_in_one_line():
    assert describe(RuntimeError(OLD_DRIVER_ERROR)) == OLD_DRIVER


def test_a_batch_that_is_too_large_for_cudnn_is_a_limit_and_not_a_failure():
    error = "Name:'/conv1/Conv' Status Message: CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED"
    assert classify(RuntimeError(error)) == "unsupported"


def test_doctor_fails_a_driver_that_is_too_old(nvidia, monkeypatch):
    monkeypatch.setenv("STAND_IN_CUDA", "12040")
    check = doctors_check(monkeypatch)
    assert not check.ok
    assert "supports CUDA 12, and this onnxruntime needs CUDA 13: update" in check.remedy
    assert "580 or later" in check.remedy


@pytest.mark.parametrize(
    ("driver", "capability", "ending"),
    [
        (11080, 75, "needs CUDA 13: update the driver to 580 or later."),
        (12080, 70, "capability 7.0, and CUDA 13 needs 7.5: run pip install"),
        (11040, 37, "capability 3.7, and CUDA 13 needs 7.5: use a newer GPU."),
    ],
)
def test_an_old_driver_or_card_is_named_and_no_other_gpu_api_is_tried(
    nvidia, monkeypatch, driver, capability, ending
):
    monkeypatch.setenv("STAND_IN_CUDA", str(driver))
    monkeypatch.setenv("STAND_IN_CAPABILITY", str(capability))
    install_gpu_build(monkeypatch)
    line = refusal("profile", tiny(), "--device", "gpu", code=3)
    assert (ending in line, "webgpu" in line) == (True, False)


def test_a_volta_suits_cuda_12_but_not_a_recent_tensorrt(nvidia, monkeypatch):
    monkeypatch.setenv("STAND_IN_CUDA", "12000")
    monkeypatch.setenv("STAND_IN_CAPABILITY", "70")
    install_gpu_build(monkeypatch, cuda="12.8")
    install_tensorrt("tensorrt_libs", 10)
    assert chosen("cuda").compute_capability == (7, 0)
    with pytest.raises(MissingBackendError, match=r"TensorRT 10\.16\.1 needs 7\.5: use --acc"):
        chosen("tensorrt")


@pytest.mark.parametrize(
    ("major", "libraries", "words"),
    [
        (10, [], "TensorRT 10 is not installed"),
        (11, ["nvinfer", "nvonnxparser"], "needs TensorRT 10, but 11 is installed"),
        (10, ["nvinfer"], "libnvonnxparser.so.10: cannot open"),
    ],
)
def test_what_is_wrong_with_tensorrt_is_named(nvidia, monkeypatch, major, libraries, words):
    install_gpu_build(monkeypatch)
    install_tensorrt("tensorrt_libs", major, libraries)
    line = refusal("profile", tiny(), "--accelerator", "tensorrt", code=3)
    assert words in line
    assert 'pip install "tensorrt-cu13-libs==10.*"' in line


def test_the_systems_tensorrt_is_used_where_pips_is_another_version(nvidia, monkeypatch):
    install_gpu_build(monkeypatch)
    install_tensorrt("tensorrt_libs", 11)
    install_tensorrt("system", 10)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("system").resolve()), prepend=":")
    assert chosen("tensorrt").driver == "NVIDIA 580.65, TensorRT 10.16.1"


def test_the_runner_loads_pips_tensorrt_before_any_session(nvidia, monkeypatch):
    install_gpu_build(monkeypatch)
    install_tensorrt("tensorrt_libs", 10)
    code = """
import onnxruntime, os, types
from runners.host.providers import prepare
prepare(onnxruntime, types.SimpleNamespace(accelerator="tensorrt"))
mapped = open("/proc/self/maps").read()
print(os.environ["IMPORTED"], "libnvinfer.so.10" in mapped, "libnvonnxparser.so.10" in mapped)
"""
    assert printed(code) == ["yes", "True", "True"]


def test_on_windows_tensorrt_is_found_on_the_path(nvidia, monkeypatch):
    stand_in = Path(os.environ["LD_LIBRARY_PATH"], "libcuda.so.1")
    Path("capi").mkdir()
    Path("capi/onnxruntime_providers_tensorrt.dll").write_bytes(b"\0nvinfer_10.dll\0")
    for name in ("nvinfer_10.dll", "nvonnxparser_10.dll"):
        shutil.copy(stand_in, name)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr(tensorrt_libraries, "sys", SimpleNamespace(platform="win32"))
    ort = SimpleNamespace(__file__="__init__.py", cuda_version="13.0")
    assert tensorrt_libraries.load_tensorrt(ort) == (10, 16, 1)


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
