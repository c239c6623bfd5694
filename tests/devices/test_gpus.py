"""This machine's GPU, on lavapipe."""

from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.core.record import Target
from profiler_cli.devices.driver import (
    AcceleratorOptions,
    ConnectionOptions,
    RequestedBackend,
    ResolvedBackend,
)
from profiler_cli.devices.local.session import LocalSession
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.registry import find_device
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.accuracy.outputs import read_inputs, run_once
from profiler_cli.measure.inputs.workload import make_workload
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.sections import reported_target
from profiler_cli.measure.timing.warnings import accelerator_shortfall
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.gpus import ON_GPU, build_library
from tests.support.language_models import decoder
from tests.support.onnx_models import save, tiny
from tests.support.public import public_model
from tests.support.tflite_models import Builder, flattening_network, two_signatures

GPU = {"device": "gpu", "allow_software_gpu": True, "runs": 2, "warmup": 0}


def convolution():
    text = """g (float[1,3,8,8] x) => (float[1,4,6,6] y) { c = Conv(x, w) y = Relu(c) }"""
    return save(text, w=(4, 3, 3, 3))


def dense():
    b = Builder()
    return b.returns(b.op("TANH", [b.dense(b.input([1, 8]), 8, 4)], [1, 4])).save()


def split_onnx():
    text = "g (float[1,8] x) => (float[1,4] y) { a = MatMul(x, w) [odd] b = Hardmax(a) y = Sin(b) }"
    return save(text, w=(8, 4))


def split_tflite():
    b = Builder()
    y = b.op("TANH", [b.dense(b.input([1, 8]), 8, 4)], [1, 4])
    return b.returns(b.op("L2_NORMALIZATION", [y], [1, 4], options="L2Norm")).save()


def outputs(path, device, request=None, **options):
    workload = make_workload(read_model(path, request or ShapeRequest()), {}, 0, Path())
    found = find_device(device, ConnectionOptions())
    backend = found.place(
        workload.runtime,
        RequestedBackend(options=AcceleratorOptions(allow_software=True, **options)),
    )
    return run_once(
        DeviceExecutor(found, ConnectionOptions()), workload, backend, read_inputs(workload)
    )


@pytest.mark.parametrize(("build", "tolerance"), [(convolution, 1e-5), (dense, 1e-2)])
def test_the_gpus_outputs_match_the_cpus(lavapipe, build, tolerance):
    (expected,), (found,) = outputs(build(), "cpu"), outputs(build(), "gpu")
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


def test_litert_takes_a_signature_a_batch_and_options(lavapipe):
    request = ShapeRequest(batch=3, signature="large")
    (expected,) = outputs(two_signatures(), "cpu", request)
    (found,) = outputs(two_signatures(), "gpu", request, key_values=(("enforce_f32", "true"),))
    assert found.shape == (3, 6)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_result_names_the_adapter_and_the_precision_and_is_emulated(lavapipe):
    onnx, tflite = results("profile", convolution(), dense(), *ON_GPU, *QUICK)
    for result in (onnx, tflite):
        target = result["target"]
        assert (result["latency"]["source"], target["device"]) == ("emulated", "gpu")
        assert target["adapter"].startswith("llvmpipe")
        assert "Mesa" in target["driver"]
        assert (target["accelerated"], target["copies"], target["cpu_nodes"]) == ("all", "both", [])
        assert "energy" not in result
    assert (onnx["target"]["accelerator"], onnx["target"]["precision"]) == ("webgpu", "float32")
    assert (tflite["target"]["precision"], tflite["target"]["providers"]) == (
        "float16",
        {"gpu": 2, "cpu": 0},
    )


def test_the_precision_follows_litert_s_option(lavapipe):
    (result,) = profiler_cli.profile(dense(), provider_options={"enforce_f32": True}, **GPU).results
    assert (result.target.precision, result.target.options) == ("float32", {"enforce_f32": "1"})


@pytest.mark.parametrize(
    ("build", "name", "node"),
    [(split_onnx, "webgpu", "odd (Hardmax)"), (split_tflite, "gpu", "L2_NORMALIZATION")],
)
def test_one_unsupported_node_is_reported_as_a_split(lavapipe, build, name, node):
    (result,) = profiler_cli.profile(build(), **GPU).results
    assert (result.target.providers, result.target.cpu_nodes) == ({name: 2, "cpu": 1}, (node,))
    assert f"{name} left 1 of 3 nodes to the CPU: {node}." in result.warnings


def test_require_accelerator_makes_a_split_a_failure(lavapipe):
    (result,) = results("profile", split_onnx(), *ON_GPU, "--require-accelerator", *QUICK, code=3)
    assert "latency" not in result
    assert result["error"].endswith("odd (Hardmax). --require-accelerator forbids that.")


