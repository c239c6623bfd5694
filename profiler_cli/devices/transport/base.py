"""The interface of a transport to a remote device, and the reasons why one may not be ready."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.driver import DisconnectedError, HealthCheck

#: How long a device may ignore a request before the connection counts as broken.
IDLE_TIMEOUT_S = 30.0
#: How long a device may take to accept a connection or to complete the handshake.
CONNECT_TIMEOUT_S = 5.0
ADB_FOLDER = "/data/local/tmp/mprof"
ADB_TEMPORARY_FOLDER = f"{ADB_FOLDER}/unkept"

ABSENT, BUSY, OFFLINE = "absent", "busy", "offline"
NO_PERMISSION, UNAUTHORISED, UNPAIRED = "no permission", "unauthorised", "not paired"
_REMEDIES = {
    ABSENT: "Check the cable or the address, and that debugging is on.",
    BUSY: (
        "Another program holds its USB interface. If that is adb, put adb on PATH. If it is"
        " mprof, give it longer with --wait."
    ),
    OFFLINE: "It does not answer. Unplug it and plug it in again, or restart its debugging.",
    NO_PERMISSION: (
        "This user may not open its USB device. On Linux, install the udev rules (Debian's "
        "android-sdk-platform-tools-common), join the group plugdev, and log in again. On Windows, "
        "give it the WinUSB driver, or install adb."
    ),
    UNAUTHORISED: 'When it asks "Allow USB debugging?", tick "Always allow" and accept.',
    UNPAIRED: 'Wireless debugging needs adb. Install that, and run "adb pair".',
    "detached": 'Give it back to adb with "adb attach".',
}


class NotReadyError(DisconnectedError):
    """A device is in a state in which it cannot be used."""

    def __init__(self, serial: str, state: str, cause: str = "", remedy: str = "") -> None:
        """The default `cause` and `remedy` are those of a phone in that state."""
        self.serial, self.state = serial, state
        self.remedy = remedy or _REMEDIES.get(state, "Start Android on it.")
        words = {ABSENT: "cannot be reached", NO_PERMISSION: "cannot be opened"}
        super().__init__(f"{serial} {cause or words.get(state, f'is {state}')}. {self.remedy}")


class TransferError(DeviceError):
    """The device rejected the reading or writing of a file."""


class Transport(Protocol):
    """A connection to one device. Calls go one at a time, and may raise DisconnectedError."""

    serial: str
    #: The folder on the device for mprof's files. It is known once the transport has connected.
    folder: str
    #: A folder in that one for what is not kept. It may differ after a reconnection.
    temporary_folder: str
    #: Whether a command is sure to end when `shell` gives it up.
    ends_abandoned_commands: bool

    def connect(self, authorise_s: float) -> None:
        """Connect, or raise NotReadyError. The user gets `authorise_s` to allow the connection."""

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        """Run a command to the end of its output.

        `on_data` is also called with empty bytes a few times a second, and may raise to give up.
        """

    def push(self, file: Path, remote_path: str, on_sent: Callable[[int], None]) -> None:
        """Copy a file to the device, and report the bytes sent so far to `on_sent`."""

    def pull(self, remote_path: str, file: Path) -> None:
        """Copy a file from the device."""

    def has_other_users(self) -> bool:
        """Tell whether another connection is known to need its files in `folder`."""

    def release(self) -> None:
        """Free the device until the next call, unless its user would then be prompted again."""

    def close(self) -> None:
        """Close the connection."""


class AdbBackend(Protocol):
    """A way to reach all ADB devices: through adb's server, or directly."""

    def serials(self) -> list[str]:
        """List the phones that are attached, in any state."""

    def transport(self, serial: str) -> Transport:
        """Return a transport to a serial or to HOST:PORT. It is not connected yet."""

    def check(self) -> HealthCheck:
        """Report how phones are reached, and why some may not be visible."""


def is_address(serial: str) -> bool:
    """Tell whether a serial has the form HOST:PORT."""
    host, _, port = serial.rpartition(":")
    return bool(host) and port.isdecimal()
