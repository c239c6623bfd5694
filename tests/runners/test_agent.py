"""The agent on the real runtimes, held against the local runner."""

import platform
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import profiler_cli
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.progress import ignore
from profiler_cli.devices.remote.runtime_libs import LITERT_VERSION, ONNXRUNTIME_VERSION
from profiler_cli.devices.scenarios import LatencyScenario
from tests.support.devices import outputs_on, run_on, workload_of
from tests.support.onnx_models import save, tiny
from tests.support.operator_times import groups, per_op
from tests.support.phones import agents_on, stored_on
from tests.support.public import public_model
from tests.support.tflite_models import Builder, two_signatures


def library_of(project, version, pattern):
    return next(install(Wheel(project, version, "70 MB", platform.machine()), ignore).glob(pattern))


@pytest.fixture(scope="module")
def pinned():
    """The Linux libraries of the very versions that phones get."""
    return {
        "litert": library_of("ai-edge-litert", LITERT_VERSION, "*/libLiteRt.so"),
        "onnxruntime": library_of("onnxruntime", ONNXRUNTIME_VERSION, "*/capi/libonnxruntime.so.*"),
    }


@pytest.fixture(params=["installed", "pinned"])
def _either_version(request, pinned):
    if request.param == "pinned":
        lines = "".join(f"      {name}: {path}\n" for name, path in pinned.items())
        Path("mprof.yaml").write_text(f"devices:\n  pixel6:\n    libraries:\n{lines}")


def assert_same_outputs(workload, atol=1e-5):
    for there, here in zip(
        outputs_on("pixel6", workload), outputs_on("cpu", workload), strict=True
    ):
        assert (there.dtype, there.shape) == (here.dtype, here.shape)
        np.testing.assert_allclose(there, here, rtol=1e-5, atol=atol)


@pytest.mark.slow
@pytest.mark.usefixtures("_either_version")
def test_onnx_strings_scalars_and_shapes_that_depend_on_data(phone):
    text = """g (string[3] words, float scalar, bool[2,2] flags, float16[0,2] empty) =>
        (string[] w, float s, int64[] where, float16[] e) {
        w = Identity(words)
        s = Neg(scalar)
        where = NonZero(flags)
        e = Identity(empty)
    }"""
    assert_same_outputs(workload_of(save(text)))


@pytest.mark.public_models
@pytest.mark.usefixtures("_either_version")
def test_tflite_signatures_resizing_and_several_inputs(phone):
    assert_same_outputs(workload_of(two_signatures(), signature="large", batch=3))
    assert_same_outputs(workload_of(two_signatures(), signature="small"))
    b = Builder()
    x, y = b.input([-1, 4], name="z"), b.input([-1, 4], name="a")
    b.returns(b.op("SUB", [x, y], [-1, 4], options="Sub"), b.dense(y, 4, 2, -1))
    assert_same_outputs(workload_of(b.save(), batch=2))
    assert_same_outputs(workload_of(public_model("resnet8_float.tflite")))


@pytest.mark.public_models
@pytest.mark.usefixtures("_either_version")
@pytest.mark.parametrize("name", ["mnist_lstm_float.tflite", "keyword_svdf.tflite"])
def test_a_tflite_model_with_state_runs_though_the_loader_refuses_those(name, phone):
    assert_same_outputs(workload_of(public_model(name)))


@pytest.mark.slow
@pytest.mark.usefixtures("_either_version")
@pytest.mark.parametrize("model", ["onnx", "tflite"])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_reaches_the_runtime(model, threads, phone):
    seen = set()

    def count_threads(report):
        if report.first_ns and report.warmup_runs is None:
            seen.update(agent.num_threads() for agent in agents_on(phone))

    path = tiny() if model == "onnx" else two_signatures()
    scenario = LatencyScenario(threads=threads, runs=2, warmup_runs=0, interval_s=0.4)
    assert run_on("pixel6", workload_of(path), scenario, count_threads).status == "ok"
    assert seen == {threads}


