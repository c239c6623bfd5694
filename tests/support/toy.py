"""A device that needs no time: the hardware is faked, and all above the driver is real."""

import json
from pathlib import Path

import pytest

from tests.support.onnx_models import save

_DRIVER = """
import contextlib, dataclasses, json, os, pathlib, time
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
        self.batch = workload.input_files[0].shape[0]
        return contextlib.nullcontext(self)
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

class Toys(Driver):
    def find(self, name, connection): return Toy(name) if name.startswith("toy") else None
    def discover(self): return []
"""


@pytest.fixture
def toys(monkeypatch):
    """Devices named `toy...`, on which an inference takes 4 + 6 x batch / threads ms."""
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
