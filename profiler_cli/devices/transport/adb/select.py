"""Choose how to reach phones. mprof starts adb's server if none runs, and never stops it."""

import os
import shutil
import socket
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.units import parse_address
from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.transport.base import AdbBackend


def choose_adb_backend() -> AdbBackend:
    """Use adb's server if the user has adb, since that server owns the USB devices."""
    choice = os.environ.get("MPROF_ADB", "").strip().lower()
    if choice not in ("", "server", "running", "direct"):
        raise InputError(f'MPROF_ADB is "{choice}". Use server, running or direct, or unset it.')
    if choice != "direct":
        server, program = _server_address(), None if choice == "running" else _adb_program()
        if program or choice == "server" or _listens(server):
            from profiler_cli.devices.transport.adb.server import ServerBackend

            ensure_server = partial(_ensure_server, program, *server)
            ensure_server()
            return ServerBackend(*server, ensure_server)
    from profiler_cli.devices.transport.adb.direct import DirectBackend

    return DirectBackend()


def _server_address() -> tuple[str, int]:
    """Read the variables that adb itself reads."""
    host = os.environ.get("ANDROID_ADB_SERVER_ADDRESS") or "127.0.0.1"
    address = f"{host}:{os.environ.get('ANDROID_ADB_SERVER_PORT') or 5037}"
    if given := os.environ.get("ADB_SERVER_SOCKET", "").removeprefix("tcp:"):
        address = f"127.0.0.1:{given}" if given.isdecimal() else given
    try:
        host, _, port = parse_address(address).rpartition(":")
    except ValueError as error:
        raise InputError(
            f'The adb server\'s address "{address}" is not HOST:PORT. Check ADB_SERVER_SOCKET and '
            "ANDROID_ADB_SERVER_PORT."
        ) from error
    return host, int(port)


def _adb_program() -> str | None:
    sdks = filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")))
    paths = [None, *(str(Path(sdk, "platform-tools")) for sdk in sdks)]
    return next(filter(None, (shutil.which("adb", path=path) for path in paths)), None)


def _ensure_server(program: str | None, host: str, port: int) -> None:
    """Start the server unless it runs, as any adb command would."""
    if _listens((host, port)):
        return
    if program is None or host not in ("127.0.0.1", "localhost"):
        raise DisconnectedError(f"No adb server answers at {host}:{port}. Start it or install adb.")
    # Not a pipe, which the server could inherit and hold open.
    with tempfile.TemporaryFile() as log:
        command = [program, "-P", str(port), "start-server"]
        try:
            subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=60, check=True
            )
        except (OSError, subprocess.SubprocessError) as error:
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().rpartition("\n")[2] or error
            raise DeviceError(
                f"{program} cannot start its server: {reason}. Set MPROF_ADB=direct to work "
                "without it."
            ) from error


def _listens(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=2).close()
    except OSError:
        return False
    return True
