"""A transport over one SSH connection, which lasts as long as the command.

One connection means one login, so a password or a hardware key is asked for once. It needs neither
SFTP nor ssh's own multiplexing, which Windows lacks. On the other end, `sh` runs a loop that reads
one request a line. Each request starts with a random token, so that no byte of a file is ever taken
for one. Each reply ends with the token and an exit status.
"""

import contextlib
import re
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify, asking_on_terminal
from profiler_cli.core.text import shell_word
from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.transport.base import (
    ABSENT,
    IDLE_TIMEOUT_S,
    NotReadyError,
    TransferError,
)
from profiler_cli.devices.transport.ssh.client import ANSWERABLE, SshClient, last_line

# `stop PID` kills all that descends from a process. When the connection ends, so does the loop's
# input, and it then leaves behind neither a runner nor the user's data.
_LOOP = r"""exec 2>&1; umask 077; export LC_ALL=C; temporary=; nl='
'; reply() { printf '\036%s %s\n' "$1" "$2"; }
stop() { for status in $(grep -ls "^PPid:.$1\$" /proc/[0-9]*/status); do
set -- "${status%/*}"; set -- "${1#/proc/}"; kill -STOP "$1" && stop "$1"; kill -9 "$1"
done 2>/dev/null; }
trap exit HUP PIPE TERM; trap 'exec >/dev/null 2>&1; stop $$; rm -rf "$temporary"' EXIT
reply "$1" 0
while IFS= read -r line; do
case $line in "$1 "*) eval "${line#* }";; *) break;; esac
done; exit"""
# Machines may share a home folder, so each has a subfolder. Each loop has a temporary one in that,
# which a later loop removes if the machine lost its power.
_FOLDER_SCRIPT = """d=${XDG_CACHE_HOME:-$HOME/.cache}/mprof-remote; mkdir -p "$d" || exit
[ -O "$d" ] || { echo "$d belongs to another user"; exit 1; }
chmod 700 "$d" || exit; d=$d/$(uname -n)
for old in "$d"/unkept.*; do [ -d "/proc/${old##*.}" ] || rm -rf "$old"; done; echo "$$ $d" """
#: No command ends with this status.
_STOPPED = 999
# The file stays empty, and is only opened for reading, so every user can lock it.
_LOCK_SCRIPT = """f=${MPROF_LOCKS:-/tmp}/mprof-ssh.lock; (umask 022; set -C; : >"$f") 2>/dev/null
command exec 9<"$f" && flock -w 2 -E 75 9"""
# Whoever has had that lock shares this one until it logs out, since its files are still needed.
_SHARE_SCRIPT = (
    """f=$f.$(id -u); (set -C; : >"$f") 2>/dev/null; command exec 8<"$f" && flock -n -s 8"""
)
_LOCK_IS_TAKEN = 75
_PIECE_BYTES = 1 << 18
_SLICE_S = 0.25


