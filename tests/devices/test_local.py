import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import profiler_cli
from profiler_cli.devices.local import machine
from profiler_cli.devices.local.process import RunnerCommand, run_process
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.graph.examples import write_example
from tests.support.devices import device_named, outputs_on, workload_of
from tests.support.onnx_models import save, tiny


def run_example(name, seed):
    path = write_example(name, Path())
    workload = workload_of(path, seed)
    (feed,), (output,) = workload.input_files, outputs_on("cpu", workload)
    return str(path), np.fromfile(feed.path, feed.dtype).reshape(feed.shape), output


@pytest.mark.slow
def test_the_runner_returns_what_onnxruntime_does():
    path, given, output = run_example("mobilenet", seed=0)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"image": given})
    np.testing.assert_allclose(output, expected, atol=1e-4)
    assert not np.allclose(output, run_example("mobilenet", seed=1)[2], atol=1e-3)


@pytest.mark.slow
def test_the_runner_returns_what_litert_does():
    path, given, output = run_example("kws", seed=0)
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], given)
    interpreter.invoke()
    assert (output == interpreter.get_tensor(interpreter.get_output_details()[0]["index"])).all()
    assert (output != run_example("kws", seed=1)[2]).any()


@pytest.mark.slow
def test_peak_memory_is_the_runners_own():
    ballast = np.ones(600 << 20, np.uint8)
    large = save("g (float[50000000] x) => (float[] y) { y = Relu(x) }", path="large.onnx")
    small, large = profiler_cli.profile([tiny(), large], runs=1, warmup=0).results
    assert small.footprint.peak_rss_bytes < ballast.nbytes / 3
    assert large.footprint.peak_rss_bytes > small.footprint.peak_rss_bytes + 380e6


def test_an_allocation_that_fails_is_out_of_memory():
    text = "g (float[1] x) => (float[] y) <int64[1] n = {35184372088832}> { y = Expand(x, n) }"
    (result,) = profiler_cli.profile(save(text)).results
    assert (result.status, result.latency) == ("out_of_memory", None)


def test_an_operator_that_the_runtime_lacks_is_unsupported():
    (result,) = profiler_cli.profile(
        save("g (float[1] x) => (float[1] y) { y = custom.Mine(x) }")
    ).results
    assert result.status == "unsupported"
    assert "Mine" in result.error


def test_a_runner_that_ends_early_is_a_failure_with_its_last_words():
    code = "import sys; print('@mprof load 5\\n@mprof samples 1', end=''); sys.exit('no library')"
    report = run_process(
        RunnerCommand([sys.executable, "-c", code], Path(), LatencyScenario()), lambda _: None
    )
    assert (report.status, report.samples_ns) == ("failed", [])
    assert "exit status 1" in report.error
    assert "no library" in report.error


def test_a_silent_runner_is_stopped_even_without_a_timeout():
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    assert (
        run_process(
            RunnerCommand(command, Path(), LatencyScenario(idle_timeout_s=0.2)), lambda _: None
        ).status
        == "timeout"
    )


def test_chatter_and_later_kinds_of_line_are_passed_over_but_a_bad_sample_fails():
    report = RunReport()
    for line in ("INFO: samples 9", "@mprof heat 40", "@mprof samples 1 2\r\n"):
        report.read(line)
    assert (report.samples_ns, report.status) == ([1, 2], None)
    for line in ("@mprof samples -3", "@mprof done"):
        report.read(line)
    assert report.status == "failed"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_default_threads_follow_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert device_named("cpu").info.default_threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_containers_limits_cap_cores_and_memory(monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("1048576\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    assert (machine.usable_cores(), machine.memory_bytes()) == ((1, 1), 1 << 20)
