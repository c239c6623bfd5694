"""The agent's binary for a platform: the one that ships with mprof, or else one built by zig.

The agent needs neither the NDK nor a runtime's headers. It declares the few functions that it uses
of Android's C library and of each runtime, and links against stubs. Tests run it on the Linux
wheels of the versions that phones get, since LiteRT has no stable ABI.
"""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.core.downloads.cache import cached
from profiler_cli.core.downloads.packages import Zig
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder

_ALIASES = {"armv7l": "arm", "armv8l": "arm"}
SOURCE = RUNNERS / "agent"
_C_FLAGS = ("-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-Werror", "-fno-sanitize=all")
_WITHOUT_LIBC = ("-DMPROF_BIONIC", "-ffreestanding", "-nostdlib", "-fno-stack-protector", "-fPIC")
# Android runs only position-independent programs, and newer phones have pages of 16 KiB.
_ANDROID_LINK_FLAGS = ("-pie", "-z", "max-page-size=16384", "-z", "now", "--gc-sections", "-s")
_OLDEST_GLIBC = "2.27"
#: Prints the `libc` that `find_platform` takes. glibc's loader is there with no development tool.
LIBC_SCRIPT = """if [ -e /system/bin/linker64 ] || [ -e /system/bin/linker ]; then echo bionic
elif ls /lib*/ld-linux* 2>/dev/null | grep -q .; then echo glibc; fi"""


@dataclass(frozen=True, slots=True)
class Processor:
    """A CPU architecture, under the name that each tool gives it."""

    #: Android's name.
    abi: str
    #: The name that Linux and the compiler use.
    machine: str
    #: `e_machine` in an ELF header.
    elf_machine: int
    #: The folder in the URLs of LiteRT's downloads.
    litert_folder: str


@dataclass(frozen=True, slots=True)
class Platform:
    """The system and the architecture that a program must be built for."""

    #: `android` for bionic, or `linux` for glibc.
    system: str
    processor: Processor

    @property
    def name(self) -> str:
        """The platform's name, such as `android-aarch64`."""
        return f"{self.system}-{self.processor.machine}"


ARM64 = Processor("arm64-v8a", "aarch64", 183, "android_arm64")
ARM32 = Processor("armeabi-v7a", "arm", 40, "android_arm32")
X86_64 = Processor("x86_64", "x86_64", 62, "android_x86_64")
PROCESSORS = (ARM64, ARM32, X86_64)


def find_platform(device: str, abi: str, libc: str | None) -> Platform:
    """Return a device's platform, by the ABI and the C library that it reports."""
    names = {abi, _ALIASES.get(abi)}
    processor = next((p for p in PROCESSORS if names & {p.abi, p.machine}), None)
    if processor is None:
        known = ", ".join(p.abi for p in PROCESSORS)
        raise DeviceError(f"{device} has the ABI {abi}, and mprof runs only on {known}.")
    if libc is None:
        raise DeviceError(
            f"{device} has neither Android's C library nor glibc. The runtimes are not built for "
            "another one, such as Alpine's musl."
        )
    return Platform("android" if libc == "bionic" else "linux", processor)


def require_abi(path: Path, platform: Platform, device: str) -> None:
    """Reject a program or a library that is built for another processor."""
    with path.open("rb") as file:
        header = file.read(20)
    if len(header) < 20 or not header.startswith(b"\x7fELF"):
        return  # a script, or a file that the device will reject with its own message
    (machine,) = struct.unpack_from("<H", header, 18)
    if machine != platform.processor.elf_machine:
        found = next((p.abi for p in PROCESSORS if p.elf_machine == machine), "another")
        raise DeviceError(
            f"{path} has the wrong ABI: {found}, while {device} is {platform.processor.abi}. "
            "Name that build in the device file."
        )


SHIPPED = (Platform("android", ARM64), Platform("linux", ARM64), Platform("linux", X86_64))


def shipped_agent(platform: Platform) -> Path:
    """Return the path of the binary that ships in the package."""
    return SOURCE / "builds" / platform.name


def agent_for(platform: Platform, notify: Notify) -> Path:
    """Return the agent's binary for a platform, building it if none ships."""
    if platform in SHIPPED:
        return shipped_agent(platform)
    sources = b"".join(path.read_bytes() for path in sorted(SOURCE.rglob("*.[ch]")))
    name = f"agent-{platform.name}-{hashlib.sha256(sources).hexdigest()[:12]}"
    return cached(name, lambda folder: build(platform, folder / "agent", notify), notify) / "agent"


def build(platform: Platform, program: Path, notify: Notify) -> None:
    """Compile the agent. The same source always gives the same bytes."""
    zig = Zig(SOURCE, "The agent", notify)
    notify(f"Building the agent for {platform.name}", None)
    sources = sorted(path.name for path in SOURCE.glob("*.c"))
    if platform.system == "linux":
        abi = "gnueabihf" if platform.processor == ARM32 else "gnu"
        target = f"{platform.processor.machine}-linux-{abi}.{_OLDEST_GLIBC}"
        flags = (*_C_FLAGS, "-s", "-o", program)
        zig.run("cc", "-target", target, *flags, *sources, "-ldl")
    else:
        with scratch_folder() as scratch:
            _build_for_android(zig, platform.processor, sources, scratch, program)


def _build_for_android(
    zig: Zig, processor: Processor, sources: list[str], scratch: Path, program: Path
) -> None:
    """Link against stub libraries, since zig has no Android C library."""
    arm32 = processor == ARM32
    target = ("-target", f"{processor.machine}-linux-{'androideabi' if arm32 else 'android'}")
    compile_c = ("cc", *target, "-c", *_C_FLAGS, *_WITHOUT_LIBC)
    parts = []
    for source in (*sources, "bionic/start.c"):
        parts.append(scratch / f"{Path(source).stem}.o")
        zig.run(*compile_c, source, "-o", parts[-1])
    for library in ("libc", "libdl"):
        stubs = scratch / f"{library}.o"
        parts.append(scratch / f"{library}.so")
        zig.run(*compile_c, f"-D{library.upper()}", "bionic/stubs.c", "-o", stubs)
        zig.run("ld.lld", "-shared", "-soname", parts[-1].name, stubs, "-o", parts[-1])
    if arm32:  # 32-bit Arm divides 64-bit numbers in software
        parts.append(scratch / "arithmetic.a")
        routines = zig.library / "compiler_rt.zig"
        options = ("-OReleaseSmall", "-fPIC", "-ffunction-sections", f"-femit-bin={parts[-1]}")
        zig.run("build-lib", *target, *options, routines)
    linker = f"/system/bin/linker{'' if arm32 else '64'}"
    zig.run("ld.lld", *_ANDROID_LINK_FLAGS, "--dynamic-linker", linker, *parts, "-o", program)
