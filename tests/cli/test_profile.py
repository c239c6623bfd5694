import os
import signal
import sys
import time
from pathlib import Path

import pytest

from profiler_cli.core.progress import ignore
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.graph.examples import write_example
from profiler_cli.measure.timing.lock import device_lock
from tests.support.command import QUICK, mprof, results, start_mprof, validated, wait_until_ended
from tests.support.onnx_models import endless, tiny


@pytest.mark.slow
def test_the_default_method_is_five_processes_of_at_least_20_runs():
    (result,) = results("profile", "example:kws")
    latency = result["latency"]
    assert len(latency["samples_ms"]) == 5
    assert all(len(samples) >= 20 for samples in latency["samples_ms"])
    assert latency["ci95_ms"][0] < latency["ci95_ms"][1]
    assert latency["source"] == "measured"
    assert min(latency["load_ms"], latency["first_ms"], result["footprint"]["peak_rss_bytes"]) > 0
    assert 1 <= result["target"]["threads"] <= 4


@pytest.mark.slow
def test_models_and_thread_counts_make_one_table_that_fits_80_columns():
    flags = ["--threads", "1,2", "--runs", "9", "--warmup", "1", "-o", "out.JSON"]
    table = mprof("profile", "example:mobilenet", "example:kws", *flags).stdout
    saved = validated(Path("out.JSON").read_text())["results"]
    assert [(r["target"]["runtime"], r["target"]["threads"]) for r in saved] == [
        ("onnxruntime", 1), ("onnxruntime", 2), ("litert", 1), ("litert", 2),
    ]  # fmt: skip
    assert {sum(map(len, r["latency"]["samples_ms"])) for r in saved} == {9}
    assert table.count("Mean ± SD") == 1
    assert max(map(len, table.splitlines())) <= 80
    assert mprof("report", "out.JSON").stdout == table


def test_a_file_name_full_of_shell_and_format_characters_works():
    path = tiny("-a b;$(x)'%s:é.onnx")
    assert f"\n{path.name} (ONNX" in mprof("profile", *QUICK, "--", path).stdout


@pytest.mark.slow
def test_an_interval_that_the_model_cannot_keep_is_reported():
    (result,) = results("profile", "example:mobilenet", "--interval", "10 us", *QUICK)
    assert result["method"]["interval_ms"] == 0.01
    assert any("2 of 2 inferences took longer" in warning for warning in result["warnings"])


@pytest.mark.slow
def test_a_hang_is_a_timeout_and_the_other_results_stand():
    hung, fine = results("profile", endless(), tiny(), "--timeout", "4", *QUICK, code=3)
    assert (hung["status"], fine["status"]) == ("timeout", "ok")
    assert "latency" not in hung
    assert "static" in hung


@pytest.fixture
def start():
    started = []

    def start(*models):
        """Start profiling, and return the command with the runner of the endless model."""
        process = start_mprof("profile", *models, *QUICK, "-o", "out.json")
        started.append(process)
        for line in process.stderr:
            if "endless" in line:
                break
        while not (runners := [c for c in process.children() if "host" in c.cmdline()]):
            assert process.poll() is None
            time.sleep(0.02)
        return process, runners[0]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.communicate()


def statuses():
    return [result["status"] for result in validated(Path("out.json").read_text())["results"]]


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [("SIGSEGV", "failed"), ("SIGKILL", "out_of_memory")])
def test_a_runner_that_dies_is_a_result_and_the_others_stand(start, sent, status):
    process, runner = start(endless(), tiny())
    runner.send_signal(getattr(signal, sent))
    assert process.wait(60) == 3
    assert statuses() == [status, "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("sent", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_keeps_what_was_finished_and_leaves_nothing_behind(start, sent, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").absolute()))
    process, runner = start(tiny(), endless(), "example:kws")
    process.send_signal(getattr(signal, sent))
    assert process.wait(60) == 130
    wait_until_ended([runner])  # one that was still being started ends when it finds mprof gone
    assert statuses() == ["ok"]
    assert "Mean ± SD" in process.stdout.read()
    assert list(Path("scratch").glob("mprof-*")) == []


@pytest.mark.slow
def test_a_runner_ends_by_itself_when_mprof_is_killed(start):
    process, runner = start(tiny(), endless())
    while runner.cpu_times().user < 1:  # until it is inside its inference
        time.sleep(0.05)
    process.kill()
    wait_until_ended([runner])
    assert statuses() == ["ok"]


@pytest.mark.slow
def test_a_second_command_waits_for_the_device():
    with device_lock(DeviceInfo("cpu", "local", "cpu"), ignore):
        process = start_mprof("profile", tiny(), *QUICK)
        assert process.stderr.readline().startswith("Waiting for cpu")
        assert process.children() == []
    assert "Mean ± SD" in process.communicate(timeout=60)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_name_in_latin_1_is_counted_and_is_named_as_why_it_cannot_run():
    plain = write_example("kws", Path())
    (expected,) = results("inspect", plain)
    (result,) = results("profile", plain.rename(os.fsdecode(b"caf\xe9.tflite")), *QUICK, code=3)
    assert result["static"] == expected["static"]
    assert "only paths in UTF-8" in result["error"]
