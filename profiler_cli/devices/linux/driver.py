"""The driver for Linux machines that `ssh` reaches, such as a Raspberry Pi."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from profiler_cli.analysis.hardware.device_files import (
    LINUX,
    DeviceFile,
    find_device_file,
    user_files,
)
from profiler_cli.core.errors import DeviceError, InputError, MprofError
from profiler_cli.core.locks import BusyError
from profiler_cli.core.progress import ignore, waiting_for
from profiler_cli.core.record import Conditions
from profiler_cli.core.units import is_ssh_name, parse_destination
from profiler_cli.devices import driver
from profiler_cli.devices.linux.conditions import read_conditions
from profiler_cli.devices.linux.identify import LinuxHost, identify
from profiler_cli.devices.remote.device import CAPABILITIES, RemoteDevice
from profiler_cli.devices.transport.base import CONNECT_TIMEOUT_S, NotReadyError
from profiler_cli.devices.transport.ssh.transport import SshTransport

_PROMPT_TIMEOUT_S = 120.0


class LinuxDriver(driver.Driver):
    """Finds `ssh:DESTINATION`, and the entries of device files that have `ssh`."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Log in to the machine that a name stands for."""
        entry = None if is_ssh_name(name) else find_device_file(name)
        if entry and entry.ssh:
            name, destination = entry.name, entry.ssh
        elif is_ssh_name(name):
            try:
                name, destination = name.strip(), parse_destination(name)
            except ValueError as error:
                raise InputError(f"--device: {error}", option="--device") from error
        else:
            return None
        transport = SshTransport(destination, name, connection.notify)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(transport.close)
            wait_s = connection.wait_timeout_s(_PROMPT_TIMEOUT_S)
            transport.connect(wait_s and max(wait_s, _PROMPT_TIMEOUT_S))
            device = _LinuxDevice(identify(transport), transport, entry, connection)
            on_failure.pop_all()
        return device

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List the machines of the user's device files, ready or not. Nothing prompts."""
        return self.discover_besides(())

    def discover_besides(self, busy: Sequence[driver.DeviceInfo]) -> Sequence[driver.DeviceInfo]:
        """List the machines without contacting the busy ones."""
        entries = {entry.name: entry for entry in reversed(user_files())}
        skipped = {info.name for info in busy}
        wanted = [e for e in reversed(entries.values()) if e.ssh and e.name not in skipped]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(_query, wanted))

    def diagnose(self) -> Sequence[driver.HealthCheck]:
        """Check that each machine of the user's device files lets mprof in."""
        try:
            infos = self.discover()
        except MprofError as error:
            return [driver.HealthCheck("SSH", False, str(error))]
        return [
            driver.HealthCheck("SSH", i.state == "ready", f"{i.name} ({i.state})", i.remedy)
            for i in infos
        ]


def _query(entry: DeviceFile) -> driver.DeviceInfo:
    assert entry.ssh
    with contextlib.closing(SshTransport(entry.ssh, entry.name, ignore, CONNECT_TIMEOUT_S)) as ssh:
        try:
            ssh.connect(0)
            return identify(ssh).info
        except DeviceError as error:
            state = error.state if isinstance(error, NotReadyError) else "unusable"
            info = driver.DeviceInfo(entry.name, LINUX, entry.name, state=state, remedy=str(error))
            return replace(info, capabilities=CAPABILITIES)


class _LinuxDevice(RemoteDevice):
    def __init__(
        self,
        host: LinuxHost,
        transport: SshTransport,
        entry: DeviceFile | None,
        connection: driver.ConnectionOptions,
    ) -> None:
        super().__init__(host.info, transport, host.libc, entry, connection)
        self._host, self._ssh = host, transport

    def conditions(self) -> Conditions:
        return read_conditions(self.transport, self.info.clusters)

    def is_same_device(self) -> bool:
        return identify(self.transport).machine == self._host.machine

    def agent_accelerators(self, runtime: str) -> Sequence[str]:
        # onnxruntime's wheel has only the CPU. LiteRT's would take a software GPU for a real one.
        has_own_build = self._entry and runtime in self._entry.copies
        return super().agent_accelerators(runtime) if has_own_build else ("cpu",)

    def clean(self) -> int:
        with self.reserved():
            if self._ssh.has_other_users():
                raise DeviceError(
                    f"Another mprof is using its files on {self.info.name}, so none was removed. "
                    "Try again when it has ended."
                )
            return self.cache.clean()

    @contextlib.contextmanager
    def reserved(self) -> Iterator[None]:
        started_s, wait_s = time.monotonic(), self.connection.wait_s
        while not self._ssh.try_lock():
            waiting = waiting_for(f"{self.info.name}, which another machine's mprof is using")
            if wait_s is not None and time.monotonic() - started_s >= wait_s:
                raise BusyError(waiting, wait_s)
            self.connection.notify(waiting, None)
        try:
            yield
        finally:
            self._ssh.unlock()
