"""Import Dask, and set it up to be quiet and safe."""

import asyncio
import contextlib
import logging
import ssl
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from profiler_cli.devices.local.accelerators import extra_needed
from profiler_cli.errors import DeviceError, InputError
from profiler_cli.scheduler import Scheduler, host_of

try:
    import dask
    import distributed as distributed
    from distributed.core import rpc
    from distributed.versions import get_versions
except ImportError as error:
    raise InputError(f"{extra_needed('Dask', 'fleet')}.") from error

_Outcome = TypeVar("_Outcome")
_KNOCK_S = 10.0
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


def security_of(scheduler: Scheduler, role: str) -> distributed.Security:
    """Load the certificates of a client, a worker or the scheduler, or raise InputError."""
    if not scheduler.address.startswith("tls"):
        return distributed.Security()
    files = {"tls_ca_file": scheduler.tls_ca_file, f"tls_{role}_cert": scheduler.tls_cert}
    files[f"tls_{role}_key"] = scheduler.tls_key
    security = distributed.Security(True, **{key: path for key, path in files.items() if path})
    try:
        context = security.get_connection_args(role)["ssl_context"]
    except (OSError, ValueError) as error:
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


class UnreachableError(DeviceError):
    """A scheduler did not take a connection."""

    def __init__(self, address: str, error: BaseException) -> None:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        text = " ".join(map(str, causes)).lower()
        advice = 'Check the address, that "mprof scheduler" runs there, and whether it uses TLS.'
        #: Whether waiting would not help.
        self.is_lasting = any(isinstance(each, ssl.SSLError) for each in causes) or "ssl" in text
        if self.is_lasting:
            advice = "TLS failed. Check that it uses TLS, and that one authority signed both sides."
        elif "refused" not in text and "stream is closed" in text:
            advice = "It hung up. Check that both sides use TLS or neither, with one authority."
        super().__init__(f"The scheduler at {address} cannot be reached. {advice}")


async def knock(address: str, security: distributed.Security, role: str) -> str:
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
