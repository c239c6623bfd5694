"""OpenVINO, on the CPU."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.devices.driver import AcceleratorOptions, RequestedBackend
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.accuracy.outputs import read_inputs, run_once
from profiler_cli.measure.inputs.workload import make_workload
from profiler_cli.measure.timing.executor import this_machine
from tests.support.command import QUICK, mprof, results
from tests.support.onnx_models import save, tiny
from tests.support.public import ROOT
from tests.support.tflite_models import Builder, two_signatures

ONCE = {"runtime": "openvino", "runs": 1, "warmup": 0}


def onnx_of_two_inputs():
    text = "g (float[N,4] b, float[N,4] a) => (float[N,3] y) { d = Sub(a, b) y = MatMul(d, w) }"
    return save(text, w=(4, 3))


def tflite_by_another_name():
    b = Builder()
    difference = b.op("SUB", [b.input([-1, 4]), b.input([-1, 4])], [-1, 4], options="Sub")
    return b.returns(b.dense(difference, 4, 3, -1)).save("model.bin")


@pytest.mark.openvino
@pytest.mark.parametrize("build", [onnx_of_two_inputs, tflite_by_another_name])
def test_its_outputs_match_those_of_the_formats_own_runtime(build):
    workload = make_workload(read_model(build(), ShapeRequest(batch=2)), {}, 0, Path())
    operator, inputs = this_machine(print), read_inputs(workload)
    setup = RequestedBackend(options=AcceleratorOptions((("INFERENCE_PRECISION_HINT", "f32"),)))
    (expected,), (found,) = (
        run_once(
            operator, replace(workload, runtime=name), operator.device.place(name, setup), inputs
        )
        for name in (workload.runtime, "openvino")
    )
    assert found.shape == (2, 3)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.openvino
def test_it_stands_in_one_table_with_the_other_runtimes():
    shutil.copy(tflite_by_another_name(), "model.tflite")
    flags = ["--runtime", "openvino", *QUICK, "--threads", 1]
    mprof("profile", tiny(), "model.tflite", *flags, "-o", "a.json")
    mprof("profile", tiny(), "model.tflite", *flags[2:], "-o", "b.json")
    lines = mprof("report", "a.json", "b.json", "--format", "md").stdout.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in lines if "±" in line]
    assert rows == [
        ["Model", "Runtime"],
        ["model.onnx", "openvino"],
        ["model.tflite", "openvino"],
        ["model.onnx", "onnxruntime"],
        ["model.tflite", "litert"],
    ]
    _, fresh = results("compare", "a.json", tiny(), "--processes", 1)
    assert fresh["target"]["runtime"] == "openvino"


@pytest.mark.openvino
def test_the_precision_is_that_of_the_kernels_that_ran():
    (result,) = profiler_cli.profile("example:kws", **ONCE).results
    assert "int8" in result.target.precision.split("+")


@pytest.mark.openvino
def test_threads_that_it_does_not_use_are_warned_of():
    (result,) = profiler_cli.profile(tiny(), threads=1000, **ONCE).results
    assert any(each.endswith("of the 1000 threads.") for each in result.warnings)


@pytest.mark.openvino
def test_what_it_cannot_run_is_named():
    def error(model, **options):
        (result,) = profiler_cli.profile(model, **ONCE, **options).results
        return f"{result.status}: {result.error}"

    assert "unsupported: " in error(two_signatures(), signature="large")
    assert error(tiny(), provider_options={"SPEED": 11}).endswith("property SPEED by CPU plugin.")
    odd = save("g (float[1] x) => (float[1] y) { y = custom.Odd(x) }")
    assert error(odd).startswith("unsupported: openvino failed while loading the model")


@pytest.mark.openvino
def test_its_telemetry_is_never_imported():
    code = "from runners.host.on_openvino import *; import_openvino(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "openvino" in modules.split()
    assert "telemetry" not in modules
