"""Where a lab's scheduler is, and whether it is safe to talk to."""

import ipaddress
import re
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike, config_folder, expand_home

_ADDRESS = re.compile(r"(?:(\w+)://)?(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?/?", re.I)
_DEFAULT_PORT = 8786


@dataclass(frozen=True, slots=True)
class Scheduler:
    """A lab's scheduler: its `address`, and `tls_ca_file`, `tls_cert`, `tls_key` and `insecure`
    as the flags of those names have them. With none of these, the user's own key is used."""

    address: str
    tls_ca_file: PathLike | None = None
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None
    insecure: bool = False


def own_certificate() -> Path:
    """Return where this user's key and certificate are kept. They may not exist yet."""
    return config_folder() / "lab" / "certificate.pem"


def checked(scheduler: Scheduler) -> Scheduler:
    """Return the scheduler with its full address and absolute paths, or raise InputError.

    The address is tls:// unless the user has asked for an open lab, whatever it said before.
    """
    files = {"--tls-ca-file": scheduler.tls_ca_file, "--tls-cert": scheduler.tls_cert}
    files["--tls-key"] = scheduler.tls_key
    paths = [None if file is None else expand_home(file) for file in files.values()]
    for flag, path in zip(files, paths, strict=True):
        if path and path != own_certificate() and not path.is_file():
            raise InputError(f"{flag} {path} is not a file. Check the path.")
    address = full_address(scheduler.address, "tls" if any(paths) else "tcp", scheduler.insecure)
    if any(paths) and not address.startswith("tls"):
        raise InputError(f"{address} would not use the certificates. Write tls{address[3:]}.")
    # Dask's own settings serve only a tls:// address. They may let in a whole organisation.
    is_written_as_tls = scheduler.address.strip().lower().startswith("tls://")
    if address.startswith("tls") and not is_written_as_tls and not any(paths):
        paths[1] = own_certificate()
    ca_file, cert, key = (path and str(path.absolute()) for path in paths)
    return replace(scheduler, address=address, tls_ca_file=ca_file, tls_cert=cert, tls_key=key)


def full_address(text: str, scheme: str, insecure: bool, port: int = _DEFAULT_PORT) -> str:
    """Fill in a scheme and a port. Only `insecure` gives an address with no authentication."""
    match = _ADDRESS.fullmatch(text.strip()) if isinstance(text, str) else None
    if (
        not match
        or (match[1] or scheme).lower() not in ("tcp", "tls")
        or int(match[3] or 0) > 65535
    ):
        raise InputError(f'"{text}" is not an address. Write it as in tls://HOST:8786.')
    scheme, host = (match[1] or scheme).lower(), match[2]
    place = f"{host}:{match[3] or port}"
    if scheme == "tls" or insecure is True:
        return f"{scheme}://{place}"
    if not is_loopback(host):
        raise InputError(
            f"tcp://{place} has no authentication, and Dask runs whatever it is sent. Write "
            f"tls://{place}, or add --insecure on a network that you trust."
        )
    return f"tls://{place}"


def host_of(address: str) -> str:
    """Return the host in a full address."""
    return address.partition("://")[2].rpartition(":")[0]


def is_loopback(host: str) -> bool:
    """Return whether a host is this machine. Of names, only `localhost` always is."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
