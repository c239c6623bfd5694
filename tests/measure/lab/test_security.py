import asyncio
import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import psutil
import pytest
import trustme

import profiler_cli
from profiler_cli.core.scheduler_address import Scheduler, checked, own_certificate
from profiler_cli.measure.lab import dask_settings
from profiler_cli.measure.lab.certificates import ensure_own_certificate
from profiler_cli.measure.lab.servers import WorkerService
from tests.support.command import QUICK, mprof, refusal
from tests.support.lab import ready


def certificates(title):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(f"{title}-ca.pem")
    authority.issue_cert("member").private_key_and_cert_chain_pem.write_to_path(f"{title}.pem")
    return "--tls-ca-file", f"{title}-ca.pem", "--tls-cert", f"{title}.pem"


def hosts(address, *flags, **options):
    listed = mprof("devices", "--scheduler", address, *flags, "--format", "json", **options).stdout
    return sorted(device["host"] for device in json.loads(listed)["devices"])


def only_port(server):
    process = psutil.Process(server.process.pid)
    connections = [c for p in (process, *process.children(True)) for c in p.net_connections()]
    (address,) = (each.laddr for each in connections if each.status == "LISTEN")
    return f"{address.ip}:{address.port}"


def identity(address, security):
    """Ask as a stock Dask client does first. This works on a worker too."""

    async def ask():
        arguments = security.get_connection_args("client")
        async with distributed.rpc(address, timeout=1, connection_args=arguments) as server:
            return (await server.identity())["type"]

    return asyncio.run(ask())


def first_bytes(place, certificate):
    """Read Dask's greeting over TLS, verifying the server as strictly as Python 3.13 does."""
    context = ssl.create_default_context(cafile=own_certificate())
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if certificate:
        context.load_cert_chain(certificate)
    host, port = place.split(":")
    with (
        socket.create_connection((host, int(port)), timeout=5) as plain,
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) as secure,
    ):
        return secure.recv(1)
    return b""


def stock_security(authority, certificate):
    return distributed.Security(tls_ca_file=str(authority), tls_client_cert=str(certificate))


@pytest.mark.slow
def test_a_default_lab_turns_away_a_stock_dask_client_that_lacks_the_key(start_lab):
    lab = start_lab()
    lab.address = lab.address.replace("tls", "tcp")  # as the manual writes it
    (worker,) = ready(lab.worker("a", "--device", "cpu"))
    assert hosts(lab.address) == ["a"]
    own = own_certificate()
    assert own.is_relative_to(os.environ["MPROF_CONFIG"])
    assert [p.stat().st_mode & 0o077 for p in (own.parent, *own.parent.glob("*.pem"))] == [0] * 3

    certificates("other")
    strangers = [("tcp", distributed.Security()), ("tls", stock_security(own, "other.pem"))]
    for server, kind in ((lab.scheduler, "SchedulerServer"), (worker, "Worker")):
        place = only_port(server)
        assert identity(f"tls://{place}", stock_security(own, own)) == kind
        for scheme, security in strangers:
            with pytest.raises((OSError, distributed.comm.core.FatalCommClosedError)):
                identity(f"{scheme}://{place}", security)
        with pytest.raises(OSError, match=r"Timed out|closed"):
            distributed.Client(f"tcp://{place}", timeout=1)
        with contextlib.closing(http.client.HTTPConnection(place, timeout=5)) as web:
            web.request("GET", "/health")
            with pytest.raises((ConnectionError, http.client.HTTPException)):
                web.getresponse()
        assert first_bytes(place, None) == b""
        assert first_bytes(place, own) != b""
    assert hosts(lab.address) == ["a"]
    assert "leave out --insecure" in refusal(
        "devices", "--scheduler", lab.address, "--insecure", code=3
    )


def test_a_worker_reaches_phones_without_opening_adbs_port(adb_environment, phone, start_lab):
    (worker,) = ready(start_lab().worker("a"))
    assert "Pixel 6" in worker.log
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", adb_environment))


@pytest.mark.slow
def test_a_scheduler_with_no_authentication_needs_insecure_on_loopback_too(start_lab):
    lab = start_lab("--insecure")
    assert identity(lab.address, distributed.Security()) == "SchedulerServer"
    assert "--insecure" in refusal("devices", "--scheduler", lab.address, code=3)
    assert "--insecure" in refusal("worker", lab.address, "--wait", "0", code=3)
    ready(lab.worker("a", "--device", "cpu", "--insecure"))
    assert hosts(lab.address, "--insecure") == ["a"]


def test_an_issued_certificate_lets_another_machine_in_but_cannot_issue_more(start_lab):
    mprof("certificate", "pi")
    lab, elsewhere = start_lab(), {"MPROF_CONFIG": str(Path("elsewhere").absolute())}
    there = {"env": os.environ | elsewhere}
    assert (
        "mprof certificate" in mprof("devices", "--scheduler", lab.address, code=3, **there).stderr
    )
    ready(lab.worker("pi", "--device", "cpu", "--tls-cert", "pi.pem", **elsewhere))
    assert "exists already" in refusal("certificate", "pi")
    Path("pi.pem").replace("elsewhere/lab/certificate.pem")
    assert hosts(lab.address, **there) == hosts(lab.address) == ["pi"]
    assert "issued by another" in mprof("certificate", "more", code=2, **there).stderr


