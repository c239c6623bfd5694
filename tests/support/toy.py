"""A device that needs no time: the hardware is faked, and all above the driver is real."""

import json
from pathlib import Path

import pytest

from tests.support.onnx_models import save

_DRIVER = """
import contextlib, copy, dataclasses, json, os, pathlib, time
from profiler_cli.devices.driver import Device, DeviceInfo, Driver, Session
from profiler_cli.devices.protocol import RunReport
from profiler_cli.core.errors import DeviceError

def state():
    path = pathlib.Path("toy.json")
    return json.loads(path.read_text()) if path.exists() else {}

class Toy(Device, Session):
    def __init__(self, name):
        source = "emulated" if name == "toy-emulator" else "measured"
        self.info = DeviceInfo(name, "toy", name, state().get("cpu"), "none", 8, 1, source=source)
        if serial := os.environ.get("TOY_SERIAL"):  # one of several units
            own = {"identity": name + serial, "serial": serial, "model": os.getenv("TOY_MODEL")}
            self.info = dataclasses.replace(self.info, **own)
    def runtime_version(self, runtime, placement): return state().get("version", "1")
    def open(self, workload, placement):
        session = copy.copy(self)  # several may be open at once
        session.batch = workload.input_files[0].shape[0]
        return contextlib.nullcontext(session)
    def run(self, schedule, on_progress):
        point, started = [self.info.identity, self.batch, schedule.threads], time.monotonic()
        if self.batch in state().get("failing", ()):
            raise DeviceError("The toy broke.")
        hangs = state().get("hangs")
        if self.info.serial:
            pathlib.Path(self.info.identity + ".running").touch()
        while hangs or time.monotonic() < started + state().get("pause_s", 0):
            on_progress(RunReport())
            time.sleep(0.005)
        with open("toy.log", "a") as log:
            log.write(json.dumps([*point, started, time.monotonic()]) + "\\n")
        scale = state().get("scale", 1) * (0.01 if self.info.source == "emulated" else 1)
        time_ns = round(1e6 * scale * (4 + 6 * self.batch / schedule.threads))
        facts = {"runtime": "toy", "runtime_version": state().get("version", "1")}
        return RunReport(facts, samples_ns=[time_ns] * (schedule.runs or 2), status="ok")

class Loaded(Session):
    def __init__(self, device, name): self.device, self.name = device, name
    def run(self, scenario, on_progress):
        speeds, self.device.processes = state().get("speeds", [1]), self.device.processes + 1
        speed = speeds[(self.device.processes - 1) % len(speeds)]
        return self.report([speed] * (scenario.runs or 20))
    def report(self, speeds):
        samples = [round(1e6 * state()["ms"][self.name] * speed) for speed in speeds]
        with open("toy.log", "a") as log:
            log.write(json.dumps([self.name]) + "\\n")
        return RunReport({"peak_rss_bytes": "1000"}, 1, 1, samples_ns=samples, status="ok")

class Drifting(Device):
    def __init__(self, name): self.info, self.processes = DeviceInfo(name, "toy", name), 0
    def open(self, workload, backend):
        if workload.model.stem == state().get("rejects"):
            raise DeviceError("The storage is full.")
        return contextlib.nullcontext(Loaded(self, workload.model.stem))
    def free_memory_bytes(self): return state().get("free_bytes")
    def takes_turns(self, backend): return state().get("takes_turns", True)
    def run_in_turns(self, sessions, scenarios, on_progress):
        on_progress(RunReport())
        for name, (status, first_ns) in state().get("fails_in_turns", {}).items():
            if name in (session.name for session in sessions):
                failure = RunReport(first_ns=first_ns, status=status, error="It broke.")
                return [failure if each.name == name else RunReport() for each in sessions]
        speeds = [state().get("turn_speed", 1) * s for s in (state().get("speeds", [1]) * 20)[:20]]
        reports = [session.report(speeds) for session in sessions]
        for position, report in enumerate(reports):
            report.turn_sizes = [1] * 20
            report.samples_ns[position] *= 3  # a stall, in one turn of each
        return reports

class Toys(Driver):
    def find(self, name, connection):
        if name == "drifting":
            return Drifting(name)
        return Toy(name) if name.startswith("toy") else None
    def discover(self): return []
"""


@pytest.fixture
def toys(monkeypatch):
    """Devices named `toy...`, on which an inference takes 4 + 6 x batch / threads ms.

    On `drifting`, a model takes its entry of `ms`, times the next of `speeds`. That changes with
    each whole process, or with each round of turns.
    """
    Path("toy_driver.py").write_text(_DRIVER)
    package = Path("toy-1.0.dist-info")
    package.mkdir()
    (package / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[mprof.drivers]\ntoy = toy_driver:Toys\n")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.syspath_prepend(Path.cwd())
    save("g (float[N,8] x) => (float[N,4] y) { y = MatMul(x, w) }", w=(8, 4))


def set_toys(**state):
    Path("toy.draft").write_text(json.dumps(state))
    Path("toy.draft").replace("toy.json")


def toy_processes():
    """Take each process's device, batch, threads, start and end out of the log."""
    log = Path("toy.log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [tuple(json.loads(line)) for line in lines]
