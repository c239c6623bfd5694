"""The agent for a platform: the one that ships, or else one that the toolbox builds."""

import hashlib
from pathlib import Path

from profiler_cli.devices.android.platforms import ARM32, ARM64, X86_64, Platform, Processor
from profiler_cli.folders import RUNNERS
from profiler_cli.notices import Notify
from profiler_cli.scratch import scratch_folder
from profiler_cli.toolbox.cache import cached
from profiler_cli.toolbox.zig import Zig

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
