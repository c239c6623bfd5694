"""Downloads from servers and proxies on loopback."""

import contextlib
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from profiler_cli.core.downloads import web
from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.progress import ignore
from profiler_cli.core.version import __version__
from tests.support.command import mprof

CONTENT = bytes(range(256)) * 2048


class Handler(BaseHTTPRequestHandler):
    """Gives the server's `faults` in turn, and then the file."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "hang up":
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:300_000] if fault == "cut" else CONTENT)

    def do_CONNECT(self):
        self.server.requests.append((self.path, None))
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "MPROF_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(web, "_FIRST_WAIT_S", 0)

    def start(*faults, authority=None, name="127.0.0.1"):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(name).configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.faults, server.requests = list(faults), []
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def get(url):
    web.transfer(f"{url}/file", Path("file"), lambda *_: None)
    return Path("file").read_bytes()


def test_failures_that_pass_are_tried_again_under_our_own_name(serve):
    server = serve(503, "cut", "hang up")
    assert get(server.url) == CONTENT
    assert server.requests == [("/file", f"mprof/{__version__}")] * 4


@pytest.mark.parametrize(
    ("status", "tries", "ending"), [(403, 1, "403 Forbidden.$"), (429, 4, "Try again later.$")]
)
def test_a_lasting_failure_is_given_up(status, tries, ending, serve):
    server = serve(*[status] * 9)
    with pytest.raises(DownloadError, match=ending):
        get(server.url)
    assert len(server.requests) == tries


def test_a_certificate_is_rejected_until_its_authority_is_trusted(serve, monkeypatch):
    authority = trustme.CA()
    server, impostor = serve(authority=authority), serve(authority=authority, name="other.test")
    with pytest.raises(DownloadError, match=r"certificate is not trusted \(.+\).*SSL_CERT_FILE"):
        get(server.url)
    monkeypatch.setenv("SSL_CERT_FILE", "root.pem")
    with pytest.raises(DownloadError, match="SSL_CERT_FILE cannot be read"):
        get(server.url)
    authority.cert_pem.write_to_path("root.pem")
    assert get(server.url) == CONTENT
    with pytest.raises(DownloadError, match=r"certificate is not trusted.*mismatch"):
        get(impostor.url)
    assert impostor.requests == []


def test_a_proxy_is_used_except_for_the_hosts_in_no_proxy(serve, monkeypatch):
    server, proxy = serve(), serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert get(server.url) == CONTENT
    assert ([path for path, _ in proxy.requests], server.requests) == ([f"{server.url}/file"], [])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert get(server.url) == CONTENT
    assert (len(proxy.requests), len(server.requests)) == (1, 1)


def test_a_proxy_that_cannot_be_used_is_named(serve, closed_port, monkeypatch):
    url = serve(authority=trustme.CA()).url
    for proxy, cause in [
        (serve().url, "the proxy said 407"),
        (f"http://127.0.0.1:{closed_port}", "Check the network, or HTTPS_PROXY"),
        (f"gopher://127.0.0.1:{closed_port}", "The proxy cannot be used"),
    ]:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        with pytest.raises(DownloadError, match=cause):
            get(url)


@pytest.mark.slow
def test_the_hub_names_a_certificate_too(serve, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", serve(authority=trustme.CA()).url)
    monkeypatch.setenv("HF_HOME", "hub")
    # The client reads those at import, and sleeps for 23 s between its own retries.
    Path("sitecustomize.py").write_text("import time\ntime.sleep = lambda seconds: None\n")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    finished = mprof("inspect", "hf:owner/model", code=3, fresh=True)
    assert "certificate is not trusted" in finished.stderr


@pytest.mark.slow
def test_pips_failures_name_their_cause(serve, closed_port, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_RETRIES", "1")
    for index, cause in [
        (serve(authority=trustme.CA()).url, "pip does not trust the index's certificate"),
        (f"http://127.0.0.1:{closed_port}", "pip cannot reach its index"),
        (serve(404).url, "No matching distribution found for tool==1"),
    ]:
        monkeypatch.setenv("PIP_INDEX_URL", index)
        with pytest.raises(DownloadError, match=cause):
            install(Wheel("tool", "1", "1 kB"), ignore)