@pytest.mark.public_models
def test_litert_s_time_is_that_of_the_finished_work(lavapipe, monkeypatch):
    """No thread interprets shaders at 12 GMAC/s, so load cannot fail this. Submitting is faster."""
    monkeypatch.setenv("LP_NUM_THREADS", "1")
    (result,) = profiler_cli.profile(public_model("resnet8_float.tflite"), **GPU).results
    assert result.latency.min_ms > result.static.macs / 12e6 > 1
    assert result.latency.load_ms > result.latency.first_ms


def test_without_transfer_webgpu_still_reads_the_outputs_and_says_so(lavapipe):
    for result in results("profile", convolution(), dense(), *ON_GPU, "--no-transfer", *QUICK):
        assert result["target"]["copies"] == "outputs"
        assert any("includes reading the outputs" in each for each in result["warnings"])


def test_without_transfer_the_bound_outputs_are_checked_for_nan(lavapipe):
    model = save("g (float[1,8] x) => (float[1,8] y) { a = Abs(x) b = Neg(a) y = Sqrt(b) }")
    (result,) = results("profile", model, *ON_GPU, *QUICK, "--no-transfer")
    assert result["latency"]["non_finite_outputs"] == {"y": 1}


def test_a_cuda_graph_only_times_one_set_of_inputs(lavapipe):
    # WebGPU ignores the option, so this reaches mprof's own checks.
    flags = *ON_GPU, "--no-transfer", "--provider-option", "enable_cuda_graph=1"
    (timed,) = results("profile", convolution(), *flags, *QUICK, "--per-op")
    assert timed["latency"]["layers"] is None
    assert any("runs as a whole" in warning for warning in timed["warnings"])
    tokens = "--prompt", "4", "--generate", "4"
    (generated,) = results("profile", decoder(), *flags, *QUICK, *tokens, code=3)
    assert "cannot generate" in generated["error"]
    np.savez("data.npz", x=np.ones((2, 3, 8, 8), np.float32))
    data = "--data", "data.npz", "--reference", convolution()
    (scored,) = results("evaluate", convolution(), *flags, *data, code=3)
    assert "cannot run on your data" in scored["error"]


def test_a_bad_option_fails_only_the_accelerator_that_gets_it(lavapipe):
    flags = ["--accelerator", "cpu,webgpu", "--provider-option", "preferredLayout=sideways"]
    cpu, gpu = results("profile", tiny(), *flags, "--allow-software-gpu", *QUICK, code=3)
    assert (cpu["status"], cpu["target"]["device"], cpu["target"]["options"]) == ("ok", "cpu", {})
    assert gpu["target"]["device"] == "gpu"
    assert gpu["error"].endswith("loading the model: Invalid preferred layout: sideways")


def test_the_largest_batch_is_bounded_by_the_gpus_memory(lavapipe):
    """Its middle tensor has 4 KiB times the batch to the 20th: 4 GiB at 2."""
    text = """g (float[N,1] x) => (float[N,1] y) <int64[1] p = {20}, int64[1] k = {1024}> {
        n = Shape <end = 1> (x)
        rows = Pow(n, p)
        shape = Concat <axis = 0> (rows, k)
        top = ReduceMax(x)
        wide = Expand(top, shape)
        most = ReduceMax(wide)
        y = Add(x, most)
    }"""
    (result,) = profiler_cli.profile(save(text), batch="max", **GPU).results
    search = result.batch_search
    assert [(trial.batch, trial.status) for trial in search.trials] == [
        (1, "ok"),
        (2, "out_of_memory"),
    ]
    assert search.limited_by.startswith("At 2: The GPU's memory ran out")


@pytest.mark.parametrize("build", [tiny, dense])
def test_a_software_adapter_is_not_taken_unasked(lavapipe, build):
    line = refusal("profile", build(), "--device", "gpu", code=3)
    assert "llvmpipe" in line
    assert "--allow-software-gpu" in line


@pytest.mark.openvino
def test_with_no_gpu_it_says_what_is_missing(no_gpu):
    line = refusal("profile", tiny(), *ON_GPU, code=3)
    assert "For cuda, NVIDIA's driver" in line
    assert "For webgpu, no Vulkan driver is installed." in line
    with pytest.raises(profiler_cli.DeviceError, match="cannot use an NPU"):
        profiler_cli.profile(tiny(), device="npu", runtime="openvino")


