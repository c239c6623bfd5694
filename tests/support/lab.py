"""A real scheduler and real workers, each a process on loopback with a cache of its own."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest

from profiler_cli.core.paths import cache_folder
from tests.support.command import COMMAND
from tests.support.phones import wait_until


class Server:
    def __init__(self, title, *words, **variables):
        self._log = Path(f"{title}.log").absolute()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, words)], stderr=log, env=os.environ | variables
            )

    @property
    def log(self):
        return self._log.read_text()

    def says(self, pattern):
        def found():
            has_ended, match = self.process.poll() is not None, re.search(pattern, self.log)
            assert match or not has_ended, self.log
            return match

        return wait_until(found)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Lab:
    def __init__(self, stack, *flags, address="127.0.0.1:0"):
        self._stack = stack
        self.scheduler = self._start("scheduler", "scheduler", address, *flags)
        self.address = self.scheduler.says(r"Listening at (\S+)")[1]

    def worker(self, name, *flags, **variables):
        """Start one. It shares the fetched tools alone, so that no test downloads them anew."""
        cache = Path(f"cache-{name}").absolute()
        cache.mkdir(exist_ok=True)
        for tool in cache_folder().glob("zig*"):
            if tool.is_dir() and not (cache / tool.name).exists():
                (cache / tool.name).symlink_to(tool)
        words = "worker", self.address, "--name", name, *flags
        return self._start(name, *words, MPROF_CACHE=str(cache), **variables)

    def _start(self, *words, **variables):
        server = Server(*words, **variables)
        self._stack.callback(server.kill)
        return server


@pytest.fixture
def start_lab():
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: Lab(stack, *flags, **options)


def ready(*workers):
    for worker in workers:
        worker.says("Offering")
    return workers
