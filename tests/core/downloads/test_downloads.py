import hashlib
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from profiler_cli.core.downloads import web
from profiler_cli.core.downloads.cache import DownloadError, cached
from profiler_cli.core.downloads.files import Download, fetch
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.progress import ignore
from profiler_cli.devices.remote import runtime_libs
from profiler_cli.devices.remote.agent_build import ARM64, Platform

CONTENT = b"\x7fELF" + bytes(range(256)) * 4096
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/missing":
            self.send_error(404)
            return
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/file")
        content = b"" if self.path == "/moved" else self.server.content
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:1000] if self.path == "/cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MPROF_OFFLINE", raising=False)
    monkeypatch.setattr(web, "_FIRST_WAIT_S", 0)
    return tmp_path / "cache"


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as it:
        it.content, it.requests, it.url = CONTENT, [], f"http://127.0.0.1:{it.server_port}"
        threading.Thread(target=it.serve_forever, args=(0.01,)).start()
        yield it
        it.shutdown()


def test_a_redirect_is_followed_with_progress_and_the_file_is_fetched_once(server, monkeypatch):
    download, notices = Download("tool-1", f"{server.url}/moved", SHA256), []
    assert fetch(download, lambda *notice: notices.append(notice)).read_bytes() == CONTENT
    assert notices[-1] == ("Fetching tool-1 (1.00 MiB)", 1)
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    assert fetch(download, ignore).read_bytes() == CONTENT
    assert server.requests == ["/moved", "/file"]


@pytest.mark.parametrize(
    ("path", "sha256", "cause"),
    [
        ("missing", SHA256, "the server said 404"),
        ("cut", SHA256, "cut short"),
        ("cut", None, "cut short"),
        ("file", "0" * 64, f"wrong checksum \\({SHA256}, not 0+"),
    ],
)
def test_a_failed_download_names_its_cause_and_leaves_nothing(path, sha256, cause, server, cache):
    with pytest.raises(DownloadError, match=cause):
        fetch(Download("tool-1", f"{server.url}/{path}", sha256), ignore)
    assert [each.name for each in cache.iterdir() if each.suffix != ".lock"] == []
    assert fetch(Download("tool-1", f"{server.url}/file"), ignore).read_bytes() == CONTENT


def test_with_no_known_hash_the_first_one_stands(server, cache):
    download = Download("tool-1", f"{server.url}/file", magic=b"\x7fELF")
    server.content = b"<html>Sign in</html>"
    with pytest.raises(DownloadError, match="another kind of file"):
        fetch(download, ignore)
    server.content = CONTENT
    fetch(download, ignore).parent.rename("deleted")
    server.content = CONTENT + b"tonight's build"
    with pytest.raises(DownloadError, match="has changed since it was first fetched"):
        fetch(download, ignore)


def test_offline_nothing_is_fetched(server, monkeypatch):
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    with pytest.raises(DownloadError, match="MPROF_OFFLINE forbids"):
        fetch(Download("tool-1", f"{server.url}/file"), ignore)
    with pytest.raises(DownloadError, match="MPROF_OFFLINE forbids"):
        install(Wheel("six", "1.16.0", "30 kB"), ignore)
    assert server.requests == []


def test_several_at_once_fetch_it_once(server):
    download = Download("tool-1", f"{server.url}/file", SHA256)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fetch(download, ignore).read_bytes(), range(4))) == {CONTENT}
    assert server.requests == ["/file"]


def test_what_an_interrupt_or_a_kill_left_is_not_taken_for_the_tool(cache):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool", interrupted, ignore)
    (cache / "tool.draft/killed").mkdir(parents=True)
    entry = cached("tool", lambda folder: (folder / "whole").touch(), ignore)
    assert [path.name for path in entry.iterdir()] == ["whole"]


def test_a_phone_gets_the_library_of_its_abi_from_onnxruntimes_archive(server, monkeypatch):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        for abi in ("x86_64", "arm64-v8a"):
            files.writestr(f"jni/{abi}/libonnxruntime.so", abi)
    server.content = archive.getvalue()
    monkeypatch.setenv("MPROF_MAVEN_MIRROR", f"{server.url}/")
    monkeypatch.setattr(
        runtime_libs, "_ONNXRUNTIME_SHA256", hashlib.sha256(server.content).hexdigest()
    )
    tool = runtime_libs.RuntimeLibraries("it", Platform("android", ARM64), None, ignore).runtime(
        "onnxruntime", False
    )
    assert (tool.by_name["libonnxruntime.so"].read_text(), tool.version) == ("arm64-v8a", "1.32.0")
    assert server.requests == [
        "/com/microsoft/onnxruntime/onnxruntime-android/1.32.0/onnxruntime-android-1.32.0.aar"
    ]


@pytest.mark.parametrize("gpu", [False, True])
def test_literts_files_for_arm64_are_held_to_pinned_hashes(gpu, server, monkeypatch):
    monkeypatch.setattr(runtime_libs, "_LITERT_SITE", server.url)
    found = runtime_libs.RuntimeLibraries("it", Platform("android", ARM64), None, ignore)
    with pytest.raises(DownloadError, match=r"wrong checksum.*name a local copy"):
        found.runtime("litert", True) if gpu else found.benchmark_model(False)
    assert Path(server.requests[0]).parent.name == "android_arm64"
