"""A 64-bit Arm Linux under qemu-user, with the processor of a Raspberry Pi 5."""

import shutil

import pytest

from bootstrap import AARCH64_SYSROOT


@pytest.fixture(scope="session")
def aarch64():
    """The words that run an aarch64 program on glibc 2.34, with libstdc++ and an Arm cpuinfo."""
    qemu = shutil.which("qemu-aarch64")
    if qemu is None or not (AARCH64_SYSROOT / "proc/cpuinfo").exists():
        pytest.skip("Needs qemu-user and an Arm glibc, which scripts/test --all installs.")
    return [qemu, "-cpu", "cortex-a76", "-L", str(AARCH64_SYSROOT)]
