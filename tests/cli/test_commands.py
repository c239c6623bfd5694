import json
import os
import shutil
import subprocess
import sys

import pytest

from profiler_cli.cli.main import COMMANDS
from tests.support.command import COMMAND, QUICK, mprof, results
from tests.support.onnx_models import tiny
from tests.support.public import ROOT


@pytest.mark.parametrize("command", COMMANDS)
def test_every_commands_help_has_an_example(command):
    examples = mprof(command, "--help").stdout.partition("Example")[2]
    assert f"mprof {command}" in examples


def test_help_groups_every_command_under_a_question_and_loads_none():
    finished = mprof("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Does it fit?\n  memory " in finished.stdout
    assert all(f"\n  {name} " in finished.stdout for name in COMMANDS)
    assert "profiler_cli.core.record" not in finished.stderr


def test_a_commands_help_has_headings_and_no_flag_that_does_nothing():
    assert "\nBudgets:\n  --budget " in mprof("profile", "--help").stdout
    assert "--layers" not in mprof("calibrate", "--help").stdout


def test_a_misspelt_command_gets_the_right_one():
    assert "Did you mean 'profile'?" in mprof("profil", code=2).stderr


@pytest.mark.openvino
def test_devices_lists_this_machine():
    device, *_ = json.loads(mprof("devices", "--format", "json").stdout)["devices"]
    assert (device["name"], device["runtimes"]) == ("cpu", ["onnxruntime", "litert", "openvino"])


def test_devices_may_be_listed_with_commas_and_a_files_name_may_have_one():
    shutil.copy(ROOT / "configs/devices/t4.yaml", "t4, ours.yaml")
    found = results("estimate", tiny(), "--device", "v100,pixel6", "--device", "t4, ours.yaml")
    assert [result["target"]["device"][:2] for result in found] == ["v1", "pi", "t4"]


def test_doctor_names_a_broken_runtime_and_its_remedy(tmp_path):
    assert "FAILED" not in mprof("doctor").stdout
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('wrong CPU')")
    report = mprof("doctor", code=3, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout
    assert "wrong CPU" in report
    assert "pip install --force-reinstall onnxruntime" in report


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("mprof pro", "profile"),
        ("mprof profile --thr", "--threads"),
        ("mprof profile --device c", "cpu"),
    ],
)
@pytest.mark.posix
def test_bash_completes_commands_flags_and_devices(words, expected):
    script = f"""{mprof("completion", "bash").stdout}
        COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}
        _mprof_completion mprof; echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}  # noqa: PTH120
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).strip() == expected


def test_a_closed_pipe_is_silent_and_the_file_is_still_saved(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "inspect", str(tiny()), "-o", "out.json"]
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finished.stderr, finished.returncode) == (b"", 141)
    assert (tmp_path / "out.json").exists()


@pytest.mark.slow
def test_an_ascii_terminal_gets_the_table_too():
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "Latency in ms" in mprof("profile", tiny("é.onnx"), *QUICK, env=env).stdout


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "profile", str(tiny()), "--processes", "1"]
    env = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
    drawn = os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours)
    os.close(theirs)
    assert "Timing model.onnx" in drawn
    assert "━" in drawn
