"""The C cross-compiler and linker, for phones and microcontrollers."""

import os
import subprocess
from pathlib import Path

from profiler_cli.notices import Notify, ignore
from profiler_cli.toolbox.cache import ToolboxError, cached
from profiler_cli.toolbox.packages import Wheel, install

ZIG = Wheel("ziglang", "0.17.1", "411 MB")


class Zig:
    """Builds one thing, from one folder."""

    def __init__(self, folder: Path, what: str, notify: Notify) -> None:
        self._home, self._folder, self._what = install(ZIG, notify) / "ziglang", folder, what
        self.library = self._home / "lib"

    def run(self, *arguments: str | Path, scratch: Path | None = None) -> None:
        """Run it, or raise ToolboxError. What it would cache for no use goes to `scratch`."""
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
            said = " ".join(finished.stderr.split())[-1500:]
            raise ToolboxError(f"{self._what} does not build: {said}")
