"""mprof's files on a remote device. Each is named by its content, pushed once and verified."""

import contextlib
import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from shlex import quote

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify
from profiler_cli.core.text import shell_word
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import IDLE_TIMEOUT_S, TransferError, Transport

#: The least recently used files are removed when a push would take the folder past this size.
_MAX_KEPT_BYTES = 2 << 30
_SPARE_BYTES = 1 << 20
_SLOWEST_HASHING_BYTES_PER_S = 5e6


class RemoteFileCache:
    """The cache folder on one device."""

    def __init__(self, transport: Transport, device: str, notify: Notify) -> None:
        self._transport, self._device, self._notify = transport, device, notify
        self._sessions, self._in_use = 0, set[str]()

    @property
    def _root(self) -> str:
        return self._transport.folder

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Protect the files of `put` from eviction, until the last such block has ended."""
        self._sessions += 1
        try:
            yield
        finally:
            self._sessions -= 1
            if not self._sessions:
                self._in_use.clear()

    def put(self, files: Mapping[str, Path], what: str, keep: bool = True) -> str:
        """Put files in one folder under the given relative names, and return that folder."""
        listed = "".join(f"{sha256_of(path)} {name}\0" for name, path in sorted(files.items()))
        key = hashlib.sha256(listed.encode()).hexdigest()[:24]
        folder = f"{self._root if keep else self._transport.temporary_folder}/{key}"
        # A file gets its final name only after its hash is checked, so the size is enough here.
        sizes = "find . -type f -exec stat -c '%s %n' {} +"
        script = f"mkdir -p {quote(folder)} && cd {quote(folder)} && touch . && {sizes}"
        self._in_use.add(folder)
        present = self._run(script, f"make {self._root}").splitlines()
        missing = {n: p for n, p in files.items() if f"{p.stat().st_size} ./{n}" not in present}
        if missing:
            self.push_all(missing, folder, what)
        return folder

    def remove_temporary(self) -> None:
        """Remove the files that were put with `keep=False`."""
        self._remove(self._transport.temporary_folder)

    def scratch_folder(self) -> str:
        """Make an empty folder for one process's outputs."""
        folder = f"{self._transport.temporary_folder}/outputs"
        self._run(f"rm -rf {quote(folder)} && mkdir -p {quote(folder)}", f"make {folder}")
        return folder

    def clean(self) -> int:
        """Remove everything, and return how many bytes that was."""
        root = quote(self._root)
        script = f"if [ -d {root} ]; then du -sk {root} && rm -rf {root}; else echo 0; fi"
        return 1024 * int(self._run(script, f"remove {root}", 10 * IDLE_TIMEOUT_S).split()[0])

    def push_all(self, files: Mapping[str, Path], folder: str, what: str) -> None:
        """Push files to a folder, under the given relative names."""
        total, done = sum(path.stat().st_size for path in files.values()), 0
        label = f"Pushing {what} to {self._device} ({format_bytes(total)})"
        # A push that was cut short leaves its draft behind, unless logging out removes the folder.
        drafts = self._transport.temporary_folder
        shell.run(self._transport, f"mkdir -p {quote(drafts)}; rm -f {quote(drafts)}/*.part")
        self._make_room(total)
        self._require_room(total, what)
        for name, path in files.items():
            self._notify(label, done / (total or 1))
            draft = f"{drafts}/{secrets.token_hex(8)}.part"

            def on_sent(sent: int, done: int = done) -> None:
                self._notify(label, (done + sent) / (total or 1))

            try:
                self._transport.push(path, draft, on_sent)
            except TransferError as error:
                shell.run(self._transport, f"rm -f {quote(draft)}")
                self._require_room(total - done, what)
                raise DeviceError(f"{self._device} rejected {what}: {error}.") from error
            self._verify_and_rename(path, draft, f"{folder}/{name}", what)
            done += path.stat().st_size

    def _verify_and_rename(self, path: Path, draft: str, destination: str, what: str) -> None:
        timeout_s = IDLE_TIMEOUT_S + path.stat().st_size / _SLOWEST_HASHING_BYTES_PER_S
        found = self._run(f"sha256sum < {quote(draft)}", f"check {what}", timeout_s)
        if not found.startswith(sha256_of(path)):
            shell.run(self._transport, f"rm -f {quote(draft)}")
            raise DeviceError(f"{what} arrived damaged on {self._device}. Check its connection.")
        parent = quote(str(PurePosixPath(destination).parent))
        draft = quote(draft)
        script = f"chmod 755 {draft} && mkdir -p {parent} && mv {draft} {quote(destination)}"
        self._run(script, f"store {what}")

    def _make_room(self, needed: int) -> None:
        """Remove the least recently used folders, as far as the limit or the disk requires."""
        listed = shell.run(self._transport, f"cd {quote(self._root)} && du -sk $(ls -tr)").text
        found = re.findall(r"(?m)^(\d+)\s+([0-9a-f]{24})$", listed)
        sizes = {f"{self._root}/{name}": 1024 * int(kibibytes) for kibibytes, name in found}
        excess = sum(sizes.values()) + needed - _MAX_KEPT_BYTES
        if (free := self._free_bytes()) is not None:
            excess = max(excess, needed + _SPARE_BYTES - free)
        if excess > 0 and self._transport.has_other_users():
            return  # which folders they need is not known
        for folder, size in sizes.items():
            if excess > 0 and folder not in self._in_use:
                self._remove(folder)
                excess -= size

    def _remove(self, folder: str) -> None:
        self._run(f"rm -rf {quote(folder)}", f"remove {folder}")

    def _free_bytes(self) -> int | None:
        # The columns are the size, the used and the available space. A long name wraps the line.
        text = shell.run(self._transport, f"df -k {quote(self._root)}").text
        columns = re.search(r"\s\d+\s+\d+\s+(\d+)\s+\d+%", text)
        return 1024 * int(columns[1]) if columns else None

    def _require_room(self, needed: int, what: str) -> None:
        if (free := self._free_bytes()) is not None and free < needed + _SPARE_BYTES:
            raise DeviceError(
                f"The storage of {self._device} is full: {what} needs {format_bytes(needed)} and "
                f"1 MiB to spare, but only {format_bytes(free)} is free. To remove mprof's files, "
                f"run: mprof devices clean --device {shell_word(self._device)}"
            )

    def _run(self, script: str, purpose: str, timeout_s: float = IDLE_TIMEOUT_S) -> str:
        """Run a script and return its output, or raise DeviceError that names its `purpose`."""
        finished = shell.run(self._transport, script, timeout_s)
        if finished.status:
            reason = finished.text.rpartition("\n")[2]
            raise DeviceError(f"Cannot {purpose} on {self._device}: {reason}")
        return finished.text
