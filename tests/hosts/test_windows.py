"""The main jobs on Windows, as far as Wine can show them."""

import contextlib
import json
import shutil
import sysconfig
from pathlib import Path

import psutil
import pytest

from profiler_cli.graph.examples import write_example
from tests.support.command import QUICK, results, validated, wait_until_ended
from tests.support.conversions import convnet
from tests.support.phones import wait_until

#: LiteRT cannot open such a name there, and the console's code page cannot spell it.
TFLITE = "Jörg 模型/kws.tflite"
BRIEFLY = [*QUICK, "--processes", "1"]


@pytest.fixture(autouse=True)
def _models():
    Path(TFLITE).parent.mkdir()
    write_example("kws", Path(TFLITE).parent)
    convnet("model.onnx")


def record(wine, *arguments, code=0):
    return validated(wine.mprof(*arguments, "--format", "json", code=code))


def test_inspect_and_export_give_what_they_give_on_linux(wine):
    (found,), (expected,) = record(wine, "inspect", TFLITE)["results"], results("inspect", TFLITE)
    assert found["static"] == expected["static"]
    assert "Jörg 模型" in wine.mprof("inspect", convnet(Path(TFLITE).with_name("net.onnx")))
    wine.mprof("export", TFLITE, "-o", "windows")
    results("export", TFLITE, "-o", "linux")
    windows, linux = (
        {path.name: path.read_bytes() for path in Path(folder).glob("*.[ch]")}
        for folder in ("windows", "linux")
    )
    assert windows
    assert windows == linux


def test_both_formats_are_timed_by_operator(wine):
    found = record(wine, "profile", "model.onnx", TFLITE, "--per-op", *BRIEFLY)
    assert "Windows" in json.dumps(found["results"][0]["target"])
    for result in found["results"]:
        assert result["status"] == "ok"
        assert result["latency"]["layers"]


def test_compare_times_both_sides(wine):
    shutil.copy("model.onnx", "other.onnx")
    found = record(wine, "compare", "model.onnx", "other.onnx", *QUICK, "--processes", "2")
    assert [result["status"] for result in found["results"]] == ["ok", "ok"]
    assert len(found["comparisons"]) == 1


def test_the_memory_guard_stops_the_interpreter_behind_the_launcher(wine):
    limits = "--max-memory", "30MiB", "--duration", "200s", "--timeout", "100s"
    (result,) = record(wine, "profile", "model.onnx", *limits, code=3)["results"]
    assert result["status"] == "out_of_memory"


def test_a_killed_sweep_leaves_no_runner_and_resumes(wine):
    config = "models: [model.onnx]\nbatch: [1, 2, 3]\nruns: 2\nwarmup: 0\nprocesses: 1\n"
    Path("sweep.yaml").write_text(config)
    journal = Path("out/points.jsonl")

    def running(word):
        found = psutil.process_iter(["cmdline", "environ"])
        ours = (p for p in found if (p.info["environ"] or {}).get("MPROF_CONFIG") == config_folder)
        return [p for p in ours if word in (p.info["cmdline"] or ())]

    config_folder = str(Path("config").absolute())
    with wine.start("-m", "profiler_cli", "sweep", "sweep.yaml", "-o", "out"):
        wait_until(lambda: journal.exists() and b'"latency"' in journal.read_bytes())
        runners = wait_until(lambda: running("--exit-with-stdin"))
        for process in running("sweep.yaml"):
            with contextlib.suppress(psutil.NoSuchProcess):  # the launcher takes its child along
                process.kill()
    wait_until_ended(runners)
    before = journal.read_bytes()
    assert before.count(b'"latency"') < 3
    found = record(wine, "sweep", "sweep.yaml", "-o", "out")["results"]
    assert [result["status"] for result in found] == ["ok"] * 3
    assert journal.read_bytes().startswith(before)
    assert journal.read_bytes().count(b'"latency"') == 3


def test_a_phone_is_reached_and_runs_both_formats(wine, phone, home, monkeypatch):
    results("profile", TFLITE, "--device", "pixel6", *BRIEFLY)  # makes the key that it knows
    monkeypatch.setenv("ADB_VENDOR_KEYS", f"Z:{home}/.android/adbkey")
    packages = Path(sysconfig.get_path("platlib"))
    (onnxruntime,) = packages.glob("onnxruntime/capi/libonnxruntime.so.*")
    libraries = {
        "onnxruntime": f"Z:{onnxruntime}",
        "litert": f"Z:{packages}/ai_edge_litert/libLiteRt.so",
    }
    Path("mprof.yaml").write_text(json.dumps({"devices": {"pixel6": {"libraries": libraries}}}))
    found = record(
        wine, "profile", "model.onnx", TFLITE, "--device", "pixel6", "--trust", *BRIEFLY
    )["results"]
    assert [(each["status"], each["target"]["runner"]) for each in found] == [("ok", "agent")] * 2
