"""Make the checkout's virtual environment, for the other scripts. It needs only Python."""

import contextlib
import ctypes.util
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
LAVAPIPE = VENV / "lavapipe"
LLAMA_CPP = VENV / "llama.cpp"
RENODE = VENV / "renode"
AARCH64 = VENV / "aarch64"
AARCH64_SYSROOT = AARCH64 / "aarch64-conda-linux-gnu/sysroot"
#: One folder deeper, or that Python would take the pyvenv.cfg above it for its own.
WINDOWS = VENV / "windows/python"
WINE = Path("/usr/lib/wine/wine64")
SSHD_OFF = "/etc/ssh/sshd_not_to_be_run"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
#: The version of the Pythons for other platforms.
FOREIGN_PYTHON = "3.12"
_CORTEX_A76 = """\
processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


def prepare(extra: str = "") -> None:
    """Install mprof with an extra, unless that has been done for this pyproject.toml."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    stamp = VENV / f"installed-{extra or 'base'}"
    wanted = _project_hash()
    enough = VENV.glob(stamp.name if extra else "installed-*")  # any extra brings the rest along
    if PYTHON.exists() and any(each.read_text() == wanted for each in enough):
        return
    print(f"Setting up {VENV}. This takes a minute, once.", file=sys.stderr)
    create_venv()
    _set_up(str(PYTHON), "-m", "pip", "install", "--editable", f".[{extra}]" if extra else ".")
    stamp.write_text(wanted)


def create_venv() -> None:
    """Make the empty environment, unless there is one."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("mprof needs Python 3.11 or later. Run this script with one.")
    if not PYTHON.exists() or not any(PROGRAMS.glob("pip*")):
        _set_up(sys.executable, "-m", "venv", "--clear", str(VENV))


def install_programs(*names: str) -> None:
    """Install the Debian packages whose programs are missing, and Vulkan's loader."""
    # The other programs have their package's name.
    programs = {"qemu-system-misc": "qemu-system-riscv32", "qemu-user": "qemu-x86_64"}
    programs |= {"openssh-client": "ssh", "openssh-server": "/usr/sbin/sshd", "wine64": str(WINE)}
    missing = [name for name in names if shutil.which(programs.get(name, name)) is None]
    _apt_install(missing + ([] if ctypes.util.find_library("vulkan") else ["libvulkan1"]))


def install_lavapipe() -> None:
    """Install a software GPU from conda-forge, since Debian 12's is too old for WebGPU."""
    if sys.platform == "linux" and not (LAVAPIPE / "share/vulkan").is_dir():
        _conda_install(LAVAPIPE, "mesa-lavapipe>=26.2")


def install_llama_cpp() -> None:
    """Install llama.cpp's programs from conda-forge."""
    if not (LLAMA_CPP / "bin/llama-bench").exists():
        _conda_install(LLAMA_CPP, "llama.cpp=*=cpu*")


def install_renode() -> None:
    """Install Renode from conda-forge, to boot the physical boards' firmware."""
    if not (RENODE / "bin/renode").exists():
        _conda_install(RENODE, "renode-cli=1.16")


def install_aarch64() -> None:
    """Install a Python and a glibc for 64-bit Arm from conda-forge, to run under qemu-user."""
    if sys.platform != "linux" or (AARCH64_SYSROOT / "proc/cpuinfo").exists():
        return
    # LiteRT's wheel needs glibc 2.34, although its name says 2.27.
    packages = f"python={FOREIGN_PYTHON}", "sysroot_linux-aarch64=2.34", "libstdcxx"
    _conda_install(AARCH64, "--platform=linux-aarch64", *packages)
    if not AARCH64_SYSROOT.is_dir():
        return
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(AARCH64 / "lib" / name, AARCH64_SYSROOT / "lib64")
    # qemu-user would show this machine's file, and onnxruntime crashes on reading that.
    (AARCH64_SYSROOT / "proc").mkdir(exist_ok=True)
    cores = (_CORTEX_A76.format(number) for number in range(os.cpu_count() or 1))
    (AARCH64_SYSROOT / "proc/cpuinfo").write_text("".join(cores))


def install_windows() -> None:
    """Install a Python for Windows from conda-forge, to run under Wine."""
    if sys.platform == "linux" and not (WINDOWS / "python.exe").exists():
        _conda_install(WINDOWS, "--platform=win-64", f"python={FOREIGN_PYTHON}")
        (WINDOWS / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # Wine 8 cannot answer its queries


def install_foreign_wheels() -> None:
    """Give those two Pythons mprof's dependencies. pip would read the markers for this machine."""
    for home, folder, platform, *limits in (
        (AARCH64, AARCH64 / f"lib/python{FOREIGN_PYTHON}/site-packages", "aarch64-manylinux_2_34"),
        # Later builds need bcryptprimitives.dll, which Wine 8 lacks.
        (WINDOWS, WINDOWS / "Lib/site-packages", "x86_64-pc-windows-msvc", "cryptography<43"),
    ):
        stamp = folder / "installed-base"
        if home.is_dir() and not (stamp.exists() and stamp.read_text() == _project_hash()):
            target = f"--python-platform={platform}", f"--python-version={FOREIGN_PYTHON}"
            install = str(PYTHON), "-m", "uv", "pip", "install", f"--target={folder}"
            _set_up(*install, *target, "--requirements=pyproject.toml", *limits)
            stamp.write_text(_project_hash())


def _project_hash() -> str:
    return hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()


def _conda_install(prefix: Path, *words: str) -> None:
    if shutil.which("micromamba"):
        print(f"Installing {prefix} with micromamba.", file=sys.stderr)
        create = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, *words], stdout=subprocess.DEVNULL)


def _apt_install(missing: list[str]) -> None:
    if not missing or shutil.which("apt-get") is None:
        return
    print(f"Installing {', '.join(missing)} with apt-get.", file=sys.stderr)
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    commands = [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *missing]]
    if "openssh-server" in missing:  # or Debian would start it, open to the network
        commands.insert(0, ["install", "-Dm644", "/dev/null", SSHD_OFF])
    with contextlib.suppress(FileNotFoundError):
        for command in commands:
            subprocess.run([*as_root, *command], stdout=subprocess.DEVNULL)


def become(*command: str) -> NoReturn:
    """Hand this process over to a command, so that signals and the exit status are its own."""
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def enter(extra: str) -> None:
    """Go on with the calling script inside the environment."""
    prepare(extra)
    if Path(sys.prefix).resolve() != VENV.resolve():
        become(str(PYTHON), *sys.argv)


def _set_up(*command: str) -> None:
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        sys.exit(f"{finished.stdout}{finished.stderr}\nSetting up failed at: {' '.join(command)}")
