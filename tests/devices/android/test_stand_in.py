"""Google's own client is the proof that the stand-in speaks real ADB."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from profiler_cli.devices.transport.adb.direct import DirectBackend, signers
from profiler_cli.devices.transport.base import NotReadyError
from tests.support.command import QUICK, results
from tests.support.public import ROOT


def adb(*words, **options):
    return subprocess.run(["adb", *words], capture_output=True, timeout=60, **options)


def test_googles_client_connects_pushes_pulls_and_runs_a_shell(adb_server, phone):
    assert adb("connect", phone.address).stdout.startswith(b"connected to")
    assert re.search(rb"\sdevice .*model:Pixel_6", adb("devices", "-l").stdout)

    data = os.urandom(3_000_001)
    Path("there.bin").write_bytes(data)
    assert adb("push", "there.bin", "/data/local/tmp/a b.bin").returncode == 0
    assert adb("pull", "/data/local/tmp/a b.bin", "back.bin").returncode == 0
    assert Path("back.bin").read_bytes() == data
    assert b"a b.bin" in adb("ls", "/data/local/tmp").stdout
    assert b"does not exist" in adb("pull", "/data/local/tmp/none").stdout

    finished = adb("shell", "getprop ro.product.model; cat >&2; exit 7", input=b"typed")
    assert (finished.stdout, finished.stderr, finished.returncode) == (b"Pixel 6\n", b"typed", 7)


def test_our_public_key_is_the_one_that_googles_client_derives(adb_environment, home):
    (signer,) = signers()
    assert (
        adb("pubkey", home / ".android/adbkey").stdout.split()[0]
        == signer.GetPublicKey().split()[0]
    )


def test_only_the_users_own_key_gets_in(phone, monkeypatch, tmp_path):
    DirectBackend().transport(phone.address).connect(0)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(NotReadyError, match="is unauthorised"):
        DirectBackend().transport(phone.address).connect(0.2)
    assert (tmp_path / ".android/adbkey").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_the_lab_command_gives_a_phone_that_needs_no_download(start_phone, monkeypatch, tmp_path):
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    command = [sys.executable, ROOT / "scripts/lab", "phone", "--event", "disk=1GiB"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as lab:
        try:
            device = lab.stdout.readline().split()[-1]
            (result,) = results("profile", "example:mobilenet", "--device", device, *QUICK)
        finally:
            lab.terminate()
    assert (result["latency"]["source"], lab.returncode) == ("emulated", 0)