class SshTransport:
    """A connection to one Linux machine."""

    ends_abandoned_commands = True

    def __init__(
        self, destination: str, name: str, notify: Notify, timeout_s: float = IDLE_TIMEOUT_S
    ) -> None:
        """`timeout_s` bounds a login that asks the user nothing."""
        self.serial, self.folder, self.temporary_folder = name, "", ""
        self._destination, self._notify, self._timeout_s = destination, notify, timeout_s
        self._token = secrets.token_hex(12)
        self._client: SshClient | None = None
        self._prompt_s, self._loop_pid, self._unread = 0.0, "", b""

    def connect(self, authorise_s: float) -> None:
        """Log in. On a terminal, ssh may ask its questions for `authorise_s`, now and later."""
        self.close()
        self._prompt_s = max(self._prompt_s, authorise_s)
        try:
            self._log_in(may_prompt=False)
        except NotReadyError as error:
            if not (error.state in ANSWERABLE and self._prompt_s and _has_terminal()):
                raise
            self._notify(asking_on_terminal(f"Logging in to {self.serial}"), None)
            self._log_in(may_prompt=True)
            self._notify(f"Logged in to {self.serial}", None)
        if old := self._loop_pid:
            # sshd may not have noticed that the last connection broke, and then its loop lives on.
            is_ours = f"grep -qs {self._token} /proc/{old}/cmdline"
            self._ask(f"{is_ours} && {{ stop {old}; kill {old}; }}")
        status, text = self._ask(f"({_FOLDER_SCRIPT})")
        if status:
            self.close()
            raise DeviceError(
                f"{self.serial} has no private folder for mprof's files: {last_line(text)}. Make "
                "room in its home folder, or set XDG_CACHE_HOME there."
            )
        self._loop_pid, _, self.folder = text.strip().rpartition("\n")[2].partition(" ")
        self.temporary_folder = f"{self.folder}/unkept.{self._loop_pid}"
        self._ask(f"temporary={shlex.quote(self.temporary_folder)}")

    def _log_in(self, may_prompt: bool) -> None:
        # The account's own shell may be fish or csh, so it gets only plain words.
        client = SshClient(self._destination, f"exec sh -s {self._token}", may_prompt)
        timeout_s, banner = self._prompt_s if may_prompt else self._timeout_s, bytearray()
        self._unread = b""
        try:
            # The braces make sh read the whole loop before it runs any of it.
            client.write(f"{{ {_LOOP}\n}}\n".encode())
            self._read_reply(client, _within(timeout_s, banner))
        except EOFError:
            raise client.refusal(self.serial, banner.decode(errors="replace")) from None
        except TimeoutError:
            client.close()
            cause = f"did not let mprof log in within {timeout_s:g} s"
            remedy = f"Check that ssh {shell_word(self._destination)} works."
            raise NotReadyError(self.serial, ABSENT, cause, remedy) from None
        except BaseException:
            client.close()
            raise
        self._client = client

    def shell(self, command: str, on_data: Callable[[bytes], None]) -> None:
        """Run a command in the background, so that the loop notices the connection's end."""
        job = f'{{ (eval {shlex.quote(command)}); reply "$1" $?; }} 8<&- 9<&- &'
        with self._connected() as client:
            self._send(client, f"wait; {job}")
            try:
                self._read_reply(client, on_data)
                return
            except (EOFError, DisconnectedError):
                raise
            except Exception as error:  # the login is kept, since another may need a password
                reason = error
            self._send(client, f'stop $$; wait; reply "$1" {_STOPPED}')
            discard = _within(IDLE_TIMEOUT_S, bytearray())
            while self._read_reply(client, discard) != _STOPPED:
                pass
        raise reason

    def push(self, file: Path, remote_path: str, on_sent: Callable[[int], None]) -> None:
        """Send a file's bytes as the loop's input. After a failed write, the rest is discarded."""
        size, output = file.stat().st_size, bytearray()
        store = f"cat >{shlex.quote(remote_path)} || {{ cat >/dev/null; false; }}"
        with file.open("rb") as source, self._connected() as client:
            self._send(client, f'reply "$1" 0; head -c {size} | {{ {store}; }}; reply "$1" $?')
            self._read_reply(client, _within(IDLE_TIMEOUT_S, output))  # sh may read ahead till then
            while source.tell() < size:
                if not (piece := source.read(min(_PIECE_BYTES, size - source.tell()))):
                    raise DeviceError(f"{file} was changed while it was being sent.")
                client.write(piece)
                on_sent(source.tell())
            # ssh's buffers hold megabytes, which a slow link may need minutes for.
            status = self._read_reply(client, output.extend)
        if status:
            raise TransferError(last_line(output.decode(errors="replace")))

    def pull(self, remote_path: str, file: Path) -> None:
        """Copy a file from the machine."""
        with file.open("wb") as copy, self._connected() as client:
            self._send(client, f'cat {shlex.quote(remote_path)}; reply "$1" $?')
            status = self._read_reply(client, copy.write)
        if status:
            file.unlink()
            raise TransferError(f"Cannot read {remote_path} on {self.serial}.")

    def try_lock(self) -> bool:
        """Wait a moment for the machine's lock, and keep it until `unlock` or the connection's end.

        A machine without util-linux's `flock` cannot be locked, and counts as free.
        """
        if self._ask(_LOCK_SCRIPT)[0] == _LOCK_IS_TAKEN:
            return False
        self._ask(_SHARE_SCRIPT)
        return True

    def has_other_users(self) -> bool:
        """With the lock, tell whether another connection to this account still needs its files."""
        # A try that fails still gives up this connection's share.
        return self._ask("flock -n -E 75 -x 8; s=$?; flock -s 8; (exit $s)")[0] == _LOCK_IS_TAKEN

    def unlock(self) -> None:
        """Give the machine's lock back."""
        with contextlib.suppress(DisconnectedError):
            self._ask("flock -u 9")

    def release(self) -> None:
        """Do nothing, since a machine takes any number of connections."""

    def close(self) -> None:
        """Log out, which ends whatever still runs."""
        client, self._client = self._client, None
        if client:
            client.close()

    def _ask(self, script: str) -> tuple[int, str]:
        """Run a short script in the loop's own shell, and return its status and output."""
        output = bytearray()
        with self._connected() as client:
            self._send(client, f'{script}\nreply "$1" $?')
            status = self._read_reply(client, _within(IDLE_TIMEOUT_S, output))
        return status, output.decode(errors="surrogateescape")

    @contextlib.contextmanager
    def _connected(self) -> Iterator[SshClient]:
        """Yield the client for one request. If that is cut short, the connection is closed."""
        if (client := self._client) is None:
            raise DisconnectedError(f"The connection to {self.serial} has been closed.")
        try:
            yield client
        except (EOFError, TimeoutError) as error:
            self._client = None
            reason = last_line(client.close())
            raise DisconnectedError(f"The connection to {self.serial} broke: {reason}.") from error
        except BaseException:
            self.close()
            raise

    def _send(self, client: SshClient, script: str) -> None:
        one_line = shlex.quote(script).replace("\n", """'"$nl"'""")
        client.write(f"{self._token} eval {one_line}\n".encode(errors="surrogateescape"))

    def _read_reply(self, client: SshClient, on_data: Callable[[bytes], object]) -> int:
        """Pass on the output up to the reply's end, and return the status."""
        start = f"\x1e{self._token} ".encode()
        ending, data, self._unread = re.compile(start + rb"(\d+)\n"), self._unread, b""
        while not (end := ending.search(data)):
            # What may be the first part of the ending waits for the next piece.
            before, separator, after = data.rpartition(start[:1])
            held = separator + after if separator and len(after) < len(start) + 3 else b""
            on_data(before if held else data)
            data = held + client.read(_SLICE_S)
        self._unread = data[end.end() :]
        on_data(data[: end.start()])
        return int(end[1])


def _within(timeout_s: float, output: bytearray) -> Callable[[bytes], None]:
    """Return a reader that collects output, and raises TimeoutError once the time is up."""
    deadline = time.monotonic() + timeout_s

    def on_data(data: bytes) -> None:
        output.extend(data)
        if not data and time.monotonic() > deadline:
            raise TimeoutError

    return on_data


def _has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
