"""Get an image onto a board, wherever that is, and open the line to it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from profiler_cli.devices.driver import Access
from profiler_cli.devices.mcu.adb_host import reach
from profiler_cli.devices.mcu.commands import filled, run_command
from profiler_cli.devices.mcu.emulator import emulate
from profiler_cli.devices.mcu.firmware import flat_image, image_size
from profiler_cli.devices.mcu.line import Line, SerialLine, find_port
from profiler_cli.devices.mcu.probes import Pyocd
from profiler_cli.devices.mcu.spec import Spec
from profiler_cli.errors import UnconfirmedError
from profiler_cli.scratch import scratch_folder


@contextlib.contextmanager
def loaded(spec: Spec, image: Path | None, access: Access) -> Iterator[Line]:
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
            yield stack.enter_context(contextlib.closing(SerialLine(port, spec.baud)))


def _flash_here(spec: Spec, image: Path | None, folder: Path, access: Access) -> str:
    """Return the port. Nothing is erased until that is known to open."""
    board = spec.board
    pyocd = Pyocd(access.notify) if image and not board.flash else None
    probe = pyocd.find_probe(board.probe) if pyocd else board.probe
    port = board.port or find_port(probe)
    if board.flash or pyocd:
        SerialLine(port, spec.baud).close()
        _require_agreement(spec, port, access)
    if board.flash:
        values = {"port": port, "probe": probe, **_files(spec, image, folder)}
        run_command("flash", filled(board.flash, values), Path(spec.path).parent, access.notify)
    elif pyocd and image:
        pyocd.flash(image, board.probe_target or "", probe or "")
    return port


def _files(spec: Spec, image: Path | None, folder: Path) -> dict[str, Path]:
    files = {"image": image, "bin": image} if image else {}
    if image and any("{bin}" in word for word in spec.board.flash or ()) and image_size(image):
        files["bin"] = folder / "firmware.bin"
        files["bin"].write_bytes(flat_image(image))
    return files


def _require_agreement(spec: Spec, port: str, access: Access) -> None:
    if not access.may_flash:
        raise UnconfirmedError(
            f"Flashing {spec.name}, at {port}, erases the firmware that is on it."
        )
