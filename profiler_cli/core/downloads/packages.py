"""Python packages from the user's pip index: wheels, converters' environments, and Zig."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from profiler_cli.core.downloads.cache import DownloadError, cached, digest, require_network
from profiler_cli.core.downloads.children import run_logged, tied_to_stdin
from profiler_cli.core.hosts import Builds, this_host
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.scratch import scratch_folder

_EVERYWHERE = Builds()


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
        words = [*flags, f"{wheel.project}=={wheel.version}"]
        _install_into(folder, name, [words], sys.executable, tick)

    return cached(name, fill, notify)


def _install_into(
    folder: Path, title: str, lists: Sequence[Sequence[str]], python: str, tick: Callable[[], None]
) -> None:
    """Install what pip finds for each list of its arguments."""
    from profiler_cli.core.downloads.wheels import download_wheels, unpack_wheels

    scratch = folder / "scratch"  # the system's temporary folder may be small
    scratch.mkdir()
    for words in lists:
        download_wheels(title, words, python, scratch, tick)
    unpack_wheels(scratch, folder, tick)
    shutil.rmtree(scratch)


@dataclass(frozen=True, slots=True)
class ToolEnvironment:
    """Some packages at pinned versions, with what they depend on."""

    title: str
    #: The approximate installed size, for the progress label.
    size: str
    requirements: tuple[str, ...]
    #: Packages that are installed without their dependencies, on any Python version.
    bare: tuple[str, ...] = ()
    builds: Builds = _EVERYWHERE
    #: Completes the folder, once the packages are in it.
    finish: Callable[[Path], None] | None = None

    def entry(self, tag: str) -> str:
        """Return the environment's name in the cache, for one kind of interpreter."""
        pins = digest([self.requirements, self.bare])[:8]
        return f"environments/{self.title.lower().replace(' ', '-')}-{tag}-{pins}"

    def require_build(self) -> None:
        """Raise DownloadError if the packages have no wheels for this interpreter."""
        if reason := self.builds.missing_for(this_host(), self.title):
            raise DownloadError(reason)


def install_environment(
    environment: ToolEnvironment, python: str, tag: str, notify: Notify
) -> Path:
    """Return the folder that holds the packages."""

    def fill(folder: Path) -> None:
        if python == sys.executable:
            environment.require_build()
        require_network(environment.title)
        label = f"Fetching {environment.title} with pip (about {environment.size}, once)"
        lists = [environment.requirements]
        if environment.bare:
            lists.append(("--no-deps", "--ignore-requires-python", *environment.bare))
        _install_into(folder, environment.title, lists, python, partial(notify, label, None))
        if environment.finish:
            environment.finish(folder)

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
        command = tied_to_stdin([str(word) for word in (self._home / "zig", *arguments)])
        with scratch_folder() as folder:
            if run_logged(command, log := folder / "zig.log", caches, lambda: None, self._folder):
                output = " ".join(log.read_text("utf-8", "replace").split())[-1500:]
                raise DownloadError(f"{self._what} does not build: {output}")
