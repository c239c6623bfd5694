"""Flash an image to a board and open its serial port.

The board may be emulated, plugged into this machine, or plugged into another machine that is
reached over ADB.
"""

import base64
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.core.downloads.cache import digest, require_network
from profiler_cli.core.downloads.packages import ToolEnvironment, install_environment
from profiler_cli.core.errors import DeviceError, UnconfirmedError, listing
from profiler_cli.core.hosts import Builds
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.android.finding import find_phone
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu import firmware
from profiler_cli.devices.mcu.emulator import emulate
from profiler_cli.devices.mcu.serial_port import (
    AbsentBoardError,
    BoardError,
    LocalSerialPort,
    SerialPort,
    find_port,
)
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.devices.transport.base import Transport

_POLL_S = 0.02
#: A reader that mprof could not stop ends by itself after this time.
_READER_TIMEOUT_S = 86_400
_PYOCD = ToolEnvironment("pyOCD", "70 MB", ("pyocd==0.47.0",), builds=Builds(windows_arm=False))
_LIST_TIMEOUT_S, _TIMEOUT_S = 60.0, 600.0


class AdbHost:
    """A machine reached over ADB that has a board plugged in. It acts as the board's SerialPort."""

    def __init__(self, transport: Transport, port: str) -> None:
        self._transport, self._port = transport, shlex.quote(port)
        self._folder = f"{transport.folder}/board-{digest(port)[:8]}"
        self.name = f"{port} of {transport.serial}"
        self._received_bytes = 0

    def flash(
        self, words: Sequence[str], files: Mapping[str, Path], values: Mapping[str, object]
    ) -> None:
        """Push the files that a flash command names, and run the command on the host."""
        remote_paths = {key: f"{self._folder}/firmware{path.suffix}" for key, path in files.items()}
        for key, path in files.items():
            if any(f"{{{key}}}" in word for word in words):
                self._transport.push(path, remote_paths[key], lambda sent: None)
        command = shlex.join(firmware.fill_placeholders(words, {**values, **remote_paths}))
        finished = shell.run(self._transport, command, firmware.COMMAND_TIMEOUT_S)
        firmware.check_status("flash", finished.status, finished.text)

    def check_port(self) -> None:
        """Raise BoardError if the port is missing or may not be opened."""
        port = self._port
        script = f"[ -e {port} ] || exit 10; [ -r {port} -a -w {port} ]"
        if status := shell.run(self._transport, script).status:
            cause = "does not exist" if status == 10 else "may not be opened by its shell"
            raise BoardError(f'{self.name} {cause}. Check "port" in the board\'s device file.')

    def listen(self, baud: int) -> None:
        """Keep the port open, and append everything that it receives to a file."""
        self.check_port()
        port, folder = self._port, self._folder
        self._run(
            f"stty {baud} raw -echo clocal < {port} || exit; trap '' HUP; : > {folder}/heard\n"
            f"timeout {_READER_TIMEOUT_S} cat < {port} >> {folder}/heard 2>/dev/null &\n"
            f"echo $! > {folder}/reader"
        )

    def write(self, data: bytes) -> None:
        """Send ASCII text to the board."""
        self._run(f"printf %s {shlex.quote(data.decode())} > {self._port}")

    def read(self) -> bytes:
        """Return the new bytes. They travel as base64, since a shell may change line ends."""
        text = self._run(f"tail -c +{self._received_bytes + 1} {self._folder}/heard | base64")
        data = base64.b64decode(text)
        self._received_bytes += len(data)
        time.sleep(0 if data else _POLL_S)
        return data

    def close(self) -> None:
        """Stop the reader, even one left by an earlier command, and remove the files."""
        folder = self._folder
        shell.run(
            self._transport,
            f"p=$(cat {folder}/reader); grep -q {_READER_TIMEOUT_S} /proc/$p/cmdline && kill $p\n"
            f"rm -rf {folder}",
        )

    def prepare(self) -> None:
        """Start from an empty folder."""
        self.close()
        self._run(f"mkdir -p {self._folder}")

    def _run(self, script: str) -> str:
        finished = shell.run(self._transport, script)
        if finished.status:
            raise BoardError(f"The connection to {self.name} broke: {finished.text.strip('. ')}.")
        return finished.text


