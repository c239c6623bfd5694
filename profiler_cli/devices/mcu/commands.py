"""The `build` and `flash` commands of a device file."""

import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from profiler_cli.core.downloads.children import run_logged
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.mcu.serial_port import BoardError

PATIENCE_S = 1800.0


def filled(words: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Put a value in place of each `{name}`. A word stays one word, whatever the value holds."""

    def value_of(match: re.Match[str]) -> str:
        if not values.get(match[1]):
            raise BoardError(
                f"A command has {match[0]}, which has no value. Check the device file."
            )
        return str(values[match[1]])

    return [re.sub(r"\{(model|image|bin|port|probe)\}", value_of, word) for word in words]


def run_command(key: str, words: Sequence[str], folder: Path, notify: Notify) -> None:
    """Run one from its device file's folder, with no shell."""
    deadline = time.monotonic() + PATIENCE_S

    def tick() -> None:
        notify(f"Running the {key} command", None)
        if time.monotonic() > deadline:
            raise BoardError(f"The {key} command was stopped after {PATIENCE_S:g} s.", "timeout")

    with scratch_folder() as scratch:
        log = scratch / "log"
        try:
            status = run_logged(words, log, {}, tick, folder)
        except (OSError, subprocess.SubprocessError) as error:
            raise BoardError(f'The {key} command "{words[0]}" cannot be run: {error}.') from error
        check_status(key, status, log.read_text(errors="replace"))


def check_status(key: str, status: int, said: str) -> None:
    """Raise BoardError with a failed command's last words."""
    if status:
        last = " ".join(said.strip().splitlines()[-3:])[-400:]
        raise BoardError(f"The {key} command ended with status {status}. {last}".strip())
