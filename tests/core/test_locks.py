import os
import threading
import time
from contextvars import copy_context
from pathlib import Path

import pytest

from profiler_cli.core.locks import holding, waiting_at_most
from profiler_cli.core.progress import ignore
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.measure.timing.lock import device_lock
from tests.support.command import QUICK, mprof, start_mprof
from tests.support.conversions import convnet
from tests.support.lab import ready
from tests.support.onnx_models import endless, tiny


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["profile", "model.onnx", *QUICK],
        ["evaluate", "model.onnx", "--reference", "model.onnx"],
        ["compare", "model.onnx", "model.onnx", *QUICK],
        ["sweep", "sweep.yaml", "-o", "out"],
        ["calibrate", "-o", "cpu.yaml"],
        ["convert", "model.onnx", "--quantize", "fp16", "-o", "half.onnx"],
    ],
    ids=lambda words: words[0],
)
def test_wait_bounds_the_wait_for_a_device_and_the_holder_is_named(words, own_cache):
    tiny()
    Path("sweep.yaml").write_text("models: model.onnx\n")
    with device_lock(DeviceInfo("cpu", "local", "cpu"), ignore):
        finished = mprof(*words, "--wait", "0.2s", code=3, timeout=60)
    told = " ".join((finished.stdout + finished.stderr).split())
    assert f"cpu, which process {os.getpid()} of" in told
    assert "gave up after 0.2 s" in told


@pytest.mark.slow
def test_wait_bounds_the_wait_for_a_device_in_a_lab(start_lab):
    lab = start_lab()
    ready(lab.worker("a", "--device", "cpu"))
    with device_lock(DeviceInfo("cpu", "local", "cpu"), ignore):
        words = "profile", tiny(), "--scheduler", lab.address, "--wait", "1s", "--format", "json"
        told = mprof(*words, code=3, timeout=60).stderr
    assert f"cpu, which process {os.getpid()} of" in told
    assert "gave up after 1 s" in told


@pytest.mark.slow
def test_wait_bounds_the_wait_for_an_entry_of_the_cache(own_cache):
    words = "profile", convnet(), "--quantize", "fp16", *QUICK
    mprof(*words)
    entry = next(own_cache.glob("conversions/*/model.onnx")).parent
    mprof("cache", "clean", "conversions")
    with holding(Path(f"{entry}.lock"), "it", ignore):
        told = mprof(*words, "--wait", "0s", code=3, timeout=60).stderr
    assert f"in the cache, which process {os.getpid()} of" in told


@pytest.mark.slow
def test_a_second_sweep_into_a_folder_is_told_who_has_it():
    Path("sweep.yaml").write_text(f"models: {endless()}\n")
    first = start_mprof("sweep", "sweep.yaml", "-o", "out")
    try:
        next(line for line in first.stderr if "Timing" in line)
        assert f"process {first.pid} of" in mprof("sweep", "sweep.yaml", "-o", "out", code=2).stderr
    finally:
        first.terminate()
        first.communicate()


def test_the_threads_of_one_command_wait_for_each_other_without_limit():
    order = []

    def second():
        with holding(Path("lock"), "it", ignore):
            order.append("second")

    with waiting_at_most(0), holding(Path("lock"), "it", ignore):
        thread = threading.Thread(target=copy_context().run, args=(second,))
        thread.start()
        time.sleep(0.7)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
