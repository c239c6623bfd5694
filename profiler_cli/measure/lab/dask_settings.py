"""Import Dask, and configure it to be quiet and secure."""

import asyncio
import contextlib
import logging
import ssl
import threading
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.scheduler_address import Scheduler, host_of, is_loopback, own_certificate
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.local.accelerators import missing_extra
from profiler_cli.measure.lab.certificates import ensure_own_certificate, is_issued, require_private

try:
    import dask
    import distributed as distributed
    from distributed.comm.core import CommClosedError
    from distributed.core import rpc
    from distributed.versions import get_versions
except ImportError as error:
    raise InputError(f"{missing_extra('Dask', 'fleet')}.") from error

_T = TypeVar("_T")
_PING_TIMEOUT_S = 10.0
_HUNG_UP = {
    "tcp": "It closed the connection. If it uses TLS, as mprof's does by default, leave out "
    "--insecure.",
    "tls": "TLS failed. Check that one authority signed both sides. For a scheduler with no "
    "authentication, such as a stock Dask one, write tcp:// and add --insecure.",
}
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "asyncio", "tornado.application")
#: By default Dask profiles its own threads 100 times a second, which would disturb CPU timings.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.diagnostics.computations.nframes": 0,
    "distributed.scheduler.reuse-broadcast-comm": True,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": "60s",
}


class _WithoutHttp:
    """Turns off Dask's HTTP server, which has no setting and runs even without the dashboard."""

    def start_http_server(self, *_: object, **__: object) -> None:
        pass


class Worker(_WithoutHttp, distributed.Worker):
    """Dask's worker, listening on one port only."""


class SchedulerServer(_WithoutHttp, distributed.Scheduler):
    """Dask's scheduler, listening on one port only."""


@contextlib.contextmanager
def private_scratch() -> Iterator[None]:
    """Give Dask's servers a scratch folder that only this user can reach.

    They import modules from it, and their default is under a name in /tmp that anyone can take.
    """
    with scratch_folder() as scratch, dask.config.set({"temporary-directory": str(scratch)}):
        yield


@contextlib.contextmanager
def quiet_dask() -> Iterator[None]:
    """Silence Dask's monitoring and its log. mprof reports each failure itself."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with dask.config.set(_QUIET):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def load_security(scheduler: Scheduler, role: str) -> distributed.Security:
    """Load the certificates of a client, a worker or the scheduler, or raise InputError."""
    if not scheduler.address.startswith("tls"):
        return distributed.Security()
    files = {"tls_ca_file": scheduler.tls_ca_file, f"tls_{role}_cert": scheduler.tls_cert}
    files[f"tls_{role}_key"] = scheduler.tls_key
    if issued := _issued_file(scheduler, role):
        require_private(issued)
        files = {key: path or str(issued) for key, path in files.items()}
    security = distributed.Security(True, **{key: path for key, path in files.items() if path})
    try:
        context = security.get_connection_args(role)["ssl_context"]
    except (OSError, ValueError) as error:
        if issued and not (scheduler.tls_ca_file or scheduler.tls_key):
            raise InputError(f"{issued} is damaged. Remove it, and get a new one.") from error
        raise InputError(
            f"The certificates cannot be loaded ({getattr(error, 'reason', None) or error}). They "
            "must be PEM files, and --tls-key the key of --tls-cert."
        ) from error
    if context is None:
        raise InputError(
            f"{scheduler.address} requires a certificate. Add "
            + ("--tls-ca-file." if scheduler.tls_cert else "--tls-cert, its key and --tls-ca-file.")
        )
    return security


def _issued_file(scheduler: Scheduler, role: str) -> Path | None:
    """Return the certificate file that mprof issued, or None if the user has other files."""
    own_file = own_certificate()
    if scheduler.tls_cert and Path(scheduler.tls_cert) != own_file:
        return Path(scheduler.tls_cert) if is_issued(Path(scheduler.tls_cert)) else None
    if not scheduler.tls_cert:
        in_settings = dask.config.get(f"distributed.comm.tls.{role}.cert", None)
        if in_settings or scheduler.tls_ca_file or scheduler.tls_key:
            return None
    if role == "scheduler" or is_loopback(host_of(scheduler.address)):
        ensure_own_certificate()
    elif not own_file.exists():
        raise InputError(
            f'{scheduler.address} requires a certificate. Run "mprof certificate NAME" on the '
            f"scheduler's machine, and save that file here as {own_file}."
        )
    if not is_issued(own_file):
        raise InputError(f'{own_file} is not from "mprof certificate". Remove it, or replace it.')
    return own_file


class UnreachableError(DeviceError):
    """A scheduler did not accept a connection."""

    def __init__(self, address: str, error: BaseException) -> None:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        text = " ".join(map(str, causes)).lower()
        advice = 'Check the address, and that "mprof scheduler" runs there.'
        #: Whether retrying would not help.
        self.is_permanent = any(isinstance(e, ssl.SSLError) for e in causes) or "ssl" in text
        has_hung_up = any(isinstance(e, CommClosedError) for e in causes)
        if "certificate verify failed" in text or "unknown ca" in text:
            advice = (
                "Its certificate is from another authority than yours. Get one from its owner, "
                'who runs "mprof certificate NAME", and pass it with --tls-cert.'
            )
        elif "refused" not in text and (self.is_permanent or has_hung_up):
            advice = _HUNG_UP[address[:3]]
        super().__init__(f"The scheduler at {address} cannot be reached. {advice}")


async def ping(address: str, security: distributed.Security, role: str) -> str:
    """Check that a scheduler answers, and return this machine's IP address on the route to it.

    Without this check, Dask's worker and client would hang, or fail without a reason.
    """
    try:
        arguments = security.get_connection_args(role)
        async with (
            asyncio.timeout(_PING_TIMEOUT_S),
            rpc(address, timeout=2, connection_args=arguments) as server,
        ):
            kind = (await server.identity())["type"]
            theirs = (await server.versions())["packages"]["distributed"]
            own_host = host_of((await server.live_comm()).local_address)
    except Exception as error:  # whatever listens there may answer with anything
        raise UnreachableError(address, error) from error
    if kind == Worker.__name__:
        raise InputError(f"{address} is a worker's address. Give the scheduler's.")
    # Dask's messages change between releases. It only warns, and then drops the connection.
    if theirs != (ours := get_versions()["packages"]["distributed"]):
        raise InputError(
            f"The scheduler at {address} has Dask {theirs}, and this machine has {ours}. "
            f'Install the same here: pip install "distributed=={theirs}".'
        )
    return own_host


@contextlib.contextmanager
def event_loop() -> Iterator[Callable[[Coroutine[Any, Any, _T]], _T]]:
    """Yield a function that runs a coroutine in another thread, where Ctrl-C cannot stop it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
