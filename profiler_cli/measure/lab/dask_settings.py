"""Import Dask, and set it up to be quiet and safe."""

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

_Outcome = TypeVar("_Outcome")
_KNOCK_S = 10.0
_HUNG_UP = {
    "tcp": "It hung up. If it authenticates, as mprof's does by default, leave out --insecure.",
    "tls": "TLS failed. Check that one authority signed both sides. For a scheduler with no "
    "authentication, such as a stock Dask one, write tcp:// and add --insecure.",
}
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "asyncio", "tornado.application")
#: By default Dask samples its own threads 100 times a second, on a CPU that may be being timed.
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
    """Dask serves pages of metrics even with its dashboard off, and has no setting against it."""

    def start_http_server(self, *_: object, **__: object) -> None:
        pass


class Worker(_WithoutHttp, distributed.Worker):
    """Dask's worker, with one port."""


class SchedulerServer(_WithoutHttp, distributed.Scheduler):
    """Dask's scheduler, with one port."""


@contextlib.contextmanager
def private_scratch() -> Iterator[None]:
    """Give Dask's servers a scratch folder that only this user can reach.

    They import modules from it, and their default is under a name in /tmp that anyone can take.
    """
    with (
        scratch_folder() as scratch,
        dask.config.set({"temporary-directory": str(scratch)}),
    ):
        yield


@contextlib.contextmanager
def quiet_dask() -> Iterator[None]:
    """Keep Dask's own work and its log out of the way. mprof reports each failure itself."""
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
            f"{scheduler.address} takes only those with a certificate. Add "
            + ("--tls-ca-file." if scheduler.tls_cert else "--tls-cert, its key and --tls-ca-file.")
        )
    return security


def _issued_file(scheduler: Scheduler, role: str) -> Path | None:
    """Return the file of mprof's own making that applies, unless the user has other files."""
    own = own_certificate()
    if scheduler.tls_cert and Path(scheduler.tls_cert) != own:
        return Path(scheduler.tls_cert) if is_issued(Path(scheduler.tls_cert)) else None
    if not scheduler.tls_cert:
        in_settings = dask.config.get(f"distributed.comm.tls.{role}.cert", None)
        if in_settings or scheduler.tls_ca_file or scheduler.tls_key:
            return None
    if role == "scheduler" or is_loopback(host_of(scheduler.address)):
        ensure_own_certificate()
    elif not own.exists():
        raise InputError(
            f'{scheduler.address} takes only those with a certificate. Run "mprof certificate '
            f"NAME\" on the scheduler's machine, and save that file here as {own}."
        )
    if not is_issued(own):
        raise InputError(f'{own} is not from "mprof certificate". Remove it, or replace it.')
    return own


class UnreachableError(DeviceError):
    """A scheduler did not take a connection."""

    def __init__(self, address: str, error: BaseException) -> None:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        text = " ".join(map(str, causes)).lower()
        advice = 'Check the address, and that "mprof scheduler" runs there.'
        #: Whether waiting would not help.
        self.is_lasting = any(isinstance(each, ssl.SSLError) for each in causes) or "ssl" in text
        has_hung_up = any(isinstance(each, CommClosedError) for each in causes)
        if "certificate verify failed" in text or "unknown ca" in text:
            advice = (
                "Its certificate is from another authority than yours. Get one from its owner, "
                'who runs "mprof certificate NAME", and pass it with --tls-cert.'
            )
        elif "refused" not in text and (self.is_lasting or has_hung_up):
            advice = _HUNG_UP[address[:3]]
        super().__init__(f"The scheduler at {address} cannot be reached. {advice}")


async def ping(address: str, security: distributed.Security, role: str) -> str:
    """See that a scheduler answers, and return this machine's IP address on the way to it.

    Dask's worker and client would hang, or not say why.
    """
    try:
        arguments = security.get_connection_args(role)
        async with (
            asyncio.timeout(_KNOCK_S),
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
def event_loop() -> Iterator[Callable[[Coroutine[Any, Any, _Outcome]], _Outcome]]:
    """Yield a way to run coroutines in another thread, so that Ctrl-C cannot cut one in half."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
