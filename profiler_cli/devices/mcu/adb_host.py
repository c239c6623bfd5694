"""A board that is plugged into another machine, which is reached over ADB."""

import base64
import contextlib
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.android.finding import find_phone
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu.commands import PATIENCE_S, check_status, filled
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.remote.file_cache import ROOT
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_bridge
from profiler_cli.devices.transport.base import Transport

_POLL_S = 0.02
#: A reader that mprof could not stop ends by itself.
_READER_S = 86_400


class AdbHost:
    """The files, the flash command and the port of one board there."""

    def __init__(self, link: Transport, port: str) -> None:
        self._link, self._port = link, shlex.quote(port)
        self._folder, self.name = f"{ROOT}/board-{digest(port)[:8]}", f"{port} of {link.serial}"
        self._heard_bytes = 0

    def flash(
        self, words: Sequence[str], files: Mapping[str, Path], values: Mapping[str, object]
    ) -> None:
        """Push the files that a command names, and run it there."""
        places = {key: f"{self._folder}/firmware{path.suffix}" for key, path in files.items()}
        for key, path in files.items():
            if any(f"{{{key}}}" in word for word in words):
                self._link.push(path, places[key], lambda sent: None)
        command = shlex.join(filled(words, {**values, **places}))
        finished = shell.run(self._link, command, PATIENCE_S)
        check_status("flash", finished.status, finished.text)

    def check_port(self) -> None:
        """Refuse a port that is missing or forbidden."""
        port = self._port
        script = f"[ -e {port} ] || exit 10; [ -r {port} -a -w {port} ]"
        if status := shell.run(self._link, script).status:
            cause = "does not exist" if status == 10 else "may not be opened by its shell"
            raise BoardError(f'{self.name} {cause}. Check "port" in the board\'s device file.')

    def listen(self, baud: int) -> None:
        """Hold the port open, with all that it brings going to a file."""
        self.check_port()
        port, folder = self._port, self._folder
        self._run(
            f"stty {baud} raw -echo clocal < {port} || exit; trap '' HUP; : > {folder}/heard\n"
            f"timeout {_READER_S} cat < {port} >> {folder}/heard 2>/dev/null &\n"
            f"echo $! > {folder}/reader"
        )

    def write(self, data: bytes) -> None:
        """Send some text."""
        self._run(f"printf %s {shlex.quote(data.decode())} > {self._port}")

    def read(self) -> bytes:
        """Return what has come. It travels as base64, since a shell may change line ends."""
        text = self._run(f"tail -c +{self._heard_bytes + 1} {self._folder}/heard | base64")
        data = base64.b64decode(text)
        self._heard_bytes += len(data)
        time.sleep(0 if data else _POLL_S)
        return data

    def close(self) -> None:
        """Stop the reader, be it ours or one that was left behind, and remove the files."""
        folder = self._folder
        shell.run(
            self._link,
            f"p=$(cat {folder}/reader); grep -q {_READER_S} /proc/$p/cmdline && kill $p\n"
            f"rm -rf {folder}",
        )

    def prepare(self) -> None:
        """Start from an empty folder."""
        self.close()
        self._run(f"mkdir -p {self._folder}")

    def _run(self, script: str) -> str:
        finished = shell.run(self._link, script)
        if finished.status:
            raise BoardError(f"The line to {self.name} broke: {finished.text.strip('. ')}.")
        return finished.text


@contextlib.contextmanager
def reach(name: str, port: str, access: ConnectionOptions) -> Iterator[AdbHost]:
    """Find a host as a phone is found, by its name, serial or address."""
    found = find_phone(choose_bridge(), name, find_device_file(name), access)
    if found is None:
        raise BoardError(f'No ADB host matches "{name}". "mprof devices" lists them.')
    with contextlib.closing(found[0]) as link:
        host = AdbHost(link, port)
        host.prepare()
        try:
            yield host
        finally:
            with contextlib.suppress(DeviceError):
                host.close()
