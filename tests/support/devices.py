"""Run one process on a device, below the statistics."""

import tempfile
from pathlib import Path

import numpy as np

from profiler_cli.devices.driver import ConnectionOptions, RequestedBackend
from profiler_cli.devices.registry import find_device
from profiler_cli.devices.scenarios import OutputsScenario
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.inputs.workload import make_workload


def device_named(name):
    return find_device(name, ConnectionOptions(trust=True, wait_s=0))


def workload_of(path, seed=0, **request):
    folder = Path(tempfile.mkdtemp(dir="."))
    return make_workload(read_model(Path(path), ShapeRequest(**request)), {}, seed, folder)


def run_on(name, workload, scenario, on_progress=lambda report: None):
    device = device_named(name)
    with device.open(workload, device.place(workload.runtime, RequestedBackend())) as session:
        return session.run(scenario, on_progress)


def outputs_on(name, workload):
    """Return the outputs. One of strings comes as the bytes of its file."""
    folder = Path(tempfile.mkdtemp(dir="."))
    report = run_on(name, workload, OutputsScenario(folder=folder))
    assert report.status == "ok", report.error
    assert report.outputs
    files = (folder / f"output_{index}.bin" for index in range(len(report.outputs)))
    return [
        np.fromfile(file, "uint8") if dtype == "string" else np.fromfile(file, dtype).reshape(shape)
        for file, (dtype, shape) in zip(files, report.outputs, strict=True)
    ]
