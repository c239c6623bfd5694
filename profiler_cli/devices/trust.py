"""Device files travel between people, so the programs that they name need the user's agreement."""

from collections.abc import Sequence
from pathlib import Path

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.errors import InputError, UntrustedError, listing
from profiler_cli.core.paths import config_folder


def require_trust(device_file: str, programs: Sequence[Path], commands: Sequence[str] = ()) -> None:
    """Refuse programs whose very bytes the user has not agreed to. `commands` stand for them."""
    agreed = _register().read_text(errors="replace").split() if _register().exists() else []
    unknown = [path for path in programs if sha256_of(path) not in agreed]
    if unknown:
        what = "commands to run" if commands else "code to run on the device"
        named = listing(commands or map(str, unknown), 100)
        raise UntrustedError(f"{device_file} names {what}: {named}.", unknown)


def remember_trust(programs: Sequence[Path]) -> None:
    """Keep the user's agreement."""
    try:
        _register().parent.mkdir(parents=True, exist_ok=True)
        with _register().open("a") as file:
            file.writelines(f"{sha256_of(path)}\n" for path in programs)
    except OSError as error:
        raise InputError(f"Cannot write {_register()}: {error.strerror}. Use --trust.") from error


def _register() -> Path:
    return config_folder() / "trusted.sha256"
