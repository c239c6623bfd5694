"""mprof's files on a phone: named by their content, pushed once, and whole or absent."""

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
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import IDLE_TIMEOUT_S, TransferError, Transport

ROOT = "/data/local/tmp/mprof"
_UNKEPT = f"{ROOT}/unkept"
#: What was used longest ago goes when a push would take the folder past this.
_MOST_KEPT_BYTES = 2 << 30
_SPARE_BYTES = 1 << 20
_SLOWEST_HASHING_BYTES_PER_S = 5e6


class RemoteFileCache:
    """The folder on one phone."""

    def __init__(self, transport: Transport, device: str, notify: Notify) -> None:
        self._transport, self._device, self._notify = transport, device, notify
        self._sessions, self._in_use = 0, set[str]()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep all that is put from being removed for room, until the last such block ends."""
        self._sessions += 1
        try:
            yield
        finally:
            self._sessions -= 1
            if not self._sessions:
                self._in_use.clear()

    def put(self, files: Mapping[str, Path], what: str, keep: bool = True) -> str:
        """Have files lie together under the given relative names, and return their folder."""
        listed = "".join(f"{sha256_of(path)} {name}\0" for name, path in sorted(files.items()))
        folder = f"{ROOT if keep else _UNKEPT}/{hashlib.sha256(listed.encode()).hexdigest()[:24]}"
        # A file gets its name only once it is checked, so its size is proof enough.
        sizes = "find . -type f -exec stat -c '%s %n' {} +"
        script = f"mkdir -p {folder} && cd {folder} && touch . && {sizes}"
        self._in_use.add(folder)
        there = self._require(script, f"make {ROOT}").splitlines()
        missing = {n: p for n, p in files.items() if f"{p.stat().st_size} ./{n}" not in there}
        if missing:
            self.push_all(missing, folder, what)
        return folder

    def remove_unkept(self) -> None:
        """Remove what was put with no wish to `keep` it."""
        self._require(f"rm -rf {_UNKEPT}", f"remove {_UNKEPT}")

    def scratch_folder(self) -> str:
        """Make an empty folder for one process's outputs."""
        folder = f"{ROOT}/outputs"
        self._require(f"rm -rf {folder} && mkdir -p {folder}", f"make {folder}")
        return folder

    def clean(self) -> int:
        """Remove everything, and return how many bytes that was."""
        script = f"if [ -d {ROOT} ]; then du -sk {ROOT} && rm -rf {ROOT}; else echo 0; fi"
        return 1024 * int(self._require(script, f"remove {ROOT}", 10 * IDLE_TIMEOUT_S).split()[0])

    def push_all(self, files: Mapping[str, Path], folder: str, what: str) -> None:
        """Have files lie in a folder, under the given relative names."""
        total, behind = sum(path.stat().st_size for path in files.values()), 0
        label = f"Pushing {what} to {self._device} ({format_bytes(total)})"
        shell.run(self._transport, f"rm -f {ROOT}/*.part")  # left by a push that was cut short
        self._make_room(total)
        self._require_room(total, what)
        for name, path in files.items():
            self._notify(label, behind / (total or 1))
            draft = f"{ROOT}/{secrets.token_hex(8)}.part"

            def on_sent(sent: int, behind: int = behind) -> None:
                self._notify(label, (behind + sent) / (total or 1))

            try:
                self._transport.push(path, draft, on_sent)
            except TransferError as error:
                shell.run(self._transport, f"rm -f {draft}")
                self._require_room(total - behind, what)
                raise DeviceError(f"{self._device} refused {what}: {error}.") from error
            self._verify_and_name(path, draft, f"{folder}/{name}", what)
            behind += path.stat().st_size

    def _verify_and_name(self, path: Path, draft: str, place: str, what: str) -> None:
        wait_timeout_s = IDLE_TIMEOUT_S + path.stat().st_size / _SLOWEST_HASHING_BYTES_PER_S
        found = self._require(f"sha256sum < {draft}", f"check {what}", wait_timeout_s)
        if not found.startswith(sha256_of(path)):
            shell.run(self._transport, f"rm -f {draft}")
            raise DeviceError(f"{what} arrived damaged on {self._device}. Try another cable.")
        parent = quote(str(PurePosixPath(place).parent))
        script = f"chmod 755 {draft} && mkdir -p {parent} && mv {draft} {quote(place)}"
        self._require(script, f"store {what}")

    def _make_room(self, needed: int) -> None:
        """Remove the folders that were used longest ago, as far as the limit or the disk asks."""
        listed = shell.run(self._transport, f"cd {ROOT} && du -sk $(ls -tr)").text
        found = re.findall(r"(?m)^(\d+)\s+([0-9a-f]{24})$", listed)
        sizes = {f"{ROOT}/{name}": 1024 * int(kibibytes) for kibibytes, name in found}
        excess = sum(sizes.values()) + needed - _MOST_KEPT_BYTES
        if (free := self._free_bytes()) is not None:
            excess = max(excess, needed + _SPARE_BYTES - free)
        for folder, size in sizes.items():
            if excess > 0 and folder not in self._in_use:
                self._require(f"rm -rf {folder}", f"remove {folder}")
                excess -= size

    def _free_bytes(self) -> int | None:
        # The figures are the size, the used and the available space. A long name wraps the line.
        text = shell.run(self._transport, f"df -k {ROOT}").text
        figures = re.search(r"\s\d+\s+\d+\s+(\d+)\s+\d+%", text)
        return 1024 * int(figures[1]) if figures else None

    def _require_room(self, needed: int, what: str) -> None:
        if (free := self._free_bytes()) is not None and free < needed + _SPARE_BYTES:
            raise DeviceError(
                f"The storage of {self._device} is full: {what} needs {format_bytes(needed)} and "
                "1 MiB to spare, and "
                f'{format_bytes(free)} is free. "mprof devices clean" removes mprof\'s files.'
            )

    def _require(self, script: str, purpose: str, wait_timeout_s: float = IDLE_TIMEOUT_S) -> str:
        finished = shell.run(self._transport, script, wait_timeout_s)
        if finished.status:
            reason = finished.text.rpartition("\n")[2]
            raise DeviceError(f"Cannot {purpose} on {self._device}: {reason}")
        return finished.text
