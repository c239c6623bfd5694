"""Get an image onto a board, wherever that is, and open the line to it."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from profiler_cli.core.downloads.cache import require_network
from profiler_cli.core.downloads.packages import ToolEnvironment, install_environment
from profiler_cli.core.errors import UnconfirmedError, listing
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu.adb_host import reach
from profiler_cli.devices.mcu.commands import filled, run_command
from profiler_cli.devices.mcu.emulator import emulate
from profiler_cli.devices.mcu.firmware import flat_image, image_size
from profiler_cli.devices.mcu.serial_port import BoardError, LocalSerialPort, SerialPort, find_port
from profiler_cli.devices.mcu.spec import BoardSpec

_PYOCD = ToolEnvironment("pyOCD", "70 MB", ("pyocd==0.47.0",))
_LIST_S, _WORK_S = 60.0, 600.0


class Pyocd:
    """The toolbox's pyOCD, run as a command."""

    def __init__(self, notify: Notify) -> None:
        tag = f"{sys.implementation.cache_tag}-{sys.platform}"
        self._folder = install_environment(_PYOCD, sys.executable, tag, notify)
        self._notify = notify

    def find_probe(self, wanted: str | None) -> str:
        """Return the id of the only probe, or of the one whose id has `wanted` in it."""
        answer = self._list("--probes")
        if answer["status"]:
            raise BoardError(f"pyOCD cannot look for probes: {answer.get('error')}.")
        probes = {each["unique_id"]: each["info"] for each in answer["boards"]}
        matches = [key for key in probes if (wanted or "").lower() in key.lower()]
        there = listing(f"{key} ({info})" for key, info in probes.items())
        if not probes:
            raise BoardError(
                "No debug probe is attached. Plug the board in by its debug port. On Linux, a user "
                "needs pyOCD's udev rules, and a J-Link needs SEGGER's software. "
                "Without the board, try --device qemu-m4."
            )
        if not matches:
            raise BoardError(f'No debug probe has the id "{wanted}". Attached: {there}.')
        if len(matches) > 1:
            raise BoardError(
                f'{len(matches)} debug probes are attached: {there}. Set "probe" in the board\'s '
                "device file."
            )
        return str(matches[0])

    def flash(self, image: Path, target: str, probe: str) -> None:
        """Write an image, and reset the board."""
        if target not in (each["name"].lower() for each in self._list("--targets")["targets"]):
            require_network(f"The CMSIS pack for {target}")
            self._notify(f"Fetching the CMSIS pack for {target} with pyOCD (once)", None)
            self._run("fetch its pack", _WORK_S, "pack", "install", target)
        self._notify("Flashing", None)
        words = ["--no-config", "--no-wait", f"--target={target}", f"--probe={probe}"]
        if image_size(image):  # pyOCD goes by the extension, which a linker's output may lack
            words.append("--format=elf")
        self._run("flash the board", _WORK_S, "flash", *words, str(image.absolute()))

    def _list(self, what: str) -> Any:
        return json.loads(self._run("list them", _LIST_S, "json", "--no-config", what))

    def _run(self, aim: str, wait_timeout_s: float, *words: str) -> str:
        paths = os.pathsep.join(filter(None, (str(self._folder), os.environ.get("PYTHONPATH"))))
        # An empty folder, since pyOCD runs any pyocd_user.py that it finds in the working one.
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
                    timeout=wait_timeout_s,
                )
            except subprocess.TimeoutExpired as error:
                late = (
                    f"pyOCD did not {aim} in {wait_timeout_s:g} s. Unplug the probe, and try again."
                )
                raise BoardError(late, "timeout") from error
        if finished.returncode:
            raise BoardError(f"pyOCD could not {aim}: {_reason(finished.stdout, finished.stderr)}.")
        return finished.stdout


def _reason(output: str, errors: str) -> str:
    """Return pyOCD's last words. Its command `json` has them in its answer."""
    with contextlib.suppress(ValueError, KeyError):
        output, errors = json.loads(output)["error"], ""
    last = (output + errors).strip().rpartition("\n")[2]
    return re.sub(r"^\d+ [A-Z] (Error: )?| \[\w+\]$", "", last).strip(". ") or "it gave no reason"


@contextlib.contextmanager
def loaded(spec: BoardSpec, image: Path | None, access: ConnectionOptions) -> Iterator[SerialPort]:
    """With no image and no flash command, the board keeps what it has."""
    board = spec.board
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        if board.qemu and image:
            yield stack.enter_context(emulate(spec, image))
        elif board.adb_host and board.port:
            host = stack.enter_context(reach(board.adb_host, board.port, access))
            if board.flash:
                host.check_port()
                _require_agreement(spec, host.name, access)
                access.notify("Flashing", None)
                values = {"port": board.port, "probe": board.probe}
                host.flash(board.flash, _files(spec, image, folder), values)
            host.listen(spec.baud)
            yield host
        else:
            port = _flash_here(spec, image, folder, access)
            yield stack.enter_context(contextlib.closing(LocalSerialPort(port, spec.baud)))


def _flash_here(
    spec: BoardSpec, image: Path | None, folder: Path, access: ConnectionOptions
) -> str:
    """Return the port. Nothing is erased until that is known to open."""
    board = spec.board
    pyocd = Pyocd(access.notify) if image and not board.flash else None
    probe = pyocd.find_probe(board.probe) if pyocd else board.probe
    port = board.port or find_port(probe)
    if board.flash or pyocd:
        LocalSerialPort(port, spec.baud).close()
        _require_agreement(spec, port, access)
    if board.flash:
        values = {"port": port, "probe": probe, **_files(spec, image, folder)}
        run_command("flash", filled(board.flash, values), Path(spec.path).parent, access.notify)
    elif pyocd and image:
        pyocd.flash(image, board.probe_target or "", probe or "")
    return port


def _files(spec: BoardSpec, image: Path | None, folder: Path) -> dict[str, Path]:
    files = {"image": image, "bin": image} if image else {}
    if image and any("{bin}" in word for word in spec.board.flash or ()) and image_size(image):
        files["bin"] = folder / "firmware.bin"
        files["bin"].write_bytes(flat_image(image))
    return files


def _require_agreement(spec: BoardSpec, port: str, access: ConnectionOptions) -> None:
    if not access.may_flash:
        raise UnconfirmedError(
            f"Flashing {spec.name}, at {port}, erases the firmware that is on it."
        )
