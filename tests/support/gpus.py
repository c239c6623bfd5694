"""Fixtures: a software GPU, no GPU at all, and stand-ins for NVIDIA's driver libraries."""

import shutil
import subprocess
from pathlib import Path

import pytest

from bootstrap import LAVAPIPE

ON_GPU = ("--device", "gpu", "--allow-software-gpu")


def _only_vulkan_driver(monkeypatch, manifest):
    monkeypatch.setenv("VK_DRIVER_FILES", str(manifest))
    monkeypatch.setenv("VK_ICD_FILENAMES", str(manifest))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")


@pytest.fixture
def lavapipe(monkeypatch):
    manifests = list(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json"))
    if not manifests:
        pytest.skip("lavapipe is not installed: scripts/test --all does that, given micromamba")
    _only_vulkan_driver(monkeypatch, manifests[0])


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    _only_vulkan_driver(monkeypatch, tmp_path / "absent.json")


def build_library(source, path):
    """Compile one of the stand-ins that lie beside this file."""
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    flags = ["-shared", "-fPIC", "-std=gnu11", "-Wall", "-Wextra", "-Werror"]
    command = ["cc", *flags, Path(__file__).with_name(source), "-o", path]
    subprocess.run(command, check=True)
    return path


@pytest.fixture(scope="session")
def _nvidia_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvidia")
    (folder / "libnvidia-ml.so.1").symlink_to(build_library("nvidia.c", folder / "libcuda.so.1"))
    return folder


@pytest.fixture
def nvidia(_nvidia_folder, no_gpu, monkeypatch):
    """Two cards that compute nothing, for the processes that a test starts."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(_nvidia_folder))