@contextlib.contextmanager
def open_adb_host(name: str, port: str, connection: ConnectionOptions) -> Iterator[AdbHost]:
    """Connect to an ADB host by its name, serial or address, like a phone."""
    machine = find_phone(choose_adb_backend(), name, find_device_file(name), connection)
    if machine is None:
        raise BoardError(f'No ADB host matches "{name}". Run "mprof devices" to list the hosts.')
    with contextlib.closing(machine.transport) as transport:
        host = AdbHost(transport, port)
        host.prepare()
        try:
            yield host
        finally:
            with contextlib.suppress(DeviceError):
                host.close()


class Pyocd:
    """pyOCD, which is installed into mprof's cache and run as a command."""

    def __init__(self, notify: Notify) -> None:
        tag = f"{sys.implementation.cache_tag}-{sys.platform}"
        self._folder = install_environment(_PYOCD, sys.executable, tag, notify)
        self._notify = notify

    def find_probe(self, wanted: str | None) -> str:
        """Return the id of the only probe, or of the one whose id contains `wanted`."""
        answer = self._list("probes")
        if answer["status"]:
            raise BoardError(f"pyOCD cannot look for probes: {answer.get('error')}.")
        probes = {entry["unique_id"]: entry["info"] for entry in answer["boards"]}
        matches = [key for key in probes if (wanted or "").lower() in key.lower()]
        attached = listing(f"{key} ({info})" for key, info in probes.items())
        if not probes:
            raise AbsentBoardError(
                "No debug probe is attached. Plug the board in by its debug port. On Linux, a user "
                "needs pyOCD's udev rules, and a J-Link needs SEGGER's software."
            )
        if not matches:
            raise AbsentBoardError(f'No debug probe has the id "{wanted}". Attached: {attached}.')
        if len(matches) > 1:
            raise BoardError(
                f'{len(matches)} debug probes are attached: {attached}. Set "probe" in the '
                "board's device file."
            )
        return str(matches[0])

    def flash(self, image: Path, target: str, probe: str) -> None:
        """Write an image, and reset the board."""
        if not self._has_target(target):
            self._install_pack(target)
        self._notify("Flashing", None)
        words = ["--no-config", "--no-wait", f"--target={target}", f"--probe={probe}"]
        # pyOCD goes by the extension, which a linker's output may lack.
        if firmware.image_size(image):
            words.append("--format=elf")
        self._run("flash the board", _TIMEOUT_S, "flash", *words, str(image.absolute()))

    def _has_target(self, target: str) -> bool:
        known = (entry["name"] for entry in self._list("targets")["targets"])
        return _target_key(target) in map(_target_key, known)

    def _install_pack(self, target: str) -> None:
        require_network(f"The CMSIS pack for {target}")
        self._notify(f"Fetching the CMSIS pack for {target} with pyOCD (once)", None)
        # Without --update, pyOCD keeps an index that is old, or that a broken download left short.
        self._run("fetch its pack", _TIMEOUT_S, "pack", "install", "--update", target)
        # It exits with 0 even if no pack matches, or if the download fails.
        if not self._has_target(target):
            raise BoardError(
                f'pyOCD could not get a CMSIS pack for "{target}", so nothing was flashed. Check '
                'the network, and that "probe_target" in the device file is a whole part number.'
            )

    def _list(self, what: str) -> Any:
        words = "json", "--no-config", f"--{what}"
        return json.loads(self._run(f"list the {what}", _LIST_TIMEOUT_S, *words))

    def _run(self, action: str, timeout_s: float, *words: str) -> str:
        paths = os.pathsep.join(filter(None, (str(self._folder), os.environ.get("PYTHONPATH"))))
        # Run in an empty folder, since pyOCD executes any pyocd_user.py in the working directory.
        with scratch_folder() as empty:
            try:
                finished = subprocess.run(
                    [sys.executable, "-S", "-m", "pyocd", *words],
                    cwd=empty,
                    env=os.environ | {"PYTHONPATH": paths},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=timeout_s,
                )
            except subprocess.TimeoutExpired as error:
                message = f"pyOCD did not {action} in {timeout_s:g} s. Try replugging the probe."
                raise BoardError(message, "timeout") from error
        if finished.returncode:
            reason = _reason(finished.stdout, finished.stderr)
            raise BoardError(f"pyOCD could not {action}: {reason}.")
        return finished.stdout


