"""The kinds of machine that mprof runs on, and which of them a vendor has no build for."""

import sys
from typing import NamedTuple


class Host(NamedTuple):
    """What decides the wheels that an interpreter can install."""

    #: As `sys.platform` spells it.
    system: str
    is_arm: bool
    python: tuple[int, int]
    #: The major version, on a Mac.
    macos: int | None = None


def this_host() -> Host:
    """Describe this interpreter. One for x86-64 is that on any processor that emulates it."""
    import platform
    import sysconfig

    machine = sysconfig.get_platform() if sys.platform == "win32" else platform.machine()
    release = platform.mac_ver()[0].partition(".")[0] if sys.platform == "darwin" else ""
    is_arm = machine.endswith(("arm64", "aarch64"))
    return Host(sys.platform, is_arm, sys.version_info[:2], int(release) if release else None)


class Builds(NamedTuple):
    """Where a package has wheels, beside 64-bit Linux and Windows on x86-64."""

    max_python: tuple[int, int] = (3, 15)
    min_macos: int = 13
    intel_mac: bool = True
    windows_arm: bool = True
    #: The newest Python on Intel Macs and macOS 13, if they get an earlier release.
    old_macs_python: tuple[int, int] | None = None

    def missing_for(self, host: Host, title: str) -> str | None:
        """Return why a host cannot install the package, and what to do, or None if it can."""
        is_intel_mac = host.system == "darwin" and not host.is_arm
        newest = (
            self.old_macs_python if is_intel_mac or host.macos == 13 else None
        ) or self.max_python
        if is_intel_mac and not self.intel_mac:
            where = "Intel Macs. On Apple silicon, use an arm64 Python. Else run mprof in Docker"
        elif host.system == "win32" and host.is_arm and not self.windows_arm:
            where = "Windows on Arm. Run mprof in WSL"
        elif host.macos and host.macos < self.min_macos:
            where = f"macOS {host.macos}. Update to macOS {self.min_macos} or later"
        elif host.python > newest:
            where = f"Python 3.{host.python[1]} here. Install mprof with Python 3.{newest[1]}"
        else:
            return None
        return f"{title} has no build for {where}."
