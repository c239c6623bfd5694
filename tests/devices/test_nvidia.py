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


#: What onnxruntime-gpu 1.32 says when it is installed without its extras.
NO_CUBLAS = "libcublasLt.so.13: cannot open shared object file: No such file or directory"
GPU_BUILD = """
__version__ = "1.32.0"
get_ep_devices = preload_dlls = list
register_execution_provider_library = slice
def get_available_providers(): return ["CUDAExecutionProvider"]
class InferenceSession:
    def __init__(self, model, providers, enable_fallback): self.get_providers = providers.copy
    def run(self, names, inputs): {run}
"""


@pytest.mark.parametrize(("run", "ok"), [("pass", True), (f"raise OSError('{NO_CUBLAS}')", False)])
def test_doctor_passes_cuda_only_if_an_inference_runs(nvidia, monkeypatch, run, ok):
    Path("onnxruntime.py").write_text(GPU_BUILD.format(run=run))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    (check,) = (c for c in LocalDriver().diagnose() if c.name == "GPU for onnxruntime")
    assert check.detail.startswith("cuda, Turing card, NVIDIA 580.65")
    assert (check.ok, NO_CUBLAS in check.detail) == (ok, not ok)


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
