import json
import socket
import ssl
import subprocess
import sys

import psutil
import pytest
import trustme

import profiler_cli
from profiler_cli.fleet import dask_settings
from profiler_cli.scheduler import Scheduler, checked
from tests.support.command import QUICK, mprof, refusal
from tests.support.lab import ready


def certificates(title):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(f"{title}-ca.pem")
    authority.issue_cert("member").private_key_and_cert_chain_pem.write_to_path(f"{title}.pem")
    return "--tls-ca-file", f"{title}-ca.pem", "--tls-cert", f"{title}.pem"


def test_over_tls_only_a_certificate_of_the_labs_authority_gets_in(start_lab):
    ours, _ = certificates("lab"), certificates("other")
    lab = start_lab(*ours)
    (worker,) = ready(lab.worker("a", "--device", "cpu", *ours))
    listed = mprof("devices", "--scheduler", lab.address, *ours, "--format", "json").stdout
    assert [(d["name"], d["host"]) for d in json.loads(listed)["devices"]] == [("cpu", "a")]

    for server in (lab.scheduler, worker):
        connections = psutil.Process(server.process.pid).net_connections()
        (address,) = (each.laddr for each in connections if each.status == "LISTEN")  # no dashboard
        assert address.ip == "127.0.0.1"
        context = ssl.create_default_context(cafile="lab-ca.pem")
        context.check_hostname = False
        with (
            socket.create_connection(tuple(address), 30) as plain,
            pytest.raises((ssl.SSLError, ConnectionError)),
        ):
            context.wrap_socket(plain, suppress_ragged_eofs=False).recv(1)

    with pytest.raises(profiler_cli.InputError, match="only those with a certificate"):
        profiler_cli.profile("example:kws", scheduler=lab.address)
    stranger = Scheduler(lab.address, "lab-ca.pem", "other.pem")
    with pytest.raises(profiler_cli.DeviceError, match="authority"):
        profiler_cli.profile("example:kws", scheduler=stranger)


@pytest.mark.parametrize(
    ("given", "address"),
    [
        (Scheduler("localhost"), "tcp://localhost:8786"),
        (Scheduler(" TCP://127.0.0.2:99/"), "tcp://127.0.0.2:99"),
        (Scheduler("[::1]:5"), "tcp://[::1]:5"),
        (Scheduler("lab.example", insecure=True), "tcp://lab.example:8786"),
        (Scheduler("lab.example", __file__, __file__), "tls://lab.example:8786"),
    ],
)
def test_an_address_is_filled_in(given, address):
    assert checked(given).address == address


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (Scheduler("tcp://192.0.2.1:8786"), "--insecure"),
        (Scheduler("0.0.0.0"), "--insecure"),
        (Scheduler("127.0.0.1.example"), "--insecure"),
        (Scheduler("lab.example", insecure="false"), "--insecure"),
        (Scheduler("ws://localhost"), "is not an address"),
        (Scheduler("localhost:99999"), "is not an address"),
        (Scheduler(""), "is not an address"),
        (Scheduler("tcp://localhost", __file__), "would not use the certificates"),
        (Scheduler("localhost", tls_cert="absent.pem"), "is not a file"),
    ],
)
def test_an_address_that_anyone_could_use_is_refused(given, words):
    with pytest.raises(profiler_cli.InputError, match=words):
        checked(given)


def test_a_worker_listens_in_the_open_only_if_told_that_it_may():
    assert "--insecure" in refusal("worker", "127.0.0.1:1", "--listen", "192.0.2.1:9000")


def test_a_worker_listens_only_on_the_interface_that_leads_to_the_scheduler(start_lab):
    flags = certificates("lab")
    lab = start_lab(*flags)
    # This spelling of loopback passes for another machine's name.
    lab.address = lab.address.replace("127.0.0.1", "127.1")
    (worker,) = ready(lab.worker("a", "--device", "cpu", *flags))
    connections = psutil.Process(worker.process.pid).net_connections()
    assert [each.laddr.ip for each in connections if each.status == "LISTEN"] == ["127.0.0.1"]


def test_a_scheduler_that_is_not_there_is_an_error():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        assert "cannot be reached" in refusal("worker", address, "--wait", "0", code=3)


def test_another_release_of_dask_than_the_schedulers_is_refused(start_lab, monkeypatch):
    lab = start_lab()
    monkeypatch.setattr(dask_settings, "get_versions", lambda: {"packages": {"distributed": "1.0"}})
    with pytest.raises(profiler_cli.InputError, match=r'has 1\.0\. .* "distributed==20'):
        profiler_cli.profile("example:kws", scheduler=lab.address)


def test_one_machine_needs_no_dask():
    def without_dask(*words):
        code = "import sys; sys.modules['dask'] = sys.modules['distributed'] = None\n"
        code += "from profiler_cli.cli.main import main; main()"
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)

    assert without_dask("profile", "example:kws", *QUICK).returncode == 0
    assert "[fleet]" in without_dask("devices", "--scheduler", "localhost").stderr
