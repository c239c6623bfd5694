"""Where a lab's scheduler is, and whether it is safe to talk to."""

import ipaddress
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.errors import InputError

_File = str | os.PathLike[str] | None
_ADDRESS = re.compile(r"(?:(\w+)://)?(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?/?", re.I)
_USUAL_PORT = 8786


@dataclass(frozen=True, slots=True)
class Scheduler:
    """A lab's scheduler: its `address`, and `tls_ca_file`, `tls_cert`, `tls_key` and `insecure`
    as the flags of those names have them."""

    address: str
    tls_ca_file: _File = None
    tls_cert: _File = None
    tls_key: _File = None
    insecure: bool = False


def checked(scheduler: Scheduler) -> Scheduler:
    """Return it with its address in full and its files absolute, or raise InputError."""
    files = {"--tls-ca-file": scheduler.tls_ca_file, "--tls-cert": scheduler.tls_cert}
    files["--tls-key"] = scheduler.tls_key
    paths = [None if file is None else Path(file).expanduser() for file in files.values()]
    for flag, path in zip(files, paths, strict=True):
        if path and not path.is_file():
            raise InputError(f"{flag} {path} is not a file. Check the path.")
    address = full_address(scheduler.address, "tls" if any(paths) else "tcp", scheduler.insecure)
    if any(paths) and not address.startswith("tls"):
        raise InputError(f"{address} would not use the certificates. Write tls{address[3:]}.")
    ca_file, cert, key = (path and str(path.absolute()) for path in paths)
    return replace(scheduler, address=address, tls_ca_file=ca_file, tls_cert=cert, tls_key=key)


def full_address(text: str, scheme: str, insecure: bool, port: int = _USUAL_PORT) -> str:
    """Fill in a scheme and a port, and refuse an address that anyone on a network could use."""
    match = _ADDRESS.fullmatch(text.strip()) if isinstance(text, str) else None
    if (
        not match
        or (match[1] or scheme).lower() not in ("tcp", "tls")
        or int(match[3] or 0) > 65535
    ):
        raise InputError(f'"{text}" is not an address. Write it as in tls://HOST:8786.')
    scheme, host = (match[1] or scheme).lower(), match[2]
    address = f"{scheme}://{host}:{match[3] or port}"
    if scheme == "tcp" and insecure is not True and not is_loopback(host):
        raise InputError(
            f"{address} is not on loopback, and Dask runs whatever it is sent. Use tls:// with "
            "--tls-ca-file, --tls-cert and --tls-key, or add --insecure on a network you trust."
        )
    return address


def host_of(address: str) -> str:
    """Return the host in a full address."""
    return address.partition("://")[2].rpartition(":")[0]


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, since another may lead elsewhere tomorrow."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
