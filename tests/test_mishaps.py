"""A full disk, a closed stream, a read-only cache and a hasty user lose nothing."""

import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import profiler_cli
from runners.host.tensors import write_tensor
from tests.support.command import COMMAND, QUICK, mprof, start_mprof, validated, wait_until_ended
from tests.support.conversions import convnet
from tests.support.onnx_models import endless, tiny
from tests.support.phones import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="this needs Linux")


def shell(words, redirection):
    line = f"{shlex.join([*COMMAND, *map(str, words)])} {redirection}"
    return subprocess.run(["sh", "-c", line], capture_output=True, text=True)


def statuses(path="out.json"):
    return [result["status"] for result in validated(Path(path).read_text())["results"]]


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", ">&- <&-"])
def test_a_full_or_closed_log_does_not_end_a_run(redirection):
    assert shell(["profile", tiny(), *QUICK, "-o", "out.json"], redirection).returncode == 0
    assert statuses() == ["ok"]


def test_a_full_standard_output_is_an_error_and_the_file_is_still_saved():
    finished = shell(["inspect", tiny(), "-o", "out.json"], ">/dev/full")
    assert finished.returncode == 2
    assert finished.stderr == "Error: Cannot write to standard output: No space left on device.\n"
    assert statuses() == ["ok"]


@pytest.mark.parametrize("words", [["inspect", "--bad"], ["inspect", "absent.onnx"]])
def test_bad_usage_does_not_pass_for_a_broken_budget_when_it_cannot_be_told(words):
    assert shell(words, "2>/dev/full").returncode == 2


