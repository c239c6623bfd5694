"""Sets of Python packages whose pins conflict with ours, each in a folder of its own."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.notices import Notify
from profiler_cli.toolbox.cache import cached, digest, require_network
from profiler_cli.toolbox.packages import pip_install


@dataclass(frozen=True, slots=True)
class Environment:
    """Some packages at pinned versions, with what they depend on."""

    title: str
    #: Roughly what it takes once installed, as the user is told.
    size: str
    requirements: tuple[str, ...]
    #: Those whose own pins and Python version are passed over.
    bare: tuple[str, ...] = ()

    def entry(self, tag: str) -> str:
        """Name its place in the cache, for one kind of interpreter."""
        pins = digest([self.requirements, self.bare])[:8]
        return f"environments/{self.title.lower().replace(' ', '-')}-{tag}-{pins}"


def install_environment(environment: Environment, python: str, tag: str, notify: Notify) -> Path:
    """Return the folder that holds the packages."""

    def fill(folder: Path) -> None:
        require_network(environment.title)
        label = f"Fetching {environment.title} with pip (about {environment.size}, once)"
        # pip unpacks everything into its temporary folder first, and /tmp may be small.
        scratch = folder / "scratch"
        scratch.mkdir()
        flags = [f"--target={folder}", *[f"--python={python}"] * (python != sys.executable)]
        bare = ("--no-deps", "--ignore-requires-python", *environment.bare)
        for words in (environment.requirements, *[bare] * bool(environment.bare)):
            pip_install(environment.title, [*flags, *words], scratch, lambda: notify(label, None))
        shutil.rmtree(scratch)

    return cached(environment.entry(tag), fill, notify)