def _target_key(name: str) -> str:
    """Spell a target's name as pyOCD does when it looks one up."""
    return re.sub(r"[^a-z0-9_]+", "_", name.lower())


def _reason(output: str, errors: str) -> str:
    """Return pyOCD's last error. Its `json` command puts that in the answer."""
    with contextlib.suppress(ValueError, KeyError):
        output, errors = json.loads(output)["error"], ""
    last = (output + errors).strip().rpartition("\n")[2]
    return re.sub(r"^\d+ [A-Z] (Error: )?| \[\w+\]$", "", last).strip(". ") or "it gave no reason"


@contextlib.contextmanager
def flash_and_connect(
    spec: BoardSpec, image: Path | None, connection: ConnectionOptions
) -> Iterator[SerialPort]:
    """Flash a board and yield its port. With no image or flash command, keep its firmware."""
    board = spec.board
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        if board.qemu and image:
            yield stack.enter_context(emulate(spec, image))
        elif board.adb_host and board.port:
            host = stack.enter_context(open_adb_host(board.adb_host, board.port, connection))
            if board.flash:
                host.check_port()
                _require_confirmation(spec, host.name, connection)
                connection.notify("Flashing", None)
                values = {"port": board.port, "probe": board.probe}
                host.flash(board.flash, _files(spec, image, folder), values)
            host.listen(spec.baud)
            yield host
        else:
            port = _flash_here(spec, image, folder, connection)
            yield stack.enter_context(contextlib.closing(LocalSerialPort(port, spec.baud)))


def _flash_here(
    spec: BoardSpec, image: Path | None, folder: Path, connection: ConnectionOptions
) -> str:
    """Flash a local board and return its port. Nothing is erased until the port has opened."""
    board = spec.board
    pyocd = Pyocd(connection.notify) if image and not board.flash else None
    probe = pyocd.find_probe(board.probe) if pyocd else board.probe
    port = board.port or find_port(probe)
    if board.flash or pyocd:
        LocalSerialPort(port, spec.baud).close()
        _require_confirmation(spec, port, connection)
    if board.flash:
        values = {"port": port, "probe": probe, **_files(spec, image, folder)}
        words = firmware.fill_placeholders(board.flash, values)
        firmware.run_command("flash", words, Path(spec.path).parent, connection.notify)
    elif pyocd and image:
        pyocd.flash(image, board.probe_target or "", probe or "")
    return port


def _files(spec: BoardSpec, image: Path | None, folder: Path) -> dict[str, Path]:
    files = {"image": image, "bin": image} if image else {}
    needs_bin = any("{bin}" in word for word in spec.board.flash or ())
    if image and needs_bin and firmware.image_size(image):
        files["bin"] = folder / "firmware.bin"
        files["bin"].write_bytes(firmware.flat_image(image))
    return files


def _require_confirmation(spec: BoardSpec, port: str, connection: ConnectionOptions) -> None:
    if not connection.may_flash:
        raise UnconfirmedError(f"Flashing {spec.name}, at {port}, erases the firmware on it.")