def test_a_disk_that_fills_keeps_the_earlier_file(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would leave its own files cut short

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    model = tiny()
    Path("out.json").write_text("earlier")
    before = sorted(Path().iterdir())
    finished = mprof("inspect", model, "-o", "out.json", code=2, preexec_fn=fill)
    assert "Cannot write out.json" in finished.stderr
    assert "Parameters" in finished.stdout
    assert Path("out.json").read_text() == "earlier"
    assert sorted(Path().iterdir()) == before


def test_the_compiler_ends_when_mprof_is_killed():
    (zig := Path("ziglang/zig")).parent.mkdir()
    zig.write_text("#!/bin/sh\necho $$ >draft; mv draft pid; exec sleep 600\n")
    zig.chmod(0o755)
    script = """
import pathlib
from profiler_cli.core.downloads import packages
packages.install = lambda *_: pathlib.Path.cwd()
packages.Zig(pathlib.Path(), "It", print).run()
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        wait_until(Path("pid").exists)
        compiler = psutil.Process(int(Path("pid").read_text()))
        parent.kill()
    wait_until_ended([compiler])


def test_a_runner_notices_that_a_small_output_met_a_full_disk():
    with pytest.raises(OSError, match="No space"), Path("/dev/full").open("wb") as file:
        write_tensor(file, np.zeros(4, np.float32))


@pytest.mark.slow
def test_a_read_only_cache_serves_what_it_has_and_names_the_way_to_more(own_cache):
    # Root may write anywhere, unless it gives that up.
    humble = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    if humble and shutil.which("setpriv") is None:
        pytest.skip("as root this needs setpriv")

    def run(*words):
        return subprocess.run([*humble, *COMMAND, *words], capture_output=True, text=True)

    convert = ["convert", str(convnet()), "--quantize"]
    mprof(*convert, "dynamic", "-o", "first.onnx")
    subprocess.run(["chmod", "-R", "a-w", own_cache], check=True)
    assert run(*convert, "dynamic", "-o", "second.onnx").returncode == 0
    assert Path("second.onnx").read_bytes() == Path("first.onnx").read_bytes()
    refused = run(*convert, "fp16", "-o", "third.onnx")
    assert refused.returncode == 3
    assert refused.stderr.endswith("Permission denied. Set MPROF_CACHE to another folder.\n")
    assert "read-only" in json.loads(run("doctor", "--format=json").stdout)["checks"][-1]["remedy"]


@pytest.mark.slow
def test_a_hail_of_interrupts_does_not_break_into_the_tidying(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").absolute()))
    process = start_mprof("profile", "example:kws", endless(), *QUICK, "-o", "out.json")
    next(line for line in process.stderr if "endless" in line)
    for _ in range(50):
        if process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.001)
    shown, told = process.communicate()
    assert "Mean ± SD" in shown
    assert told.endswith("Interrupted.\n")
    assert statuses() == ["ok"]
    assert list(Path("scratch").iterdir()) == []


def test_an_interrupt_while_mprof_loads_shows_no_traceback(monkeypatch):
    Path("click.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    process = start_mprof("--help")
    assert process.communicate() == ("", "")
    assert process.returncode == -signal.SIGINT


def test_an_interrupt_that_lands_in_a_finaliser_is_not_lost():
    code = """if True:
        import signal, time
        from profiler_cli.cli.startup import catch_interrupts

        class Unlucky:
            def __del__(self): signal.raise_signal(signal.SIGTERM)

        catch_interrupts()
        try:
            Unlucky()
            while True: time.sleep(0.01)
        except KeyboardInterrupt:
            print("stopped")
    """
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (finished.stdout, finished.stderr) == (b"stopped\n", b"")


@pytest.mark.slow
def test_two_commands_at_once_share_one_conversion_and_both_finish(own_cache):
    words = "profile", convnet(), "--quantize", "dynamic", *QUICK
    both = [start_mprof(*words, "-o", f"{name}.json", "-o", "out.json") for name in "ab"]
    told = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0], told
    assert [statuses(f"{name}.json") for name in ("a", "b", "out")] == [["ok"]] * 3
    assert sum("Quantizing" in each for each in told) == 1


@pytest.mark.parametrize(("processes", "kept"), [(1, 1), (100, 2)])
def test_an_interrupt_keeps_what_a_sustained_run_has_measured(processes, kept):
    """A runner sends its samples every 2 s, or at its end."""
    found, reached = [], 1.5 / processes if kept > 1 else 0.4001

    def interrupt(progress):
        if progress.fraction > reached:
            raise KeyboardInterrupt

    options = {"processes": processes, "warmup": 0, "budgets": "latency=1s", "interval_ms": 10}
    with pytest.raises(KeyboardInterrupt):
        profiler_cli.profile(
            tiny(), duration_s=100, on_progress=interrupt, on_result=found.append, **options
        )
    (result,) = found
    assert len(result.latency.samples_ms) == result.method.processes == kept
    assert result.method.duration_s == pytest.approx(2, abs=1)
    assert [verdict.passed for verdict in result.budgets] == [False]


@pytest.mark.slow
def test_an_interrupted_sustained_run_is_printed_and_saved():
    process = start_mprof("profile", tiny(), "--duration=100s", "--processes=100", "-o", "out.json")
    runners = set()
    while len(runners) < 3:  # a survey of the machine may be among them
        runners |= set(process.children())
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    shown, told = process.communicate()
    assert (process.returncode, statuses()) == (130, ["ok"])
    assert "Drift" in shown
    assert "Interrupted after" in told


@pytest.mark.slow
def test_a_calibration_that_is_interrupted_early_says_that_nothing_was_written():
    process = start_mprof("calibrate", "-o", "cpu.yaml")
    next(line for line in process.stderr if "Timing" in line)
    process.send_signal(signal.SIGINT)
    assert "Interrupted. Nothing was written: a fit takes" in process.communicate()[1]
    assert (process.returncode, list(Path().glob("*.yaml"))) == (130, [])


@pytest.mark.slow
def test_a_later_command_removes_a_killed_ones_scratch_files_and_no_others(monkeypatch):
    Path("scratch/mprof-notes").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(Path("scratch").absolute()))
    process = start_mprof("profile", endless())
    try:
        next(line for line in process.stderr if "Timing" in line)
        in_use = set(Path("scratch").glob("mprof-*/*/*"))
        mprof("inspect", "example:kws")
        assert in_use
        assert all(map(Path.exists, in_use))
    finally:
        process.kill()
        process.communicate()
    mprof("inspect", "example:kws")
    assert [path.name for path in Path("scratch").glob("mprof-*")] == ["mprof-notes"]
