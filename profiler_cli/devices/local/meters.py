"""This machine's energy counters: NVML for NVIDIA's GPUs, and RAPL for the CPU."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.devices.driver import Meter, MeterReading, ResolvedBackend

POWERCAP = Path("/sys/class/powercap")
_POLL_S = 0.05


@dataclass(frozen=True, slots=True)
class _Counter:
    #: Raises OSError when the counter cannot be read.
    read_uj: Callable[[], int]
    wraps_at_uj: int = 2**80


@dataclass
class _CounterMeter(Meter):
    """Polls counters. They advance in steps up to 0.1 s apart, so a reading follows each step."""

    source: str
    counters: Sequence[_Counter]

    @contextlib.contextmanager
    def record(self) -> Iterator[list[MeterReading]]:
        readings: list[MeterReading] = []
        stop = threading.Event()
        thread = threading.Thread(target=self._poll, args=(readings, stop), daemon=True)
        thread.start()
        try:
            yield readings
        finally:
            stop.set()
            thread.join()

    def _poll(self, readings: list[MeterReading], stop: threading.Event) -> None:
        with contextlib.suppress(OSError):
            last, total_uj = [counter.read_uj() for counter in self.counters], 0
            while not stop.wait(_POLL_S):
                now = [counter.read_uj() for counter in self.counters]
                steps = zip(self.counters, last, now, strict=True)
                if step_uj := sum((new - old) % counter.wraps_at_uj for counter, old, new in steps):
                    total_uj += step_uj
                    readings.append(MeterReading(time.monotonic(), total_uj / 1e6))
                last = now


def find_meter(backend: ResolvedBackend) -> Meter | None:
    """Return the meter that covers the processor which does the work."""
    adapter = backend.adapter
    if adapter and adapter.nvidia_uuid:
        return _nvml(adapter.nvidia_uuid)
    is_in_package = backend.accelerator == "cpu" or (adapter and adapter.kind == "integrated")
    return _rapl() if is_in_package else None


def _nvml(uuid: str) -> Meter | None:
    import pynvml

    def read_uj() -> int:
        try:
            return 1000 * int(pynvml.nvmlDeviceGetTotalEnergyConsumption(card))
        except pynvml.NVMLError as error:
            raise OSError(str(error)) from error

    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        read_uj()  # cards before Volta have no such counter
    except (pynvml.NVMLError, OSError):
        return None
    return _CounterMeter("NVML, the GPU alone", [_Counter(read_uj)])


def _rapl() -> Meter | None:
    """Add up the CPU packages and the DRAM, which they exclude. `psys` would count all twice."""
    zones: dict[str, list[_Counter]] = {"package": [], "dram": []}
    try:
        for zone in sorted(POWERCAP.glob("intel-rapl:*")):
            kind = (zone / "name").read_text().strip().partition("-")[0]
            if kind in zones:
                zones[kind].append(_rapl_counter(zone))
    except (OSError, ValueError):  # since Linux 5.10, only root may read them by default
        return None
    covered = "the CPU package and DRAM" if zones["dram"] else "the CPU package"
    counters = zones["package"] + zones["dram"]
    return _CounterMeter(f"RAPL, {covered}", counters) if zones["package"] else None


def _rapl_counter(zone: Path) -> _Counter:
    counter = _Counter(
        lambda: int((zone / "energy_uj").read_text()),
        int((zone / "max_energy_range_uj").read_text()) or 2**80,
    )
    counter.read_uj()
    return counter
