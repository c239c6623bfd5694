"""Wait for turns, which the host gives on standard input."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable

from .channel import Channel
from .job import Job

_PR_SET_PDEATHSIG = 1
_NO_CORE = -1


class Turns:
    """This runner's side of taking turns. docs/reference/runner-protocol.md has the lines."""

    def __init__(self, job: Job, channel: Channel, next_command: Callable[[], str]) -> None:
        self._channel, self._next_command = channel, next_command
        self._libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._allowed_cores: set[int] = set()
        if self._libc:
            # A paused process cannot notice that its standard input has closed.
            self._libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            if job.threads == 1 and job.accelerator == "cpu":
                self._allowed_cores = os.sched_getaffinity(0)

    def wait(self, has_enough: bool) -> bool:
        """Return True when it is this runner's turn, and False when there are no more."""
        core = self._libc.sched_getcpu() if self._libc and self._allowed_cores else _NO_CORE
        self._channel.send("wait", "enough" if has_enough else "more", core)
        command, _, shared_core = self._next_command().partition(" ")
        if command != "turn":
            return False
        if int(shared_core) in self._allowed_cores:
            with contextlib.suppress(OSError):  # the core may have gone offline
                os.sched_setaffinity(0, {int(shared_core)})
        return True
