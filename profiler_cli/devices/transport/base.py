"""What either way of reaching a phone provides."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.driver import DisconnectedError, HealthCheck

#: How long a phone may ignore a request before its link is taken as broken.
IDLE_TIMEOUT_S = 30.0
#: How long a phone may take to accept a connection or to greet.
CONNECT_TIMEOUT_S = 5.0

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
    """A phone is in a state that cannot be used."""

    def __init__(self, serial: str, state: str) -> None:
        self.serial, self.state = serial, state
        self.remedy = _REMEDIES.get(state, "Start Android on it.")
        words = {ABSENT: "cannot be reached", NO_PERMISSION: "cannot be opened"}
        super().__init__(f"{serial} {words.get(state, f'is {state}')}. {self.remedy}")


class TransferError(DeviceError):
    """The phone refused to write or read a file."""


class Transport(Protocol):
    """A way to one phone. Calls go one at a time, and raise DisconnectedError when it breaks."""

    serial: str

    def connect(self, authorise_s: float) -> None:
        """Reach the phone anew, or raise NotReadyError. Its user gets so long to allow it."""

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        """Run a command to the end of its output.

        `on_data` also gets nothing, a few times a second, and may raise to give up.
        """

    def push(self, file: Path, place: str, on_sent: Callable[[int], None]) -> None:
        """Copy a file to the phone, telling how many bytes have gone."""

    def pull(self, place: str, file: Path) -> None:
        """Copy a file from the phone."""

    def release(self) -> None:
        """Let others have the phone until the next call, unless its user would be asked again."""

    def close(self) -> None:
        """Let go of the phone."""


class AdbBackend(Protocol):
    """A way to all phones."""

    def serials(self) -> list[str]:
        """List the phones that are attached, in any state."""

    def transport(self, serial: str) -> Transport:
        """Return a link to one of those, or to HOST:PORT. It is not connected yet."""

    def check(self) -> HealthCheck:
        """Say how phones are reached, and what keeps some from being seen."""


def is_address(serial: str) -> bool:
    """Tell HOST:PORT from a serial number."""
    host, _, port = serial.rpartition(":")
    return bool(host) and port.isdecimal()