@pytest.mark.slow
def test_the_agent_keeps_to_the_schedule(phone):
    workload = workload_of(tiny())
    exact = run_on("pixel6", workload, LatencyScenario(runs=7, warmup_runs=3))
    assert (len(exact.samples_ns), exact.warmup_runs, exact.warmup_state) == (7, 3, "fixed")

    loose = LatencyScenario(min_runs=20, min_s=0, warmup_min_s=0.2, warmup_tolerance=100)
    settled = run_on("pixel6", workload, loose)
    assert (len(settled.samples_ns), settled.warmup_state) == (20, "settled")

    capped = LatencyScenario(min_s=0, max_s=0, warmup_max_s=0, interval_s=0.2)
    start, paced = time.monotonic(), run_on("pixel6", workload, capped)
    assert (len(paced.samples_ns), paced.warmup_state) == (3, "short")
    assert time.monotonic() - start > 0.6


def test_an_accelerator_that_the_library_lacks_is_never_timed_as_the_cpu(phone):
    options = {"device": "pixel6", "runs": 1, "warmup": 0}
    found = profiler_cli.profile(tiny(), accelerator=["xnnpack", "nnapi"], **options).results
    assert [(r.status, r.latency) for r in found] == [("unsupported", None)] * 2


@pytest.mark.cc
def test_nodes_left_to_the_cpu_are_counted_and_can_be_a_failure(phone):
    """The real onnxruntime, with an NNAPI that declines every node as a phone's may."""
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    real = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    Path("libonnxruntime.so.1").symlink_to(real)
    source = Path(__file__).with_name("declining_nnapi.c")
    link = ["-Wl,--no-as-needed", "libonnxruntime.so.1"]
    subprocess.run(["cc", "-shared", "-fPIC", source, *link, "-o", "nnapi.so"], check=True)
    libraries = "{onnxruntime: [nnapi.so, libonnxruntime.so.1]}"
    Path("mprof.yaml").write_text(f"devices: {{pixel6: {{libraries: {libraries}}}}}")
    model = save("g (float[4] x) => (float[4] y) { a = Sin(x) b = Cos(a) y = Add(a, b) }")
    options = {"device": "pixel6", "accelerator": "nnapi", "trust": True, "runs": 1, "warmup": 0}

    (result,) = profiler_cli.profile(model, **options).results
    assert (result.target.accelerated, result.target.nodes, result.target.nodes_on_cpu) == (
        "none",
        3,
        3,
    )
    assert "nnapi took no node of the model, so this is the CPU's time." in result.warnings
    (result,) = profiler_cli.profile(model, require_accelerator=True, **options).results
    assert (result.status, result.latency) == ("failed", None)


@pytest.mark.public_models
@pytest.mark.usefixtures("_either_version")
def test_the_agents_profiles_give_the_rows_of_the_local_runners(phone):
    text = "g (float[1,8,9,9] x) => (float[1,8,9,9] y) { a = Conv(x, w) b = Relu(a) y = Sin(b) }"
    for path in (save(text, w=(8, 8, 1, 1)), public_model("kws_int8.tflite")):
        assert groups(per_op(path, device="pixel6", trust=True)) == groups(per_op(path))
    assert not [file for file in stored_on(phone) if file.parent.name == "outputs"]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "pixel6"])
def test_outputs_that_are_nan_or_infinite_are_named(device, phone):
    text = """g (float[4] x) => (float[4] fine, float[4] roots, float16[4] halves, double[4] wide,
        int64[1] size, seq(float[4]) list) {
        fine = Neg(x)
        roots = Sqrt(x)
        halves = Cast <to = 10> (x)
        logs = Log(fine)
        wide = Cast <to = 11> (logs)
        size = Shape(x)
        list = SequenceConstruct(roots)
    }"""
    b = Builder()
    x = b.input((4,), name="x")
    b.graph.outputs = [b.op("NEG", [x], (4,)), b.op("RSQRT", [x], (4,))]
    b.graph.tensors[-1].name = "inverse"
    options = {"runs": 1, "warmup": 0, "inputs": {"x": np.float32([-1, 0, 1e6, 1e6])}}
    onnx, tflite = profiler_cli.profile([save(text), b.save()], device=device, **options).results
    assert onnx.latency.non_finite_outputs == {"roots": 0.25, "halves": 0.5, "wide": 0.75}
    assert tflite.latency.non_finite_outputs == {"inverse": 0.5}
    assert 'The outputs hold NaN or infinity: 50.0% of "inverse".' in tflite.warnings
