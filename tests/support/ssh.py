"""Fixtures: a real sshd on loopback, with keys of its own, that stands for a Linux board."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from tests.support.phones import wait_until

DEVICE = "ssh:board"


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


class Board:
    """`ssh board` logs in to it. Each connection gets an sshd of its own, as under inetd."""

    def __init__(self, folder, sshd):
        self.folder, self._sshd = folder, sshd
        # The space shows any path that mprof does not quote.
        self.home = folder / "pi's home"
        self.files = self.home / ".cache/mprof-remote"
        for name in (self.home, folder / "bin", folder / "client"):
            name.mkdir()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.logins, self._links, self._servers = 0, [], []
        self.trust(make_key(folder / "host_key"))
        (folder / "authorized_keys").write_text(make_key(folder / "key"))
        self.configure_server()
        self.configure_client()
        # ssh finds its config by the account's home folder, whatever HOME says.
        wrapper = f'exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"'
        _write_program(folder / "client/ssh", wrapper)
        threading.Thread(target=self._accept, daemon=True).start()

    def trust(self, host_key):
        (self.folder / "known_hosts").write_text(host_key and f"[127.0.0.1]:{self.port} {host_key}")

    def configure_server(self, *lines):
        folder = self.folder
        variables = f'"HOME={self.home}" PATH={folder}/bin:{os.defpath} MPROF_LOCKS={folder}'
        own = [f"HostKey {folder}/host_key", f"AuthorizedKeysFile {folder}/authorized_keys"]
        own += ["PasswordAuthentication no", "KbdInteractiveAuthentication no", "StrictModes no"]
        own += ["UsePAM no", "PermitUserRC no", f"SetEnv {variables}"]
        (folder / "sshd_config").write_text("\n".join([*lines, *own, ""]))

    def configure_client(self, *lines):
        own = ["HostName 127.0.0.1", f"Port {self.port}", f"User {getpass.getuser()}"]
        own += [f"IdentityFile {self.folder}/key", "IdentitiesOnly yes", "IdentityAgent none"]
        own += [f"UserKnownHostsFile {self.folder}/known_hosts", "GlobalKnownHostsFile none"]
        own += ["KexAlgorithms curve25519-sha256"]  # the default takes a tenth of a second
        (self.folder / "ssh_config").write_text("\n".join([*lines, "Host *", *own, ""]))

    def install(self, name, script):
        """Put a program before the board's own."""
        _write_program(self.folder / "bin" / name, script)

    def runners(self):
        psutil.process_iter.cache_clear()
        every = psutil.process_iter(["exe"])
        return [p for p in every if (p.info["exe"] or "").startswith(str(self.files))]

    def stored(self):
        return sorted(path for path in self.files.rglob("*") if path.is_file())

    def cut(self, silently=False):
        """Break each connection. If `silently`, only the client notices."""
        for client, server in self._links:
            server.is_held = silently
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def unplug(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def close(self):
        self.unplug()
        for server in self._servers:
            with contextlib.suppress(OSError):
                server.stdin.close()
        wait_until(lambda: all(server.poll() is not None for server in self._servers))

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                command = [self._sshd, "-iqf", self.folder / "sshd_config"]
                server = subprocess.Popen(command, bufsize=0, stdin=-1, stdout=-1)
                server.is_held = False
                self.logins += 1
                self._servers.append(server)
                self._links.append((client, server))
                for relay in (_to_server, _to_client):
                    threading.Thread(target=relay, args=(client, server), daemon=True).start()


def _to_server(client, server):
    with contextlib.suppress(OSError, ValueError):
        while data := client.recv(1 << 18):
            server.stdin.write(data)
    if not server.is_held:
        server.stdin.close()


def _to_client(client, server):
    with client, server.stdout:
        while data := server.stdout.read(1 << 18):
            with contextlib.suppress(OSError):
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


def _write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def ssh_board(tmp_path_factory, monkeypatch):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (sshd and shutil.which("ssh")):
        pytest.skip("OpenSSH's server is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # where root's sshd locks itself in
    folder = tmp_path_factory.mktemp("board")
    with contextlib.closing(Board(folder, sshd)) as board:
        monkeypatch.setenv("PATH", str(folder / "client"), prepend=os.pathsep)
        yield board
        wait_until(lambda: not board.runners())
    shutil.rmtree(board.files, ignore_errors=True)
