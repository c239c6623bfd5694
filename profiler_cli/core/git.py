"""The Git commit that a folder is at."""

import os
import re
from pathlib import Path

_TIMEOUT_S = 10


def commit_in(folder: Path) -> str | None:
    """Return the commit that is checked out, or None without a repository, a commit or Git."""
    folder = Path(os.path.realpath(folder))
    if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
        return None
    import subprocess  # most folders are in no repository, and `inspect` must start quickly

    # Inside a Git hook, these variables point to the hook's own repository.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        printed = subprocess.run(command, capture_output=True, env=variables, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.fullmatch(rb"([0-9a-f]{40,64})\s*", printed.stdout)
    return found[1].decode() if found else None
