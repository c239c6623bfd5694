"""A sweep's own work at 1,000 and at 10,000 points, on a device that takes no time."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import profiler_cli
from benchmarks import Row, models
from profiler_cli.commands.sweep.config import read_config
from profiler_cli.devices.driver import (
    ConnectionOptions,
    Device,
    DeviceInfo,
    Driver,
    ResolvedBackend,
    Session,
)
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.devices.scenarios import Scenario

_SIZES = (1_000, 10_000)


class Instant(Driver, Device, Session):
    """Answers at once."""

    info = DeviceInfo("instant", "bench", "instant", default_threads=1, source="emulated")

    def find(self, name: str, access: ConnectionOptions) -> Device | None:
        """Answer to one name."""
        return self if name == self.info.name else None

    def discover(self) -> Sequence[DeviceInfo]:
        """Stay out of lists."""
        return []

    def open(
        self, workload: ModelWithInputs, backend: ResolvedBackend
    ) -> contextlib.AbstractContextManager[Session]:
        """Prepare nothing."""
        return contextlib.nullcontext(self)

    def run(self, scenario: Scenario, on_progress: Callable[[RunReport], None]) -> RunReport:
        """Make up 20 samples."""
        return RunReport(samples_ns=[1_000_000] * 20, status="ok")


def install_instant(folder: Path) -> None:
    """Make the driver known to this process, and to any that has the folder on its path."""
    package = folder / "instant-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: instant\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[mprof.drivers]\ninstant = {__name__}:Instant\n")
    sys.path.append(str(folder))


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for planning, for running and saving, and for resuming."""
    install_instant(folder)
    models.dense_stack(folder / "model.onnx", 2, 8)
    small, large = (_phases(folder, points) for points in _SIZES)
    for phase in small:
        growth = large[phase] / small[phase]
        times = (f"{large[phase]:.3g} s", f"{small[phase]:.3g} s for {_SIZES[0]:,}")
        yield Row(f"{phase} {_SIZES[1]:,}", *times, f"{growth:.1f}x", "linear: 15x", growth <= 15)


def _phases(folder: Path, points: int) -> dict[str, float]:
    config, results = folder / f"{points}.yaml", folder / str(points)
    axes = f"threads: {list(range(1, 101))}\nseed: {list(range(points // 100))}"
    config.write_text(f"models: model.onnx\ndevices: instant\nprocesses: 1\n{axes}\n")
    times = {"plan": min(_seconds(lambda: read_config(config)) for _ in range(5))}
    times["run and save"] = _seconds(lambda: profiler_cli.sweep(config, results))
    # As if it had been killed in its last point.
    journal = results / "points.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-2]))
    times["resume"] = _seconds(lambda: profiler_cli.sweep(config, results))
    return times


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
