"""A sweep's folder: the record, and a journal from which an unfinished run goes on.

The journal is the truth, and the record a view of it. It gets one line for each point, so saving
costs the same however many came before, and a crash can spoil only the last line.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout

from profiler_cli.core.atomic_write import (
    SWEEP_JOURNAL,
    SWEEP_RECORD,
    check_writable,
    write_atomically,
)
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.locks import holder_of, named_as_holder
from profiler_cli.core.record import Record, Result
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import (
    Device,
    RequestedBackend,
    UnsupportedOptionError,
    resolve_backend,
)
from profiler_cli.report.json_format import render_json

FORMAT_VERSION = 1
_OPENING = b'{"type":"started"'
#: After rewriting the record, the sweep waits this many times as long before it does so again.
_RECORD_PAUSE = 50


class Started(msgspec.Struct, tag="started"):
    """The journal's first line."""

    format_version: int
    time: datetime | None = None


class Saved(msgspec.Struct, tag="point"):
    """A point that has run. A later line with the same key replaces it."""

    #: The hash of the model, the settings and the device's name.
    key: str
    #: The hash of what the device was, and of the software that ran.
    stamp: str
    results: Annotated[tuple[Result, ...], msgspec.Meta(min_length=1)]

    @property
    def is_ok(self) -> bool:
        """Whether the point need not run again."""
        return all(result.status == "ok" for result in self.results)


class Ended(msgspec.Struct, tag="ended"):
    """The line that says that a run reached its last point."""

    time: datetime
    failures: int


_Line = Started | Saved | Ended


@dataclass(frozen=True, slots=True)
class Journal:
    """What the runs so far have left."""

    points: dict[str, Saved]
    ends: tuple[Ended, ...]
    #: When the first of them began.
    since: datetime | None = None


def stamp(device: Device, runtime: str, backend: RequestedBackend) -> str:
    """Hash what a device is, and the software that would run on it."""
    version, info = None, device.info
    with contextlib.suppress(UnsupportedOptionError, DeviceError):
        version = device.runtime_version(runtime, resolve_backend(device, runtime, backend))
    facts = (info.processor, info.os, info.model, info.serial, info.os_build, info.cores)
    # An emulated board has the name and the facts of the real one.
    source = [info.source] if info.capabilities.is_bare_metal else []
    return digest([*facts, version, __version__, *source])


class SweepFolder:
    """The files of one sweep."""

    def __init__(self, path: Path) -> None:
        self.path, self.record_path = path, path / SWEEP_RECORD
        self._journal_path = path / SWEEP_JOURNAL
        self._record_due = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder, and keep other commands out of it."""
        lock = FileLock(path := self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"Another command is writing to {self.path}: {holder_of(path)}. Use another -o."
            ) from error
        except OSError as error:
            cause = "it is a file" if self.path.is_file() else error.strerror
            raise InputError(f"Cannot use {self.path} as a folder: {cause}.") from error
        try:
            for draft in self.path.glob(".mprof-*.tmp"):  # left by a command that was killed
                draft.unlink()
            check_writable(self.record_path)
            with named_as_holder(path):
                yield
        finally:
            lock.release()

    def read(self) -> Journal:
        """Read the journal. A line that a crash or a full disk cut short counts for nothing."""
        points, ends, since, decoder = {}, [], None, msgspec.json.Decoder(_Line)
        with contextlib.suppress(FileNotFoundError), self._journal_path.open("rb") as file:
            if not _OPENING.startswith(file.readline(len(_OPENING)).strip()):
                raise InputError(f"{self._journal_path} is not mprof's. Use another -o.")
            file.seek(0)
            for text in file:
                try:
                    line = decoder.decode(text)
                except (msgspec.DecodeError, UnicodeError):
                    continue
                if isinstance(line, Started) and line.format_version > FORMAT_VERSION:
                    raise InputError(f"{self.path} is from a later version of mprof. Upgrade it.")
                if isinstance(line, Saved):
                    points[line.key] = line
                elif isinstance(line, Ended):
                    ends.append(line)
                else:
                    since = line.time
        return Journal(points, tuple(ends), since)

    def start_anew(self) -> None:
        """Begin another journal."""
        self._journal_path.unlink(missing_ok=True)
        self.append(Started(FORMAT_VERSION, datetime.now(UTC)))

    def put_record_aside(self, journal: Journal) -> Path | None:
        """Keep the old record under another name, and return that."""
        # A run that was killed may have more in its journal than in its record.
        if journal.points and not (journal.ends and self.record_path.exists()):
            results = (result for saved in journal.points.values() for result in saved.results)
            self.write_record(Record(results=tuple(results)))
        if not self.record_path.exists():
            return None
        written = datetime.fromtimestamp(self.record_path.stat().st_mtime, UTC)
        names = (f"results-{written:%Y%m%dT%H%M%SZ}{'_' * n}.json" for n in itertools.count())
        kept = next(path for name in names if not (path := self.path / name).exists())
        return self.record_path.rename(kept)

    def append(self, line: _Line) -> None:
        """Add a line, and flush it to the disk."""
        try:
            with self._journal_path.open("a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                    file.write(b"" if file.read(1) == b"\n" else b"\n")
                file.write(msgspec.json.encode(line) + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"Cannot write {self._journal_path}: {error.strerror}.") from error

    @property
    def record_is_due(self) -> bool:
        """Whether the record can be brought up to date without slowing the sweep."""
        return monotonic() >= self._record_due

    def write_record(self, record: Record) -> None:
        """Replace the record."""
        started = monotonic()
        write_atomically(self.record_path, render_json(record))
        self._record_due = started + _RECORD_PAUSE * (monotonic() - started)
