"""Device files get shared, so the programs that they name run only with the user's consent."""

from collections.abc import Sequence
from pathlib import Path

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.errors import InputError, UntrustedError, listing
from profiler_cli.core.paths import config_folder


def require_trust(device_file: str, programs: Sequence[Path], commands: Sequence[str] = ()) -> None:
    """Raise UntrustedError unless each file's hash is trusted. The error shows any `commands`."""
    trusted = _trust_file().read_text(errors="replace").split() if _trust_file().exists() else []
    unknown = [path for path in programs if sha256_of(path) not in trusted]
    if unknown:
        what = "commands to run" if commands else "code to run on the device"
        named = listing(commands or map(str, unknown), 100)
        raise UntrustedError(f"{device_file} names {what}: {named}.", unknown)


def remember_trust(programs: Sequence[Path]) -> None:
    """Store the hashes of programs that the user has agreed to run."""
    try:
        _trust_file().parent.mkdir(parents=True, exist_ok=True)
        with _trust_file().open("a") as file:
            file.writelines(f"{sha256_of(path)}\n" for path in programs)
    except OSError as error:
        raise InputError(f"Cannot write {_trust_file()}: {error.strerror}. Use --trust.") from error


def _trust_file() -> Path:
    return config_folder() / "trusted.sha256"
