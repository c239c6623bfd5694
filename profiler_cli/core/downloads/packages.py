"""Python packages from the user's pip index: wheels, converters' environments, and Zig."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from profiler_cli.core.downloads.cache import DownloadError, cached, digest, require_network
from profiler_cli.core.downloads.children import run_logged, temporary_files_in
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.scratch import scratch_folder


@dataclass(frozen=True, slots=True)
class Wheel:
    """One package at a pinned version, without its dependencies."""

    project: str
    version: str
    #: The approximate installed size, for the progress label.
    size: str
    #: The processor type, if the wheel is for another Linux machine. None is this machine.
    linux_machine: str | None = None

    @property
    def name(self) -> str:
        """Its entry in the cache."""
        return "-".join(filter(None, (self.project, self.version, self.linux_machine)))

    @property
    def is_cached(self) -> bool:
        """Whether using it takes no download."""
        return (cache_folder() / self.name).is_dir()


def install(wheel: Wheel, notify: Notify) -> Path:
    """Return the folder that holds the package."""
    name, flags = wheel.name, ["--no-deps"]
    if wheel.linux_machine:
        flags.append("--python-version=3.12")
        flags += (f"--platform=manylinux_2_{n}_{wheel.linux_machine}" for n in (17, 27, 28))

    def fill(folder: Path) -> None:
        require_network(name)
        tick = partial(notify, f"Fetching {name} with pip (about {wheel.size})", None)
        words = [f"--target={folder}", *flags, f"{wheel.project}=={wheel.version}"]
        with scratch_folder() as scratch:
            pip_install(name, words, scratch, tick)

    return cached(name, fill, notify)


def pip_install(name: str, words: Sequence[str], scratch: Path, tick: Callable[[], None]) -> None:
    """Run `pip install` on wheels alone, or raise DownloadError."""

    def run(*command: str) -> None:
        log = scratch / "pip.log"
        if run_logged(command, log, temporary_files_in(scratch), tick):
            lines = log.read_text(errors="replace").strip().splitlines()
            errors = [line for line in lines if line.startswith("ERROR")] or lines or ["pip failed"]
            raise DownloadError(f"Cannot install {name}: {errors[-1].removeprefix('ERROR: ')}.")

    python = sys.executable
    if not find_spec("pip"):  # as in the environments of uv and pipx
        run(python, "-m", "venv", str(scratch / "pip"))
        python = str(scratch / "pip" / ("Scripts" if os.name == "nt" else "bin") / "python")
    # pip takes --python only before its command.
    general = [word for word in words if word.startswith("--python=")]
    flags = ("--no-compile", "--only-binary=:all:", "--no-input", "--quiet", "--no-user")
    run(python, "-m", "pip", *general, "install", *flags, *(w for w in words if w not in general))


@dataclass(frozen=True, slots=True)
class ToolEnvironment:
    """Some packages at pinned versions, with what they depend on."""

    title: str
    #: The approximate installed size, for the progress label.
    size: str
    requirements: tuple[str, ...]
    #: Packages that are installed without their dependencies, on any Python version.
    bare: tuple[str, ...] = ()

    def entry(self, tag: str) -> str:
        """Return the environment's name in the cache, for one kind of interpreter."""
        pins = digest([self.requirements, self.bare])[:8]
        return f"environments/{self.title.lower().replace(' ', '-')}-{tag}-{pins}"


def install_environment(
    environment: ToolEnvironment, python: str, tag: str, notify: Notify
) -> Path:
    """Return the folder that holds the packages."""

    def fill(folder: Path) -> None:
        require_network(environment.title)
        label = f"Fetching {environment.title} with pip (about {environment.size}, once)"
        # pip unpacks everything into its temporary folder first, and /tmp may be small.
        scratch = folder / "scratch"
        scratch.mkdir()
        flags, tick = [f"--target={folder}"], partial(notify, label, None)
        if python != sys.executable:
            flags.append(f"--python={python}")
        pip_install(environment.title, [*flags, *environment.requirements], scratch, tick)
        if environment.bare:
            flags += ("--no-deps", "--ignore-requires-python")
            pip_install(environment.title, [*flags, *environment.bare], scratch, tick)
        shutil.rmtree(scratch)

    return cached(environment.entry(tag), fill, notify)


ZIG = Wheel("ziglang", "0.17.1", "411 MB")


class Zig:
    """The C cross-compiler and linker for phones and boards, run in one folder."""

    def __init__(self, folder: Path, what: str, notify: Notify) -> None:
        self._home, self._folder, self._what = install(ZIG, notify) / "ziglang", folder, what
        self.library = self._home / "lib"

    def run(self, *arguments: str | Path, scratch: Path | None = None) -> None:
        """Run Zig, or raise DownloadError. With `scratch`, its local cache is thrown away."""
        cache = cached("zig-cache", lambda folder: None, ignore)
        caches = {"ZIG_GLOBAL_CACHE_DIR": str(cache), "ZIG_LOCAL_CACHE_DIR": str(scratch or cache)}
        finished = subprocess.run(
            [self._home / "zig", *arguments],
            cwd=self._folder,
            env=os.environ | caches,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if finished.returncode:
            output = " ".join(finished.stderr.split())[-1500:]
            raise DownloadError(f"{self._what} does not build: {output}")
