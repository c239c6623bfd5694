"""Start the system's `ssh`, and explain why it did not get in.

No option here concerns host keys, identities or proxies, so the user's settings for those apply.
"""

import contextlib
import io
import queue
import re
import shutil
import subprocess
import tempfile
import threading

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.text import shell_word
from profiler_cli.devices.transport.base import ABSENT, IDLE_TIMEOUT_S, NotReadyError

UNKNOWN_KEY, CHANGED_KEY = "unknown host key", "changed host key"
NEEDS_PASSWORD, KEY_REJECTED, NO_SHELL = "needs a password", "key rejected", "no shell"
#: The states that an answer on the terminal may get past. A key may have a passphrase.
ANSWERABLE = (UNKNOWN_KEY, NEEDS_PASSWORD, KEY_REJECTED)
_OPTIONS = (
    "ClearAllForwardings=yes",
    "ControlMaster=no",  # an open master is still used, but no other session depends on ours
    "ForwardAgent=no",
    "ForwardX11=no",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ServerAliveCountMax=3",
    f"ServerAliveInterval={IDLE_TIMEOUT_S / 3:.0f}",
)
_OWN_FAILURE = 255
_PIECE_BYTES = 1 << 16
_EXIT_TIMEOUT_S = 2.0


class SshClient:
    """One `ssh` process, which runs a command on the other machine."""

    def __init__(self, destination: str, command: str, may_prompt: bool) -> None:
        program = shutil.which("ssh")
        if program is None:
            raise DeviceError("ssh is not on PATH. Install OpenSSH's client.")
        options = _OPTIONS if may_prompt else (*_OPTIONS, "BatchMode=yes")
        self._destination, self._errors = destination, tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [program, *(f"-o{option}" for option in options), "--", destination, command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # BatchMode does not reach a jump host's ssh, but with no terminal that cannot ask.
            start_new_session=not may_prompt,
        )
        self._pieces = queue.SimpleQueue[bytes]()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        """Read in a thread, since Windows cannot wait for a pipe with a timeout."""
        assert isinstance(self._process.stdout, io.BufferedReader)
        with self._process.stdout as output:
            while piece := output.read1(_PIECE_BYTES):
                self._pieces.put(piece)
        self._pieces.put(b"")

    def read(self, timeout_s: float) -> bytes:
        """Return the next output, which is empty if none came in time, or raise EOFError."""
        try:
            piece = self._pieces.get(timeout=timeout_s)
        except queue.Empty:
            return b""
        if not piece:
            raise EOFError
        return piece

    def write(self, data: bytes) -> None:
        """Send input to the command, or raise EOFError."""
        assert self._process.stdin
        try:
            self._process.stdin.write(data)
            self._process.stdin.flush()
        except OSError as error:
            raise EOFError from error

    def close(self) -> str:
        """End the command's input and then the process, and return ssh's messages."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.terminate()  # which lets ssh put the terminal's echo back
            self._process.wait()
        with self._errors as errors:
            errors.seek(0)
            return errors.read().decode(errors="replace").strip()

    def refusal(self, device: str, output: str) -> NotReadyError:
        """Close a client that ended before its command answered, and return the reason."""
        said, login = self.close(), f"ssh {shell_word(self._destination)}"
        denied = re.search(r"Permission denied \((.*)\)", said)
        if "HOST IDENTIFICATION HAS CHANGED" in said:
            cause = "has another host key than before, so it may be another machine"
            remedy = f"If it was reinstalled, run {login} to see how to remove the old key."
            return NotReadyError(device, CHANGED_KEY, cause, remedy)
        if "Host key verification failed" in said:
            remedy = f"Run {login} once, and check the fingerprint. In CI, add it to known_hosts."
            return NotReadyError(device, UNKNOWN_KEY, "has an unknown host key", remedy)
        if denied and re.search("password|keyboard-interactive", denied[1]):
            cause = "asks for a password, and got none that it accepts"
            remedy = f"Log in with a key: ssh-copy-id {shell_word(self._destination)}"
            return NotReadyError(device, NEEDS_PASSWORD, cause, remedy)
        if denied:
            remedy = "Check the user name. If your key has a passphrase, load it with ssh-add."
            return NotReadyError(device, KEY_REJECTED, "accepts none of your keys", remedy)
        if self._process.returncode == _OWN_FAILURE:
            cause = f"cannot be reached: {last_line(said).removeprefix('ssh: ')}"
            return NotReadyError(device, ABSENT, cause, f"Check that {login} works.")
        cause = f"did not start a shell: {last_line(said or output)}"
        return NotReadyError(device, NO_SHELL, cause, "mprof needs an account on Linux with sh.")


def last_line(text: str) -> str:
    """Return the end of a program's messages, for the middle of a sentence."""
    return text.strip().rpartition("\n")[2].rstrip(". \r") or "no reason was given"
