"""Python packages, from the index that the user's pip is set up for."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from profiler_cli.notices import Notify
from profiler_cli.scratch import scratch_folder
from profiler_cli.toolbox.cache import ToolboxError, cached, require_network
from profiler_cli.toolbox.children import run_logged, temporary_files_in


@dataclass(frozen=True, slots=True)
class Wheel:
    """One package at a pinned version, without its dependencies."""

    project: str
    version: str
    #: Roughly what it takes once installed, as the user is told.
    size: str
    #: The processor of another Linux machine that it is for. None is this machine.
    linux_machine: str | None = None


def install(wheel: Wheel, notify: Notify) -> Path:
    """Return the folder that holds the package."""
    name = "-".join(filter(None, (wheel.project, wheel.version, wheel.linux_machine)))
    flags = ["--no-deps"]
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
    """Run `pip install` on wheels alone, or raise ToolboxError."""

    def run(*command: str) -> None:
        log = scratch / "pip.log"
        if run_logged(command, log, temporary_files_in(scratch), tick):
            lines = log.read_text(errors="replace").strip().splitlines()
            errors = [line for line in lines if line.startswith("ERROR")] or lines or ["pip failed"]
            raise ToolboxError(f"Cannot install {name}: {errors[-1].removeprefix('ERROR: ')}.")

    python = sys.executable
    if not find_spec("pip"):  # as in the environments of uv and pipx
        run(python, "-m", "venv", str(scratch / "pip"))
        python = str(scratch / "pip" / ("Scripts" if os.name == "nt" else "bin") / "python")
    # pip takes --python only before its command.
    general = [word for word in words if word.startswith("--python=")]
    flags = ("--no-compile", "--only-binary=:all:", "--no-input", "--quiet", "--no-user")
    run(python, "-m", "pip", *general, "install", *flags, *(w for w in words if w not in general))
