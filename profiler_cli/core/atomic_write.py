"""Write files so that a failure never leaves half of one."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs, note_output

#: The two files in a sweep's folder.
SWEEP_RECORD, SWEEP_JOURNAL = "results.json", "points.jsonl"
_MAX_NAME_LENGTH = 120


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Reject a file that cannot be written, that the command reads, or that a person wrote.

    `sources` are inputs that are known before they are read.
    """
    try:
        note_inputs(file_around(source) or source for source in sources)
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file in it.")
        note_output(path)
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        if not is_stream(path):
            if not path.resolve().parent.is_dir():
                raise InputError(
                    f"Cannot write {path}: there is no folder {path.parent}. Create it first."
                )
            _try_writing(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def file_around(path: Path) -> Path | None:
    """Return the file that a path leads into, as `bundle.task/model.tflite` does, if any."""
    return next((parent for parent in path.parents if os.path.isfile(parent)), None)  # noqa: PTH113


def check_folder(folder: Path) -> None:
    """Reject a folder that files cannot be written to. The folder need not exist yet."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {folder}: {nearest} is a file. Choose another.")
        _try_writing(nearest / "file")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error


def folder_names(titles: Iterable[str]) -> list[str]:
    """Turn titles into names that any file system takes, and that differ by more than case."""
    names: dict[str, str] = {}
    for title in titles:
        words = re.sub(r"[^A-Za-z0-9.-]+", "_", title).strip("_.-")
        name = stem = words[:_MAX_NAME_LENGTH] or "model"
        for number in itertools.count(2):
            if name.lower() not in names:
                break
            name = f"{stem}_{number}"
        names[name.lower()] = name
    return list(names.values())


def reject_report_name(model: Path) -> None:
    """Catch an `-o` that was meant for the report, on a command that writes a model."""
    if model.suffix.lower() in (".json", ".csv", ".md", ".html", ".xml"):
        raise InputError(f"-o names the model to write. For a report, add --save {model}.")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a temporary file beside `path`, then rename it to `path`."""
    write_together({path: content})


def write_together(contents: Mapping[Path, str | bytes]) -> None:
    """Write files that belong together. None is replaced until all are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            note_output(path)
            if is_stream(path):
                path.write_bytes(data)
                continue
            drafts[path] = _draft_path(path)
            with drafts[path].open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, drafts[path])
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def write_in_folder(path: Path, content: str | bytes) -> None:
    """Write a file atomically, after making its parent folders."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {path.parent}: {error.strerror}.") from error
    write_atomically(path, content)


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe or a device, which is written once and never replaced."""
    return path.exists() and not path.is_file()


def _try_writing(path: Path) -> None:
    draft = _draft_path(path)
    try:
        draft.touch()
    finally:
        draft.unlink(missing_ok=True)


def _draft_path(path: Path) -> Path:
    # Not the process id, which two containers that share a folder may both have.
    return path.resolve().with_name(f".mprof-{os.urandom(6).hex()}.tmp")