def test_a_machine_with_no_certificate_is_told_how_to_get_one():
    with pytest.raises(profiler_cli.InputError, match="mprof certificate NAME"):
        dask_settings.load_security(checked(Scheduler("tls://lab.example")), "worker")
    assert not own_certificate().exists()


@pytest.mark.posix
def test_a_key_that_is_not_private_or_not_whole_is_rejected():
    ensure_own_certificate()
    own, scheduler = own_certificate(), checked(Scheduler("localhost"))
    own.chmod(0o640)
    with pytest.raises(profiler_cli.InputError, match="chmod 600"):
        dask_settings.load_security(scheduler, "scheduler")
    own.chmod(0o600)
    own.write_bytes(own.read_bytes()[:200])
    with pytest.raises(profiler_cli.InputError, match="damaged"):
        dask_settings.load_security(scheduler, "scheduler")


def test_commands_that_start_together_get_one_key():
    def key(_):
        ensure_own_certificate()
        return own_certificate().read_bytes()

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(key, range(8)))) == 1


def test_dasks_own_certificates_serve_only_an_address_that_is_written_as_tls():
    certificates("firm")
    settings = {"ca-file": "firm-ca.pem", "scheduler.cert": "firm.pem"}
    with dask.config.set({f"distributed.comm.tls.{key}": v for key, v in settings.items()}):
        plain, written = (
            dask_settings.load_security(checked(Scheduler(address)), "scheduler").tls_ca_file
            for address in ("localhost", "tls://localhost")
        )
    assert (plain, written) == (str(own_certificate()), "firm-ca.pem")


@pytest.mark.slow
def test_no_server_imports_from_a_folder_that_another_user_could_own(start_lab, monkeypatch):
    Path("shared").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("shared").absolute()))
    ready(start_lab().worker("a", "--device", "cpu"))
    folders = list(Path("shared").rglob("dask-scratch-space"))
    assert [folder.parent.stat().st_mode & 0o077 for folder in folders] == [0, 0]


@pytest.mark.slow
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

    with pytest.raises(profiler_cli.DeviceError, match="another authority"):
        profiler_cli.profile("example:kws", scheduler=lab.address)
    stranger = Scheduler(lab.address, "lab-ca.pem", "other.pem")
    with pytest.raises(profiler_cli.DeviceError, match="authority"):
        profiler_cli.profile("example:kws", scheduler=stranger)


@pytest.mark.parametrize(
    ("given", "address"),
    [
        (Scheduler("localhost"), "tls://localhost:8786"),
        (Scheduler(" TCP://127.0.0.2:99/"), "tls://127.0.0.2:99"),
        (Scheduler("[::1]:5"), "tls://[::1]:5"),
        (Scheduler("localhost", insecure=True), "tcp://localhost:8786"),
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
        (Scheduler("tcp://localhost", __file__, insecure=True), "would not use the certificates"),
        (Scheduler("localhost", tls_cert="absent.pem"), "is not a file"),
    ],
)
def test_an_address_that_anyone_could_use_is_refused(given, words):
    with pytest.raises(profiler_cli.InputError, match=words):
        checked(given)


def test_a_worker_listens_in_the_open_only_if_told_that_it_may():
    with pytest.raises(profiler_cli.InputError, match="--insecure"):
        WorkerService(
            checked(Scheduler("localhost")), (), None, "tcp://192.0.2.1:9", 0, print
        )._listen_address()


@pytest.mark.slow
def test_a_worker_listens_only_on_the_interface_that_leads_to_the_scheduler(start_lab):
    flags = certificates("lab")
    lab = start_lab(*flags)
    # This spelling of loopback passes for another machine's name.
    lab.address = lab.address.replace("127.0.0.1", "127.1")
    (worker,) = ready(lab.worker("a", "--device", "cpu", *flags))
    connections = psutil.Process(worker.process.pid).net_connections()
    assert [each.laddr.ip for each in connections if each.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.slow
def test_a_scheduler_that_is_not_there_is_an_error():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        assert "cannot be reached" in refusal("worker", address, "--wait", "0", code=3)


@pytest.mark.slow
def test_another_release_of_dask_than_the_schedulers_is_refused(start_lab, monkeypatch):
    lab = start_lab()
    monkeypatch.setattr(dask_settings, "get_versions", lambda: {"packages": {"distributed": "1.0"}})
    with pytest.raises(profiler_cli.InputError, match=r'has 1\.0\. .* "distributed==20'):
        profiler_cli.profile("example:kws", scheduler=lab.address)


@pytest.mark.slow
def test_one_machine_needs_no_dask():
    def without_dask(*words):
        code = "import sys; sys.modules['dask'] = sys.modules['distributed'] = None\n"
        code += "from profiler_cli.cli.main import main; main()"
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)

    assert without_dask("profile", "example:kws", *QUICK).returncode == 0
    assert "[fleet]" in without_dask("devices", "--scheduler", "localhost").stderr
