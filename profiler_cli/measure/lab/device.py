"""A worker's device, as a `Device` of this machine."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Conditions, Energy, Method
from profiler_cli.devices.driver import (
    Device,
    DeviceInfo,
    RequestedBackend,
    ResolvedBackend,
    Session,
)
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.scenarios import DatasetScenario, Scenario
from profiler_cli.measure.lab.client import LabJob, LostError
from profiler_cli.measure.lab.device_service import EXCHANGE, PIECE_BYTES
from profiler_cli.measure.lab.file_cache import Bundle, packed
from profiler_cli.measure.timing.executor import Deployment


class LabDevice(Device):
    """One that can be asked how it would run something."""

    def __init__(self, info: DeviceInfo, ask: Callable[..., Any]) -> None:
        """`ask` calls a method whose answer stays the same."""
        self.info, self._ask = info, ask

    def place(self, runtime: str, setup: RequestedBackend) -> ResolvedBackend:
        backend: ResolvedBackend = self._ask("place", runtime, setup)
        _, at, host = self.info.name.partition("@")
        return replace(backend, part=backend.part and backend.part + at + host)

    def runs_sets(self, backend: ResolvedBackend) -> bool:
        return bool(self._ask("runs_sets", backend))

    def runtime_version(self, runtime: str, backend: ResolvedBackend) -> str | None:
        version: str | None = self._ask("runtime_version", runtime, backend)
        return version

    def open(self, workload: ModelWithInputs, backend: ResolvedBackend) -> Any:
        raise DeviceError(f"{self.info.name} must be held before anything runs on it.")


class LeasedLabDevice(LabDevice):
    """One that a job has to itself."""

    def __init__(self, info: DeviceInfo, ask: Callable[..., Any], job: LabJob) -> None:
        super().__init__(info, ask)
        self._job = job

    @contextlib.contextmanager
    def open(self, workload: ModelWithInputs, backend: ResolvedBackend) -> Iterator[Session]:
        number, has_conditions = self._job.call("open", self._sent(workload), backend)
        try:
            yield _Session(self._job, number, has_conditions, workload)
        finally:
            with contextlib.suppress(LostError, DeviceError):
                self._job.call("close", number)

    def free_memory_bytes(self) -> int | None:
        free: int | None = self._job.call("free_memory_bytes")
        return free

    def reconnect(self) -> None:
        self._job.call("reconnect")

    def energy(self, deployment: Deployment, method: Method, threads: int) -> Energy | None:
        """Have the worker run the pass that measures it."""
        there = replace(deployment, workload=self._sent(deployment.workload))
        found: Energy | None = self._job.call("energy", there, method, threads)
        return found

    def _sent(self, workload: ModelWithInputs) -> ModelWithInputs:
        job, (moved, bundles) = self._job, packed(workload)
        for key in job.call("lacking", list(bundles)):
            # Two devices of one worker may want the same model at the same moment.
            with job.fleet.lock_for((job.unit.worker, key)):
                if job.call("lacking", [key]):
                    _send(job, bundles[key], key)
                    job.call("keep", key)
        return moved


@dataclass
class _Session(Session):
    job: LabJob
    number: int
    has_conditions: bool
    workload: ModelWithInputs

    def run(self, scenario: Scenario, on_progress: Callable[[RunReport], None]) -> RunReport:
        job, folder = self.job, scenario.folder
        if folder:
            job.call("clear")
        if isinstance(scenario, DatasetScenario):
            names = (feed.path.name for feed in self.workload.input_files)
            _send(job, {name: scenario.folder / name for name in names}, EXCHANGE)
        answer = job.call("run", self.number, scenario, on_progress=on_progress)
        report: RunReport = answer[0]
        for name, size in answer[1].items():
            assert folder
            _fetch(job, name, size, folder)
        on_progress(report)
        return report

    def conditions(self) -> Conditions | None:
        return self.job.call("conditions", self.number) if self.has_conditions else None


def _send(job: LabJob, files: Bundle, folder: str) -> None:
    total, sent = sum(path.stat().st_size for path in files.values()), 0
    for name, path in files.items():
        with path.open("rb") as file:
            for _ in range(0, path.stat().st_size or 1, PIECE_BYTES):
                if total > PIECE_BYTES:
                    job.notify(f"Sending files to {job.unit.offer.host}", sent / total)
                job.call("put", f"{folder}/{name}", piece := file.read(PIECE_BYTES))
                sent += len(piece)


def _fetch(job: LabJob, name: str, size: int, folder: Path) -> None:
    with (folder / Path(name).name).open("wb") as file:
        for offset in range(0, size, PIECE_BYTES):
            file.write(job.call("get", f"{EXCHANGE}/{name}", offset))
