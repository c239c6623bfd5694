"""Long-running child processes, whose output goes to a log."""

import os
import subprocess
import sys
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


def tied_to_stdin(command: list[str]) -> list[str]:
    """Wrap a command so that it ends when its standard input closes, even if mprof is killed."""
    if sys.platform == "win32":  # which has no sh
        return command
    script = 'exec 3<&0; "$@" </dev/null & q=$!; (read _ <&3; kill $q) 2>/dev/null & wait $q'
    return ["/bin/sh", "-c", script, "sh", *command]


def temporary_files_in(folder: Path) -> dict[str, str]:
    """Return the variables that send a process's temporary files to a folder."""
    return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
