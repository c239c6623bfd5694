"""The flags that say how a lab's scheduler is reached."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.core.scheduler_address import Scheduler

_Command = Callable[..., None]
_option = under("Lab")


def host_name(text: str) -> str:
    """Check the name of a lab's machine, or raise ValueError."""
    if not re.fullmatch(r"[\w.-]+", text) or len(text.encode()) > 64:
        raise ValueError("Use up to 64 letters, digits, dots and dashes.")
    return text


def scheduler_options(command: _Command) -> _Command:
    """Add `--scheduler`, and the flags that go with it."""
    help_text = 'Use the devices of a lab, as "mprof worker" offers them.'
    option = _option("--scheduler", "address", metavar="ADDRESS", help=help_text)
    return option(tls_options(command))


def tls_options(command: _Command) -> _Command:
    """Add Dask's flags for TLS, and pass them on with the `address` as one `scheduler`."""

    @functools.wraps(command)
    def with_scheduler(*context: click.Context, address: str | None, **rest: Any) -> None:
        flags = {
            name: rest.pop(name) for name in ("tls_ca_file", "tls_cert", "tls_key", "insecure")
        }
        if address is None and (idle := next(filter(flags.get, flags), None)):
            raise click.UsageError(f"--{idle.replace('_', '-')} is for a lab. Add --scheduler.")
        command(
            *context, scheduler=None if address is None else Scheduler(address, **flags), **rest
        )

    def file_option(flag: str, help_text: str) -> Decorator:
        return _option(flag, metavar="FILE", type=click.Path(readable=False), help=help_text)

    return together(
        file_option("--tls-ca-file", "The certificate of an authority that you run yourself."),
        file_option(
            "--tls-cert", "This machine's certificate.  [default: the one in mprof's config folder]"
        ),
        file_option("--tls-key", "Its key, if that is in another file."),
        _option(
            "--insecure",
            is_flag=True,
            help="Use tcp:// with no authentication. Whoever can connect can then run any code.",
        ),
    )(with_scheduler)