@pytest.mark.slow
def test_a_missing_gpu_costs_only_its_own_result(no_gpu):
    cpu, gpu = results("profile", dense(), "--device", "cpu", "--device", "gpu", *QUICK, code=3)
    assert (cpu["status"], gpu["status"]) == ("ok", "unsupported")
    assert gpu["target"]["accelerator"] == "gpu"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--accelerator", "nnapi"], "which has cpu, gpu, cuda, tensorrt, directml, coreml"),
        (["--device", "npu"], "Add --runtime openvino"),
        (["--device", "webgpu"], "Use --accelerator webgpu"),
        (["--device", "npu", "--accelerator", "webgpu"], "webgpu does not run on npu"),
        (["--delegate", "libmine.so"], "A delegate needs LiteRT"),
        (["--device", "cuda:0", "--accelerator", "webgpu"], "webgpu does not run on cuda:0"),
        (["--device", "cuda:1", "--accelerator", "cpu"], "cpu does not run on cuda:1"),
        (["--require-accelerator"], "needs an --accelerator"),
        (["--no-transfer"], "is for a GPU"),
        (["--provider-option", "a=1"], "is for this machine's accelerators"),
        (["--provider-option", "a"], "Write KEY=VALUE"),
        (["--provider-option", "device_id=1"], "as in cuda:1"),
        (["--delegate", "absent/lib.so"], "is not a file"),
        (["--runtime", "openvino", "--device", "qemu-m4"], "is for this machine"),
    ],
)
def test_a_flag_that_suits_nothing_is_refused(flags, words):
    assert words in mprof("profile", tiny(), *flags, code=2).stderr


@pytest.mark.cc
def test_an_external_delegate_gets_its_options_and_its_nodes_are_counted():
    options = {"delegate": build_library("delegate.c", Path("a b.so")), "runs": 1, "warmup": 0}

    def target(**given):
        (result,) = profiler_cli.profile(split_tflite(), provider_options=given, **options).results
        return result.error or result.target

    assert target(nodes=2).providers == {"delegate": 2, "cpu": 1}
    assert target(nodes=1).cpu_nodes == ("t1_3 (TANH)", "t1_4 (L2_NORMALIZATION)")
    assert target(nodes=0).accelerated == "none"
    assert "It needs the option nodes." in target()


def test_a_sweep_runs_on_the_gpu_and_loads_a_delegate_only_if_trusted(lavapipe):
    common = f"models: {dense()}\nruns: 1\nwarmup: 0\n"
    Path("gpu.yaml").write_text(
        f"{common}devices: gpu\nallow_software_gpu: true\n"
        "provider_options: {enforce_f32: [false, true]}"
    )
    found = profiler_cli.sweep("gpu.yaml", "out").results
    assert [result.target.precision for result in found] == ["float16", "float32"]

    Path("mine.so").touch()
    Path("code.yaml").write_text(f"{common}delegate: mine.so")
    assert "add --trust" in refusal("sweep", "code.yaml", "-o", "other")


def test_a_model_is_held_against_a_record_on_the_records_gpu(lavapipe):
    mprof("profile", dense(), *ON_GPU, "--no-transfer", *QUICK, "-o", "before.json")
    _, fresh = results("compare", "before.json", dense(), "--allow-software-gpu", "--processes", 1)
    assert (fresh["target"]["accelerator"], fresh["target"]["copies"]) == ("gpu", "outputs")


@pytest.mark.slow
def test_a_device_that_is_named_outranks_the_records(no_gpu):
    mprof("profile", tiny(), *QUICK, "-o", "before.json")
    assert "cannot use a GPU" in refusal("compare", "before.json", tiny(), *ON_GPU, code=3)


def test_a_model_that_stays_on_the_cpu_has_the_cpus_precision(lavapipe):
    b = Builder()
    x = b.op("L2_NORMALIZATION", [b.input([1, 4])], [1, 4], options="L2Norm")
    (result,) = profiler_cli.profile(b.returns(x).save(), **GPU).results
    assert (result.target.accelerated, result.target.precision) == ("none", None)


def test_a_loops_wait_for_the_gpu_is_the_gpus_time(lavapipe):
    text = """g (float[8,8] x) => (float[8,8] y) <int64 n = {3}, bool go = {1}> {
        [loop] y = Loop <body = b (int64 i, bool c, float[8,8] a) => (bool d, float[8,8] e) {
            d = Identity(c)
            e = MatMul(a, w)
        }> (n, go, x)
    }"""
    (result,) = profiler_cli.profile(save(text, w=(8, 8)), per_op=True, **GPU).results
    (lump,) = (row for row in result.latency.layers if row.lump)
    assert {"Loop", "MatMul"} <= {result.static.layers[place].op for place in lump.members}


def test_a_graph_that_computes_shapes_is_sent_to_fit(lavapipe):
    (result,) = results("profile", flattening_network().save(), *ON_GPU, *QUICK, code=3)
    assert 'Store them with "mprof fit MODEL -o fixed.tflite"' in result["error"]
    mprof("fit", "model.tflite", "-o", "fixed.tflite")
    assert results("profile", "fixed.tflite", *ON_GPU, *QUICK)[0]["latency"]


def test_core_ml_is_never_known_to_have_left_the_cpu_nothing():
    session = LocalSession(None, ResolvedBackend(None, "coreml", None, 1))
    report = session.conclude(RunReport(status="ok", facts={"nodes": "3", "nodes_on_cpu": "0"}))
    target = reported_target(Target("gpu", "onnxruntime", "coreml", 1, 1), report)
    assert "this may be the CPU's time" in accelerator_shortfall(target)
