"""Fetch a file over HTTP, with the system's trusted certificates and proxies."""

from collections.abc import Callable
from pathlib import Path

import httpx2
import tenacity

from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.downloads.certificates import certificate_advice, certificate_fault
from profiler_cli.core.version import __version__

_TIMEOUT_S = 60
_ATTEMPTS = 4
_FIRST_WAIT_S = 1.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# Maven Central rejects some clients' default agents. A compressed reply would hide the file's size.
_HEADERS = {"User-Agent": f"mprof/{__version__}", "Accept-Encoding": "identity"}
#: Takes the bytes so far, and the file's size if the server gave it.
OnBytes = Callable[[int, int | None], None]


def transfer(url: str, path: Path, on_bytes: OnBytes) -> None:
    """Write a file, or raise DownloadError. A failure that may pass is tried again."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_exponential(_FIRST_WAIT_S),
        reraise=True,
    )
    try:
        with _client() as client:
            retrying(_attempt, client, url, path, on_bytes)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DownloadError(f"Cannot download {url}: {_explain(error)}") from error


def _client() -> httpx2.Client:
    try:
        return httpx2.Client(headers=_HEADERS, timeout=_TIMEOUT_S, follow_redirects=True)
    except (ValueError, httpx2.InvalidURL) as error:
        raise DownloadError(f"The proxy cannot be used: {error}. Check HTTPS_PROXY.") from error
    except OSError as error:
        message = f"SSL_CERT_FILE cannot be read: {error.strerror}. Name a PEM file, or unset it."
        raise DownloadError(message) from error


def _attempt(client: httpx2.Client, url: str, path: Path, on_bytes: OnBytes) -> None:
    with client.stream("GET", url) as response, path.open("wb") as file:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0)) or None
        for piece in response.iter_bytes(1 << 18):
            file.write(piece)
            on_bytes(response.num_bytes_downloaded, size)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.status_code in _PASSING_STATUSES
    passing = httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError
    return isinstance(error, passing) and certificate_fault(error) is None


def _explain(error: Exception) -> str:
    if fault := certificate_fault(error):
        return certificate_advice(fault)
    if isinstance(error, httpx2.HTTPStatusError):
        said = f"the server said {error.response.status_code} {error.response.reason_phrase}."
        return f"{said} Try again later." if _may_pass(error) else said
    if isinstance(error, httpx2.ProxyError):
        return f"the proxy said {error}. Check HTTPS_PROXY, and the user and password in it."
    if isinstance(error, (httpx2.ReadError, httpx2.ReadTimeout, httpx2.RemoteProtocolError)):
        return "the transfer was cut short. Try again."
    return f"{str(error).rstrip('.') or 'no answer'}. Check the network, or HTTPS_PROXY."
