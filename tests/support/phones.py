"""Fixtures: the stand-in phone, and each way of reaching it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from profiler_cli.core.paths import cache_folder
from stand_in_phone.phone import Phone


@pytest.fixture(scope="session")
def _home_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def home(_home_folder, monkeypatch):
    """A home folder for ADB's key. The caches stay where they are."""
    hub = Path.home() / ".cache/huggingface"
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(hub)))
    monkeypatch.setenv("MPROF_CACHE", str(cache_folder()))
    monkeypatch.setenv("HOME", str(_home_folder))
    return _home_folder


@pytest.fixture
def start_phone(home):
    if sys.platform != "linux":
        pytest.skip("the stand-in phone needs Linux")
    with contextlib.ExitStack() as stack:
        yield lambda **properties: stack.enter_context(
            Phone(properties={key.replace("_", "."): value for key, value in properties.items()})
        )


@pytest.fixture
def phone(start_phone, monkeypatch):
    """A Pixel 6, which `--device pixel6` finds, and for which nothing may be downloaded."""
    it = start_phone()
    monkeypatch.setenv("ANDROID_SERIAL", it.address)
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    return it


@pytest.fixture
def adb_environment(home, monkeypatch):
    """Give adb a loopback port of its own, and keep it from looking for any other device."""
    if shutil.which("adb") is None:
        pytest.skip("Google's adb is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(port))
    for name in ("ADB_MDNS", "ADB_EMU", "ADB_USB"):
        monkeypatch.setenv(name, "0")
    monkeypatch.delenv("MPROF_ADB")
    return port


@pytest.fixture
def adb_server(adb_environment):
    with subprocess.Popen(["adb", "nodaemon", "server"], stderr=subprocess.DEVNULL) as server:
        wait_until(lambda: any(psutil.Process(server.pid).net_connections()))
        yield server
        assert server.poll() is None, "mprof must never stop the server"
        server.terminate()


@pytest.fixture(params=["direct", pytest.param("server", marks=pytest.mark.adb)])
def transport(request):
    if request.param == "server":
        request.getfixturevalue("adb_server")
    return request.param


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def agents_on(phone):
    """Return the agent processes that run from a phone's storage."""
    root = str(phone.body.root)
    psutil.process_iter.cache_clear()  # or it remembers what a process was before exec
    return [p for p in psutil.process_iter(["exe"]) if (p.info["exe"] or "").startswith(root)]


def stored_on(phone):
    folder = phone.body.root / "data/local/tmp"
    return sorted(path for path in folder.rglob("*") if path.is_file())


def starts_runner(request):
    return "oom_score_adj" in request


@pytest.fixture(params=["cpu", "pixel6"])
def device(request):
    """The name of each device whose runner is mprof's own: this CPU, and a phone."""
    if request.param != "cpu":
        request.getfixturevalue("phone")
    return request.param
