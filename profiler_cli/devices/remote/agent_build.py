"""The agent for a platform: the one that ships, or else one that the toolbox builds."""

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


@dataclass(frozen=True, slots=True)
class Processor:
    """One architecture, by each of its names."""

    #: Android's.
    abi: str
    #: Linux's and the compiler's.
    machine: str
    #: `e_machine` in an ELF header.
    elf_machine: int
    #: In the addresses of LiteRT's downloads.
    litert_folder: str


@dataclass(frozen=True, slots=True)
class Platform:
    """What a program must be built for, to run on a device."""

    #: `android` or `linux`, which is to say bionic or glibc.
    system: str
    processor: Processor

    @property
    def name(self) -> str:
        """Such as `android-aarch64`."""
        return f"{self.system}-{self.processor.machine}"


ARM64 = Processor("arm64-v8a", "aarch64", 183, "android_arm64")
ARM32 = Processor("armeabi-v7a", "arm", 40, "android_arm32")
X86_64 = Processor("x86_64", "x86_64", 62, "android_x86_64")
PROCESSORS = (ARM64, ARM32, X86_64)
_ALIASES = {"armv7l": "arm", "armv8l": "arm"}


def find_platform(device: str, abi: str, libc: str | None) -> Platform:
    """Return a device's platform, by the ABI and the C library that it reports."""
    names = {abi, _ALIASES.get(abi)}
    processor = next((each for each in PROCESSORS if names & {each.abi, each.machine}), None)
    if processor is None:
        known = ", ".join(each.abi for each in PROCESSORS)
        raise DeviceError(f"{device} has the ABI {abi}, and mprof runs only on {known}.")
    if libc is None:
        raise DeviceError(f"{device} has neither Android's C library nor glibc.")
    return Platform("android" if libc == "bionic" else "linux", processor)


def require_abi(path: Path, platform: Platform, device: str) -> None:
    """Refuse a program or a library that is built for another processor."""
    with path.open("rb") as file:
        header = file.read(20)
    if len(header) < 20 or not header.startswith(b"\x7fELF"):
        return  # a script, or else something that the device will refuse in its own words
    (machine,) = struct.unpack_from("<H", header, 18)
    if machine != platform.processor.elf_machine:
        found = next((each.abi for each in PROCESSORS if each.elf_machine == machine), "another")
        raise DeviceError(
            f"{path} has the wrong ABI: {found}, while {device} is {platform.processor.abi}. "
            "Name that build in the device file."
        )


SOURCE = RUNNERS / "agent"
SHIPPED = (Platform("android", ARM64), Platform("linux", ARM64), Platform("linux", X86_64))

_C_FLAGS = ("-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-Werror", "-fno-sanitize=all")
_WITHOUT_LIBC = ("-DMPROF_BIONIC", "-ffreestanding", "-nostdlib", "-fno-stack-protector", "-fPIC")
# Android runs only position-independent programs, and newer phones have pages of 16 KiB.
_ANDROID_LINK_FLAGS = ("-pie", "-z", "max-page-size=16384", "-z", "now", "--gc-sections", "-s")
_OLDEST_GLIBC = "2.27"


def shipped_agent(platform: Platform) -> Path:
    """Return where the package keeps a build."""
    return SOURCE / "builds" / platform.name


def agent_for(platform: Platform, notify: Notify) -> Path:
    """Return the program."""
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
        flags = (*_C_FLAGS, "-D_POSIX_C_SOURCE=200809L", "-s", "-o", program)
        zig.run("cc", "-target", target, *flags, *sources, "-ldl")
    else:
        with scratch_folder() as scratch:
            _build_for_android(zig, platform.processor, sources, scratch, program)


def _build_for_android(
    zig: Zig, processor: Processor, sources: list[str], scratch: Path, program: Path
) -> None:
    """zig has no Android C library to link against, so stubs give the linker its names."""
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
    if arm32:  # it divides 64-bit numbers in software
        parts.append(scratch / "arithmetic.a")
        routines = zig.library / "compiler_rt.zig"
        options = ("-OReleaseSmall", "-fPIC", "-ffunction-sections", f"-femit-bin={parts[-1]}")
        zig.run("build-lib", *target, *options, routines)
    linker = f"/system/bin/linker{'' if arm32 else '64'}"
    zig.run("ld.lld", *_ANDROID_LINK_FLAGS, "--dynamic-linker", linker, *parts, "-o", program)
