"""A physical board in Renode, with a serial port and a flash command as the real one would have.

Renode takes its commands from a pipe and gives the UART a pseudo-terminal, so it opens no socket.
Its own platform files download register descriptions, so the tests use none of them.
"""

import contextlib
import os
import re
import secrets
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from bootstrap import RENODE

_ANSWER_S = 60


class Renode:
    """A running Renode with one machine, whose platform names its UART `uart`."""

    def __init__(self, folder, process):
        self._folder, self._process, self.port = folder, process, folder / "uart"

    @property
    def log(self):
        """All that the simulation has logged so far."""
        mark = secrets.token_hex(8)
        self.run(f'log "{mark}" 3')  # the logger writes in order, but up to a second late
        return self._wait_for(mark, "log")

    def run(self, *commands):
        """Run commands in Renode's monitor, and return what it printed meanwhile."""
        start, mark = len(self._text("console")), secrets.token_hex(8)
        with (self._folder / "monitor").open("w") as monitor:
            # The monitor echoes this comment when it has run all that came before.
            print(*commands, f"# {mark}", sep="\n", file=monitor)
        printed = self._wait_for(mark, "console")[start:]
        assert not re.search("There was an error|No such command", printed), printed
        return printed

    def _text(self, name):
        return (self._folder / name).read_text(errors="replace")

    def _wait_for(self, mark, name):
        deadline = time.monotonic() + _ANSWER_S
        while mark not in (text := self._text(name)):
            assert self._process.poll() is None, text
            assert time.monotonic() < deadline, text
            time.sleep(0.01)
        return text

    def read(self, address):
        """Return a register's value."""
        printed = self.run(f"sysbus ReadDoubleWord {address:#x}")
        return int(re.search(r"(?m)^0x[0-9A-F]{8}\s*$", printed)[0], 16)

    def flash_command(self, address, boot):
        """Return a device file's `flash`, which writes the image and runs `boot`'s commands."""
        image, script = self._folder / "image.bin", self._folder / "flash.resc"
        script.write_text("\n".join([f"sysbus LoadBinary @{image} {address:#x}", *boot, "start"]))
        shell = f'cp "$0" {image} && echo include @{script} > {self._folder / "monitor"}'
        return shlex.join(["sh", "-c", shell, "{bin}"])


@contextlib.contextmanager
def start_renode(platform, folder):
    """Start Renode with a platform description. The core waits for a flash command."""
    if not (RENODE / "bin/renode").exists():
        pytest.skip("Renode is not installed: scripts/test --all does that, given micromamba")
    folder = Path(folder).absolute()
    folder.mkdir()
    os.mkfifo(folder / "monitor")
    environment = {
        "CONDA_PREFIX": str(RENODE),
        "DOTNET_ROOT": str(RENODE / "lib/dotnet"),
        "DOTNET_EnableDiagnostics": "0",  # or .NET listens on a socket of its own
        "DOTNET_TieredPGO": "0",  # profiling its own code costs more than so short a run gains
        **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "TMPDIR"), str(folder)),
    }
    # On the console, a late line of the log could land in the middle of an answer.
    command = [RENODE / "bin/renode", "--console", "--disable-gui", "--plain", "--hide-log"]
    # With the pipe open for writing too, Renode sees no end of input between two writers.
    with (
        (folder / "monitor").open("r+b", buffering=0) as monitor,
        (folder / "console").open("w") as console,
        subprocess.Popen(
            command, stdin=monitor, stdout=console, stderr=console, env=environment
        ) as process,
    ):
        try:
            renode = Renode(folder, process)
            renode.run(
                f"logFile @{folder / 'log'} true",
                "mach create",
                f"machine LoadPlatformDescription @{platform}",
                f'emulation CreateUartPtyTerminal "terminal" "{renode.port}"',
                "connector Connect uart terminal",
            )
            yield renode
        finally:
            process.kill()
