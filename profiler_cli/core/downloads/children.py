"""Long-running child processes, whose output goes to a log."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_TICK_S = 0.5


def run_logged(
    command: Sequence[str],
    log: Path,
    variables: Mapping[str, str],
    tick: Callable[[], None],
    folder: Path | None = None,
) -> int:
    """Return the exit status. `tick` is called now and then, and ends the process if it raises."""
    with log.open("ab") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            env=os.environ | variables,
            cwd=folder,
        )
    with process:
        try:
            while True:
                tick()
                try:
                    return process.wait(_TICK_S)
                except subprocess.TimeoutExpired:
                    pass
        finally:
            process.kill()


def temporary_files_in(folder: Path) -> dict[str, str]:
    """Return the variables that send a process's temporary files to a folder."""
    return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
